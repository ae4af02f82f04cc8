// Two threads that work in turns and sleep between, so that each turn is one context switch.
// Usage: handover STEPS TURNS. Without arguments it prints the steps that take 100 microseconds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long steps, turns;
static int pipes[2][2];

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static __attribute__((noinline)) void work(long count) {
    unsigned long state = 1;
    while (count--) {
        state = state * state + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

static void *take_turns(void *side) {
    char byte;
    for (long turn = 0; turn < turns / 2; turn++) {
        if (read(pipes[side != NULL][0], &byte, 1) != 1)
            abort();
        work(steps);
        if (write(pipes[side == NULL][1], &byte, 1) != 1)
            abort();
    }
    return NULL;
}

int main(int count, char **words) {
    if (count != 3) {
        const long many = 200000000;
        double start = seconds(CLOCK_THREAD_CPUTIME_ID);
        work(many);
        printf("%.0f\n", many * 1e-4 / (seconds(CLOCK_THREAD_CPUTIME_ID) - start));
        return 0;
    }
    steps = atol(words[1]);
    turns = atol(words[2]);
    if (pipe(pipes[0]) || pipe(pipes[1]) || write(pipes[0][1], "", 1) != 1)
        return 1;

    double start = seconds(CLOCK_MONOTONIC);
    pthread_t other;
    pthread_create(&other, NULL, take_turns, pipes);
    take_turns(NULL);
    pthread_join(other, NULL);
    printf("%.0f switches a second\n", turns / (seconds(CLOCK_MONOTONIC) - start));
    return 0;
}
