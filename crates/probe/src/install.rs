//! Changing the kernel's lists of probes.

use std::io::ErrorKind;

use base::Diagnostic;
use bstr::ByteSlice;
use sys::tracefs::{self, ProbeKind, Tracefs};

use crate::definition::Definition;
use crate::error::{Error, Result, fail};
use crate::plan::Probe;

/// Kernel probes, then user probes.
pub fn installed(tracefs: &Tracefs) -> Result<Vec<Definition>> {
    let mut all = Vec::new();
    for kind in [ProbeKind::Kernel, ProbeKind::User] {
        match tracefs.probes(kind) {
            Ok(text) => all.extend(
                text.to_str_lossy()
                    .lines()
                    .filter_map(|line| Definition::parse(kind, line)),
            ),
            Err(tracefs::Error::Unsupported(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(all)
}

/// Removes the event of `definition`, with all its probes.
pub fn remove(tracefs: &Tracefs, definition: &Definition) -> Result<()> {
    match tracefs.change_probes(
        definition.kind,
        &format!("-:{}/{}", definition.group, definition.event),
    ) {
        Err(tracefs::Error::Refused { cause, .. }) if cause.kind() == ErrorKind::ResourceBusy => {
            fail!(
                "{} is in use; stop what records it first",
                definition.name()
            )
        }
        other => Ok(other?),
    }
}

/// Adds all of `probes` or none, and returns those that were added: a site in a function that the kernel keeps from
/// being traced is left out like a blacklisted one.
pub fn add(
    tracefs: &Tracefs,
    probes: Vec<Probe>,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<Probe>> {
    let (mut added, mut untraceable, mut traceable) = (Vec::<Probe>::new(), Vec::new(), None);
    for probe in probes {
        let Err(error) =
            tracefs.change_probes(probe.definition.kind, &probe.definition.to_string())
        else {
            added.push(probe);
            continue;
        };
        // The kernel gives no reason of its own for this, but leaves such functions out of ftrace's list.
        let is_unexplained = matches!(&error, tracefs::Error::Refused { cause, explanation, .. }
            if cause.kind() == ErrorKind::InvalidInput && explanation.as_ref().is_none_or(|it| it.contains("register probe")));
        let mut is_untraceable = |function: &&String| {
            let list = traceable.get_or_insert_with(|| {
                tracefs
                    .read("available_filter_functions")
                    .unwrap_or_default()
            });
            let function = function
                .split(".cold")
                .next()
                .unwrap_or(function)
                .as_bytes();
            !list.is_empty()
                && !list
                    .lines()
                    .any(|line| line.split_str(" ").next() == Some(function))
        };
        match probe.function.as_ref().filter(|function| is_unexplained && is_untraceable(function)) {
            Some(function) => untraceable.push((
                format!("`{function}` is marked notrace, and this kernel takes no probes in such functions"),
                probe,
            )),
            None => return Err(take_back(tracefs, &added, error.into())),
        }
    }
    for (reason, probe) in untraceable {
        if added
            .iter()
            .all(|other| other.description != probe.description)
        {
            return Err(take_back(tracefs, &added, Error(reason)));
        }
        notes.push(Diagnostic::warning(format!(
            "left out {}: {reason}",
            probe.definition.place
        )));
    }
    Ok(added)
}

fn take_back(tracefs: &Tracefs, added: &[Probe], cause: Error) -> Error {
    let mut seen = std::collections::HashSet::new();
    let events = added
        .iter()
        .map(|probe| &probe.definition)
        .filter(|definition| seen.insert(definition.name()));
    let stuck: Vec<String> = events
        .filter_map(|definition| Some(remove(tracefs, definition).err()?.0))
        .collect();
    Error(if stuck.is_empty() {
        format!("{cause}; nothing was added")
    } else {
        format!("{cause}; and {}", stuck.join("; "))
    })
}
