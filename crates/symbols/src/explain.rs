//! From trails to the lines that every command prints.

use std::path::PathBuf;
use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};

use crate::context::Context;
use crate::{Candidate, Confidence, Fault, Need, Object, ObjectKind, Source, Trail, Verdict};

/// How much of a recording fell into an object.
#[derive(Clone, Debug)]
pub struct ObjectUsage {
    /// `None` for addresses in no map.
    pub object: Option<Arc<Object>>,
    pub samples: u64,
    pub unnamed: u64,
}

struct Used<'a> {
    object: &'a Object,
    trail: Trail,
    unnamed: u64,
}

impl Trail {
    /// Why samples have no name, and what to do about it.
    pub fn why_unnamed(&self) -> (String, Option<String>) {
        if let Some(used) = self.accepted(Need::Names) {
            let cut_off = matches!(&used.verdict, Verdict::Accepted { evidence, .. } if evidence.contains("cut off"));
            let lack = if cut_off {
                "is cut off"
            } else {
                "has no symbol there"
            };
            return (format!("{} {lack}", used.title()), self.remedy.clone());
        }
        match self.main_refusal(Need::Names) {
            Some((candidate, refusal))
                if refusal.fault == Fault::Missing && refusal.remedy.is_none() =>
            {
                let own = self
                    .of(Need::Names)
                    .find(|it| matches!(it.source, Source::Binary | Source::ModuleFile))
                    .unwrap_or(candidate);
                (own.to_string(), self.remedy.clone())
            }
            Some((candidate, refusal)) => (
                candidate.to_string(),
                refusal.remedy.clone().or(self.remedy.clone()),
            ),
            None => ("nothing names this memory".into(), self.remedy.clone()),
        }
    }
}

pub(crate) fn diagnostics(
    context: &Context,
    usage: &[ObjectUsage],
    verbose: bool,
) -> Vec<Diagnostic> {
    let used = usage
        .iter()
        .filter_map(|usage| Some((usage.object.as_deref()?, usage.unnamed)));
    let mut used: Vec<Used> = used
        .map(|(object, unnamed)| Used {
            object,
            trail: object.trail(),
            unnamed,
        })
        .collect();
    used.sort_by(|a, b| (b.unnamed, a.object.path()).cmp(&(a.unnamed, b.object.path())));
    let total = usage.iter().map(|usage| usage.samples).sum();
    let mut lines = Vec::new();
    if let Some(error) = &context.embedded_error {
        lines.push(Diagnostic::warning(format!(
            "the names in the recording are not used: {error}"
        )));
    }
    let (kernel, user): (Vec<&Used>, Vec<&Used>) =
        used.iter().partition(|used| used.object.kind().in_kernel());
    let mut machines: Vec<_> = kernel.iter().map(|used| used.object.machine()).collect();
    machines.sort();
    machines.dedup();
    for machine in machines {
        let own: Vec<&Used> = kernel
            .iter()
            .copied()
            .filter(|used| used.object.machine() == machine)
            .collect();
        lines.extend(lost_names(&own, total));
        lines.extend(doubts(context, &own, &lines));
    }
    lines.extend(lost_names(&user, total));
    let unmapped: u64 = usage
        .iter()
        .filter(|usage| usage.object.is_none())
        .map(|usage| usage.unnamed)
        .sum();
    if unmapped > 0 {
        let message = format!(
            "{} no name: the recording has no map for their addresses",
            share(unmapped, total)
        );
        let remedy = if used.iter().any(|used| !used.object.machine().is_host()) {
            "a guest's processes cannot be seen from its host; profile them inside the guest"
        } else {
            "records were lost, or the task could not be read when recording began; record as root or with a larger -m"
        };
        lines.push(Diagnostic::warning(message).with_remedy(remedy));
    }
    for note in used.iter().flat_map(|used| used.object.side_notes()) {
        if !lines.contains(&note) {
            lines.push(note);
        }
    }
    for used in used.iter().filter(|_| verbose) {
        let name = printable(used.object.path());
        let tell =
            |it: &Candidate| Diagnostic::note(format!("{name}: for {}: {it}", it.need.name()));
        lines.extend(used.trail.candidates.iter().map(tell));
    }
    lines
}

