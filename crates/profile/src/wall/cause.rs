//! Why a thread waits, as far as its stack, its system call and that call's arguments tell.

use base::{Arch, syscall};
use bstr::ByteSlice;
use perfdata::wall::{Kind, Reason, State};

/// What the name of one function in a stack says about a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clue {
    #[default]
    None,
    /// Every switch passes through it, so it is cut from the leaf's end of a stack.
    Scheduler,
    /// The entry of this system call.
    Call(u16),
    /// The kernel waits for such a thing there.
    Kernel(Kind),
    /// The same, where it lets no signal end the wait.
    Uninterruptible(Kind),
    /// A library's function that waits for a lock which another thread holds.
    Contention,
    /// A library's function that waits for a thread's end.
    Join,
    /// A library's function that lets time pass, by a call that could wait for anything.
    Sleep,
}

/// A pattern that ends in `*` matches the start of a name.
#[rustfmt::skip]
const KERNEL_FUNCTIONS: &[(Clue, &[&str])] = &[
    (Clue::Uninterruptible(Kind::Disk), &[
        "io_schedule", "io_schedule_timeout", "jbd2_log_wait_commit", "wait_transaction_locked",
        "xlog_wait_on_iclog", "xlog_cil_force_seq", "wb_wait_for_completion", "btrfs_sync_log",
    ]),
    (Clue::Uninterruptible(Kind::Lock), &[
        "__mutex_lock_slowpath", "__mutex_lock_killable_slowpath", "rwsem_down_read_slowpath",
        "rwsem_down_write_slowpath", "percpu_rwsem_wait",
    ]),
    (Clue::Uninterruptible(Kind::Child), &["wait_for_vfork_done"]),
    (Clue::Uninterruptible(Kind::Timer), &["msleep", "schedule_timeout_uninterruptible"]),
    (Clue::Uninterruptible(Kind::None), &["wait_for_completion", "wait_for_completion_timeout"]),
    (Clue::Kernel(Kind::PageFault), &[
        "exc_page_fault", "do_user_addr_fault", "do_page_fault", "handle_mm_fault",
    ]),
    (Clue::Kernel(Kind::Pipe), &[
        "pipe_read", "pipe_write", "anon_pipe_read", "anon_pipe_write", "fifo_pipe_read",
        "fifo_pipe_write", "pipe_wait*", "wait_for_partner", "eventfd_read",
    ]),
    (Clue::Kernel(Kind::Network), &[
        "sock_read_iter", "sock_write_iter", "sk_wait_data", "sk_stream_wait_memory",
        "unix_stream_read_generic", "sock_alloc_send_pskb", "__skb_wait_for_more_packets",
    ]),
    (Clue::Kernel(Kind::Disk), &["do_fsync", "vfs_fsync_range"]),
    (Clue::Kernel(Kind::Terminal), &["n_tty_read", "n_tty_write"]),
    (Clue::Kernel(Kind::Timer), &["do_nanosleep", "timerfd_read*"]),
    (Clue::Kernel(Kind::Signal), &["do_signal_stop", "ptrace_stop", "signalfd_read*"]),
    (Clue::Kernel(Kind::Lock), &["futex_wait", "fcntl_setlk", "locks_lock_inode_wait"]),
    (Clue::Scheduler, &[
        "__schedule", "schedule", "schedule_timeout", "schedule_hrtimeout*",
        "schedule_preempt_disabled", "preempt_schedule*", "__cond_resched", "_cond_resched",
        "__traceiter_sched_switch", "perf_trace_sched_switch", "exit_to_user_mode_*",
        "irqentry_exit*", "asm_sysvec_*", "sysvec_*", "asm_common_interrupt", "do_notify_resume",
        "el0_interrupt", "__el0_irq_handler_common", "el0t_64_irq*",
    ]),
];

/// Where the entry jumps to its helper, only that is on the stack.
const CALL_PREFIXES: [&str; 8] = [
    "__x64_sys_",
    "__arm64_sys_",
    "__riscv_sys_",
    "__s390x_sys_",
    "__se_sys_",
    "__do_sys_",
    "__sys_",
    "ksys_",
];

