//! `trace -e`, which mixes the names of system calls with those of tracepoints.

use analysis::syscalls::Choice;
use base::text::near_matches;
use base::{Arch, glob, syscall};

use crate::exit::UsageError;
use crate::flags::EventFlags;

pub const CALL_EVENTS: &str = "raw_syscalls:sys_enter,raw_syscalls:sys_exit";

#[derive(Default)]
pub struct EventChoice {
    pub calls: Choice,
    pub has_tracepoints: bool,
}

impl EventChoice {
    /// Leaves only the tracepoints in `events`.
    pub fn take_from(events: &mut EventFlags, arch: Arch) -> Result<EventChoice, UsageError> {
        let mut choice = EventChoice::default();
        for list in events.lists_mut() {
            // As in perf, a `!` in front holds for the whole list.
            let excludes = list.starts_with('!');
            let mut tracepoints = Vec::new();
            for word in split_outside_slashes(list.trim_start_matches('!')) {
                if word.contains([':', '/']) {
                    tracepoints.push(word);
                } else if excludes {
                    choice.calls.excluded.push(check_call(word, arch)?);
                } else {
                    choice.calls.included.push(check_call(word, arch)?);
                }
            }
            choice.has_tracepoints |= !tracepoints.is_empty();
            *list = tracepoints.join(",");
        }
        events.drop_empty_lists();
        Ok(choice)
    }

    pub fn names_calls(&self) -> bool {
        !self.calls.included.is_empty() || !self.calls.excluded.is_empty()
    }
}

/// An event's terms, between its slashes, have commas of their own.
fn split_outside_slashes(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    list.split(move |character| {
        is_inside ^= character == '/';
        character == ',' && !is_inside
    })
}

fn check_call(word: &str, arch: Arch) -> Result<String, UsageError> {
    let pattern = word.trim().trim_start_matches('!');
    let all = syscall::all(arch).chain(syscall::all(arch.compat()));
    let names: Vec<&str> = all.map(|(_, name)| name).collect();
    if names
        .iter()
        .any(|name| glob::matches(pattern.as_bytes(), name.as_bytes()))
    {
        return Ok(pattern.to_owned());
    }
    let advice = match near_matches(pattern, names, 1).first() {
        Some(near) => format!("did you mean `{near}`?"),
        None => "a tracepoint is written SUBSYSTEM:NAME".to_owned(),
    };
    Err(UsageError(format!(
        "`{pattern}` is no system call of {arch}; {advice}"
    )))
}
