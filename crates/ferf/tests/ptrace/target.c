/* A program whose profile is known. Its first argument says what it does, and its second for how
 * many milliseconds of CPU time. With -DLIBRARY=NAME it is a library that has one such function. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned long sink;

static long cpu_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#define SPINNER(name)                                                              \
    __attribute__((noinline)) void name(long milliseconds)                         \
    {                                                                              \
        long end = cpu_microseconds() + 1000 * milliseconds;                       \
        while (cpu_microseconds() < end)                                           \
            for (int i = 0; i < 100000; i++)                                       \
                sink += i;                                                         \
    }

#ifdef LIBRARY
SPINNER(LIBRARY)
#else
SPINNER(heavy)
SPINNER(light)
SPINNER(in_thread)
SPINNER(in_child)
SPINNER(after_exec)

static long milliseconds;
static char *self;

/* Three quarters in `heavy`, under a frame of 20 KB. */
__attribute__((noinline)) void split(void)
{
    volatile char frame[20000];
    for (int round = 0; round < 10; round++) {
        heavy(milliseconds * 3 / 40);
        light(milliseconds / 40);
        frame[round] = 1;
    }
    sink += frame[0];
}

static void *named_thread(void *unused)
{
    prctl(PR_SET_NAME, "worker");
    in_thread(milliseconds);
    return unused;
}

static void *exec_from_thread(void *unused)
{
    char time[32];
    snprintf(time, sizeof time, "%ld", milliseconds);
    execl(self, self, "again", time, NULL);
    return unused;
}

/* The loader puts each library where the last one was. */
static void call_library(const char *path, const char *function)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        errx(1, "%s", dlerror());
    ((void (*)(long))dlsym(library, function))(milliseconds);
    dlclose(library);
}

static void changes(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, named_thread, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        in_child(milliseconds);
        _exit(0);
    }
    wait(NULL);
    call_library("./one.so", "in_one");
    call_library("./two.so", "in_two");
    self = "./successor";
    pthread_create(&thread, NULL, exec_from_thread, NULL);
    for (;;)
        sink++;
}

static int sleeper_id;

/* epoll_wait is never restarted, so any stop ends this with EINTR. */
static void *sleeper(void *unused)
{
    struct epoll_event event;
    int set = epoll_create1(0);
    __atomic_store_n(&sleeper_id, gettid(), __ATOMIC_SEQ_CST);
    epoll_wait(set, &event, 1, -1);
    err(1, "the sleeper woke");
    return unused;
}

static void await_sleeper(void)
{
    char path[64], state = 0;
    while (state != 'S') {
        snprintf(path, sizeof path, "/proc/self/task/%d/stat",
                 __atomic_load_n(&sleeper_id, __ATOMIC_SEQ_CST));
        FILE *stat = fopen(path, "r");
        if (stat && (fscanf(stat, "%*d %*s %c", &state) != 1 || fclose(stat)))
            err(1, "%s", path);
    }
}

static volatile sig_atomic_t received, must_end;

static void on_signal(int number)
{
    if (number == SIGTERM)
        must_end = 1;
    else
        received++;
}

/* Until SIGTERM, one thread sleeps and the other counts the signals that it sends itself. */
static int fragile(void)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_create(&thread, NULL, sleeper, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    signal(SIGUSR1, on_signal);
    signal(SIGTERM, on_signal);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    await_sleeper();
    puts("ready");
    fflush(stdout);

    for (sig_atomic_t sent = 1; !must_end; sent++) {
        raise(SIGUSR1);
        if (received != sent)
            errx(1, "signal %d was lost", (int)sent);
    }
    return 0;
}

int main(int count, char **words)
{
    if (count != 3)
        errx(2, "give a task and its milliseconds");
    milliseconds = atol(words[2]);
    if (!strcmp(words[1], "fragile"))
        return fragile();
    if (!strcmp(words[1], "changes"))
        changes();
    if (!strcmp(words[1], "again"))
        after_exec(milliseconds);
    else
        split();
    return 7;
}
#endif
