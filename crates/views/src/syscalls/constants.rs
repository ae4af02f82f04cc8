//! The names of the values and flags that system calls take, without their prefixes.

use std::io::Write;

use base::Arch;

/// An argument is one value in the bits of `mask`, and flags in the others.
#[derive(Clone, Copy)]
pub(super) struct Constants {
    mask: u32,
    /// By value, separated by spaces. `-` stands for one without a name.
    values: &'static str,
    /// Those that are too far apart for that.
    sparse_values: &'static [(u32, &'static str)],
    /// One that covers several bits comes before those that it includes.
    flags: &'static [(u32, &'static str)],
    /// Those that differ between architectures.
    more_flags: &'static [(u32, &'static str)],
    /// What no flag at all is called. Without a name, the argument is left out.
    none: &'static str,
}

const fn flags(flags: &'static [(u32, &'static str)]) -> Constants {
    Constants {
        mask: 0,
        values: "",
        sparse_values: &[],
        flags,
        more_flags: &[],
        none: "",
    }
}

const fn values(values: &'static str) -> Constants {
    Constants {
        mask: u32::MAX,
        values,
        ..flags(&[])
    }
}

const SIGNALS: &str = "- HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
    STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

const DESCRIPTOR_FLAGS: &[(u32, &str)] = &[(0o2000000, "CLOEXEC"), (0o4000, "NONBLOCK")];

