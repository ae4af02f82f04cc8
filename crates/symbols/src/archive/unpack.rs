//! Reading an archive into a cache.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use base::file::open_regular;
use base::text::{counted, printable};
use base::{BuildId, Diagnostic};
use hashbrown::HashMap;
use objfile::compression;
use objfile::kallsyms::Kallsyms;

use super::{COMPANIONS, RECORDING, VERSION, VERSION_FILE};
use crate::cache::{Cache, EntryKind, KCORES, build_id_in, fill_atomically, write_atomically};
use crate::kernel::KERNEL_NAME;

/// For all files together; a small stream can claim any size.
const MAX_UNPACKED: u64 = 256 << 30;
const MAX_FILES: usize = 1 << 20;
/// For the long name and whatever else describes one file, which the tar reader holds in memory.
const MAX_HEADER: u64 = 64 << 10;
const MAX_WARNINGS: usize = 16;

/// A stream that fails where more is read than `allowance` says.
struct Rationed<'a, R> {
    stream: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        let left = self.allowance.get().checked_sub(len as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("the header of a file in it takes over 64 KiB"))?);
        Ok(len)
    }
}

fn decompressed<'a>(stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut stream = BufReader::new(stream);
    Ok(match stream.fill_buf()? {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(stream)?),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(stream)),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        _ => Box::new(stream),
    })
}

/// Whether a regular file is a tar stream, plain or compressed.
pub fn is_archive(path: &Path) -> bool {
    let mut start = [0; 262];
    let read = open_regular(path).and_then(decompressed).and_then(|mut stream| stream.read_exact(&mut start));
    read.is_ok() && start.ends_with(b"ustar") && !start.starts_with(b"PERFILE2")
}

#[derive(Debug, Default)]
pub struct Unpacked {
    pub recording: Option<PathBuf>,
    /// How many files went into the cache.
    pub files: usize,
    pub diagnostics: Vec<Diagnostic>,
}

/// Fills `cache` from an archive of ferf or perf, and puts its recording into `recording_folder` if one is given.
/// No name or link in the archive is trusted: each file is checked, and then filed as any other would be.
pub fn unpack(archive: &Path, cache: &Cache, recording_folder: Option<&Path>) -> io::Result<Unpacked> {
    let (fresh_lists, done) = Default::default();
    let mut unpacker = Unpacker { cache, recording_folder, bytes: 0, files: 0, left_out: 0, fresh_lists, done };
    unpacker.stream(&mut open_regular(archive)?, true)?;
    if let unlisted @ 1.. = unpacker.left_out.saturating_sub(MAX_WARNINGS) {
        let message = format!("leaving out {} of the archive", counted(unlisted as u64, "more file"));
        unpacker.done.diagnostics.push(Diagnostic::warning(message));
    }
    Ok(unpacker.done)
}

struct Unpacker<'a> {
    cache: &'a Cache,
    recording_folder: Option<&'a Path>,
    /// What the archive and the one inside it have held so far.
    bytes: u64,
    files: usize,
    left_out: usize,
    /// The kernels whose kallsyms come from this archive. One that the cache has already keeps its companions too.
    fresh_lists: HashMap<BuildId, bool>,
    done: Unpacked,
}

