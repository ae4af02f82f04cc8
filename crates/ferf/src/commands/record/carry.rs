//! The last step of a recording: the engine finds what its samples hit, and those names go into the file.

use std::path::Path;
use std::sync::Arc;

use profile::Input;
use record::recording::Evidence;
use symbols::{Embedding, LocalHost, Options};

use crate::progress::Progress;

/// `explain` adds where each object's names came from, and which samples have none.
pub fn carry_names(
    path: &Path,
    evidence: Evidence,
    sources: &Options,
    explain: bool,
    progress: Progress,
) -> anyhow::Result<Embedding> {
    let options = Options {
        captured: evidence.files,
        loaded_modules: evidence.modules,
        ..sources.clone()
    };
    let mut input = Input::open(path, Arc::new(LocalHost), options)?;
    input.is_live = true;
    let session = input.into_session()?;
    let (hits, summary) = profile::hits(&session, progress)?;
    let mut carry = session.symbolizer.embed(
        hits.iter().map(|hit| (&hit.object, hit.position, hit.time)),
        evidence.bpf_code,
    );
    if explain {
        carry
            .diagnostics
            .extend(session.symbolizer.diagnostics(&summary.usage, true));
    }
    Ok(carry)
}
