//! Sorts the buffers of a recording into unbroken stretches of one source's trace.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use hwtrace::{etm, pt};
use perfdata::{Spool, Stored};

use super::format::{Format, TraceUnit};
use super::losses::Losses;
use super::side_band::{Buffer, Excerpt, Fragment, SideBand};
use super::stretches::{Origin, Stretch};

/// The recorder pads each buffer to a multiple of this.
const PADDING: u64 = 8;
/// Formatted trace is parted by source this much at a time.
const FRAMES_AT_ONCE: u64 = 256 << 10;

/// The stretches that follow each other in time: those of one CPU, or of one thread's ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Cpu(i32),
    Ring(u32),
    Thread(i32),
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
        excerpts: BTreeMap::new(),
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
    for excerpt in &side_band.excerpts {
        gatherer.add_excerpt(excerpt, format)?;
    }
    gatherer.losses.missing_bytes = missing_bytes(side_band);
    Ok(gatherer.sources.into_values().collect())
}

/// What the kernel says that it wrote, and the recorder did not copy out.
fn missing_bytes(side_band: &SideBand) -> u64 {
    let mut written = 0_u64;
    for fragment in &side_band.fragments {
        if fragment.is_overwritten {
            return 0;
        }
        written = written.saturating_add(fragment.range.end - fragment.range.start);
    }
    let copied = side_band.buffers.iter().map(|buffer| buffer.bytes.size());
    written.saturating_sub(copied.sum())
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

/// How a sample of trace goes on from the one before.
struct Overlap {
    /// Of the zeros at the end of the earlier one, which may not be trace.
    padding: u64,
    /// In the later one: the first byte that is new.
    end: u64,
}

/// A PSB is followed by the time, so the same bytes after one are the same trace.
fn overlap(earlier: &Stored, later: &Stored) -> io::Result<Option<Overlap>> {
    let mut old = Vec::new();
    let mut new = Vec::new();
    earlier.append_to(&mut old)?;
    later.append_to(&mut new)?;
    let Some(new_start) = pt::next_part(&new, 0) else {
        return Ok(None);
    };
    let tail = old.iter().rev().take(PADDING as usize - 1);
    let padding = tail.take_while(|byte| **byte == 0).count();
    old.truncate(old.len() - padding);

    let mut from = 0;
    while let Some(start) = pt::next_part(&old, from) {
        if new[new_start..].starts_with(&old[start..]) {
            return Ok(Some(Overlap {
                padding: padding as u64,
                end: (new_start + old.len() - start) as u64,
            }));
        }
        from = start + 1;
    }
    Ok(None)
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
    /// The latest of each source, and its thread.
    excerpts: BTreeMap<Source, (Stored, i32)>,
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
                _ => stretches.push_back(Stretch::new(origin, [bytes].into())),
            }
            start = start.max(end.offset);
            continues = false;
            self.ends.insert(buffer.ring, end);
        }
    }

    /// Samples that follow each other closely hold some trace twice.
    fn add_excerpt(&mut self, excerpt: &Excerpt, format: &Format) -> io::Result<()> {
        let Format::IntelPt(info) = format else {
            let format = "samples of other trace than Intel PT";
            self.losses.pass_over(format, excerpt.bytes.size());
            return Ok(());
        };
        let source = match excerpt.cpu {
            0.. => Source::Cpu(excerpt.cpu),
            _ => Source::Thread(excerpt.thread.tid),
        };
        let stretches = self.sources.entry(source).or_default();
        if let Some(stretch) = stretches.back_mut()
            && let Some((earlier, tid)) = self.excerpts.get(&source)
            && *tid == excerpt.thread.tid
            && let Some(overlap) = overlap(earlier, &excerpt.bytes)?
            && let Some(last) = stretch.parts.back_mut()
        {
            *last = last.part(0..last.size().saturating_sub(overlap.padding));
            let rest = excerpt.bytes.part(overlap.end..u64::MAX);
            stretch.parts.push_back(rest);
        } else {
            let origin = Origin {
                cpu: excerpt.cpu,
                tid: excerpt.thread.tid,
                time: excerpt.time,
                reference: info.clock.ticks(excerpt.time),
                is_per_cpu: excerpt.cpu >= 0,
                unit: None,
            };
            stretches.push_back(Stretch::new(origin, [excerpt.bytes.clone()].into()));
        }
        self.excerpts
            .insert(source, (excerpt.bytes.clone(), excerpt.thread.tid));
        Ok(())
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
            self.add_stream(
                buffer,
                origin,
                own.or(units.first()),
                [bytes.clone()].into(),
            );
            return Ok(());
        }

        let mut splitter = etm::Splitter::default();
        // By the number of each stream.
        let mut streams: Vec<(u8, VecDeque<Stored>)> = Vec::new();
        for start in (0..bytes.size()).step_by(FRAMES_AT_ONCE as usize) {
            let mut formatted = Vec::new();
            let frames = bytes.part(start..start + FRAMES_AT_ONCE);
            frames.append_to(&mut formatted)?;
            for part in splitter.split(&formatted) {
                if part.number == streams.len() {
                    streams.push((part.trace_id, VecDeque::new()));
                }
                let stored = self.spool.store(&part.bytes)?;
                streams[part.number].1.push_back(stored);
            }
        }
        for (trace_id, parts) in streams {
            let unit = units.iter().find(|unit| {
                unit.trace_id == trace_id && own.is_none_or(|own| own.sink == unit.sink)
            });
            self.add_stream(buffer, origin, unit, parts);
        }
        Ok(())
    }

    fn add_stream(
        &mut self,
        buffer: &Buffer,
        origin: Origin,
        unit: Option<&TraceUnit>,
        parts: VecDeque<Stored>,
    ) {
        let size = parts.iter().map(Stored::size).sum();
        let Some(&unit) = unit else {
            return self
                .losses
                .pass_over("a source that the recording does not describe", size);
        };
        if unit.config.is_none() {
            return self.losses.pass_over("ETMv3 or PTM", size);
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
            .push_back(Stretch::new(origin, parts));
    }
}
