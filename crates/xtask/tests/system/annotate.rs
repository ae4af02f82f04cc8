//! `ferf annotate` against objdump, perf and a running kernel.

mod guest;
mod objdump;
mod user;

use std::collections::BTreeMap;

use anyhow::Context;
use xtask::Result;

/// The instruction rows of `annotate --stdio`: each address with its figures and its text.
struct Listing(BTreeMap<u64, (Vec<f64>, String)>);

impl Listing {
    fn parse(text: &str) -> Listing {
        let row = |line: &str| {
            let (figures, rest) = line
                .split_once(" : ")
                .filter(|(figures, _)| !figures.trim().is_empty())?;
            let (address, text) = rest.split_once(':')?;
            let figures = figures
                .split_whitespace()
                .map(|figure| figure.parse().ok())
                .collect::<Option<_>>()?;
            Some((
                u64::from_str_radix(address.trim(), 16).ok()?,
                (figures, text.trim().to_owned()),
            ))
        };
        Listing(text.lines().filter_map(row).collect())
    }

    fn start(&self) -> Result<u64> {
        self.0.keys().next().copied().context("no instructions")
    }

    /// What `-n` shows, by the distance from the function's start.
    fn samples(&self) -> Result<BTreeMap<u64, u64>> {
        let start = self.start()?;
        let all = self
            .0
            .iter()
            .map(|(address, (figures, _))| (address - start, figures[0] as u64));
        Ok(all.filter(|(_, samples)| *samples > 0).collect())
    }
}
