//! `--header`: what a recording says about itself, as comment lines.
//!
//! The functions that describe a feature section give `None` where it is cut short.

use std::io::{self, Write};
use std::time::SystemTime;

use base::text::{counted, printable};
use perfdata::features::{self, Feature};
use perfdata::{Cursor, Event, Form, Header};

use crate::{event_text, number};

/// The sections that perf lists when they are missing.
const LISTED_FEATURES: std::ops::Range<u8> = 1..32;

/// `modified` is the file's time. `full` adds the sections about the machine's topology.
pub fn write(
    out: &mut dyn Write,
    header: &Header,
    modified: Option<SystemTime>,
    full: bool,
) -> io::Result<()> {
    writeln!(out, "# ========")?;
    // What comes through a pipe is being made now.
    if let Ok(time) = jiff::Zoned::try_from(modified.unwrap_or_else(SystemTime::now)) {
        let time = time.strftime("%a %b %e %H:%M:%S %Y");
        writeln!(out, "# captured on    : {time}")?;
    }
    let (offset, size) = match header.form {
        Form::File {
            data_offset,
            data_size,
        } => (data_offset, data_size),
        Form::Pipe => (0, 0),
    };
    writeln!(out, "# header version : 1")?;
    writeln!(out, "# data offset    : {offset}")?;
    writeln!(out, "# data size      : {size}")?;
    writeln!(out, "# feat offset    : {}", offset.saturating_add(size))?;

    for (feature, _) in header.features.iter() {
        let Some(lines) = describe(header, feature, full) else {
            let name = feature.name().unwrap_or("a section");
            writeln!(out, "# {name} is damaged")?;
            continue;
        };
        for line in lines {
            writeln!(out, "# {line}")?;
        }
    }

    if header.form != Form::Pipe {
        write!(out, "# missing features: ")?;
        for feature in LISTED_FEATURES.map(Feature) {
            if header.features.get(feature).is_none()
                && let Some(name) = feature.name()
            {
                write!(out, "{name} ")?;
            }
        }
        writeln!(out)?;
    }
    writeln!(out, "# ========\n#")
}

fn text(section: &mut Cursor) -> Option<String> {
    Some(printable(section.string()?).into_owned())
}

fn describe(header: &Header, feature: Feature, full: bool) -> Option<Vec<String>> {
    let section = &mut header.features.cursor(feature)?;
    let line = match feature {
        features::HOSTNAME => format!("hostname : {}", text(section)?),
        features::OSRELEASE => format!("os release : {}", text(section)?),
        features::VERSION => format!("perf version : {}", text(section)?),
        features::ARCH => format!("arch : {}", text(section)?),
        features::CPUDESC => format!("cpudesc : {}", text(section)?),
        features::CPUID => format!("cpuid : {}", text(section)?),
        features::TOTAL_MEM => format!("total memory : {} kB", section.u64()?),
        features::CMDLINE => {
            let words = section.list(|word| Some(text(word)? + " "))?;
            format!("cmdline : {}", words.concat())
        }
        features::BRANCH_STACK => "contains samples with branch stack".into(),
        features::PMU_MAPPINGS => pmu_mappings(header)?,
        features::AUXTRACE => "contains AUX area data (e.g. instruction trace)".into(),
        features::STAT => "contains stat data".into(),
        features::CLOCKID => {
            let frequency = section.u64()?.saturating_mul(1000);
            format!("clockid frequency: {frequency} MHz")
        }
        features::DIR_FORMAT => format!("directory data version : {}", section.u64()?),
        features::COMPRESSED => compression(section)?,
        features::CPU_PMU_CAPS => format!("cpu pmu capabilities: {}", capabilities(section)?),
        features::FERF => "contains ferf's names of the sampled functions".into(),
        features::FERF_COMMAND_LINES => {
            let count = header.features.process_command_lines()?.len() as u64;
            format!("contains {} of processes", counted(count, "command line"))
        }
        features::CPU_TOPOLOGY
        | features::NUMA_TOPOLOGY
        | features::CACHE
        | features::MEM_TOPOLOGY
            if !full =>
        {
            format!("{} info available, use -I to display", feature.name()?)
        }
        features::MEM_TOPOLOGY => memory_topology(section)?,
        _ => return describe_in_lines(header, feature, section),
    };
    Some(vec![line])
}

