//! Runs a loop whose instructions and branches are known on this machine's counters, and checks
//! what they say.

use std::num::NonZero;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::Duration;

use base::Endian;
use counts::Value;
use perfdata::sample::SamplePlan;
use perfdata::{RecordKind, Records, SampleType};
use sys::known_work::{BRANCHES_PER_ROUND, INSTRUCTIONS_PER_ROUND, count_down};
use sys::sysfs::Sysfs;

use crate::counting::count_here;
use crate::event::{Catalog, Cpus, Event};
use crate::sampling::{RecordSink, Sampler, Sampling};
use crate::{Error, Result, Target, Tasks};

const ROUNDS: u64 = 100_000_000;
/// The loop is sampled for this much CPU time.
const SAMPLED_TIME: Duration = Duration::from_millis(200);
/// In bytes. It allows for a late interrupt.
const LOOP_SIZE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    Wrong,
    /// The machine lacks the event, or it got no counter.
    Untested,
}

#[derive(Clone, Debug)]
pub struct Check {
    /// The event's name.
    pub event: String,
    pub verdict: Verdict,
    /// What was seen, and what should have been.
    pub finding: String,
}

/// What each event may count in the loop.
fn expectations() -> [(&'static str, RangeInclusive<u64>); 4] {
    let within_a_percent = |count: u64| count - count / 100..=count + count / 100;
    [
        (
            "instructions:u",
            within_a_percent(ROUNDS * INSTRUCTIONS_PER_ROUND),
        ),
        ("branches:u", within_a_percent(ROUNDS * BRANCHES_PER_ROUND)),
        ("branch-misses:u", 0..=ROUNDS / 100),
        // The widest cores take two rounds in a cycle, and the simplest several cycles for one.
        ("cycles:u", ROUNDS / 4..=ROUNDS * 10),
    ]
}

/// Checks each core type that this process may run on. `sampling` is how `record` samples.
pub fn run(sampling: &Sampling) -> Result<Vec<Check>> {
    if count_down(NonZero::<usize>::MIN).is_none() {
        return Err(Error::Unsupported(
            "the self-test has a known loop only for x86-64 and arm64".into(),
        ));
    }
    let catalog = Catalog::local();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    let mut checks = Vec::new();
    for cycles in catalog.parse("cycles")? {
        let cpus = match &cycles.cpus {
            Cpus::Only(cpus) => cpus.clone(),
            Cpus::Any | Cpus::Whole(_) => Sysfs::local().online_cpus(),
        };
        let mut usable = cpus.iter().map(|cpu| cpu as usize);
        let Some(cpu) =
            usable.find(|&cpu| cpu < rustix::thread::CpuSet::MAX_CPU && allowed.is_set(cpu))
        else {
            checks.push(Check {
                event: cycles.name,
                verdict: Verdict::Untested,
                finding: format!("this process may not run on CPU {cpus}"),
            });
            continue;
        };

        let mut only = rustix::thread::CpuSet::new();
        only.set(cpu);
        _ = rustix::thread::sched_setaffinity(None, &only);
        let found = check_core_type(&catalog, &cycles.cpus, sampling);
        _ = rustix::thread::sched_setaffinity(None, &allowed);
        checks.extend(found?);
    }
    Ok(checks)
}

fn check_core_type(catalog: &Catalog, cpus: &Cpus, sampling: &Sampling) -> Result<Vec<Check>> {
    let events = |name| -> Result<Vec<Event>> {
        let mut events = catalog.parse(name)?;
        events.retain(|event| event.cpus == *cpus);
        Ok(events)
    };
    let mut checks = Vec::new();
    // One at a time, so that none is an estimate.
    for (name, expected) in expectations() {
        checks.push(check_count(events(name)?, expected)?);
    }
    checks.push(check_samples(events("cycles:uP")?, sampling)?);
    Ok(checks)
}

fn run_loop(rounds: u64) -> u64 {
    let rounds = NonZero::new(rounds as usize).unwrap_or(NonZero::<usize>::MIN);
    count_down(rounds).unwrap_or(0) as u64
}

fn check_count(events: Vec<Event>, expected: RangeInclusive<u64>) -> Result<Check> {
    let table = count_here(events, || _ = run_loop(ROUNDS))?;
    let (verdict, finding) = match table.rows.first().map(|row| row.value) {
        Some(Value::Counted(count)) => {
            let count = count as u64;
            let verdict = if expected.contains(&count) {
                Verdict::Right
            } else {
                Verdict::Wrong
            };
            let (least, most) = expected.into_inner();
            (
                verdict,
                format!("counted {count}, where {least} to {most} is right"),
            )
        }
        Some(Value::NotCounted) => (Verdict::Untested, "it never got a counter".into()),
        Some(Value::NotSupported) | None => (Verdict::Untested, "this machine lacks it".into()),
    };
    Ok(Check {
        event: table.events[0].name.clone(),
        verdict,
        finding,
    })
}

fn check_samples(events: Vec<Event>, sampling: &Sampling) -> Result<Check> {
    let this_thread = Target {
        tasks: Tasks::Threads(vec![rustix::thread::gettid().as_raw_pid()]),
        cpus: None,
    };
    let no_unwinder = |_| Err(Error::Unsupported("the self-test unwinds no stacks".into()));
    let mut sampler = Sampler::open(
        events,
        sampling,
        &this_thread,
        &no_unwinder,
        &mut Vec::new(),
    )?;

    sampler.enable()?;
    let started = thread_time();
    let mut start = 0;
    while thread_time() - started < SAMPLED_TIME {
        start = run_loop(ROUNDS / 20);
    }
    let mut kept = Kept::default();
    sampler.finish(&mut kept)?;

    let event = &sampler.events()[0];
    let plan = SamplePlan::new(&event.attr, SampleType::IP);
    let addresses: Vec<u64> = Records::new(&kept.0, Endian::NATIVE)
        .filter(|(_, record)| record.kind == RecordKind::SAMPLE)
        .filter_map(|(_, record)| Some(plan.decode(&record)?.ip))
        .collect();
    let all = addresses.len();
    let is_in_loop = |address: &&u64| address.wrapping_sub(start) < LOOP_SIZE;
    let inside = addresses.iter().filter(is_in_loop).count();
    Ok(Check {
        event: event.name.to_string(),
        verdict: if all >= 10 && inside >= all * 9 / 10 {
            Verdict::Right
        } else {
            Verdict::Wrong
        },
        finding: format!(
            "{inside} of {all} samples are in the loop, where 90% of 10 or more is right"
        ),
    })
}

fn thread_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::try_from(time).unwrap_or_default()
}

#[derive(Default)]
struct Kept(Vec<u8>);

impl RecordSink for Kept {
    fn begin_round(&mut self, _: &Sampler) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Break(()))
    }

    fn records(&mut self, run: &[u8]) -> Result<()> {
        self.0.extend_from_slice(run);
        Ok(())
    }

    fn end_round(&mut self, _: &mut Sampler) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Break(()))
    }
}
