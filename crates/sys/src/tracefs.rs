//! tracefs: the kernel's tracepoints, and its lists of dynamic probes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base::glob;

const FIRST_READ: usize = 4096;
const USUAL_PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("tracefs is not mounted; as root, run `mount -t tracefs tracefs /sys/kernel/tracing`")]
    NotMounted,
    #[error(
        "no permission to use {0}; run as root, or open tracefs to a group with \
         `mount -o remount,mode=750,gid=GROUP /sys/kernel/tracing`"
    )]
    Forbidden(PathBuf),
    #[error("the kernel was built without {0}, so it has no such probes")]
    Unsupported(&'static str),
    #[error("cannot use {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    /// `explanation` is the kernel's own, from `error_log`.
    #[error(
        "the kernel refused `{command}`: {}",
        explanation.clone().unwrap_or_else(|| cause.to_string())
    )]
    Refused {
        command: String,
        cause: io::Error,
        explanation: Option<String>,
    },
}

impl Error {
    fn io(path: PathBuf, cause: io::Error) -> Error {
        if cause.kind() == io::ErrorKind::PermissionDenied {
            Error::Forbidden(path)
        } else {
            Error::Io { path, cause }
        }
    }

    /// For the list of one kind of probes, which a kernel without them lacks.
    fn of_probes(kind: ProbeKind, path: PathBuf, cause: io::Error) -> Error {
        if cause.kind() == io::ErrorKind::NotFound {
            return Error::Unsupported(kind.config_option());
        }
        Error::io(path, cause)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventName {
    pub system: String,
    pub name: String,
}

impl std::fmt::Display for EventName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{}:{}", self.system, self.name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    Kernel,
    User,
}

impl ProbeKind {
    fn file(self) -> &'static str {
        match self {
            ProbeKind::Kernel => "kprobe_events",
            ProbeKind::User => "uprobe_events",
        }
    }

