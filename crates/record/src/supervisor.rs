//! When a measurement starts, pauses and ends: the workload, signals, `--delay` and `--control`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::str::FromStr;
use std::time::{Duration, Instant};

use base::Diagnostic;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sys::workload::{Ended, Workload};
use sys::{Signal, Signals};

use crate::error::IoContext;
use crate::open::OpenEvent;
use crate::{Control, Result, Target};

/// What `record` and `stat` are asked to watch, and when.
#[derive(Default)]
pub struct Plan {
    /// Empty for none. Where the target is not the workload, the command only sets how long the measurement lasts.
    pub command: Vec<OsString>,
    pub target: Target,
    pub delay: Delay,
    pub control: Option<Control>,
}

/// The times after the start at which events are switched on and off, in turn. `None`: they are on from the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delay(Option<Vec<Duration>>);

impl Delay {
    pub(crate) fn starts_enabled(&self) -> bool {
        self.0.is_none()
    }
}

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Delay, String> {
        match text.parse::<i64>() {
            Ok(0) => return Ok(Delay(None)),
            Ok(..0) => return Ok(Delay(Some(Vec::new()))),
            Ok(ms) => return Ok(Delay(Some(vec![Duration::from_millis(ms as u64)]))),
            Err(_) => {}
        }
        let time = |ms: &str| ms.trim().parse().ok().map(Duration::from_millis);
        let range = |range: &str| {
            range
                .split_once('-')
                .and_then(|(on, off)| Some([time(on)?, time(off)?]))
        };
        let times = text
            .split(',')
            .map(range)
            .collect::<Option<Vec<_>>>()
            .map(|ranges| ranges.concat());
        let times = times.filter(|times| times.is_sorted_by(|a, b| a < b));
        times
            .map(|times| Delay(Some(times)))
            .ok_or("give milliseconds, -1, or rising ranges such as 10-20,30-40".into())
    }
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

pub(crate) struct Supervisor<'a> {
    plan: &'a mut Plan,
    workload: Option<Workload>,
    signals: Signals,
    started: Instant,
    switches: VecDeque<(Duration, bool)>,
    control_is_ready: bool,
    ending: Option<Ending>,
    /// SIGUSR2 came, and nobody has acted on it.
    pub wants_new_file: bool,
}

