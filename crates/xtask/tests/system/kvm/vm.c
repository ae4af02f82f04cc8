/* vm HOT COLD LAPS SPINS: runs a virtual machine whose "kernel" is two loops, at the hexadecimal addresses HOT and
 * COLD in the kernel's gigabyte. A lap is three parts HOT and one part COLD, and then a write to a port, and a write
 * to and a read from a device's memory. With 0 LAPS it never ends. */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, CODE = HUGE_PAGE, MEMORY = 2 * HUGE_PAGE, DEVICE = MEMORY };
enum { PRESENT_WRITABLE = 3, HUGE = 0x80 };

struct tables {
	uint64_t root[512], low[512], high[512], identity[512], kernel[512];
};

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

/* mov $spins, %ecx; 1: dec %ecx; jnz 1b; and then `rest` */
static void put_loop(char *memory, uint64_t address, uint32_t spins, const char *rest)
{
	char *code = memory + CODE + address % HUGE_PAGE;
	memcpy(code, "\xb9....\xff\xc9\x75\xfc", 9);
	memcpy(code + 1, &spins, sizeof spins);
	strcpy(code + 9, rest);
}

/* Every huge page of the kernel's gigabyte is the same one, so the code can lie anywhere in it. */
static void map_memory(struct tables *tables)
{
	tables->root[0] = 0x1000 | PRESENT_WRITABLE;
	tables->root[511] = 0x2000 | PRESENT_WRITABLE;
	tables->low[0] = 0x3000 | PRESENT_WRITABLE;
	tables->high[510] = 0x4000 | PRESENT_WRITABLE;
	tables->identity[DEVICE / HUGE_PAGE] = DEVICE | HUGE | PRESENT_WRITABLE;
	for (int page = 0; page < 512; page++)
		tables->kernel[page] = CODE | HUGE | PRESENT_WRITABLE;
}

static void enter_long_mode(int cpu)
{
	struct kvm_sregs state;
	must(ioctl(cpu, KVM_GET_SREGS, &state), "KVM_GET_SREGS");
	state.cr0 = 1u << 31 | 1; /* paging, protection */
	state.cr3 = 0;
	state.cr4 = 1 << 5; /* wide page tables */
	state.efer = 1 << 10 | 1 << 8; /* long mode is active and enabled */
	state.cs.base = 0;
	state.cs.selector = 8;
	state.cs.l = 1;
	must(ioctl(cpu, KVM_SET_SREGS, &state), "KVM_SET_SREGS");
}

int main(int count, char **words)
{
	if (count != 5)
		errx(2, "usage: vm HOT COLD LAPS SPINS");
	uint64_t hot = strtoull(words[1], NULL, 16), cold = strtoull(words[2], NULL, 16);
	long laps = atol(words[3]), spins = atol(words[4]);

	char *memory = aligned_alloc(HUGE_PAGE, MEMORY);
	memset(memory, 0, sizeof(struct tables));
	map_memory((struct tables *)memory);
	put_loop(memory, hot, 3 * spins, "\xff\xe6"); /* jmp *%rsi */
	put_loop(memory, cold, spins, "\xe6\x42\x88\x03\x8a\x03\xff\xe7"); /* out; store and load (%rbx); jmp *%rdi */

	int kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
	int machine = must(ioctl(kvm, KVM_CREATE_VM, 0), "KVM_CREATE_VM");
	struct kvm_userspace_memory_region slot = { .memory_size = MEMORY, .userspace_addr = (uintptr_t)memory };
	must(ioctl(machine, KVM_SET_USER_MEMORY_REGION, &slot), "KVM_SET_USER_MEMORY_REGION");
	int cpu = must(ioctl(machine, KVM_CREATE_VCPU, 0), "KVM_CREATE_VCPU");
	struct kvm_run *run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED, cpu, 0);
	enter_long_mode(cpu);
	struct kvm_regs start = { .rip = hot, .rdi = hot, .rsi = cold, .rbx = DEVICE, .rflags = 2 };
	must(ioctl(cpu, KVM_SET_REGS, &start), "KVM_SET_REGS");

	/* The guest is not entered again after the last write to the port, so exactly LAPS of each kind are completed. */
	for (long writes = 0; !laps || writes <= laps; writes += run->exit_reason == KVM_EXIT_IO) {
		must(ioctl(cpu, KVM_RUN, 0), "KVM_RUN");
		if (run->exit_reason != KVM_EXIT_IO && run->exit_reason != KVM_EXIT_MMIO)
			errx(1, "the guest stopped for reason %u", run->exit_reason);
	}
	return 0;
}
