//! What limits sampling and names on this machine. Where a setting and a trial could disagree, the
//! trial counts.

use std::io::{self, Write};
use std::sync::Arc;

use base::Endian;
use base::text::{counted, printable};
use perfdata::{AttrFlags, EventAttr, attr};
use record::event::{Catalog, Family};
use serde_json::{Value, json};
use symbols::cache::Cache;
use symbols::kernel::Running;
use symbols::{Fault, LocalHost, Need, Options, Refusal, Source};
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

    fn as_json(&self) -> Value {
        json!({
            "topic": self.topic,
            "state": self.state,
            "limit": self.remedy.is_some(),
            "remedy": self.remedy,
        })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mark = if self.remedy.is_some() { "limit" } else { "ok" };
        writeln!(
            out,
            "  {mark:<7}{:<20}{}",
            self.topic,
            printable(self.state.as_bytes())
        )?;
        if let Some(remedy) = &self.remedy {
            writeln!(out, "{:29}fix: {}", "", printable(remedy.as_bytes()))?;
        }
        Ok(())
    }
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<Outcome> {
    let options = arguments.symbols.options();
    let running = Running::new(Arc::new(LocalHost), options.clone());
    let sampling = sampling();
    let mut names = vec![kallsyms(&running)];
    names.extend(kernel_image(&running, arguments.verbose > 0));
    names.extend([kcore(&running), cache(&options), debuginfod(&options)]);
    let id = running.build_id().map(|id| id.to_string());

    let mut out = io::stdout().lock();
    if arguments.json {
        let report = json!({
            "version": VERSION,
            "release": running.release(),
            "build_id": id,
            "sampling": sampling.iter().map(Finding::as_json).collect::<Value>(),
            "names": names.iter().map(Finding::as_json).collect::<Value>(),
        });
        writeln!(out, "{report:#}")?;
        return Ok(Outcome::Complete);
    }

    let release = running.release().unwrap_or("of an unknown release");
    writeln!(
        out,
        "Linux {release}, build id {}",
        id.as_deref().unwrap_or("unknown")
    )?;
    for (heading, findings) in [("Sampling", sampling), ("Names", names)] {
        writeln!(out, "\n{heading}")?;
        for finding in findings {
            finding.write(&mut out)?;
        }
    }
    Ok(Outcome::Complete)
}

fn setting(name: &str) -> String {
    match kernel_setting(name) {
        Some(value) => format!("kernel.{name} is {value}"),
        None => format!("kernel.{name} is absent"),
    }
}

const USER_ONLY: AttrFlags = AttrFlags::EXCLUDE_KERNEL.union(AttrFlags::EXCLUDE_HV);

/// Opens an event on this thread, and closes it without ever having enabled it.
fn try_event(kind: u32, flags: AttrFlags) -> io::Result<()> {
    let event = EventAttr {
        kind,
        flags: flags | AttrFlags::DISABLED,
        sample_period: 1_000_000,
        ..EventAttr::default()
    };
    let encoded = event.encode(event.size(), Endian::NATIVE);
    EventFd::open(&encoded, Subject::ThisThread, None, None).map(drop)
}

fn lower_paranoid_to(level: i64) -> String {
    format!("run as root, or `sysctl kernel.perf_event_paranoid={level}`")
}

