//! ELF files inside a zip file. Android maps libraries straight out of an APK, which stores them
//! uncompressed for that.

use std::ops::Range;

use base::file::Bytes;
use bstr::BString;
use rawzip::{CompressionMethod, ZipArchive};

use crate::elf;

/// Far more than any package has.
const MAX_MEMBERS: usize = 1 << 16;

pub struct Member {
    pub name: BString,
    /// Where it lies in the zip file.
    pub range: Range<u64>,
    pub bytes: Bytes,
}

/// The uncompressed ELF files in `zip`, in the order in which they lie there. `None` if it is no
/// zip file. A damaged directory gives those that it lists before the damage.
pub fn elf_members(zip: &Bytes) -> Option<Vec<Member>> {
    let archive = ZipArchive::from_slice(&zip[..]).ok()?;
    let mut members = Vec::new();
    for header in archive.entries().map_while(Result::ok) {
        if header.compression_method() != CompressionMethod::STORE {
            continue;
        }
        let Ok(entry) = archive.get_entry(header.wayfinder()) else {
            continue;
        };
        let (start, end) = entry.compressed_data_range();
        if entry.data().starts_with(elf::MAGIC) && members.len() < MAX_MEMBERS {
            members.push(Member {
                name: header.file_path().as_ref().into(),
                range: start..end,
                bytes: zip.slice(start as usize..end as usize)?,
            });
        }
    }
    members.sort_by_key(|member| member.range.start);
    Some(members)
}
