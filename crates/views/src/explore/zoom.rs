//! Narrowing a table down to a thread, an object or a part of a name, without reading the
//! samples again.

use std::collections::BTreeSet;

use perfdata::wall::State;
use profile::{Context, Profile, Reshaping, Session, Timeline};

use crate::report::{Key, RowId, Spec, Table};

/// As exactly as the table's keys tell threads apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Thread(i32),
    Process(i32),
    Command(String),
}

impl Task {
    /// `table` was made from `profile` and `spec`.
    pub fn of_row(table: &Table, row: RowId, profile: &Profile, spec: &Spec) -> Option<Task> {
        let context = &profile.contexts()[table.context(row)];
        let keys = &spec.columns.keys;
        if keys.contains(&Key::PID) || keys.contains(&Key::TID) {
            return Some(Task::Thread(context.tid));
        }
        if keys.contains(&Key::TGID) {
            return Some(Task::Process(context.pid));
        }
        let comm = table.cell(row, spec.columns.index_of(&Key::COMM)?);
        Some(Task::Command(comm.text.to_string()))
    }

    fn has(&self, context: &Context, timeline: &Timeline) -> bool {
        match self {
            Task::Thread(tid) => context.tid == *tid,
            Task::Process(pid) => context.pid == *pid,
            Task::Command(name) => context
                .comm
                .is_some_and(|comm| timeline.comm_name(comm) == **name),
        }
    }
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Task::Thread(tid) => write!(f, "thread {tid}"),
            Task::Process(pid) => write!(f, "process {pid}"),
            Task::Command(name) => write!(f, "thread {name}"),
        }
    }
}

/// Which of a wall-clock profile's time is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Time {
    #[default]
    All,
    Running,
    Waiting,
}

#[derive(Clone, Debug, Default)]
pub struct Zoom {
    pub task: Option<Task>,
    pub object: Option<String>,
    pub symbol_part: Option<String>,
    /// With either, percentages are of what remains.
    pub hides_kernel: bool,
    pub hides_user: bool,
    /// Percentages are of that time.
    pub time: Time,
    /// Likewise.
    pub hidden_threads: BTreeSet<i32>,
    pub reshaping: Reshaping,
}

impl Zoom {
    pub fn spec(&self, whole: &Spec) -> Spec {
        let mut spec = whole.clone();
        if let Some(object) = &self.object {
            spec.selection.objects = Some(vec![object.clone()]);
        }
        spec.selection.symbol_part = self.symbol_part.clone().or(spec.selection.symbol_part);
        spec.relative |= self.hides_part();
        spec
    }

    /// `None` where the whole profile serves.
    pub fn profile(&self, whole: &Profile, session: &Session) -> Option<Profile> {
        let mut copy = Profile::default();
        if !self.reshaping.is_empty() {
            copy = whole.reshaped(&self.reshaping, session);
        } else if self.task.is_some() || self.hides_part() {
            copy.merge(whole, |weight| weight);
        } else {
            return None;
        }
        let timeline = session.timeline();
        copy.hide(|context| self.hides(context, &timeline));
        Some(copy)
    }

    fn hides_part(&self) -> bool {
        self.hides_kernel
            || self.hides_user
            || self.time != Time::All
            || !self.hidden_threads.is_empty()
    }

    fn hides(&self, context: &Context, timeline: &Timeline) -> bool {
        let is_running = context.activity.is_none_or(|it| it.state == State::Running);
        if self.time == Time::Running && !is_running || self.time == Time::Waiting && is_running {
            return true;
        }
        let woken = context.activity.and_then(|activity| activity.woken);
        if self.hidden_threads.contains(&woken.unwrap_or(context.tid)) {
            return true;
        }
        if let Some(task) = &self.task
            && !task.has(context, timeline)
        {
            return true;
        }
        if context.mode.is_kernel() {
            self.hides_kernel
        } else {
            self.hides_user
        }
    }
}
