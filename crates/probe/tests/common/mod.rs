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
    let mut notes = Vec::new();
    match text
        .parse()
        .and_then(|description| target.plan(&[description], &[], false, &mut notes))
    {
        Ok(probes) => {
            let definitions = probes.iter().map(|probe| probe.definition.to_string());
            definitions
                .chain(notes.iter().map(|note| format!("warning: {note}")))
                .collect::<Vec<_>>()
                .join("\n")
        }
        Err(error) => format!("error: {error}"),
    }
}

#[track_caller]
pub fn refuses(target: &Target, text: &str, reason: &str) {
    let answer = define(target, text);
    assert!(
        answer.starts_with("error: ") && answer.contains(reason),
        "{text}: {answer}"
    );
}
