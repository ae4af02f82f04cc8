//! Reading an archive into a cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use base::decompress::{self, Decompressed};
use base::file::open_regular;
use base::text::{counted, printable};
use base::{BuildId, Diagnostic};
use hashbrown::HashMap;
use objfile::kallsyms::Kallsyms;

use super::recordings::{self, MAGIC_SIZE, Role};
use super::source::{Break, Gauge, Source};
use super::{VERSION, VERSION_FILE};
use crate::cache::{Cache, EntryKind, KCORES, build_id_in, fill_atomically, write_atomically};
use crate::cache::{KALLSYMS_COMPANIONS, KERNEL_NAME};

/// For all files together; a small stream can claim any size.
pub const MAX_UNPACKED: u64 = 256 << 30;
const MAX_FILES: usize = 1 << 20;
const MAX_WARNINGS: usize = 16;
const FOREIGN: io::ErrorKind = io::ErrorKind::InvalidFilename;

/// Whether a regular file is a tar stream, plain or compressed.
pub fn is_archive(path: &Path) -> bool {
    open_regular(path)
        .and_then(Decompressed::new)
        .is_ok_and(|mut it| it.start(MAGIC_SIZE) != b"PERFILE2" && it.is_tar())
}

#[derive(Debug, Default)]
pub struct Unpacked {
    pub recording: Option<PathBuf>,
    /// How many files went into the cache.
    pub files: usize,
    /// A recording that this broke off is kept as far as it goes. No other file is.
    pub broken: Option<Break>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Fills `cache` from an archive of ferf or perf, and puts its recording into `recording_folder` if one is given.
/// No name or link in the archive is trusted: each file is checked, and then filed as any other would be.
pub fn unpack(
    archive: Decompressed,
    cache: &Cache,
    recording_folder: Option<&Path>,
) -> io::Result<Unpacked> {
    let (fresh_lists, recordings, done) = Default::default();
    let mut unpacker = Unpacker {
        cache,
        recording_folder,
        bytes: 0,
        files: 0,
        left_out: 0,
        fresh_lists,
        recordings,
        done,
    };
    unpacker.stream(archive, true)?;
    let Unpacker {
        mut done,
        recordings,
        left_out,
        ..
    } = unpacker;
    if let unlisted @ 1.. = left_out.saturating_sub(MAX_WARNINGS) {
        let message = format!(
            "leaving out {} of the archive",
            counted(unlisted as u64, "more file")
        );
        done.diagnostics.push(Diagnostic::warning(message));
    }
    if let Some((folder, chosen)) = recording_folder.zip(recordings.choose()) {
        done.recording = Some(folder.join(chosen));
        if recordings.paths.len() > 1 {
            let name = printable(chosen.as_os_str().as_bytes());
            let message = format!(
                "the archive holds {} recordings, of which {name} is read",
                recordings.paths.len()
            );
            done.diagnostics.push(
                Diagnostic::warning(message).with_remedy("unpack it with tar to read another"),
            );
        }
    }
    Ok(done)
}

struct Unpacker<'a> {
    cache: &'a Cache,
    recording_folder: Option<&'a Path>,
    /// What the archive and those inside it have held so far.
    bytes: u64,
    files: usize,
    left_out: usize,
    /// The kernels whose kallsyms come from this archive. One that the cache has already keeps its companions too.
    fresh_lists: HashMap<BuildId, bool>,
    recordings: recordings::Found,
    done: Unpacked,
}

