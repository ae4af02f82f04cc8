//! A sample's cgroup and source line, which only JSON and Parquet have.

use std::sync::Arc;

use base::text::printable;
use hashbrown::HashMap;
use perfdata::Sample;
use profile::{Cgroup, Resolver, SourceLine};
use symbols::{Object, Position};

/// Past this, the lines are looked up anew.
const MAX_KNOWN_LINES: usize = 100_000;

#[derive(Default)]
pub struct Whereabouts {
    pub cgroup: Option<Arc<Cgroup>>,
    /// In the first function of the stack.
    pub line: Option<SourceLine>,
}

/// Each worker has one. Only the sampled instruction gets a line: lines for all frames would make
/// each call a frame of its own.
pub struct Locator {
    /// The first function of a stack may be an inlined one.
    inlines: bool,
    /// By object id.
    lines: HashMap<(u32, Position), Option<SourceLine>>,
    files: HashMap<Vec<u8>, Arc<str>>,
}

impl Locator {
    pub fn new(inlines: bool) -> Locator {
        Locator {
            inlines,
            lines: HashMap::new(),
            files: HashMap::new(),
        }
    }

    pub fn locate(&mut self, sample: &Sample, resolver: &Resolver) -> Whereabouts {
        let timeline = resolver.timeline;
        let cgroup = timeline.find_cgroup(sample.cgroup);
        let code = resolver.sampled_code(sample);
        let time = resolver.recorded_time();
        Whereabouts {
            cgroup: cgroup.map(|id| timeline.cgroup(id).clone()),
            line: code.and_then(|(object, position)| self.line(object, position, time)),
        }
    }

    fn line(&mut self, object: &Object, position: Position, time: u64) -> Option<SourceLine> {
        if object.changes_with_time() {
            return self.look_up(object, position, time);
        }
        if let Some(known) = self.lines.get(&(object.id(), position)) {
            return known.clone();
        }
        if self.lines.len() >= MAX_KNOWN_LINES {
            self.lines.clear();
        }
        let line = self.look_up(object, position, time);
        self.lines.insert((object.id(), position), line.clone());
        line
    }

    fn look_up(&mut self, object: &Object, position: Position, time: u64) -> Option<SourceLine> {
        let frames = object.source_frames_at(position, time);
        let frame = if self.inlines {
            frames.first()?
        } else {
            frames.last()?
        };
        let path: &[u8] = frame.file.as_ref()?;
        let file = self.files.entry_ref(path);
        Some(SourceLine {
            number: frame.line?,
            file: file.or_insert_with(|| printable(path).into()).clone(),
        })
    }
}
