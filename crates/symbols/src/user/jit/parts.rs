//! What has been read of a process's perf map file and jitdumps.

use std::path::PathBuf;
use std::sync::OnceLock;

use objfile::jit::{JitCode, JitFunction};

use crate::code::{Function, Position};
use crate::trail::Source;

/// A file, or what was added to one since it was last read.
pub(super) struct Part {
    pub code: JitCode,
    pub source: Source,
    /// Empty for a file that is embedded in the recording.
    pub path: PathBuf,
    /// Its times can be compared with those of the samples.
    pub is_dated: bool,
    /// For a perf map file, its length at some times, in order.
    pub growth: Vec<(u64, u64)>,
}

impl Part {
    pub fn is_embedded(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn function(&self, function: &JitFunction) -> Function<'_> {
        Function {
            start: Position(function.start.0),
            size: function.size,
            name: self.code.name(function),
        }
    }
}

/// A list that grows while names that were borrowed from it are in use.
#[derive(Default)]
pub(super) struct Parts(OnceLock<Box<Link>>);

struct Link {
    part: Part,
    rest: Parts,
}

impl Parts {
    pub fn iter(&self) -> impl Iterator<Item = &Part> {
        std::iter::successors(self.0.get(), |link| link.rest.0.get()).map(|link| &link.part)
    }

    /// Only one thread may call this at a time.
    pub fn push(&self, part: Part) {
        let mut end = self;
        while let Some(link) = end.0.get() {
            end = &link.rest;
        }
        end.0.get_or_init(|| {
            Box::new(Link {
                part,
                rest: Parts::default(),
            })
        });
    }
}
