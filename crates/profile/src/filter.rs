//! Choosing samples: by time and CPU, by thread, and by where they fell.

use std::ops::{Range, RangeInclusive};

use perfdata::{CpuMode, Sample};
use symbols::Position;

use crate::catalog::{Catalog, Frame};
use crate::resolver::Resolver;
use crate::timeline::{Cgroup, Timeline};
use crate::typed_name::answers_to;

const NANOSECONDS: u64 = 1_000_000_000;

/// Samples outside it are not part of the profile, nor of its total. An empty list admits all.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub times: Vec<RangeInclusive<u64>>,
    pub cpus: Vec<RangeInclusive<i32>>,
}

impl Window {
    #[inline]
    pub fn admits(&self, sample: &Sample) -> bool {
        let has_time = sample.time != 0;
        (!has_time || self.admits_time(sample.time)) && self.admits_cpu(sample.cpu)
    }

    #[inline]
    pub fn admits_time(&self, time: u64) -> bool {
        in_ranges(&self.times, time)
    }

    #[inline]
    pub fn admits_cpu(&self, cpu: i32) -> bool {
        in_ranges(&self.cpus, cpu)
    }
}

#[inline]
fn in_ranges<T: PartialOrd>(ranges: &[RangeInclusive<T>], value: T) -> bool {
    ranges.is_empty() || ranges.iter().any(|range| range.contains(&value))
}

/// Which samples a view shows. Those that it leaves out still count towards the total.
///
/// A sample has to pass [`Selection::admits_sample`], and the frame that it is shown under
/// [`Selection::admits_frame`]. An empty list of numbers admits all. A list of names admits all
/// where it is `None`, and nothing where it is empty.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub comms: Option<Vec<String>>,
    /// Names or paths.
    pub objects: Option<Vec<String>>,
    /// Names as [`answers_to`] takes them, or the addresses of functions without a name.
    pub symbols: Option<Vec<String>>,
    /// A part of a symbol's name.
    pub symbol_part: Option<String>,
    /// Samples that were taken in these modes are left out.
    pub hidden_modes: Vec<CpuMode>,
    /// Numbers of threads that ran at once. Only a [`crate::Profile`] is filtered by them.
    pub parallelism: Vec<RangeInclusive<i32>>,
    /// A sample has to pass each.
    pub cgroups: Vec<CgroupFilter>,
}

/// Admits the samples whose cgroup answers to one of the names.
#[derive(Clone, Debug)]
pub struct CgroupFilter {
    /// Such as [`Cgroup::is_of_unit`].
    pub answers_to: fn(&Cgroup, &str) -> bool,
    pub names: Vec<String>,
}

impl CgroupFilter {
    fn admits(&self, sample: &Sample, timeline: &Timeline) -> bool {
        let Some(id) = timeline.find_cgroup(sample.cgroup) else {
            return false;
        };
        let cgroup = timeline.cgroup(id);
        self.names
            .iter()
            .any(|name| (self.answers_to)(cgroup, name))
    }
}

impl Selection {
    /// By its thread and its mode. `resolver` is that of the visit.
    #[inline]
    pub fn admits_sample(&self, sample: &Sample, resolver: &Resolver) -> bool {
        if !self.pids.is_empty() && !self.pids.contains(&sample.pid) {
            return false;
        }
        if !self.tids.is_empty() && !self.tids.contains(&sample.tid) {
            return false;
        }
        if self.hidden_modes.contains(&sample.mode) {
            return false;
        }
        if !self
            .cgroups
            .iter()
            .all(|it| it.admits(sample, resolver.timeline))
        {
            return false;
        }
        self.comms.is_none() || self.admits_comm(&resolver.timeline.comm_name(resolver.comm()))
    }

    pub fn admits_parallelism(&self, threads: u32) -> bool {
        in_ranges(&self.parallelism, threads as i32)
    }

    pub fn admits_comm(&self, comm: &str) -> bool {
        match &self.comms {
            Some(comms) => comms.iter().any(|typed| typed == comm),
            None => true,
        }
    }

    /// If not, [`Selection::admits_frame`] admits every frame.
    pub fn looks_at_frames(&self) -> bool {
        self.objects.is_some() || self.symbols.is_some() || self.symbol_part.is_some()
    }

    pub fn admits_frame(&self, catalog: &Catalog, frame: &Frame) -> bool {
        if let Some(objects) = &self.objects
            && !objects.iter().any(|typed| is_object(catalog, frame, typed))
        {
            return false;
        }
        if let Some(symbols) = &self.symbols
            && !symbols.iter().any(|typed| is_symbol(catalog, frame, typed))
        {
            return false;
        }
        match (&self.symbol_part, catalog.symbol_of(frame)) {
            (Some(part), Some(symbol)) => symbol.name.contains(part),
            (Some(_), None) => false,
            (None, _) => true,
        }
    }
}

pub(crate) fn is_object(catalog: &Catalog, frame: &Frame, typed: &str) -> bool {
    typed == catalog.short_name_of(frame) || typed == catalog.path_of(frame)
}

