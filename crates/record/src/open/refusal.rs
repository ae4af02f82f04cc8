//! Turns the kernel's one-word answer into the cause and the remedy.

use perfdata::attr::{TYPE_BREAKPOINT, TYPE_TRACEPOINT};
use perfdata::{AttrFlags, SampleType};
use rustix::io::Errno;
use sys::sysfs::{Pmu, Sysfs};
use sys::tracefs::Tracefs;
use sys::{process, procfs};

use super::{Place, Purpose};
use crate::Error;
use crate::event::{Event, Grouping};

/// The cause and the remedy, if `perf_event_paranoid` is above `needed` and applies to this process.
pub(super) fn paranoid_limit(needed: i64) -> Option<(String, String)> {
    let level = procfs::kernel_setting("perf_event_paranoid")?;
    (level > needed && !process::may_monitor_everything()).then(|| {
        (
            format!("kernel.perf_event_paranoid is {level}"),
            format!(
                "as root run `sysctl kernel.perf_event_paranoid={needed}`, or give ferf CAP_PERFMON"
            ),
        )
    })
}

pub(super) fn explain(event: &Event, place: Place, errno: Errno, purpose: Purpose) -> Error {
    let verb = if purpose == Purpose::Sampling {
        "sample"
    } else {
        "count"
    };
    let say = |reason: &str| {
        format!(
            "cannot {verb} {}: {reason}",
            event.name.trim_end_matches(":P")
        )
    };
    let setting = |name: &str| {
        format!(
            "kernel.{name}, which is {}",
            procfs::kernel_setting(name).unwrap_or(0)
        )
    };
    let attr = &event.attr;
    match errno {
        Errno::ACCESS | Errno::PERM => Error::Forbidden(say(&why_forbidden(event, place))),
        Errno::NOSYS => Error::Forbidden(say(
            "perf_event_open does not exist here; the kernel lacks CONFIG_PERF_EVENTS, or a sandbox hides the call",
        )),
        Errno::SRCH => Error::Failed(say("the target has ended")),
        Errno::MFILE => Error::Failed(say(&format!(
            "it takes a descriptor for each event, CPU and thread, and the limit on open files is {}; \
             raise it (`ulimit -Hn`), or watch fewer",
            process::open_files_limit().unwrap_or(u64::MAX)
        ))),
        Errno::OVERFLOW => Error::Failed(say(&format!(
            "a call chain of {} frames is above {}; ask for fewer, or raise that with sysctl",
            attr.sample_max_stack,
            setting("perf_event_max_stack")
        ))),
        Errno::BUSY => Error::Failed(say("another program has exclusive use of its PMU")),
        Errno::NOSPC if attr.kind == TYPE_BREAKPOINT => {
            Error::Failed(say("all hardware breakpoints are in use"))
        }
        Errno::TOOBIG => Error::Unsupported(say("this kernel is too old for one of its settings")),
        _ if super::means_unsupported(errno) => {
            Error::Unsupported(say(&why_unsupported(event, place, errno)))
        }
        _ => Error::Io {
            what: say("perf_event_open failed"),
            cause: errno.into(),
        },
    }
}

pub(super) fn explain_filter(event: &Event, filter: &str, cause: std::io::Error) -> Error {
    let format = event
        .tracepoint
        .as_ref()
        .and_then(|name| Tracefs::find().ok()?.format(name).ok());
    let fields = format
        .and_then(|text| tracefmt::Format::parse(&text).ok())
        .map(|format| format.fields);
    let names: Vec<String> = fields
        .into_iter()
        .flatten()
        .map(|field| field.name.to_string())
        .collect();
    let what = format!(
        "the kernel refused the filter `{filter}` for {}, whose fields are {}",
        event.name,
        names.join(", ")
    );
    Error::Io { what, cause }
}

pub(super) fn explain_cgroup(name: &str) -> Error {
    let control = procfs::cgroup_mount()
        .unwrap_or_default()
        .join("cgroup.subtree_control");
    Error::Failed(format!(
        "the cgroup `{name}` has no perf_event controller; version 2 turns that on with the first other one, \
         so as root run `echo +pids > {}`",
        control.display()
    ))
}

fn why_forbidden(event: &Event, place: Place) -> String {
    let attr = &event.attr;
    let in_kernel = !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
    let needs = [
        (
            attr.kind == TYPE_TRACEPOINT && attr.sample_type.contains(SampleType::RAW),
            -1,
            "a tracepoint's fields",
        ),
        (place.thread.is_none(), 0, "whole CPUs"),
        (
            in_kernel
                && (event.wishes.exact_levels
                    || attr.flags.contains(AttrFlags::EXCLUDE_USER)
                    || !super::is_generic(event)),
            1,
            "the kernel",
        ),
        (
            attr.sample_type.contains(SampleType::PHYS_ADDR),
            1,
            "physical addresses",
        ),
    ];
    let me = rustix::process::geteuid().as_raw();
    let owner = place.thread.and_then(|thread| procfs::status(thread.tid));
    if let Some(status) = owner
        .as_ref()
        .filter(|status| status.uid != me && !process::may_monitor_everything())
    {
        return format!(
            "process {} belongs to user {}; run ferf as that user or as root",
            status.pid, status.uid
        );
    }
    let limits = needs
        .into_iter()
        .filter(|need| need.0)
        .map(|(_, level, what)| (level, what));
    for (level, what) in limits.chain([(2, "even their own programs")]) {
        if let Some((cause, remedy)) = paranoid_limit(level) {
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
        "permission is denied (kernel.perf_event_paranoid is {paranoid}); the process may be undumpable, or a security \
         module, kernel lockdown or a user namespace is in the way; run ferf as the machine's own root"
    )
}

fn why_unsupported(event: &Event, place: Place, errno: Errno) -> String {
    let attr = &event.attr;
    let needs_core = matches!(
        attr.kind,
        perfdata::attr::TYPE_HARDWARE | perfdata::attr::TYPE_HW_CACHE | perfdata::attr::TYPE_RAW
    );
    let reason = if attr.sample_type.contains(SampleType::BRANCH_STACK) {
        "this CPU or this event keeps no branch records of that kind, which -b, -j and `--call-graph lbr` need; \
         for call chains use `--call-graph fp` or `dwarf`"
    } else if needs_core && !Sysfs::local().pmus().iter().any(Pmu::is_core) {
        "this machine has no hardware counters, as is usual in a virtual machine; try `-e cpu-clock`"
    } else if errno == Errno::NOENT {
        "this CPU or kernel lacks the event; `ferf list` shows what there is"
    } else if attr.precise_ip > 0 && !event.wishes.most_precise {
        "the hardware is not that precise; use fewer `p`, or `:P` for the most that it can do"
    } else if event.grouping == Grouping::Member {
        "it does not fit into its group; make the group smaller, or add `:W`"
    } else if attr.kind == TYPE_BREAKPOINT {
        "the hardware has no breakpoint of that length, alignment or access"
    } else if errno == Errno::OPNOTSUPP || !super::is_generic(event) && place.thread.is_none() {
        "its PMU cannot sample in this way; `ferf stat` may be able to count it"
    } else if !super::is_generic(event) {
        "its PMU refuses these settings; it may count only whole CPUs (-a), or not sample at all (`ferf stat`)"
    } else {
        "the kernel refuses these settings; -vv shows them"
    };
    reason.into()
}
