//! The totals with which `c2c report` starts.

use std::fmt::Display;
use std::io::{self, Write};

use analysis::sharing::Count::*;
use analysis::sharing::{Count, Evidence, Options, Sharing, Tally};
use base::Diagnostic;
use base::text::{counted, printable};
use perfdata::Events;

use crate::number::percent;

/// A line's label, and what it adds up.
type Sum = (&'static str, &'static [Count]);

const LOADS: [Sum; 18] = [
    ("Total records", &[Records]),
    ("Locked Load/Store Operations", &[Locked]),
    ("Load Operations", &[Loads]),
    ("Loads - uncacheable", &[UncachedLoads]),
    ("Loads - IO", &[IoLoads]),
    ("Loads - Miss", &[LoadMisses]),
    ("Loads - no mapping", &[LoadsWithoutAddress]),
    ("Load Fill Buffer Hit", &[FillBuffer]),
    ("Load L1D hit", &[L1]),
    ("Load L2D hit", &[L2]),
    ("Load LLC hit", &[LastLevel, LocalHitm]),
    ("Load Local HITM", &[LocalHitm]),
    ("Load Remote HITM", &[RemoteHitm]),
    ("Load Remote HIT", &[RemoteHit]),
    ("Load Local DRAM", &[LocalDram]),
    ("Load Remote DRAM", &[RemoteDram]),
    ("Load MESI State Exclusive", &[Exclusive]),
    ("Load MESI State Shared", &[Shared]),
];

const DELAYS: [Sum; 4] = [
    ("Load access blocked by data", &[BlockedByData]),
    ("Load access blocked by address", &[BlockedByAddress]),
    ("Load HIT Local Peer", &[LocalPeer]),
    ("Load HIT Remote Peer", &[RemotePeer]),
];

const MISSES: [(&str, Count); 4] = [
    ("LLC Misses to Local DRAM", LocalDram),
    ("LLC Misses to Remote DRAM", RemoteDram),
    ("LLC Misses to Remote cache (HIT)", RemoteHit),
    ("LLC Misses to Remote cache (HITM)", RemoteHitm),
];

const STORES: [Sum; 8] = [
    ("Store Operations", &[Stores]),
    ("Store - uncacheable", &[UncachedStores]),
    ("Store - no mapping", &[StoresWithoutAddress]),
    ("Store L1D Hit", &[StoreL1Hit]),
    ("Store L1D Miss", &[StoreL1Miss]),
    ("Store No available memory level", &[StoreUnknown]),
    ("No Page Map Rejects", &[Unmapped]),
    ("Unable to parse data source", &[Unparsed]),
];

const ON_SHARED_LINES: [Sum; 12] = [
    ("Load HITs on shared lines", &[Loads]),
    ("Fill Buffer Hits on shared lines", &[FillBuffer]),
    ("L1D hits on shared lines", &[L1]),
    ("L2D hits on shared lines", &[L2]),
    ("LLC hits on shared lines", &[LastLevel, LocalHitm]),
    ("Load hits on peer cache or nodes", &[LocalPeer, RemotePeer]),
    ("Locked Access on shared lines", &[Locked]),
    (
        "Blocked Access on shared lines",
        &[BlockedByData, BlockedByAddress],
    ),
    ("Store HITs on shared lines", &[Stores]),
    ("Store L1D hits on shared lines", &[StoreL1Hit]),
    ("Store No available memory level", &[StoreUnknown]),
    ("Total Merged records", &[LocalHitm, RemoteHitm, Stores]),
];

pub(super) fn write_title(out: &mut dyn Write, indent: usize, title: &str) -> io::Result<()> {
    const RULE: &str = "=================================================";
    let line = " ".repeat(indent) + title;
    writeln!(out, "{RULE}\n{line:width$}\n{RULE}", width = RULE.len())
}

fn write_line(out: &mut dyn Write, label: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {label:34}: {value}")
}

fn write_sums(out: &mut dyn Write, sums: &[Sum], tally: &Tally) -> io::Result<()> {
    for (label, counts) in sums {
        write_line(out, label, format_args!("{:10}", tally.sum(counts)))?;
    }
    Ok(())
}

pub fn write_totals(
    out: &mut dyn Write,
    sharing: &Sharing,
    options: &Options,
    events: &Events,
) -> io::Result<()> {
    let totals = &sharing.totals;
    let misses = totals.last_level_misses();
    write_title(out, 12, "Trace Event Information")?;
    write_sums(out, &LOADS, totals)?;
    write_line(out, "Load LLC Misses", format_args!("{misses:10}"))?;
    write_sums(out, &DELAYS, totals)?;
    for (label, count) in MISSES {
        write_line(
            out,
            label,
            format_args!("{:10.1}%", percent(totals[count], misses)),
        )?;
    }
    write_sums(out, &STORES, totals)?;

    let mut shared = Tally::default();
    for line in &sharing.lines {
        shared += &line.tally;
    }
    writeln!(out)?;
    write_title(out, 4, "Global Shared Cache Line Event Information")?;
    write_line(
        out,
        "Total Shared Cache Lines",
        format_args!("{:10}", sharing.lines.len()),
    )?;
    write_sums(out, &ON_SHARED_LINES, &shared)?;

    writeln!(out)?;
    write_details(out, options, events)
}

fn write_details(out: &mut dyn Write, options: &Options, events: &Events) -> io::Result<()> {
    write_title(out, 17, "c2c details")?;
    for (index, event) in events.iter().enumerate() {
        write_line(
            out,
            if index == 0 { "Events" } else { "" },
            printable(&event.name),
        )?;
    }
    let order = match options.evidence {
        Evidence::AllHitms => "Total HITMs",
        Evidence::LocalHitms => "Local HITMs",
        Evidence::RemoteHitms => "Remote HITMs",
        Evidence::Peers => "Peer Snoop",
    };
    write_line(out, "Cachelines sort on", order)?;

    let grouping = options.grouping;
    let mut keys = vec!["offset"];
    for (is_used, key) in [
        (grouping.process, "pid"),
        (grouping.thread, "tid"),
        (grouping.code_address, "iaddr"),
        (grouping.object, "dso"),
    ] {
        if is_used {
            keys.push(key);
        }
    }
    write_line(out, "Cacheline data grouping", keys.join(","))
}

/// What the reader has to know so as not to be misled by the figures, or by an empty table.
pub fn remarks(totals: &Tally, evidence: Evidence) -> Vec<Diagnostic> {
    let mut remarks = Vec::new();
    if let twice @ 1.. = totals[RemoteCacheAsDram] {
        remarks.push(Diagnostic::note(format!(
            "as in perf, {} that a remote cache answered also count as remote DRAM, and so twice \
             in LLC misses and in the tables' totals; without them, remote DRAM has {}",
            counted(twice, "load"),
            totals[RemoteDram] - twice,
        )));
    }
    if totals[Loads] == 0 {
        let warning = Diagnostic::warning("no sample is of a load, so no contention can be seen");
        remarks.push(warning.with_remedy("record with `ferf c2c record`"));
    } else if totals.contended(evidence) == 0 {
        for (other, word) in [(Evidence::AllHitms, "tot"), (Evidence::Peers, "peer")] {
            if let count @ 1.. = totals.contended(other) {
                let loads = counted(count, "contended load");
                let note =
                    Diagnostic::note(format!("the tables leave out {loads} of another kind"));
                remarks.push(note.with_remedy(format!("give `-d {word}`")));
            }
        }
    }
    remarks
}
