//! From trails to the lines that every command prints.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};

use crate::context::Context;
use crate::evidence::{Confidence, Evidence};
use crate::object::{Object, ObjectKind, UNKNOWN_NAME};
use crate::trail::{Candidate, Need, Trail};

/// What concerns fewer than one sample in this many (0.5%) is told only with `-v`.
const QUIET_BELOW_ONE_IN: u64 = 200;

/// How many of `total` samples a warning has to concern.
pub fn fewest_worth_telling(total: u64, verbose: bool) -> u64 {
    if verbose {
        1
    } else {
        total.div_ceil(QUIET_BELOW_ONE_IN).max(1)
    }
}

/// How much of a recording fell into an object.
#[derive(Clone, Debug)]
pub struct ObjectUsage {
    /// `None` for addresses in no map.
    pub object: Option<Arc<Object>>,
    pub samples: u64,
    pub unnamed: u64,
}

/// An object that samples fell into.
struct Used<'a> {
    object: &'a Object,
    trail: Trail,
    samples: u64,
    unnamed: u64,
}

impl Used<'_> {
    fn is_nameless_kernel(&self) -> bool {
        self.object.kind() == ObjectKind::Kernel
            && self.object.path() != UNKNOWN_NAME
            && self.trail.accepted(Need::Names).is_none()
    }
}

pub(crate) fn diagnostics(
    context: &Context,
    usage: &[ObjectUsage],
    verbose: bool,
) -> Vec<Diagnostic> {
    let mut used = Vec::new();
    let mut unmapped = 0;
    for usage in usage {
        match &usage.object {
            Some(object) => used.push(Used {
                object,
                trail: object.trail(),
                samples: usage.samples,
                unnamed: usage.unnamed,
            }),
            None => unmapped += usage.unnamed,
        }
    }
    used.sort_by_key(|used| (Reverse(used.unnamed), used.object.path()));

    let mut explainer = Explainer {
        context,
        total: usage.iter().map(|usage| usage.samples).sum(),
        verbose,
        lines: Vec::new(),
        blamed: Vec::new(),
    };
    explainer.explain(&used, unmapped);
    if verbose {
        explainer.list_candidates(&used);
    }
    explainer.lines
}

struct Explainer<'a> {
    context: &'a Context,
    /// The number of samples.
    total: u64,
    verbose: bool,
    lines: Vec<Diagnostic>,
    /// The refused candidates that a line has named already.
    blamed: Vec<&'a Candidate>,
}

impl<'a> Explainer<'a> {
    /// `used` is sorted by losses, the largest first.
    fn explain(&mut self, used: &'a [Used], unmapped: u64) {
        if let Some(error) = &self.context.embedded_error {
            let message = format!("the names in the recording are not used: {error}");
            self.lines.push(Diagnostic::warning(message));
        }

        let (kernel, user): (Vec<&Used>, Vec<&Used>) =
            used.iter().partition(|used| used.object.kind().in_kernel());
        let machines: BTreeSet<_> = kernel.iter().map(|used| used.object.machine()).collect();
        for machine in machines {
            let mut family = kernel.clone();
            family.retain(|used| used.object.machine() == machine);
            self.lost_names(&family);
            self.refused_given_files(&family);
            self.unverified_files(family);
        }
        self.lost_names(&user);
        self.unmapped_samples(used, unmapped);

        for used in used {
            // An object with few samples of its own may still be in every stack, so a name that may
            // be wrong is always told.
            let notes = if self.verbose || self.is_worth_telling(used.samples) {
                used.object.side_notes()
            } else {
                used.object.doubts()
            };
            for note in notes {
                if !self.lines.contains(&note) {
                    self.lines.push(note);
                }
            }
        }
    }

    fn is_worth_telling(&self, samples: u64) -> bool {
        samples >= fewest_worth_telling(self.total, self.verbose)
    }

    /// "3 samples (1.5%) have".
    fn share(&self, count: u64) -> String {
        let percent = 100.0 * count as f64 / self.total.max(count) as f64;
        let verb = if count == 1 { "has" } else { "have" };
        format!("{} ({percent:.1}%) {verb}", counted(count, "sample"))
    }

