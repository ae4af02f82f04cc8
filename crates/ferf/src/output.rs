//! Where results go: standard output, or a file that appears only once it is whole.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{AtFlags, CWD, OFlags};
use tempfile::{NamedTempFile, TempPath};

use crate::exit::UsageError;

const BUFFER_SIZE: usize = 64 << 10;

/// Runs `write` on buffered standard output, and flushes that.
pub fn to_stdout<T>(
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    to_path(Path::new("-"), write)
}

/// Like [`to_stdout`], which `-` stands for. After an error, whatever had the name before still has it.
pub fn to_path<T>(
    path: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    Output::open(path, Readers::Usual)?.fill(write)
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
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|it| it.is_file())
            .map(|it| (it.dev(), it.ino()))
    };
    let Some(replaced) = identity(output).filter(|_| output != Path::new("-")) else {
        return Ok(());
    };
    let is_part_of = |input: &Path| {
        let inside = output
            .canonicalize()
            .ok()
            .zip(input.canonicalize().ok())
            .and_then(|(output, folder)| {
                Some(
                    output
                        .strip_prefix(folder)
                        .ok()?
                        .iter()
                        .next()?
                        .to_str()?
                        .to_owned(),
                )
            });
        inside.is_some_and(|name| {
            ["data", "perf.data", "kcore_dir"]
                .contains(&name.trim_end_matches(|it: char| it == '.' || it.is_numeric()))
        })
    };
    let holds_it = |input: &Path| match input == Path::new("-") {
        true => identity(Path::new("/dev/stdin")) == Some(replaced),
        false => identity(input) == Some(replaced) || is_part_of(input),
    };
    match inputs.iter().map(AsRef::as_ref).any(holds_it) {
        true => Err(UsageError(format!(
            "{} is a recording that is being read; give the output another name",
            output.display()
        ))),
        false => Ok(()),
    }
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
    /// `None` where the file system has files without a name, which not even a signal can leave behind.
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

fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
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
        let opened = match is_special(path) || path.is_dir() {
            true => File::options()
                .write(true)
                .open(path)
                .map(|file| (file, None)),
            false => Draft::start(path, readers).map(|(file, draft)| (file, Some(draft))),
        };
        let (file, draft) = opened.with_context(|| format!("cannot create {name}"))?;
        Ok(Output { file, name, draft })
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
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, Named(&self.file, &self.name));
        let result = write(&mut out)?;
        out.flush().context("cannot write the output")?;
        drop(out);
        self.finish().map(|()| result)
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
        let (file, hidden) = match unnamed.ok().filter(|file| link_to(file).exists()) {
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
        // Unlike `rename`, `link` replaces nothing.
        let link = |at: &Path| {
            Ok(rustix::fs::linkat(
                CWD,
                link_to(file),
                CWD,
                at,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        let hidden = match self.hidden {
            Some(hidden) => hidden,
            None => hide_beside(&self.target, link)?.into_temp_path(),
        };
        hidden
            .persist(&self.target)
            .map_err(|failure| failure.error)
    }
}

/// Says in every error which output it was.
struct Named<'a>(&'a File, &'a str);

impl Write for Named<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .write(bytes)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.1)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
