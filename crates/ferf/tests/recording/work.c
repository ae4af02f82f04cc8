/* A workload whose arguments are a list of steps, each with a known result. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long cpu_milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* In parts, since a host that stalls the machine uses up one of them and leaves no samples. */
__attribute__((noipa)) static void spin(long milliseconds)
{
	for (; milliseconds > 0; milliseconds -= 10)
		for (long end = cpu_milliseconds() + 10; cpu_milliseconds() < end;)
			for (volatile int i = 0; i < 200000; i++)
				;
}

/* Exactly one page fault for each page. */
__attribute__((noipa)) static void touch(long pages)
{
	long size = sysconf(_SC_PAGESIZE);
	volatile char *memory = mmap(NULL, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
	for (long page = 0; page < pages; page++)
		memory[page * size] = 1;
	munmap((void *)memory, pages * size);
}

static void *touch_in_thread(void *pages)
{
	prctl(PR_SET_NAME, "second");
	touch((long)pages);
	return NULL;
}

static void *touch_for_ever(void *name)
{
	prctl(PR_SET_NAME, name);
	for (;; usleep(2000))
		touch(10);
	return NULL;
}

/* Sends a command to the profiler through the FIFOs `ctl` and `ack`. The alarm ends the wait for a
 * profiler that has failed. */
static void control(const char *command)
{
	alarm(50);
	int commands = open("ctl", O_WRONLY), answers = open("ack", O_RDONLY);
	char answer[5];
	if (dprintf(commands, "%s\n", command) < 0 || read(answers, answer, 5) != 5 || memcmp(answer, "ack\n", 5))
		exit(99);
	close(commands);
	close(answers);
	alarm(0);
}

/* An orphan's parent is init, which is not the test's to signal. */
static void signal_parent(int signal)
{
	pid_t parent = getppid();
	if (parent == 1)
		exit(97);
	kill(parent, signal);
}

int main(int count, char **words)
{
	pthread_t thread;
	for (int i = 1; i + 1 < count; i += 2) {
		const char *step = words[i], *value = words[i + 1];
		long number = atol(value);
		if (!strcmp(step, "spin"))
			spin(number);
		else if (!strcmp(step, "touch"))
			touch(number);
		else if (!strcmp(step, "thread") && !pthread_create(&thread, NULL, touch_in_thread, (void *)number))
			pthread_join(thread, NULL);
		else if (!strcmp(step, "background"))
			pthread_create(&thread, NULL, touch_for_ever, (void *)value);
		else if (!strcmp(step, "forever"))
			touch_for_ever((void *)value);
		else if (!strcmp(step, "getppid"))
			while (number--)
				syscall(SYS_getppid);
		else if (!strcmp(step, "control"))
			control(value);
		else if (!strcmp(step, "signal-parent"))
			signal_parent(number);
		else if (!strcmp(step, "sleep"))
			usleep(number * 1000);
		else if (!strcmp(step, "say"))
			dprintf(STDOUT_FILENO, "%s\n", value);
		else if (!strcmp(step, "exit"))
			return number;
		else
			return 98;
	}
	return 0;
}
