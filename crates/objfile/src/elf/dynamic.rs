//! The dynamic symbols as the dynamic linker finds them: through the dynamic segment.

use base::file::Bytes;
use base::{Arch, LinkAddress};

use super::{Elf, slice, symbol_size};

const PT_DYNAMIC: u32 = 2;
const DT_NULL: u64 = 0;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

pub(super) struct DynamicSymbols {
    pub entries: Bytes,
    pub strings: Bytes,
}

impl Elf {
    /// `None` for a static program, and where the tables point outside the file.
    pub(super) fn dynamic_symbols(&self) -> Option<DynamicSymbols> {
        let count = self.count_in_hash().or_else(|| self.count_in_gnu_hash())?;
        let entries_len = count.checked_mul(symbol_size(self.word_size) as u64)?;
        let entries = LinkAddress(self.dynamic_value(DT_SYMTAB)?);
        let strings = LinkAddress(self.dynamic_value(DT_STRTAB)?);
        Some(DynamicSymbols {
            entries: self.bytes_at(entries, entries_len)?,
            strings: self.bytes_at(strings, self.dynamic_value(DT_STRSZ)?)?,
        })
    }

    fn dynamic_value(&self, wanted: u64) -> Option<u64> {
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.kind == PT_DYNAMIC)?;
        let entries = slice(&self.bytes, segment.offset, segment.file_size)?;
        let word = self.word_size;
        for entry in entries.chunks_exact(2 * word) {
            match self.endian.word_at(entry, 0, word)? {
                DT_NULL => break,
                tag if tag == wanted => return self.endian.word_at(entry, word, word),
                _ => {}
            }
        }
        None
    }

    /// No entry gives the number of symbols. The older hash table has a chain for each.
    fn count_in_hash(&self) -> Option<u64> {
        let table = self.bytes_from(LinkAddress(self.dynamic_value(DT_HASH)?))?;
        let word = if self.arch() == Some(Arch::S390x) {
            8
        } else {
            4
        };
        self.endian.word_at(&table, word, word)
    }

    /// In GNU's hash table, the last symbol ends the chain that starts last.
    fn count_in_gnu_hash(&self) -> Option<u64> {
        let table = self.bytes_from(LinkAddress(self.dynamic_value(DT_GNU_HASH)?))?;
        let bucket_count = self.endian.u32_at(&table, 0)? as usize;
        let first_hashed = self.endian.u32_at(&table, 4)?;
        let filter_words = self.endian.u32_at(&table, 8)? as usize;
        let after_filter = table
            .get(16..)?
            .get(filter_words.checked_mul(self.word_size)?..)?;
        let (words, _) = after_filter.as_chunks::<4>();
        let (buckets, chains) = words.split_at_checked(bucket_count)?;

        let last_start = buckets.iter().map(|word| self.endian.u32(*word)).max()?;
        let last_chain = chains.get(last_start.checked_sub(first_hashed)? as usize..)?;
        let last = last_chain
            .iter()
            .position(|hash| self.endian.u32(*hash) & 1 == 1)?;
        Some(u64::from(last_start) + last as u64 + 1)
    }
}
