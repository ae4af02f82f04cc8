//! The flags that all commands that open events share.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction, ArgMatches};
use record::event::{Catalog, Event};
use record::sampling::Level;
use record::{Control, Delay, Plan, Target, Tasks};
use sys::CpuSet;

use crate::exit::UsageError;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// System-wide, on all CPUs; the default without a command
    #[arg(short, long)]
    pub all_cpus: bool,
    /// System-wide, on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS")]
    pub cpu: Option<CpuSet>,
    /// These running processes, separated by commas, spaces or newlines
    #[arg(short, long, value_name = "PIDS", value_parser = IdList::parse)]
    pid: Vec<IdList>,
    /// The running processes of this name; may be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    name: Vec<String>,
    /// With -p or --name, also the descendants that those processes have now
    #[arg(long)]
    tree: bool,
    /// These running threads
    #[arg(short, long, value_name = "TIDS", value_parser = IdList::parse)]
    tid: Vec<IdList>,
    /// The running processes of this user
    #[arg(short, long, value_name = "USER", value_parser = parse_user)]
    pub uid: Option<u32>,
    /// Do not follow child threads and processes
    #[arg(short = 'i', long, overrides_with = "inherit")]
    pub no_inherit: bool,
    /// Follow children even with -t
    #[arg(long)]
    pub inherit: bool,
    /// Only user code, whatever the events' modifiers say
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,
    /// Only the kernel, whatever the events' modifiers say
    #[arg(long)]
    pub all_kernel: bool,
}

/// Pids or tids, as people type them and as `pidof` and `pgrep` print them.
#[derive(Clone, Debug)]
struct IdList(Vec<i32>);

impl IdList {
    fn parse(text: &str) -> Result<IdList, String> {
        let mut ids = Vec::new();
        for word in text.replace(',', " ").split_whitespace() {
            match word.parse() {
                Ok(id @ 1..) => ids.push(id),
                _ => return Err(format!("`{word}` is not the id of a process or thread")),
            }
        }
        // It would mean the whole machine, or the command.
        if ids.is_empty() {
            return Err("the list is empty".into());
        }
        Ok(IdList(ids))
    }

    fn join(lists: &[IdList]) -> Vec<i32> {
        lists.iter().flat_map(|list| list.0.clone()).collect()
    }
}

fn parse_user(name: &str) -> Result<u32, String> {
    name.parse()
        .ok()
        .or_else(|| sys::process::user_id(name))
        .ok_or_else(|| "there is no such user".into())
}

impl TargetFlags {
    /// As in perf, tasks that are named override CPUs.
    pub fn target(&self, has_command: bool, events: &[Event]) -> anyhow::Result<Target> {
        let has_cgroups = events.iter().any(|event| event.cgroup.is_some());
        let Some(tasks) = self.named_tasks()? else {
            if has_command && !self.names_cpus() && !has_cgroups {
                return Ok(Target::default());
            }
            return Ok(Target {
                tasks: Tasks::All,
                cpus: self.cpu.clone(),
            });
        };

        if has_cgroups {
            let message = "-G watches whole CPUs, so it excludes -p, -t, -u and --name";
            return Err(UsageError(message.into()).into());
        }
        if self.names_cpus() {
            let note = base::Diagnostic::note("-p, -t and -u override -a and -C, as in perf");
            crate::console::tell(&note);
        }
        Ok(Target { tasks, cpus: None })
    }

    /// The processes or threads that are named.
    pub fn ids(&self) -> Vec<i32> {
        match self.named_tasks() {
            Ok(Some(Tasks::Processes(ids) | Tasks::Found(ids) | Tasks::Threads(ids))) => ids,
            _ => Vec::new(),
        }
    }

    pub fn names_cpus(&self) -> bool {
        self.all_cpus || self.cpu.is_some()
    }

    pub fn names_tasks(&self) -> bool {
        self.names_processes() || !self.tid.is_empty() || self.uid.is_some()
    }

    fn names_processes(&self) -> bool {
        !self.pid.is_empty() || !self.name.is_empty()
    }

