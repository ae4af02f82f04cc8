//! `ferf annotate` against objdump, perf and a running kernel.

mod guest;
mod objdump;
mod user;

use std::collections::BTreeMap;

use anyhow::Context;
use xtask::Result;

/// The instruction rows of `annotate --stdio`, by address.
#[derive(Debug)]
struct Listing(BTreeMap<u64, Row>);

#[derive(Debug)]
struct Row {
    figures: Vec<f64>,
    text: String,
}

/// With its address. `None` for a heading or a line of source.
fn parse_row(line: &str) -> Option<(u64, Row)> {
    let (figures, rest) = line.split_once(" : ")?;
    let (address, text) = rest.split_once(':')?;
    let figures = figures.split_whitespace().map(|figure| figure.parse().ok());
    let row = Row {
        figures: figures.collect::<Option<_>>()?,
        text: text.trim().to_owned(),
    };
    if row.figures.is_empty() {
        return None;
    }
    Some((u64::from_str_radix(address.trim(), 16).ok()?, row))
}

impl Listing {
    fn parse(text: &str) -> Listing {
        Listing(text.lines().filter_map(parse_row).collect())
    }

    fn start(&self) -> Result<u64> {
        self.addresses().next().context("no instructions")
    }

    fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    fn instructions(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|row| row.text.as_str())
    }

    /// What `-n` shows, by the distance from the function's start.
    fn samples(&self) -> Result<BTreeMap<u64, u64>> {
        let start = self.start()?;
        let mut samples = BTreeMap::new();
        for (address, row) in &self.0 {
            if row.figures[0] >= 1.0 {
                samples.insert(address - start, row.figures[0] as u64);
            }
        }
        Ok(samples)
    }
}
