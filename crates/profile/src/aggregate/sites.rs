//! The site of a wait: the function of the program that asked for it.
//!
//! Every wait ends in the same few functions of the kernel and of the C library, and only some
//! stacks of one wait have their kernel part. The site is the same for all of them.

use base::{Arch, syscall};
use perfdata::CpuMode;
use perfdata::wall::{Activity, Kind, State};
use symbols::ObjectKind;

use super::{Context, Profile, Stack};
use crate::catalog::{Catalog, Frame, FrameId};
use crate::wall::{Clue, USER_FRAMES_SEARCHED};

/// The starts of the names of files that wait on a program's behalf.
#[rustfmt::skip]
const LIBRARIES: &[&str] = &[
    "libc.so", "libc-", "libpthread", "librt.", "ld-", "libstdc++", "libc++", "libgcc_s",
    "libpython", "libjvm.", "libjava.", "libnio.", "libnet.", "threading.py", "selectors.py",
];

/// The same for functions, where a language's library is linked into the program.
#[rustfmt::skip]
const FUNCTIONS: &[&str] = &[
    "__", "pthread_", "std::", "<std::", "core::", "parking_lot", "runtime.", "runtime/",
    "syscall.", "internal/", "java.", "jdk.", "sun.",
];

/// In a stripped program, a function with a name is preferred among this many.
const NAMED_WITHIN: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Kernel,
    Library,
    /// A function that takes a lock. All that it calls is locking code too.
    Lock,
    Program,
}

/// Fills in each [`Context::site`].
pub(super) fn find(profile: &Profile, catalog: &Catalog) -> Profile {
    let frames = catalog.frames().iter();
    let owners: Vec<Owner> = frames.map(|frame| owner_of(frame, catalog)).collect();

    let mut rewritten = Profile::default();
    let mut key = Vec::new();
    for stack in profile.stacks() {
        let context = &profile.contexts[stack.context];
        let wait = context.activity.filter(is_asked_for);
        let site = wait.and_then(|wait| site_of(&stack, &wait, &owners, catalog));
        let context = Context {
            site: Some(site.unwrap_or(stack.leaf)),
            ..context.clone()
        };

        key.clear();
        key.extend([rewritten.context_id(&context), stack.leaf.0]);
        key.extend(stack.chain().map(|frame| frame.0));
        rewritten.table.add(&key, stack.weight);
    }
    rewritten
}

/// A thread runs and is preempted in its innermost function.
fn is_asked_for(activity: &Activity) -> bool {
    activity.state != State::Running && activity.reason.kind != Kind::Preempted
}

/// `None` for a stack without a function of the program, such as a kernel thread's.
fn site_of(stack: &Stack, wait: &Activity, owners: &[Owner], catalog: &Catalog) -> Option<FrameId> {
    let owner = |frame: &FrameId| owners[frame.0 as usize];
    let real = stack.chain().filter_map(|it| catalog.outward(it).last());
    let user: Vec<FrameId> = real.filter(|it| owner(it) != Owner::Kernel).collect();

    let mut outside = &user[..];
    if matches!(wait.reason.kind, Kind::Lock | Kind::Woken) {
        let inner = &user[..user.len().min(USER_FRAMES_SEARCHED)];
        if let Some(last) = inner.iter().rposition(|it| owner(it) == Owner::Lock) {
            outside = &user[last + 1..];
        }
    }
    let mut own = outside.iter().filter(|it| owner(it) == Owner::Program);
    let mut nearest = own.clone().take(NAMED_WITHIN);
    let named = nearest.find(|it| catalog.frame(**it).symbol.is_some());
    named.or(own.next()).copied()
}

fn owner_of(frame: &Frame, catalog: &Catalog) -> Owner {
    if frame.mode != CpuMode::User {
        return Owner::Kernel;
    }
    let Some(entry) = frame.object.map(|id| catalog.object(id)) else {
        return Owner::Library;
    };
    if let Some(symbol) = catalog.symbol_of(frame) {
        if Clue::of_user_function(&symbol.raw_name) == Clue::Contention {
            return Owner::Lock;
        }
        // Those in brackets are marks, such as that of a stack which ended early.
        let name = &*symbol.name;
        let is_wrapper = entry.object.kind() == ObjectKind::File
            && syscall::number(Arch::X86_64, name).is_some();
        if is_wrapper || name.starts_with('[') || starts_with_any(name, FUNCTIONS) {
            return Owner::Library;
        }
    }
    if entry.object.kind() == ObjectKind::Vdso || starts_with_any(&entry.short_name, LIBRARIES) {
        return Owner::Library;
    }
    Owner::Program
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
