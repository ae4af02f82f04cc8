// Variables whose layout is the same on every 64-bit machine.
#include <stdint.h>

struct { volatile int64_t hits, misses; } stats __attribute__((aligned(64))) = { 1, 1 };

typedef struct { int32_t x; char name[4]; } point;
struct shape {
	int16_t kind;                     // 0, and two bytes of padding
	union { int32_t whole; float real; }; // 4
	const point corners[2][3];        // 8
	unsigned low : 4, high : 4;       // 56
	struct { void *next; };           // 64
};
struct shape shapes[100]; // in .bss, beyond the last page of the file

struct { char pages[8][4096]; } big __attribute__((aligned(4096)));

__attribute__((noinline)) int64_t reader(void) { return stats.hits; }
__attribute__((noinline)) void writer(void) { stats.misses++; }

int main(void)
{
	static volatile point last;
	last.x = big.pages[5][16] = 1;
	writer();
	return reader() - 1;
}
