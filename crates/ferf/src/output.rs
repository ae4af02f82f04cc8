//! Where results go: standard output, or a file that appears only once it is whole.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{AtFlags, CWD, OFlags};
use sys::procfs::path_of;
use tempfile::{NamedTempFile, TempPath};

use crate::exit::UsageError;

const BUFFER_SIZE: usize = 64 << 10;

/// Runs `write` on buffered standard output, and flushes that.
pub fn to_stdout<T>(
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    to_path(Path::new("-"), write)
}

/// Like [`to_stdout`], which `-` stands for. After an error, whatever had the name before still
/// has it.
pub fn to_path<T>(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    Output::open(path, Readers::Usual)?.fill(write)
}

/// Like [`to_path`], where the name must not promise more than the disk has after a power cut.
pub fn to_path_durably(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let output = Output::open(path, Readers::Usual)?;
    let file = output.file.try_clone()?;
    output.fill(|out| {
        write(out)?;
        out.flush()?;
        Ok(file.sync_all()?)
    })
}

/// For work that is too long to do before finding out that [`to_path`] would fail.
pub fn check_path(path: &Path) -> anyhow::Result<()> {
    // Opening a FIFO and closing it again would end its reader.
    if is_special(path) {
        Ok(())
    } else {
        Output::open(path, Readers::Usual).map(drop)
    }
}

pub fn is_terminal(path: &Path) -> bool {
    path == Path::new("-") && io::stdout().is_terminal()
}

/// An output replaces what has its name, and a recording may be the only one of its kind.
pub fn refuse_to_replace(inputs: &[impl AsRef<Path>], output: &Path) -> Result<(), UsageError> {
    if output == Path::new("-") || !output.is_file() {
        return Ok(());
    }
    for input in inputs.iter().map(AsRef::as_ref) {
        let is_read = if input == Path::new("-") {
            is_same_file(Path::new("/dev/stdin"), output)
        } else {
            is_same_file(input, output) || is_part_of_recording(output, input)
        };
        if is_read {
            return Err(UsageError(format!(
                "{} is a recording that is being read; give the output another name",
                output.display()
            )));
        }
    }
    Ok(())
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => one.dev() == other.dev() && one.ino() == other.ino(),
        _ => false,
    }
}

/// A recording can be a folder, with `data`, `data.0` and so on, and `kcore_dir`.
fn is_part_of_recording(file: &Path, recording: &Path) -> bool {
    let (Ok(file), Ok(folder)) = (file.canonicalize(), recording.canonicalize()) else {
        return false;
    };
    let Ok(inside) = file.strip_prefix(folder) else {
        return false;
    };
    let member = inside.iter().next().unwrap_or_default().to_string_lossy();
    let stem = member.trim_end_matches(|it: char| it == '.' || it.is_numeric());
    matches!(stem, "data" | "perf.data" | "kcore_dir")
}

/// Who may read a new file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    /// Those who could read the file that it replaces, or else as the umask says.
    Usual,
    /// For what holds a recording.
    Owner,
}

/// Dropped before [`Output::finish`], it leaves no file behind.
pub struct Output {
    pub file: File,
    /// For messages.
    pub name: String,
    /// `None` for standard output, a pipe or a device.
    draft: Option<Draft>,
}

struct Draft {
    target: PathBuf,
    /// `None` where the file system has files without a name, which not even a signal can leave
    /// behind.
    hidden: Option<TempPath>,
}

fn is_special(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn hide_beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new()
        .prefix(".ferf-")
        .make_in(folder_of(target), make)
}

fn give_name(unnamed: &File, name: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(
        CWD,
        path_of(unnamed),
        CWD,
        name,
        AtFlags::SYMLINK_FOLLOW,
    )?)
}

impl Output {
    pub fn open(path: &Path, readers: Readers) -> anyhow::Result<Output> {
        if path == Path::new("-") {
            // The standard library's handle would search every buffer for its last line.
            let file = io::stdout()
                .as_fd()
                .try_clone_to_owned()
                .context("cannot use standard output")?
                .into();
            return Ok(Output {
                file,
                name: "standard output".into(),
                draft: None,
            });
        }
        let name = path.display().to_string();
        let opened = if is_special(path) || path.is_dir() {
            File::options()
                .write(true)
                .open(path)
                .map(|file| (file, None))
        } else {
            Draft::start(path, readers).map(|(file, draft)| (file, Some(draft)))
        };
        let (file, draft) = opened.with_context(|| format!("cannot create {name}"))?;
        Ok(Output { file, name, draft })
    }

    /// For the commands whose result perf prints on standard error, which leaves standard output
    /// to the workload.
    pub fn log(path: Option<&Path>) -> anyhow::Result<Output> {
        if let Some(path) = path {
            return Output::open(path, Readers::Usual);
        }
        let file = io::stderr().as_fd().try_clone_to_owned();
        Ok(Output {
            file: file.context("cannot use standard error")?.into(),
            name: "standard error".into(),
            draft: None,
        })
    }

    /// Gives the file its name now, so that it can be followed while it is written.
    pub fn named_at_once(mut self) -> anyhow::Result<Output> {
        if let Some(draft) = self.draft.take() {
            let named = draft.finish(&self.file);
            named.with_context(|| format!("cannot create {}", self.name))?;
        }
        Ok(self)
    }

    /// Whether it is a new regular file.
    pub fn is_file(&self) -> bool {
        self.draft.is_some()
    }

    /// Runs `write` on a buffer in front of the file, and finishes.
    pub fn fill<T>(
        self,
        write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut out = BufWriter::with_capacity(
            BUFFER_SIZE,
            Named {
                file: &self.file,
                name: &self.name,
            },
        );
        let result = write(&mut out)?;
        out.flush().context("cannot write the output")?;
        drop(out);
        self.finish()?;
        Ok(result)
    }

    /// Gives the file its name.
    pub fn finish(self) -> anyhow::Result<()> {
        let named = self.draft.map_or(Ok(()), |draft| draft.finish(&self.file));
        named.with_context(|| format!("cannot create {}", self.name))
    }
}

impl Draft {
    fn start(path: &Path, readers: Readers) -> io::Result<(File, Draft)> {
        // A link stays, and what it leads to is replaced.
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let mut options = File::options();
        options.write(true).mode(if readers == Readers::Owner {
            0o600
        } else {
            0o666
        });
        let unnamed = options
            .clone()
            .custom_flags(OFlags::TMPFILE.bits() as i32)
            .open(folder_of(&target));
        let (file, hidden) = match unnamed.ok().filter(|file| path_of(file).exists()) {
            Some(file) => (file, None),
            None => {
                let (file, hidden) =
                    hide_beside(&target, |at| options.create_new(true).open(at))?.into_parts();
                (file, Some(hidden))
            }
        };
        if let (Readers::Usual, Ok(old)) = (readers, target.metadata()) {
            // Some file systems have no modes.
            _ = file.set_permissions(Permissions::from_mode(old.mode() & 0o777));
        }
        Ok((file, Draft { target, hidden }))
    }

    fn finish(self, file: &File) -> io::Result<()> {
        // `link` replaces nothing, so the file gets a hidden name first, and is then renamed.
        let hidden = match self.hidden {
            Some(hidden) => hidden,
            None => hide_beside(&self.target, |at| give_name(file, at))?.into_temp_path(),
        };
        hidden
            .persist(&self.target)
            .map_err(|failure| failure.error)
    }
}

/// Says in every error which output it was.
struct Named<'a> {
    file: &'a File,
    name: &'a str,
}

impl Write for Named<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file
            .write(bytes)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.name)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
