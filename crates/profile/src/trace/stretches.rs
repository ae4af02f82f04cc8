//! Sorts the buffers of a recording into unbroken stretches of one source's trace, and cuts those
//! into pieces that can be decoded side by side.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use hwtrace::{etm, pt};
use perfdata::{Spool, Stored};

use super::format::{Format, TraceUnit};
use super::losses::Losses;
use super::side_band::{Buffer, Fragment, SideBand};

/// About this much trace makes a megabyte of decoded steps.
const PIECE_SIZE: usize = 16 << 10;
/// A piece without a point of synchronization is cut here, and its decoder goes on at the next.
const LARGEST_PIECE: usize = 64 << 20;
/// What a decoder reads past the end of its piece is far less.
const OVERLAP: usize = 1024;
/// The recorder pads each buffer to a multiple of this.
const PADDING: u64 = 8;

/// What is known of a stretch without decoding it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// -1 where it is not known.
    pub cpu: i32,
    /// The thread that was traced, or -1 where whole CPUs were.
    pub tid: i32,
    /// When the kernel handed it over, or 0.
    pub time: u64,
    pub reference: u64,
    pub is_per_cpu: bool,
    pub unit: Option<TraceUnit>,
}

pub(super) struct Stretch {
    origin: Origin,
    parts: VecDeque<Stored>,
    /// Read from the parts, and not yet in a piece. It starts with the last byte that is.
    window: Vec<u8>,
    /// Of the window, in the stretch.
    offset: u64,
}

pub(super) struct Piece {
    pub origin: Origin,
    pub bytes: Arc<[u8]>,
    /// The part of `bytes` to decode. It starts at 0 only at the start of its stretch.
    pub part: std::ops::Range<usize>,
    /// Of `bytes`, in the stretch.
    pub offset: u64,
}

impl Stretch {
    fn new(origin: Origin, bytes: Stored) -> Stretch {
        Stretch {
            origin,
            parts: [bytes].into(),
            window: Vec::new(),
            offset: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.parts.iter().map(Stored::size).sum()
    }

    pub fn has_ended(&self) -> bool {
        self.parts.is_empty() && self.window.is_empty()
    }

    pub fn next_piece(&mut self, format: &Format) -> io::Result<Piece> {
        let start = usize::from(!self.window.is_empty());
        let mut wanted = PIECE_SIZE + PIECE_SIZE / 2;
        let cut = loop {
            self.fill(wanted)?;
            let cut = self.find_cut(format);
            if self.parts.is_empty() {
                break cut;
            }
            if cut.is_some_and(|cut| cut + OVERLAP <= self.window.len()) {
                break cut;
            }
            if wanted >= LARGEST_PIECE {
                break Some(self.window.len());
            }
            wanted *= 2;
        };

        let end = cut.unwrap_or(self.window.len());
        let bytes = self.window[..self.window.len().min(end + OVERLAP)].into();
        let piece = Piece {
            origin: self.origin,
            bytes,
            part: start..end,
            offset: self.offset,
        };
        let used = if cut.is_some() { end - 1 } else { end };
        self.window.drain(..used);
        self.offset += used as u64;
        Ok(piece)
    }

    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.window.len() < wanted
            && let Some(part) = self.parts.pop_front()
        {
            let missing = (wanted - self.window.len()) as u64;
            part.part(0..missing).append_to(&mut self.window)?;
            if part.size() > missing {
                self.parts.push_front(part.part(missing..u64::MAX));
            }
        }
        Ok(())
    }

    fn find_cut(&self, format: &Format) -> Option<usize> {
        match format {
            Format::IntelPt(_) => pt::next_part(&self.window, PIECE_SIZE),
            Format::CoreSight(_) => {
                etm::next_part(&self.window, PIECE_SIZE, &self.origin.unit?.config?)
            }
            Format::Spe => {
                hwtrace::spe::next_part(&self.window, usize::from(self.offset > 0), PIECE_SIZE)
            }
            Format::Unsupported(_) => None,
        }
    }
}

