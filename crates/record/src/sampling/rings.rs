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
use crate::open::OpenEvent;
use crate::{Error, Result};

/// What the kernel lets any user lock for each CPU.
const USUAL_SIZE: usize = 512 << 10;
/// Copies of the stack fill the usual size in a few milliseconds.
const SIZE_FOR_STACKS: usize = 4 << 20;
const MOST_FOR_ALL: usize = 128 << 20;

/// An event, and one of its counters.
type CounterIndex = (usize, usize);

pub(super) struct Rings {
    rings: Vec<Ring>,
    /// For each ring, the counters that feed it and whose tasks have not ended. Any of them signals new data.
    feeders: Vec<Vec<CounterIndex>>,
    /// Some ring was found nearly full.
    pub were_full: bool,
}

fn fd_of(events: &[OpenEvent], (event, counter): CounterIndex) -> &EventFd {
    &events[event].counters[counter].fd
}

impl Rings {
    pub fn map(
        events: &[OpenEvent],
        pages: Option<usize>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Rings> {
        let mut feeders: BTreeMap<_, Vec<CounterIndex>> = BTreeMap::new();
        for (event, open) in events.iter().enumerate() {
            for (index, counter) in open.counters.iter().enumerate() {
                feeders
                    .entry(counter.place.cpu.ok_or(counter.place.thread))
                    .or_default()
                    .push((event, index));
            }
        }
        let feeders: Vec<Vec<CounterIndex>> = feeders.into_values().collect();
        let page_size = process::page_size();
        let copies_stacks = events
            .iter()
            .any(|open| open.event.attr.sample_type.contains(SampleType::STACK_USER));
        let roomy = SIZE_FOR_STACKS
            .min(MOST_FOR_ALL / feeders.len().next_power_of_two())
            .max(USUAL_SIZE);
        let wanted =
            pages.unwrap_or((if copies_stacks { roomy } else { USUAL_SIZE } / page_size).max(1));

        let mut tried = wanted;
        let rings = loop {
            match feeders
                .iter()
                .map(|feeders| Ring::map(fd_of(events, feeders[0]), tried))
                .collect()
            {
                Ok(rings) => break rings,
                Err(error) if is_over_a_limit(&error) && tried > 1 => tried /= 2,
                Err(error) if is_over_a_limit(&error) => {
                    let (cause, remedy) = locked_memory_limit();
                    return Err(Error::Forbidden(format!(
                        "there is no room for the ring buffers, {cause}; {remedy}"
                    )));
                }
                Err(cause) => {
                    return Err(Error::Io {
                        what: "cannot map a ring buffer".into(),
                        cause,
                    });
                }
            }
        };
        if tried < pages.unwrap_or(USUAL_SIZE / page_size) {
            let (cause, remedy) = locked_memory_limit();
            let (got, wanted) = (
                tried * page_size / 1024,
                wanted as u64 * page_size as u64 / 1024,
            );
            let message = format!("each ring buffer has {got} KiB instead of {wanted}, {cause}");
            notes.push(Diagnostic::note(message).with_remedy(remedy));
        }
        for feeders in &feeders {
            let redirect = |&feeder| fd_of(events, feeder).redirect_to(fd_of(events, feeders[0]));
            feeders[1..]
                .iter()
                .try_for_each(redirect)
                .context(|| "cannot share a ring buffer between events".into())?;
        }
        Ok(Rings {
            rings,
            feeders,
            were_full: false,
        })
    }

    pub fn drain(&mut self, mut sink: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        for ring in &mut self.rings {
            let mut len = 0;
            ring.drain(|run| {
                len += run.len();
                sink(run)
            })?;
            self.were_full |= len > ring.capacity() / 4 * 3;
        }
        Ok(())
    }

    pub fn fds<'a>(&self, events: &'a [OpenEvent]) -> Vec<BorrowedFd<'a>> {
        self.feeders
            .iter()
            .filter_map(|feeders| Some(fd_of(events, *feeders.last()?).as_fd()))
            .collect()
    }

    /// Takes what `poll` said of `fds`. A counter whose task has ended would be ready for ever.
    pub fn note_hangups(&mut self, states: &[PollFlags]) {
        for (feeders, state) in self
            .feeders
            .iter_mut()
            .filter(|feeders| !feeders.is_empty())
            .zip(states)
        {
            if state.intersects(PollFlags::HUP | PollFlags::ERR) {
                feeders.pop();
            }
        }
    }

    pub fn all_tasks_ended(&self) -> bool {
        self.feeders.iter().all(Vec::is_empty)
    }
}

fn is_over_a_limit(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::PERM | Errno::NOMEM)
    )
}

fn locked_memory_limit() -> (String, &'static str) {
    let per_cpu = procfs::kernel_setting("perf_event_mlock_kb").unwrap_or(0);
    let own = process::locked_memory_limit()
        .map_or("unlimited".into(), |bytes| format!("{} KiB", bytes / 1024));
    (
        format!(
            "because locked memory is limited (kernel.perf_event_mlock_kb is {per_cpu}, `ulimit -l` is {own})"
        ),
        "raise either, or end this user's other recordings",
    )
}