fn provenance(header: &Header) -> Vec<String> {
    let provenance = header.features.provenance();
    let mut lines = Vec::new();
    if let Some((first, _)) = header.features.sample_times()
        && let Some(utc) = provenance.utc(first)
        && let Ok(time) = jiff::Timestamp::from_nanosecond(utc.into())
    {
        lines.push(format!("first sample in UTC : {time:.3}"));
    }
    for (key, value) in &provenance.labels {
        lines.push(format!("label : {key}={value}"));
    }
    lines
}

/// The sections that take several lines, or none.
fn describe_in_lines(
    header: &Header,
    feature: Feature,
    section: &mut Cursor,
) -> Option<Vec<String>> {
    match feature {
        features::FERF_PROVENANCE => Some(provenance(header)),
        features::NRCPUS => {
            let (available, online) = header.features.cpu_counts()?;
            Some(vec![
                format!("nrcpus online : {online}"),
                format!("nrcpus avail : {available}"),
            ])
        }
        features::EVENT_DESC => {
            let events = header.events.iter();
            Some(events.map(|it| event(it, header.attr_size)).collect())
        }
        features::GROUP_DESC => Some(groups(&header.events)),
        features::SAMPLE_TIME => sample_times(header),
        features::CLOCK_DATA => clock(section),
        features::PMU_CAPS => section.list(|pmu| {
            let list = capabilities(pmu)?;
            Some(format!("{} pmu capabilities: {list}", text(pmu)?))
        }),
        features::HYBRID_TOPOLOGY => hybrid_topology(section),
        features::CPU_TOPOLOGY => cpu_topology(header, section),
        features::NUMA_TOPOLOGY => Some(section.list(numa_node)?.concat()),
        features::CACHE => caches(section),
        _ => Some(Vec::new()),
    }
}

fn event(event: &Event, attr_size: usize) -> String {
    let mut line = format!("event : name = {}, ", printable(&event.name));
    if !event.ids.is_empty() {
        let ids: Vec<String> = event.ids.iter().map(u64::to_string).collect();
        line += &format!(", id = {{ {} }}", ids.join(", "));
    }
    for (name, value) in event_text::attr_fields(&event.attr, attr_size) {
        line += &format!(", {name} = {value}");
    }
    line
}

fn groups(events: &[Event]) -> Vec<String> {
    (0..events.len())
        .filter_map(|first| event_text::group(&events[first..]))
        .map(|group| format!("group: {group}"))
        .collect()
}

fn pmu_mappings(header: &Header) -> Option<String> {
    let mut pmus = Vec::new();
    for (kind, name) in header.features.pmus()? {
        pmus.push(format!("{} = {kind}", printable(name)));
    }
    Some(format!("pmu mappings: {}", pmus.join(", ")))
}

fn capabilities(section: &mut Cursor) -> Option<String> {
    let pairs = section.list(|pair| Some(format!("{}={}", text(pair)?, text(pair)?)))?;
    Some(pairs.join(", "))
}

fn compression(section: &mut Cursor) -> Option<String> {
    let _version = section.u32()?;
    let _method = section.u32()?;
    let level = section.i32()?;
    let ratio = section.u32()?;
    Some(format!(
        "compressed : Zstd, level = {level}, ratio = {ratio}"
    ))
}