/// "3 samples (1.5%) have".
fn share(count: u64, total: u64) -> String {
    let percent = 100.0 * count as f64 / total.max(count) as f64;
    format!(
        "{} ({percent:.1}%) {}",
        counted(count, "sample"),
        if count == 1 { "has" } else { "have" }
    )
}

/// One line for a family of objects, sorted by their losses. It gives the reason of the one that lost most.
fn lost_names(family: &[&Used], total: u64) -> Option<Diagnostic> {
    let losers: Vec<&Used> = family
        .iter()
        .copied()
        .filter(|used| used.unnamed > 0)
        .collect();
    // Modules mostly fail for their kernel's reason.
    let is_nameless_kernel = |used: &&&Used| {
        used.object.kind() == ObjectKind::Kernel
            && used.object.path() != b"[unknown]"
            && used.trail.accepted(Need::Names).is_none()
    };
    let main = losers.iter().find(is_nameless_kernel).or(losers.first())?;
    let place = match main.object.path() {
        b"[unknown]" => "the kernel".into(),
        _ => printable(main.object.short_name()),
    };
    let others = match losers.len() as u64 - 1 {
        0 => String::new(),
        count => format!(" and {}", counted(count, "other object")),
    };
    let (reason, remedy) = main.trail.why_unnamed();
    let lost = share(losers.iter().map(|used| used.unnamed).sum(), total);
    Some(Diagnostic {
        remedy,
        ..Diagnostic::warning(format!("{lost} no name in {place}{others}: {reason}"))
    })
}

/// Files that the user gave and that were refused, and names that nothing vouches for.
fn doubts(context: &Context, family: &[&Used], said: &[Diagnostic]) -> Vec<Diagnostic> {
    let options = &context.options;
    let given = [
        &options.kallsyms,
        &options.vmlinux,
        &options.guest_kallsyms,
        &options.guest_vmlinux,
    ];
    let is_given = |path: &PathBuf| given.iter().any(|given| given.as_ref() == Some(path));
    let mut lines = Vec::new();
    let proper = family
        .iter()
        .filter(|used| used.object.kind() == ObjectKind::Kernel);
    for candidate in proper
        .flat_map(|used| used.trail.of(Need::Names))
        .filter(|it| is_given(&it.path))
    {
        let is_said = |line: &Diagnostic| line.message.contains(&candidate.to_string());
        if let Some(refusal) = candidate
            .refusal()
            .filter(|_| !said.iter().chain(&lines).any(is_said))
        {
            lines.push(Diagnostic {
                remedy: refusal.remedy.clone(),
                ..Diagnostic::warning(format!("not using {candidate}"))
            });
        }
    }
    let mut by_kind = family.to_vec();
    by_kind.sort_by_key(|used| used.object.kind() != ObjectKind::Kernel);
    let accepted = by_kind.iter().flat_map(|used| used.trail.of(Need::Names));
    let mut unverified: Vec<&Candidate> = Vec::new();
    for candidate in
        accepted.filter(|candidate| candidate.confidence() == Some(Confidence::Unverified))
    {
        if !unverified.iter().any(|known| known.path == candidate.path) {
            unverified.push(candidate);
        }
    }
    if let [first, rest @ ..] = &unverified[..]
        && let Verdict::Accepted { evidence, .. } = &first.verdict
    {
        let more = if rest.is_empty() {
            String::new()
        } else {
            format!(" and {}", counted(rest.len() as u64, "other file"))
        };
        let message = format!(
            "{}{more} cannot be verified ({evidence}), though nothing contradicts it",
            first.title()
        );
        lines.push(
            Diagnostic::note(message)
                .with_remedy("if it is of another build or boot, its names may be wrong"),
        );
    }
    lines
}
