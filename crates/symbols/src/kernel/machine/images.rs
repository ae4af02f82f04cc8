//! vmlinux files and boot images: whether they are this kernel's.

use base::file::Bytes;
use base::text::printable;
use objfile::elf::{self, Elf};
use objfile::{KernelSymbols, boot};

use super::Kernel;
use super::slot::{Image, ImageSlot, Origin};
use crate::cache::{EntryKind, KERNEL_NAME};
use crate::evidence::Evidence;
use crate::gate::{Log, Offer};
use crate::trail::{Fault, Need, Refusal, Source};

impl Kernel {
    /// Every vmlinux comes before every boot image.
    pub fn images(&self) -> &[ImageSlot] {
        self.images.get_or_init(|| self.image_slots())
    }

    fn image_slots(&self) -> Vec<ImageSlot> {
        let mut slots = Vec::new();
        let mut paths = Vec::new();
        if !self.context.options.ignore_vmlinux {
            if let Some(path) = self.given_vmlinux() {
                slots.push(ImageSlot::new(
                    Source::Vmlinux,
                    path.to_owned(),
                    Origin::Given,
                ));
            }
            paths.push((Source::Vmlinux, self.vmlinux_paths()));
        }
        paths.push((
            Source::BootImage,
            self.context.cached(self.build_id(), EntryKind::Image),
        ));
        paths.push((Source::BootImage, self.boot_image_paths()));

        for (source, paths) in paths {
            for path in paths {
                if !slots.iter().any(|slot| slot.path == path) {
                    slots.push(ImageSlot::new(source, path, Origin::Found));
                }
            }
        }
        slots
    }

    pub fn image<'a>(&self, slot: &'a ImageSlot) -> Result<&'a Offer<Image>, Refusal> {
        slot.load_once(|| self.load_image(slot))
    }

    fn load_image(&self, slot: &ImageSlot) -> Result<Offer<Image>, Refusal> {
        let Offer {
            value: elf,
            mut evidence,
        } = self.identify_image(slot)?;
        let table = elf
            .symtab()?
            .ok_or_else(|| Refusal::lacking("it has no symbols"))?;
        let make = || Ok::<_, Refusal>(KernelSymbols::from_elf(&elf, &table));
        let symbols = self.context.indexed("vmlinux", elf.bytes(), make)?;

        // Only a guest is recorded without a map when nothing was hidden.
        let slide = self.place(&symbols, slot.is_given() && !self.machine.is_host())?;
        if slide.is_none() {
            evidence = Evidence::NoKernelPlacement;
        }
        let slide = slide.unwrap_or(0);
        if !evidence.is_verified() {
            self.check_size(&symbols, slide)?;
            self.check_chains(&symbols, slide)?;
        }
        Ok(Offer {
            value: Image {
                elf,
                symbols,
                slide,
                patch_sites: Default::default(),
            },
            evidence,
        })
    }

    /// The file as a vmlinux, if it is of the recorded build.
    pub fn identify_image(&self, slot: &ImageSlot) -> Result<Offer<Elf>, Refusal> {
        let mut elf = self.open_as_vmlinux(slot.read(self.host())?)?;
        let log = Log::default();
        let gate = self.gate(&log, Need::Names);
        gate.check_arch(elf.arch())?;
        gate.lend_indexes(&mut elf);
        let mut evidence = self.check_build_id(elf.build_id())?;
        if !evidence.is_verified() {
            self.check_release(slot, &elf)?;
            evidence = Evidence::NoKernelBuildId;
        }
        Ok(Offer {
            value: elf,
            evidence,
        })
    }

    fn open_as_vmlinux(&self, bytes: Bytes) -> Result<Elf, Refusal> {
        if !bytes.starts_with(elf::MAGIC) {
            return self.unpack_boot_image(bytes);
        }
        let elf = Elf::parse(bytes.clone())?;
        if elf.build_id().is_some() {
            self.check_build_id(elf.build_id())?;
        }
        // Some architectures boot a stripped ELF file.
        if elf.section(".symtab").is_none() {
            return self.unpack_boot_image(bytes);
        }
        if self.context.options.ignore_vmlinux && !boot::is_rebuilt(&elf) {
            return Err(Refusal::new(
                Fault::Missing,
                "a vmlinux, and --ignore-vmlinux was given",
            ));
        }
        Ok(elf)
    }

    fn unpack_boot_image(&self, bytes: Bytes) -> Result<Elf, Refusal> {
        let elf = Elf::parse(boot::to_vmlinux(bytes)?.into())?;
        if let Some(cache) = self.context.own_cache()
            && let Ok(Evidence::BuildId(id)) = self.check_build_id(elf.build_id())
        {
            // Failing to store it only means unpacking it again.
            _ = cache.add_bytes(KERNEL_NAME.as_bytes(), &id, EntryKind::Image, elf.bytes());
        }
        Ok(elf)
    }

    /// For a recording that has no build id for its kernel.
    fn check_release(&self, slot: &ImageSlot, elf: &Elf) -> Result<(), Refusal> {
        match (boot::release_of(elf), self.release()) {
            (Some(own), Some(recorded)) if own != recorded.as_bytes() => {
                Err(Refusal::mismatch(format!(
                    "it is Linux {}, which does not match the recording's {recorded}",
                    printable(&own)
                )))
            }
            _ if slot.is_given() => Ok(()),
            (Some(_), Some(_)) => self.check_age(&slot.path),
            _ => Err(Refusal::mismatch(
                "neither a build id nor a release can be compared with the recording's",
            )),
        }
    }

    /// Whether the kernel that is installed for the recorded release is the recorded build, if that
    /// can be told. Its modules then are too.
    pub fn installed_is_recorded(&self) -> Option<bool> {
        let release = self.release()?;
        let root = self.context.root(self.machine)?;
        self.build_id()?;

        let folders = ["boot", "usr/lib/modules", "lib/modules"].map(|folder| root.join(folder));
        for slot in self.images() {
            let is_installed = folders.iter().any(|folder| slot.path.starts_with(folder));
            if !is_installed || !slot.path.to_string_lossy().contains(release) {
                continue;
            }
            match self.image(slot) {
                Ok(_) => return Some(true),
                Err(refusal) if refusal.fault == Fault::Mismatch => return Some(false),
                Err(_) => {}
            }
        }
        None
    }
}
