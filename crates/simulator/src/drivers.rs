//! What each PMU's driver accepts. A comment names the function of Linux 6.12 that has the rule.

use std::path::Path;

use perfdata::attr::{TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW};
use perfdata::event_name::HARDWARE;
use perfdata::{AttrFlags, SampleType};
use rustix::io::{Errno, Result};

use crate::counts::{counters_needed, is_topdown_metric};
use crate::description::{Driver, Machine, Pmu, hex};
use crate::request::Request;

/// `PERF_PMU_CAP_EXTENDED_HW_TYPE`
pub fn has_extended_types(machine: &Machine, pmu: &Pmu) -> bool {
    match pmu.driver {
        Driver::Intel => pmu.sysfs.core_cpus.is_some(),
        Driver::Arm | Driver::Apple => machine.version >= (6, 6),
        _ => false,
    }
}

/// Not for `perf_invalid_context`.
pub fn follows_tasks(machine: &Machine, pmu: &Pmu) -> bool {
    match pmu.driver {
        Driver::Uncore => false,
        Driver::Ibs => machine.version >= (6, 2),
        _ => true,
    }
}

/// `event_init`. ENOENT passes the event on to the next PMU.
pub fn init(machine: &Machine, pmu: &Pmu, event: &mut Request, group: &[Request]) -> Result<()> {
    let kind = event.attr.kind;
    let takes_generic_events = pmu.sysfs.is_core() || pmu.driver == Driver::S390Sampling;
    let is_addressed = match kind {
        TYPE_HARDWARE | TYPE_HW_CACHE => takes_generic_events,
        TYPE_RAW if pmu.driver != Driver::Intel => takes_generic_events,
        _ => kind == pmu.sysfs.kind,
    };
    if !is_addressed || !pmu.runs_on(event.cpu) {
        return Err(Errno::NOENT);
    }

    match pmu.driver {
        Driver::Intel => intel(machine, pmu, event, group)?,
        Driver::Amd => amd(machine, pmu, event)?,
        Driver::Ibs => ibs(pmu, event, group)?,
        Driver::Arm | Driver::Apple => arm(pmu, event)?,
        Driver::Power => power(pmu, event)?,
        Driver::S390Counters => s390_counters(pmu, event)?,
        Driver::S390Sampling => s390_sampling(event)?,
        Driver::Uncore => refuse_if(event.excludes_anything(), Errno::INVAL)?,
        Driver::IntelPt => intel_pt(pmu, event)?,
        Driver::CoreSight => {}
        Driver::Spe => spe(machine, pmu, event)?,
    }
    // No simulated machine keeps branch records.
    refuse_if(event.wants(SampleType::BRANCH_STACK), Errno::OPNOTSUPP)?;

    // validate_group
    let members = group.iter().filter(|member| member.is_on(pmu));
    let needed = counters_needed(pmu, members.chain([&*event]), false);
    refuse_if(needed > pmu.counters, Errno::INVAL)
}

fn refuse_if(condition: bool, errno: Errno) -> Result<()> {
    if condition { Err(errno) } else { Ok(()) }
}

fn is_beyond_the_generic_events(event: &Request) -> bool {
    event.attr.kind == TYPE_HARDWARE && event.attr.config >= HARDWARE.len() as u64
}

/// `x86_pmu_hw_config`
fn x86(pmu: &Pmu, event: &Request) -> Result<()> {
    let precision = u64::from(event.attr.precise_ip);
    refuse_if(precision > pmu.capability("max_precise"), Errno::OPNOTSUPP)?;
    refuse_if(precision > 0 && !event.samples(), Errno::INVAL)?;
    refuse_if(is_beyond_the_generic_events(event), Errno::INVAL)?;
    refuse_if(pmu.code_of(&event.attr).is_none(), Errno::NOENT)
}

