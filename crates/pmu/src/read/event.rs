//! One event in Intel's format, which perf's has taken over and added to.

use std::fmt::Write;

use super::{Entry, Problem};
use crate::table::{Event, parse_counters, split_scale_unit};

/// Fields that become a term each, unless they are zero.
const TERMS: [(&str, &str); 13] = [
    ("AnyThread", "any"),
    ("CounterMask", "cmask"),
    ("EdgeDetect", "edge"),
    ("Invert", "inv"),
    ("Equal", "eq"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("NodeType", "type"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
];

/// `None` for an event that cannot be written as terms.
pub(super) fn read(entry: Entry, topic: &str) -> Result<Option<Event>, Problem> {
    let name = entry.required("EventName")?.to_lowercase();
    // These have PMUs of their own, whose events the kernel names.
    if entry.text("CounterType").as_deref() == Some("FREERUN") {
        return Ok(None);
    }
    let counter = entry.text("Counter").unwrap_or_default();
    let pmu = pmu_name(entry, &counter);
    let terms = match architectural_terms(&name) {
        Some(terms) if entry.number("EventCode")?.unwrap_or(0) == 0 => terms.to_owned(),
        _ if pmu.is_some() && counter.eq_ignore_ascii_case("fixed") => "event=0xff".to_owned(),
        _ => match terms(entry)? {
            Some(terms) => terms,
            None => return Ok(None),
        },
    };

    let scale_unit = entry.text("ScaleUnit");
    let scale_unit = scale_unit.as_deref().map(split_scale_unit);
    let long_description = entry.text("PublicDescription").unwrap_or_default();
    let description = entry.text("BriefDescription");
    let description =
        description.unwrap_or_else(|| super::short_and_long(long_description.clone()).0);
    Ok(Some(Event {
        name,
        terms,
        pmu,
        period: entry
            .number("SampleAfterValue")?
            .filter(|&period| period > 0),
        counters: parse_counters(&counter),
        unit: scale_unit.map_or("", |(_, unit)| unit).into(),
        scale: scale_unit.map(|(scale, _)| scale),
        topic: topic.into(),
        description: description.trim_end_matches('.').into(),
        long_description,
        is_deprecated: entry.number("Deprecated")? == Some(1),
    }))
}

/// The tables give these the number of a fixed counter. The kernel wants that of the general event,
/// and picks the counter itself.
fn architectural_terms(name: &str) -> Option<&'static str> {
    match name {
        "inst_retired.any" => Some("event=0xc0"),
        "cpu_clk_unhalted.thread" | "cpu_clk_unhalted.core" => Some("event=0x3c"),
        "cpu_clk_unhalted.thread_any" => Some("event=0x3c,any=0x1"),
        "cpu_clk_unhalted.ref" => Some("event=0x0,umask=0x3"),
        _ => None,
    }
}

fn terms(entry: Entry) -> Result<Option<String>, Problem> {
    let number = |key| entry.number(key).map(|number| number.unwrap_or(0));
    let mut terms = if let Some(config) = entry.number("ConfigCode")? {
        format!("config={config:#x}")
    } else if let Some(id) = entry.number("EventidCode")? {
        format!("eventid={id:#x}")
    } else if entry
        .text("EventCode")
        .or_else(|| entry.text("UMask"))
        .is_some()
    {
        format!("event={:#x}", number("EventCode")? | number("ExtSel")? << 8)
    } else {
        return Err(entry.invalid("EventCode"));
    };

    let mut umask = number("UMask")?;
    // Where there are masks for ports, the extension only repeats them.
    if number("PortMask")? | number("FCMask")? == 0 {
        umask |= number("UMaskExt")? << 8;
    }
    if umask != 0 {
        _ = write!(terms, ",umask={umask:#x}");
    }
    for (field, term) in TERMS {
        let value = number(field)?;
        if value != 0 {
            _ = write!(terms, ",{term}={value:#x}");
        }
    }

    let register = match number("MSRIndex")? {
        0 => None,
        0x1a6 | 0x1a7 | 0x3e0..=0x3e3 => Some("offcore_rsp"),
        0x3f6 => Some("ldlat"),
        0x3f7 => Some("frontend"),
        _ => return Ok(None),
    };
    if let Some(term) = register {
        _ = write!(terms, ",{term}={:#x}", number("MSRValue")?);
    }
    match entry.text("Filter").as_deref() {
        Some("Filter1") if number("FILTER_VALUE")? != 0 => {
            _ = write!(terms, ",config1={:#x}", number("FILTER_VALUE")? << 32);
        }
        Some(more) if more.contains('=') => _ = write!(terms, ",{more}"),
        _ => {}
    }
    Ok(Some(terms))
}

/// The kernel's name for a table's `Unit`. `None` for the core.
fn pmu_name(entry: Entry, counter: &str) -> Option<String> {
    let unit = entry.text("Unit")?.to_lowercase();
    let name = match unit.as_str() {
        "cpu" | "core" | "default_core" | "cpu-m-cf" => return None,
        "cbo" => "uncore_cbox",
        "hac_cbo" => "uncore_hac_cbox",
        "sbo" => "uncore_sbox",
        "qpi ll" => "uncore_qpi",
        "upi ll" => "uncore_upi",
        "imph-u" => "uncore_arb",
        "ncu" if counter.eq_ignore_ascii_case("fixed") => "uncore_clock",
        "imc_dclk" => "uncore_imc",
        "l3pmc" => "amd_l3",
        "dfpmc" => "amd_df",
        "umcpmc" => "amd_umc",
        "cpu_core" | "cpu_atom" | "cpu_lowpower" | "arm_cmn" | "ali_drw" => &unit,
        _ if unit.starts_with("uncore_") => &unit,
        _ => return Some(format!("uncore_{unit}")),
    };
    Some(name.into())
}