/// Parts of symbols, which may be mangled.
#[rustfmt::skip]
const LIBRARY_FUNCTIONS: &[(Clue, &[&str])] = &[
    (Clue::Contention, &[
        // C, Rust, Abseil, Go, HotSpot and CPython.
        "pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_mutex_clocklock",
        "pthread_rwlock_", "lll_lock_wait", "lock_contended", "read_contended", "write_contended",
        "lock_slow", "LockSlow", "runtime.lock2", "ObjectMonitor5enter", "take_gil",
        "ReentrantLock.lock", "ReentrantReadWriteLock$ReadLock.lock",
        "ReentrantReadWriteLock$WriteLock.lock", "StampedLock.acquire",
        // PostgreSQL waits for locks in the same calls as for its clients.
        "ProcSleep", "LockAcquire",
    ]),
    (Clue::Join, &["pthread_join", "pthread_clockjoin", "pthread_timedjoin"]),
    (Clue::Sleep, &["JVM_Sleep"]),
];

/// The system calls that always wait for the same kind of thing.
#[rustfmt::skip]
const CALLS: &[(Kind, &[&str])] = &[
    (Kind::Lock, &["futex*", "semop", "semtimedop*", "flock", "fcntl*"]),
    (Kind::Timer, &["nanosleep", "clock_nanosleep*"]),
    (Kind::Child, &["wait4", "waitid", "waitpid", "vfork"]),
    (Kind::Disk, &[
        "fsync", "fdatasync", "sync", "syncfs", "sync_file_range*", "msync", "io_getevents",
        "io_pgetevents*",
    ]),
    (Kind::Network, &["accept*", "connect", "recv*", "sendto", "sendmsg", "sendmmsg"]),
    (Kind::NetworkOrPipe, &[
        "poll", "ppoll*", "select", "_newselect", "pselect6*", "epoll_wait", "epoll_pwait*",
    ]),
    (Kind::Signal, &["pause", "rt_sigsuspend", "rt_sigtimedwait*"]),
];

/// `FUTEX_WAIT_PRIVATE`, and what a contended mutex of glibc holds.
const MUTEX_WAIT: [u64; 2] = [128, 2];

fn matches(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    }
}

fn look_up<T: Copy>(table: &[(T, &[&str])], is_match: impl Fn(&str) -> bool) -> Option<T> {
    let mut rows = table.iter();
    let row = rows.find(|(_, patterns)| patterns.iter().any(|pattern| is_match(pattern)));
    row.map(|(value, _)| *value)
}

impl Clue {
    pub fn of_kernel_function(name: &[u8], arch: Option<Arch>) -> Clue {
        // Compilers add such endings as `.constprop.0`.
        let name = name.split(|&byte| byte == b'.').next().unwrap_or(name);
        for prefix in CALL_PREFIXES {
            if let Some(call) = name.strip_prefix(prefix.as_bytes()) {
                let number = arch.and_then(|arch| syscall::number(arch, call.to_str().ok()?));
                let number = number.and_then(|number| u16::try_from(number).ok());
                return number.map_or(Clue::None, Clue::Call);
            }
        }
        look_up(KERNEL_FUNCTIONS, |pattern| matches(pattern, name)).unwrap_or_default()
    }

    /// `code` ends where an x86-64 thread is to go on. Most wrappers load the call's number last.
    pub fn of_x86_64_code(code: &[u8]) -> Clue {
        match *code {
            // mov $NUMBER,%eax; syscall
            [.., 0xb8, low, high, 0, 0, 0x0f, 0x05] => Clue::Call(u16::from_le_bytes([low, high])),
            _ => Clue::None,
        }
    }

    pub fn of_user_function(name: &[u8]) -> Clue {
        look_up(LIBRARY_FUNCTIONS, |part| name.contains_str(part)).unwrap_or_default()
    }
}

/// What is known of a wait besides its stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub call: Option<u16>,
    /// The first three of the system call.
    pub arguments: Option<[u64; 3]>,
    /// What the call's descriptor or its futex stands for.
    pub subject: Option<Kind>,
    pub state: Option<State>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cause {
    pub state: State,
    pub reason: Reason,
    /// Some other thread holds what it wants, so it is not just waiting for work.
    pub is_contended: bool,
}

