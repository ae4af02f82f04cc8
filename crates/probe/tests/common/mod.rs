//! Asking for definitions as `ferf probe -D` does.

use std::sync::Arc;

use probe::{Settings, Target};
use symbols::{LocalHost, Options};

pub fn settings() -> Settings {
    Settings {
        host: Arc::new(LocalHost),
        symbols: Options::default(),
        tracefs: None,
        max_probes: 128,
        with_inlined: true,
    }
}

/// One line for each definition and then for each warning, or the error.
pub fn define(target: &Target, text: &str) -> String {
    let description = match text.parse() {
        Ok(description) => description,
        Err(error) => return format!("error: {error}"),
    };
    let mut notes = Vec::new();
    let probes = match target.plan(&[description], &[], false, &mut notes) {
        Ok(probes) => probes,
        Err(error) => return format!("error: {error}"),
    };
    let mut lines: Vec<String> = probes.iter().map(|it| it.definition.to_string()).collect();
    lines.extend(notes.iter().map(|note| format!("warning: {note}")));
    lines.join("\n")
}

#[track_caller]
pub fn refuses(target: &Target, text: &str, reason: &str) {
    let answer = define(target, text);
    assert!(
        answer.starts_with("error: ") && answer.contains(reason),
        "{text}: {answer}"
    );
}
