//! What the user is told about a binary, beyond the verdicts on its candidates.

use std::sync::atomic::Ordering;

use base::Diagnostic;

use super::FileObject;
use crate::evidence::Evidence;
use crate::object::ObjectKind;
use crate::package;
use crate::trail::{Candidate, Fault, Need, Source, Trail};

impl FileObject {
    /// What to do about samples without a name.
    pub(super) fn remedy(&self) -> Option<String> {
        if self.opened_zip_members().next().is_some() {
            return self.opened_zip_members().find_map(FileObject::remedy);
        }
        let remedy = match (self.kind, self.names.get()) {
            (ObjectKind::Anonymous, _) => return None,
            (_, Some(Some(names))) if !names.stripped => return None,
            (_, Some(Some(_))) => return Some(self.remedy_when_stripped("its debug package")),
            (ObjectKind::Vdso, _) => "run `ferf archive` on the recorded machine",
            _ => "pass the recorded machine's files with --symfs, or run `ferf archive` there",
        };
        Some(remedy.into())
    }

    pub(super) fn remedy_when_stripped(&self, package: &str) -> String {
        if self.context.options.debuginfod.is_none() {
            return format!("it is stripped: install {package}, or set DEBUGINFOD_URLS");
        }
        let lack = match self.id_of_debug_file() {
            None => "has no build id to ask debuginfod for",
            Some(_) => "no debuginfod server gave its debug file",
        };
        format!("it is stripped, and {lack}: install {package}")
    }

    pub(super) fn debug_package(&self) -> Option<String> {
        if let Some(package) = package::rpm_debug_package(&self.binary()?.elf) {
            return Some(package);
        }
        if !self.context.has_original_files(self.machine) {
            return None;
        }
        package::debian_debug_package(&*self.context.host, &self.path)
    }

    /// A debug file that is there but is not used is a surprise, unless another one served.
    pub(super) fn unused_debug_files(&self, name: &str, trail: &Trail) -> Vec<Diagnostic> {
        // Without any names there is a warning already.
        if trail.accepted(Need::Names).is_none() {
            return Vec::new();
        }
        let mut notes = Vec::new();
        for candidate in &trail.candidates {
            if let Some(refusal) = candidate.refusal()
                && refusal.fault > Fault::Lacking
                && self.would_have_helped(candidate)
            {
                notes.push(Diagnostic {
                    remedy: refusal.remedy.clone(),
                    ..Diagnostic::warning(format!("no debug information for {name}: {candidate}"))
                });
            }
        }
        notes.sort();
        notes.dedup();
        notes
    }

    fn would_have_helped(&self, candidate: &Candidate) -> bool {
        match candidate.need {
            Need::Names => {
                let has_all = matches!(self.names.get(), Some(Some(names)) if !names.stripped);
                !has_all && matches!(candidate.source, Source::DebugFile | Source::Debuginfod)
            }
            Need::Lines => matches!(self.debug_info.get(), Some(None)),
            Need::Code | Need::Unwinding => false,
        }
    }

    pub(super) fn assumed_copy(&self, name: &str) -> Option<Diagnostic> {
        if !self.is_assumed_copied.load(Ordering::Relaxed) {
            return None;
        }
        let message = format!(
            "other memory took the place of code in {name}, and is taken for a copy of it, as \
             huge-page loaders make"
        );
        Some(Diagnostic::note(message).with_remedy("if it held other code, its names are wrong"))
    }

    pub(super) fn lost_lines(&self, name: &str) -> Option<Diagnostic> {
        let losses = self.log.losses.lock().expect("no panic under the lock");
        let loss = match (losses.first(), losses.len()) {
            (Some(only), 1) => only.clone(),
            (Some(first), count) => format!("{first}, as are {} more", count - 1),
            (None, _) => self.debug_info.get()?.as_ref()?.damage()?.to_string(),
        };
        Some(Diagnostic::warning(format!(
            "lines or inlined frames are missing in {name}: {loss}"
        )))
    }
}

pub(super) fn touched_since(name: &str, trail: &Trail) -> Option<Diagnostic> {
    let evidence = trail.accepted(Need::Names)?.evidence()?;
    if *evidence != Evidence::InodeOfTouchedFile {
        return None;
    }
    let message = format!(
        "{name} has no build id, and was touched after the recording, as by chmod or `cp -p`"
    );
    let remedy = "if it was overwritten, its names are wrong; link it with -Wl,--build-id, or \
                  record with ferf";
    Some(Diagnostic::note(message).with_remedy(remedy))
}
