//! What limits sampling and names on this machine. Where a setting and a trial could disagree, the trial counts.

use std::io::{self, Write};
use std::sync::Arc;

use base::Endian;
use base::text::{counted, printable};
use perfdata::{AttrFlags, EventAttr, attr};
use serde_json::{Value, json};
use symbols::cache::Cache;
use symbols::kernel::Running;
use symbols::{Fault, LocalHost, Need, Options, Source};
use sys::procfs::kernel_setting;
use sys::{EventFd, Subject};

use super::{Arguments, VERSION};
use crate::exit::Outcome;

struct Finding {
    topic: &'static str,
    state: String,
    /// Only for a limit.
    remedy: Option<String>,
}

impl Finding {
    fn fine(topic: &'static str, state: impl Into<String>) -> Finding {
        Finding {
            topic,
            state: state.into(),
            remedy: None,
        }
    }

    fn limit(topic: &'static str, state: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding {
            topic,
            state: state.into(),
            remedy: Some(remedy.into()),
        }
    }
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<Outcome> {
    let options = arguments.symbols.options();
    let running = Running::new(Arc::new(LocalHost), options.clone());
    let parts = [
        ("Sampling", sampling()),
        ("Names", names(&running, &options, arguments.verbose > 0)),
    ];
    let (release, id) = (
        running.release(),
        running.build_id().map(|id| id.to_string()),
    );
    let mut out = io::stdout().lock();
    if arguments.json {
        let as_json = |it: &Finding| json!({"topic": it.topic, "state": it.state, "limit": it.remedy.is_some(), "remedy": it.remedy});
        let [sampling, names] =
            parts.map(|(_, findings)| findings.iter().map(as_json).collect::<Value>());
        let report = json!({"version": VERSION, "release": release, "build_id": id, "sampling": sampling, "names": names});
        writeln!(out, "{report:#}")?;
        return Ok(Outcome::Complete);
    }
    writeln!(
        out,
        "Linux {}, build id {}",
        release.unwrap_or("of an unknown release"),
        id.as_deref().unwrap_or("unknown")
    )?;
    for (heading, findings) in parts {
        writeln!(out, "\n{heading}")?;
        for Finding {
            topic,
            state,
            remedy,
        } in findings
        {
            let mark = if remedy.is_some() { "limit" } else { "ok" };
            writeln!(out, "  {mark:<7}{topic:<20}{}", printable(state.as_bytes()))?;
            remedy.iter().try_for_each(|remedy| {
                writeln!(out, "{:29}fix: {}", "", printable(remedy.as_bytes()))
            })?;
        }
    }
    Ok(Outcome::Complete)
}

fn setting(name: &str) -> String {
    format!(
        "kernel.{name} is {}",
        kernel_setting(name).map_or("absent".into(), |value| value.to_string())
    )
}

/// Opens an event on this thread, and closes it without ever having enabled it.
fn try_event(kind: u32, in_kernel: bool) -> io::Result<()> {
    let outside = AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    let flags = AttrFlags::DISABLED
        | if in_kernel {
            AttrFlags::empty()
        } else {
            outside
        };
    let event = EventAttr {
        kind,
        flags,
        sample_period: 1_000_000,
        ..EventAttr::default()
    };
    EventFd::open(
        &event.encode(event.size(), Endian::NATIVE),
        Subject::ThisThread,
        None,
        None,
    )
    .map(drop)
}

fn sampling() -> Vec<Finding> {
    let paranoid = kernel_setting("perf_event_paranoid");
    let privileged = sys::process::may_monitor_everything();
    let why = setting("perf_event_paranoid")
        + if privileged {
            ", and this process has CAP_PERFMON"
        } else {
            ""
        };
    let allow = |level: i64| format!("run as root, or `sysctl kernel.perf_event_paranoid={level}`");
    if let Err(error) = try_event(attr::TYPE_SOFTWARE, false) {
        let remedy = match paranoid {
            None => "use a kernel with CONFIG_PERF_EVENTS".into(),
            Some(3..) if !privileged => allow(2),
            _ if sys::process::has_seccomp_filter() => {
                "allow perf_event_open in the seccomp filter (docker: --cap-add PERFMON)".into()
            }
            _ => "a security module or a sandbox refuses perf_event_open; allow it there".into(),
        };
        return vec![Finding::limit(
            "own programs",
            format!("refused: {error}; {why}"),
            remedy,
        )];
    }
    let mut findings = vec![Finding::fine("own programs", format!("allowed: {why}"))];
    findings.push(match try_event(attr::TYPE_SOFTWARE, true) {
        Ok(()) => Finding::fine("the kernel", "allowed"),
        Err(_) => Finding::limit("the kernel", format!("refused: {why}"), allow(1)),
    });
    findings.push(
        match privileged || paranoid.is_some_and(|level| level <= 0) {
            true => Finding::fine("all CPUs (-a)", "allowed"),
            false => Finding::limit("all CPUs (-a)", format!("refused: {why}"), allow(0)),
        },
    );
    let has_core_pmu = || {
        sys::sysfs::Sysfs::local()
            .pmus()
            .iter()
            .any(|pmu| pmu.core_cpus.is_some())
    };
    findings.push(match try_event(attr::TYPE_HARDWARE, false).is_ok() || has_core_pmu() {
        true => Finding::fine("hardware counters", "present"),
        false => Finding::limit(
            "hardware counters",
            "none: `cycles` falls back to a clock, which misses code that runs with interrupts off",
            "in a virtual machine, turn on its virtual PMU",
        ),
    });
    findings.push(match sys::tracefs::Tracefs::find() {
        Ok(_) => Finding::fine("tracepoints", "tracefs is readable"),
        Err(error) => Finding::limit(
            "tracepoints",
            error.to_string(),
            "run as root, with tracefs at /sys/kernel/tracing",
        ),
    });
    let rate = setting("perf_event_max_sample_rate");
    findings.push(match kernel_setting("perf_event_max_sample_rate") {
        Some(..4000) => Finding::limit(
            "rate",
            rate + ", below the default of -F 4000",
            "raise it with sysctl",
        ),
        _ => Finding::fine("rate", rate),
    });
    findings.push(Finding::fine(
        "call chains",
        setting("perf_event_max_stack"),
    ));
    let locked = sys::process::locked_memory_limit()
        .map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10));
    findings.push(Finding::fine(
        "ring buffers",
        format!(
            "{}, and `ulimit -l` {locked}",
            setting("perf_event_mlock_kb")
        ),
    ));
    findings
}

