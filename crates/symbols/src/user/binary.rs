//! Finding the file that a process ran.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use objfile::elf::Elf;

use super::file::{FileObject, Found};
use super::{own_vdso, seen_by, without_deleted_mark};
use crate::cache::EntryKind;
use crate::gate::{Gate, Offer, Proof};
use crate::{Confidence, Fault, Host, ObjectKind, Refusal, Source};

/// Tells the content of a file that has no build id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Checksum {
    pub size: u64,
    pub crc: u32,
}

impl Checksum {
    /// Reads the file in pieces, since a mapped one would stay in memory.
    pub fn of(host: &dyn Host, path: &Path) -> io::Result<Checksum> {
        let (mut file, mut crc, mut size) = (host.open(path)?, flate2::Crc::new(), 0);
        let mut buffer = vec![0; 128 << 10];
        while let len @ 1.. = file.read(&mut buffer)? {
            crc.update(&buffer[..len]);
            size += len as u64;
        }
        Ok(Checksum {
            size,
            crc: crc.sum(),
        })
    }
}

impl FileObject {
    pub(super) fn find_binary(&self, gate: Gate) -> Option<Found> {
        let context = &self.context;
        let from_cache = |kind| {
            let admit = |path: PathBuf| self.admit_binary(gate, Source::Cache, path, false);
            context
                .cached(gate.build_id, kind)
                .into_iter()
                .find_map(admit)
        };
        let from_path =
            |path: Option<PathBuf>| self.admit_binary(gate, Source::Binary, path?, false);
        let captured = || self.admit_binary(gate, Source::Binary, self.captured()?, true);
        let path = without_deleted_mark(&self.path);
        match self.kind {
            ObjectKind::Vdso => captured()
                .or_else(|| from_cache(EntryKind::Vdso))
                .or_else(|| self.admit_own_vdso(gate)),
            ObjectKind::File => captured()
                .or_else(|| from_cache(EntryKind::Elf))
                .or_else(|| from_path(context.rooted(self.machine, path)))
                .or_else(|| from_path(self.still_mapped()))
                .or_else(|| from_path(seen_by(context, self.machine, self.pid, path)))
                .or_else(|| {
                    context
                        .options
                        .debuginfod
                        .as_ref()?
                        .fetch(gate, "executable", Ok)
                }),
            _ => None,
        }
    }

    pub(super) fn captured(&self) -> Option<PathBuf> {
        let mut captured = self
            .context
            .options
            .captured
            .iter()
            .filter(|_| self.machine.is_host());
        let found = captured.find(|file| match (file.build_id, self.mapped_build_id) {
            (Some(captured), Some(mapped)) => captured.matches(&mapped),
            _ => {
                file.path == self.path
                    && file
                        .inode
                        .zip(self.inode)
                        .is_none_or(|(captured, mapped)| captured == mapped)
            }
        });
        found.map(|file| file.local.clone())
    }

    /// While the process runs, root can read even a deleted file through its map.
    fn still_mapped(&self) -> Option<PathBuf> {
        seen_by(&self.context, self.machine, self.pid, b"")?;
        let path = PathBuf::from(format!(
            "/proc/{}/map_files/{:x}-{:x}",
            self.pid, self.mapped.start, self.mapped.end
        ));
        self.context.host.metadata(&path).is_ok().then_some(path)
    }

    fn admit_binary(
        &self,
        gate: Gate,
        source: Source,
        path: PathBuf,
        is_captured: bool,
    ) -> Option<Found> {
        let offer = gate.open_elf(&path).and_then(|elf| {
            if elf.section(".text").is_some_and(|text| !text.has_bytes()) {
                return Err(Refusal::new(
                    Fault::Lacking,
                    "it holds debug information, but no code",
                ));
            }
            let proof = match gate.build_id {
                Some(_) => Proof::BuildId(elf.build_id()),
                None if is_captured => {
                    Proof::Other(Confidence::Verified, "opened while its process ran".into())
                }
                None => self.prove_without_build_id(&path)?,
            };
            Ok(Offer { value: elf, proof })
        });
        let elf = gate.admit(source, &path, offer)?;
        Some(Found { elf, source, path })
    }

    fn prove_without_build_id(&self, path: &Path) -> Result<Proof, Refusal> {
        let context = &self.context;
        let changed = |reason: &str| {
            let remedy =
                "put the recorded file under a folder and pass that with --symfs, or record again";
            Err(Refusal::new(
                Fault::Mismatch,
                format!("the recording has no build id for it, and {reason}"),
            )
            .with_remedy(remedy))
        };
        if let Some(recorded) = self.kept.checksum(&self.path, self.inode) {
            if Checksum::of(&*context.host, path)? != recorded {
                return changed("its content changed after recording");
            }
            return Ok(Proof::Other(
                Confidence::Verified,
                format!("checksum {:08x}", recorded.crc),
            ));
        }
        // A copy that the user put together has new inodes and times.
        if context.options.symfs.is_some() || !self.machine.is_host() {
            return Ok(Proof::BuildId(None));
        }
        let metadata = context.host.metadata(path)?;
        if context
            .recorded
            .written
            .zip(metadata.modified().ok())
            .is_some_and(|(recorded, modified)| modified > recorded)
        {
            return changed("it changed after recording");
        }
        // overlayfs puts the number of the layer in the high bits of what `stat` reports.
        match self
            .inode
            .map(|inode| inode as u32 == metadata.ino() as u32)
        {
            Some(true) => Ok(Proof::Other(
                Confidence::Inferred,
                "the recorded inode, not changed since".into(),
            )),
            Some(false) => changed(
                "it was replaced, or is another machine's or container's: its inode changed",
            ),
            None => Ok(Proof::BuildId(None)),
        }
    }

    fn admit_own_vdso(&self, gate: Gate) -> Option<Found> {
        let (host, recorded) = (&*self.context.host, &self.context.recorded);
        let offer = || {
            let bytes = own_vdso(host).filter(|_| self.machine.is_host() && self.path == "[vdso]");
            let elf = Elf::parse(bytes.ok_or_else(|| Refusal::new(Fault::Missing, "missing"))?)?;
            gate.check_arch(elf.arch())?;
            let release = host
                .bytes(Path::new("/proc/sys/kernel/osrelease"))
                .unwrap_or_default();
            let same_release = recorded
                .release
                .as_ref()
                .is_some_and(|it| it == release.trim_ascii_end());
            let proof = match gate.build_id {
                Some(_) => Proof::BuildId(elf.build_id()),
                None if recorded.live || same_release && recorded.arch == elf.arch() => {
                    Proof::Other(
                        Confidence::Inferred,
                        "the recorded release of the kernel is running".into(),
                    )
                }
                None => {
                    return Err(Refusal::new(
                        Fault::Mismatch,
                        "nothing shows that this kernel is the recorded one",
                    ));
                }
            };
            Ok(Offer { value: elf, proof })
        };
        let path = PathBuf::from("of the running kernel");
        Some(Found {
            elf: gate.admit(Source::Vdso, &path, offer())?,
            source: Source::Vdso,
            path,
        })
    }
}
