//! `ferf doctor --self-test`

use std::io::{self, Write};

use base::text::counted;
use record::self_test::{Check, Verdict};
use record::{Target, Tasks};
use serde_json::{Value, json};

use super::{Arguments, VERSION};
use crate::exit::Outcome;
use crate::flags::TargetFlags;
use crate::flags::sampling::SamplingFlags;

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<Outcome> {
    let one_thread = Target {
        tasks: Tasks::Threads(Vec::new()),
        cpus: None,
    };
    let sampling = SamplingFlags::default().sampling(&TargetFlags::default(), &one_thread);
    let checks = record::self_test::run(&sampling)?;
    let cpu = sys::machine::cpu_id(0);

    let mut out = io::stdout().lock();
    if arguments.json {
        let checks: Value = checks.iter().map(as_json).collect();
        let report = json!({ "version": VERSION, "cpu": cpu, "checks": checks });
        writeln!(out, "{report:#}")?;
    } else {
        let cpu = cpu.as_deref().unwrap_or("an unknown CPU");
        let cpu = base::text::printable(cpu.as_bytes());
        writeln!(out, "A loop of known length on {cpu}\n")?;
        let width = checks
            .iter()
            .map(|check| check.event.len())
            .max()
            .unwrap_or(0);
        for Check {
            event,
            verdict,
            finding,
        } in &checks
        {
            writeln!(out, "  {:<10}{event:<width$}  {finding}", word(*verdict))?;
        }
        writeln!(out, "\n{}", conclusion(&checks))?;
    }

    if count(&checks, Verdict::Wrong) > 0 {
        return Ok(Outcome::Status(1));
    }
    Ok(Outcome::Complete)
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Right => "ok",
        Verdict::Wrong => "wrong",
        Verdict::Untested => "untested",
    }
}

fn as_json(check: &Check) -> Value {
    json!({ "event": check.event, "verdict": word(check.verdict), "finding": check.finding })
}

fn count(checks: &[Check], verdict: Verdict) -> u64 {
    checks
        .iter()
        .filter(|check| check.verdict == verdict)
        .count() as u64
}

fn conclusion(checks: &[Check]) -> String {
    let wrong = count(checks, Verdict::Wrong);
    let is_hardware = |check: &&Check| !check.event.starts_with("cpu-clock");
    let mut hardware = checks.iter().filter(is_hardware);
    if wrong > 0 {
        format!(
            "{} failed. Do not trust those events here. A hypervisor may be the cause; if `perf \
             stat` counts them rightly, it is a bug in ferf, so please report this output.",
            counted(wrong, "check")
        )
    } else if hardware.all(|check| check.verdict == Verdict::Untested) {
        "No hardware counter could be tested, as is usual in a virtual machine.".into()
    } else {
        "The counters that could be tested are right.".into()
    }
}