impl Unpacker<'_> {
    fn stream(&mut self, stream: Decompressed, outermost: bool) -> io::Result<()> {
        let gauge = Gauge::default();
        let mut source = Source::new(stream, &gauge);
        loop {
            let mut tar = tar::Archive::new(source);
            let is_lost = self.entries(&mut tar, &gauge, outermost)?;
            source = tar.into_inner();
            if !is_lost || !source.find_header() {
                break;
            }
        }
        source.finish();
        self.done.broken = gauge.first_fault().or(self.done.broken.take());
        Ok(())
    }

    /// `true` where it ends at a header that cannot be read.
    fn entries(
        &mut self,
        tar: &mut tar::Archive<Source>,
        gauge: &Gauge,
        outermost: bool,
    ) -> io::Result<bool> {
        for entry in tar.entries()? {
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(error) => return gauge.blame(error).map(|()| true),
            };
            let (kind, name) = (entry.header().entry_type(), entry.path()?.into_owned());
            let size = if kind.is_gnu_sparse() {
                entry.header().entry_size()?
            } else {
                entry.size()
            };
            (self.bytes, self.files) = (self.bytes.saturating_add(size), self.files + 1);
            if self.bytes > MAX_UNPACKED || self.files > MAX_FILES {
                return Err(io::Error::other(
                    "it holds more than 256 GiB or a million files",
                ));
            }
            gauge.allow(size);
            if kind.is_file() {
                let taken = self.file(&name, &mut entry, outermost);
                taken.or_else(|error| {
                    if gauge.has_ended() {
                        Ok(())
                    } else {
                        Err(error)
                    }
                })?;
            } else if kind.is_gnu_sparse() {
                self.leave_out(
                    &name,
                    io::Error::other("it is sparse; pack it again without `tar --sparse`"),
                );
            } else if let Ok(Some(target)) = entry.link_name() {
                self.recordings.note_link(&name, &target);
            }
        }
        Ok(false)
    }

    fn file(&mut self, name: &Path, content: &mut dyn Read, outermost: bool) -> io::Result<()> {
        let parts: Option<Vec<&[u8]>> = (name
            .components()
            .filter(|part| !matches!(part, Component::CurDir | Component::RootDir)))
        .map(|part| matches!(part, Component::Normal(_)).then_some(part.as_os_str().as_bytes()))
        .collect();
        let mut start = Vec::new();
        content.take(MAGIC_SIZE as u64).read_to_end(&mut start)?;
        let content = &mut start.chain(content);
        let taken = match parts.as_deref() {
            None => Err(io::Error::other("its name leads out of the archive")),
            Some([name]) if *name == VERSION_FILE.as_bytes() => Ok(check_version(content)?),
            // `perf archive --all` packs its usual archive with the recording, and people do the same.
            Some([.., name]) if outermost && recordings::is_inner_archive(name) => {
                Ok(self.inner_archive(content)?)
            }
            Some(parts) => match recordings::role(parts, &start) {
                Some(role) => Ok(self.recording(parts, role, content)?),
                None => self.cache_file(parts, content),
            },
        };
        let Some(cause) = taken.err() else {
            return Ok(());
        };
        if cause.raw_os_error().is_some() {
            return Err(cause);
        }
        // Beside a recording, people pack notes and logs.
        if cause.kind() == FOREIGN && self.recording_folder.is_some() {
            return Ok(());
        }
        self.leave_out(name, cause);
        Ok(())
    }

    fn leave_out(&mut self, name: &Path, cause: io::Error) {
        self.left_out += 1;
        if self.left_out <= MAX_WARNINGS {
            let message = format!(
                "leaving out {} of the archive: {cause}",
                printable(name.as_os_str().as_bytes())
            );
            self.done.diagnostics.push(Diagnostic::warning(message));
        }
    }

    fn inner_archive(&mut self, content: &mut dyn Read) -> io::Result<()> {
        let mut copy = tempfile::tempfile()?;
        io::copy(content, &mut copy).and_then(|_| copy.rewind())?;
        let inner = Decompressed::new(copy)
            .ok()
            .and_then(|mut inner| inner.is_tar().then_some(inner));
        inner.map_or(Ok(()), |inner| self.stream(inner, false))
    }

    fn recording(&mut self, parts: &[&[u8]], role: Role, content: &mut dyn Read) -> io::Result<()> {
        let Some(path) = self
            .recording_folder
            .map(|folder| folder.join(joined(parts)))
        else {
            return Ok(());
        };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create(path)?;
        if let Role::Main(path) = role {
            self.recordings.paths.insert(path);
        }
        io::copy(content, &mut file).map(drop)
    }

    fn cache_file(&mut self, parts: &[&[u8]], content: &mut dyn Read) -> io::Result<()> {
        let as_id = |part: &[u8]| str::from_utf8(part).ok()?.parse::<BuildId>().ok();
        let named = |name: &[u8]| {
            EntryKind::ALL
                .into_iter()
                .find(|kind| kind.file_name().as_bytes() == name)
        };
        let is_companion = |name: &[u8]| {
            KALLSYMS_COMPANIONS
                .iter()
                .any(|companion| companion.as_bytes() == name)
        };
        let foreign = || io::Error::new(FOREIGN, "it is no entry of a build-id cache");
        match parts {
            [top, id, _, name] if *top == KCORES.as_bytes() && as_id(id).is_some() => {
                if is_companion(name) || matches!(*name, b"kallsyms" | b"kcore") {
                    fill_atomically(&self.cache.root().join(joined(parts)), |file| {
                        io::copy(content, file).map(drop)
                    })?;
                    self.done.files += 1;
                }
                Ok(())
            }
            [origin @ .., id, name] if as_id(name).is_none() => {
                match (as_id(id).ok_or_else(foreign)?, named(name)) {
                    (id, Some(EntryKind::Kallsyms)) => self.list_file(id, name, content),
                    (id, Some(kind)) => self.elf_file(origin, id, kind, content),
                    (id, None) if is_companion(name) => self.list_file(id, name, content),
                    // perf also keeps a file of probe points.
                    _ => Ok(()),
                }
            }
            // Before perf 4.8 an entry was the file itself.
            [kernel, id] if *kernel == KERNEL_NAME.as_bytes() => {
                self.list_file(as_id(id).ok_or_else(foreign)?, b"kallsyms", content)
            }
            [origin @ .., id] => self.elf_file(
                origin,
                as_id(id).ok_or_else(foreign)?,
                EntryKind::Elf,
                content,
            ),
            [] => Err(foreign()),
        }
    }

    fn elf_file(
        &mut self,
        origin: &[&[u8]],
        id: BuildId,
        kind: EntryKind,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        if self.cache.find_valid(&id, kind).is_none() {
            let origin = if kind.is_filed_under_kernel() {
                KERNEL_NAME.into()
            } else {
                joined(origin)
            };
            self.cache.add(
                origin.as_os_str().as_bytes(),
                &id,
                kind,
                |file: &mut File| {
                    io::copy(content, file)?;
                    let own =
                        build_id_in(file).map_err(|cause| io::Error::other(cause.to_string()))?;
                    if own.matches(&id) {
                        Ok(())
                    } else {
                        Err(io::Error::other(format!("its build id is {own}")))
                    }
                },
            )?;
        }
        self.done.files += 1;
        Ok(())
    }

    fn list_file(&mut self, id: BuildId, name: &[u8], content: &mut dyn Read) -> io::Result<()> {
        let is_usable = |text: &[u8]| {
            Kallsyms::parse(text)
                .is_ok_and(|it| !it.zeroed && it.core.address_of(b"_etext").is_some())
        };
        let fresh = *self.fresh_lists.entry(id).or_insert_with(|| {
            let present = self
                .cache
                .find(&id, EntryKind::Kallsyms)
                .and_then(|path| fs::read(path).ok());
            !present.is_some_and(|text| is_usable(&text))
        });
        let mut text = Vec::new();
        if content
            .take(decompress::MAX_UNPACKED as u64)
            .read_to_end(&mut text)?
            == decompress::MAX_UNPACKED
        {
            return Err(io::Error::other("it is larger than 1 GiB"));
        }
        if name != b"kallsyms" {
            let folder = self
                .cache
                .root()
                .join(Cache::folder_name(KERNEL_NAME.as_bytes(), &id));
            return if fresh {
                write_atomically(&folder.join(joined(&[name])), &text)
            } else {
                Ok(())
            };
        }
        if !is_usable(&text) {
            return Err(io::Error::other("it is zeroed or cut off"));
        }
        if fresh {
            self.cache
                .add_bytes(KERNEL_NAME.as_bytes(), &id, EntryKind::Kallsyms, &text)?;
        }
        self.done.files += 1;
        Ok(())
    }
}

pub(super) fn joined(parts: &[&[u8]]) -> PathBuf {
    parts
        .iter()
        .map(|part| std::ffi::OsStr::from_bytes(part))
        .collect()
}

fn check_version(content: &mut dyn Read) -> io::Result<()> {
    let mut version = Vec::new();
    content.take(16).read_to_end(&mut version)?;
    if version == VERSION {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "it has version {}, and this ferf reads version 1",
        printable(version.trim_ascii())
    )))
}
