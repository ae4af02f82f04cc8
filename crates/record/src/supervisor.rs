//! When a measurement starts, pauses and ends: the workload, signals, `--delay` and `--control`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use base::Diagnostic;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::workload::{Ended, Workload};
use sys::{Signal, Signals};

use crate::delay::{Delay, Switch};
use crate::error::IoContext;
use crate::open::OpenEvent;
use crate::{Control, Result, Target};

/// What `record` and `stat` are asked to watch, and when.
#[derive(Default)]
pub struct Plan {
    /// Empty for none. Where the target is not the workload, the command only sets how long the
    /// measurement lasts.
    pub command: Vec<OsString>,
    pub target: Target,
    pub delay: Delay,
    pub control: Option<Control>,
}

/// What a running measurement has to say.
#[derive(Debug)]
pub enum Notice {
    Diagnostic(Diagnostic),
    /// A line that perf prints too, in perf's words.
    Status(String),
    /// The same, for a line that perf puts in brackets after its own name.
    Progress(String),
}

/// How a measurement ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    /// The signal that ferf got, if that is what ended it.
    pub signal: Option<Signal>,
    /// The workload, if it ended by itself.
    pub workload: Option<Ended>,
}

/// Runs the workload and watches all that can pause or end a measurement. Its user calls `release`
/// once the events are open, then `wait` and `attend` in turn, and `finish`.
pub(crate) struct Supervisor<'a> {
    plan: &'a mut Plan,
    workload: Option<Workload>,
    signals: Signals,
    started: Instant,
    switches: VecDeque<Switch>,
    control_is_ready: bool,
    ending: Option<Ending>,
    /// SIGUSR2 came, and nobody has acted on it.
    pub wants_new_file: bool,
    /// Whether `snapshot` is a command here.
    pub takes_snapshots: bool,
    /// How many of those have come that nobody has acted on.
    pub new_snapshots: usize,
    unanswered_snapshots: usize,
}

impl<'a> Supervisor<'a> {
    /// Makes the workload's process, which waits for `release`. `also` are further signals to
    /// catch.
    pub fn new(
        plan: &'a mut Plan,
        stdout_is_taken: bool,
        also: &[Signal],
    ) -> Result<Supervisor<'a>> {
        let mut workload = None;
        if !plan.command.is_empty() {
            let prepared = Workload::prepare(&plan.command, stdout_is_taken);
            workload = Some(prepared.context(|| "cannot make a process for the command".into())?);
        }

        let mut caught = vec![Signal::INT, Signal::TERM, Signal::HUP, Signal::CHILD];
        caught.extend(also);
        Ok(Supervisor {
            signals: Signals::catch(&caught).context(|| "cannot catch signals".into())?,
            switches: plan.delay.switches().collect(),
            plan,
            workload,
            started: Instant::now(),
            control_is_ready: false,
            ending: None,
            wants_new_file: false,
            takes_snapshots: false,
            new_snapshots: 0,
            unanswered_snapshots: 0,
        })
    }

    pub fn plan(&self) -> &Plan {
        self.plan
    }

    pub fn workload_pid(&self) -> Option<i32> {
        self.workload.as_ref().map(Workload::pid)
    }

    /// Starts the clock of `--delay`, and the command.
    pub fn release(&mut self, tell: &mut dyn FnMut(Notice)) -> Result<()> {
        if !self.plan.delay.starts_enabled() {
            tell(Notice::Status("Events disabled".into()));
        }
        self.started = Instant::now();
        if let Some(workload) = &mut self.workload {
            let released = workload.release();
            released.context(|| format!("cannot run {}", self.plan.command[0].display()))?;
        }
        Ok(())
    }

    /// How long `--delay` kept the events off at the start.
    pub fn time_before_enabled(&self) -> Duration {
        match self.plan.delay.switches().next() {
            Some(first) if first.time <= self.started.elapsed() => first.time,
            _ => Duration::ZERO,
        }
    }

    /// Sleeps for at most `most`, until there is something to attend to or one of `others` is
    /// readable. Returns what `poll` says of each of the others.
    pub fn wait(&mut self, others: &[BorrowedFd], mut most: Duration) -> Vec<PollFlags> {
        if let Some(next) = self.switches.front() {
            most = most.min(next.time.saturating_sub(self.started.elapsed()));
        }
        let mut fds = others.to_vec();
        fds.push(self.signals.as_fd());
        fds.extend(self.plan.control.as_ref().and_then(Control::fd));

        let mut states = wait_for(&fds, most);
        let control_state = states.get(others.len() + 1);
        self.control_is_ready = control_state.is_some_and(|state| !state.is_empty());
        states.truncate(others.len());
        states
    }

    /// Whether the measurement is over once all watched tasks have ended. A workload's events end
    /// just before it does, and its status is wanted.
    pub fn ends_with_tasks(&self) -> bool {
        !self.plan.target.is_workload()
    }

    /// Acts on signals, commands and due switches. Returns whether the measurement goes on.
    pub fn attend(&mut self, events: &[OpenEvent], tell: &mut dyn FnMut(Notice)) -> Result<bool> {
        while let Some(&next) = self.switches.front()
            && next.time <= self.started.elapsed()
        {
            self.switches.pop_front();
            switch_all(events, next.enables, tell)?;
        }

        if self.control_is_ready
            && let Some(control) = &mut self.plan.control
        {
            self.control_is_ready = false;
            for command in control.read_commands() {
                if command == "snapshot" && self.takes_snapshots {
                    self.new_snapshots += 1;
                    self.unanswered_snapshots += 1;
                    continue;
                }
                if !obey(&command, events, tell)? {
                    self.ending.get_or_insert_default();
                }
                control.acknowledge();
            }
        }

        for signal in self.signals.take() {
            match signal {
                Signal::USR2 => self.wants_new_file = true,
                Signal::INT | Signal::TERM | Signal::HUP => {
                    self.ending.get_or_insert_default().signal = Some(signal)
                }
                _ => {}
            }
        }
        if let Some(ended) = self.workload.as_mut().and_then(Workload::try_wait) {
            self.ending.get_or_insert_default().workload = Some(ended);
        }
        Ok(self.ending.is_none())
    }

    /// A `snapshot` is answered only when its file is there. This answers at most `count`.
    pub fn answer_snapshots(&mut self, count: usize) {
        let count = count.min(self.unanswered_snapshots);
        self.unanswered_snapshots -= count;
        if let Some(control) = &mut self.plan.control {
            for _ in 0..count {
                control.acknowledge();
            }
        }
    }

    /// Ends a workload that still runs, and waits for it unless another signal comes.
    pub fn finish(&mut self) -> Ending {
        if let Some(workload) = &mut self.workload {
            workload.signal(Signal::TERM);
            while workload.try_wait().is_none() {
                wait_for(&[self.signals.as_fd()], Duration::from_secs(1));
                let mut signals = self.signals.take();
                if signals.any(|signal| matches!(signal, Signal::INT | Signal::TERM)) {
                    break;
                }
            }
        }
        self.ending.unwrap_or_default()
    }
}

