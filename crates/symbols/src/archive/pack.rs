//! Choosing the files of an archive.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::bytes::Sink;
use base::file::Bytes;
use base::text::printable;
use base::{BuildId, Diagnostic, Endian};
use objfile::boot;
use objfile::elf::Elf;

use super::write::Content;
use crate::archived::{ARCHIVED_FILES, ARCHIVED_SOURCES, ArchivedFile, source_name};
use crate::cache::{Cache, EntryKind, KALLSYMS_COMPANIONS, KCORES, KERNEL_NAME, build_id_of};
use crate::checksum::Checksum;
use crate::code::Position;
use crate::embedded::UserFiles;
use crate::evidence::Confidence;
use crate::host::Host;
use crate::identity::{Fingerprint, Original};
use crate::object::{Object, ObjectKind, UNKNOWN_NAME};
use crate::symbolizer::Symbolizer;
use crate::trail::{Candidate, Need, Source, Trail};

/// What is to go into an archive.
pub struct Packing<'a> {
    host: &'a dyn Host,
    /// By their names in the archive.
    files: BTreeMap<PathBuf, Content>,
    sources: BTreeMap<PathBuf, Content>,
    /// The folder that each build's link leads to.
    folders: BTreeMap<BuildId, PathBuf>,
    /// The binaries that are packed, since a build id does not tell them apart.
    binaries: Vec<(Option<BuildId>, Checksum)>,
    /// What a report here uses, and the archive lacks.
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> Packing<'a> {
    /// Finds the files that give the names, lines and code of some hits, which are sorted by
    /// object.
    pub fn of<'h>(
        symbolizer: &'a Symbolizer,
        hits: impl IntoIterator<Item = (&'h Arc<Object>, Position)>,
    ) -> Packing<'a> {
        let mut packing = Packing {
            host: symbolizer.host(),
            files: BTreeMap::new(),
            sources: BTreeMap::new(),
            folders: BTreeMap::new(),
            binaries: Vec::new(),
            diagnostics: Vec::new(),
        };
        let hits = Vec::from_iter(hits);
        for of_object in hits.chunk_by(|(one, _), (other, _)| one.id() == other.id()) {
            let (object, first) = of_object[0];
            // An object finds its files when it is asked for what is in them.
            object.functions();
            object.code(first..Position(first.0.saturating_add(1)), 0);
            object.source_frames(first);
            if object.kind() == ObjectKind::File {
                // Each unit may have a file of its own.
                for &(_, position) in of_object {
                    object.inlined_calls(position);
                }
            }
            packing.add_object(object);
        }
        packing.add_index(&symbolizer.user_files());
        packing
    }

    fn add_index(&mut self, files: &UserFiles) {
        for title in &files.left_out {
            let message = format!("{title} is not in the archive: it is larger than 1 GiB");
            self.diagnostics.push(Diagnostic::warning(message));
        }
        if !files.is_empty() {
            let mut index = Vec::new();
            files.encode(&mut Sink::new(&mut index, Endian::Little));
            self.put_by_name(ArchivedFile::Index, Content::Bytes(index.into()));
        }
    }

    /// Adds the source file that debug information calls `recorded`.
    pub fn add_source(&mut self, recorded: &[u8], file: PathBuf) {
        let name = Path::new(ARCHIVED_SOURCES).join(source_name(recorded));
        self.sources.insert(name, Content::File(file));
    }

    pub fn build_count(&self) -> usize {
        let is_by_name = |name: &&PathBuf| name.extension().is_some_and(|it| it == "elf");
        self.folders.len() + self.files.keys().filter(is_by_name).count()
    }

    pub fn source_count(&self) -> usize {
        self.sources.len()
    }

    pub fn write(&self, recording: &Path, out: impl std::io::Write) -> std::io::Result<()> {
        let members = self.sources.iter().chain(&self.files);
        super::write::write(recording, members, &self.folders, out)
    }

    fn add_object(&mut self, object: &Object) {
        let trail = object.trail();
        let is_whole = match object.kind() {
            ObjectKind::Kernel if object.path() == UNKNOWN_NAME => true,
            ObjectKind::Kernel | ObjectKind::Module => self.add_kernel_files(object, &trail),
            ObjectKind::File | ObjectKind::Vdso => self.add_user_files(object, &trail),
            // Its files go into the index.
            ObjectKind::Jit => trail.accepted(Need::Names).is_some(),
            ObjectKind::Runtime
            | ObjectKind::Bpf
            | ObjectKind::Trampoline
            | ObjectKind::Anonymous => true,
        };
        if !is_whole {
            self.report_missing(object, &trail);
        }
    }

    fn report_missing(&mut self, object: &Object, trail: &Trail) {
        let refused = trail
            .main_refusal(Need::Names)
            .or_else(|| trail.main_refusal(Need::Code));
        let reason = match (object.kind(), refused) {
            (kind, _) if kind.in_kernel() && object.build_id().is_none() => {
                "the recording has no build id for it".into()
            }
            (_, Some((candidate, _))) => candidate.to_string(),
            (_, None) => "no file of it can be verified".into(),
        };
        let message = format!(
            "{} is not in the archive: {reason}",
            printable(object.path())
        );
        self.diagnostics.push(Diagnostic::warning(message));
    }

    /// Returns whether anything names the object.
    fn add_user_files(&mut self, object: &Object, trail: &Trail) -> bool {
        let original = object.contents.original();
        let mut is_packed = original.is_some();
        if let Some(original) = &original {
            self.add_binary(object, original);
        }
        for candidate in &trail.candidates {
            let is_debug_file = matches!(
                candidate.source,
                Source::DebugFile | Source::Cache | Source::Debuginfod
            ) && original.as_ref().is_none_or(|it| it.path != candidate.path);
            if is_debug_file && candidate.evidence().is_some() {
                is_packed |= self
                    .add_by_build_id(object, candidate, EntryKind::Debug)
                    .is_some();
            }
        }
        for (name, path) in object.contents.debug_files_by_name() {
            let content = Content::File(self.host.locate(&path));
            if !self.holds(&content) {
                self.put_by_name(name, content);
            }
        }
        is_packed
    }

    fn holds(&self, content: &Content) -> bool {
        self.files.values().any(|known| known.is_same_file(content))
    }

    /// The first file of a build goes into the cache's layout, where perf finds it too.
    fn add_binary(&mut self, object: &Object, original: &Original) {
        let content = if self.host.open(&original.path).is_ok() {
            Content::File(self.host.locate(&original.path))
        } else {
            Content::Bytes(original.bytes.clone())
        };
        let checksum = Fingerprint::of_bytes(original.bytes.clone()).content;
        let id = match object.kind() {
            ObjectKind::Vdso => original.build_id,
            _ => object.build_id().and(original.build_id),
        };
        if self.binaries.contains(&(id, checksum)) {
            return;
        }

        let is_first = !self.binaries.iter().any(|(known, _)| *known == id);
        self.binaries.push((id, checksum));
        match id {
            Some(id) if object.kind() == ObjectKind::Vdso => {
                self.put(object.recorded_path(), id, EntryKind::Vdso, content);
            }
            Some(id) if is_first => self.put(object.recorded_path(), id, EntryKind::Elf, content),
            _ => self.put_by_name(ArchivedFile::Binary(checksum), content),
        }
    }

    /// Returns whether anything names the object.
    fn add_kernel_files(&mut self, object: &Object, trail: &Trail) -> bool {
        let mut is_packed = false;
        for need in [Need::Code, Need::Names, Need::Lines] {
            // What is filed under a build id is later taken as verified.
            for candidate in trail
                .of(need)
                .filter(|it| it.confidence() > Some(Confidence::Unverified))
            {
                is_packed |= self.add_kernel_file(object, candidate).is_some();
                // A module is then named by its kernel's list.
                is_packed |= need == Need::Names && candidate.source == Source::Kallsyms;
            }
        }
        is_packed
    }

    fn add_kernel_file(&mut self, object: &Object, candidate: &Candidate) -> Option<()> {
        let is_core = object.kind() == ObjectKind::Kernel;
        let kind = if candidate.need == Need::Code {
            EntryKind::Elf
        } else {
            EntryKind::Debug
        };
        match candidate.source {
            Source::Kallsyms | Source::SystemMap if is_core => {
                let folder = self.folder(KERNEL_NAME.as_bytes(), object.build_id()?);
                self.add_list(&candidate.path, &folder)
            }
            Source::Kcore if is_core && !candidate.path.starts_with("/proc") => {
                let folder = Path::new(KCORES)
                    .join(object.build_id()?.to_string())
                    .join("0");
                self.add_list(&candidate.path.with_file_name("kallsyms"), &folder)?;
                let kcore = Content::File(self.host.locate(&candidate.path));
                self.files.insert(folder.join("kcore"), kcore);
                Some(())
            }
            Source::BootImage | Source::Vmlinux => {
                let bytes = self.host.bytes(&candidate.path).ok()?;
                match Elf::parse(bytes.clone()) {
                    Ok(elf) if boot::is_rebuilt(&elf) => {
                        self.add_image(object, elf.bytes().clone())
                    }
                    Ok(elf) if elf.section(".symtab").is_some() => {
                        self.add_by_build_id(object, candidate, kind)
                    }
                    _ => self.add_image(object, boot::to_vmlinux(bytes).ok()?.into()),
                }
            }
            Source::ModuleFile => self.add_by_build_id(object, candidate, kind),
            _ => None,
        }
    }

    fn add_image(&mut self, kernel: &Object, vmlinux: Bytes) -> Option<()> {
        let id = kernel.build_id()?;
        self.put(
            KERNEL_NAME.as_bytes(),
            id,
            EntryKind::Image,
            Content::Bytes(vmlinux),
        );
        Some(())
    }

    /// Under the file's own id, since one that DWARF refers to has another than its binary.
    fn add_by_build_id(
        &mut self,
        object: &Object,
        candidate: &Candidate,
        kind: EntryKind,
    ) -> Option<()> {
        let path = self.host.locate(&candidate.path);
        let id = build_id_of(&path).ok()?;
        let content = Content::File(path);
        if !self.holds(&content) {
            self.put(object.recorded_path(), id, kind, content);
        }
        Some(())
    }

    fn add_list(&mut self, list: &Path, folder: &Path) -> Option<()> {
        let text = base::decompress::unpack_file(self.host.bytes(list).ok()?).ok()?;
        self.files
            .insert(folder.join("kallsyms"), Content::Bytes(text));
        for name in KALLSYMS_COMPANIONS {
            if let Ok(companion) = self.host.bytes(&list.with_file_name(name)) {
                self.files
                    .insert(folder.join(name), Content::Bytes(companion));
            }
        }
        Some(())
    }

    fn folder(&mut self, path: &[u8], id: BuildId) -> PathBuf {
        self.folders
            .entry(id)
            .or_insert_with(|| Cache::folder_name(path, &id))
            .clone()
    }

    /// A later file replaces an earlier one: that for lines has all that the one for names has.
    fn put(&mut self, path: &[u8], id: BuildId, kind: EntryKind, content: Content) {
        let name = self.folder(path, id).join(kind.file_name());
        self.files.insert(name, content);
    }

    fn put_by_name(&mut self, name: ArchivedFile, content: Content) {
        self.files
            .insert(Path::new(ARCHIVED_FILES).join(name.to_string()), content);
    }
}
