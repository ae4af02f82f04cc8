//! Reading an archive into a cache.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use base::decompress::{self, Decompressed};
use base::file::open_regular;
use base::text::{counted, printable};
use base::{BuildId, Diagnostic};
use hashbrown::HashMap;
use objfile::kallsyms::Kallsyms;

use super::members::Member;
use super::recordings::{self, MAGIC_SIZE, Recordings, Role};
use super::stream::{Break, Progress, TarStream};
use super::{MAX_UNPACKED, UNDATED, VERSION, VERSION_FILE, joined};
use crate::archived::{ARCHIVED_FILES, ARCHIVED_SOURCES};
use crate::cache::{Cache, EntryKind, KERNEL_NAME, build_id_in, fill_atomically, write_atomically};
use crate::map::as_path;

const MAX_FILES: usize = 1 << 20;
const MAX_WARNINGS: usize = 16;

/// Whether a regular file is a tar stream, plain or compressed.
pub fn is_archive(path: &Path) -> bool {
    match open_regular(path).and_then(Decompressed::new) {
        Ok(mut stream) => stream.start(MAGIC_SIZE) != b"PERFILE2" && stream.is_tar(),
        Err(_) => false,
    }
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

/// Fills `cache` from an archive of ferf or perf, and puts its recording into `recording_folder` if
/// one is given. No name or link in the archive is trusted: each file is checked, and then filed as
/// any other would be.
pub fn unpack(
    archive: Decompressed,
    cache: &Cache,
    recording_folder: Option<&Path>,
) -> io::Result<Unpacked> {
    let mut unpacker = Unpacker {
        cache,
        recording_folder,
        bytes: 0,
        files: 0,
        left_out: 0,
        date: None,
        takes_list: HashMap::new(),
        recordings: Recordings::default(),
        done: Unpacked::default(),
    };
    unpacker.read_archive(archive, Depth::Outer)?;
    Ok(unpacker.finish())
}

/// `perf archive --all` packs its usual archive with the recording, and people do the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Outer,
    Inner,
}

/// Why a tar reader stopped.
#[derive(PartialEq, Eq)]
enum Stop {
    End,
    BadHeader,
}

struct Unpacker<'a> {
    cache: &'a Cache,
    recording_folder: Option<&'a Path>,
    /// What the archive and those inside it have held so far.
    bytes: u64,
    files: usize,
    left_out: usize,
    /// That of the current member.
    date: Option<SystemTime>,
    /// For each kernel, whether its kallsyms is taken from this archive. One that the cache has
    /// already keeps its companions too.
    takes_list: HashMap<BuildId, bool>,
    recordings: Recordings,
    done: Unpacked,
}

