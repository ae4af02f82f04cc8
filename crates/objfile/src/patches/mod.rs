//! The places at which a kernel changes its own code, so that a file does not say what ran there.
//!
//! A decoder of hardware trace must not follow a file through them. Only x86-64 and arm64 are
//! known, since only those are traced.

mod arm64;
mod x86;

use std::ops::Range;

use base::bytes::{Cursor, Sink};
use base::{Arch, Endian};

use crate::KernelSymbols;
use crate::elf::Elf;
use crate::rebuilt::is_rebuilt;
pub(crate) use arm64::may_change_path;
pub(crate) use x86::{Alternatives, is_branch_operand};

/// In a vmlinux that was made of a boot image, which no longer has the kernel's own tables.
pub(crate) const SECTION: &str = ".ferf.patches";
const VERSION: u32 = 1;
/// The size of an entry of `__jump_table`.
pub(crate) const JUMP_ENTRY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patch {
    /// The kernel chooses among instructions that lead different ways.
    Unknown,
    /// The call of the function tracer, which every boot turns into no operation.
    NoOperation,
}

impl Patch {
    /// What the kernel does to a direct branch to this function.
    pub(crate) fn of_branch_to(name: &[u8]) -> Option<Patch> {
        const THUNKS: [&[u8]; 4] = [
            b"__SCT__",
            b"__x86_return_thunk",
            b"__x86_indirect_thunk_",
            b"__x86_indirect_alt_",
        ];
        if name == b"__fentry__" || name == b"_mcount" {
            Some(Patch::NoOperation)
        } else if THUNKS.iter().any(|thunk| name.starts_with(thunk)) {
            Some(Patch::Unknown)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PatchSite {
    pub start: u64,
    pub size: u8,
    pub patch: Patch,
}

impl PatchSite {
    pub(crate) fn unknown(start: u64, size: u8) -> PatchSite {
        PatchSite {
            start,
            size,
            patch: Patch::Unknown,
        }
    }

    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

/// Those of one kernel or module, by address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PatchSites(Vec<PatchSite>);

/// Bytes of a kernel, at their link address.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Region<'a> {
    fn from(&self, address: u64) -> Option<&'a [u8]> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(offset..).filter(|rest| !rest.is_empty())
    }

    /// Every run of `N` bytes that starts at a multiple of `alignment`, with its address.
    fn entries<const N: usize>(
        &self,
        alignment: usize,
    ) -> impl Iterator<Item = (u64, &'a [u8; N])> + use<'a, N> {
        let Region { address, bytes } = *self;
        let first = address.wrapping_neg() as usize % alignment;
        (first..bytes.len())
            .step_by(alignment)
            .map_while(move |offset| {
                Some((
                    address.wrapping_add(offset as u64),
                    bytes[offset..].first_chunk()?,
                ))
            })
    }
}

/// What the search needs of a linked kernel.
pub(crate) struct Image<'a> {
    pub arch: Arch,
    pub text: Region<'a>,
    /// All that is loaded.
    pub regions: Vec<Region<'a>>,
    /// The functions for which [`Patch::of_branch_to`] has an answer, by address.
    pub patched_targets: Vec<(u64, Patch)>,
    /// Where the kernel is one, for its sections.
    pub elf: Option<&'a Elf>,
}

/// The address that a field of 32 bits, at `offset` in an entry, points at from its own place.
fn relative(entry_address: u64, entry: &[u8], offset: usize) -> Option<u64> {
    let distance = Endian::Little.u32_at(entry, offset)? as i32;
    let place = entry_address.wrapping_add(offset as u64);
    Some(place.wrapping_add_signed(distance.into()))
}

/// The size of the instruction at the start of `code`, if a static key can switch it: it does
/// nothing, or jumps.
pub(crate) fn switch_size(arch: Arch, code: &[u8]) -> Option<u8> {
    match arch {
        Arch::X86_64 => x86::switch_size(code),
        Arch::Arm64 => arm64::switch_size(code),
        _ => None,
    }
}

impl Image<'_> {
    /// A boot image has no symbol for `__jump_table`, so its entries are known by their look: two
    /// places in the code, of which the first can be switched, and a key nearby. One that only
    /// looks so costs a gap in a trace.
    fn add_static_keys(&self, sites: &mut Vec<PatchSite>) {
        for region in &self.regions {
            for (address, entry) in region.entries::<JUMP_ENTRY>(8) {
                sites.extend(self.static_key(address, entry));
            }
        }
    }

    #[inline]
    fn static_key(&self, address: u64, entry: &[u8; JUMP_ENTRY]) -> Option<PatchSite> {
        let key = Endian::Little.u64_at(entry, 8)? as i64;
        i32::try_from(key).ok().filter(|key| *key != 0)?;
        let start = relative(address, entry, 0)?;
        self.text.from(relative(address, entry, 4)?)?;
        let size = switch_size(self.arch, self.text.from(start)?)?;
        Some(PatchSite::unknown(start, size))
    }

    pub fn sites(&self) -> PatchSites {
        let mut sites = Vec::new();
        match self.arch {
            Arch::X86_64 => x86::add_sites(self, &mut sites),
            Arch::Arm64 => arm64::add_sites(self, &mut sites),
            _ => return PatchSites::default(),
        }
        self.add_static_keys(&mut sites);
        PatchSites::new(sites)
    }
}

/// The loaded parts of a linked file.
pub(crate) fn regions_of(elf: &Elf) -> Vec<Region<'_>> {
    /// A kernel has five or so. Segments may overlap, so their number bounds the work.
    const MOST_SEGMENTS: usize = 16;
    let mut regions = Vec::new();
    for segment in elf.loads().take(MOST_SEGMENTS) {
        let start = usize::try_from(segment.offset).unwrap_or(usize::MAX);
        let size = usize::try_from(segment.file_size).unwrap_or(usize::MAX);
        if let Some(bytes) = elf.bytes().get(start..).and_then(|rest| rest.get(..size)) {
            regions.push(Region {
                address: segment.address,
                bytes,
            });
        }
    }
    regions
}