impl<'a> Supervisor<'a> {
    /// Makes the workload's process, which waits for `release`. `also` are further signals to catch.
    pub fn new(
        plan: &'a mut Plan,
        stdout_is_taken: bool,
        also: &[Signal],
    ) -> Result<Supervisor<'a>> {
        let workload =
            (!plan.command.is_empty()).then(|| Workload::prepare(&plan.command, stdout_is_taken));
        let workload = workload
            .transpose()
            .context(|| "cannot make a process for the command".into())?;
        let signals = Signals::catch(
            &[
                &[Signal::INT, Signal::TERM, Signal::HUP, Signal::CHILD],
                also,
            ]
            .concat(),
        );
        let signals = signals.context(|| "cannot catch signals".into())?;
        let switches = plan
            .delay
            .0
            .iter()
            .flatten()
            .copied()
            .zip([true, false].into_iter().cycle())
            .collect();
        let started = Instant::now();
        Ok(Supervisor {
            plan,
            workload,
            signals,
            started,
            switches,
            control_is_ready: false,
            ending: None,
            wants_new_file: false,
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
        let released = self.workload.as_mut().map_or(Ok(()), Workload::release);
        released.context(|| format!("cannot run {}", self.plan.command[0].display()))
    }

    /// How long `--delay` keeps the events off at the start.
    pub fn time_before_enabled(&self) -> Duration {
        let first = self.plan.delay.0.iter().flatten().next().copied();
        first
            .filter(|&delay| delay <= self.started.elapsed())
            .unwrap_or_default()
    }

    /// Sleeps for at most `most`, until there is something to attend to or one of `others` is readable.
    /// Returns what `poll` says of each of the others.
    pub fn wait(&mut self, others: &[BorrowedFd], most: Duration) -> Vec<PollFlags> {
        let until_switch = self.switches.front().map_or(most, |(time, _)| {
            time.saturating_sub(self.started.elapsed())
        });
        let control = self.plan.control.as_ref().and_then(Control::fd);
        let all: Vec<BorrowedFd> = others
            .iter()
            .copied()
            .chain([self.signals.as_fd()])
            .chain(control)
            .collect();
        let mut states = wait_for(&all, most.min(until_switch));
        self.control_is_ready = states
            .get(others.len() + 1)
            .is_some_and(|state| !state.is_empty());
        states.truncate(others.len());
        states
    }

    /// Acts on signals, commands and due switches. Returns whether the measurement goes on.
    pub fn attend(&mut self, events: &[OpenEvent], tell: &mut dyn FnMut(Notice)) -> Result<bool> {
        while let Some(&(_, enabled)) = self
            .switches
            .front()
            .filter(|(time, _)| *time <= self.started.elapsed())
        {
            self.switches.pop_front();
            switch(events, enabled, None, tell)?;
        }
        if let Some(control) = self
            .plan
            .control
            .as_mut()
            .filter(|_| std::mem::take(&mut self.control_is_ready))
        {
            for command in control.read_commands() {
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

    /// Ends a workload that still runs, and waits for it unless another signal comes.
    pub fn finish(&mut self) -> Ending {
        if let Some(workload) = &mut self.workload {
            workload.signal(Signal::TERM);
            let is_impatient = |signal| matches!(signal, Signal::INT | Signal::TERM);
            while workload.try_wait().is_none() {
                wait_for(&[self.signals.as_fd()], Duration::from_secs(1));
                if self.signals.take().any(is_impatient) {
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
    let (verb, name) = command
        .split_once(' ')
        .map_or((command, None), |(verb, name)| (verb, Some(name.trim())));
    match verb {
        "enable" | "disable" => switch(events, verb == "enable", name, tell)?,
        "evlist" => events
            .iter()
            .for_each(|open| tell(Notice::Status(open.event.name.clone()))),
        "ping" => {}
        "stop" => return Ok(false),
        _ => tell(Notice::Diagnostic(
            Diagnostic::warning(format!("`{command}` is not a control command"))
                .with_remedy("there are enable, disable, evlist, ping and stop"),
        )),
    }
    Ok(true)
}

fn switch(
    events: &[OpenEvent],
    enabled: bool,
    name: Option<&str>,
    tell: &mut dyn FnMut(Notice),
) -> Result<()> {
    // Maps and tasks are tracked throughout, or later samples would have no names.
    let is_meant = |open: &&OpenEvent| {
        name.map_or(!open.event.attr.is_dummy(), |name| open.event.name == name)
    };
    events
        .iter()
        .filter(is_meant)
        .try_for_each(|open| open.set_enabled(enabled))?;
    let state = if enabled { "enabled" } else { "disabled" };
    tell(match name {
        None => Notice::Status(format!("Events {state}")),
        Some(name) if events.iter().any(|open| is_meant(&open)) => {
            Notice::Status(format!("Event {name} {state}"))
        }
        Some(name) => {
            Notice::Diagnostic(Diagnostic::warning(format!("no event is called `{name}`")))
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays() {
        let times = |text: &str| {
            text.parse::<Delay>()
                .map(|delay| Some(delay.0?.iter().map(Duration::as_millis).collect()))
        };
        assert_eq!(times("0"), Ok(None));
        assert_eq!(times("-1"), Ok(Some(vec![])));
        assert_eq!(times("25"), Ok(Some(vec![25])));
        assert_eq!(times("0-20,30-40"), Ok(Some(vec![0, 20, 30, 40])));
        assert!(times("20-10").is_err() && times("1-5,3-9").is_err() && times("soon").is_err());
    }
}