impl Cause {
    /// `clues` are those of the stack, from the leaf outward.
    pub(super) fn deduce(clues: &[Clue], facts: Facts, arch: Option<Arch>) -> Cause {
        let call = facts.call.or_else(|| call_in(clues));
        let name = call.and_then(|call| syscall::name(arch?, call.into()));
        let name = name.unwrap_or_default();
        let of_call = look_up(CALLS, |pattern| matches(pattern, name.as_bytes()));
        let in_kernel = clues.iter().find_map(|clue| match *clue {
            Clue::Kernel(kind) | Clue::Uninterruptible(kind) if kind != Kind::None => Some(kind),
            _ => None,
        });
        let arguments = facts.arguments.unwrap_or([u64::MAX; 3]);
        let is_contended = clues.contains(&Clue::Contention)
            || name == "futex" && arguments[1..] == MUTEX_WAIT
            || matches!(name, "flock" | "fcntl" | "fcntl64");

        let kind = if clues.contains(&Clue::Kernel(Kind::PageFault)) {
            Kind::PageFault
        } else if is_contended {
            Kind::Lock
        } else if clues.contains(&Clue::Join) {
            Kind::Child
        } else if clues.contains(&Clue::Sleep) || watches_nothing(name, arguments) {
            Kind::Timer
        } else {
            facts.subject.or(of_call).or(in_kernel).unwrap_or_default()
        };

        let mut state = State::Sleeping;
        if clues
            .iter()
            .any(|it| matches!(it, Clue::Uninterruptible(_)))
        {
            state = State::Uninterruptible;
        }
        Cause {
            state: facts.state.unwrap_or(state),
            reason: Reason { kind, call },
            is_contended,
        }
    }

    pub(super) fn is_restful(&self) -> bool {
        self.state == State::Sleeping
            && !self.is_contended
            && !matches!(self.reason.kind, Kind::Disk | Kind::PageFault)
    }
}

/// The system call that a stack is in.
pub fn call_in(clues: &[Clue]) -> Option<u16> {
    clues.iter().rev().find_map(|clue| match clue {
        Clue::Call(number) => Some(*number),
        _ => None,
    })
}

/// Many runtimes sleep by watching no descriptors.
fn watches_nothing(call: &str, arguments: [u64; 3]) -> bool {
    match call {
        "select" | "_newselect" | "pselect6" => arguments[0] as u32 == 0,
        "poll" | "ppoll" => arguments[1] as u32 == 0,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARCH: Option<Arch> = Some(Arch::X86_64);

    fn check(kernel: &str, user: &str, arguments: Option<[u64; 3]>, expected: &str) {
        let in_kernel = kernel.split(' ');
        let mut clues: Vec<Clue> = in_kernel
            .map(|name| Clue::of_kernel_function(name.as_bytes(), ARCH))
            .collect();
        clues.extend(
            user.split(' ')
                .map(|it| Clue::of_user_function(it.as_bytes())),
        );
        let facts = Facts {
            arguments,
            ..Facts::default()
        };
        let cause = Cause::deduce(&clues, facts, ARCH);
        let rest = if cause.is_restful() { " (rest)" } else { "" };
        let found = format!("{} {}{rest}", cause.state.name(), cause.reason.text(ARCH));
        assert_eq!(found, expected);
    }

    #[test]
    #[rustfmt::skip]
    fn reasons() {
        let futex = "schedule futex_wait __x64_sys_futex";
        check(futex, "__pthread_mutex_lock main", None, "sleeping lock: futex");
        check(futex, "main", Some([64, 128, 2]), "sleeping lock: futex");
        check(futex, "pthread_cond_wait main", None, "sleeping lock: futex (rest)");
        check(futex, "__pthread_clockjoin_ex main", None, "sleeping child: futex (rest)");
        check(futex, "pthread_cond_timedwait JVM_Sleep", None, "sleeping timer: futex (rest)");
        check(futex, "Unsafe_Park locks.ReentrantLock.lock()", None, "sleeping lock: futex");
        let epoll = "ep_poll __x64_sys_epoll_wait";
        check(epoll, "WaitLatch ProcSleep", None, "sleeping lock: epoll_wait");
        check(epoll, "secure_read", None, "sleeping network or pipe: epoll_wait (rest)");
        check("__x64_sys_pselect6", "", Some([0; 3]), "sleeping timer: pselect6 (rest)");
        check("anon_pipe_read __x64_sys_read", "", None, "sleeping pipe: read (rest)");
        check("io_schedule __x64_sys_read", "", None, "uninterruptible disk: read");
        check("io_schedule handle_mm_fault", "", None, "uninterruptible page fault");
        check("fcntl_setlk.cold __x64_sys_fcntl", "", None, "sleeping lock: fcntl");
        check("kvm_vcpu_block __x64_sys_ioctl", "", None, "sleeping other: ioctl (rest)");
    }
}
