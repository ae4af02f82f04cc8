//! What only objects in user space can be asked.

use std::ops::Range;

use base::Diagnostic;
use base::text::printable;
use objfile::dwarf::DebugInfo;
use objfile::elf::Elf;
use objfile::jit::{JitCode, JitFunction};
use objfile::unwind::Rule;

use super::UserObject;
use super::file::FileObject;
use super::jit::JitObject;
use crate::object::Body;
use crate::{Fault, Need, Object, Position, Source, SourceFrame};

/// Why there is no rule for unwinding an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRule {
    NoBinary,
    NoTable,
    /// It lies in data, so no call returns there.
    NotCode,
    /// Generated code, which mostly keeps a frame pointer instead.
    Generated,
}

impl Object {
    fn user(&self) -> Option<&UserObject> {
        if let Body::User(user) = &self.body {
            Some(user)
        } else {
            None
        }
    }

    pub(super) fn file(&self) -> Option<&FileObject> {
        if let UserObject::File(file) = self.user()? {
            Some(file)
        } else {
            None
        }
    }

    pub(super) fn jit(&self) -> Option<&JitObject> {
        if let UserObject::Jit(jit) = self.user()? {
            Some(jit)
        } else {
            None
        }
    }

    /// A user binary, if the right one is found.
    pub fn elf(&self) -> Option<&Elf> {
        Some(&self.file()?.binary_for(Need::Code)?.elf)
    }

    /// The file whose symbol table names a user binary: itself, or its debug file.
    pub fn symbol_elf(&self) -> Option<&Elf> {
        Some(&self.file()?.names()?.elf)
    }

    /// The DWARF of a user binary, wherever it lies.
    pub fn debug_info(&self) -> Option<&DebugInfo> {
        self.file()?.debug_info()
    }

    /// As [`Object::source_frames`], also where one position held different functions at different times.
    pub fn source_frames_at(&self, position: Position, time: u64) -> Vec<SourceFrame> {
        self.jit().map_or_else(
            || self.source_frames(position),
            |jit| jit.source_frames_at(position, time),
        )
    }

    /// As [`Object::source_frames`] for a caller that wants only the functions, which is cheaper.
    pub fn inlined_calls(&self, position: Position) -> Vec<SourceFrame> {
        self.contents()
            .lines_at(position)
            .map(|(info, address)| info.inlined_calls(address))
            .unwrap_or_default()
    }

    /// Tells apart the functions that held `position` at different times. 0 for code that does not change.
    pub fn generation(&self, position: Position, time: u64) -> u64 {
        self.jit()
            .and_then(|jit| jit.find(position, time))
            .map_or(0, |hit| hit.number)
    }

    /// The functions of a process's jitdumps, each with its file and whether its time is on the recording's clock.
    pub fn dumped_functions(&self) -> impl Iterator<Item = (&JitCode, &JitFunction, bool)> {
        self.jit().into_iter().flat_map(JitObject::dumped_functions)
    }

    /// For a return address, ask for the byte before it.
    pub fn unwind_rule(&self, position: Position, time: u64) -> Result<Rule, NoRule> {
        match self.user() {
            Some(UserObject::File(file)) => file.unwind_rule(position),
            Some(UserObject::Jit(jit)) => jit.unwind_rule(position, time).ok_or(NoRule::Generated),
            None => Err(NoRule::NoTable),
        }
    }

    /// The extent of a function that has no symbol, from the unwind table of its binary.
    pub fn unnamed_function_at(&self, position: Position) -> Option<Range<Position>> {
        self.file()?.unwind_function_at(position)
    }

    /// What went wrong without costing whole names: lost inlined frames, failed downloads, reused addresses.
    pub fn side_notes(&self) -> Vec<Diagnostic> {
        let name = printable(self.short_name());
        match self.user() {
            Some(UserObject::File(file)) => file_notes(self, file, &name),
            Some(UserObject::Jit(jit)) => jit.side_notes(&name),
            None => Vec::new(),
        }
    }
}

fn file_notes(object: &Object, file: &FileObject, name: &str) -> Vec<Diagnostic> {
    let mut notes = Vec::new();
    let trail = object.trail();
    let info = file.debug_info.get();
    let has_names = file.has_full_names();
    for candidate in &trail.candidates {
        // A debug file that is there but is not used is a surprise, unless another one served.
        let is_unmet = match candidate.need {
            Need::Names => !has_names && trail.accepted(Need::Names).is_some(),
            Need::Lines => matches!(info, Some(None)) && trail.accepted(Need::Names).is_some(),
            Need::Code | Need::Unwinding => false,
        };
        if let Some(refusal) = candidate
            .refusal()
            .filter(|refusal| refusal.fault > Fault::Lacking)
            && (candidate.need == Need::Lines
                || matches!(candidate.source, Source::DebugFile | Source::Debuginfod))
            && is_unmet
        {
            let message = format!("no debug information for {name}: {candidate}");
            notes.push(Diagnostic {
                remedy: refusal.remedy.clone(),
                ..Diagnostic::warning(message)
            });
        }
    }
    notes.sort();
    notes.dedup();
    let losses = file.log.losses.lock().expect("no panic under the lock");
    let more = if losses.len() > 1 {
        format!(", as are {} more", losses.len() - 1)
    } else {
        String::new()
    };
    let loss = losses
        .first()
        .map(|first| format!("{first}{more}"))
        .or_else(|| info?.as_ref()?.damage());
    notes.extend(loss.map(|loss| {
        Diagnostic::warning(format!(
            "lines or inlined frames are missing in {name}: {loss}"
        ))
    }));
    notes
}