impl PatchSites {
    pub(crate) fn new(mut sites: Vec<PatchSite>) -> PatchSites {
        sites.sort_unstable();
        sites.dedup();
        PatchSites(sites)
    }

    /// By link address. `None` for a vmlinux that was made of a boot image without them.
    pub fn of_kernel(elf: &Elf, symbols: &KernelSymbols) -> Option<PatchSites> {
        if is_rebuilt(elf) {
            return PatchSites::decode(&elf.data_of(SECTION).ok()??);
        }
        let regions = regions_of(elf);
        let start = symbols.text_start().or(Some(elf.section(".text")?.address));
        let mut text = Region {
            address: start?,
            bytes: regions
                .iter()
                .find_map(|region| region.from(start?))
                .unwrap_or_default(),
        };
        if let Some(end) = symbols.address_of(b"_etext") {
            let size = usize::try_from(end.wrapping_sub(text.address)).unwrap_or(usize::MAX);
            text.bytes = text.bytes.get(..size).unwrap_or(text.bytes);
        }

        let mut patched_targets = Vec::new();
        for symbol in symbols.table().iter() {
            if let Some(patch) = Patch::of_branch_to(symbol.name) {
                patched_targets.push((symbol.start, patch));
            }
        }
        let image = Image {
            arch: elf.arch()?,
            text,
            regions,
            patched_targets,
            elf: Some(elf),
        };
        Some(image.sites())
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut sink = Sink::new(&mut bytes, Endian::Little);
        sink.u32(VERSION);
        for site in &self.0 {
            sink.u64(site.start).u8(site.size).u8(site.patch as u8);
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<PatchSites> {
        let mut fields = Cursor::new(bytes, Endian::Little);
        if fields.u32()? != VERSION {
            return None;
        }
        let mut sites = Vec::new();
        while let Some(start) = fields.u64() {
            let size = fields.u8()?;
            let patch = match fields.u8()? {
                0 => Patch::Unknown,
                _ => Patch::NoOperation,
            };
            sites.push(PatchSite { start, size, patch });
        }
        Some(PatchSites::new(sites))
    }

    /// Makes `code`, which lies at `address`, what a booted kernel has. Gives the parts of it, by
    /// offset, for which that is not known.
    pub fn apply(&self, arch: Arch, address: u64, code: &mut [u8]) -> Vec<Range<usize>> {
        let no_operation = match arch {
            Arch::Arm64 => &arm64::NO_OPERATION.to_le_bytes()[..],
            _ => &x86::NO_OPERATION[..],
        };
        let end = address.saturating_add(code.len() as u64);
        let earliest = address.saturating_sub(u8::MAX.into());
        let later = &self.0[self.0.partition_point(|site| site.start < earliest)..];

        let mut unknown = Vec::new();
        for site in later.iter().take_while(|site| site.start < end) {
            if site.end() <= address {
                continue;
            }
            let first = site.start.saturating_sub(address) as usize;
            let last = (site.end().min(end) - address) as usize;
            let skipped = address.saturating_sub(site.start) as usize;
            match no_operation.get(skipped..skipped + last - first) {
                Some(bytes) if site.patch == Patch::NoOperation => {
                    code[first..last].copy_from_slice(bytes)
                }
                _ => unknown.push(first..last),
            }
        }
        unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let stored = b"\x01\0\0\0\
            \x10\0\0\x81\xff\xff\xff\xff\x05\x01\
            \x40\0\0\x81\xff\xff\xff\xff\x02\x00";
        let tracer_call = PatchSite {
            start: 0xffff_ffff_8100_0010,
            size: 5,
            patch: Patch::NoOperation,
        };
        let sites = PatchSites(vec![
            tracer_call,
            PatchSite::unknown(0xffff_ffff_8100_0040, 2),
        ]);
        assert_eq!(PatchSites::decode(stored).as_ref(), Some(&sites));
        assert_eq!(sites.encode(), stored);
        assert_eq!(PatchSites::decode(b"\x02\0\0\0"), None);
    }
}
