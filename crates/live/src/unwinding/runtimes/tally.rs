//! The samples whose Python or Java frames could not be given, and why.

use base::Diagnostic;
use base::text::counted;
use hashbrown::HashMap;
use symbols::user::Language;

use super::process::Obstacle;

/// A few reads always race, and those are left to `-v`.
const PERCENT_WORTH_A_WARNING: u64 = 2;
const FEWEST_WORTH_A_WARNING: u64 = 10;

#[derive(Default)]
pub(super) struct Tally {
    /// Samples in Python code.
    pub merged: u64,
    pub without_callers: u64,
    pub raced: u64,
    refused: HashMap<(Language, Obstacle), u64>,
}

impl Tally {
    pub fn refuse(&mut self, language: Language, obstacle: &Obstacle) {
        *self
            .refused
            .entry((language, obstacle.clone()))
            .or_default() += 1;
    }

    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        let mut lines = Vec::new();
        for ((language, obstacle), samples) in &self.refused {
            lines.push(explain(*language, obstacle, *samples));
        }
        lines.sort_by(|one, other| one.message.cmp(&other.message));

        let all = self.merged + self.without_callers + self.raced;
        for (samples, effect) in [
            (self.without_callers, "have their function but no callers"),
            (self.raced, "have only the interpreter's frames"),
        ] {
            let is_common =
                samples >= FEWEST_WORTH_A_WARNING && 100 * samples >= PERCENT_WORTH_A_WARNING * all;
            if is_common || verbose && samples > 0 {
                let percent = 100.0 * samples as f64 / all as f64;
                lines.push(Diagnostic::warning(format!(
                    "{samples} of {all} samples in Python code ({percent:.1}%) {effect}: the \
                     thread had moved on before its stack could be read"
                )));
            }
        }
        lines
    }
}

fn explain(language: Language, obstacle: &Obstacle, samples: u64) -> Diagnostic {
    let cause = match obstacle {
        Obstacle::Unsupported(error) => error.to_string(),
        Obstacle::Forbidden => "ferf may not read the process's memory".into(),
        Obstacle::Architecture => "ferf does not read this runtime on this architecture".into(),
    };
    let samples = counted(samples, "sample");
    let warning = Diagnostic::warning(format!(
        "{language:?} frames are missing from {samples}, which keep their native ones: {cause}"
    ));
    match (obstacle, language) {
        (Obstacle::Forbidden, _) => warning.with_remedy("let ferf start the program, run it as root, or set kernel.yama.ptrace_scope to 0"),
        (_, Language::Python) => warning.with_remedy("from 3.12 on, `python -X perf` names its functions itself"),
        (_, Language::Java) => warning.with_remedy(
            "run java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        ),
    }
}
