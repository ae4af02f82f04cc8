//! A ring of hardware trace for each CPU or thread, with a small one for its records beside it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base::Diagnostic;
use perfdata::{AttrFlags, Events, RecordKind, TracePiece};
use rustix::event::PollFlags;
use sys::{EventFd, TimeConversion, TraceRing, process};

use super::info;
use super::snapshot::Seen;
use crate::error::IoContext;
use crate::event::TraceFormat;
use crate::open::{OpenEvent, Place};
use crate::sampling::options::{Snapshot, TraceOptions};
use crate::sampling::rings::{RAISE_THE_LIMIT, is_over_a_limit, locked_memory_limit};
use crate::sampling::sink::RecordSink;
use crate::sampling::tally::Tally;
use crate::{Error, Result};

/// For each ring, as in perf.
const USUAL_SIZE: usize = 4 << 20;
/// The size below which a smaller ring is worth a note. It is what perf gives an ordinary user.
const MODEST_SIZE: usize = 128 << 10;
/// A context switch takes one record of 64 bytes.
const RECORD_BYTES: usize = 64 << 10;
/// SPE takes no fewer.
const LEAST_PAGES: usize = 2;

/// One counter of one of the open events, as indices.
type CounterIndex = (usize, usize);

struct Ring {
    memory: TraceRing,
    place: Place,
    writers: Vec<CounterIndex>,
    /// How many of those are still polled, since their tasks have not ended.
    living: usize,
    /// How far the trace has been copied.
    tail: u64,
    seen: Seen,
    /// The rounds in which the event is still to be enabled again.
    rounds_to_restart: u8,
}

pub struct Tracer {
    rings: Vec<Ring>,
    clock: Option<TimeConversion>,
    snapshot: Option<Snapshot>,
    head_counts_all: bool,
    /// The records with the ids of CoreSight's units, by CPU. The kernel sends them only once.
    unit_ids: BTreeMap<i32, Vec<u8>>,
    /// The piece that is being passed on.
    bytes: Vec<u8>,
}

/// The parts of a sampler that trace is handed over with.
pub struct Delivery<'a, S> {
    pub opened: &'a [OpenEvent],
    pub events: &'a Events,
    pub tally: &'a mut Tally,
    pub sink: &'a mut S,
}

fn fd(opened: &[OpenEvent], (event, counter): CounterIndex) -> &EventFd {
    &opened[event].counters[counter].fd
}

