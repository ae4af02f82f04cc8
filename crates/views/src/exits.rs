//! `kvm stat report`: why guests leave for the host, and how long it takes until they go on.

use std::io::{self, Write};
use std::str::FromStr;

use base::text::printable;
use hashbrown::HashMap;
use perfdata::SampleType;
use profile::{Order, Request, Resolver, Session, Summary, Visit, Visitor};
use tracefmt::{NoNames, Tracepoint};

use crate::number::percent;
use crate::trace_text::TraceText;

/// The `type` of a `kvm_mmio` event. A read is traced when its value is there, a write when it is made.
const MMIO_READ: u64 = 1;
const MMIO_WRITE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Exit,
    Mmio,
    Port,
}

impl FromStr for Cause {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Cause, Self::Err> {
        let all = [
            ("vmexit", Cause::Exit),
            ("mmio", Cause::Mmio),
            ("ioport", Cause::Port),
        ];
        all.into_iter()
            .find(|(name, _)| *name == text)
            .map(|(_, cause)| cause)
            .ok_or("give vmexit, mmio or ioport")
    }
}

pub struct Query {
    pub cause: Cause,
    pub vcpu: Option<u64>,
    /// Empty for all.
    pub pids: Vec<i32>,
    /// The longest on average come first, and not the most frequent.
    pub by_time: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] profile::Error),
    #[error("the recording has no kvm:{0} events; make one with `ferf kvm stat record`")]
    Lacking(&'static str),
}

/// In nanoseconds.
#[derive(Clone, Copy)]
struct Times {
    count: u64,
    least: u64,
    most: u64,
    sum: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Times {
    const NONE: Times = Times {
        count: 0,
        least: u64::MAX,
        most: 0,
        sum: 0.0,
        squares: 0.0,
    };

    fn add(&mut self, time: u64) {
        let before = time as f64 - self.mean();
        (self.count, self.sum) = (self.count + 1, self.sum + time as f64);
        (self.least, self.most) = (self.least.min(time), self.most.max(time));
        self.squares += before * (time as f64 - self.mean());
    }

    fn mean(&self) -> f64 {
        self.sum / self.count.max(1) as f64
    }

    /// The standard error of the mean, in percent of it.
    fn spread(&self) -> f64 {
        let count = self.count as f64;
        if self.count < 2 || self.sum == 0.0 {
            return 0.0;
        }
        100.0 * (self.squares / (count - 1.0) / count).sqrt() / self.mean()
    }
}

pub struct Exits(HashMap<String, Times>);

/// What is known of the thread that runs one virtual CPU.
#[derive(Default)]
struct Vcpu {
    id: Option<u64>,
    /// Since when it has been in the host, and once that is known, why.
    away: Option<(u64, Option<String>)>,
}

struct Timer<'a> {
    traces: &'a TraceText,
    query: &'a Query,
    vcpus: HashMap<i32, Vcpu>,
    /// By the values that they were made from.
    reasons: HashMap<[Option<u64>; 4], String>,
    times: HashMap<String, Times>,
}

/// x86 has the first two, and arm64 the others.
const REASON_FIELDS: [&str; 4] = ["exit_reason", "isa", "ret", "esr_ec"];

fn number(tracepoint: &Tracepoint, raw: &[u8], name: &str) -> Option<u64> {
    tracepoint.format.fields[tracepoint.format.field_index(name.as_bytes())?]
        .integer(raw, tracepoint.layout)
}

/// The recorded kernel's own name for it, so no table here can be out of date.
fn reason(tracepoint: &Tracepoint, raw: &[u8]) -> String {
    let mut text = Vec::new();
    tracepoint.print(raw, &mut NoNames, &mut text);
    let by_number = || {
        REASON_FIELDS
            .into_iter()
            .find_map(|name| number(tracepoint, raw, name))
            .map(|it| format!("{it:#x}"))
    };
    reason_in(&printable(&text))
        .map(String::from)
        .or_else(by_number)
        .unwrap_or_else(|| "UNKNOWN".into())
}

fn reason_in(text: &str) -> Option<&str> {
    let between = |start, end| Some(text.split_once(start)?.1.split_once(end)?.0);
    match text.split_once(": HSR_EC") {
        Some(("TRAP", _)) => between("(", ")"),
        Some((kind, _)) => Some(kind),
        None => between("reason ", " rip "),
    }
}

impl Visitor for Timer<'_> {
    fn sample(&mut self, visit: &Visit, _: &mut Resolver) {
        let (sample, query) = (visit.sample, self.query);
        let is_watched = query.pids.is_empty() || query.pids.contains(&sample.pid);
        let Some(tracepoint) = self.traces.tracepoint(visit.event).filter(|_| is_watched) else {
            return;
        };
        let (vcpu, field) = (self.vcpus.entry(sample.tid).or_default(), |name| {
            number(tracepoint, sample.raw, name)
        });
        let access = |place, kind: &str| Some(format!("{:#x}:{kind}", field(place)?));
        let mut begin = |reason| vcpu.away = Some((sample.time, reason));
        let late_reason = match (&tracepoint.format.name[..], query.cause) {
            (b"kvm_exit", Cause::Exit) => {
                let known = self.reasons.entry(REASON_FIELDS.map(field));
                return begin(Some(
                    known
                        .or_insert_with(|| reason(tracepoint, sample.raw))
                        .clone(),
                ));
            }
            (b"kvm_exit", Cause::Mmio) => return begin(None),
            (b"kvm_mmio", Cause::Mmio) if field("type") == Some(MMIO_WRITE) => {
                return begin(access("gpa", "W"));
            }
            (b"kvm_mmio", Cause::Mmio) if field("type") == Some(MMIO_READ) => access("gpa", "R"),
            (b"kvm_pio", Cause::Port) => {
                return begin(access(
                    "port",
                    if field("rw") == Some(0) {
                        "PIN"
                    } else {
                        "POUT"
                    },
                ));
            }
            (b"kvm_entry", _) => {
                vcpu.id = field("vcpu_id").or(vcpu.id);
                None
            }
            _ => return,
        };
        if let Some((since, reason)) = vcpu
            .away
            .take()
            .filter(|_| query.vcpu.is_none() || query.vcpu == vcpu.id)
            && let Some(reason) = reason.or(late_reason)
        {
            self.times
                .entry(reason)
                .or_insert(Times::NONE)
                .add(sample.time.saturating_sub(since));
        }
    }
}

