// `work calls` makes system calls whose arguments and results are known.
// `work contend` makes threads wait for each other, for CPUs and for the kernel's locks.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 60, MAPPED = 1 << 18 };

static int channel[2];

static void check(int holds) {
    if (!holds)
        abort();
}

static void on_signal(int number) { (void)number; }

__attribute__((noinline)) void nap(long milliseconds) {
    struct timespec time = {0, milliseconds * 1000000};
    check(nanosleep(&time, NULL) == 0);
}

__attribute__((noinline)) void calls(void) {
    int file = open("/tmp/known", O_WRONLY | O_CREAT | O_TRUNC, 0640);
    for (int i = 0; i < 7; i++)
        check(write(file, "hello", 5) == 5);
    close(file);
    check(open("/missing", O_RDONLY) == -1);
    check(rename("/tmp/known", "/tmp/renamed") == 0);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    for (int i = 0; i < 3; i++)
        nap(20);
    if (fork() == 0)
        execl("/bin/true", "true", NULL);
    wait(NULL);
}

static void *contend(void *unused) {
    char block[4096] = {0};
    for (int i = 0; i < ROUNDS; i++) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
        munmap(mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, flags, -1, 0), MAPPED);
        check(write(channel[1], block, sizeof block) == sizeof block);
        check(read(channel[0], block, sizeof block) == sizeof block);
    }
    return unused;
}

int main(int count, char **words) {
    check(count == 2);
    if (strcmp(words[1], "calls") == 0) {
        calls();
        return 0;
    }
    pthread_t threads[THREADS];
    check(pipe(channel) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, contend, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