fn sampling() -> Vec<Finding> {
    let paranoid = kernel_setting("perf_event_paranoid");
    let record::Exemption {
        capability,
        is_held: privileged,
    } = record::Exemption::here();
    let mut why = setting("perf_event_paranoid");
    if privileged {
        why += &format!(", and this process has {capability}");
    }

    if let Err(error) = try_event(attr::TYPE_SOFTWARE, USER_ONLY) {
        let remedy = match paranoid {
            None => "use a kernel with CONFIG_PERF_EVENTS".into(),
            Some(3..) if !privileged => {
                format!("{}, or give ferf {capability}", lower_paranoid_to(2))
            }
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

    let kernel = match try_event(attr::TYPE_SOFTWARE, AttrFlags::empty()) {
        Ok(()) => Finding::fine("the kernel", "allowed"),
        Err(_) => Finding::limit(
            "the kernel",
            format!("refused: {why}"),
            lower_paranoid_to(1),
        ),
    };
    let all_cpus = if privileged || matches!(paranoid, Some(..=0)) {
        Finding::fine("all CPUs (-a)", "allowed")
    } else {
        Finding::limit(
            "all CPUs (-a)",
            format!("refused: {why}"),
            lower_paranoid_to(0),
        )
    };
    vec![
        Finding::fine("own programs", format!("allowed: {why}")),
        kernel,
        all_cpus,
        hardware_counters(),
        tracepoints(),
        rate(),
        Finding::fine("call chains", setting("perf_event_max_stack")),
        ring_buffers(),
    ]
}

fn hardware_counters() -> Finding {
    let topic = "hardware counters";
    let hardware = Catalog::local().list(Family::Hardware);
    if hardware.is_ok_and(|events| !events.is_empty()) {
        let mut pmus = sys::sysfs::Sysfs::local().pmus();
        pmus.retain(|pmu| pmu.is_core());
        let names: Vec<String> = pmus
            .iter()
            .map(|pmu| match &pmu.core_cpus {
                Some(cpus) => format!("{} on CPU {cpus}", pmu.name),
                None => pmu.name.clone(),
            })
            .collect();
        let state = format!("present: {}; `--self-test` checks them", names.join(", "));
        return Finding::fine(topic, state);
    }
    Finding::limit(
        topic,
        "none: `cycles` falls back to a clock, which misses code that runs with interrupts off",
        "in a virtual machine, turn on its virtual PMU",
    )
}

fn tracepoints() -> Finding {
    match sys::tracefs::Tracefs::find() {
        Ok(_) => Finding::fine("tracepoints", "tracefs is readable"),
        Err(error) => {
            let remedy = "run as root, with tracefs at /sys/kernel/tracing";
            Finding::limit("tracepoints", error.to_string(), remedy)
        }
    }
}

fn rate() -> Finding {
    let state = setting("perf_event_max_sample_rate");
    if let Some(..4000) = kernel_setting("perf_event_max_sample_rate") {
        let state = format!("{state}, below the default of -F 4000");
        return Finding::limit("rate", state, "raise it with sysctl");
    }
    Finding::fine("rate", state)
}

fn ring_buffers() -> Finding {
    let locked = match sys::process::locked_memory_limit() {
        Some(bytes) => format!("{} KiB", bytes >> 10),
        None => "unlimited".into(),
    };
    let state = format!(
        "{}, and `ulimit -l` {locked}",
        setting("perf_event_mlock_kb")
    );
    Finding::fine("ring buffers", state)
}

fn kallsyms(running: &Running) -> Finding {
    let (path, list) = running.kallsyms();
    let path = path.display();
    let restrict = setting("kptr_restrict");
    match list {
        Ok(list) => {
            let count = counted(list.core.table().len() as u64, "symbol");
            Finding::fine("kallsyms", format!("{path} has {count}; {restrict}"))
        }
        Err(refusal) => {
            let usual = "mount /proc, and use a kernel with CONFIG_KALLSYMS";
            let remedy = refusal.remedy.as_deref().unwrap_or(usual);
            Finding::limit(
                "kallsyms",
                format!("{path}: {}; {restrict}", refusal.reason),
                remedy,
            )
        }
    }
}

/// The image that is used, then those whose refusal may be a surprise.
fn kernel_image(running: &Running, verbose: bool) -> Vec<Finding> {
    let topic = "kernel image";
    let remedy = "install the kernel's debug package, or pass -k with its vmlinux";
    let (found, trail) = running.vmlinux(true);
    let mut findings = Vec::new();

    if let Some((path, elf)) = &found
        && let Some(used) = trail.of(Need::Names).find(|it| it.path == *path)
    {
        findings.push(if elf.has_dwarf() {
            Finding::fine(topic, used.title() + " has names, code and lines")
        } else {
            Finding::limit(
                topic,
                used.title() + " has names and code, but no source lines",
                remedy,
            )
        });
    } else {
        let state = "no vmlinux or boot image of this build, for code and source lines";
        findings.push(Finding::limit(topic, state, remedy));
    }

    for candidate in trail.of(Need::Names) {
        let Some(refusal) = candidate.refusal() else {
            continue;
        };
        let would_have_helped = found.is_none() || candidate.source == Source::Vmlinux;
        if verbose || (refusal.fault != Fault::Missing && would_have_helped) {
            findings.push(Finding::fine("  not used", candidate.to_string()));
        }
    }
    findings
}

fn kcore(running: &Running) -> Finding {
    let Err(Refusal { reason, .. }) = running.check_kcore() else {
        return Finding::fine("kcore", "/proc/kcore is readable");
    };
    Finding::limit(
        "kcore",
        format!("/proc/kcore: {reason}; kernel code is shown as built, not as patched"),
        "run as root, on a kernel with CONFIG_PROC_KCORE and without lockdown",
    )
}

fn cache(options: &Options) -> Finding {
    let topic = "build-id cache";
    let remedy = "pass --buildid-dir with a directory that you can write to";
    let Some(root) = &options.buildid_dir else {
        return Finding::limit(topic, "none: HOME is not set", remedy);
    };
    let entries = Cache::new(root.clone()).entries();
    let builds = counted(entries.len() as u64, "build");
    let bytes: u64 = entries.iter().map(|entry| entry.usage().bytes).sum();
    let state = format!(
        "{} holds {builds}, {:.1} MiB",
        root.display(),
        bytes as f64 / 1048576.0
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
            remedy,
        ),
    }
}

fn debuginfod(options: &Options) -> Finding {
    match &options.debuginfod {
        Some(debuginfod) => Finding::fine("debuginfod", debuginfod.servers.join(" ")),
        None => Finding::fine("debuginfod", "off: DEBUGINFOD_URLS is not set"),
    }
}
