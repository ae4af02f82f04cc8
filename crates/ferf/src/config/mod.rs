//! perf's configuration: `/etc/perfconfig`, then `~/.perfconfig`. A flag always wins over it.

pub mod file;
mod settings;

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base::Diagnostic;
pub use settings::Settings;

use crate::console;

pub const SYSTEM_FILE: &str = "/etc/perfconfig";
const LARGEST_FILE: u64 = 1 << 20;

/// Read on first use, which is also when its mistakes are told.
pub fn get() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| {
        let mut settings = Settings::default();
        for path in files() {
            for entry in entries(&path) {
                if let Err(mistake) = settings.set(&entry.key, &entry.value) {
                    pass_over(
                        &path,
                        entry.lines.start,
                        &format!("{}: {mistake}", entry.key),
                    );
                }
            }
        }
        settings
    })
}

/// A path from the environment.
pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The one file that is used in place of all others.
pub fn chosen_file() -> Option<PathBuf> {
    variable("PERF_CONFIG")
}

pub fn user_file() -> Option<PathBuf> {
    Some(variable("HOME")?.join(".perfconfig"))
}

/// A later one wins.
pub fn files() -> Vec<PathBuf> {
    if let Some(only) = chosen_file() {
        return vec![only];
    }
    let mut files = Vec::new();
    if !is_switched_on("PERF_CONFIG_NOSYSTEM") {
        files.push(SYSTEM_FILE.into());
    }
    if !is_switched_on("PERF_CONFIG_NOGLOBAL")
        && let Some(path) = user_file()
    {
        if is_foreign(&path) {
            let message = format!("{} is not used, since another user owns it", path.display());
            console::tell(&Diagnostic::warning(message));
        } else {
            files.push(path);
        }
    }
    files
}

fn is_switched_on(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| settings::boolean(&value) == Ok(true))
}

/// The file can name a program to run, and `sudo` may leave HOME at another user's folder.
fn is_foreign(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    path.metadata()
        .is_ok_and(|file| file.uid() != 0 && file.uid() != user)
}

/// Empty where there is no such file.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if !path.try_exists()? || path == Path::new("/dev/null") {
        return Ok(Vec::new());
    }
    let mut text = Vec::new();
    base::file::open_regular(path)?
        .take(LARGEST_FILE + 1)
        .read_to_end(&mut text)?;
    if text.len() as u64 > LARGEST_FILE {
        Err(io::Error::other("it is larger than 1 MiB"))
    } else {
        Ok(base::text_file::decode(&text))
    }
}

/// Warns of what cannot be read.
pub fn entries(path: &Path) -> Vec<file::Entry> {
    let text = read(path).unwrap_or_else(|error| {
        // As after `su` without a new HOME: the file may not even exist.
        if path.symlink_metadata().is_ok() {
            console::tell(&Diagnostic::warning(format!(
                "{} is not used: {error}",
                path.display()
            )));
        }
        Vec::new()
    });
    let parsed = file::parse(&String::from_utf8_lossy(&text));
    for mistake in &parsed.mistakes {
        pass_over(path, mistake.line, mistake.message);
    }
    parsed.entries
}

fn pass_over(path: &Path, line: usize, mistake: &str) {
    console::tell(&Diagnostic::warning(format!(
        "line {} of {} is not used: {mistake}",
        line + 1,
        path.display()
    )));
}