/// The stretches that follow each other in time: those of one CPU, or of one thread's ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Cpu(i32),
    Ring(u32),
}

/// The stretches of each source, in order.
pub(super) fn gather(
    side_band: &SideBand,
    format: &Format,
    losses: &mut Losses,
) -> io::Result<Vec<VecDeque<Stretch>>> {
    let mut gatherer = Gatherer {
        losses,
        sources: BTreeMap::new(),
        ends: BTreeMap::new(),
        spool: Spool::default(),
    };
    let mut by_writer: BTreeMap<(i32, i32), Vec<&Fragment>> = BTreeMap::new();
    let is_per_cpu = side_band.buffers.iter().any(|buffer| buffer.cpu >= 0);
    for fragment in &side_band.fragments {
        gatherer.losses.truncations += u64::from(fragment.is_truncated);
        let writer = if is_per_cpu {
            (fragment.writer.cpu, -1)
        } else {
            (-1, fragment.writer.tid)
        };
        by_writer.entry(writer).or_default().push(fragment);
    }
    for fragments in by_writer.values_mut() {
        fragments.sort_by_key(|fragment| fragment.range.end);
    }

    let units = match format {
        Format::CoreSight(units) => with_assigned_ids(units, side_band),
        _ => Vec::new(),
    };
    for buffer in &side_band.buffers {
        let writer = if is_per_cpu {
            (buffer.cpu, -1)
        } else {
            (-1, buffer.tid)
        };
        let fragments = by_writer
            .get(&writer)
            .map_or(&[][..], |all| overlapping(all, buffer));
        match format {
            Format::CoreSight(_) => gatherer.add_coresight(buffer, fragments, &units)?,
            _ => gatherer.add_continuous(buffer, fragments),
        }
    }
    Ok(gatherer.sources.into_values().collect())
}

fn with_assigned_ids(units: &[TraceUnit], side_band: &SideBand) -> Vec<TraceUnit> {
    let mut units = units.to_vec();
    for assigned in &side_band.assigned_ids {
        if let Some(unit) = units.iter_mut().find(|unit| unit.cpu == assigned.cpu) {
            unit.trace_id = assigned.trace_id;
            unit.sink = assigned.sink;
        }
    }
    units
}

fn end_of(buffer: &Buffer) -> u64 {
    buffer.offset.saturating_add(buffer.bytes.size())
}

/// `fragments` are sorted.
fn overlapping<'a>(fragments: &'a [&'a Fragment], buffer: &Buffer) -> &'a [&'a Fragment] {
    let later = &fragments[fragments.partition_point(|it| it.range.end <= buffer.offset)..];
    &later[..later.partition_point(|it| it.range.start < end_of(buffer))]
}

fn origin_of(buffer: &Buffer, fragment: Option<&Fragment>) -> Origin {
    Origin {
        cpu: buffer.cpu,
        tid: buffer.tid,
        time: fragment.map_or(0, |fragment| fragment.writer.time),
        reference: buffer.reference,
        is_per_cpu: buffer.cpu >= 0,
        unit: None,
    }
}

/// Where the trace that has been taken from a ring ends.
#[derive(Clone, Copy)]
struct End {
    offset: u64,
    is_truncated: bool,
}

struct Gatherer<'a> {
    losses: &'a mut Losses,
    sources: BTreeMap<Source, VecDeque<Stretch>>,
    ends: BTreeMap<u32, End>,
    spool: Spool,
}

