//! vmlinux files and boot images: where they may be, and whether they are this kernel's.

use std::path::{Path, PathBuf};

use base::decompress;
use base::file::Bytes;
use base::text::printable;
use bstr::ByteSlice;
use objfile::elf::{self, Elf};
use objfile::{KernelSymbols, boot};

use super::machine::{ImageSlot, Judged, Kernel};
use super::{KERNEL_NAME, refute};
use crate::cache::{Cache, EntryKind};
use crate::gate::{Log, Proof};
use crate::{Confidence, Fault, Need, Refusal, Source};

pub(super) struct Image {
    pub elf: Elf,
    pub symbols: KernelSymbols,
    /// Recorded address minus link address.
    pub slide: u64,
}

impl Kernel {
    /// Every vmlinux comes before every boot image.
    pub fn images(&self) -> &[ImageSlot] {
        self.images.get_or_init(|| {
            let options = &self.context.options;
            let given = if self.machine.is_host() {
                &options.vmlinux
            } else {
                &options.guest_vmlinux
            };
            let slot = |source, path| ImageSlot::new(source, path, ());
            let mut slots = Vec::new();
            if !options.ignore_vmlinux {
                slots.extend(given.clone().map(|path| ImageSlot {
                    given: true,
                    ..slot(Source::Vmlinux, path)
                }));
                slots.extend(
                    self.vmlinux_paths()
                        .into_iter()
                        .map(|path| slot(Source::Vmlinux, path)),
                );
            }
            let boot_images = self
                .context
                .cached(self.build_id(), EntryKind::Image)
                .into_iter();
            for path in boot_images.chain(self.boot_image_paths()) {
                if !slots.iter().any(|slot| slot.path == path) {
                    slots.push(slot(Source::BootImage, path));
                }
            }
            slots
        })
    }

    pub fn vmlinux_paths(&self) -> Vec<PathBuf> {
        let id = self.build_id();
        let mut paths = [EntryKind::Debug, EntryKind::Elf]
            .map(|kind| self.context.cached(id, kind))
            .concat();
        match &self.context.options.symfs {
            None if self.machine.is_host() => paths.push("vmlinux".into()),
            _ => paths.extend(self.rooted("vmlinux")),
        }
        let mut rooted = vec!["/boot/vmlinux".to_owned()];
        rooted.extend(self.release().into_iter().flat_map(|release| {
            [
                format!("/boot/vmlinux-{release}"),
                format!("/lib/modules/{release}/build/vmlinux"),
                format!("/usr/lib/debug/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/boot/vmlinux-{release}.debug"),
                format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
                format!("/usr/lib/debug/usr/lib/modules/{release}/vmlinux"),
                format!("/usr/lib/debug/usr/lib/modules/{release}/vmlinux.debug"),
                format!("/usr/lib/modules/{release}/build/vmlinux"),
                format!("/usr/lib/modules/{release}/vmlinux"),
            ]
        }));
        rooted.extend(id.map(|id| crate::cache::debug_file_by_id(&id)));
        let listed = self
            .facts()
            .listed_vmlinux
            .clone()
            .and_then(|path| self.context.rooted(self.machine, &path));
        for path in rooted
            .iter()
            .filter_map(|path| self.rooted(path))
            .chain(listed)
        {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }

    /// Unpacking an image takes a good part of a second, so those that are plainly of another release are left alone.
    pub fn boot_image_paths(&self) -> Vec<PathBuf> {
        let (host, release) = (&self.context.host, self.release());
        let in_folder = |folder: &str| {
            self.rooted(folder)
                .map(|folder| host.list(&folder))
                .unwrap_or_default()
        };
        let is_image = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let starts = ["vmlinu", "Image", "zImage", "bzImage", "kernel", "image"];
            starts.iter().any(|start| name.starts_with_str(start))
        };
        let with_modules = [in_folder("/usr/lib/modules"), in_folder("/lib/modules")].concat();
        let with_modules = with_modules
            .into_iter()
            .map(|folder| folder.join("vmlinuz"));
        let found = in_folder("/boot")
            .into_iter()
            .filter(is_image)
            .chain(with_modules);
        let mut seen = Vec::new();
        let mut is_new = |path: &PathBuf| {
            let real = host
                .locate(path)
                .canonicalize()
                .ok()
                .filter(|real| real.is_file() && !seen.contains(real));
            real.map(|real| seen.push(real)).is_some()
        };
        let Some(release) = release else {
            return found.filter(is_new).collect();
        };
        let (mut named, others): (Vec<_>, Vec<_>) =
            found.partition(|path| path.to_string_lossy().contains(release));
        named.extend(others.into_iter().filter(|path| {
            match host.bytes(path) {
                Ok(bytes) => boot::release_in_header(&bytes)
                    .map_or(!names_a_release(path), |it| it == release.as_bytes()),
                Err(_) => !names_a_release(path),
            }
        }));
        named.retain(&mut is_new);
        if named.is_empty() {
            named.extend(self.rooted(format!("/boot/vmlinuz-{release}")));
        }
        named
    }

