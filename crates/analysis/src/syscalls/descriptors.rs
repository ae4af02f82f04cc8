//! Which file each descriptor of a process stands for.
//!
//! A name is forgotten as soon as a call starts that may close its descriptor: another thread can
//! get the same number before that call returns.

use std::sync::Arc;

use hashbrown::HashMap;

const F_DUPFD: u64 = 0;
const F_DUPFD_CLOEXEC: u64 = 1030;
/// Which descriptors an `exec` closes is not followed. These it practically never does.
const STANDARD_STREAMS: u32 = 3;

pub type Path = Arc<[u8]>;

/// What a system call does to descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    Open,
    Close,
    CloseRange,
    Duplicate,
    /// The second argument is the new descriptor.
    DuplicateOnto,
    /// Two of its commands duplicate.
    Control,
}

impl Effect {
    pub fn of(name: &str) -> Effect {
        match name {
            "open" | "openat" | "openat2" | "creat" => Effect::Open,
            "close" => Effect::Close,
            "close_range" => Effect::CloseRange,
            "dup" => Effect::Duplicate,
            "dup2" | "dup3" => Effect::DuplicateOnto,
            "fcntl" | "fcntl64" => Effect::Control,
            _ => Effect::None,
        }
    }

    pub fn duplicates(self, arguments: &[u64; 6]) -> bool {
        match self {
            Effect::Duplicate | Effect::DuplicateOnto => true,
            Effect::Control => matches!(arguments[1], F_DUPFD | F_DUPFD_CLOEXEC),
            _ => false,
        }
    }
}

/// The open files of one process, as far as they are known.
#[derive(Clone, Debug, Default)]
pub struct Descriptors(HashMap<u32, Path>);

impl Descriptors {
    pub fn set(&mut self, descriptor: u32, path: Option<Path>) {
        match path {
            Some(path) => self.0.insert(descriptor, path),
            None => self.0.remove(&descriptor),
        };
    }

    /// For each argument, the file that it stands for if it is a descriptor.
    pub(super) fn look_up(&self, arguments: &[u64; 6]) -> [Option<Path>; 6] {
        arguments.map(|argument| self.0.get(&(argument as u32)).cloned())
    }

    pub(super) fn begin_call(&mut self, effect: Effect, arguments: &[u64; 6]) {
        let first = arguments[0] as u32;
        let second = arguments[1] as u32;
        match effect {
            Effect::Close => self.set(first, None),
            Effect::CloseRange => self.0.retain(|it, _| !(first..=second).contains(it)),
            Effect::DuplicateOnto => self.set(second, None),
            _ => {}
        }
    }

    pub(super) fn exec(&mut self) {
        self.0.retain(|&it, _| it < STANDARD_STREAMS);
    }
}