/// `intel_pmu_hw_config`
fn intel(machine: &Machine, pmu: &Pmu, event: &Request, group: &[Request]) -> Result<()> {
    const SLOTS: u64 = 0x0400;
    const MEM_LOADS: u64 = 0x01cd;
    const MEM_LOADS_AUX: u64 = 0x8203;
    const ANY_THREAD: u64 = 1 << 21;
    /// Edge, any, inv, cmask, and the two for transactions.
    const EVENT_FLAGS: u64 = 0x3_ffa4_0000;
    let code = |event: &Request| event.attr.config & 0xffff;

    x86(pmu, event)?;
    let attr = &event.attr;
    if matches!(attr.kind, TYPE_HARDWARE | TYPE_HW_CACHE) {
        return Ok(());
    }

    let is_metric = is_topdown_metric(pmu, attr.config);
    if is_metric || pmu.has_event("slots") && code(event) == SLOTS {
        let is_filtered = attr.config1 != 0 || attr.config2 != 0 || attr.config & EVENT_FLAGS != 0;
        refuse_if(is_filtered, Errno::INVAL)?;
    }
    if is_metric {
        let leader = group.first().ok_or(Errno::INVAL)?;
        let samples = event.samples() || leader.samples();
        refuse_if(samples || code(leader) != SLOTS, Errno::INVAL)?;
    }

    if pmu.has_event("mem-loads-aux")
        && code(event) == MEM_LOADS
        && event.wants(SampleType::DATA_SRC)
    {
        let has_aux = group.iter().any(|other| code(other) == MEM_LOADS_AUX);
        refuse_if(!has_aux, Errno::NODATA)?;
    }
    if attr.config & ANY_THREAD != 0 {
        machine.allows(0)?;
    }
    Ok(())
}

/// `amd_pmu_hw_config` and `forward_event_to_ibs`
fn amd(machine: &Machine, pmu: &Pmu, event: &mut Request) -> Result<()> {
    const COUNT_OPERATIONS: u64 = 1 << 19;
    let ibs = machine.pmus.iter().find(|pmu| pmu.sysfs.name == "ibs_op");
    let (Some(ibs), 1..) = (ibs, event.attr.precise_ip) else {
        return x86(pmu, event);
    };
    refuse_if(event.attr.precise_ip > 2, Errno::OPNOTSUPP)?;
    event.attr.config = match (event.attr.kind, event.attr.config) {
        (TYPE_HARDWARE, 0) | (TYPE_RAW, 0x76) => 0,
        (TYPE_RAW, 0xc1) => COUNT_OPERATIONS,
        _ => return Err(Errno::NOENT),
    };
    event.attr.kind = ibs.sysfs.kind;
    Err(Errno::NOENT)
}

/// `perf_ibs_init`, and `PERF_PMU_CAP_NO_EXCLUDE`
fn ibs(pmu: &Pmu, event: &Request, group: &[Request]) -> Result<()> {
    const MAX_COUNT: u64 = 0xffff;
    refuse_if(event.wants(SampleType::BRANCH_STACK), Errno::OPNOTSUPP)?;
    refuse_if(group.iter().any(|other| other.is_on(pmu)), Errno::INVAL)?;
    let has_own_period = event.attr.config & MAX_COUNT != 0;
    refuse_if(event.samples() == has_own_period, Errno::INVAL)?;
    refuse_if(event.excludes_anything(), Errno::INVAL)
}

/// `armpmu_event_init`, `armv8pmu_set_event_filter` and `m1_pmu_set_event_filter`
fn arm(pmu: &Pmu, event: &Request) -> Result<()> {
    refuse_if(event.wants(SampleType::BRANCH_STACK), Errno::OPNOTSUPP)?;
    refuse_if(is_beyond_the_generic_events(event), Errno::INVAL)?;
    refuse_if(pmu.code_of(&event.attr).is_none(), Errno::NOENT)?;
    if pmu.driver == Driver::Apple {
        return refuse_if(!event.has(AttrFlags::EXCLUDE_GUEST), Errno::OPNOTSUPP);
    }
    refuse_if(event.has(AttrFlags::EXCLUDE_IDLE), Errno::OPNOTSUPP)
}

/// `power_pmu_event_init`
fn power(pmu: &Pmu, event: &Request) -> Result<()> {
    refuse_if(pmu.code_of(&event.attr).is_none(), Errno::OPNOTSUPP)
}

/// `cpumf_pmu_event_init`
fn s390_counters(pmu: &Pmu, event: &Request) -> Result<()> {
    refuse_if(event.samples(), Errno::NOENT)?;
    match event.attr.kind {
        TYPE_HW_CACHE => Err(Errno::NOENT),
        TYPE_HARDWARE => {
            let is_kernel_only =
                event.has(AttrFlags::EXCLUDE_USER) && !event.has(AttrFlags::EXCLUDE_KERNEL);
            let is_known = event.attr.config <= 6;
            refuse_if(is_kernel_only || !is_known, Errno::OPNOTSUPP)?;
            refuse_if(pmu.code_of(&event.attr).is_none(), Errno::NOENT)
        }
        _ => {
            let levels =
                AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
            refuse_if(event.has(levels), Errno::OPNOTSUPP)
        }
    }
}

