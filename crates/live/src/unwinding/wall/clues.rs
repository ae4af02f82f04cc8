//! What this machine's functions, descriptors and futexes say about a wait.

use std::collections::BTreeMap;

use base::{Arch, syscall};
use hashbrown::HashMap;
use perfdata::CpuMode;
use perfdata::wall::Kind;
use profile::LiveUnwinder;
use profile::wall::Clue;
use symbols::user::RuntimeFunction;
use symbols::{Object, ObjectKind, Position};
use sys::procfs;

use super::kernel_stacks::KernelStacks;

/// Past this, each address is looked at anew.
const MOST_ADDRESSES: usize = 64 << 10;

/// The calls that may wait for whatever their first argument is.
const CALLS_ON_DESCRIPTORS: [&str; 12] = [
    "read",
    "write",
    "readv",
    "writev",
    "pread64",
    "pwrite64",
    "preadv",
    "pwritev",
    "preadv2",
    "pwritev2",
    "sendfile",
    "getdents64",
];

const DESCRIPTORS: [(&str, Kind); 9] = [
    ("socket:", Kind::Network),
    ("pipe:", Kind::Pipe),
    ("anon_inode:[eventfd]", Kind::Pipe),
    ("anon_inode:[timerfd]", Kind::Timer),
    ("anon_inode:[signalfd]", Kind::Signal),
    ("/dev/pts/", Kind::Terminal),
    ("/dev/ptmx", Kind::Terminal),
    ("/dev/tty", Kind::Terminal),
    ("/dev/console", Kind::Terminal),
];

pub(super) struct Clues {
    pub arch: Option<Arch>,
    /// Each holds from its address to the next one's.
    kernel: Vec<(u64, Clue)>,
    /// By object and position.
    user: HashMap<(u32, u64), Clue>,
    /// The few Python and Java functions that have one, by their first address.
    runtime: BTreeMap<u64, Clue>,
    pub kernel_stacks: KernelStacks,
}

impl Clues {
    pub fn new(arch: Option<Arch>, sees_kernel: bool) -> Clues {
        let mut kernel = Vec::new();
        let mut kernel_stacks = KernelStacks::default();
        if sees_kernel {
            let list = std::fs::read("/proc/kallsyms").unwrap_or_default();
            let mut symbols: Vec<(u64, &str)> = procfs::parse_kallsyms(&list).collect();
            symbols.sort_by_key(|&(address, _)| address);
            if sys::process::is_administrator() {
                kernel_stacks = KernelStacks::new(&symbols);
            }
            for (address, name) in symbols {
                kernel.push((address, Clue::of_kernel_function(name.as_bytes(), arch)));
            }
            // Of a function's several names, one with a clue comes last.
            kernel.sort_unstable_by_key(|&(address, clue)| (address, clue != Clue::None));
            kernel.dedup_by_key(|(_, clue)| *clue);
            kernel.shrink_to_fit();
        }
        Clues {
            arch,
            kernel,
            user: HashMap::new(),
            runtime: BTreeMap::new(),
            kernel_stacks,
        }
    }

    /// `path` is that of the record which names a Python or Java function.
    pub fn add_runtime_function(&mut self, start: u64, path: &[u8]) {
        let clue = Clue::of_user_function(path);
        if clue != Clue::None {
            self.runtime.insert(start, clue);
        }
    }

    pub fn at(&mut self, unwinder: &LiveUnwinder, pid: i32, mode: CpuMode, address: u64) -> Clue {
        if mode == CpuMode::Kernel {
            let after = self.kernel.partition_point(|(start, _)| *start <= address);
            return self.kernel[..after].last().map_or(Clue::None, |it| it.1);
        }

        if RuntimeFunction::has_address(address) {
            let lowest = address - (RuntimeFunction::MAP_LENGTH - 1);
            let function = self.runtime.range(lowest..=address).next();
            return function.map_or(Clue::None, |(_, clue)| *clue);
        }

        let Some((object, position)) = unwinder.locate(pid, address) else {
            return Clue::None;
        };
        if object.kind() != ObjectKind::File {
            return Clue::None;
        }
        if self.user.len() >= MOST_ADDRESSES {
            self.user.clear();
        }
        *self
            .user
            .entry((object.id(), position.0))
            .or_insert_with(|| {
                let function = object.function_at(position, 0);
                match function.map_or(Clue::None, |it| Clue::of_user_function(it.name)) {
                    Clue::None => call_before(object, position),
                    clue => clue,
                }
            })
    }

    pub fn call_name(&self, call: Option<u16>) -> &'static str {
        let name = call.and_then(|call| syscall::name(self.arch?, call.into()));
        name.unwrap_or_default()
    }
}

/// For kernels that are so optimized that a call's entry leaves no frame.
fn call_before(object: &Object, position: Position) -> Clue {
    const LOAD_AND_CALL: u64 = 7;
    let start = Position(position.0.saturating_sub(LOAD_AND_CALL));
    match object.code(start..position, 0) {
        Some(code) if code.arch == Some(Arch::X86_64) => Clue::of_x86_64_code(&code.bytes),
        _ => Clue::None,
    }
}

/// glibc joins a thread by a shared futex that holds that thread's tid. Its function for this has
/// a name only with debug symbols.
pub(super) fn joined_thread(call: &str, arguments: [u64; 3]) -> Option<i32> {
    const WAIT: u32 = 0;
    const WAIT_BITSET: u32 = 9;
    const CLOCK_REALTIME: u32 = 256;
    let operation = arguments[1] as u32 & !CLOCK_REALTIME;
    (call == "futex" && matches!(operation, WAIT | WAIT_BITSET)).then_some(arguments[2] as i32)
}

/// A file is taken for the disk only in an uninterruptible wait: some of /proc and /dev block too.
pub(super) fn kind_of_descriptor(
    tid: i32,
    call: &str,
    first_argument: u64,
    is_uninterruptible: bool,
) -> Option<Kind> {
    if !CALLS_ON_DESCRIPTORS.contains(&call) {
        return None;
    }
    let target = sys::blocked::descriptor(tid, first_argument as u32)?;
    let mut known = DESCRIPTORS.iter();
    match known.find(|(start, _)| target.starts_with(start.as_bytes())) {
        Some((_, kind)) => Some(*kind),
        None if is_uninterruptible && target.starts_with(b"/") => Some(Kind::Disk),
        None => None,
    }
}
