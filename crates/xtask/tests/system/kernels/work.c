/* work NAME [PART]...: under the command name NAME, spends time in user space, in the core kernel, and in each
 * PART, which is a block device or a place in the BPF file system. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Time alone is not enough: on a busy host it passes while the guest does not run and takes no samples. */
#define FOR_A_WHILE for (double end = cpu_seconds() + 0.12, rounds = 40; rounds-- > 0 || cpu_seconds() < end;)

static unsigned char block[1 << 16] __attribute__((aligned(4096)));

static double cpu_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noinline)) void in_user_space(void)
{
	for (unsigned i = 1; i < sizeof block; i++)
		block[i] = block[i - 1] * 5 % 23 + i / 97 % 3;
}

static void in_core_kernel(void)
{
	char small[64];
	int zero = open("/dev/zero", O_RDONLY);
	FOR_A_WHILE for (int i = 0; i < 500; i++)
		if (read(zero, small, sizeof small) < 0)
			err(1, "/dev/zero");
}

static void in_driver(const char *device)
{
	int disk = open(device, O_WRONLY | O_DIRECT);
	FOR_A_WHILE for (int i = 0; i < 8; i++)
		if (pwrite(disk, block, sizeof block, i * sizeof block) < 0)
			err(1, "%s", device);
}

/* Pinned, so that a later run finds it loaded and kallsyms still lists it afterwards. */
static int program_at(const char *path)
{
	enum { LENGTH = 1000 };
	static struct bpf_insn code[LENGTH];
	static union bpf_attr pin, load;

	pin.pathname = (unsigned long)path;
	pin.bpf_fd = 0;
	int program = syscall(SYS_bpf, BPF_OBJ_GET, &pin, sizeof pin);
	if (program >= 0)
		return program;
	code[0].code = BPF_ALU64 | BPF_MOV | BPF_K;
	for (int i = 1; i < LENGTH - 1; i++)
		code[i] = (struct bpf_insn){ .code = BPF_ALU64 | (i % 2 ? BPF_XOR : BPF_MUL) | BPF_K, .imm = i };
	code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;
	load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	load.insns = (unsigned long)code;
	load.insn_cnt = LENGTH;
	load.license = (unsigned long)"MIT";
	strncpy(load.prog_name, strrchr(path, '/') + 1, sizeof load.prog_name - 1);
	pin.bpf_fd = program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
	if (program < 0 || syscall(SYS_bpf, BPF_OBJ_PIN, &pin, sizeof pin) < 0)
		err(1, "%s", path);
	return program;
}

static void in_bpf(const char *path)
{
	union bpf_attr run;
	int program = program_at(path);

	FOR_A_WHILE {
		memset(&run, 0, sizeof run);
		run.test.prog_fd = program;
		run.test.data_in = (unsigned long)block;
		run.test.data_size_in = 64;
		run.test.repeat = 2000;
		if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) < 0)
			err(1, "running %s", path);
	}
}

int main(int count, char **words)
{
	prctl(PR_SET_NAME, words[1]);
	FOR_A_WHILE for (int i = 0; i < 4; i++)
		in_user_space();
	in_core_kernel();
	for (int i = 2; i < count; i++)
		(strncmp(words[i], "/dev/", 5) ? in_bpf : in_driver)(words[i]);
	return 0;
}
