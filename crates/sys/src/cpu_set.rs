//! Sets of CPUs, in the kernel's list syntax.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// Far above any kernel's `NR_CPUS`; it keeps a typing mistake from filling the memory.
const LIMIT: u32 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(Vec<u32>);

impl CpuSet {
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().copied()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.binary_search(&cpu).is_ok()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> CpuSet {
        let mut cpus = Vec::from_iter(cpus);
        cpus.sort_unstable();
        cpus.dedup();
        CpuSet(cpus)
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<CpuSet, String> {
        let ranges: Option<Vec<_>> = text.split(',').map(parse_range).collect();
        let ranges =
            ranges.ok_or_else(|| format!("`{text}` is not a list of CPUs such as 0,2-3"))?;
        Ok(ranges.into_iter().flatten().collect())
    }
}

fn parse_range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first = first.trim().parse().ok()?;
    let last = last.trim().parse().ok()?;
    if first > last || last >= LIMIT {
        return None;
    }
    Some(first..=last)
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_merged() {
        assert_eq!(
            "7,0-2,3,2\n".parse::<CpuSet>().unwrap().to_string(),
            "0-3,7"
        );
        for text in ["", "a", "3-1", "1,", "0-4000000000"] {
            assert!(text.parse::<CpuSet>().is_err(), "{text}");
        }
    }
}
