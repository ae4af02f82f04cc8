//! Turns the kernel's one-word answer into the cause and the remedy.

use perfdata::attr::{TYPE_BREAKPOINT, TYPE_TRACEPOINT};
use perfdata::{AttrFlags, EventAttr, SampleType};
use rustix::io::Errno;
use sys::sysfs::{Pmu, Sysfs};
use sys::tracefs::Tracefs;
use sys::{process, procfs};

use super::{Place, Purpose};
use crate::Error;
use crate::event::{Event, Grouping};

/// What lifts `perf_event_paranoid` on this kernel.
pub struct Exemption {
    pub capability: &'static str,
    /// Whether this process has the capability.
    pub is_held: bool,
}

impl Exemption {
    pub fn here() -> Exemption {
        // Debian's kernels have a level 3, at which CAP_PERFMON is not enough. Before 5.8 there is
        // no such capability.
        let is_debians_level = procfs::kernel_setting("perf_event_paranoid") > Some(2);
        if is_debians_level || sys::machine::kernel_version().is_some_and(|it| it < (5, 8)) {
            return Exemption {
                capability: "CAP_SYS_ADMIN",
                is_held: process::is_administrator(),
            };
        }
        Exemption {
            capability: "CAP_PERFMON",
            is_held: process::may_monitor_everything(),
        }
    }
}

/// Whether this process may do what takes a `perf_event_paranoid` of at most `needed`.
pub(crate) fn paranoid_allows(needed: i64) -> bool {
    Exemption::here().is_held
        || procfs::kernel_setting("perf_event_paranoid").is_some_and(|level| level <= needed)
}

/// `perf_event_paranoid`, where it stands in this process's way.
pub(super) struct ParanoidLimit {
    pub cause: String,
    pub remedy: String,
}

impl ParanoidLimit {
    /// `None` if the setting is at most `needed`, or does not apply to this process.
    pub fn above(needed: i64) -> Option<ParanoidLimit> {
        let level = procfs::kernel_setting("perf_event_paranoid")?;
        let Exemption {
            capability,
            is_held,
        } = Exemption::here();
        if level <= needed || is_held {
            return None;
        }

        let sysctl = format!("run `sysctl kernel.perf_event_paranoid={needed}`");
        let remedy = if process::is_in_user_namespace() {
            format!("as root outside this user namespace, whose own root does not count, {sysctl}")
        } else {
            format!("as root {sysctl}, or give ferf {capability}")
        };
        Some(ParanoidLimit {
            cause: format!("kernel.perf_event_paranoid is {level}"),
            remedy,
        })
    }
}

pub(super) fn explain(event: &Event, place: Place, errno: Errno, purpose: Purpose) -> Error {
    let verb = match purpose {
        Purpose::Sampling => "sample",
        Purpose::Counting => "count",
    };
    let what = format!("cannot {verb} {}", event.name.trim_end_matches(":P"));
    if let Some(reason) = forbidden(event, place, errno) {
        return Error::Forbidden(format!("{what}: {reason}"));
    }
    if errno == Errno::INVAL
        && let Some(feature) = too_new(&event.attr)
    {
        return Error::Unsupported(format!("{what}: this kernel cannot record {feature}"));
    }
    match errno {
        Errno::SRCH => Error::Failed(format!("{what}: the target has ended")),
        Errno::MFILE => Error::Failed(format!(
            "{what}: it takes a descriptor for each event, CPU and thread, and the limit on open \
             files is {}; raise it (`ulimit -Hn`), or watch fewer",
            process::open_files_limit().unwrap_or(u64::MAX)
        )),
        Errno::OVERFLOW => Error::Failed(format!(
            "{what}: a call chain of {} frames is above kernel.perf_event_max_stack, which is {}; \
             ask for fewer, or raise that with sysctl",
            event.attr.sample_max_stack,
            procfs::kernel_setting("perf_event_max_stack").unwrap_or(0)
        )),
        Errno::BUSY => Error::Failed(format!(
            "{what}: another program has exclusive use of its PMU"
        )),
        Errno::NOSPC if event.attr.kind == TYPE_BREAKPOINT => {
            Error::Failed(format!("{what}: all hardware breakpoints are in use"))
        }
        Errno::TOOBIG => Error::Unsupported(format!(
            "{what}: this kernel is too old for one of its settings"
        )),
        _ if super::means_unsupported(errno) => {
            Error::Unsupported(format!("{what}: {}", why_unsupported(event, place, errno)))
        }
        _ => Error::Io {
            what: format!("{what}: perf_event_open failed"),
            cause: errno.into(),
        },
    }
}