/// In perf's order, given the four that differ between architectures.
#[rustfmt::skip]
const fn open_flags([direct, directory, large, no_follow]: [u32; 4]) -> [(u32, &'static str); 18] {
    [
        (0o2000, "APPEND"), (0o20000, "ASYNC"), (0o2000000, "CLOEXEC"), (0o100, "CREAT"),
        (direct, "DIRECT"), (directory, "DIRECTORY"), (0o200, "EXCL"), (large, "LARGEFILE"),
        (no_follow, "NOFOLLOW"), (0o20000000, "TMPFILE"), (0o1000000, "NOATIME"), (0o400, "NOCTTY"),
        (0o4000, "NONBLOCK"), (0o10000000, "PATH"), (0o4010000, "SYNC"), (0o10000, "DSYNC"),
        (0o1000, "TRUNC"), (1, "WRONLY"),
    ]
}

fn open(arch: Arch) -> Constants {
    let all = match arch {
        Arch::Arm | Arch::Arm64 => &const { open_flags([0o200000, 0o40000, 0o400000, 0o100000]) },
        Arch::Ppc64 => &const { open_flags([0o400000, 0o40000, 0o200000, 0o100000]) },
        _ => &const { open_flags([0o40000, 0o200000, 0o100000, 0o400000]) },
    };
    Constants {
        mask: 3,
        values: "RDONLY - RDWR",
        ..flags(all)
    }
}

/// A file's type and permissions.
#[rustfmt::skip]
pub(super) const MODE: Constants = Constants {
    mask: 0o170000,
    sparse_values: &[
        (0o140000, "IFSOCK"), (0o120000, "IFLNK"), (0o100000, "IFREG"), (0o60000, "IFBLK"),
        (0o40000, "IFDIR"), (0o20000, "IFCHR"), (0o10000, "IFIFO"),
    ],
    ..flags(&[
        (0o7777, "IALLUGO"), (0o777, "IRWXUGO"), (0o444, "IRUGO"), (0o222, "IWUGO"),
        (0o111, "IXUGO"), (0o4000, "ISUID"), (0o2000, "ISGID"), (0o1000, "ISVTX"),
        (0o700, "IRWXU"), (0o400, "IRUSR"), (0o200, "IWUSR"), (0o100, "IXUSR"),
        (0o70, "IRWXG"), (0o40, "IRGRP"), (0o20, "IWGRP"), (0o10, "IXGRP"),
        (0o7, "IRWXO"), (0o4, "IROTH"), (0o2, "IWOTH"), (0o1, "IXOTH"),
    ])
};

/// The requests that most programs make of terminals and pipes. PowerPC numbers them otherwise.
#[rustfmt::skip]
fn ioctl(arch: Arch) -> Constants {
    if arch == Arch::Ppc64 {
        return values("");
    }
    Constants {
        sparse_values: &[
            (0x5401, "TCGETS"), (0x5402, "TCSETS"), (0x5403, "TCSETSW"), (0x5404, "TCSETSF"),
            (0x540e, "TIOCSCTTY"), (0x540f, "TIOCGPGRP"), (0x5410, "TIOCSPGRP"),
            (0x5413, "TIOCGWINSZ"), (0x5414, "TIOCSWINSZ"), (0x541b, "FIONREAD"),
            (0x5421, "FIONBIO"), (0x5450, "FIONCLEX"), (0x5451, "FIOCLEX"), (0x5452, "FIOASYNC"),
        ],
        ..values("")
    }
}

#[rustfmt::skip]
fn map(arch: Arch) -> Constants {
    Constants {
        mask: 0xf,
        values: "- SHARED PRIVATE SHARED_VALIDATE - - - - DROPPABLE",
        more_flags: match arch {
            Arch::Ppc64 => &[(0x80, "LOCKED"), (0x40, "NORESERVE")],
            Arch::X86_64 => &[(0x2000, "LOCKED"), (0x4000, "NORESERVE"), (0x40, "32BIT")],
            _ => &[(0x2000, "LOCKED"), (0x4000, "NORESERVE")],
        },
        ..flags(&[
            (0x10, "FIXED"), (0x20, "ANONYMOUS"), (0x100, "GROWSDOWN"), (0x800, "DENYWRITE"),
            (0x1000, "EXECUTABLE"), (0x8000, "POPULATE"), (0x10000, "NONBLOCK"), (0x20000, "STACK"),
            (0x40000, "HUGETLB"), (0x80000, "SYNC"), (0x100000, "FIXED_NOREPLACE"),
        ])
    }
}

/// By the word that `signatures.txt` uses.
#[rustfmt::skip]
pub(super) fn named(word: &str) -> Option<fn(Arch) -> Constants> {
    Some(match word {
        "open" => open,
        "map" => map,
        "ioctl" => ioctl,
        "arch_prctl" => |_| Constants {
            sparse_values: &[
                (0x1001, "SET_GS"), (0x1002, "SET_FS"), (0x1003, "GET_FS"), (0x1004, "GET_GS"),
            ],
            ..values("")
        },
        "prctl" => |_| Constants {
            sparse_values: &[
                (36, "SET_CHILD_SUBREAPER"), (38, "SET_NO_NEW_PRIVS"), (39, "GET_NO_NEW_PRIVS"),
                (41, "SET_THP_DISABLE"), (47, "CAP_AMBIENT"), (0x53564d41, "SET_VMA"),
            ],
            ..values(
                "- SET_PDEATHSIG GET_PDEATHSIG GET_DUMPABLE SET_DUMPABLE - - GET_KEEPCAPS \
                 SET_KEEPCAPS - - - - - - SET_NAME GET_NAME - - - - GET_SECCOMP SET_SECCOMP \
                 CAPBSET_READ CAPBSET_DROP - - GET_SECUREBITS SET_SECUREBITS SET_TIMERSLACK",
            )
        },
        "remap" => |_| flags(&[(1, "MAYMOVE"), (2, "FIXED"), (4, "DONTUNMAP")]),
        "msync" => |_| flags(&[(1, "ASYNC"), (2, "INVALIDATE"), (4, "SYNC")]),
        "rename" => |_| flags(&[(1, "NOREPLACE"), (2, "EXCHANGE"), (4, "WHITEOUT")]),
        "shutdown" => |_| values("RD WR RDWR"),
        "descriptor" => |_| flags(DESCRIPTOR_FLAGS),
        "prot" => |_| Constants {
            none: "NONE",
            ..flags(&[(1, "READ"), (2, "WRITE"), (4, "EXEC"), (0x1000000, "GROWSDOWN")])
        },
        "access" => |_| values("F X W WX R RX RW RWX"),
        "at" => |_| flags(&[
            (0x100, "SYMLINK_NOFOLLOW"), (0x400, "SYMLINK_FOLLOW"), (0x800, "NO_AUTOMOUNT"),
            (0x1000, "EMPTY_PATH"), (0x2000, "STATX_FORCE_SYNC"), (0x4000, "STATX_DONT_SYNC"),
        ]),
        "unlink" => |_| flags(&[(0x200, "REMOVEDIR")]),
        "whence" => |_| values("SET CUR END DATA HOLE"),
        "fcntl" => |_| Constants {
            sparse_values: &[
                (36, "OFD_GETLK"), (37, "OFD_SETLK"), (38, "OFD_SETLKW"), (1024, "SETLEASE"),
                (1025, "GETLEASE"), (1026, "NOTIFY"), (1030, "DUPFD_CLOEXEC"), (1031, "SETPIPE_SZ"),
                (1032, "GETPIPE_SZ"), (1033, "ADD_SEALS"), (1034, "GET_SEALS"),
            ],
            ..values(
                "DUPFD GETFD SETFD GETFL SETFL GETLK SETLK SETLKW SETOWN GETOWN SETSIG GETSIG \
                 GETLK64 SETLK64 SETLKW64 SETOWN_EX GETOWN_EX",
            )
        },
        "futex" => |_| Constants {
            mask: 0x7f,
            values: "WAIT WAKE FD REQUEUE CMP_REQUEUE WAKE_OP LOCK_PI UNLOCK_PI TRYLOCK_PI \
                     WAIT_BITSET WAKE_BITSET WAIT_REQUEUE_PI CMP_REQUEUE_PI LOCK_PI2",
            ..flags(&[(0x80, "PRIVATE_FLAG"), (0x100, "CLOCK_REALTIME")])
        },
        "advice" => |_| values(
            "NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED - - - FREE REMOVE DONTFORK DOFORK \
             MERGEABLE UNMERGEABLE HUGEPAGE NOHUGEPAGE DONTDUMP DODUMP WIPEONFORK KEEPONFORK COLD \
             PAGEOUT POPULATE_READ POPULATE_WRITE DONTNEED_LOCKED COLLAPSE",
        ),
        "family" => |_| Constants {
            sparse_values: &[
                (10, "INET6"), (16, "NETLINK"), (17, "PACKET"), (29, "CAN"), (31, "BLUETOOTH"),
                (38, "ALG"), (40, "VSOCK"), (44, "XDP"),
            ],
            ..values("UNSPEC LOCAL INET")
        },
        "socket" => |_| Constants {
            mask: 0xf,
            values: "- STREAM DGRAM RAW RDM SEQPACKET DCCP - - - PACKET",
            ..flags(DESCRIPTOR_FLAGS)
        },
        "message" => |_| flags(&[
            (1, "OOB"), (2, "PEEK"), (4, "DONTROUTE"), (8, "CTRUNC"), (0x20, "TRUNC"),
            (0x40, "DONTWAIT"), (0x80, "EOR"), (0x100, "WAITALL"), (0x800, "CONFIRM"),
            (0x2000, "ERRQUEUE"), (0x4000, "NOSIGNAL"), (0x8000, "MORE"), (0x10000, "WAITFORONE"),
            (0x4000000, "ZEROCOPY"), (0x20000000, "FASTOPEN"), (0x40000000, "CMSG_CLOEXEC"),
        ]),
        "clone" => |_| Constants {
            mask: 0xff,
            values: SIGNALS,
            ..flags(&[
                (0x100, "VM"), (0x200, "FS"), (0x400, "FILES"), (0x800, "SIGHAND"),
                (0x1000, "PIDFD"), (0x2000, "PTRACE"), (0x4000, "VFORK"), (0x8000, "PARENT"),
                (0x10000, "THREAD"), (0x20000, "NEWNS"), (0x40000, "SYSVSEM"), (0x80000, "SETTLS"),
                (0x100000, "PARENT_SETTID"), (0x200000, "CHILD_CLEARTID"), (0x800000, "UNTRACED"),
                (0x1000000, "CHILD_SETTID"), (0x2000000, "NEWCGROUP"), (0x4000000, "NEWUTS"),
                (0x8000000, "NEWIPC"), (0x10000000, "NEWUSER"), (0x20000000, "NEWPID"),
                (0x40000000, "NEWNET"), (0x80000000, "IO"),
            ])
        },
        "signal" => |_| values(SIGNALS),
        "sigmask" => |_| values("BLOCK UNBLOCK SETMASK"),
        "clock" => |_| values(
            "REALTIME MONOTONIC PROCESS_CPUTIME_ID THREAD_CPUTIME_ID MONOTONIC_RAW REALTIME_COARSE \
             MONOTONIC_COARSE BOOTTIME REALTIME_ALARM BOOTTIME_ALARM - TAI",
        ),
        "resource" => |_| values(
            "CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE \
             RTPRIO RTTIME",
        ),
        "epoll" => |_| values("- ADD DEL MOD"),
        "random" => |_| flags(&[(1, "NONBLOCK"), (2, "RANDOM"), (4, "INSECURE")]),
        "flock" => |_| flags(&[(1, "SH"), (2, "EX"), (4, "NB"), (8, "UN")]),
        "wait" => |_| flags(&[
            (1, "NOHANG"), (2, "UNTRACED"), (4, "EXITED"), (8, "CONTINUED"), (0x1000000, "NOWAIT"),
            (0x20000000, "NOTHREAD"), (0x40000000, "ALL"), (0x80000000, "CLONE"),
        ]),
        _ => return None,
    })
}

impl Constants {
    fn name_of(&self, value: u32) -> Option<&'static str> {
        if let Some((_, name)) = self.sparse_values.iter().find(|it| it.0 == value) {
            return Some(name);
        }
        let name = self.values.split_ascii_whitespace().nth(value as usize)?;
        if name == "-" { None } else { Some(name) }
    }

    /// Appends such as `RDONLY|CLOEXEC`, with the bits that have no name as a number. A zero
    /// without a name appends nothing.
    pub fn push(&self, line: &mut Vec<u8>, argument: u32) {
        let start = line.len();
        let mut rest = argument;
        if let Some(name) = self.name_of(argument & self.mask) {
            _ = write!(line, "{name}|");
            rest &= !self.mask;
        }
        for (bits, name) in self.flags.iter().chain(self.more_flags) {
            if rest & bits == *bits {
                _ = write!(line, "{name}|");
                rest &= !bits;
            }
        }

        if rest != 0 {
            _ = write!(line, "{rest:#x}");
        } else if line.len() > start {
            line.pop();
        } else {
            line.extend_from_slice(self.none.as_bytes());
        }
    }
}
