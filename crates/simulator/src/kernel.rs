//! What Linux checks for every event, in its order. The names in comments are those of functions in
//! kernel/events/core.c.

use perfdata::attr::{
    TYPE_BREAKPOINT, TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW, TYPE_SOFTWARE, TYPE_TRACEPOINT,
};
use perfdata::{AttrFlags, BranchSampleType, EventAttr, ReadFormat, SampleType};
use rustix::io::{Errno, Result};

use crate::description::{Driver, Machine, Pmu};
use crate::drivers;
use crate::request::Request;

type Version = (u32, u32);
type Uses = fn(&EventAttr) -> bool;

/// The size of the attribute, and the kernel from which it is known.
const SIZES: [(usize, Version); 4] = [(120, (5, 5)), (128, (5, 13)), (136, (6, 3)), (144, (6, 19))];

const FLAGS: [(AttrFlags, Version); 7] = [
    (AttrFlags::KSYMBOL, (5, 1)),
    (AttrFlags::BPF_EVENT, (5, 1)),
    (AttrFlags::AUX_OUTPUT, (5, 4)),
    (AttrFlags::CGROUP, (5, 7)),
    (AttrFlags::TEXT_POKE, (5, 9)),
    (AttrFlags::BUILD_ID, (5, 12)),
    (AttrFlags::REMOVE_ON_EXEC, (5, 13)),
];

const FIELDS: [(SampleType, Version); 5] = [
    (SampleType::AUX, (5, 5)),
    (SampleType::CGROUP, (5, 7)),
    (SampleType::DATA_PAGE_SIZE, (5, 11)),
    (SampleType::CODE_PAGE_SIZE, (5, 11)),
    (SampleType::WEIGHT_STRUCT, (5, 12)),
];

const OTHERS: [(Uses, Version); 2] = [
    (|attr| attr.read_format.contains(ReadFormat::LOST), (6, 0)),
    (
        |attr| attr.branch_sample_type.contains(BranchSampleType::HW_INDEX),
        (5, 7),
    ),
];

/// `perf_event_open`. `group` is the leader and its members so far; `others` is every open event.
/// Fills in the PMU that takes the event.
pub fn open(
    machine: &Machine,
    request: &mut Request,
    group: &[Request],
    others: &[Request],
) -> Result<()> {
    copy_attr(machine, &request.attr)?;
    check_permission(machine, request)?;

    let pmu = find_pmu(machine, request, group)?;
    request.pmu = pmu.map(|pmu| pmu.sysfs.kind);
    if let Some(pmu) = pmu {
        if request.task.is_some() && !drivers::follows_tasks(machine, pmu) {
            return Err(Errno::INVAL);
        }
        if request.samples() && pmu.driver == Driver::Uncore {
            return Err(Errno::INVAL);
        }
    }
    // find_get_context
    if request.task.is_none() {
        machine.allows(0)?;
    }
    if request.cpu.is_some_and(|cpu| !machine.online.contains(cpu)) {
        return Err(Errno::NODEV);
    }
    check_group(request, group)?;

    // exclusive_event_installable
    let competes = |other: &Request| {
        other.pmu == request.pmu
            && other.task == request.task
            && (other.cpu == request.cpu || other.cpu.is_none() || request.cpu.is_none())
    };
    if pmu.is_some_and(|pmu| pmu.driver.traces()) && others.iter().any(competes) {
        return Err(Errno::BUSY);
    }
    Ok(())
}

/// `perf_copy_attr`
fn copy_attr(machine: &Machine, attr: &EventAttr) -> Result<()> {
    let lacks = |since: Version| machine.version < since;
    for (size, since) in SIZES {
        if attr.size() >= size && lacks(since) {
            return Err(Errno::TOOBIG);
        }
    }
    let is_too_new = FLAGS
        .iter()
        .any(|&(flag, since)| attr.flags.contains(flag) && lacks(since))
        || FIELDS
            .iter()
            .any(|&(field, since)| attr.sample_type.contains(field) && lacks(since))
        || OTHERS
            .iter()
            .any(|&(uses, since)| uses(attr) && lacks(since));
    if is_too_new {
        return Err(Errno::INVAL);
    }
    Ok(())
}

fn check_permission(machine: &Machine, request: &Request) -> Result<()> {
    // Debian's addition.
    if machine.paranoid > 2 && !machine.is_administrator() {
        return Err(Errno::ACCESS);
    }
    let has_kernel_chains =
        request.wants(SampleType::CALLCHAIN) && !request.has(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL);
    let shows_kernel_indirectly = has_kernel_chains || request.has(AttrFlags::TEXT_POKE);
    if !request.has(AttrFlags::EXCLUDE_KERNEL)
        || request.wants(SampleType::PHYS_ADDR)
        || shows_kernel_indirectly && machine.version >= (6, 12)
    {
        machine.allows(1)?;
    }
    if request.has(AttrFlags::NAMESPACES) && !machine.may_monitor() {
        return Err(Errno::ACCESS);
    }
    Ok(())
}

/// `perf_init_event`. `None` for the PMUs that the real kernel has too.
fn find_pmu<'a>(
    machine: &'a Machine,
    request: &mut Request,
    group: &[Request],
) -> Result<Option<&'a Pmu>> {
    let kind = request.attr.kind;
    if matches!(kind, TYPE_SOFTWARE | TYPE_TRACEPOINT | TYPE_BREAKPOINT) {
        return Ok(None);
    }
    let with_type = |kind| machine.pmus.iter().find(|pmu| pmu.sysfs.kind == kind);
    let is_generic = matches!(kind, TYPE_HARDWARE | TYPE_HW_CACHE);

    let named = (request.attr.config >> 32) as u32;
    if is_generic && named != 0 && machine.version >= (5, 13) {
        request.attr.config &= u64::from(u32::MAX);
        if let Some(pmu) = with_type(named) {
            if named != TYPE_RAW && !drivers::has_extended_types(machine, pmu) {
                return Err(Errno::NOENT);
            }
            return drivers::init(machine, pmu, request, group).map(|()| Some(pmu));
        }
    }

    // A driver may refuse an event with ENOENT after it has readdressed it to another PMU.
    let first = with_type(if is_generic { TYPE_RAW } else { kind });
    if let Some(pmu) = first {
        match drivers::init(machine, pmu, request, group) {
            Err(Errno::NOENT) if request.attr.kind != pmu.sysfs.kind => {}
            answer => return answer.map(|()| Some(pmu)),
        }
    }
    for pmu in &machine.pmus {
        match drivers::init(machine, pmu, request, group) {
            Err(Errno::NOENT) => {}
            answer => return answer.map(|()| Some(pmu)),
        }
    }
    Err(Errno::NOENT)
}

fn check_group(request: &Request, group: &[Request]) -> Result<()> {
    let Some(leader) = group.first() else {
        return Ok(());
    };
    let spans_pmus = request.pmu.is_some()
        && group
            .iter()
            .any(|other| other.pmu.is_some() && other.pmu != request.pmu);
    let inherits_otherwise =
        request.task.is_some() && leader.has(AttrFlags::INHERIT) != request.has(AttrFlags::INHERIT);
    if spans_pmus
        || inherits_otherwise
        || leader.cpu != request.cpu
        || leader.task != request.task
        || request.has(AttrFlags::PINNED | AttrFlags::EXCLUSIVE)
    {
        return Err(Errno::INVAL);
    }
    Ok(())
}
