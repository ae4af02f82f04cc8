//! Finding debug information that was moved out of a binary: debug files, dwz's shared files, and split DWARF.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base::BuildId;
use objfile::dwarf::{DebugInfo, Skeleton, SplitFile};
use objfile::elf::Elf;

use super::binary::Checksum;
use super::file::{FileObject, Found};
use super::{as_path, without_deleted_mark};
use crate::cache::{EntryKind, debug_file_by_id};
use crate::gate::{Gate, Offer, Proof};
use crate::object::base_name;
use crate::{Confidence, Fault, Need, Refusal, Source};

const DEBUG_ROOT: &[u8] = b"/usr/lib/debug";

fn with_debug_information(elf: Elf) -> Result<Elf, Refusal> {
    let is_useful = elf.has_dwarf() || elf.section(".symtab").is_some();
    is_useful
        .then_some(elf)
        .ok_or_else(|| Refusal::new(Fault::Lacking, "it has no symbols or debug information"))
}

fn admit(gate: Gate, source: Source, path: PathBuf) -> Option<Found> {
    Some(Found {
        elf: gate.admit_elf(source, &path, with_debug_information)?,
        source,
        path,
    })
}

impl FileObject {
    pub(super) fn find_debug_file(&self, gate: Gate) -> Option<Found> {
        let path = without_deleted_mark(&self.path);
        // Only a build id can show that a file at a customary place belongs to this binary.
        let by_path = || {
            let places = [&b".debug"[..], b""]
                .map(|suffix| self.rooted(&[DEBUG_ROOT, path, suffix].concat()));
            let mut places = places
                .into_iter()
                .flatten()
                .filter(|it| gate.build_id.is_some() && gate.host.metadata(it).is_ok());
            places.find_map(|path| admit(gate, Source::DebugFile, path))
        };
        self.by_build_id(gate)
            .or_else(|| self.by_debug_link(gate))
            .or_else(by_path)
    }

    pub(super) fn download_debug_file(&self, gate: Gate) -> Option<Found> {
        self.context
            .options
            .debuginfod
            .as_ref()?
            .fetch(gate, "debuginfo", with_debug_information)
    }

    fn rooted(&self, path: &[u8]) -> Option<PathBuf> {
        self.context.rooted(self.machine, path)
    }

    fn by_build_id(&self, gate: Gate) -> Option<Found> {
        let in_folder = self.rooted(debug_file_by_id(&gate.build_id?).as_bytes());
        let cached = self
            .context
            .cached(gate.build_id, EntryKind::Debug)
            .into_iter()
            .map(|path| (Source::Cache, path));
        cached
            .chain(in_folder.map(|path| (Source::DebugFile, path)))
            .find_map(|(source, path)| admit(gate, source, path))
    }

    /// The folder that the binary lay in when it ran, with its last slash.
    fn recorded_folder(&self) -> &[u8] {
        &self.path[..self.path.len() - base_name(&self.path).len()]
    }

    fn by_debug_link(&self, gate: Gate) -> Option<Found> {
        let (name, crc) = self.binary()?.elf.debug_link()?;
        let (folder, name) = (self.recorded_folder(), base_name(&name));
        let places = [
            [b"", folder, name],
            [folder, b".debug/", name],
            [DEBUG_ROOT, folder, name],
        ];
        let places = places
            .map(|parts| parts.concat())
            .into_iter()
            .filter(|path| *path != self.path);
        places
            .filter_map(|path| self.rooted(&path))
            .find_map(|path| {
                let offer = gate.open_elf(&path).and_then(|elf| {
                    match Checksum::of(gate.host, &path)?.crc {
                        found if found == crc => Ok(Offer {
                            value: with_debug_information(elf)?,
                            proof: Proof::Other(
                                Confidence::Verified,
                                format!("the debug link's CRC {crc:08x}"),
                            ),
                        }),
                        found => Err(Refusal::new(
                            Fault::Mismatch,
                            format!(
                                "its CRC {found:08x} does not match the debug link's {crc:08x}"
                            ),
                        )),
                    }
                });
                Some(Found {
                    elf: gate.admit(Source::DebugFile, &path, offer)?,
                    source: Source::DebugFile,
                    path,
                })
            })
    }

