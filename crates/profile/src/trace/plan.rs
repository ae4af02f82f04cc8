//! What is to be made of a recording's hardware trace. It is known before the recording is read.

use perfdata::{ChunkSource, Event, Header, Reader, RecordKind, SampleType};

use super::events::TraceEvent;
use super::format::{Format, TraceInfo};
use super::options::{Itrace, Period, Synthesis};

/// In instructions. They are primes, so that the samples do not keep step with a loop.
const PICTURE_PERIODS: [u64; 11] = [1, 3, 7, 31, 101, 307, 1009, 3001, 10_007, 30_011, 100_003];
/// For a recording of unknown size.
const PIPED_PICTURE_PERIOD: u64 = 1009;
/// A byte of trace stands for about ten instructions, so this makes at most some 100,000 samples.
const BYTES_PER_UNIT_OF_PERIOD: u64 = 10_000;

#[derive(Clone, Debug)]
pub struct Plan {
    pub info: TraceInfo,
    pub synthesis: Synthesis,
    /// The `--itrace` that makes the samples which [`Itrace::ForPicture`] has chosen.
    pub picture_letters: Option<String>,
    pub(super) events: Vec<(TraceEvent, Event)>,
    /// The index of the first of them in the session's header.
    first_event: usize,
    /// Those that serve only to follow calls.
    extra: Vec<TraceEvent>,
}

impl Plan {
    /// `None` where the recording has no hardware trace.
    pub(crate) fn new(reader: &Reader, itrace: &Itrace) -> Option<Plan> {
        let own = &reader.header().events;
        let record = reader
            .first_records()
            .find(|record| record.kind == RecordKind::AUXTRACE_INFO)?;
        let mut info = TraceInfo::parse(&record, own).unwrap_or_else(|| TraceInfo {
            format: Format::Unsupported("this format, or its description is damaged"),
            attr: Default::default(),
        });
        let mut synthesis = match itrace {
            Itrace::Chosen(synthesis) => synthesis.clone(),
            _ => default_synthesis(&info.format, *itrace == Itrace::ForListing),
        };
        let mut picture_letters = None;
        if let Itrace::ForPicture { .. } = itrace
            && let Some(letters) = letters_for_picture(&info.format, reader.progress().1)
        {
            synthesis = letters.parse().expect("the letters are valid");
            picture_letters = Some(letters);
        }
        if synthesis.trusts_timestamps
            && let Format::CoreSight(units) = &mut info.format
        {
            for unit in units {
                unit.has_kernel_clock = true;
            }
        }
        let for_totals = TraceEvent::wanted(&info.format, &synthesis);
        if let Itrace::ForCalls | Itrace::ForPicture { with_calls: true } = itrace {
            synthesis.all_branches = true;
            synthesis.errors = true;
        }
        let mut extra = TraceEvent::wanted(&info.format, &synthesis);
        extra.retain(|kind| !for_totals.contains(kind));

        let highest_id = own
            .iter()
            .flat_map(|event| &event.ids)
            .copied()
            .max()
            .unwrap_or(0);
        let mut events = Vec::new();
        for kind in TraceEvent::wanted(&info.format, &synthesis) {
            events.push((kind, kind.describe(&info, &synthesis, highest_id)));
        }
        Some(Plan {
            info,
            synthesis,
            picture_letters,
            events,
            first_event: own.len(),
            extra,
        })
    }

    /// The recording's header, with the events that are made of its trace.
    pub(crate) fn extend(&self, header: &Header) -> Header {
        let made = self.events.iter().map(|(_, event)| event.clone());
        Header {
            events: header.events.with_synthesized(made),
            ..header.clone()
        }
    }

    /// What an event of the session's header is, if it is made of the trace. Its samples' raw data
    /// is a [`super::TraceDetails`].
    pub fn event(&self, index: usize) -> Option<TraceEvent> {
        Some(self.events.get(index.checked_sub(self.first_event)?)?.0)
    }

    /// Whether the samples show every call and return.
    pub fn has_calls(&self) -> bool {
        let synthesis = &self.synthesis;
        let has_branches = self.events.iter().any(|it| it.0 == TraceEvent::Branches);
        has_branches && (synthesis.all_branches || synthesis.calls && synthesis.returns)
    }

    /// Whether an event of the session's header serves only to follow calls, and is not to be
    /// counted.
    pub fn is_extra(&self, index: usize) -> bool {
        self.event(index).is_some_and(|it| self.extra.contains(&it))
    }

    /// Whether the trace can tell the time. Otherwise all of a thread's turn has one timestamp.
    pub fn has_own_time(&self) -> bool {
        match &self.info.format {
            Format::IntelPt(info) => self.is_timed() && info.clock.is_known(),
            Format::CoreSight(units) => {
                self.is_timed() && units.iter().all(|unit| unit.has_kernel_clock)
            }
            _ => self.is_timed(),
        }
    }

    pub(super) fn is_timed(&self) -> bool {
        self.info.attr.sample_type.contains(SampleType::TIME)
    }

    /// Only Intel PT has time fine enough to sample by. Elsewhere, as in perf, the number of a
    /// period counts instructions whatever its unit.
    pub(super) fn period(&self) -> Option<Period> {
        let period = self.synthesis.instructions?;
        let clock = match &self.info.format {
            Format::IntelPt(info) if self.is_timed() && info.clock.is_known() => Some(info.clock),
            _ => None,
        };
        Some(match (period, clock) {
            (Period::Ticks(ticks), Some(clock)) => {
                Period::Nanoseconds(clock.duration(ticks).max(1))
            }
            (Period::Ticks(count) | Period::Nanoseconds(count), None) => {
                Period::Instructions(count)
            }
            _ => period,
        })
    }
}

/// `None` for a format that holds no path.
fn letters_for_picture(format: &Format, bytes: Option<u64>) -> Option<String> {
    let least = bytes.map_or(PIPED_PICTURE_PERIOD, |it| it / BYTES_PER_UNIT_OF_PERIOD);
    let mut periods = PICTURE_PERIODS.into_iter();
    let period = periods.find(|&period| period >= least).unwrap_or(least | 1);
    match format {
        Format::IntelPt(_) => Some(format!("i{period}ig127pw")),
        Format::CoreSight(_) => Some(format!("i{period}ig127")),
        _ => None,
    }
}

/// As in perf.
fn default_synthesis(format: &Format, is_for_listing: bool) -> Synthesis {
    match format {
        Format::Spe => Synthesis {
            instructions: Some(Period::Instructions(1)),
            all_branches: true,
            first_level_cache: true,
            last_level_cache: true,
            tlb: true,
            remote_accesses: true,
            memory: true,
            ..Synthesis::default()
        },
        Format::IntelPt(_) if is_for_listing => Synthesis {
            calls: true,
            errors: true,
            power: true,
            ptwrites: true,
            ..Synthesis::default()
        },
        Format::IntelPt(_) => Synthesis {
            power: true,
            ptwrites: true,
            ..Synthesis::every_period().with_call_chains()
        },
        _ if is_for_listing => Synthesis {
            all_branches: true,
            errors: true,
            ..Synthesis::default()
        },
        _ => Synthesis {
            all_branches: true,
            ..Synthesis::every_period()
        },
    }
}