impl Gatherer<'_> {
    /// For formats in which one buffer goes on where the one before has ended.
    fn add_continuous(&mut self, buffer: &Buffer, fragments: &[&Fragment]) {
        let origin = origin_of(buffer, fragments.first().copied());
        let previous = self.ends.get(&buffer.ring).copied();
        let mut start = buffer.offset;
        let mut continues = false;
        if let Some(end) = previous
            && (buffer.offset..=end_of(buffer)).contains(&end.offset)
        {
            continues = !end.is_truncated;
            // Two snapshots overlap if little was traced between them.
            if end.offset - buffer.offset >= PADDING {
                start = end.offset;
            }
        }

        let mut ends = Vec::new();
        for fragment in fragments.iter().filter(|fragment| fragment.is_truncated) {
            ends.push(End {
                offset: fragment.range.end,
                is_truncated: true,
            });
        }
        if ends
            .last()
            .is_none_or(|last| last.offset.saturating_add(PADDING) <= end_of(buffer))
        {
            ends.push(End {
                offset: end_of(buffer),
                is_truncated: false,
            });
        }
        let stretches = self.sources.entry(Source::Ring(buffer.ring)).or_default();
        for end in ends {
            let bytes = buffer
                .bytes
                .part(start - buffer.offset..end.offset.saturating_sub(buffer.offset));
            match stretches.back_mut() {
                Some(stretch) if continues => stretch.parts.push_back(bytes),
                _ => stretches.push_back(Stretch::new(origin, bytes)),
            }
            start = start.max(end.offset);
            continues = false;
            self.ends.insert(buffer.ring, end);
        }
    }

    /// A trace unit starts anew for each fragment, and one buffer may hold several units' trace.
    fn add_coresight(
        &mut self,
        buffer: &Buffer,
        fragments: &[&Fragment],
        units: &[TraceUnit],
    ) -> io::Result<()> {
        if fragments.is_empty() {
            return self.add_fragment(buffer, &buffer.bytes, None, units);
        }
        for fragment in fragments {
            let taken = self.ends.get(&buffer.ring).map_or(0, |end| end.offset);
            if fragment.range.end <= taken {
                continue;
            }
            let start = fragment.range.start.saturating_sub(buffer.offset);
            let bytes = buffer.bytes.part(start..fragment.range.end - buffer.offset);
            self.add_fragment(buffer, &bytes, Some(fragment), units)?;
            let offset = fragment.range.end.min(end_of(buffer));
            self.ends.insert(
                buffer.ring,
                End {
                    offset,
                    is_truncated: false,
                },
            );
        }
        Ok(())
    }

    fn add_fragment(
        &mut self,
        buffer: &Buffer,
        bytes: &Stored,
        fragment: Option<&Fragment>,
        units: &[TraceUnit],
    ) -> io::Result<()> {
        let origin = origin_of(buffer, fragment);
        let writer = fragment.map_or(buffer.cpu, |fragment| fragment.writer.cpu);
        let own = units.iter().find(|unit| unit.cpu == writer);
        if fragment.is_some_and(|fragment| !fragment.is_formatted) {
            self.add_stream(buffer, origin, own.or(units.first()), bytes.clone());
            return Ok(());
        }

        let mut formatted = Vec::new();
        bytes.append_to(&mut formatted)?;
        for stream in etm::split_frames(&formatted) {
            let unit = units.iter().find(|unit| {
                unit.trace_id == stream.trace_id && own.is_none_or(|own| own.sink == unit.sink)
            });
            let bytes = self.spool.store(&stream.bytes)?;
            self.add_stream(buffer, origin, unit, bytes);
        }
        Ok(())
    }

    fn add_stream(
        &mut self,
        buffer: &Buffer,
        origin: Origin,
        unit: Option<&TraceUnit>,
        bytes: Stored,
    ) {
        let Some(&unit) = unit else {
            return self.losses.pass_over(
                "a source that the recording does not describe",
                bytes.size(),
            );
        };
        if unit.config.is_none() {
            return self.losses.pass_over("ETMv3 or PTM", bytes.size());
        }
        let source = if origin.is_per_cpu {
            Source::Cpu(unit.cpu)
        } else {
            Source::Ring(buffer.ring)
        };
        let origin = Origin {
            cpu: unit.cpu,
            unit: Some(unit),
            ..origin
        };
        self.sources
            .entry(source)
            .or_default()
            .push_back(Stretch::new(origin, bytes));
    }
}
