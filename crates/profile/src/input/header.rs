//! A recording's header, in the terms of the crates that do not know perf.data.

use perfdata::{AttrFlags, BpfFunction, Event, Header, features};
use symbols::{KernelCode, Recorded};
use tracefmt::{Tracepoints, TracingData};

const CLOCK_MONOTONIC: i32 = 1;

/// What a header says of its machine.
pub fn recorded(header: &Header) -> Recorded {
    let sections = &header.features;
    Recorded {
        arch: sections.arch(),
        release: sections.string(features::OSRELEASE).map(Into::into),
        cpu_id: sections.string(features::CPUID).map(Into::into),
        embedded: sections.get(features::FERF).map(Into::into),
        kernel_code: sections.bpf_functions().iter().map(bpf_code).collect(),
        monotonic_clock: header.events.iter().any(uses_monotonic_clock),
        is_user_only: header.events.iter().all(leaves_the_kernel_out),
        ..Recorded::default()
    }
}

/// The formats of a recording's tracepoints, where it has any.
pub fn tracepoints(header: &Header) -> Result<Option<Tracepoints>, tracefmt::Error> {
    let Some(section) = header.features.get(features::TRACING_DATA) else {
        return Ok(None);
    };
    let data = TracingData::parse(section)?;
    Ok(Some(Tracepoints::new(&data)))
}

fn bpf_code(function: &BpfFunction) -> KernelCode {
    let tag: String = function
        .tag
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    KernelCode {
        start: function.start,
        name: format!("bpf_prog_{tag}").into(),
        bytes: function.code.into(),
    }
}

fn uses_monotonic_clock(event: &Event) -> bool {
    event.attr.flags.contains(AttrFlags::USE_CLOCKID) && event.attr.clockid == CLOCK_MONOTONIC
}

fn leaves_the_kernel_out(event: &Event) -> bool {
    event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL)
        && !event
            .attr
            .branch_sample_type
            .contains(perfdata::BranchSampleType::KERNEL)
}