/// What the event asks for that the kernel does not know.
fn too_new(attr: &EventAttr) -> Option<&'static str> {
    const FLAGS: [(AttrFlags, &str); 2] = [
        (AttrFlags::CGROUP, "cgroups, which needs Linux 5.7"),
        (
            AttrFlags::TEXT_POKE,
            "its own patches, which needs Linux 5.9",
        ),
    ];
    const FIELDS: [(SampleType, &str); 3] = [
        (SampleType::CGROUP, "cgroups, which needs Linux 5.7"),
        (
            SampleType::DATA_PAGE_SIZE,
            "page sizes, which needs Linux 5.11",
        ),
        (
            SampleType::CODE_PAGE_SIZE,
            "page sizes, which needs Linux 5.11",
        ),
    ];
    for (flag, feature) in FLAGS {
        if attr.flags.contains(flag) && !super::kernel_knows(|attr| attr.flags |= flag) {
            return Some(feature);
        }
    }
    for (field, feature) in FIELDS {
        if attr.sample_type.contains(field) && !super::kernel_knows(|attr| attr.sample_type = field)
        {
            return Some(feature);
        }
    }
    None
}

/// The cause and the remedy, if `errno` is a matter of permission.
pub(super) fn forbidden(event: &Event, place: Place, errno: Errno) -> Option<String> {
    match errno {
        Errno::ACCESS | Errno::PERM => Some(why_forbidden(event, place)),
        Errno::NOSYS => Some(
            "perf_event_open does not exist here; the kernel lacks CONFIG_PERF_EVENTS, or a \
             sandbox hides the call"
                .into(),
        ),
        _ => None,
    }
}

pub(super) fn explain_filter(event: &Event, filter: &str, cause: std::io::Error) -> Error {
    if event.trace.is_some() {
        let what = format!(
            "the kernel refused the filter `{filter}` for {}; Intel PT takes only `filter` and \
             `tracestop`, and CoreSight either `filter` or else `start` and `stop`",
            event.name
        );
        return Error::Io { what, cause };
    }
    let what = format!(
        "the kernel refused the filter `{filter}` for {}, whose fields are {}",
        event.name,
        field_names(event).unwrap_or_default().join(", ")
    );
    Error::Io { what, cause }
}

fn field_names(event: &Event) -> Option<Vec<String>> {
    let text = Tracefs::find()
        .ok()?
        .format(event.tracepoint.as_ref()?)
        .ok()?;
    let fields = tracefmt::Format::parse(&text).ok()?.fields;
    Some(fields.iter().map(|field| field.name.to_string()).collect())
}

pub(super) fn explain_cgroup(name: &str) -> Error {
    let control = procfs::cgroup_mount()
        .unwrap_or_default()
        .join("cgroup.subtree_control");
    Error::Failed(format!(
        "the cgroup `{name}` has no perf_event controller; version 2 turns that on with the \
         first other one, so as root run `echo +pids > {}`",
        control.display()
    ))
}

/// Something to watch, and the highest `perf_event_paranoid` at which an ordinary user may.
struct Privilege {
    what: &'static str,
    level: i64,
}

/// The strictest first.
fn privileges_needed(event: &Event, place: Place) -> Vec<Privilege> {
    let attr = &event.attr;
    let cannot_leave_kernel_out = event.settings.exact_levels
        || attr.flags.contains(AttrFlags::EXCLUDE_USER)
        || !super::tells_levels_apart(event);

    let mut needed = Vec::new();
    if attr.kind == TYPE_TRACEPOINT && attr.sample_type.contains(SampleType::RAW) {
        needed.push(Privilege {
            what: "a tracepoint's fields",
            level: -1,
        });
    }
    if place.thread.is_none() {
        needed.push(Privilege {
            what: "whole CPUs",
            level: 0,
        });
    }
    if !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) && cannot_leave_kernel_out {
        needed.push(Privilege {
            what: "the kernel",
            level: 1,
        });
    }
    let has_physical_time = event
        .trace
        .as_ref()
        .is_some_and(|it| it.term(attr, "pct_enable") != 0);
    if attr.sample_type.contains(SampleType::PHYS_ADDR) || has_physical_time {
        needed.push(Privilege {
            what: "physical addresses",
            level: 1,
        });
    }
    needed.push(Privilege {
        what: "even their own programs",
        level: 2,
    });
    needed
}

