//! A command's flags as they were typed, to offer another command that has the same.

use base::text::printable;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

/// It has no flags of its own. Flatten it in first: the fields before it take their values away.
#[derive(Clone, Debug, Default)]
pub struct GivenFlags(ArgMatches);

impl GivenFlags {
    /// The flags of `Own` that were given and that `Other` has too, each with its value if it has
    /// one. `None` where the command was not typed.
    pub fn shared<Own: Args, Other: Args>(&self, except: &[&str]) -> Option<Vec<Vec<String>>> {
        self.0.ids().next()?;
        let own = Own::augment_args(Command::new(""));
        let other = Other::augment_args(Command::new(""));
        let mut flags = Vec::new();
        for id in self.0.ids() {
            let Some(flag) = own.get_arguments().find(|it| it.get_id() == id) else {
                continue;
            };
            let Some(long) = flag.get_long() else {
                continue;
            };
            let is_shared = other.get_arguments().any(|it| it.get_long() == Some(long));
            let was_typed = self.0.value_source(id.as_str()) == Some(ValueSource::CommandLine);
            if !is_shared || !was_typed || except.contains(&long) {
                continue;
            }

            let name = format!("--{long}");
            let values = self.0.get_raw(id.as_str()).unwrap_or_default();
            if !flag.get_action().takes_values() || values.len() == 0 {
                flags.push(vec![name]);
                continue;
            }
            for value in values {
                flags.push(vec![
                    name.clone(),
                    printable(value.as_encoded_bytes()).into(),
                ]);
            }
        }
        Some(flags)
    }
}

impl FromArgMatches for GivenFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<GivenFlags, clap::Error> {
        Ok(GivenFlags(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Args for GivenFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
