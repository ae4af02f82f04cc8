/* Gives one path, build id or pid to different code. Its arguments are steps; see main. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef void Toucher(volatile char *memory, long pages, long page_size);

/* The compiler is told this function's name. It refers to nothing outside, and so runs anywhere. */
__attribute__((noinline)) static void TOUCH(volatile char *memory, long pages, long page_size) {
    for (long page = 0; page < pages; page++) memory[page * page_size] = 1; /* the hot line */
}

#ifdef LIBRARY
Toucher *toucher = TOUCH;
#ifdef PADDED
/* A note comes before the code, and moves that in the file as patchelf does. */
__asm__(".section .note.padding,\"a\",%note\n.long 0,131072,0\n.zero 131072\n.text");
#endif
#else
enum { CODE_SIZE = 256 };
static char *const CODE = (char *)0x10000000;

/* Has `code` cause this many page faults. */
static void run(void *code, long pages) {
    long page_size = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, pages * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * page_size, MADV_NOHUGEPAGE);
    ((Toucher *)code)(memory, pages, page_size);
}

/* Stays until the recorder has looked. A ping is answered between two rounds, and it looks at JIT
   files at most every 10 ms. */
static void await_recorder(void) {
    int control = open("ctl", O_WRONLY), acknowledgement = open("ack", O_RDONLY);
    char answer[8];
    for (int round = 0; round < 4; round++) {
        if (round == 2) usleep(11000);
        if (write(control, "ping\n", 5) != 5 || read(acknowledgement, answer, 8) <= 0) abort();
    }
    close(control), close(acknowledgement);
}

static void generate(void) {
    int protection = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (mmap(CODE, CODE_SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != CODE) abort();
    memcpy(CODE, TOUCH, CODE_SIZE);
    __builtin___clear_cache(CODE, CODE + CODE_SIZE);
}

static const char *map_path(void) {
    static char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    return path;
}

static void describe(const char *mode, const char *name) {
    FILE *file = fopen(map_path(), mode);
    fprintf(file, "%lx %x %s\n", (long)CODE, CODE_SIZE, name);
    fclose(file);
}

static const char *dump_path(void) {
    static char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    return path;
}

static void dump(const char *name) {
    uint32_t header[10] = {0x4a695444, 1, 40, 0, 0, getpid()};
    uint32_t record[6] = {0, 56 + strlen(name) + 1 + CODE_SIZE, 0, 0, getpid(), getpid()};
    uint64_t load[4] = {(long)CODE, (long)CODE, CODE_SIZE, 0};
    FILE *file = fopen(dump_path(), "w+");
    fwrite(header, sizeof header, 1, file);
    fwrite(record, sizeof record, 1, file);
    fwrite(load, sizeof load, 1, file);
    fwrite(name, strlen(name) + 1, 1, file);
    fwrite(CODE, CODE_SIZE, 1, file);
    fflush(file);
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) == MAP_FAILED) abort();
}

/* Each leaves its names only to a recorder that has read them by its end. */
static void run_children(int count) {
    while (count--) {
        if (!fork()) {
            generate();
            if (count % 2) describe("w", "mapped"); else dump("dumped");
            run(CODE, 10);
            await_recorder();
            unlink(count % 2 ? map_path() : dump_path());
            _exit(0);
        }
        wait(NULL);
    }
}

int main(int count, char **words) {
    (void)count;
    for (char **word = words + 1; *word; word++) {
        const char *step = *word;
        if (!strcmp(step, "load")) {
            void *library = dlopen(*++word, RTLD_NOW);
            run(*(void **)dlsym(library, "toucher"), 100);
            dlclose(library);
        } else if (!strcmp(step, "cp") || !strcmp(step, "mv")) {
            char line[256];
            sprintf(line, "%s %s plugin.so", step, *++word);
            if (system(line)) abort();
        } else if (!strcmp(step, "exec")) {
            *word = words[0];
            execv(words[0], word);
        }
        else if (!strcmp(step, "await")) await_recorder();
        else if (!strcmp(step, "own")) run(TOUCH, 100);
        else if (!strcmp(step, "generate")) generate();
        else if (!strcmp(step, "run")) run(CODE, 100);
        else if (!strcmp(step, "write")) describe("w", *++word);
        else if (!strcmp(step, "append")) describe("a", *++word);
        else if (!strcmp(step, "dump")) dump(*++word);
        else if (!strcmp(step, "delete")) unlink(map_path());
        else if (!strcmp(step, "say")) puts(map_path());
        else if (!strcmp(step, "children")) run_children(atoi(*++word));
        else abort();
    }
    return 0;
}
#endif