    fn config_option(self) -> &'static str {
        match self {
            ProbeKind::Kernel => "CONFIG_KPROBE_EVENTS",
            ProbeKind::User => "CONFIG_UPROBE_EVENTS",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Tracefs {
    root: PathBuf,
}

impl Tracefs {
    /// The mounted tracefs, if this user may read it.
    pub fn find() -> Result<Tracefs, Error> {
        let mut problem = Error::NotMounted;
        for root in USUAL_PLACES
            .map(PathBuf::from)
            .into_iter()
            .chain(mount_points())
        {
            match fs::read_dir(root.join("events")) {
                Ok(_) => return Ok(Tracefs { root }),
                Err(cause)
                    if cause.kind() == io::ErrorKind::PermissionDenied
                        && matches!(problem, Error::NotMounted) =>
                {
                    problem = Error::Forbidden(root);
                }
                Err(_) => {}
            }
        }
        Err(problem)
    }

    pub fn at(root: impl Into<PathBuf>) -> Tracefs {
        Tracefs { root: root.into() }
    }

    /// A file such as `README`, `printk_formats` or `events/header_page`.
    pub fn read(&self, file: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        let path = self.root.join(file);
        // `header_page` and `header_event` end after the first read, however little that asked for.
        let mut text = Vec::with_capacity(FIRST_READ);
        let read = File::open(&path).and_then(|mut file| file.read_to_end(&mut text));
        read.map_err(|cause| Error::io(path, cause))?;
        Ok(text)
    }

    /// The events whose subsystem and name match these patterns, sorted.
    pub fn events(&self, system: &str, name: &str) -> Result<Vec<EventName>, Error> {
        let root = self.root.join("events");
        let mut events = Vec::new();
        for system in folders_in(&root, system)? {
            let folder = root.join(&system);
            for name in folders_in(&folder, name)? {
                // Most events of `ftrace` have no id, and cannot be recorded.
                if system != "ftrace" || folder.join(&name).join("id").exists() {
                    let system = system.clone();
                    events.push(EventName { system, name });
                }
            }
        }
        events.sort();
        Ok(events)
    }

    /// The event's `format` file, which also holds its id.
    pub fn format(&self, event: &EventName) -> Result<Vec<u8>, Error> {
        self.read(format!("events/{}/{}/format", event.system, event.name))
    }

    /// The installed probes, one definition a line.
    pub fn probes(&self, kind: ProbeKind) -> Result<Vec<u8>, Error> {
        let path = self.root.join(kind.file());
        fs::read(&path).map_err(|cause| Error::of_probes(kind, path, cause))
    }

    /// Adds a probe, or removes one with `-:GROUP/EVENT`.
    pub fn change_probes(&self, kind: ProbeKind, command: &str) -> Result<(), Error> {
        let path = self.root.join(kind.file());
        // Truncating this file would remove every probe.
        let file = File::options().append(true).open(&path);
        let mut file = file.map_err(|cause| Error::of_probes(kind, path, cause))?;
        file.write_all(format!("{command}\n").as_bytes())
            .map_err(|cause| {
                let log = self.read("error_log").unwrap_or_default();
                Error::Refused {
                    command: command.into(),
                    cause,
                    explanation: explanation(&log, command),
                }
            })
    }
}

/// The log's last entry, if it is about `command`: a message, the command, and a line with a
/// caret.
fn explanation(log: &[u8], command: &str) -> Option<String> {
    let log = String::from_utf8_lossy(log);
    let [message, logged, _] = *log.lines().collect::<Vec<_>>().last_chunk()?;
    let (_, logged) = logged.split_once("Command: ")?;
    if logged.trim() != command {
        return None;
    }
    let (_, message) = message.split_once("error: ")?;
    Some(message.into())
}

fn folders_in(folder: &Path, pattern: &str) -> Result<Vec<String>, Error> {
    let entries = fs::read_dir(folder).map_err(|cause| Error::io(folder.into(), cause))?;
    let folders = entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names
        .filter(|name| glob::matches(pattern.as_bytes(), name.as_bytes()))
        .collect())
}

fn mount_points() -> Vec<PathBuf> {
    let mounts = fs::read("/proc/mounts").unwrap_or_default();
    crate::procfs::parse_mounts(&String::from_utf8_lossy(&mounts))
        .into_iter()
        .filter(|mount| mount.kind == "tracefs")
        .map(|mount| mount.place)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_matched_and_probes_appended() {
        let root = tempfile::tempdir().unwrap();
        for event in ["sched/wake", "sched/switch", "irq/switch", "ftrace/print"] {
            fs::create_dir_all(root.path().join("events").join(event)).unwrap();
        }
        fs::write(root.path().join("events/sched/enable"), "0").unwrap();
        fs::write(root.path().join("kprobe_events"), "p:a/b c\n").unwrap();
        let tracefs = Tracefs::at(root.path());
        let names = |system, name| {
            tracefs
                .events(system, name)
                .unwrap()
                .iter()
                .map(|e| e.to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            names("*", "*"),
            ["irq:switch", "sched:switch", "sched:wake"]
        );
        assert_eq!(names("sched", "s*"), ["sched:switch"]);
        assert!(names("..", "events").is_empty());

        tracefs.change_probes(ProbeKind::Kernel, "p:d/e f").unwrap();
        assert_eq!(
            tracefs.probes(ProbeKind::Kernel).unwrap(),
            b"p:a/b c\np:d/e f\n"
        );
        assert!(matches!(
            tracefs.change_probes(ProbeKind::User, "p"),
            Err(Error::Unsupported("CONFIG_UPROBE_EVENTS"))
        ));
    }

    #[test]
    fn only_the_log_entry_for_this_command_explains_it() {
        let log = b"[ 1.5] trace_kprobe: error: Invalid register name\n  \
                    Command: p f %zz\n             ^\n";
        assert_eq!(
            explanation(log, "p f %zz").as_deref(),
            Some("Invalid register name")
        );
        assert_eq!(explanation(log, "p g"), None);
    }
}