impl Unpacker<'_> {
    fn stream(&mut self, stream: &mut dyn Read, outermost: bool) -> io::Result<()> {
        let allowance = Cell::new(MAX_HEADER);
        let mut tar = tar::Archive::new(Rationed { stream: decompressed(stream)?, allowance: &allowance });
        for entry in tar.entries()? {
            let mut entry = entry?;
            (self.bytes, self.files) = (self.bytes.saturating_add(entry.size()), self.files + 1);
            if self.bytes > MAX_UNPACKED || self.files > MAX_FILES {
                return Err(io::Error::other("it holds more than 256 GiB or a million files"));
            }
            if entry.header().entry_type().is_gnu_sparse() {
                return Err(io::Error::other("it holds a sparse file; pack it again without `tar --sparse`"));
            }
            allowance.set(entry.size() + MAX_HEADER);
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let name = entry.path()?.into_owned();
            let parts: Option<Vec<&[u8]>> = (name.components().filter(|part| *part != Component::CurDir))
                .map(|part| matches!(part, Component::Normal(_)).then_some(part.as_os_str().as_bytes()))
                .collect();
            let taken = match parts.as_deref() {
                None => Err(io::Error::other("its name leads out of the archive")),
                Some([name]) if *name == VERSION_FILE.as_bytes() => Ok(check_version(&mut entry)?),
                // `perf archive --all` wraps its usual archive and the recording.
                Some([b"perf.symbols.tar.bz2"]) if outermost => Ok(self.stream(&mut entry, false)?),
                Some([b"perf.data"]) => Ok(self.recording(&[b"perf.data"], &mut entry)?),
                Some([folder, rest @ ..]) if *folder == RECORDING.as_bytes() => Ok(self.recording(rest, &mut entry)?),
                Some(parts) => self.cache_file(parts, &mut entry),
            };
            match taken {
                Err(cause) if cause.raw_os_error().is_some() => return Err(cause),
                Err(cause) => {
                    self.left_out += 1;
                    if self.left_out <= MAX_WARNINGS {
                        let message =
                            format!("leaving out {} of the archive: {cause}", printable(name.as_os_str().as_bytes()));
                        self.done.diagnostics.push(Diagnostic::warning(message));
                    }
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn recording(&mut self, parts: &[&[u8]], content: &mut dyn Read) -> io::Result<()> {
        if let Some((folder, first)) = self.recording_folder.zip(parts.first()) {
            fill_atomically(&folder.join(joined(parts)), |file| io::copy(content, file).map(drop))?;
            self.done.recording = Some(folder.join(joined(&[first])));
        }
        Ok(())
    }

    fn cache_file(&mut self, parts: &[&[u8]], content: &mut dyn Read) -> io::Result<()> {
        let as_id = |part: &[u8]| str::from_utf8(part).ok()?.parse::<BuildId>().ok();
        let named = |name: &[u8]| EntryKind::ALL.into_iter().find(|kind| kind.file_name().as_bytes() == name);
        let is_companion = |name: &[u8]| COMPANIONS.iter().any(|companion| companion.as_bytes() == name);
        let foreign = || io::Error::other("it is no entry of a build-id cache");
        match parts {
            [top, id, _, name] if *top == KCORES.as_bytes() && as_id(id).is_some() => {
                if is_companion(name) || matches!(*name, b"kallsyms" | b"kcore") {
                    fill_atomically(&self.cache.root().join(joined(parts)), |file| io::copy(content, file).map(drop))?;
                    self.done.files += 1;
                }
                Ok(())
            }
            [origin @ .., id, name] if as_id(name).is_none() => match (as_id(id).ok_or_else(foreign)?, named(name)) {
                (id, Some(EntryKind::Kallsyms)) => self.list_file(id, name, content),
                (id, Some(kind)) => self.elf_file(origin, id, kind, content),
                (id, None) if is_companion(name) => self.list_file(id, name, content),
                // perf also keeps a file of probe points.
                _ => Ok(()),
            },
            // Before perf 4.8 an entry was the file itself.
            [kernel, id] if *kernel == KERNEL_NAME.as_bytes() => {
                self.list_file(as_id(id).ok_or_else(foreign)?, b"kallsyms", content)
            }
            [origin @ .., id] => self.elf_file(origin, as_id(id).ok_or_else(foreign)?, EntryKind::Elf, content),
            [] => Err(foreign()),
        }
    }

    fn elf_file(&mut self, origin: &[&[u8]], id: BuildId, kind: EntryKind, content: &mut dyn Read) -> io::Result<()> {
        if self.cache.find_valid(&id, kind).is_none() {
            let origin = if kind.is_filed_under_kernel() { KERNEL_NAME.into() } else { joined(origin) };
            self.cache.add(origin.as_os_str().as_bytes(), &id, kind, |file: &mut File| {
                io::copy(content, file)?;
                let own = build_id_in(file).map_err(|cause| io::Error::other(cause.to_string()))?;
                if own.matches(&id) { Ok(()) } else { Err(io::Error::other(format!("its build id is {own}"))) }
            })?;
        }
        self.done.files += 1;
        Ok(())
    }

    fn list_file(&mut self, id: BuildId, name: &[u8], content: &mut dyn Read) -> io::Result<()> {
        let is_usable =
            |text: &[u8]| Kallsyms::parse(text).is_ok_and(|it| !it.zeroed && it.core.address_of(b"_etext").is_some());
        let fresh = *self.fresh_lists.entry(id).or_insert_with(|| {
            let present = self.cache.find(&id, EntryKind::Kallsyms).and_then(|path| fs::read(path).ok());
            !present.is_some_and(|text| is_usable(&text))
        });
        let mut text = Vec::new();
        if content.take(compression::MAX_UNPACKED as u64).read_to_end(&mut text)? == compression::MAX_UNPACKED {
            return Err(io::Error::other("it is larger than 1 GiB"));
        }
        if name != b"kallsyms" {
            let folder = self.cache.root().join(Cache::folder_name(KERNEL_NAME.as_bytes(), &id));
            return if fresh { write_atomically(&folder.join(joined(&[name])), &text) } else { Ok(()) };
        }
        if !is_usable(&text) {
            return Err(io::Error::other("it is zeroed or cut off"));
        }
        if fresh {
            self.cache.add_bytes(KERNEL_NAME.as_bytes(), &id, EntryKind::Kallsyms, &text)?;
        }
        self.done.files += 1;
        Ok(())
    }
}

fn joined(parts: &[&[u8]]) -> PathBuf {
    parts.iter().map(|part| std::ffi::OsStr::from_bytes(part)).collect()
}

fn check_version(content: &mut dyn Read) -> io::Result<()> {
    let mut version = Vec::new();
    content.take(16).read_to_end(&mut version)?;
    if version == VERSION {
        return Ok(());
    }
    Err(io::Error::other(format!("it has version {}, and this ferf reads version 1", printable(version.trim_ascii()))))
}
