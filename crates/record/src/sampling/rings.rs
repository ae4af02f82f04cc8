//! A ring buffer for each CPU or thread, shared by all the events there.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use base::Diagnostic;
use perfdata::SampleType;
use rustix::event::PollFlags;
use rustix::io::Errno;
use sys::{EventFd, Ring, process, procfs};

use crate::error::IoContext;
use crate::event::WallPart;
use crate::open::{OpenEvent, Place};
use crate::{Error, Result};

/// What the kernel lets any user lock for each CPU.
const USUAL_SIZE: usize = 512 << 10;
/// Copies of the stack fill the usual size in a few milliseconds.
const SIZE_FOR_STACKS: usize = 4 << 20;
/// Each sample takes 64 KiB of the ring, however little of it the stack fills.
const SIZE_FOR_WHOLE_STACKS: usize = 8 << 20;
const MAX_FOR_ALL: usize = 128 << 20;
pub(super) const RAISE_THE_LIMIT: &str = "raise either, or end this user's other recordings";

/// One counter of one of the open events.
#[derive(Clone, Copy)]
struct CounterIndex {
    event: usize,
    counter: usize,
}

impl CounterIndex {
    fn fd(self, events: &[OpenEvent]) -> &EventFd {
        &events[self.event].counters[self.counter].fd
    }
}

pub(super) struct Rings {
    rings: Vec<Ring>,
    /// For each ring, the counters that write to it and whose tasks have not ended. Any of them
    /// signals new data.
    writers: Vec<Vec<CounterIndex>>,
    /// Some ring was found nearly full.
    pub were_full: bool,
    /// How many rings, at the end of the list, are of [`Content::Switches`].
    switch_rings: usize,
    /// The last `drain` found one of those nearly full.
    pub may_have_lost_switches: bool,
}

/// Where waits are recorded, stacks come in bursts, and must not crowd out anything else.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Any,
    Stacks,
    Switches,
}

impl Content {
    fn of(open: &OpenEvent) -> Content {
        match open.event.settings.wall_part {
            None => Content::Any,
            Some(part) if part.copies_stacks() => Content::Stacks,
            Some(_) => Content::Switches,
        }
    }

    fn of_ring(events: &[OpenEvent], writers: &[CounterIndex]) -> Content {
        Content::of(&events[writers[0].event])
    }

    /// Where the others have `pages`.
    fn pages(self, pages: usize) -> usize {
        match self {
            Content::Any | Content::Stacks => pages,
            Content::Switches => (pages / 4).max(pages.min(USUAL_SIZE / process::page_size())),
        }
    }
}

impl Rings {
    /// The rings are made smaller than `pages` if the limit on locked memory demands it.
    pub fn map(
        events: &[OpenEvent],
        pages: Option<usize>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Rings> {
        let mut writers = writers_by_ring(events);
        let page_size = process::page_size();
        let wanted = pages.unwrap_or((default_size(events, writers.len()) / page_size).max(1));
        let rings = map_largest(events, &writers, wanted)?;

        let size = rings.first().map_or(0, Ring::capacity);
        if size / page_size < pages.unwrap_or(USUAL_SIZE / page_size) {
            let message = format!(
                "each ring buffer has {} KiB instead of {}, {}",
                size / 1024,
                wanted as u64 * page_size as u64 / 1024,
                locked_memory_limit()
            );
            notes.push(Diagnostic::note(message).with_remedy(RAISE_THE_LIMIT));
        }

        for writers in &writers {
            for writer in &writers[1..] {
                let shared = writer.fd(events).redirect_to(writers[0].fd(events));
                shared.context(|| "cannot share a ring buffer between events".into())?;
            }
        }
        let contents = writers.iter().map(|it| Content::of_ring(events, it));
        let switch_rings = contents.filter(|&it| it == Content::Switches).count();
        // The machine's wakeups go on when the target has ended.
        for writers in &mut writers {
            writers
                .retain(|it| events[it.event].event.settings.wall_part != Some(WallPart::Wakeups));
        }
        Ok(Rings {
            rings,
            writers,
            were_full: false,
            switch_rings,
            may_have_lost_switches: false,
        })
    }

    /// Returns the most bytes that one ring held.
    pub fn drain(&mut self, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
        let mut fullest = 0;
        let first_of_switches = self.rings.len() - self.switch_rings;
        self.may_have_lost_switches = false;
        for (index, ring) in self.rings.iter_mut().enumerate() {
            let mut len = 0;
            ring.drain(|run| {
                len += run.len();
                sink(run)
            })?;
            fullest = fullest.max(len);
            let is_full = len > ring.capacity() / 16 * 15;
            self.may_have_lost_switches |= is_full && index >= first_of_switches;
        }
        self.were_full |= fullest > self.size() / 4 * 3;
        Ok(fullest)
    }

    /// In bytes. They are all alike, but for those of switch records.
    pub fn size(&self) -> usize {
        self.rings.first().map_or(0, Ring::capacity)
    }

    /// A descriptor to poll for each ring that can still get records.
    pub fn fds<'a>(&self, events: &'a [OpenEvent]) -> Vec<BorrowedFd<'a>> {
        self.writers
            .iter()
            .filter_map(|writers| Some(writers.last()?.fd(events).as_fd()))
            .collect()
    }

    /// Takes what `poll` said of `fds`. A counter whose task has ended would be ready for ever.
    pub fn note_hangups(&mut self, states: &[PollFlags]) {
        let polled = self
            .writers
            .iter_mut()
            .filter(|writers| !writers.is_empty());
        for (writers, state) in polled.zip(states) {
            if state.intersects(PollFlags::HUP | PollFlags::ERR) {
                writers.pop();
            }
        }
    }

    pub fn all_tasks_ended(&self) -> bool {
        self.writers.iter().all(Vec::is_empty)
    }
}

