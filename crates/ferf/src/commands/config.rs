//! `ferf config`

use std::path::{Path, PathBuf};

use anyhow::Context;
use base::Diagnostic;
use base::text::printable;

use crate::config::{self, Settings, file};
use crate::exit::{Outcome, UsageError};
use crate::{console, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show every setting (the default)
    #[arg(short, long, conflicts_with = "settings")]
    list: bool,
    /// Use only /etc/perfconfig
    #[arg(long, conflicts_with = "user")]
    system: bool,
    /// Use only ~/.perfconfig
    #[arg(long)]
    user: bool,
    /// A setting to show, or with a value, to change
    #[arg(value_name = "SECTION.NAME[=VALUE]")]
    settings: Vec<String>,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut changes = Vec::new();
        let mut asked = Vec::new();
        for setting in &self.settings {
            let (key, value) = match setting.split_once('=') {
                Some((key, value)) => (key, Some(value)),
                None => (setting.as_str(), None),
            };
            let key = key.trim().to_lowercase();
            if file::split_key(&key).is_none() {
                return Err(UsageError(format!(
                    "`{key}` is not a key; write SECTION.NAME, such as tui.report"
                ))
                .into());
            }
            match value {
                Some(value) => changes.push((key, value.trim())),
                None => asked.push(key),
            }
        }
        if !changes.is_empty() {
            change(&self.one_file()?, &changes)?;
        }
        if self.settings.is_empty() || !asked.is_empty() {
            self.show(&asked)?;
        }
        Ok(Outcome::Complete)
    }

    fn one_file(&self) -> anyhow::Result<PathBuf> {
        if self.system {
            return Ok(config::SYSTEM_FILE.into());
        }
        if !self.user
            && let Some(chosen) = config::chosen_file()
        {
            return Ok(chosen);
        }
        config::user_file().context("HOME is not set, so there is no ~/.perfconfig")
    }

    fn show(&self, asked: &[String]) -> anyhow::Result<()> {
        let files = if self.system || self.user {
            vec![self.one_file()?]
        } else {
            config::files()
        };
        let mut all: Vec<file::Entry> = Vec::new();
        for entry in files.iter().flat_map(|path| config::entries(path)) {
            match all.iter_mut().find(|known| known.key == entry.key) {
                Some(known) => *known = entry,
                None => all.push(entry),
            }
        }

        let mut shown = Vec::new();
        if asked.is_empty() {
            shown.extend(&all);
        }
        for key in asked {
            shown.extend(all.iter().find(|entry| entry.key == *key));
        }
        output::to_stdout(|out| {
            for entry in shown {
                writeln!(
                    out,
                    "{}={}",
                    printable(entry.key.as_bytes()),
                    printable(entry.value.as_bytes())
                )?;
            }
            Ok(())
        })
    }
}

fn change(path: &Path, changes: &[(String, &str)]) -> anyhow::Result<()> {
    let mut text = config::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    for (key, value) in changes {
        let has_effect = Settings::default()
            .set(key, value)
            .map_err(|mistake| UsageError(format!("{key}: {mistake}")))?;
        if !has_effect {
            console::tell(&Diagnostic::note(format!("{key} has no effect on ferf")));
        }
        if let Some((section, name)) = file::split_key(key) {
            text = file::with_setting(&text, section, name, value);
        }
    }
    output::to_path(path, |out| Ok(out.write_all(&text)?))
}