    fn named_tasks(&self) -> anyhow::Result<Option<Tasks>> {
        if self.tree && !self.names_processes() {
            return Err(UsageError("--tree goes with -p or --name".into()).into());
        }
        let pids = IdList::join(&self.pid);
        let tasks = match (self.names_processes(), &self.tid[..], self.uid) {
            (false, [], None) => return Ok(None),
            (true, [], None) if self.name.is_empty() && !self.tree => Tasks::Processes(pids),
            (true, [], None) => Tasks::find(&pids, &self.name, self.tree)?,
            (false, tids, None) => Tasks::Threads(IdList::join(tids)),
            (false, [], Some(uid)) => Tasks::User(uid),
            _ => {
                let message = "give only one of -p, -t and -u; --name counts as -p";
                return Err(UsageError(message.into()).into());
            }
        };
        Ok(Some(tasks))
    }

    pub fn level(&self) -> Option<Level> {
        if self.all_user {
            Some(Level::User)
        } else if self.all_kernel {
            Some(Level::Kernel)
        } else {
            None
        }
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Timing")]
pub struct TimingFlags {
    /// Start the events after MS milliseconds, never (-1), or for ranges such as 10-20,30-40
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true)]
    pub delay: Option<Delay>,
    /// Take the commands enable, disable, ping, snapshot and stop from fd:CTL[,ACK] or fifo:CTL[,ACK]
    #[arg(long, value_name = "CHANNEL")]
    pub control: Option<String>,
}

impl TimingFlags {
    pub fn plan(&self, command: &[OsString], target: Target) -> record::Result<Plan> {
        let control = self.control.as_deref().map(Control::open).transpose()?;
        Ok(Plan {
            command: command.to_vec(),
            target,
            delay: self.delay.clone().unwrap_or_default(),
            control,
        })
    }
}

#[derive(Clone, Debug)]
enum EventFlag {
    Events(String),
    Filter(String),
    Cgroups(String),
}

impl EventFlag {
    fn without_ferf() -> EventFlag {
        EventFlag::Filter(format!("common_pid != {}", std::process::id()))
    }
}

/// `-e` and the flags that apply to the events before them, in the order in which they were typed.
#[derive(Clone, Debug, Default)]
pub struct EventFlags(Vec<EventFlag>);

fn event_flag(name: &'static str) -> Arg {
    Arg::new(name)
        .long(name)
        .action(ArgAction::Append)
        .help_heading("Events")
}