    pub fn image<'a>(&self, slot: &'a ImageSlot) -> &'a Result<Judged<Image>, Refusal> {
        slot.verdict.get_or_init(|| self.load_image(slot))
    }

    fn load_image(&self, slot: &ImageSlot) -> Result<Judged<Image>, Refusal> {
        let (elf, confidence, evidence) = self.identify_image(slot)?;
        let table = elf
            .symtab()?
            .ok_or_else(|| Refusal::new(Fault::Lacking, "it has no symbols"))?;
        let symbols = KernelSymbols::from_elf(&elf, &table);
        // Only a guest is recorded without a map when nothing was hidden.
        let (slide, confidence, evidence) =
            match refute::place(self, &symbols, slot.given && !self.machine.is_host())? {
                Some(slide) => (slide, confidence, evidence),
                None => (
                    0,
                    Confidence::Unverified,
                    "the recording does not say where the kernel lay".into(),
                ),
            };
        if confidence != Confidence::Verified {
            refute::check_size(self, &symbols, slide)?;
            refute::check_chains(self, &symbols, slide)?;
        }
        Ok(Judged {
            value: Image {
                elf,
                symbols,
                slide,
            },
            confidence,
            evidence,
        })
    }

    /// The file as a vmlinux, if it is of the recorded build.
    pub fn identify_image(&self, slot: &ImageSlot) -> Result<(Elf, Confidence, String), Refusal> {
        let (host, log) = (&self.context.host, Log::default());
        let gate = self.gate(&log, Need::Names);
        let bytes = decompress::unpack_file(if slot.given {
            host.given_bytes(&slot.path)?
        } else {
            host.stored_bytes(&slot.path)?
        })?;
        let plain = bytes
            .starts_with(elf::MAGIC)
            .then(|| Elf::parse(bytes.clone()))
            .transpose()?;
        if let Some(elf) = plain.as_ref().filter(|elf| elf.build_id().is_some()) {
            gate.judge(Proof::BuildId(elf.build_id()))?;
        }
        let elf = match plain.filter(|elf| elf.section(".symtab").is_some()) {
            Some(elf) if self.context.options.ignore_vmlinux && !boot::is_rebuilt(&elf) => {
                return Err(Refusal::new(
                    Fault::Missing,
                    "a vmlinux, and --ignore-vmlinux was given",
                ));
            }
            Some(elf) => elf,
            None => self.unpack_boot_image(bytes)?,
        };
        gate.check_arch(elf.arch())?;
        let (confidence, evidence) = gate.judge(Proof::BuildId(elf.build_id()))?;
        if confidence == Confidence::Verified {
            return Ok((elf, confidence, evidence));
        }
        match (boot::release_of(&elf), self.release()) {
            (Some(own), Some(recorded)) if own != recorded.as_bytes() => {
                let reason = format!(
                    "it is Linux {}, which does not match the recording's {recorded}",
                    printable(&own)
                );
                Err(Refusal::new(Fault::Mismatch, reason))
            }
            (None, _) | (_, None) if !slot.given => Err(Refusal::new(
                Fault::Mismatch,
                "neither a build id nor a release can be compared with the recording's",
            )),
            _ => {
                if !slot.given {
                    refute::check_age(self, &slot.path)?;
                }
                Ok((
                    elf,
                    confidence,
                    "the recording has no build id for its kernel".into(),
                ))
            }
        }
    }

    fn unpack_boot_image(&self, bytes: Bytes) -> Result<Elf, Refusal> {
        let elf = Elf::parse(boot::to_vmlinux(bytes)?.into())?;
        let wanted = elf.build_id().filter(|own| {
            self.build_id()
                .is_some_and(|recorded| recorded.matches(own))
        });
        if let Some((root, id)) = self.context.options.buildid_dir.clone().zip(wanted) {
            // Failing to keep it only means unpacking it again.
            _ = Cache::new(root).add_bytes(
                KERNEL_NAME.as_bytes(),
                &id,
                EntryKind::Image,
                elf.bytes(),
            );
        }
        Ok(elf)
    }

    /// Symbols that a build id vouches for, with their source's title and their slide.
    pub fn verified_symbols(&self) -> Option<(String, &KernelSymbols, u64)> {
        self.build_id()?;
        let mut lists = self
            .lists()
            .iter()
            .filter(|slot| !slot.given && slot.source == Source::Kallsyms);
        let listed = lists.find_map(|slot| {
            let list = self
                .list(slot)
                .as_ref()
                .ok()
                .filter(|list| list.confidence == Confidence::Verified)?;
            Some((
                slot.source.title(&slot.path),
                &list.value.kallsyms.core,
                list.value.slide,
            ))
        });
        listed.or_else(|| {
            self.images().iter().find_map(|slot| {
                let image = self
                    .image(slot)
                    .as_ref()
                    .ok()
                    .filter(|image| image.confidence == Confidence::Verified)?;
                Some((
                    slot.source.title(&slot.path),
                    &image.value.symbols,
                    image.value.slide,
                ))
            })
        })
    }

    /// Whether the kernel that is installed for the recorded release is the recorded build, if that can be told.
    /// Its modules then are too.
    pub fn installed_is_recorded(&self) -> Option<bool> {
        let (release, root) = (self.release()?, self.context.root(self.machine)?);
        self.build_id()?;
        let places = ["boot", "usr/lib/modules", "lib/modules"].map(|folder| root.join(folder));
        let installed = |slot: &&ImageSlot| {
            places.iter().any(|place| slot.path.starts_with(place))
                && slot.path.to_string_lossy().contains(release)
        };
        self.images()
            .iter()
            .filter(installed)
            .find_map(|slot| match self.image(slot) {
                Ok(_) => Some(true),
                Err(refusal) => (refusal.fault == Fault::Mismatch).then_some(false),
            })
    }
}

/// Whether the file's name or its folder's has a version in it.
fn names_a_release(path: &Path) -> bool {
    let has_version = |part: &[u8]| {
        part.windows(3)
            .any(|it| matches!(it, [b'0'..=b'9', b'.', b'0'..=b'9']))
    };
    path.iter()
        .rev()
        .take(2)
        .any(|part| has_version(part.as_encoded_bytes()))
}
