// A thread that runs, sleeps, and waits for a lock, a pipe and a CPU, and that measures each.
// Usage: split ROUNDS MICROSECONDS [SECONDS], which first gives a slow profiler SECONDS to start.
// It prints the thread's tid, and its nanoseconds in each state.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static long rounds, unit;
static int to_helper[2], to_subject[2], to_rival[2], never[2], schedstat;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int rival_spins;
static long timer, lock, piped;
static volatile long sink;

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long queued(void) {
    char text[80] = "";
    long ran, waited;
    if (pread(schedstat, text, sizeof text - 1, 0) < 0 || sscanf(text, "%ld %ld", &ran, &waited) != 2)
        abort();
    return waited;
}

// A clock that goes only while this thread is blocked.
static long blocked(void) {
    for (;;) {
        long before = queued();
        long off_cpu = now(CLOCK_MONOTONIC) - now(CLOCK_THREAD_CPUTIME_ID);
        if (queued() == before)
            return off_cpu - before;
    }
}

static void put(int *to) {
    if (write(to[1], "", 1) != 1)
        abort();
}

static APART void take(int *from) {
    char byte;
    if (read(from[0], &byte, 1) != 1)
        abort();
}

static void pause_for(long units) {
    struct timespec time = {units * unit / 1000000000, units * unit % 1000000000};
    nanosleep(&time, NULL);
}

static APART void compute(void) {
    long end = now(CLOCK_THREAD_CPUTIME_ID) + 2 * unit;
    atomic_store(&rival_spins, 1);
    put(to_rival);
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int i = 0; i < 20000; i++)
            sink++;
    atomic_store(&rival_spins, 0);
}

static APART void wait_for_timer(void) {
    long start = blocked();
    pause_for(2);
    timer += blocked() - start;
}

static APART void wait_for_pipe(void) {
    long start = blocked();
    put(to_helper);
    take(to_subject);
    piped += blocked() - start;
}

static APART void wait_for_lock(void) {
    long start = blocked();
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    lock += blocked() - start;
}

// The subject and its rival share one CPU.
static void become(const char *name, int cpu) {
    pthread_setname_np(pthread_self(), name);
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

static void *subject(void *cpu) {
    become("subject", *(int *)cpu);
    schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    long start = now(CLOCK_MONOTONIC) - now(CLOCK_THREAD_CPUTIME_ID) - queued();
    for (long round = 0; round < rounds; round++) {
        compute();
        wait_for_timer();
        wait_for_pipe();
        wait_for_lock();
    }
    long runnable = queued();
    long life = now(CLOCK_MONOTONIC) - start;
    printf("tid %d\n", gettid());
    printf("life %ld\nrunnable %ld\ntimer %ld\nlock %ld\npipe %ld\nrunning %ld\n", life, runnable,
           timer, lock, piped, life - runnable - timer - lock - piped);
    return NULL;
}

static APART void release_lock(void) {
    if (pthread_mutex_unlock(&mutex) != 0)
        abort();
}

static void *helper(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    for (;;) {
        take(to_helper);
        pause_for(1);
        pthread_mutex_lock(&mutex);
        put(to_subject);
        pause_for(3);
        release_lock();
    }
    return unused;
}

static void *rival(void *cpu) {
    become("rival", *(int *)cpu);
    for (;;) {
        take(to_rival);
        while (atomic_load(&rival_spins))
            ;
    }
    return NULL;
}

static APART void wait_for_work(void) {
    take(never);
    abort();
}

static void *spare(void *name) {
    pthread_setname_np(pthread_self(), name);
    wait_for_work();
    return NULL;
}

int main(int count, char **words) {
    if (count < 3 || pipe(to_helper) || pipe(to_subject) || pipe(to_rival) || pipe(never))
        return 2;
    rounds = atol(words[1]);
    unit = atol(words[2]) * 1000;
    if (count > 3)
        sleep(atoi(words[3]));
    int cpu = sched_getcpu();
    pthread_t thread;
    pthread_create(&thread, NULL, spare, "spare-1");
    pthread_create(&thread, NULL, spare, "spare-2");
    pthread_create(&thread, NULL, helper, NULL);
    pthread_create(&thread, NULL, rival, &cpu);
    pthread_create(&thread, NULL, subject, &cpu);
    return pthread_join(thread, NULL);
}
