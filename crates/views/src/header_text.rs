//! `--header`: what a recording says about itself, as comment lines.

use std::io::{self, Write};
use std::time::SystemTime;

use base::text::printable;
use perfdata::features::{self, Feature};
use perfdata::{Cursor, Features, Form, Header};

use crate::{event_text, number};

/// `full` adds the sections about the machine's topology.
pub fn write(
    out: &mut dyn Write,
    header: &Header,
    modified: Option<SystemTime>,
    full: bool,
) -> io::Result<()> {
    let (offset, size) = match header.form {
        Form::File {
            data_offset,
            data_size,
        } => (data_offset, data_size),
        Form::Pipe => (0, 0),
    };
    writeln!(out, "# ========")?;
    // What comes through a pipe is being made now.
    if let Ok(time) = jiff::Zoned::try_from(modified.unwrap_or_else(SystemTime::now)) {
        writeln!(
            out,
            "# captured on    : {}",
            time.strftime("%a %b %e %H:%M:%S %Y")
        )?;
    }
    writeln!(
        out,
        "# header version : 1\n# data offset    : {offset}\n# data size      : {size}"
    )?;
    writeln!(out, "# feat offset    : {}", offset.saturating_add(size))?;
    for (feature, _) in header.features.iter() {
        let damaged = || {
            vec![format!(
                "{} is damaged",
                feature.name().unwrap_or("a section")
            )]
        };
        describe(header, feature, full)
            .unwrap_or_else(damaged)
            .iter()
            .try_for_each(|line| writeln!(out, "# {line}"))?;
    }
    let missing = (1..32)
        .map(Feature)
        .filter(|&feature| header.features.get(feature).is_none())
        .filter_map(Feature::name);
    if header.form != Form::Pipe {
        writeln!(
            out,
            "# missing features: {}",
            missing.map(|name| format!("{name} ")).collect::<String>()
        )?;
    }
    writeln!(out, "# ========\n#")
}

fn text(cursor: &mut Cursor) -> Option<String> {
    Some(printable(cursor.string()?).into_owned())
}

fn describe(header: &Header, feature: Feature, full: bool) -> Option<Vec<String>> {
    let (all, c) = (&header.features, &mut header.features.cursor(feature)?);
    let line = |line: String| vec![line];
    Some(match feature {
        features::HOSTNAME => line(format!("hostname : {}", text(c)?)),
        features::OSRELEASE => line(format!("os release : {}", text(c)?)),
        features::VERSION => line(format!("perf version : {}", text(c)?)),
        features::ARCH => line(format!("arch : {}", text(c)?)),
        features::CPUDESC => line(format!("cpudesc : {}", text(c)?)),
        features::CPUID => line(format!("cpuid : {}", text(c)?)),
        features::NRCPUS => all.cpu_counts().map(|(all, online)| {
            vec![
                format!("nrcpus online : {online}"),
                format!("nrcpus avail : {all}"),
            ]
        })?,
        features::TOTAL_MEM => line(format!("total memory : {} kB", c.u64()?)),
        features::CMDLINE => line(format!(
            "cmdline : {}",
            c.list(text)?
                .iter()
                .map(|word| format!("{word} "))
                .collect::<String>()
        )),
        features::EVENT_DESC => header
            .events
            .iter()
            .map(|event| describe_event(event, header.attr_size))
            .collect(),
        features::BRANCH_STACK => line("contains samples with branch stack".into()),
        features::PMU_MAPPINGS => {
            let pmus: Vec<_> = all
                .pmus()?
                .iter()
                .map(|(kind, name)| format!("{} = {kind}", printable(name)))
                .collect();
            line(format!("pmu mappings: {}", pmus.join(", ")))
        }
        features::GROUP_DESC => (0..header.events.len())
            .filter_map(|first| event_text::group(&header.events[first..]))
            .map(|group| format!("group: {group}"))
            .collect(),
        features::AUXTRACE => line("contains AUX area data (e.g. instruction trace)".into()),
        features::STAT => line("contains stat data".into()),
        features::SAMPLE_TIME => {
            let (first, last) = all.sample_times()?;
            vec![
                format!("time of first sample : {}", number::seconds(first, false)),
                format!("time of last sample : {}", number::seconds(last, false)),
                format!(
                    "sample duration : {:10.3} ms",
                    last.saturating_sub(first) as f64 / 1e6
                ),
            ]
        }
        features::CLOCKID => line(format!(
            "clockid frequency: {} MHz",
            c.u64()?.saturating_mul(1000)
        )),
        features::CLOCK_DATA => describe_clock(c)?,
        features::DIR_FORMAT => line(format!("directory data version : {}", c.u64()?)),
        features::COMPRESSED => {
            let (_, _, level, ratio) = (c.u32()?, c.u32()?, c.i32()?, c.u32()?);
            line(format!(
                "compressed : Zstd, level = {level}, ratio = {ratio}"
            ))
        }
        features::CPU_PMU_CAPS => line(format!("cpu pmu capabilities: {}", capabilities(c)?)),
        features::PMU_CAPS => c.list(|c| {
            capabilities(c).and_then(|list| Some(format!("{} pmu capabilities: {list}", text(c)?)))
        })?,
        features::HYBRID_TOPOLOGY => [
            line("hybrid cpu system:".into()),
            c.list(|c| Some(format!("{} cpu list : {}", text(c)?, text(c)?)))?,
        ]
        .concat(),
        features::CPU_TOPOLOGY
        | features::NUMA_TOPOLOGY
        | features::CACHE
        | features::MEM_TOPOLOGY
            if !full =>
        {
            line(format!(
                "{} info available, use -I to display",
                feature.name()?
            ))
        }
        features::FERF => line("contains ferf's names of the sampled functions".into()),
        _ => describe_topology(all, feature)?,
    })
}