impl clap::Args for EventFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args([
            event_flag("event")
                .short('e')
                .value_name("EVENTS")
                .help("Events, separated by commas; `ferf list` shows them"),
            event_flag("filter")
                .value_name("FILTER")
                .help("A condition on the fields of the tracepoints in the last -e, or the code that it traces"),
            event_flag("exclude-perf")
                .num_args(0)
                .default_missing_value("")
                .help("Leave ferf itself out of the tracepoints in the last -e"),
            event_flag("cgroup")
                .short('G')
                .value_name("NAMES")
                .help("A cgroup for each event before it, or one for them all"),
        ])
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for EventFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<EventFlags, clap::Error> {
        let mut by_position = BTreeMap::new();
        for (position, text) in occurrences(matches, "event") {
            by_position.insert(position, EventFlag::Events(text));
        }
        for (position, text) in occurrences(matches, "filter") {
            by_position.insert(position, EventFlag::Filter(text));
        }
        for (position, _) in occurrences(matches, "exclude-perf") {
            by_position.insert(position, EventFlag::without_ferf());
        }
        for (position, text) in occurrences(matches, "cgroup") {
            by_position.insert(position, EventFlag::Cgroups(text));
        }
        Ok(EventFlags(by_position.into_values().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Each value of a flag, with its position on the command line.
fn occurrences(matches: &ArgMatches, name: &str) -> impl Iterator<Item = (usize, String)> {
    let positions = matches.indices_of(name).into_iter().flatten();
    let values = matches.get_many::<String>(name).into_iter().flatten();
    positions.zip(values.cloned())
}

impl EventFlags {
    /// `default` gives the events where there is no `-e`.
    pub fn events(
        &self,
        catalog: &Catalog,
        default: impl FnOnce() -> record::Result<Vec<Event>>,
    ) -> record::Result<Vec<Event>> {
        let has_events = self
            .0
            .iter()
            .any(|flag| matches!(flag, EventFlag::Events(_)));
        let events = if has_events { Vec::new() } else { default()? };
        self.events_after(events, catalog)
    }

    /// `events`, and then those of `-e`. A `--filter` or `-G` before the first `-e` is for `events`.
    pub fn events_after(
        &self,
        mut events: Vec<Event>,
        catalog: &Catalog,
    ) -> record::Result<Vec<Event>> {
        // Where the events of the last -e start, and those that no -G has reached.
        let mut last = 0;
        let mut without_cgroup = 0;
        for flag in &self.0 {
            match flag {
                EventFlag::Events(text) => {
                    last = events.len();
                    events.extend(catalog.parse(text)?);
                }
                EventFlag::Filter(filter) => add_filter(&mut events[last..], filter)?,
                EventFlag::Cgroups(names) => {
                    without_cgroup += assign_cgroups(&mut events[without_cgroup..], names)?
                }
            }
        }
        Ok(catalog.add_leaders(events))
    }

    /// Like one more `-e`.
    pub fn add(&mut self, events: &str) {
        self.0.push(EventFlag::Events(events.into()));
    }

    /// Like `--exclude-perf` after the last `-e`.
    pub fn exclude_ferf(&mut self) {
        self.0.push(EventFlag::without_ferf());
    }

    /// The text of each `-e`, for a command that has words of its own there.
    pub fn lists_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().filter_map(|flag| match flag {
            EventFlag::Events(text) => Some(text),
            _ => None,
        })
    }

    pub fn drop_empty_lists(&mut self) {
        self.0
            .retain(|flag| !matches!(flag, EventFlag::Events(text) if text.is_empty()));
    }

    pub fn has_cgroups(&self) -> bool {
        self.0
            .iter()
            .any(|flag| matches!(flag, EventFlag::Cgroups(_)))
    }
}

fn add_filter(events: &mut [Event], filter: &str) -> record::Result<()> {
    if let [
        Event {
            trace: Some(_),
            filter: all,
            ..
        },
    ] = events
    {
        *all = Some(
            all.take()
                .map_or(filter.into(), |earlier| format!("{earlier},{filter}")),
        );
        return Ok(());
    }
    if events.is_empty() || events.iter().any(|event| event.tracepoint.is_none()) {
        return Err(record::Error::Usage(
            "--filter and --exclude-perf must follow an -e with only tracepoints, or --filter one with hardware trace".into(),
        ));
    }
    for event in events {
        event.filter = Some(match &event.filter {
            Some(earlier) => format!("({earlier}) && ({filter})"),
            None => filter.into(),
        });
    }
    Ok(())
}

/// Returns how many of the events are settled. An empty name leaves its event without a cgroup.
fn assign_cgroups(events: &mut [Event], names: &str) -> record::Result<usize> {
    let mut names: Vec<&str> = names.split(',').collect();
    if names.len() > events.len() {
        return Err(record::Error::Usage(
            "-G names more cgroups than there are events before it".into(),
        ));
    }
    if let [only] = names[..] {
        names.resize(events.len(), only);
    }
    for (event, name) in events.iter_mut().zip(&names) {
        if !name.is_empty() {
            event.cgroup = Some(name.to_string());
        }
    }
    Ok(names.len())
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn cgroups(line: &str) -> record::Result<Vec<String>> {
        let matches = EventFlags::augment_args(clap::Command::new("x"))
            .get_matches_from(format!("x {line}").split(' '));
        let catalog = Catalog::new(&sys::sysfs::Sysfs::at("/nowhere"), None);
        let events = EventFlags::from_arg_matches(&matches)
            .unwrap()
            .events(&catalog, || catalog.default_event())?;
        Ok(events
            .into_iter()
            .map(|event| event.cgroup.unwrap_or_default())
            .collect())
    }

    #[test]
    fn cgroups_go_to_the_events_before_them() {
        assert_eq!(cgroups("-e cs,faults -G a").unwrap(), ["a", "a"]);
        assert_eq!(
            cgroups("-e cs -e faults,cycles -G a,,b").unwrap(),
            ["a", "", "b"]
        );
        assert_eq!(cgroups("-e cs -G a -e faults -G b").unwrap(), ["a", "b"]);
        assert_eq!(cgroups("-G a").unwrap(), ["a"]);
        assert!(cgroups("-G a -e cs").is_err() && cgroups("-e cs -G a,b").is_err());
        assert!(cgroups("-e cs --filter x").is_err());
    }
}
