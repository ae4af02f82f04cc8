//! Why a function has no annotation, in one message.

use std::fmt;

use base::Diagnostic;
use base::text::printable;
use hashbrown::HashSet;
use symbols::{Candidate, Need, Object, ObjectKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Demangled.
    pub function: String,
    /// What was looked for, each candidate with its verdict, and the remedy, on lines of their own. It is the same for
    /// all functions of an object that fail for one cause.
    pub reason: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot annotate {}: {}", self.function, self.reason)
    }
}

impl std::error::Error for Error {}

/// One note that names the first `most` of these source files.
pub fn missing_sources_note(paths: &[String], most: usize) -> Option<Diagnostic> {
    let mut seen = HashSet::new();
    let paths: Vec<&str> = paths
        .iter()
        .map(String::as_str)
        .filter(|path| seen.insert(*path))
        .collect();
    let message = match paths.split_at(most.min(paths.len())) {
        ([], _) => return None,
        ([only], []) => format!("source file {only} is missing"),
        (named, []) => format!("source files are missing: {}", named.join(", ")),
        (named, rest) => format!(
            "source files are missing: {} and {} more",
            named.join(", "),
            rest.len()
        ),
    };
    Some(
        Diagnostic::note(message)
            .with_remedy("say where the source lies with --prefix and --prefix-strip"),
    )
}

pub(crate) fn why_no_code(object: &Object) -> String {
    explain(object, Need::Code)
}

/// What was tried for an object in which no function is known, in the form of [`Error::reason`].
pub fn why_no_names(object: &Object) -> String {
    explain(object, Need::Names)
}

fn explain(object: &Object, need: Need) -> String {
    let trail = object.trail();
    let identity = object
        .build_id()
        .map(|id| format!(" with build id {id}"))
        .unwrap_or_default();
    let mut lines = vec![format!(
        "found no {} for {}{identity}",
        need.name(),
        printable(object.path())
    )];
    let is_missing = |candidate: &Candidate| {
        candidate
            .refusal()
            .is_some_and(|refusal| refusal.reason == "missing")
    };
    let candidates: Vec<&Candidate> = trail.of(need).collect();
    for alike in candidates
        .chunk_by(|one, next| one.source == next.source && is_missing(one) && is_missing(next))
    {
        let others: String = alike[1..]
            .iter()
            .map(|other| format!(", {}", other.path.display()))
            .collect();
        let reason = alike[0]
            .refusal()
            .map_or("it does not hold this function", |refusal| &refusal.reason);
        lines.push(format!("{}{others}: {reason}", alike[0].title()));
    }
    let specific = trail
        .main_refusal(need)
        .and_then(|(_, refusal)| refusal.remedy.as_deref());
    lines.push(format!(
        "to fix it: {}",
        specific.unwrap_or(usual_remedy(object.kind()))
    ));
    let mut shown = Vec::new();
    for line in lines.iter().map(|line| printable(line.as_bytes())) {
        if !shown.contains(&line) {
            shown.push(line);
        }
    }
    shown.join("\n  ")
}

fn usual_remedy(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Kernel => {
            "install the recorded kernel's package (linux-image, kernel-core), pass its files with --symfs, \
             or pass its vmlinux or boot image with -k"
        }
        ObjectKind::Module => {
            "install the package with the recorded kernel's modules, pass its files with --symfs, or record with --kcore"
        }
        ObjectKind::Bpf => {
            "record with `ferf record` as root and without --no-bpf-event, which keeps BPF programs"
        }
        ObjectKind::Trampoline => "record with --kcore",
        ObjectKind::Jit | ObjectKind::Anonymous => {
            "make the program write a jitdump (node --perf-prof, python -X perf_jit)"
        }
        ObjectKind::File | ObjectKind::Vdso => {
            "pass the recorded machine's files with --symfs, or run `ferf archive` there"
        }
    }
}
