//! `--overwrite`: keeps the latest records in memory, and all that is needed to name them.
//!
//! The kernel's own overwriting rings would drop the maps along with the old samples, and their
//! stack copies could not be unwound. So the rings are drained as always, into a queue of blocks.
//! Each block starts with an [`Inventory`], and so can be the first of a file.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Diagnostic, Endian};
use perfdata::{CommandLine, Events, Record, RecordKind, Records};
use symbols::kernel::Running;

use super::capture::Capture;
use super::command_lines::CommandLines;
use super::evidence::HeldEvidence;
use super::inventory::{Description, Inventory};
use super::options::{Options, Window};
use super::segment::{Store, note_for_naming};
use super::spans::Spans;
use super::utc;
use crate::sampling::{Tally, mark_end_of_round};

/// The window moves on by one part in this many.
const BLOCKS: u32 = 8;
/// A window of time takes no more memory than this.
const MAX_BYTES: usize = 256 << 20;
/// Opening every binary anew is not worth doing more often.
const SHORTEST_WATCH: Duration = Duration::from_secs(60);

pub(super) struct Flight<'a> {
    options: &'a Options,
    window: Window,
    events: Events,
    kernel: Arc<Running>,
    inventory: Inventory,
    /// The oldest first. Records go into the last.
    blocks: VecDeque<Block>,
    watch: Watch,
    /// It stays for as long as a block has records of its time.
    previous_watch: Option<Watch>,
    rounds_owed: u8,
    was_cut_short: bool,
}

struct Block {
    before: Inventory,
    records: Vec<u8>,
    started: Instant,
    /// The time of the newest record before it.
    since: u64,
}

/// What is held for naming. It only grows, so it is replaced now and then.
struct Watch {
    capture: Option<Capture>,
    command_lines: Option<CommandLines>,
    started: Instant,
    /// The same, on the clock of the samples.
    since: u64,
}

/// The content of one file. It no longer depends on the flight recorder.
pub(super) struct Dump {
    pub description: Description,
    pub blocks: Vec<Vec<u8>>,
    pub evidence: Option<HeldEvidence>,
    pub command_lines: Option<Vec<CommandLine>>,
    pub diagnostics: Vec<Diagnostic>,
    /// In UTC.
    pub end: i64,
}

impl Dump {
    pub fn first_sample_time(&self, events: &Events) -> Option<u64> {
        let blocks = self.blocks.iter();
        let records = blocks.flat_map(|block| Records::new(block, Endian::NATIVE));
        let samples = records.filter(|(_, record)| record.kind == RecordKind::SAMPLE);
        let spans = Spans::of(events);
        samples.map(|(_, sample)| spans.start_of(&sample)).min()
    }
}

impl Block {
    fn after(inventory: &Inventory, since: u64) -> Block {
        Block {
            since,
            before: inventory.clone(),
            records: Vec::new(),
            started: Instant::now(),
        }
    }
}

impl Watch {
    fn new(options: &Options, kernel: &Arc<Running>, since: u64) -> Watch {
        let capture = if !options.names {
            None
        } else if since == 0 {
            Some(Capture::new(kernel.clone()))
        } else {
            Some(Capture::repeated(kernel.clone()))
        };
        Watch {
            capture,
            command_lines: options.command_lines.then(CommandLines::default),
            started: Instant::now(),
            since,
        }
    }
}

