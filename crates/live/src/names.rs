//! The last step of a recording: the engine finds what its samples hit, and those names go into the
//! file.

use std::path::Path;
use std::sync::Arc;

use profile::Input;
use record::recording::Evidence;
use symbols::{Embedding, LocalHost, Options};

use crate::Error;

/// The names that the finished recording at `path` is to embed.
///
/// `explain` adds where each object's names came from, and which samples have none.
pub fn find_names(
    path: &Path,
    evidence: Evidence,
    sources: &Options,
    explain: bool,
    progress: &(dyn Fn(u64, Option<u64>) + Sync),
) -> Result<Embedding, Error> {
    let options = Options {
        captured: evidence.files,
        loaded_modules: evidence.modules,
        ..sources.clone()
    };
    let mut input = Input::open(path, Arc::new(LocalHost), options)?;
    input.is_live = !evidence.is_from_the_past;
    let session = input.into_session()?;
    let (hits, summary) = profile::hits(&session, progress)?;
    let mut names = session.symbolizer.embed(
        hits.iter().map(|hit| (&hit.object, hit.position, hit.time)),
        evidence.bpf_code,
    );
    if explain {
        names
            .diagnostics
            .extend(session.symbolizer.diagnostics(&summary.usage, true));
    }
    Ok(names)
}
