//! Choosing the files of an archive, and writing it.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::file::{Bytes, open_stored};
use base::text::printable;
use base::{BuildId, Diagnostic};
use objfile::elf::Elf;

use super::{RECORDING, VERSION, VERSION_FILE};
use crate::cache::{Cache, EntryKind, KCORES, build_id_of, children};
use crate::cache::{KALLSYMS_COMPANIONS, KERNEL_NAME};
use crate::{Candidate, Confidence, Host, Need, Object, ObjectKind, Position, Source};

enum Content {
    File(PathBuf),
    Bytes(Bytes),
}

/// What is to go into an archive.
#[derive(Default)]
pub struct Packing {
    files: BTreeMap<PathBuf, Content>,
    /// The folder of each build.
    folders: BTreeMap<BuildId, PathBuf>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Packing {
    /// Finds the files that give each object's names, lines and code. The position is any that was hit.
    pub fn of<'a>(
        host: &dyn Host,
        objects: impl IntoIterator<Item = (&'a Arc<Object>, Position)>,
    ) -> Packing {
        let mut packing = Packing::default();
        let has_files = |kind| {
            matches!(
                kind,
                ObjectKind::Kernel | ObjectKind::Module | ObjectKind::File | ObjectKind::Vdso
            )
        };
        for (object, position) in objects
            .into_iter()
            .filter(|(it, _)| has_files(it.kind()) && it.path() != b"[unknown]")
        {
            object.functions();
            object.code(position..Position(position.0.saturating_add(1)), 0);
            object.source_frames(position);
            let trail = object.trail();
            // What is filed under a build id is later taken as verified.
            let trusted = |it: &&Candidate| {
                it.confidence()
                    .is_some_and(|it| it > Confidence::Unverified)
            };
            let mut packed = false;
            for need in [Need::Code, Need::Names, Need::Lines] {
                for candidate in trail.of(need).filter(trusted) {
                    packed |= packing.add(host, object, candidate).is_some();
                }
            }
            // A module without a build id is named by its kernel's kallsyms.
            let is_listed = trail
                .of(Need::Names)
                .filter(trusted)
                .any(|it| it.source == Source::Kallsyms);
            if !packed && !is_listed {
                let refusal = trail
                    .main_refusal(Need::Names)
                    .or_else(|| trail.main_refusal(Need::Code));
                let reason = match (object.build_id(), refusal) {
                    (None, _) => "the recording has no build id for it".into(),
                    (_, Some((candidate, _))) => candidate.to_string(),
                    (_, None) => "no file of it can be verified".into(),
                };
                let message = format!(
                    "{} is not in the archive: {reason}",
                    printable(object.path())
                );
                packing.diagnostics.push(Diagnostic::warning(message));
            }
        }
        packing
    }

    fn add(&mut self, host: &dyn Host, object: &Object, candidate: &Candidate) -> Option<()> {
        let (path, recorded) = (host.locate(&candidate.path), object.recorded_path());
        let bytes = || host.bytes(&candidate.path).ok();
        match candidate.source {
            Source::Kallsyms | Source::SystemMap if object.kind() == ObjectKind::Kernel => {
                let folder = self.folder(KERNEL_NAME.as_bytes(), object.build_id()?);
                self.add_list(host, &candidate.path, &folder)?;
            }
            Source::Kcore
                if !candidate.path.starts_with("/proc") && object.kind() == ObjectKind::Kernel =>
            {
                let folder = Path::new(KCORES)
                    .join(object.build_id()?.to_string())
                    .join("0");
                self.add_list(host, &candidate.path.with_file_name("kallsyms"), &folder)?;
                self.files.insert(folder.join("kcore"), Content::File(path));
            }
            Source::Vdso => {
                let vdso = Elf::parse(crate::user::own_vdso(host)?).ok()?;
                self.put(
                    recorded,
                    vdso.build_id()?,
                    EntryKind::Vdso,
                    Content::Bytes(vdso.bytes().clone()),
                );
            }
            Source::BootImage | Source::Vmlinux if is_boot_image(bytes()?) => {
                let rebuilt = Elf::parse(bytes()?)
                    .ok()
                    .filter(objfile::boot::is_rebuilt)
                    .map(|elf| elf.bytes().clone());
                let image =
                    rebuilt.or_else(|| Some(objfile::boot::to_vmlinux(bytes()?).ok()?.into()))?;
                self.put(
                    KERNEL_NAME.as_bytes(),
                    object.build_id()?,
                    EntryKind::Image,
                    Content::Bytes(image),
                );
            }
            Source::Kallsyms
            | Source::SystemMap
            | Source::Kcore
            | Source::Embedded
            | Source::Record => return None,
            _ => {
                // A file that DWARF refers to has a build id of its own.
                let id = build_id_of(&path).ok()?;
                let is_debug = candidate.need != Need::Code && object.kind() != ObjectKind::Vdso;
                let kind = match (is_debug, object.kind()) {
                    (true, _) => EntryKind::Debug,
                    (_, ObjectKind::Vdso) => EntryKind::Vdso,
                    _ => EntryKind::Elf,
                };
                let is_same =
                    |content: &Content| matches!(content, Content::File(known) if *known == path);
                if !self.files.values().any(is_same) {
                    self.put(recorded, id, kind, Content::File(path));
                }
            }
        }
        Some(())
    }

    fn add_list(&mut self, host: &dyn Host, list: &Path, folder: &Path) -> Option<()> {
        let text = base::decompress::unpack_file(host.bytes(list).ok()?).ok()?;
        self.files
            .insert(folder.join("kallsyms"), Content::Bytes(text));
        for name in KALLSYMS_COMPANIONS {
            self.files.extend(
                host.bytes(&list.with_file_name(name))
                    .map(|it| (folder.join(name), Content::Bytes(it))),
            );
        }
        Some(())
    }

    fn folder(&mut self, path: &[u8], id: BuildId) -> PathBuf {
        self.folders
            .entry(id)
            .or_insert_with(|| Cache::folder_name(path, &id))
            .clone()
    }

    fn put(&mut self, path: &[u8], id: BuildId, kind: EntryKind, content: Content) {
        let name = self.folder(path, id).join(kind.file_name());
        // The file for lines comes last, and has all that the one for names has.
        self.files.insert(name, content);
    }

    pub fn build_count(&self) -> usize {
        self.folders.len()
    }

    pub fn write(&self, recording: &Path, out: impl Write) -> io::Result<()> {
        let mut packed = zstd::Encoder::new(out, 3)?;
        packed.include_checksum(true)?;
        let mut tar = tar::Builder::new(packed);
        append(
            &mut tar,
            VERSION_FILE.as_ref(),
            VERSION.len() as u64,
            VERSION,
        )?;
        append_tree(
            &mut tar,
            &Path::new(RECORDING).join("perf.data"),
            recording,
            2,
        )?;
        for (name, content) in &self.files {
            match content {
                Content::File(path) => append_tree(&mut tar, name, path, 0)?,
                Content::Bytes(bytes) => append(&mut tar, name, bytes.len() as u64, &bytes[..])?,
            }
        }
        for (id, folder) in &self.folders {
            let mut link = header(tar::EntryType::Symlink, 0);
            tar.append_link(
                &mut link,
                Cache::link_name(id),
                Path::new("../..").join(folder),
            )?;
        }
        tar.into_inner()?.finish()?.flush()
    }
}

fn is_boot_image(bytes: Bytes) -> bool {
    Elf::parse(bytes)
        .ok()
        .is_none_or(|elf| objfile::boot::is_rebuilt(&elf) || elf.section(".symtab").is_none())
}

fn header(kind: tar::EntryType, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(1);
    header
}

fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &Path,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut content = content.take(size);
    tar.append_data(
        &mut header(tar::EntryType::Regular, size),
        name,
        &mut content,
    )?;
    match content.limit() {
        0 => Ok(()),
        _ => Err(io::Error::other(format!(
            "{} shrank while it was read",
            name.display()
        ))),
    }
}

fn append_tree(
    tar: &mut tar::Builder<impl Write>,
    name: &Path,
    path: &Path,
    depth: usize,
) -> io::Result<()> {
    if path.is_dir() && depth > 0 {
        let add = |child: &PathBuf| {
            append_tree(
                tar,
                &name.join(child.file_name().unwrap_or_default()),
                child,
                depth - 1,
            )
        };
        return children(path).iter().try_for_each(add);
    }
    let file = open_stored(path)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    append(tar, name, file.metadata()?.len(), file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_shrinks_is_an_error() {
        let error = append(
            &mut tar::Builder::new(Vec::new()),
            "elf".as_ref(),
            5,
            &b"four"[..],
        )
        .unwrap_err();
        assert_eq!(error.to_string(), "elf shrank while it was read");
    }
}