fn names(running: &Running, options: &Options, verbose: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (path, list) = running.kallsyms();
    let restrict = setting("kptr_restrict");
    findings.push(match list {
        Ok(list) => {
            let count = counted(list.core.table().len() as u64, "symbol");
            Finding::fine(
                "kallsyms",
                format!("{} has {count}; {restrict}", path.display()),
            )
        }
        Err(refusal) => Finding::limit(
            "kallsyms",
            format!("{}: {}; {restrict}", path.display(), refusal.reason),
            refusal
                .remedy
                .unwrap_or_else(|| "mount /proc, and use a kernel with CONFIG_KALLSYMS".into()),
        ),
    });
    let (found, trail) = running.vmlinux(true);
    let debug_package = "install the kernel's debug package, or pass -k with its vmlinux";
    let title = trail
        .of(Need::Names)
        .find(|it| found.as_ref().is_some_and(|(path, _)| *path == it.path))
        .map(|it| it.title());
    findings.push(match (&found, title) {
        (Some((_, elf)), Some(title)) if elf.has_dwarf() => {
            Finding::fine("kernel image", title + " has names, code and lines")
        }
        (_, Some(title)) => Finding::limit(
            "kernel image",
            title + " has names and code, but no source lines",
            debug_package,
        ),
        _ => Finding::limit(
            "kernel image",
            "no vmlinux or boot image of this build, for code and source lines",
            debug_package,
        ),
    });
    for candidate in trail.of(Need::Names) {
        let is_telling = |fault| {
            verbose
                || (fault != Fault::Missing
                    && (found.is_none() || candidate.source == Source::Vmlinux))
        };
        if candidate
            .refusal()
            .is_some_and(|refusal| is_telling(refusal.fault))
        {
            findings.push(Finding::fine("  not used", candidate.to_string()));
        }
    }
    findings.push(match running.check_kcore() {
        Ok(()) => Finding::fine("kcore", "/proc/kcore is readable"),
        Err(refusal) => Finding::limit(
            "kcore",
            format!(
                "/proc/kcore: {}; kernel code is shown as built, not as patched",
                refusal.reason
            ),
            "run as root, on a kernel with CONFIG_PROC_KCORE and without lockdown",
        ),
    });
    findings.push(cache(options));
    let servers = options
        .debuginfod
        .as_ref()
        .map(|it| it.servers.join(" "))
        .filter(|servers| !servers.is_empty());
    findings.push(Finding::fine(
        "debuginfod",
        servers.unwrap_or_else(|| "off: DEBUGINFOD_URLS is not set".into()),
    ));
    findings
}

fn cache(options: &Options) -> Finding {
    let (topic, elsewhere) = (
        "build-id cache",
        "pass --buildid-dir with a folder that you can write to",
    );
    let Some(root) = &options.buildid_dir else {
        return Finding::limit(topic, "none: HOME is not set", elsewhere);
    };
    let entries = Cache::new(root.clone()).entries();
    let size: u64 = entries.iter().map(|entry| entry.usage().0).sum();
    let state = format!(
        "{} holds {}, {:.1} MiB",
        root.display(),
        counted(entries.len() as u64, "build"),
        size as f64 / 1048576.0
    );
    let existing = root
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(".".as_ref());
    match rustix::fs::access(existing, rustix::fs::Access::WRITE_OK) {
        Ok(()) => Finding::fine(topic, state),
        Err(error) => Finding::limit(
            topic,
            format!("{state}, and cannot be written: {error}"),
            elsewhere,
        ),
    }
}