impl Unpacker<'_> {
    fn finish(self) -> Unpacked {
        let mut done = self.done;
        if self.left_out > MAX_WARNINGS {
            let more = counted((self.left_out - MAX_WARNINGS) as u64, "more file");
            done.diagnostics.push(Diagnostic::warning(format!(
                "leaving out {more} of the archive"
            )));
        }
        let (Some(folder), Some(chosen)) = (self.recording_folder, self.recordings.choose()) else {
            return done;
        };
        done.recording = Some(folder.join(chosen));
        if let count @ 2.. = self.recordings.paths.len() {
            let name = printable(chosen.as_os_str().as_bytes());
            let message = format!("the archive holds {count} recordings, of which {name} is read");
            let remedy = "unpack it with tar to read another";
            done.diagnostics
                .push(Diagnostic::warning(message).with_remedy(remedy));
        }
        done
    }

    fn read_archive(&mut self, archive: Decompressed, depth: Depth) -> io::Result<()> {
        let progress = Progress::default();
        let mut stream = TarStream::new(archive, &progress);
        loop {
            let mut tar = tar::Archive::new(stream);
            let stop = self.read_entries(&mut tar, &progress, depth)?;
            stream = tar.into_inner();
            if stop == Stop::End || !stream.find_header() {
                break;
            }
        }
        stream.finish();
        if let Some(fault) = progress.first_fault() {
            self.done.broken = Some(fault);
        }
        Ok(())
    }

    fn read_entries(
        &mut self,
        tar: &mut tar::Archive<TarStream>,
        progress: &Progress,
        depth: Depth,
    ) -> io::Result<Stop> {
        for entry in tar.entries()? {
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    progress.note_bad_header(error)?;
                    return Ok(Stop::BadHeader);
                }
            };
            let kind = entry.header().entry_type();
            let name = entry.path()?.into_owned();
            let size = if kind.is_gnu_sparse() {
                entry.header().entry_size()?
            } else {
                entry.size()
            };
            self.count(size)?;
            progress.expect_content(size);

            if kind.is_file() {
                self.date = date_of(entry.header());
                let taken = self.take_file(&name, &mut entry, depth);
                // The end of the stream is reported as such.
                if !progress.has_ended() {
                    taken?;
                }
            } else if kind.is_gnu_sparse() {
                self.leave_out(&name, "it is sparse; pack it again without `tar --sparse`");
            } else if let Ok(Some(target)) = entry.link_name() {
                self.recordings.note_link(&name, &target);
            }
        }
        Ok(Stop::End)
    }

    fn count(&mut self, size: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        self.files += 1;
        if self.bytes > MAX_UNPACKED || self.files > MAX_FILES {
            return Err(io::Error::other(
                "it holds more than 256 GiB or a million files",
            ));
        }
        Ok(())
    }

    fn take_file(&mut self, name: &Path, content: &mut dyn Read, depth: Depth) -> io::Result<()> {
        let Some(parts) = parts_of(name) else {
            self.leave_out(name, "its name leads out of the archive");
            return Ok(());
        };
        let mut start = Vec::new();
        content.take(MAGIC_SIZE as u64).read_to_end(&mut start)?;
        let content = &mut start.chain(content);

        if parts == [VERSION_FILE.as_bytes()] {
            return check_version(content);
        }
        if let [top, _, ..] = parts[..]
            && (top == ARCHIVED_FILES.as_bytes() || top == ARCHIVED_SOURCES.as_bytes())
        {
            return self.take_own_file(name, &parts, content);
        }
        if depth == Depth::Outer
            && parts
                .last()
                .is_some_and(|it| recordings::is_inner_archive(it))
        {
            return self.take_inner_archive(content);
        }
        if let Some(role) = recordings::role(&parts, &start) {
            return self.take_recording(&parts, role, content);
        }
        let Some(member) = Member::of(&parts) else {
            // Beside a recording, people pack notes and logs.
            if self.recording_folder.is_none() {
                self.leave_out(name, "it is no entry of a build-id cache");
            }
            return Ok(());
        };
        match self.take_member(member, &parts, content) {
            // Only the system's errors say that the next file would fail too.
            Err(cause) if cause.raw_os_error().is_none() => {
                self.leave_out(name, &cause.to_string());
                Ok(())
            }
            result => result,
        }
    }

    /// A file that has no build id to be filed under. It is of use only with its recording, and is
    /// checked when it is used.
    fn take_own_file(
        &mut self,
        name: &Path,
        parts: &[&[u8]],
        content: &mut dyn Read,
    ) -> io::Result<()> {
        if self.recording_folder.is_some() {
            if let Err(cause) = self.take_as_it_is(parts, content) {
                if cause.kind() == io::ErrorKind::StorageFull {
                    return Err(cause);
                }
                self.leave_out(name, &cause.to_string());
            }
        } else if name.starts_with(ARCHIVED_FILES) && name.extension().is_some() {
            self.leave_out(
                name,
                "it has no build id of its own; open the archive with -i to use it",
            );
        }
        Ok(())
    }

    /// In the user's cache, a date says when an entry was last used.
    fn fill(&self, file: &mut File, content: &mut dyn Read) -> io::Result<()> {
        io::copy(content, file)?;
        match self.date {
            Some(date) if self.recording_folder.is_some() => file.set_modified(date),
            _ => Ok(()),
        }
    }

    fn leave_out(&mut self, name: &Path, cause: &str) {
        self.left_out += 1;
        if self.left_out <= MAX_WARNINGS {
            let name = printable(name.as_os_str().as_bytes());
            let message = format!("leaving out {name} of the archive: {cause}");
            self.done.diagnostics.push(Diagnostic::warning(message));
        }
    }

    fn take_inner_archive(&mut self, content: &mut dyn Read) -> io::Result<()> {
        let mut copy = tempfile::tempfile()?;
        io::copy(content, &mut copy)?;
        copy.rewind()?;
        if let Ok(mut inner) = Decompressed::new(copy)
            && inner.is_tar()
        {
            self.read_archive(inner, Depth::Inner)?;
        }
        Ok(())
    }

    fn take_recording(
        &mut self,
        parts: &[&[u8]],
        role: Role,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        let Some(folder) = self.recording_folder else {
            return Ok(());
        };
        let path = folder.join(joined(parts));
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let mut file = File::create(path)?;
        if let Role::Main(path) = role {
            self.recordings.paths.insert(path);
        }
        io::copy(content, &mut file)?;
        Ok(())
    }

    fn take_member(
        &mut self,
        member: Member,
        parts: &[&[u8]],
        content: &mut dyn Read,
    ) -> io::Result<()> {
        match member {
            Member::Elf { origin, id, kind } => self.take_elf(origin, id, kind, content)?,
            Member::Kallsyms(id) => self.take_kallsyms(id, content)?,
            Member::Kcore => self.take_as_it_is(parts, content)?,
            Member::KallsymsCompanion { id, name } => {
                return self.take_companion(id, name, content);
            }
            Member::Unused => return Ok(()),
        }
        self.done.files += 1;
        Ok(())
    }

    fn take_as_it_is(&self, parts: &[&[u8]], content: &mut dyn Read) -> io::Result<()> {
        let path = self.cache.root().join(joined(parts));
        fill_atomically(&path, |file| self.fill(file, content))
    }

    fn take_elf(
        &self,
        origin: &[&[u8]],
        id: BuildId,
        kind: EntryKind,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        if self.cache.find_valid(&id, kind).is_some() {
            if kind == EntryKind::Elf {
                // It may be another file with the same id.
                let mut copy = tempfile::tempfile()?;
                self.fill(&mut copy, content)?;
                if build_id_in(&copy).is_ok_and(|own| own.matches(&id)) {
                    self.cache.add_file(&origin.join(&b'/'), &id, kind, &copy)?;
                }
            }
            return Ok(());
        }
        let origin = if kind.is_filed_under_kernel() {
            KERNEL_NAME.into()
        } else {
            origin.join(&b'/')
        };
        self.cache.add(&origin, &id, kind, |file| {
            self.fill(file, content)?;
            // An empty file cannot be mapped, which is no fault of the system's.
            let own = build_id_in(file).map_err(|cause| io::Error::other(cause.to_string()))?;
            if !own.matches(&id) {
                return Err(io::Error::other(format!("its build id is {own}")));
            }
            Ok(())
        })?;
        Ok(())
    }

    fn takes_list(&mut self, id: BuildId) -> bool {
        *self.takes_list.entry(id).or_insert_with(|| {
            let present = self.cache.find(&id, EntryKind::Kallsyms).map(fs::read);
            !matches!(present, Some(Ok(text)) if is_usable_list(&text))
        })
    }

    fn take_kallsyms(&mut self, id: BuildId, content: &mut dyn Read) -> io::Result<()> {
        let text = read_text(content)?;
        if !is_usable_list(&text) {
            return Err(io::Error::other("it is zeroed or cut off"));
        }
        if self.takes_list(id) {
            self.cache
                .add_bytes(KERNEL_NAME.as_bytes(), &id, EntryKind::Kallsyms, &text)?;
        }
        Ok(())
    }

    fn take_companion(
        &mut self,
        id: BuildId,
        name: &[u8],
        content: &mut dyn Read,
    ) -> io::Result<()> {
        if !self.takes_list(id) {
            return Ok(());
        }
        let folder = self
            .cache
            .root()
            .join(Cache::folder_name(KERNEL_NAME.as_bytes(), &id));
        write_atomically(&folder.join(as_path(name)), &read_text(content)?)
    }
}

fn date_of(header: &tar::Header) -> Option<SystemTime> {
    let seconds = header.mtime().ok().filter(|&seconds| seconds > UNDATED)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

/// `None` for a name with `..` in it.
fn parts_of(name: &Path) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    for component in name.components() {
        match component {
            Component::Normal(part) => parts.push(part.as_bytes()),
            Component::CurDir | Component::RootDir => {}
            Component::ParentDir | Component::Prefix(_) => return None,
        }
    }
    Some(parts)
}

fn read_text(content: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    content
        .take(decompress::MAX_UNPACKED as u64)
        .read_to_end(&mut text)?;
    if text.len() == decompress::MAX_UNPACKED {
        return Err(io::Error::other("it is larger than 1 GiB"));
    }
    Ok(text)
}

fn is_usable_list(text: &[u8]) -> bool {
    Kallsyms::parse(text).is_ok_and(|it| !it.zeroed && it.core.address_of(b"_etext").is_some())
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
