//! Changing the kernel's lists of probes.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io::ErrorKind;

use base::Diagnostic;
use bstr::ByteSlice;
use sys::tracefs::{self, ProbeKind, Tracefs};

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::plan::Probe;

/// Kernel probes, then user probes.
pub fn installed(tracefs: &Tracefs) -> Result<Vec<Definition>> {
    let mut all = Vec::new();
    for kind in [ProbeKind::Kernel, ProbeKind::User] {
        let text = match tracefs.probes(kind) {
            Ok(text) => text,
            Err(tracefs::Error::Unsupported(_)) => continue,
            Err(error) => return Err(error.into()),
        };
        for line in text.to_str_lossy().lines() {
            all.extend(Definition::parse(kind, line));
        }
    }
    Ok(all)
}

/// Removes the event of `definition`, with all its probes.
pub fn remove(tracefs: &Tracefs, definition: &Definition) -> Result<()> {
    let command = format!("-:{}/{}", definition.group, definition.event);
    match tracefs.change_probes(definition.kind, &command) {
        Err(tracefs::Error::Refused { cause, .. }) if cause.kind() == ErrorKind::ResourceBusy => {
            Err(Error::EventInUse(definition.name()))
        }
        other => Ok(other?),
    }
}

/// Adds all of `probes` or none, and returns those that were added: a site in a function that the
/// kernel keeps from being traced is left out like a blacklisted one.
pub fn add(
    tracefs: &Tracefs,
    probes: Vec<Probe>,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Probe>> {
    let traceable = TraceableFunctions {
        tracefs,
        list: OnceCell::new(),
    };
    let mut added = Vec::new();
    let mut left_out = Vec::new();
    for probe in probes {
        let command = probe.definition.to_string();
        let Err(error) = tracefs.change_probes(probe.definition.kind, &command) else {
            added.push(probe);
            continue;
        };
        // The kernel gives no reason of its own for a `notrace` function, but leaves those out of
        // ftrace's list.
        if let Some(function) = probe.function.clone()
            && is_unexplained(&error)
            && traceable.lacks(&function)
        {
            left_out.push((probe, Error::Notrace(function)));
        } else {
            return Err(roll_back(tracefs, &added, error.into()));
        }
    }

    for (probe, reason) in left_out {
        let has_other_site = added.iter().any(|it| it.description == probe.description);
        if !has_other_site {
            return Err(roll_back(tracefs, &added, reason));
        }
        let place = probe.definition.place;
        notes.push(Diagnostic::warning(format!("left out {place}: {reason}")));
    }
    Ok(added)
}

/// Whether the kernel's `error_log` has nothing, or only its catch-all "Failed to register probe
/// event".
fn is_unexplained(error: &tracefs::Error) -> bool {
    let tracefs::Error::Refused {
        cause, explanation, ..
    } = error
    else {
        return false;
    };
    cause.kind() == ErrorKind::InvalidInput
        && explanation
            .as_ref()
            .is_none_or(|text| text.contains("register probe"))
}

/// ftrace's list, which is slow to read.
struct TraceableFunctions<'a> {
    tracefs: &'a Tracefs,
    list: OnceCell<Vec<u8>>,
}

impl TraceableFunctions<'_> {
    /// False where there is no list.
    fn lacks(&self, function: &str) -> bool {
        let list = self.list.get_or_init(|| {
            let list = self.tracefs.read("available_filter_functions");
            list.unwrap_or_default()
        });
        let function = function.split(".cold").next().unwrap_or(function);
        let mut names = list.lines().filter_map(|line| line.split_str(" ").next());
        !list.is_empty() && !names.any(|name| name == function.as_bytes())
    }
}

fn roll_back(tracefs: &Tracefs, added: &[Probe], cause: Error) -> Error {
    let mut events = HashSet::new();
    let mut left_behind = Vec::new();
    for probe in added {
        let is_new = events.insert(probe.definition.name());
        if is_new && let Err(error) = remove(tracefs, &probe.definition) {
            left_behind.push(error);
        }
    }
    Error::NotAdded {
        cause: Box::new(cause),
        left_behind,
    }
}