/// `cpumsf_pmu_event_init`
fn s390_sampling(event: &Request) -> Result<()> {
    const BASIC_SAMPLES: u64 = 0xb0000;
    let unavailable = SampleType::BRANCH_STACK | SampleType::CALLCHAIN;
    refuse_if(event.wants(unavailable), Errno::OPNOTSUPP)?;
    match (event.attr.kind, event.attr.config) {
        (TYPE_HARDWARE, 0) if event.samples() => Ok(()),
        (TYPE_RAW, BASIC_SAMPLES) => Ok(()),
        _ => Err(Errno::NOENT),
    }
}

/// `pt_event_valid`
fn intel_pt(pmu: &Pmu, event: &Request) -> Result<()> {
    const PASS_THROUGH: u64 = 1;
    const BRANCH: u64 = 1 << 13;
    /// The bits that each capability allows.
    const NEEDS: [(&str, u64); 6] = [
        ("psb_cyc", 0x0f78_0002),
        ("mtc", 0x3_c200),
        ("power_event_trace", 1 << 4),
        ("ptwrite", 1 << 12 | 1 << 5),
        ("event_trace", 1 << 31),
        ("tnt_disable", 1 << 55),
    ];
    /// The lowest bit of a number whose valid values a capability lists.
    const CHOICES: [(&str, u32); 3] = [
        ("mtc_periods", 14),
        ("cycle_thresholds", 19),
        ("psb_periods", 24),
    ];

    let config = event.attr.config;
    for (capability, bits) in NEEDS {
        refuse_if(
            config & bits != 0 && pmu.capability(capability) == 0,
            Errno::INVAL,
        )?;
    }
    for (capability, shift) in CHOICES {
        let choice = config >> shift & 0xf;
        let is_listed = pmu.capability(capability) >> choice & 1 == 1;
        refuse_if(choice != 0 && !is_listed, Errno::INVAL)?;
    }
    refuse_if(config & (PASS_THROUGH | BRANCH) == BRANCH, Errno::INVAL)
}

/// `arm_spe_pmu_event_init`
fn spe(machine: &Machine, pmu: &Pmu, event: &Request) -> Result<()> {
    const PHYSICAL_ADDRESSES_AND_TIME: u64 = 0b110;
    let cpus = &pmu.sysfs.uncore_cpus;
    if let (Some(cpu), Some(own)) = (event.cpu, cpus) {
        refuse_if(!own.contains(cpu), Errno::NOENT)?;
    }
    refuse_if(event.has(AttrFlags::EXCLUDE_IDLE), Errno::OPNOTSUPP)?;
    refuse_if(event.has(AttrFlags::FREQ), Errno::INVAL)?;
    if event.attr.config & PHYSICAL_ADDRESSES_AND_TIME != 0 {
        machine.allows(1)?;
    }
    Ok(())
}

/// `perf_event_parse_addr_filter`, `pt_event_addr_filters_validate` and `etm_addr_filters_validate`
pub fn check_address_filters(pmu: &Pmu, event: &Request, text: &str) -> Result<()> {
    let words: Vec<&str> = text.split([' ', ',']).filter(|it| !it.is_empty()).collect();
    let (filters, []) = words.as_chunks::<2>() else {
        return Err(Errno::INVAL);
    };
    let mut ranges = 0;
    for [action, place] in filters {
        let (numbers, file) = place.split_once('@').unwrap_or((place, ""));
        let is_range = numbers.contains('/');
        let are_numbers = numbers.split('/').all(|it| hex(it).is_some());
        let is_known = matches!(
            (*action, is_range),
            ("filter", true) | ("start" | "stop", _)
        );
        refuse_if(!are_numbers || !is_known, Errno::INVAL)?;
        refuse_if(!file.is_empty() && event.task.is_none(), Errno::OPNOTSUPP)?;
        refuse_if(!file.is_empty() && !Path::new(file).is_file(), Errno::NOENT)?;

        let is_possible = match pmu.driver {
            Driver::IntelPt => is_range && *action != "start",
            Driver::CoreSight => is_range == (*action == "filter"),
            _ => return Err(Errno::INVAL),
        };
        refuse_if(!is_possible, Errno::OPNOTSUPP)?;
        ranges += usize::from(is_range);
    }
    refuse_if(ranges != 0 && ranges != filters.len(), Errno::OPNOTSUPP)
}