    /// One line for a family of objects. It gives the reason of the one that lost most.
    fn lost_names(&mut self, family: &[&'a Used]) {
        let mut losers = family.to_vec();
        losers.retain(|used| used.unnamed > 0);
        // Modules mostly fail for their kernel's reason.
        let kernel = losers.iter().find(|used| used.is_nameless_kernel());
        let Some(&main) = kernel.or(losers.first()) else {
            return;
        };

        let unnamed = losers.iter().map(|used| used.unnamed).sum();
        if !self.is_worth_telling(unnamed) {
            return;
        }

        let lost = self.share(unnamed);
        let place = match main.object.path() {
            UNKNOWN_NAME => "the kernel".into(),
            _ => printable(main.object.short_name()),
        };
        let others = and_others(losers.len() - 1, "other object");
        let (reason, remedy) = main.trail.why_unnamed();
        self.blamed.extend(main.trail.blamed_for_names());
        self.lines.push(Diagnostic {
            remedy: main.object.contents.remedy_with_package().or(remedy),
            ..Diagnostic::warning(format!("{lost} no name in {place}{others}: {reason}"))
        });
    }

    fn refused_given_files(&mut self, family: &[&'a Used]) {
        let kernels = family
            .iter()
            .filter(|used| used.object.kind() == ObjectKind::Kernel);
        for candidate in kernels.flat_map(|used| used.trail.of(Need::Names)) {
            if let Some(refusal) = candidate.refusal()
                && self.context.options.is_given_kernel_file(&candidate.path)
                && !self.blamed.contains(&candidate)
            {
                self.blamed.push(candidate);
                self.lines.push(Diagnostic {
                    remedy: refusal.remedy.clone(),
                    ..Diagnostic::warning(format!("not using {candidate}"))
                });
            }
        }
    }

    /// One line for the files whose names nothing vouches for, with the core kernel's first.
    fn unverified_files(&mut self, mut family: Vec<&Used>) {
        family.sort_by_key(|used| used.object.kind() != ObjectKind::Kernel);
        let mut unverified: Vec<(&Candidate, &Evidence)> = Vec::new();
        for candidate in family.iter().flat_map(|used| used.trail.of(Need::Names)) {
            if let Some(evidence) = candidate.evidence()
                && evidence.confidence() == Confidence::Unverified
                && !unverified
                    .iter()
                    .any(|(known, _)| known.path == candidate.path)
            {
                unverified.push((candidate, evidence));
            }
        }
        let Some((first, evidence)) = unverified.first() else {
            return;
        };

        let title = first.title();
        let others = and_others(unverified.len() - 1, "other file");
        let message = format!(
            "{title}{others} cannot be verified ({evidence}), though nothing contradicts it"
        );
        let remedy = "if it is of another build or boot, its names may be wrong";
        self.lines
            .push(Diagnostic::note(message).with_remedy(remedy));
    }

    fn unmapped_samples(&mut self, used: &[Used], count: u64) {
        if !self.is_worth_telling(count) {
            return;
        }
        let lost = self.share(count);
        let message = format!("{lost} no name: the recording has no map for their addresses");
        let remedy = if used.iter().any(|used| !used.object.machine().is_host()) {
            "a guest's processes cannot be seen from its host; profile them inside the guest"
        } else {
            "records were lost, or the task could not be read when recording began; record as \
             root or with a larger -m"
        };
        self.lines
            .push(Diagnostic::warning(message).with_remedy(remedy));
    }

    fn list_candidates(&mut self, used: &[Used]) {
        for used in used {
            let name = printable(used.object.path());
            for candidate in &used.trail.candidates {
                let need = candidate.need.name();
                self.lines
                    .push(Diagnostic::note(format!("{name}: for {need}: {candidate}")));
            }
        }
    }
}

/// " and 2 other files", or nothing.
fn and_others(count: usize, noun: &str) -> String {
    match count {
        0 => String::new(),
        _ => format!(" and {}", counted(count as u64, noun)),
    }
}