impl Tracer {
    /// `None` where no event traces.
    pub fn map(
        opened: &mut [OpenEvent],
        options: &TraceOptions,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Option<Tracer>> {
        let Some(format) = opened
            .iter()
            .find_map(|it| Some(it.event.trace.as_ref()?.format))
        else {
            return Ok(None);
        };
        let mut writers: BTreeMap<Place, Vec<CounterIndex>> = BTreeMap::new();
        for (event, open) in opened.iter_mut().enumerate() {
            let flags = open.event.attr.flags;
            if open.event.trace.is_none() {
                // Changes of the kernel's code are followed from the start, as maps are.
                if flags.contains(AttrFlags::TEXT_POKE) {
                    open.set_enabled(true)?;
                }
                continue;
            }
            open.switch = Some(Arc::new(AtomicBool::new(open.starts_itself())));
            for (counter, opened) in open.counters.iter().enumerate() {
                writers
                    .entry(opened.place.ring())
                    .or_default()
                    .push((event, counter));
            }
        }

        let memories = map_largest(opened, &writers, options, notes)?;
        let mut rings = Vec::new();
        for (memory, writers) in memories.into_iter().zip(writers.into_values()) {
            for &writer in &writers[1..] {
                let shared = fd(opened, writer).redirect_to(fd(opened, writers[0]));
                shared.context(|| "cannot share a ring of trace between threads".into())?;
            }
            let (event, counter) = writers[0];
            rings.push(Ring {
                memory,
                place: opened[event].counters[counter].place,
                living: writers.len(),
                writers,
                tail: 0,
                seen: Seen::default(),
                rounds_to_restart: 0,
            });
        }

        let clock = rings.first().and_then(|ring| ring.memory.time_conversion());
        if clock.is_none() && format == TraceFormat::IntelPt {
            let warning = "the kernel does not take its time from the TSC, so the trace cannot be \
                           put in order with the recording's maps and switches";
            notes.push(Diagnostic::warning(warning).with_remedy("record with --per-thread"));
        }
        Ok(Some(Tracer {
            rings,
            clock,
            snapshot: options.snapshot,
            head_counts_all: format == TraceFormat::CoreSight,
            unit_ids: BTreeMap::new(),
            bytes: Vec::new(),
        }))
    }

    /// The records that tell a decoder what the trace is.
    pub fn describe(&self, opened: &[OpenEvent]) -> Vec<u8> {
        let mut records = info::records(opened, self.clock, self.snapshot.is_some());
        records.extend(self.unit_ids.values().flatten());
        records
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        self.snapshot
    }

    /// A descriptor to poll for each ring that can still be written to.
    pub fn fds<'a>(&self, opened: &'a [OpenEvent]) -> impl Iterator<Item = BorrowedFd<'a>> {
        let living = self.rings.iter().filter(|ring| ring.living > 0);
        living.map(|ring| fd(opened, ring.writers[ring.living - 1]).as_fd())
    }

    /// Takes what `poll` said of `fds`.
    pub fn note_hangups(&mut self, states: &[PollFlags]) {
        let living = self.rings.iter_mut().filter(|ring| ring.living > 0);
        for (ring, state) in living.zip(states) {
            if state.intersects(PollFlags::HUP | PollFlags::ERR) {
                ring.living -= 1;
            }
        }
    }

    /// Gives `sink` the rings' records, and then their new trace unless only snapshots are wanted.
    pub fn drain(&mut self, to: &mut Delivery<impl RecordSink>) -> Result<()> {
        to.tally.trace_bytes.get_or_insert(0);
        for ring in &mut self.rings {
            ring.memory.records.drain(|run| {
                to.tally.add(run, to.events, |record| {
                    if record.kind == RecordKind::AUX_OUTPUT_HW_ID {
                        let cpu = to.events.sample_id(record).cpu;
                        self.unit_ids.insert(cpu, record.bytes.into());
                    }
                    to.sink.side_band(record);
                });
                to.sink.records(run)
            })?;
        }
        if self.snapshot.is_none() {
            self.drain_trace(to)?;
        }
        Ok(())
    }

    fn drain_trace(&mut self, to: &mut Delivery<impl RecordSink>) -> Result<()> {
        for index in 0..self.rings.len() {
            let ring = &mut self.rings[index];
            let head = ring.memory.head();
            let len = head.wrapping_sub(ring.tail) as usize;
            if len > 0 {
                self.bytes.clear();
                ring.memory.copy(head, len, &mut self.bytes);
                ring.memory.release(head);
                ring.tail = head;
                // The kernel disables an event whose ring was full, and may do so only after this
                // round has enabled it.
                ring.rounds_to_restart = 2;
            }
            if ring.rounds_to_restart > 0 {
                ring.rounds_to_restart -= 1;
                ring.switch(to.opened, true)?;
            }
            if len > 0 {
                self.deliver(index, head, to)?;
            }
        }
        Ok(())
    }

    /// Gives `sink` the latest trace that no snapshot has had. The hardware stands still meanwhile,
    /// which also makes it write what it holds.
    pub fn take_snapshot(&mut self, to: &mut Delivery<impl RecordSink>) -> Result<()> {
        for ring in &self.rings {
            ring.switch(to.opened, false)?;
        }
        self.drain(to)?;
        let most = self.snapshot.and_then(|it| it.size).unwrap_or(usize::MAX);
        for index in 0..self.rings.len() {
            let ring = &mut self.rings[index];
            let (end, new) = ring.seen.advance(&ring.memory, self.head_counts_all);
            self.bytes.clear();
            ring.memory.copy(end, new.min(most), &mut self.bytes);
            if new > 0 {
                self.deliver(index, end, to)?;
            }
        }
        for ring in &self.rings {
            ring.switch(to.opened, true)?;
        }
        Ok(())
    }

    /// Passes on `bytes`, which end at `end` in the trace of a ring.
    fn deliver(&self, ring: usize, end: u64, to: &mut Delivery<impl RecordSink>) -> Result<()> {
        let Place { cpu, thread } = self.rings[ring].place;
        let len = self.bytes.len() as u64;
        *to.tally.trace_bytes.get_or_insert(0) += len;
        to.sink.trace(&TracePiece {
            bytes: &self.bytes,
            offset: end.wrapping_sub(len),
            reference: self
                .clock
                .map_or(0, |clock| clock.ticks_at(to.tally.newest)),
            ring: ring as u32,
            tid: thread.map_or(-1, |thread| thread.tid),
            cpu: cpu.map_or(-1, |cpu| cpu as i32),
        })
    }
}