fn why_forbidden(event: &Event, place: Place) -> String {
    if let Some(thread) = place.thread
        && let Some(owner) = procfs::status(thread.tid)
        && owner.uid != rustix::process::geteuid().as_raw()
        && !process::may_monitor_everything()
    {
        return format!(
            "process {} belongs to user {}; run ferf as that user or as root",
            owner.pid, owner.uid
        );
    }
    if event.attr.flags.contains(AttrFlags::NAMESPACES) {
        let Exemption {
            capability,
            is_held,
        } = Exemption::here();
        if !is_held {
            return format!("--namespaces needs {capability}; run ferf as root, or leave it out");
        }
    }
    for Privilege { what, level } in privileges_needed(event, place) {
        if let Some(ParanoidLimit { cause, remedy }) = ParanoidLimit::above(level) {
            return format!("{cause}, which keeps ordinary users from watching {what}; {remedy}");
        }
    }
    if process::has_seccomp_filter() {
        return "a seccomp filter forbids perf_event_open, as in most containers; \
                start the container with `--cap-add PERFMON`"
            .into();
    }
    let paranoid = procfs::kernel_setting("perf_event_paranoid").unwrap_or(2);
    format!(
        "permission is denied (kernel.perf_event_paranoid is {paranoid}); the process may be \
         undumpable, or a security module, kernel lockdown or a user namespace is in the way; run \
         ferf as the machine's own root"
    )
}

fn why_unsupported(event: &Event, place: Place, errno: Errno) -> &'static str {
    let attr = &event.attr;
    let needs_core = matches!(
        attr.kind,
        perfdata::attr::TYPE_HARDWARE | perfdata::attr::TYPE_HW_CACHE | perfdata::attr::TYPE_RAW
    );
    if attr.sample_type.contains(SampleType::BRANCH_STACK) {
        "this CPU or this event keeps no branch records of that kind, which -b, -j and \
         `--call-graph lbr` need; for call chains use `--call-graph fp` or `dwarf`"
    } else if needs_core && !Sysfs::local().pmus().iter().any(Pmu::is_core) {
        "this machine has no hardware counters, as is usual in a virtual machine; try \
         `-e cpu-clock`"
    } else if attr.precise_ip > 0 && has_ibs() {
        "AMD samples precisely through IBS, which takes only cycles, at most `pp`, and no `u` or \
         `k`; before Linux 6.2 it also needs -a. `:P` gets the most that is possible"
    } else if errno == Errno::NOENT {
        "this CPU or kernel lacks the event; `ferf list` shows what there is"
    } else if attr.precise_ip > 0 && !event.settings.most_precise {
        "the hardware is not that precise; use fewer `p`, or `:P` for the most that it can do"
    } else if is_topdown_fraction(attr) {
        "top-down events cannot be sampled themselves; count them with `ferf stat`, or read them \
         in another event's samples with `{slots,cycles,topdown-retiring}:S`"
    } else if event.grouping == Grouping::Member {
        "it does not fit into its group; make the group smaller, or add `:W`"
    } else if attr.kind == TYPE_BREAKPOINT {
        "the hardware has no breakpoint of that length, alignment or access"
    } else if errno == Errno::OPNOTSUPP
        || !super::tells_levels_apart(event) && place.thread.is_none()
    {
        "its PMU cannot sample in this way; `ferf stat` may be able to count it"
    } else if !super::tells_levels_apart(event) {
        "its PMU refuses these settings; it may count only whole CPUs (-a), or not sample at all \
         (`ferf stat`)"
    } else {
        "the kernel refuses these settings; -vv shows them"
    }
}

fn has_ibs() -> bool {
    Sysfs::local().pmus().iter().any(|pmu| pmu.name == "ibs_op")
}

fn is_topdown_fraction(attr: &EventAttr) -> bool {
    let has_slots = |pmu: &Pmu| pmu.kind == attr.kind && pmu.alias("slots").is_some();
    attr.sample_period != 0
        && attr.config & 0xf8ff == 0x8000
        && Sysfs::local().pmus().iter().any(has_slots)
}