/// A signal ends the wait early, with nothing ready.
pub(crate) fn wait_for(fds: &[BorrowedFd], most: Duration) -> Vec<PollFlags> {
    let mut polled: Vec<PollFd> = fds
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    _ = poll(&mut polled, Timespec::try_from(most).ok().as_ref());
    polled.iter().map(PollFd::revents).collect()
}

/// Returns whether the measurement goes on.
fn obey(command: &str, events: &[OpenEvent], tell: &mut dyn FnMut(Notice)) -> Result<bool> {
    let (verb, name) = command.split_once(' ').unwrap_or((command, ""));
    match verb {
        "enable" | "disable" if name.is_empty() => switch_all(events, verb == "enable", tell)?,
        "enable" | "disable" => switch_named(events, name.trim(), verb == "enable", tell)?,
        "evlist" => {
            for open in events {
                tell(Notice::Status(open.event.name.clone()));
            }
        }
        "ping" => {}
        "snapshot" => tell(Notice::Diagnostic(
            Diagnostic::warning("there is nothing to take a snapshot of")
                .with_remedy("record into a file with --overwrite or --switch-output"),
        )),
        "stop" => return Ok(false),
        _ => tell(Notice::Diagnostic(
            Diagnostic::warning(format!("`{command}` is not a control command"))
                .with_remedy("there are enable, disable, evlist, ping, snapshot and stop"),
        )),
    }
    Ok(true)
}

fn switch_all(events: &[OpenEvent], enabled: bool, tell: &mut dyn FnMut(Notice)) -> Result<()> {
    // Maps and tasks are tracked throughout, or later samples would have no names.
    for open in events.iter().filter(|open| !open.event.attr.is_dummy()) {
        open.set_enabled(enabled)?;
    }
    tell(Notice::Status(format!("Events {}", state(enabled))));
    Ok(())
}

fn switch_named(
    events: &[OpenEvent],
    name: &str,
    enabled: bool,
    tell: &mut dyn FnMut(Notice),
) -> Result<()> {
    let mut is_known = false;
    for open in events.iter().filter(|open| open.event.name == name) {
        open.set_enabled(enabled)?;
        is_known = true;
    }
    tell(if is_known {
        Notice::Status(format!("Event {name} {}", state(enabled)))
    } else {
        Notice::Diagnostic(Diagnostic::warning(format!("no event is called `{name}`")))
    });
    Ok(())
}

fn state(enabled: bool) -> &'static str {
    if enabled { "enabled" } else { "disabled" }
}
