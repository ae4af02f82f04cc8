//! The sums of `trace -s`.

use std::collections::BTreeMap;

use base::syscall;
use hashbrown::HashMap;

use super::choice::Name;
use crate::Durations;
use crate::follow::ThreadId;

/// What gets a table of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Thread,
    Cgroup,
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Thread(ThreadId),
    Cgroup(u64),
    Total,
}

#[derive(Default)]
pub struct GroupTotals {
    /// Entries and exits.
    pub events: u64,
    pub calls: HashMap<Name, CallTotals>,
}

#[derive(Default)]
pub struct CallTotals {
    pub returns: u64,
    /// Of the calls whose entry was seen.
    pub durations: Durations,
    /// How often each error number was returned.
    pub errors: BTreeMap<i32, u64>,
}

impl CallTotals {
    pub(super) fn add(&mut self, duration: Option<u64>, value: Option<i64>) {
        self.returns += 1;
        if let Some(duration) = duration {
            self.durations.add(duration);
        }
        if let Some(error) = value.and_then(syscall::error_number) {
            *self.errors.entry(error).or_default() += 1;
        }
    }
}

pub type Totals = BTreeMap<Group, GroupTotals>;