pub(crate) fn is_symbol(catalog: &Catalog, frame: &Frame, typed: &str) -> bool {
    if let Some(symbol) = catalog.symbol_of(frame) {
        return answers_to(&symbol.raw_name, &symbol.name, typed);
    }
    let Some(Ok(address)) = typed
        .strip_prefix("0x")
        .map(|it| u64::from_str_radix(it, 16))
    else {
        return false;
    };
    address == frame.position.0 || frame.stripped_function() == Some(Position(address))
}

/// A list such as `0,2-5`.
pub fn parse_cpus(text: &str) -> Result<Vec<RangeInclusive<i32>>, String> {
    let mut ranges = Vec::new();
    for part in text.split(',') {
        match parse_cpu_range(part) {
            Some(range) if !range.is_empty() => ranges.push(range),
            _ => {
                return Err(format!(
                    "`{part}` is not a CPU or a range of CPUs, such as 0,2-5"
                ));
            }
        }
    }
    Ok(ranges)
}

fn parse_cpu_range(text: &str) -> Option<RangeInclusive<i32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

/// Either `START,STOP` in seconds, with spaces between several; or shares of `span`, the times of
/// the first and the last sample: `10%/2` (the second tenth) or `0%-10%`, with commas between.
pub fn parse_times(
    text: &str,
    span: Option<(u64, u64)>,
) -> Result<Vec<RangeInclusive<u64>>, String> {
    if !text.contains('%') {
        return parse_seconds_ranges(text);
    }

    let (first, last) = span
        .ok_or("the recording does not say when it starts and ends, so give --time in seconds")?;
    let mut ranges = Vec::new();
    for part in text.split(',') {
        let percents = parse_percent_range(part).ok_or_else(|| not_a_span(part))?;
        let start = time_at(percents.start, first, last);
        let end = if percents.end == 100.0 {
            last
        } else {
            time_at(percents.end, first, last).saturating_sub(1)
        };
        ranges.push(start..=end);
    }
    Ok(ranges)
}

fn parse_seconds_ranges(text: &str) -> Result<Vec<RangeInclusive<u64>>, String> {
    let mut ranges = Vec::new();
    let mut words = text.split_whitespace().peekable();
    while let Some(word) = words.next() {
        let mut part = word.to_owned();
        // As in perf, `1, 2` is one span.
        if word.ends_with(',') {
            part.extend(words.next_if(|stop| !stop.contains(',')));
        }
        ranges.push(parse_seconds_range(&part).ok_or_else(|| not_a_span(&part))?);
    }
    Ok(ranges)
}

fn not_a_span(text: &str) -> String {
    format!("`{text}` is not a span of time; write START,STOP in seconds, 10%/2 or 0%-10%")
}

fn time_at(percent: f64, first: u64, last: u64) -> u64 {
    let elapsed = last.saturating_sub(first) as f64 * percent / 100.0;
    first.saturating_add(elapsed.round() as u64)
}

fn parse_percent_range(text: &str) -> Option<Range<f64>> {
    let range = match text.split_once('-') {
        Some((from, to)) => parse_percent(from)?..parse_percent(to)?,
        None => {
            let (size, nth) = text.split_once('/').unwrap_or((text, "1"));
            let size = parse_percent(size)?;
            let nth = f64::from(nth.parse::<u32>().ok()?);
            size * (nth - 1.0)..size * nth
        }
    };
    if range.is_empty() || range.start < 0.0 || range.end > 100.0 {
        return None;
    }
    Some(range)
}

fn parse_percent(text: &str) -> Option<f64> {
    text.strip_suffix('%')?.parse().ok()
}

/// Either end may be left out.
fn parse_seconds_range(text: &str) -> Option<RangeInclusive<u64>> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let start = match start {
        "" => 0,
        _ => parse_seconds(start)?,
    };
    let stop = match stop {
        "" => u64::MAX,
        _ => parse_seconds(stop)?,
    };
    if start > stop {
        return None;
    }
    Some(start..=stop)
}

fn parse_seconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if fraction.len() > 9 {
        return None;
    }
    let seconds: u64 = whole.parse().ok()?;
    let nanoseconds: u64 = format!("{fraction:0<9}").parse().ok()?;
    seconds.checked_mul(NANOSECONDS)?.checked_add(nanoseconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_of_time() {
        assert_eq!(
            parse_times("1.5,2 3,", None).unwrap(),
            [1_500_000_000..=2_000_000_000, 3_000_000_000..=u64::MAX]
        );
        assert_eq!(
            parse_times("10%/2,90%-100%", Some((1000, 2000))).unwrap(),
            [1100..=1199, 1900..=2000]
        );
        assert_eq!(
            parse_times("0, 1 2, 3,", None).unwrap(),
            [
                0..=1_000_000_000,
                2_000_000_000..=u64::MAX,
                3_000_000_000..=u64::MAX
            ]
        );
        for wrong in ["2,1", "x", "10%/11", "10%/0", "50%-10%"] {
            assert!(parse_times(wrong, Some((0, 10))).is_err(), "{wrong}");
        }
    }
}