impl Exits {
    pub fn collect(
        session: &Session,
        query: &Query,
        progress: &(dyn Fn(u64, Option<u64>) + Sync),
    ) -> Result<(Exits, Summary), Error> {
        let traces = TraceText::new(&session.header);
        let own = match query.cause {
            Cause::Exit => "kvm_exit",
            Cause::Mmio => "kvm_mmio",
            Cause::Port => "kvm_pio",
        };
        for needed in [own, "kvm_entry"] {
            let mut recorded =
                (0..session.header.events.len()).filter_map(|event| traces.tracepoint(event));
            recorded
                .find(|tracepoint| tracepoint.format.name == needed)
                .ok_or(Error::Lacking(needed))?;
        }
        // One worker sees all samples, and so each exit with the entry that follows it.
        let (order, fields, workers) = (Order::Time, SampleType::RAW, 1.try_into().ok());
        let request = Request {
            order,
            fields,
            workers,
            progress: Some(progress),
            ..Request::default()
        };
        let (timers, mut summary) = session.run(&request, || {
            let (vcpus, reasons, times) = Default::default();
            Timer {
                traces: &traces,
                query,
                vcpus,
                reasons,
                times,
            }
        })?;
        summary.usage.clear();
        Ok((
            Exits(timers.into_iter().flat_map(|timer| timer.times).collect()),
            summary,
        ))
    }

    pub fn write(&self, out: &mut dyn Write, query: &Query) -> io::Result<()> {
        let pids = query
            .pids
            .iter()
            .map(i32::to_string)
            .collect::<Vec<_>>()
            .join(",");
        let guests = if pids.is_empty() {
            "all VMs".into()
        } else {
            format!("pid(s) {pids}")
        };
        let vcpus = query
            .vcpu
            .map_or("all VCPUs".into(), |id| format!("VCPU {id}"));
        let title = match query.cause {
            Cause::Exit => "VM-EXIT",
            Cause::Mmio => "MMIO Access",
            Cause::Port => "IO Port Access",
        };
        writeln!(out, "\n\nAnalyze events for {guests}, {vcpus}:\n")?;
        writeln!(
            out,
            "{title:>20}    Samples  Samples%     Time%    Min Time    Max Time         Avg time \n"
        )?;
        let mut rows: Vec<(&String, &Times)> = self.0.iter().collect();
        let rank = |times: &Times| {
            if query.by_time {
                times.mean()
            } else {
                times.count as f64
            }
        };
        rows.sort_by(|a, b| rank(b.1).total_cmp(&rank(a.1)).then(a.0.cmp(b.0)));
        let count: u64 = rows.iter().map(|(_, times)| times.count).sum();
        let sum = rows.iter().fold(0.0, |sum, (_, times)| sum + times.sum);
        for (reason, times) in rows {
            let (of_samples, of_time) = (
                percent(times.count, count),
                100.0 * times.sum / sum.max(1.0),
            );
            let [least, most, mean] =
                [times.least as f64, times.most as f64, times.mean()].map(|time| time / 1e3);
            write!(
                out,
                "{reason:>20} {:10} {of_samples:8.2}% {of_time:8.2}% ",
                times.count
            )?;
            writeln!(
                out,
                "{least:9.2}us {most:9.2}us {mean:9.2}us ( +-{:7.2}% )",
                times.spread()
            )?;
        }
        writeln!(
            out,
            "\nTotal Samples:{count}, Total events handled time:{:.2}us.\n",
            sum / 1e3
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_found_in_the_text_of_each_architecture() {
        assert_eq!(
            reason_in("vcpu 0 reason DE excp rip 0x10 info1 0x0"),
            Some("DE excp")
        );
        assert_eq!(
            reason_in("reason EPT_VIOLATION rip 0x10 info 0 0"),
            Some("EPT_VIOLATION")
        );
        assert_eq!(
            reason_in("TRAP: HSR_EC: 0x0024 (DABT_LOW), PC: 0x10"),
            Some("DABT_LOW")
        );
        assert_eq!(
            reason_in("IRQ: HSR_EC: 0x0000 (UNKNOWN), PC: 0x10"),
            Some("IRQ")
        );
        assert_eq!(reason_in("exit_reason=12 guest_rip=0x10"), None);
    }

    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        let mut times = Times::NONE;
        [1000, 3000].into_iter().for_each(|time| times.add(time));
        assert_eq!(
            (times.least, times.most, times.mean(), times.spread()),
            (1000, 3000, 2000.0, 50.0)
        );
    }
}
