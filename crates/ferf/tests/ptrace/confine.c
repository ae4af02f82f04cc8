/* confine perf|both PROGRAM ARGUMENT...
 *
 * Runs PROGRAM as a default container would: as an ordinary user, with perf_event_open forbidden.
 * `both` forbids ptrace too. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NOBODY = 65534 };

static void forbid(unsigned call)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = { sizeof filter / sizeof *filter, filter };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        err(125, "seccomp");
}

int main(int count, char **words)
{
    if (count < 3)
        errx(125, "too few arguments");
    /* Opened first, since the user may be unable to reach its directory. */
    int program = open(words[2], O_RDONLY | O_CLOEXEC);
    if (geteuid() == 0 && (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY)))
        err(125, "cannot become an ordinary user");
    forbid(SYS_perf_event_open);
    if (!strcmp(words[1], "both"))
        forbid(SYS_ptrace);
    fexecve(program, words + 2, environ);
    err(125, "%s", words[2]);
}
