//! Choosing samples: by time and CPU, by thread, and by where they fell.

use std::ops::RangeInclusive;

use perfdata::{CpuMode, Sample};

use crate::typed_name::answers_to;
use crate::{Catalog, Frame};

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
        (self.times.is_empty()
            || sample.time == 0
            || self.times.iter().any(|range| range.contains(&sample.time)))
            && (self.cpus.is_empty() || self.cpus.iter().any(|range| range.contains(&sample.cpu)))
    }
}

/// Samples that it leaves out still count towards the total. An empty list admits all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub comms: Vec<String>,
    pub objects: Vec<String>,
    pub symbols: Vec<String>,
    /// A part of a symbol's name.
    pub symbol_part: Option<String>,
    /// Samples that were taken in these modes are left out.
    pub hidden_modes: Vec<CpuMode>,
    /// Numbers of threads that ran at once.
    pub parallelism: Vec<RangeInclusive<i32>>,
}

fn listed<T>(list: &[T], is_it: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(is_it)
}

impl Selection {
    #[inline]
    pub fn admits_thread(&self, pid: i32, tid: i32) -> bool {
        listed(&self.pids, |&it| it == pid) && listed(&self.tids, |&it| it == tid)
    }

    pub fn admits_parallelism(&self, threads: u32) -> bool {
        listed(&self.parallelism, |range| range.contains(&(threads as i32)))
    }

    pub fn admits_comm(&self, comm: &str) -> bool {
        listed(&self.comms, |it| it == comm)
    }

    pub fn looks_at_frames(&self) -> bool {
        !self.objects.is_empty() || !self.symbols.is_empty() || self.symbol_part.is_some()
    }

    pub fn admits_frame(&self, catalog: &Catalog, frame: &Frame) -> bool {
        let symbol = catalog.symbol_of(frame);
        listed(&self.objects, |it| {
            it == catalog.short_name_of(frame) || it == catalog.path_of(frame)
        }) && listed(&self.symbols, |it| match symbol {
            Some(symbol) => answers_to(&symbol.raw_name, &symbol.name, it),
            None => {
                it.strip_prefix("0x")
                    .and_then(|hex| u64::from_str_radix(hex, 16).ok())
                    == Some(frame.position.0)
            }
        }) && self
            .symbol_part
            .as_ref()
            .is_none_or(|part| symbol.is_some_and(|symbol| symbol.name.contains(part)))
    }
}

/// A list such as `0,2-5`.
pub fn parse_cpus(text: &str) -> Result<Vec<RangeInclusive<i32>>, String> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
            .filter(|range| !range.is_empty())
    };
    text.split(',')
        .map(|part| {
            range(part)
                .ok_or_else(|| format!("`{part}` is not a CPU or a range of CPUs, such as 0,2-5"))
        })
        .collect()
}

/// `START,STOP` in seconds, several parted by spaces; or shares of `span`: `10%/2` (the second tenth), `0%-10%`.
pub fn parse_times(
    text: &str,
    span: Option<(u64, u64)>,
) -> Result<Vec<RangeInclusive<u64>>, String> {
    let wrong = |part: &str| {
        format!("`{part}` is not a span of time; write START,STOP in seconds, 10%/2 or 0%-10%")
    };
    if !text.contains('%') {
        let bound = |text: &str, open| {
            if text.is_empty() {
                Some(open)
            } else {
                parse_seconds(text)
            }
        };
        let range = |part: &str| {
            let (start, stop) = part.split_once(',').unwrap_or((part, ""));
            Some(bound(start, 0)?..=bound(stop, u64::MAX)?).filter(|range| !range.is_empty())
        };
        return text
            .split_whitespace()
            .map(|part| range(part).ok_or_else(|| wrong(part)))
            .collect();
    }
    let (first, last) = span
        .ok_or("the recording does not say when it starts and ends, so give --time in seconds")?;
    let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
    let at = |percent: f64| {
        first.saturating_add((last.saturating_sub(first) as f64 * percent / 100.0).round() as u64)
    };
    let range = |part: &str| {
        let (from, to) = match (
            part.split_once('-'),
            part.split_once('/').unwrap_or((part, "1")),
        ) {
            (Some((from, to)), _) => (percent(from)?, percent(to)?),
            (None, (size, nth)) => {
                let (size, nth) = (percent(size)?, f64::from(nth.parse::<u32>().ok()?));
                (size * (nth - 1.0), size * nth)
            }
        };
        (0.0 <= from && from < to && to <= 100.0).then(|| {
            at(from)..=if to == 100.0 {
                last
            } else {
                at(to).saturating_sub(1)
            }
        })
    };
    text.split(',')
        .map(|part| range(part).ok_or_else(|| wrong(part)))
        .collect()
}

fn parse_seconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds = format!("{fraction:0<9}")
        .parse::<u64>()
        .ok()
        .filter(|_| fraction.len() <= 9)?;
    whole
        .parse::<u64>()
        .ok()?
        .checked_mul(NANOSECONDS)?
        .checked_add(nanoseconds)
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
        for wrong in ["2,1", "x", "10%/11", "10%/0", "50%-10%"] {
            assert!(parse_times(wrong, Some((0, 10))).is_err(), "{wrong}");
        }
    }
}