impl Ring {
    /// Stops the hardware, or lets it go on, unless the user has paused it.
    fn switch(&self, opened: &[OpenEvent], enabled: bool) -> Result<()> {
        for &writer in &self.writers {
            let open = &opened[writer.0];
            let is_wanted = |switch: &Arc<AtomicBool>| switch.load(Ordering::Relaxed);
            if open.switch.as_ref().is_some_and(is_wanted) {
                let switched = fd(opened, writer).set_enabled(enabled);
                switched.context(|| format!("cannot stop or restart {}", open.event.name))?;
            }
        }
        Ok(())
    }
}

/// Halves the size until the kernel grants it for every ring.
fn map_largest(
    opened: &[OpenEvent],
    writers: &BTreeMap<Place, Vec<CounterIndex>>,
    options: &TraceOptions,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<TraceRing>> {
    let page_size = process::page_size();
    let for_snapshot = options.snapshot.and_then(|it| it.size);
    let for_snapshot = for_snapshot.map(|size| size.div_ceil(page_size).next_power_of_two());
    if let (Some(pages), Some(needed)) = (options.pages, for_snapshot)
        && needed > pages
    {
        return Err(Error::Usage(
            "the size of -S is above that of the trace's ring; raise the second size of -m".into(),
        ));
    }
    let asked = options.pages.or(for_snapshot);
    let wanted = asked.unwrap_or(USUAL_SIZE / page_size).max(LEAST_PAGES);
    let record_pages = (RECORD_BYTES / page_size).max(1);
    let overwrites = options.snapshot.is_some();

    let mut pages = wanted;
    let rings = loop {
        let rings: io::Result<Vec<TraceRing>> = writers
            .values()
            .map(|writers| TraceRing::map(fd(opened, writers[0]), record_pages, pages, overwrites))
            .collect();
        match rings {
            Err(error) if is_over_a_limit(&error) && pages > LEAST_PAGES => pages /= 2,
            Err(error) if is_over_a_limit(&error) => {
                return Err(Error::Forbidden(format!(
                    "there is no room for the rings of trace, {}; {RAISE_THE_LIMIT}. CoreSight \
                     gives the same answer where a CPU has no path to its sink",
                    locked_memory_limit()
                )));
            }
            other => break other.context(|| "cannot map a ring of trace".into())?,
        }
    };
    if pages < asked.unwrap_or(MODEST_SIZE / page_size) {
        let message = format!(
            "each ring of trace has {} KiB instead of {}, {}",
            pages * page_size / 1024,
            wanted * page_size / 1024,
            locked_memory_limit()
        );
        notes.push(Diagnostic::note(message).with_remedy(RAISE_THE_LIMIT));
    }
    Ok(rings)
}