fn writers_by_ring(events: &[OpenEvent]) -> Vec<Vec<CounterIndex>> {
    let mut by_ring: BTreeMap<(Content, Place), Vec<CounterIndex>> = BTreeMap::new();
    for (event, open) in events.iter().enumerate() {
        // Hardware trace has rings of its own.
        if open.event.trace.is_some() {
            continue;
        }
        for (counter, opened) in open.counters.iter().enumerate() {
            by_ring
                .entry((Content::of(open), opened.place.ring()))
                .or_default()
                .push(CounterIndex { event, counter });
        }
    }
    by_ring.into_values().collect()
}

fn default_size(events: &[OpenEvent], rings: usize) -> usize {
    let copies_stacks = events
        .iter()
        .any(|open| open.event.attr.sample_type.contains(SampleType::STACK_USER));
    let wanted = if events.iter().any(|open| open.event.is_unwound_live()) {
        SIZE_FOR_WHOLE_STACKS
    } else if copies_stacks {
        SIZE_FOR_STACKS
    } else {
        USUAL_SIZE
    };
    (MAX_FOR_ALL / rings.next_power_of_two()).clamp(USUAL_SIZE, wanted)
}

/// Halves the size until the kernel grants it for every ring.
fn map_largest(
    events: &[OpenEvent],
    writers: &[Vec<CounterIndex>],
    mut pages: usize,
) -> Result<Vec<Ring>> {
    loop {
        let rings: io::Result<Vec<Ring>> = writers
            .iter()
            .map(|writers| {
                let pages = Content::of_ring(events, writers).pages(pages);
                Ring::map(writers[0].fd(events), pages)
            })
            .collect();
        match rings {
            Err(error) if is_over_a_limit(&error) && pages > 1 => pages /= 2,
            Err(error) if is_over_a_limit(&error) => {
                return Err(Error::Forbidden(format!(
                    "there is no room for the ring buffers, {}; {RAISE_THE_LIMIT}",
                    locked_memory_limit()
                )));
            }
            other => return other.context(|| "cannot map a ring buffer".into()),
        }
    }
}

pub(super) fn is_over_a_limit(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::PERM | Errno::NOMEM)
    )
}

pub(super) fn locked_memory_limit() -> String {
    let per_cpu = procfs::kernel_setting("perf_event_mlock_kb").unwrap_or(0);
    let own = match process::locked_memory_limit() {
        Some(bytes) => format!("{} KiB", bytes / 1024),
        None => "unlimited".into(),
    };
    format!(
        "because locked memory is limited (kernel.perf_event_mlock_kb is {per_cpu}, `ulimit -l` is \
         {own})"
    )
}
