/* Runs code from places other than its own file. Usage: moved WHAT [ARGUMENT]... */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef void Toucher(volatile char *memory, long pages, long page_size);

/* The compiler is told this function's name. It fills a page of its own, refers to nothing outside
   it, and so runs anywhere. */
#define PAGE 65536
__attribute__((noinline, section("touch"), aligned(PAGE))) void TOUCH(volatile char *memory,
                                                                      long pages, long page_size) {
    for (long page = 0; page < pages; page++) memory[page * page_size] = 1;
}
__asm__(".section touch,\"ax\"\n.balign 65536\n.text");

#ifndef LIBRARY
/* Unlike the others from its first instructions on. */
__attribute__((noinline, aligned(PAGE))) static void other(volatile char *memory, long pages,
                                                           long page_size) {
    for (volatile char *at = memory + pages * page_size; at > memory; at -= page_size) at[-1] = 7;
}

static char data[PAGE] __attribute__((aligned(PAGE))) = {1};
enum { CODE_SIZE = 256, RWX = PROT_READ | PROT_WRITE | PROT_EXEC };

static void *map(void *at, long size, int protection, int flags, int file, long offset) {
    void *mapped = mmap(at, size, protection, flags, file, offset);
    if (mapped == MAP_FAILED) abort();
    return mapped;
}

static void *anonymous(void *at, long size, int protection) {
    return map(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
}

/* Has `code` cause 100 page faults. */
static void run(void *code) {
    long page_size = sysconf(_SC_PAGESIZE);
    char *memory = anonymous(NULL, 100 * page_size, PROT_READ | PROT_WRITE);
    madvise(memory, 100 * page_size, MADV_NOHUGEPAGE);
    __builtin___clear_cache(code, (char *)code + CODE_SIZE);
    ((Toucher *)code)(memory, 100, page_size);
}

static void replace(void *at, void *code) {
    char copy[CODE_SIZE];
    memcpy(copy, code, CODE_SIZE);
    memcpy(anonymous(at, PAGE, PROT_READ | PROT_WRITE), copy, CODE_SIZE);
    if (mprotect(at, PAGE, PROT_READ | PROT_EXEC)) abort();
}

/* Stays until the recorder has looked. A ping is answered between two rounds. */
static void await_recorder(void) {
    int control = open("ctl", O_WRONLY), acknowledgement = open("ack", O_RDONLY);
    char answer[8];
    for (int round = 0; round < 3; round++)
        if (write(control, "ping\n", 5) != 5 || read(acknowledgement, answer, 8) <= 0) abort();
}

static void describe_and_run(void *code) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *file = fopen(path, "w");
    fprintf(file, "%lx %x jitted\n", (long)code, CODE_SIZE);
    fclose(file);
    puts(path);
    run(code);
}

static void generate(const char *place) {
    void *at = NULL;
    if (!strcmp(place, "file")) {
        int file = open("cache", O_RDWR | O_CREAT, 0600);
        if (write(file, TOUCH, PAGE) != PAGE) abort();
        at = map(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    } else if (!strcmp(place, "data")) {
        if (mprotect(data, PAGE, RWX)) abort();
        at = memcpy(data, TOUCH, CODE_SIZE);
    } else if (!strcmp(place, "mremap")) {
        void *first = memcpy(anonymous(NULL, PAGE, RWX), TOUCH, CODE_SIZE);
        void *second = anonymous(NULL, PAGE, PROT_NONE);
        at = mremap(first, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, second);
    } else {
        replace(at = TOUCH, other);
    }
    describe_and_run(at);
}

int main(int count, char **words) {
    const char *what = words[1];
    if (!strcmp(what, "jit")) {
        generate(words[2]);
    } else if (!strcmp(what, "zip")) {
        for (int word = 2; word < count; word++) {
            int zip = open("app.apk", O_RDONLY);
            run(map(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, zip, atol(words[word])));
        }
    } else {
        /* WHAT is `program`, `library` or `unloaded`, and then comes `same` or `other`. */
        void *library = dlopen("./first.so", RTLD_NOW);
        void *at = strcmp(what, "program") ? dlsym(library, "in_first") : (void *)TOUCH;
        if (!strcmp(what, "unloaded")) dlclose(library);
        replace(at, strcmp(words[2], "same") ? (void *)other : at);
        if (count > 3 && !strcmp(words[3], "watched")) await_recorder();
        if (count > 3 && !strcmp(words[3], "forever")) {
            puts("ready");
            fflush(stdout);
            while (getchar() != EOF) run(at), puts("done"), fflush(stdout);
        }
        run(at);
    }
    return 0;
}
#endif