fn sample_times(header: &Header) -> Option<Vec<String>> {
    let (first, last) = header.features.sample_times()?;
    let milliseconds = last.saturating_sub(first) as f64 / 1e6;
    Some(vec![
        format!("time of first sample : {}", number::seconds(first, false)),
        format!("time of last sample : {}", number::seconds(last, false)),
        format!("sample duration : {milliseconds:10.3} ms"),
    ])
}

fn clock(section: &mut Cursor) -> Option<Vec<String>> {
    let _version = section.u32()?;
    let id = section.u32()?;
    let wall_time = section.u64()?;
    let clock_time = section.u64()?;

    let name = match id {
        0 => "realtime",
        1 => "monotonic",
        4 => "monotonic_raw",
        7 => "boottime",
        11 => "tai",
        _ => "unknown",
    };
    let timestamp = jiff::Timestamp::from_nanosecond(wall_time.into()).ok()?;
    let date = timestamp.to_zoned(jiff::tz::TimeZone::system());
    let date = date.strftime("%F %T.%6f");
    let wall_time = number::seconds(wall_time, false);
    let clock_time = number::seconds(clock_time, true);
    Some(vec![
        format!("clockid: {name} ({id})"),
        format!("reference time: {date} = {wall_time} (TOD) = {clock_time} ({name})"),
    ])
}

fn hybrid_topology(section: &mut Cursor) -> Option<Vec<String>> {
    let mut lines = vec!["hybrid cpu system:".to_owned()];
    lines.extend(section.list(|pmu| Some(format!("{} cpu list : {}", text(pmu)?, text(pmu)?)))?);
    Some(lines)
}

fn siblings(section: &mut Cursor, kind: &str) -> Option<Vec<String>> {
    section.list(|list| Some(format!("sibling {kind:7} : {}", text(list)?)))
}

fn cpu_topology(header: &Header, section: &mut Cursor) -> Option<Vec<String>> {
    let mut lines = siblings(section, "sockets")?;
    lines.extend(siblings(section, "threads")?);

    // The section grew over the years, so an older one ends before the cores or before the dies.
    let (cpu_count, _) = header.features.cpu_counts()?;
    let mut cores_and_sockets = Vec::new();
    while cores_and_sockets.len() < cpu_count as usize
        && let Some(core) = section.i32()
        && let Some(socket) = section.i32()
    {
        cores_and_sockets.push((core, socket));
    }
    lines.extend(siblings(section, "dies").unwrap_or_default());

    for (cpu, (core, socket)) in cores_and_sockets.into_iter().enumerate() {
        let die = match section.i32() {
            Some(die) => format!("Die ID {die}, "),
            None => String::new(),
        };
        lines.push(format!(
            "CPU {cpu}: Core ID {core}, {die}Socket ID {socket}"
        ));
    }
    Some(lines)
}

fn numa_node(section: &mut Cursor) -> Option<[String; 2]> {
    let node = section.u32()?;
    let total = section.u64()?;
    let free = section.u64()?;
    let cpus = text(section)?;
    Some([
        format!("node{node} meminfo  : total = {total} kB, free = {free} kB"),
        format!("node{node} cpu list : {cpus}"),
    ])
}

fn caches(section: &mut Cursor) -> Option<Vec<String>> {
    let _version = section.u32()?;
    let mut lines = vec!["CPU cache info:".to_owned()];
    lines.extend(section.list(cache)?);
    Some(lines)
}

fn cache(section: &mut Cursor) -> Option<String> {
    let level = section.u32()?;
    let _line_size_sets_and_ways = section.bytes(12)?;
    let kind = text(section)?;
    let size = text(section)?;
    let cpus = text(section)?;
    Some(format!(" L{level} {kind:15} {size:>8} [{cpus}]"))
}

fn memory_topology(section: &mut Cursor) -> Option<String> {
    let _version = section.u64()?;
    let block_size = section.u64()?;
    let nodes = section.u64()?;
    Some(format!(
        "memory nodes (nr {nodes}, block size {block_size:#x})"
    ))
}