impl<'a> Flight<'a> {
    /// `existing` describes what was there before the recording.
    pub fn new(
        options: &'a Options,
        window: Window,
        events: &Events,
        kernel: Arc<Running>,
        existing: &Description,
    ) -> Flight<'a> {
        let mut flight = Flight {
            watch: Watch::new(options, &kernel, 0),
            previous_watch: None,
            options,
            window,
            events: events.clone(),
            kernel,
            inventory: Inventory::of(existing, events),
            blocks: VecDeque::new(),
            rounds_owed: 0,
            was_cut_short: false,
        };
        flight.blocks.push_back(Block::after(&flight.inventory, 0));
        flight.see_all(&existing.joined());
        flight
    }

    fn see_all(&mut self, records: &[u8]) {
        for (_, record) in Records::new(records, Endian::NATIVE) {
            self.see(&record);
        }
    }

    fn current_block(&mut self) -> &mut Block {
        self.blocks.back_mut().expect("there is always a block")
    }

    fn announce(&mut self, until: u64) {
        if let Some(capture) = &mut self.watch.capture {
            let due = capture.take_announcements(until, &self.events);
            self.append(&due);
        }
    }

    fn append(&mut self, records: &[u8]) {
        self.inventory.add(records, &self.events);
        self.current_block().records.extend_from_slice(records);
    }

    fn start_block(&mut self, tally: Tally) {
        let block = Block::after(&self.inventory, tally.newest_delivered);
        self.blocks.push_back(block);
    }

    fn move_window(&mut self, tally: Tally) {
        let max_bytes = match self.window {
            Window::Bytes(bytes) => bytes,
            Window::Time(_) => MAX_BYTES,
        };
        let max_age = match self.window {
            Window::Bytes(_) => Duration::MAX,
            Window::Time(time) => time,
        };

        let current = self.current_block();
        let is_full = current.records.len() >= max_bytes / BLOCKS as usize;
        if is_full || current.started.elapsed() >= max_age / BLOCKS {
            current.records.shrink_to_fit();
            self.start_block(tally);
        }

        let mut bytes: usize = self.blocks.iter().map(|block| block.records.len()).sum();
        while let Some(second) = self.blocks.get(1) {
            bytes -= self.blocks[0].records.len();
            if second.started.elapsed() < max_age {
                if bytes < max_bytes {
                    break;
                }
                self.was_cut_short = matches!(self.window, Window::Time(_));
            }
            self.blocks.pop_front();
        }
        if self.blocks[0].started >= self.watch.started {
            self.previous_watch = None;
        }
    }

    /// Starts to hold only what is left after `refresh`, and gives up the rest once the window has
    /// passed it.
    pub fn renew(&mut self, tally: Tally, refresh: impl FnOnce(&mut Inventory)) {
        self.announce(u64::MAX);
        refresh(&mut self.inventory);
        let mut next = Watch::new(self.options, &self.kernel, tally.newest);
        if let (Some(next), Some(old)) = (&mut next.capture, &self.watch.capture) {
            next.inherit_modules(old.modules());
        }
        self.previous_watch = Some(std::mem::replace(&mut self.watch, next));
        self.start_block(tally);

        self.see_all(&self.inventory.describe(&self.events).joined());
    }

    /// Empties the window, so that no sample is in two files.
    pub fn dump(&mut self, tally: Tally) -> Dump {
        self.announce(u64::MAX);
        let first = &self.blocks[0];
        let description = first.before.describe(&self.events);
        let settled = first.before.settled();
        let since = first.since;

        let spans = Spans::of(&self.events);
        let mut blocks = Vec::new();
        for mut block in self.blocks.drain(..) {
            spans.clip(&mut block.records, since);
            blocks.push(block.records);
        }
        self.start_block(tally);

        let mut diagnostics = Vec::new();
        if std::mem::take(&mut self.was_cut_short) {
            let limit = MAX_BYTES >> 20;
            let message = format!("the time of --overwrite took over {limit} MiB, and was cut");
            let remedy = "give --overwrite a size, or sample less often (-F)";
            diagnostics.push(Diagnostic::warning(message).with_remedy(remedy));
        }
        let mut evidence = self.evidence(tally.newest, &mut diagnostics);
        if let Some(evidence) = &mut evidence {
            evidence.start_at(settled);
        }
        Dump {
            description,
            blocks,
            evidence,
            command_lines: self.command_lines(),
            diagnostics,
            end: utc::now(),
        }
    }

    fn evidence(&mut self, now: u64, notes: &mut Vec<Diagnostic>) -> Option<HeldEvidence> {
        let current = self.watch.capture.as_mut()?;
        let mut held = HeldEvidence::new(self.kernel.build_id());
        if let Some(previous) = &mut self.previous_watch
            && let Some(capture) = &mut previous.capture
        {
            held.add(capture.evidence(self.watch.since, notes), previous.since);
        }
        held.add(current.evidence(now, notes), self.watch.since);
        Some(held)
    }

    fn command_lines(&self) -> Option<Vec<CommandLine>> {
        let mut lines = self.watch.command_lines.as_ref()?.certain();
        let Some(previous) = &self.previous_watch else {
            return Some(lines);
        };
        let since = self.watch.since;
        for line in &mut lines {
            line.during.start = line.during.start.max(since);
        }
        for mut line in previous.command_lines.as_ref()?.certain() {
            line.during.end = line.during.end.min(since);
            lines.push(line);
        }
        lines.retain(|line| !line.during.is_empty());
        Some(lines)
    }
}

impl Store for Flight<'_> {
    fn see(&mut self, record: &Record) {
        let capture = self.watch.capture.as_mut();
        let command_lines = self.watch.command_lines.as_mut();
        note_for_naming(record, &self.events, capture, command_lines);
    }

    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.rounds_owed = 2;
        self.append(records);
        Ok(())
    }

    fn end_round(&mut self, tally: Tally) -> io::Result<()> {
        if let Some(capture) = &mut self.watch.capture {
            capture.end_round(tally.newest, &self.events);
        }
        if let Some(lines) = &mut self.watch.command_lines {
            lines.end_round();
        }
        if self.rounds_owed > 0 {
            self.rounds_owed -= 1;
            self.announce(tally.newest_delivered);
            self.inventory.end_round();
            mark_end_of_round(&mut self.current_block().records);
        }
        self.move_window(tally);
        Ok(())
    }

    /// Nothing is in a file yet.
    fn size(&self) -> u64 {
        0
    }

    fn wants_renewal(&self) -> bool {
        let age = self.watch.started.elapsed();
        let is_due = age >= SHORTEST_WATCH || self.inventory.is_stale() && age.as_secs() > 0;
        is_due && self.previous_watch.is_none()
    }
}
