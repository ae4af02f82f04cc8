//! `ferf check`

use std::io::{self, Write};

use base::Diagnostic;

use super::version::FEATURES;
use crate::console;
use crate::exit::Outcome;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// What to check
    #[arg(value_parser = ["feature"])]
    what: String,
    /// Features as `version --build-options` names them, separated by commas
    #[arg(required = true, value_delimiter = ',')]
    features: Vec<String>,
    /// Print nothing; the status says whether ferf has them all
    #[arg(short, long)]
    quiet: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut has_all = true;
        for word in &self.features {
            let found = FEATURES.iter().find(|feature| {
                feature.name.eq_ignore_ascii_case(word)
                    || feature.macro_name.eq_ignore_ascii_case(word)
            });
            has_all &= found.is_some_and(|feature| feature.is_on);
            match found {
                _ if self.quiet => {}
                Some(feature) => writeln!(io::stdout(), "{}", feature.line())?,
                None => console::tell(
                    &Diagnostic::warning(format!("ferf has no feature `{word}`"))
                        .with_remedy("`ferf version --build-options` lists those that it knows"),
                ),
            }
        }
        Ok(if has_all {
            Outcome::Complete
        } else {
            Outcome::Status(1)
        })
    }
}
