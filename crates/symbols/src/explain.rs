//! From trails to the lines that every command prints.

use std::sync::Arc;

use base::Diagnostic;
use base::text::{counted, printable};

use crate::{Need, Object};

/// How much of a recording fell into an object.
#[derive(Clone, Debug)]
pub struct ObjectUsage {
    /// `None` for addresses in no map.
    pub object: Option<Arc<Object>>,
    pub samples: u64,
    pub unnamed: u64,
}

pub(crate) fn diagnostics(usage: &[ObjectUsage], verbose: bool) -> Vec<Diagnostic> {
    let mut lines = Vec::new();
    for used in usage {
        let Some(object) = &used.object else { continue };
        let (name, trail) = (printable(object.path()), object.trail());
        if let Some((candidate, _)) = trail.main_refusal(Need::Names).filter(|_| used.unnamed > 0) {
            let lost = counted(used.unnamed, "sample");
            lines.push(Diagnostic::warning(format!("no names for {lost} in {name}: {candidate}")));
        }
        lines.extend(trail.candidates.iter().filter(|_| verbose).map(|it| Diagnostic::note(format!("{name}: {it}"))));
    }
    lines
}
