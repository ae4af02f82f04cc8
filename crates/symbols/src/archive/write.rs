//! Writing an archive.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::BuildId;
use base::file::{Bytes, open_stored};

use super::{RECORDING, UNDATED, VERSION, VERSION_FILE};
use crate::cache::{Cache, children};

/// A recording that is a folder has one more in it, `kcore_dir`.
const RECORDING_DEPTH: usize = 2;

pub(super) enum Content {
    File(PathBuf),
    Bytes(Bytes),
}

impl Content {
    pub fn is_same_file(&self, other: &Content) -> bool {
        matches!((self, other), (Content::File(one), Content::File(other)) if one == other)
    }
}

/// `folders` has the folder that each build's link leads to.
pub(super) fn write<'a>(
    recording: &Path,
    members: impl Iterator<Item = (&'a PathBuf, &'a Content)>,
    folders: &BTreeMap<BuildId, PathBuf>,
    out: impl Write,
) -> io::Result<()> {
    let mut packed = zstd::Encoder::new(out, 3)?;
    packed.include_checksum(true)?;
    let mut tar = tar::Builder::new(packed);

    append_bytes(&mut tar, VERSION_FILE.as_ref(), VERSION)?;
    append_tree(
        &mut tar,
        &Path::new(RECORDING).join("perf.data"),
        recording,
        RECORDING_DEPTH,
    )?;
    for (name, content) in members {
        match content {
            Content::File(path) => append_tree(&mut tar, name, path, 0)?,
            Content::Bytes(bytes) => append_bytes(&mut tar, name, bytes)?,
        }
    }
    for (id, folder) in folders {
        let mut link = header(tar::EntryType::Symlink, 0);
        tar.append_link(
            &mut link,
            Cache::link_name(id),
            Path::new("../..").join(folder),
        )?;
    }
    tar.into_inner()?.finish()?.flush()
}

fn header(kind: tar::EntryType, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(UNDATED);
    header
}

fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &Path,
    mut header: tar::Header,
    content: impl Read,
) -> io::Result<()> {
    let mut content = content.take(header.size()?);
    tar.append_data(&mut header, name, &mut content)?;
    if content.limit() > 0 {
        return Err(io::Error::other(format!(
            "{} shrank while it was read",
            name.display()
        )));
    }
    Ok(())
}

fn append_bytes(tar: &mut tar::Builder<impl Write>, name: &Path, bytes: &[u8]) -> io::Result<()> {
    append(
        tar,
        name,
        header(tar::EntryType::Regular, bytes.len() as u64),
        bytes,
    )
}

fn append_tree(
    tar: &mut tar::Builder<impl Write>,
    name: &Path,
    path: &Path,
    depth: usize,
) -> io::Result<()> {
    if depth > 0 && path.is_dir() {
        for child in children(path) {
            let name = name.join(child.file_name().unwrap_or_default());
            append_tree(tar, &name, &child, depth - 1)?;
        }
        return Ok(());
    }
    let file = open_stored(path)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    let metadata = file.metadata()?;
    let mut header = header(tar::EntryType::Regular, metadata.len());
    // Only their dates show that a source file is newer than its binary.
    header.set_mtime(metadata.mtime().try_into().unwrap_or(UNDATED));
    append(tar, name, header, file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_shrinks_is_an_error() {
        let mut tar = tar::Builder::new(Vec::new());
        let error = append(
            &mut tar,
            "elf".as_ref(),
            header(tar::EntryType::Regular, 5),
            &b"four"[..],
        )
        .unwrap_err();
        assert_eq!(error.to_string(), "elf shrank while it was read");
    }
}