fn describe_event(event: &perfdata::Event, attr_size: usize) -> String {
    let ids = event
        .ids
        .iter()
        .map(u64::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    let ids = if ids.is_empty() {
        ids
    } else {
        format!(", id = {{ {ids} }}")
    };
    let fields = event_text::attr_fields(&event.attr, attr_size)
        .into_iter()
        .map(|(name, value)| format!(", {name} = {value}"));
    format!(
        "event : name = {}, {ids}{}",
        printable(&event.name),
        fields.collect::<String>()
    )
}

fn capabilities(cursor: &mut Cursor) -> Option<String> {
    Some(
        cursor
            .list(|c| Some(format!("{}={}", text(c)?, text(c)?)))?
            .join(", "),
    )
}

fn describe_clock(cursor: &mut Cursor) -> Option<Vec<String>> {
    let (_, id, wall, clock) = (cursor.u32()?, cursor.u32()?, cursor.u64()?, cursor.u64()?);
    let names = [
        (0, "realtime"),
        (1, "monotonic"),
        (4, "monotonic_raw"),
        (7, "boottime"),
        (11, "tai"),
    ];
    let name = names
        .iter()
        .find(|(number, _)| *number == id)
        .map_or("unknown", |(_, name)| name);
    let date = jiff::Timestamp::from_nanosecond(wall.into())
        .ok()?
        .to_zoned(jiff::tz::TimeZone::system());
    let (date, wall, clock) = (
        date.strftime("%F %T.%6f"),
        number::seconds(wall, false),
        number::seconds(clock, true),
    );
    Some(vec![
        format!("clockid: {name} ({id})"),
        format!("reference time: {date} = {wall} (TOD) = {clock} ({name})"),
    ])
}

fn describe_topology(all: &Features, feature: Feature) -> Option<Vec<String>> {
    let c = &mut all.cursor(feature)?;
    Some(match feature {
        features::CPU_TOPOLOGY => {
            let mut siblings = |kind| c.list(|c| Some(format!("sibling {kind} : {}", text(c)?)));
            let mut lines = [siblings("sockets")?, siblings("threads")?].concat();
            let cpus = 0..all.cpu_counts()?.0;
            let places: Vec<_> = cpus
                .map_while(|cpu| Some((cpu, c.i32()?, c.i32()?)))
                .collect();
            // Dies came later, so they stand at the end.
            lines.extend(
                c.list(|c| Some(format!("sibling dies    : {}", text(c)?)))
                    .unwrap_or_default(),
            );
            for (cpu, core, socket) in places {
                let die = c
                    .i32()
                    .map(|die| format!("Die ID {die}, "))
                    .unwrap_or_default();
                lines.push(format!(
                    "CPU {cpu}: Core ID {core}, {die}Socket ID {socket}"
                ));
            }
            lines
        }
        features::NUMA_TOPOLOGY => c
            .list(|c| {
                let (node, total, free) = (c.u32()?, c.u64()?, c.u64()?);
                Some([
                    format!("node{node} meminfo  : total = {total} kB, free = {free} kB"),
                    format!("node{node} cpu list : {}", text(c)?),
                ])
            })?
            .concat(),
        features::CACHE => {
            c.u32()?;
            let caches = c.list(|c| {
                let (level, _) = (c.u32()?, c.bytes(12)?);
                Some(format!(
                    " L{level} {:15} {:>8} [{}]",
                    text(c)?,
                    text(c)?,
                    text(c)?
                ))
            });
            [vec!["CPU cache info:".into()], caches?].concat()
        }
        features::MEM_TOPOLOGY => {
            let (_, block_size, nodes) = (c.u64()?, c.u64()?, c.u64()?);
            vec![format!(
                "memory nodes (nr {nodes}, block size {block_size:#x})"
            )]
        }
        _ => Vec::new(),
    })
}
