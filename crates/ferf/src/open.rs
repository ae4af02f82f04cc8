//! Opening a recording on this machine, and telling the user what was wrong with it.

use std::path::Path;
use std::sync::Arc;

use base::text::counted;
use perfdata::Remarks;
use profile::{Input, Session, Summary};
use symbols::{LocalHost, Options};

use crate::console;
use crate::exit::Outcome;

pub fn open_input(path: &Path, options: Options) -> anyhow::Result<Input> {
    let input = Input::open(path, Arc::new(LocalHost), options)?;
    for diagnostic in &input.diagnostics {
        console::tell(diagnostic);
    }
    Ok(input)
}

pub fn open_session(path: &Path, options: Options) -> anyhow::Result<Session> {
    Ok(open_input(path, options)?.into_session()?)
}

/// Says what was wrong with the file.
pub fn conclude(session: &Session, summary: &Summary) -> Outcome {
    for diagnostic in &summary.diagnostics(false) {
        console::tell(diagnostic);
    }
    tell_damage(&session.path, &summary.remarks)
}

pub fn tell_damage(path: &Path, remarks: &Remarks) -> Outcome {
    if remarks.damaged_places == 0 {
        return Outcome::Complete;
    }
    let name = path.display();
    for damage in &remarks.damage {
        console::error(&format!("{name} {} {damage}", damage.verdict()));
    }

    let unlisted = remarks.damaged_places - remarks.damage.len() as u64;
    let more = if unlisted > 0 {
        format!(" in {} more", counted(unlisted, "place"))
    } else {
        String::new()
    };
    console::line(&format!(
        "ferf: {name} is incomplete{more}; every whole record was used, \
         and `ferf inject` can save those"
    ));
    Outcome::Partial
}
