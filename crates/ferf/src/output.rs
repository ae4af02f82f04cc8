//! Where results go: standard output, or a file that appears only once it is whole.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

const BUFFER_SIZE: usize = 64 << 10;

/// Runs `write` on buffered standard output, and flushes that.
pub fn to_stdout<T>(write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>) -> anyhow::Result<T> {
    // The standard library's handle would search every buffer for its last line.
    let file = File::from(io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?);
    buffered(&file, "standard output", write)
}

/// Like [`to_stdout`], which `-` stands for. After an error, whatever had the name before still has it.
pub fn to_path<T>(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>) -> anyhow::Result<T> {
    if path == Path::new("-") {
        return to_stdout(write);
    }
    let name = path.display().to_string();
    let cannot_create = || format!("cannot create {name}");
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return buffered(&File::options().write(true).open(path).with_context(cannot_create)?, &name, write);
    }
    let (draft, target) = draft_for(path)?;
    let result = buffered(draft.as_file(), &name, write)?;
    draft.persist(&target).map_err(|failure| failure.error).with_context(cannot_create)?;
    Ok(result)
}

/// For work that is too long to do before finding out that [`to_path`] would fail.
pub fn check_path(path: &Path) -> anyhow::Result<()> {
    if path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        Ok(())
    } else {
        draft_for(path).map(drop)
    }
}

/// A temporary file beside the file that `path` leads to, and that file's name.
fn draft_for(path: &Path) -> anyhow::Result<(NamedTempFile, PathBuf)> {
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let create = |draft: &Path| File::options().write(true).create_new(true).open(draft);
    let draft = tempfile::Builder::new().prefix(".ferf-").make_in(folder, create);
    Ok((draft.with_context(|| format!("cannot create {}", path.display()))?, target))
}

/// Says in every error which output it was.
struct Named<'a>(&'a File, &'a str);

impl Write for Named<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.1)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn buffered<T>(
    file: &File,
    name: &str,
    write: impl FnOnce(&mut (dyn Write + Send)) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, Named(file, name));
    let result = write(&mut out)?;
    out.flush().context("cannot write the output")?;
    Ok(result)
}
