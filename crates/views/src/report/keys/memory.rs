//! The sort keys of loads and stores.

use std::io::Write;

use perfdata::memory::{DataSource, Latencies};
use perfdata::{Header, SampleType, memory_layout};
use profile::{Resolver, Visit};

use super::{Content, Key};
use crate::memory::place;
use crate::report::labels::SampleWriter;
use crate::sample_text::{self, page_size};

/// Their names are tried after those of all other columns.
pub(in crate::report) static KEYS: &[Key] = &[
    Key::of_sample("mem", "Memory access", |_, _, _| {
        source(sample_text::level_name)
    })
    .requires(has_sources)
    .fixed_width(|_| 39),
    Key::of_sample("snoop", "Snoop", |_, _, _| source(sample_text::snoop))
        .requires(has_sources)
        .fixed_width(|_| 12),
    Key::of_sample("tlb", "TLB access", |_, _, _| source(sample_text::tlb))
        .requires(has_sources)
        .fixed_width(|_| 22),
    Key::of_sample("locked", "Locked", |_, _, _| source(sample_text::lock)).requires(has_sources),
    Key::of_sample("blocked", "Blocked", |_, _, _| {
        source(sample_text::blocked_by)
    })
    .requires(has_sources)
    .fixed_width(|_| 10),
    Key::of_sample("op", "Mem Op", |_, _, _| source(sample_text::operation)).requires(has_sources),
    Key::of_sample("local_weight", "Local Weight", |_, _, _| {
        latency(|it| it.access)
    })
    .alias("weight"),
    Key::of_sample("local_ins_lat", "Local INSTR Latency", |_, _, _| {
        latency(|it| it.instruction.into())
    })
    .alias("ins_lat"),
    Key::of_sample(
        "local_p_stage_cyc",
        "Local Pipeline Stage Cycle",
        |_, _, _| latency(|it| it.pipeline.into()),
    )
    .alias("p_stage_cyc"),
    Key::of_sample("local_retire_lat", "Local Retire Latency", |_, _, _| {
        latency(|it| it.pipeline.into())
    })
    .alias("retire_lat"),
    of_data(Key::of_sample("symbol_daddr", "Data Symbol", |_, _, _| {
        Box::new(data_symbol)
    })),
    of_data(Key::of_sample("variable", "Variable", |_, _, _| {
        Box::new(variable)
    })),
    of_data(Key::of_sample("dcacheline", "Data Cacheline", |_, _, _| {
        Box::new(cache_line)
    })),
    Key::of_sample("dso_daddr", "Data Object", |_, _, _| Box::new(data_object))
        .requires(has_addresses),
    super::ADDRESS.renamed("symbol_iaddr", "Code Symbol"),
    Key::of_sample("phys_daddr", "Data Physical Address", |_, _, _| {
        Box::new(physical_address)
    })
    .requires(|it| {
        has(
            it,
            SampleType::PHYS_ADDR,
            "physical addresses; record with --phys-data",
        )
    }),
    Key::of_sample("data_page_size", "Data Page Size", |_, _, _| {
        Box::new(|visit, _, out| out.extend(page_size(visit.sample.data_page_size).bytes()))
    })
    .requires(|it| {
        has(
            it,
            SampleType::DATA_PAGE_SIZE,
            "page sizes; record with --data-page-size",
        )
    }),
    Key::of_sample("code_page_size", "Code Page Size", |_, _, _| {
        Box::new(|visit, _, out| out.extend(page_size(visit.sample.code_page_size).bytes()))
    })
    .requires(|it| {
        has(
            it,
            SampleType::CODE_PAGE_SIZE,
            "page sizes; record with --code-page-size",
        )
    }),
];

const fn of_data(key: Key) -> Key {
    key.requires(has_addresses).holds(Content::Text)
}

fn has(header: &Header, field: SampleType, what: &'static str) -> Result<(), &'static str> {
    if !header.events.any_samples(field) {
        return Err(what);
    }
    Ok(())
}

fn has_sources(header: &Header) -> Result<(), &'static str> {
    has(
        header,
        SampleType::DATA_SRC,
        "the sources of loads; record with `ferf mem record`",
    )
}

fn has_addresses(header: &Header) -> Result<(), &'static str> {
    has(
        header,
        SampleType::ADDR,
        "data addresses; record with `ferf mem record`, or with -d",
    )
}

fn source(text: fn(DataSource) -> String) -> SampleWriter {
    Box::new(move |visit, _, out| out.extend(text(DataSource(visit.sample.data_source)).bytes()))
}

fn latency(part: fn(Latencies) -> u64) -> SampleWriter {
    Box::new(move |visit, resolver, out| {
        let attr = &resolver.session.header.events[visit.event].attr;
        _ = write!(out, "{}", part(Latencies::of(visit.sample, attr)));
    })
}

fn data_symbol(visit: &Visit, resolver: &mut Resolver, out: &mut Vec<u8>) {
    let address = visit.sample.addr;
    place::write_symbol(out, resolver.session, &resolver.data(address), address);
}

fn cache_line(visit: &Visit, resolver: &mut Resolver, out: &mut Vec<u8>) {
    let address = visit.sample.addr;
    let into_line = address % memory_layout::cache_line_size(&resolver.session.header.features);
    // All of a line has to have one name, whichever of its variables was touched.
    let start = address - into_line;
    place::write_symbol(out, resolver.session, &resolver.data(start), start);
}

/// Memory without a variable goes by its map.
fn variable(visit: &Visit, resolver: &mut Resolver, out: &mut Vec<u8>) {
    let data = resolver.data(visit.sample.addr);
    let start = out.len();
    place::write_field(out, resolver.session, &data);
    if out.len() == start {
        let name = place::object_name(&data);
        if name.starts_with(b"[") {
            out.extend_from_slice(name);
        } else {
            out.extend([b"[", name, b"]"].concat());
        }
    }
}

fn data_object(visit: &Visit, resolver: &mut Resolver, out: &mut Vec<u8>) {
    out.extend_from_slice(place::object_name(&resolver.data(visit.sample.addr)));
}

fn physical_address(visit: &Visit, _: &mut Resolver, out: &mut Vec<u8>) {
    let sample = visit.sample;
    _ = write!(
        out,
        "[{}] {:#018x}",
        sample.mode.letter(),
        sample.physical_addr
    );
}