    /// The DWARF of `holder`, joined to the files that it refers to.
    pub(super) fn assemble_debug_info(&self, holder: &Found) -> Option<DebugInfo> {
        let mut info = DebugInfo::new(holder.elf.clone())?;
        if let Some((link, id)) = info.supplement_link() {
            match self.find_supplement(holder, &link, id) {
                Some(supplement) => info = info.with_supplement(supplement.elf),
                None => self.log.lose(format!(
                    "the shared debug file {} was not found",
                    as_path(&link).display()
                )),
            }
        }
        Some(info.with_split_files(self.split_file_finder(holder)))
    }

    fn find_supplement(&self, holder: &Found, link: &[u8], id: Option<BuildId>) -> Option<Found> {
        let gate = self.gate(Need::Lines, id);
        let by_link = || {
            // The link counts from where the debug file really is, not from its link in the build-id folder.
            let beside_holder = gate
                .host
                .locate(&holder.path)
                .canonicalize()
                .ok()
                .map(|it| it.with_file_name(as_path(link)));
            let places = match link {
                [b'/', ..] => [self.rooted(link), None],
                _ => [
                    beside_holder,
                    self.rooted(&[self.recorded_folder(), link].concat()),
                ],
            };
            places.into_iter().flatten().find_map(|path| {
                // A file of strings alone has no units, and one in DWARF 5's form has its id in `.debug_sup`.
                let offer = gate
                    .host
                    .stored_bytes(&path)
                    .map_err(Refusal::from)
                    .and_then(|bytes| {
                        let elf = Elf::parse(bytes)?;
                        let own_id = || BuildId::new(elf.data_of(".debug_sup").ok()??.get(5..)?);
                        Ok(Offer {
                            proof: Proof::BuildId(elf.build_id().or_else(own_id)),
                            value: elf,
                        })
                    });
                Some(Found {
                    elf: gate.admit(Source::DebugFile, &path, offer)?,
                    source: Source::DebugFile,
                    path,
                })
            })
        };
        by_link()
            .or_else(|| self.by_build_id(gate))
            .or_else(|| self.download_debug_file(gate))
    }

    fn split_file_finder(&self, holder: &Found) -> impl Fn(&Skeleton) -> Option<SplitFile> + use<> {
        let (context, log, machine) = (self.context.clone(), self.log.clone(), self.machine);
        let folder = self.recorded_folder().to_vec();
        let path = without_deleted_mark(&self.path);
        let beside_holder =
            as_path(&[holder.path.as_os_str().as_bytes(), b".dwp"].concat()).to_owned();
        let packages = [
            self.rooted(&[path, b".dwp"].concat()),
            Some(beside_holder),
            self.rooted(&[DEBUG_ROOT, path, b".dwp"].concat()),
        ];
        let package = OnceLock::new();
        move |skeleton| {
            let gate = Gate {
                host: &*context.host,
                log: &log.candidates,
                need: Need::Lines,
                build_id: None,
                arch: None,
            };
            let admit = |path: &Path, file: Result<SplitFile, Refusal>| {
                let offer = file.and_then(|file| match file.holds(skeleton.id) {
                    true => Ok(Offer {
                        value: file,
                        proof: Proof::Other(Confidence::Verified, "the unit's id".into()),
                    }),
                    false => Err(Refusal::new(
                        Fault::Mismatch,
                        "it is of another build: no unit has the right id",
                    )),
                });
                gate.admit(Source::DebugFile, path, offer)
            };
            let open = |path: &Path| Ok(SplitFile::new(gate.open_elf(path)?));
            let package = package.get_or_init(|| {
                packages
                    .iter()
                    .flatten()
                    .find(|path| gate.host.metadata(path).is_ok())
                    .map(|path| (path.clone(), open(path)))
            });
            let found = package
                .as_ref()
                .and_then(|(path, file)| admit(path, file.clone()))
                .or_else(|| {
                    let places = [
                        skeleton.path.to_vec(),
                        [&folder, base_name(&skeleton.path)].concat(),
                    ];
                    places
                        .iter()
                        .filter_map(|path| context.rooted(machine, path))
                        .find_map(|path| admit(&path, open(&path)))
                });
            if found.is_none() {
                log.lose(format!(
                    "its split debug file {} is missing or of another build",
                    skeleton.path
                ));
            }
            found
        }
    }
}
