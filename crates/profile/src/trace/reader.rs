//! Makes the samples of a recording's hardware trace, in time order, a few chunks at a time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Mutex;
use std::{io, thread};

use hashbrown::HashMap;
use hwtrace::BlockCache;
use perfdata::Chunk;

use super::buffers;
use super::decode::{Decoded, Step, Surroundings, decode};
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

/// A turn ends when it has made this many chunks, or decoded this many batches of pieces.
const TURN_CHUNKS: usize = 16;
const TURN_BATCHES: usize = 16;
/// The pieces that are decoded ahead, over all sources, for each thread.
const PIECES_AHEAD: usize = 4;

/// The trace of one CPU, or of one thread's ring.
struct Source {
    stretches: VecDeque<Stretch>,
    decoded: VecDeque<Decoded>,
    /// How far the first of `decoded` has been used.
    next_step: usize,
    next_length: usize,
    synthesizer: Synthesizer,
}

/// The scheduler shows it every chunk of the recording. Then, with the timeline complete, it asks
/// for chunks until the trace has ended.
pub(crate) struct TraceReader<'a> {
    session: &'a Session,
    plan: &'a Plan,
    side_band: SideBand,
    is_started: bool,
    sources: Vec<Source>,
    /// The sources that have not ended, by their time and their index.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    shared: Shared<'a>,
    /// One for each thread that decodes.
    caches: Vec<BlockCache>,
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
            caches: std::iter::repeat_with(BlockCache::default)
                .take(workers)
                .collect(),
            losses: Losses::default(),
            bytes_done: 0,
            bytes_in_all: 0,
        }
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

    pub fn next_chunks(&mut self) -> io::Result<Vec<Synthesized>> {
        if !self.is_started {
            self.start()?;
        }
        let mut batches = 0;
        while self.shared.output.finished.len() < TURN_CHUNKS && batches < TURN_BATCHES {
            let Some(Reverse((_, index))) = self.waiting.pop() else {
                break;
            };
            if self.sources[index].decoded.is_empty() {
                self.decode_ahead(index)?;
                batches += 1;
            }
            let limit = self
                .waiting
                .peek()
                .map_or(u64::MAX, |Reverse((time, _))| *time);
            let source = &mut self.sources[index];
            source.synthesize_until(limit, &mut self.shared);
            if !source.decoded.is_empty() || !source.stretches.is_empty() {
                self.waiting.push(Reverse((source.synthesizer.time, index)));
            }
        }
        self.shared.output.finish_chunk();
        Ok(std::mem::take(&mut self.shared.output.finished))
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
            self.bytes_in_all += stretches.iter().map(Stretch::size).sum::<u64>();
            self.waiting.push(Reverse((0, self.sources.len())));
            self.sources.push(Source {
                stretches,
                decoded: VecDeque::new(),
                next_step: 0,
                next_length: 0,
                synthesizer: Synthesizer::new(),
            });
        }
        Ok(())
    }

    /// Decodes the next pieces of the source `needy`, and of others that will soon need theirs.
    fn decode_ahead(&mut self, needy: usize) -> io::Result<()> {
        let most = PIECES_AHEAD * self.caches.len();
        let mut order: Vec<usize> = (0..self.sources.len()).collect();
        order.sort_by_key(|&index| (index != needy, self.sources[index].synthesizer.time));
        let share = most.div_ceil(self.waiting.len() + 1).max(2);

        let mut pieces = Vec::new();
        for index in order {
            let source = &mut self.sources[index];
            for _ in source.decoded.len()..share {
                if pieces.len() < most
                    && let Some(piece) = source.next_piece(&self.plan.info.format)?
                {
                    self.bytes_done += piece.part.len() as u64;
                    pieces.push((index, piece));
                }
            }
        }

        let timeline = self.session.timeline();
        let surroundings = Surroundings {
            plan: self.plan,
            side_band: &self.side_band,
            timeline: &timeline,
        };
        let all = decode_in_parallel(
            pieces.iter().map(|(_, piece)| piece).collect(),
            surroundings,
            &mut self.caches,
        );
        for ((index, _), decoded) in pieces.iter().zip(all) {
            self.losses.merge(&decoded.losses);
            self.sources[*index].decoded.push_back(decoded);
        }
        Ok(())
    }
}

/// Where the system refuses more threads, fewer do the work.
fn decode_in_parallel(
    pieces: Vec<&Piece>,
    surroundings: Surroundings,
    caches: &mut [BlockCache],
) -> Vec<Decoded> {
    let mut results: Vec<Decoded> = pieces.iter().map(|_| Decoded::default()).collect();
    let jobs = Mutex::new(pieces.iter().zip(&mut results));
    let work = |blocks: &mut BlockCache| {
        loop {
            let Some((piece, result)) = jobs.lock().expect("no panic under the lock").next() else {
                break;
            };
            *result = decode(piece, surroundings, blocks);
        }
    };
    let (own, others) = caches.split_first_mut().expect("there is a worker");
    thread::scope(|scope| {
        for blocks in others.iter_mut().take(pieces.len().saturating_sub(1)) {
            _ = thread::Builder::new().spawn_scoped(scope, || work(blocks));
        }
        work(own);
    });
    results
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

    /// Goes on to the end of the current piece, until its time has passed `limit`, or until the
    /// turn has its chunks.
    fn synthesize_until(&mut self, limit: u64, shared: &mut Shared) {
        let Some(piece) = self.decoded.front() else {
            return;
        };
        if self.next_step == 0 {
            self.synthesizer.start_piece(piece);
        }
        let mut lengths = &piece.lengths[self.next_length..];
        for &step in &piece.steps[self.next_step..] {
            self.synthesizer.apply(step, piece, &mut lengths, shared);
            self.next_step += 1;
            if matches!(step, Step::Time(_)) && self.synthesizer.time > limit
                || shared.output.finished.len() >= TURN_CHUNKS
            {
                self.next_length = piece.lengths.len() - lengths.len();
                return;
            }
        }
        self.decoded.pop_front();
        self.next_step = 0;
        self.next_length = 0;
    }
}
