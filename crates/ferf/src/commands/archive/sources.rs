//! `--sources`: the files that `annotate` shows for the hot functions.

use std::collections::BTreeSet;

use base::Diagnostic;
use base::text::counted;
use bstr::BString;
use profile::Hit;
use symbols::Position;
use symbols::archive::Packing;

/// A function is hot if it has one sample in this many.
const HOT_FROM_ONE_IN: u64 = 1000;
/// A symbol can claim any size. No compiler makes a function as large as this.
const MAX_FUNCTION_SIZE: u64 = 1 << 20;

pub fn add(packing: &mut Packing, hits: &[Hit], options: &annotate::Options) {
    let total: u64 = hits.iter().map(|hit| hit.samples).sum();
    let fewest = total.div_ceil(HOT_FROM_ONE_IN).max(1);
    let mut paths = BTreeSet::new();
    for hit in hits.iter().filter(|hit| hit.samples >= fewest) {
        add_paths(hit, &mut paths);
    }
    if paths.is_empty() {
        let message = "no source file is in the archive: the hot functions have no lines";
        let remedy = "build with -g, or install their debug packages";
        packing
            .diagnostics
            .push(Diagnostic::warning(message).with_remedy(remedy));
    }

    let mut failures = Vec::new();
    for recorded in &paths {
        match annotate::find_source(recorded, options) {
            Ok(file) => packing.add_source(recorded, file),
            Err(failure) => failures.push(failure),
        }
    }
    if let Some(first) = failures.first() {
        let missing = counted(failures.len() as u64, "source file");
        let message = format!("the archive lacks {missing}: {first}");
        let remedy = "say where they are with --prefix";
        packing
            .diagnostics
            .push(Diagnostic::warning(message).with_remedy(remedy));
    }
}

/// Adds the files of a function's lines, and of what is inlined into it.
fn add_paths(hit: &Hit, paths: &mut BTreeSet<BString>) {
    let function = hit.object.function_at(hit.position, hit.time);
    let size = function.map_or(1, |it| it.size.clamp(1, MAX_FUNCTION_SIZE));
    for offset in 0..size {
        let position = Position(hit.position.0.wrapping_add(offset));
        let frames = hit.object.source_frames_at(position, hit.time);
        paths.extend(frames.into_iter().filter_map(|frame| frame.file));
    }
}
