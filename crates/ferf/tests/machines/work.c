// Spins for 20 ms of CPU time in `on_cpu0` on CPU 0, then as long in `on_cpu1` on CPU 1. With an
// argument it goes on for ever.
#define _GNU_SOURCE
#include <sched.h>
#include <time.h>

static volatile long sink;

#define SPIN(name, cpu)                                        \
	__attribute__((noinline)) void name(void)              \
	{                                                      \
		cpu_set_t set;                                 \
		CPU_ZERO(&set);                                \
		CPU_SET(cpu, &set);                            \
		sched_setaffinity(0, sizeof set, &set);        \
		clock_t end = clock() + CLOCKS_PER_SEC / 50;   \
		while (clock() < end)                          \
			for (int i = 0; i < 200000; i++)       \
				sink += i;                     \
	}

SPIN(on_cpu0, 0)
SPIN(on_cpu1, 1)

int main(int argc, char **argv)
{
	do {
		on_cpu0();
		on_cpu1();
	} while (argc > 1 && argv[1]);
	return 0;
}
