//! Makes the samples of a recording's hardware trace, in time order, a few chunks at a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use perfdata::Chunk;

use super::buffers;
use super::decode::{Decoded, Step};
use super::decoders::{Decoders, Ticket};
use super::format::Format;
use super::losses::Losses;
use super::operations::Operations;
use super::output::{Output, Synthesized};
use super::plan::Plan;
use super::side_band::SideBand;
use super::stretches::{Piece, Stretch};
use super::synthesize::{Shared, Synthesizer};
use crate::session::Session;
use crate::timeline::Moment;

/// A turn ends when it has made this many chunks.
const TURN_CHUNKS: usize = 4;
/// The pieces that are decoded ahead, over all sources, for each worker.
const PIECES_AHEAD: usize = 2;

/// The trace of one CPU, or of one thread's ring.
struct Source {
    stretches: VecDeque<Stretch>,
    /// The pieces after the current one that the decoders have.
    ordered: VecDeque<Ticket>,
    current: Option<Decoded>,
    /// How far `current` has been used.
    next_step: usize,
    synthesizer: Synthesizer,
}

/// The scheduler shows it every chunk of the recording. Then, with the timeline complete, it asks
/// for chunks until the trace has ended.
pub(crate) struct TraceReader<'a> {
    session: &'a Session,
    plan: &'a Plan,
    /// It goes to the decoders when the recording has been read.
    side_band: SideBand,
    is_started: bool,
    sources: Vec<Source>,
    /// The sources that have not ended, by their time and their index.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    shared: Shared<'a>,
    decoders: Arc<Decoders<'a>>,
    workers: usize,
    losses: Losses,
    bytes_done: u64,
    bytes_in_all: u64,
}

impl<'a> TraceReader<'a> {
    pub fn new(session: &'a Session, plan: &'a Plan, workers: usize) -> TraceReader<'a> {
        TraceReader {
            session,
            plan,
            side_band: SideBand::default(),
            is_started: false,
            sources: Vec::new(),
            waiting: BinaryHeap::new(),
            shared: Shared {
                synthesis: &plan.synthesis,
                period: plan.period(),
                operations: Operations::new(&session.header, &plan.synthesis),
                output: Output::new(plan, session.header.endian),
                stacks: HashMap::new(),
                scratch: Vec::new(),
            },
            decoders: Arc::new(Decoders::new(session, plan)),
            workers,
            losses: Losses::default(),
            bytes_done: 0,
            bytes_in_all: 0,
        }
    }

    pub fn decoders(&self) -> Arc<Decoders<'a>> {
        self.decoders.clone()
    }

    pub fn note(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.side_band.note(chunk, &self.session.header.events)
    }

    pub fn has_ended(&self) -> bool {
        self.is_started && self.waiting.is_empty()
    }

    /// No sample that is yet to come is earlier.
    pub fn watermark(&self) -> Moment {
        match self.waiting.peek() {
            Some(&Reverse((time, _))) => Moment {
                time,
                order: u64::MAX,
            },
            None if self.is_started => Moment::END,
            None => Moment::default(),
        }
    }

    /// Bytes of trace.
    pub fn progress(&self) -> (u64, u64) {
        (self.bytes_done, self.bytes_in_all)
    }

    pub fn into_losses(self) -> Losses {
        self.losses
    }

    /// Makes samples of the pieces that are decoded, and orders more. Says whether it got anywhere.
    pub fn advance(&mut self) -> io::Result<bool> {
        let mut has_advanced = !self.is_started;
        if !self.is_started {
            self.start()?;
        }
        while self.shared.output.finished.len() < TURN_CHUNKS
            && let Some(&Reverse((_, index))) = self.waiting.peek()
            && self.take_piece(index)?
        {
            has_advanced = true;
            self.waiting.pop();
            let next = self.waiting.peek();
            let limit = next.map_or(u64::MAX, |Reverse((time, _))| *time);
            let source = &mut self.sources[index];
            if let Some(used) = source.synthesize_until(limit, &mut self.shared) {
                self.decoders.give_back(used);
            }
            if !source.has_ended() {
                self.waiting.push(Reverse((source.synthesizer.time, index)));
            }
        }
        Ok(has_advanced)
    }

    /// All samples that have been made since the last call.
    pub fn take_chunks(&mut self) -> Vec<Synthesized> {
        self.shared.output.finish_chunk();
        std::mem::take(&mut self.shared.output.finished)
    }

    fn start(&mut self) -> io::Result<()> {
        self.is_started = true;
        if let Format::Unsupported(name) = self.plan.info.format {
            let bytes = self
                .side_band
                .buffers
                .iter()
                .map(|buffer| buffer.bytes.size())
                .sum();
            self.losses.pass_over(name, bytes);
        }
        if self.plan.events.is_empty() {
            return Ok(());
        }
        self.side_band.sort();
        for stretches in buffers::gather(&self.side_band, &self.plan.info.format, &mut self.losses)?
        {
            if stretches.is_empty() {
                continue;
            }
            self.bytes_in_all += stretches.iter().map(Stretch::size).sum::<u64>();
            self.waiting.push(Reverse((0, self.sources.len())));
            self.sources.push(Source {
                stretches,
                ordered: VecDeque::new(),
                current: None,
                next_step: 0,
                synthesizer: Synthesizer::new(),
            });
        }
        self.decoders
            .side_band
            .get_or_init(|| std::mem::take(&mut self.side_band));
        Ok(())
    }

    /// Gives a source its next piece if it has none, and keeps the decoders supplied with those that
    /// follow. `false` where that piece is not decoded yet.
    fn take_piece(&mut self, index: usize) -> io::Result<bool> {
        let source = &mut self.sources[index];
        if source.current.is_some() {
            return Ok(true);
        }
        if let Some(&ticket) = source.ordered.front()
            && let Some(decoded) = self.decoders.take(ticket)
        {
            source.ordered.pop_front();
            self.losses.merge(&decoded.losses);
            source.current = Some(decoded);
        }

        let share = (PIECES_AHEAD * self.workers).div_ceil(self.waiting.len());
        while source.ordered.len() < share
            && let Some(piece) = source.next_piece(&self.plan.info.format)?
        {
            self.bytes_done += piece.part.len() as u64;
            source.ordered.push_back(self.decoders.order(piece));
        }
        Ok(source.current.is_some())
    }
}

impl Source {
    fn next_piece(&mut self, format: &Format) -> io::Result<Option<Piece>> {
        let Some(stretch) = self.stretches.front_mut() else {
            return Ok(None);
        };
        let piece = stretch.next_piece(format)?;
        if stretch.has_ended() {
            self.stretches.pop_front();
        }
        Ok(Some(piece))
    }

    fn has_ended(&self) -> bool {
        self.current.is_none() && self.ordered.is_empty() && self.stretches.is_empty()
    }

    /// Goes on until its time has passed `limit`, until the turn has its chunks, or to the end of
    /// the current piece, which it then gives up.
    fn synthesize_until(&mut self, limit: u64, shared: &mut Shared) -> Option<Decoded> {
        let piece = self.current.as_ref()?;
        if self.next_step == 0 {
            self.synthesizer.start_piece(piece);
        }
        for (step, next) in piece.steps[self.next_step..]
            .iter()
            .zip(self.next_step + 1..)
        {
            self.synthesizer.apply(step, piece, shared);
            let is_past_limit = matches!(step, Step::Time(_)) && self.synthesizer.time > limit;
            if is_past_limit || shared.output.finished.len() >= TURN_CHUNKS {
                self.next_step = next;
                return None;
            }
        }
        self.next_step = 0;
        self.current.take()
    }
}
