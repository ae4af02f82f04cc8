//! What is to be made of a recording's hardware trace. It is known before the recording is read.

use perfdata::{Event, Header, Reader, RecordKind, SampleType};

use super::events::TraceEvent;
use super::format::{Format, TraceInfo};
use super::options::{Itrace, Period, Synthesis};

#[derive(Clone, Debug)]
pub struct Plan {
    pub info: TraceInfo,
    pub synthesis: Synthesis,
    pub(super) events: Vec<(TraceEvent, Event)>,
    /// The index of the first of them in the session's header.
    first_event: usize,
    /// Those that only [`Itrace::ForCalls`] asks for.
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
        if synthesis.trusts_timestamps
            && let Format::CoreSight(units) = &mut info.format
        {
            for unit in units {
                unit.has_kernel_clock = true;
            }
        }
        let for_totals = TraceEvent::wanted(&info.format, &synthesis);
        if *itrace == Itrace::ForCalls {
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
