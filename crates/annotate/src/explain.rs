//! Messages about files that were not found.

use base::Diagnostic;
use base::text::printable;
use hashbrown::HashSet;
use symbols::{Candidate, Fault, Need, Object, ObjectKind};

/// One note that names the first `most` of these source files.
pub fn missing_sources_note(paths: &[String], most: usize) -> Option<Diagnostic> {
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    let paths = without_repeats(paths);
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

/// What was tried for an object in which no function is known, in the form of
/// [`crate::Reason::NoCode`].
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

    let candidates: Vec<&Candidate> = trail.of(need).collect();
    let groups = candidates.chunk_by(|one, next| are_missing_alike(one, next));
    lines.extend(groups.map(describe));

    let own_remedy = trail
        .main_refusal(need)
        .and_then(|(_, refusal)| refusal.remedy.as_deref());
    lines.push(format!(
        "to fix it: {}",
        own_remedy.unwrap_or(usual_remedy(object.kind()))
    ));

    let shown: Vec<_> = lines
        .iter()
        .map(|line| printable(line.as_bytes()))
        .collect();
    without_repeats(shown).join("\n  ")
}

fn are_missing_alike(one: &Candidate, other: &Candidate) -> bool {
    let is_missing = one
        .refusal()
        .is_some_and(|refusal| refusal.fault == Fault::Missing);
    is_missing && one.source == other.source && one.refusal() == other.refusal()
}

/// One line for candidates that were refused alike.
fn describe(candidates: &[&Candidate]) -> String {
    let mut line = candidates[0].title();
    for other in &candidates[1..] {
        line += &format!(", {}", other.path.display());
    }
    match candidates[0].refusal() {
        Some(refusal) => format!("{line}: {}", refusal.reason),
        None => format!("{line}: it does not hold this function"),
    }
}

/// Keeps the first of each.
fn without_repeats<T: Clone + Eq + std::hash::Hash>(items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    let mut kept = Vec::new();
    for item in items {
        let is_new = seen.insert(item.clone());
        if is_new {
            kept.push(item);
        }
    }
    kept
}

fn usual_remedy(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Kernel => {
            "install the recorded kernel's package (linux-image, kernel-core), pass its files with \
             --symfs, or pass its vmlinux or boot image with -k"
        }
        ObjectKind::Module => {
            "install the package with the recorded kernel's modules, pass its files with --symfs, \
             or record with --kcore"
        }
        ObjectKind::Bpf => {
            "record with `ferf record` as root and without --no-bpf-event, which keeps BPF \
             programs"
        }
        ObjectKind::Trampoline => "record with --kcore",
        ObjectKind::Runtime => {
            "a Python or Java function has only lines: see them with `ferf report --sort sym,srcline`"
        }
        ObjectKind::Jit | ObjectKind::Anonymous => {
            "make the program write a jitdump (node --perf-prof, python -X perf_jit)"
        }
        ObjectKind::File | ObjectKind::Vdso => {
            "pass the recorded machine's files with --symfs, or run `ferf archive` there"
        }
    }
}
