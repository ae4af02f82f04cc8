//! The code cache: which blob of generated code holds an address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::RECHECK_AFTER;
use super::blob::Blob;
use super::layout::{HeapLayout, Layout};
use crate::Memory;
use crate::memory::{Pages, is_unchanged};

/// A JVM has one or three.
const MOST_HEAPS: u32 = 8;
/// For each process. Past this, all are read anew.
const MOST_BLOBS: usize = 8 << 10;
/// The steps from an address back to the start of its blob, of up to 254 segments each.
const MOST_HOPS: usize = 4096;
const FREE_SEGMENT: u8 = 255;

struct Heap {
    range: Range<u64>,
    /// One byte for each segment: how many segments to go back towards the start of the block.
    segment_map: u64,
    segment_shift: u32,
}

impl Heap {
    fn read(memory: &dyn Memory, fields: &HeapLayout, address: u64) -> Option<Heap> {
        let space = address.checked_add(fields.memory)?;
        let segment_map = address.checked_add(fields.segment_map)?;
        Some(Heap {
            range: memory.word(space, fields.space_start)?..memory.word(space, fields.space_end)?,
            segment_map: memory.word(segment_map, fields.space_start)?,
            segment_shift: memory
                .u32(address, fields.segment_shift)
                .filter(|shift| *shift < 16)?,
        })
    }

    /// The address of the blob that holds `address`.
    fn find(&self, memory: &dyn Memory, fields: &HeapLayout, address: u64) -> Option<u64> {
        let mut pages = Pages::new(memory);
        let mut segment = (address - self.range.start) >> self.segment_shift;
        for _ in 0..MOST_HOPS {
            match pages.byte(self.segment_map, segment)? {
                FREE_SEGMENT => return None,
                0 => {
                    let block = self.range.start + (segment << self.segment_shift);
                    if pages.byte(block, fields.block_used)? == 0 {
                        return None;
                    }
                    return block.checked_add(fields.block_size);
                }
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

pub(super) struct CodeCache {
    heaps: Vec<Heap>,
    /// By start.
    blobs: BTreeMap<u64, Known>,
}

struct Known {
    blob: Arc<Blob>,
    checked: u64,
}

impl CodeCache {
    pub fn read(memory: &dyn Memory, fields: &HeapLayout) -> Option<CodeCache> {
        let list = memory.word(fields.list_address, 0)?;
        let data = memory.word(list, fields.list_data)?;
        let mut heaps = Vec::new();
        for index in 0..memory.u32(list, fields.list_length)?.min(MOST_HEAPS) {
            let address = memory.word(data, 8 * u64::from(index))?;
            heaps.push(Heap::read(memory, fields, address)?);
        }
        Some(CodeCache {
            heaps,
            blobs: BTreeMap::new(),
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.range.contains(&address))
    }

    pub fn blob(
        &mut self,
        memory: &dyn Memory,
        layout: &Layout,
        address: u64,
        time: u64,
    ) -> Option<Arc<Blob>> {
        if let Some((&start, known)) = self.blobs.range_mut(..=address).next_back()
            && known.blob.range.contains(&address)
        {
            if known.checked.abs_diff(time) < RECHECK_AFTER {
                return Some(known.blob.clone());
            }
            // A freed blob keeps its header until something is written there, and so may one that
            // now lies inside another.
            let heap = self
                .heaps
                .iter()
                .find(|heap| heap.range.contains(&address))?;
            if heap.find(memory, &layout.heaps, address) == Some(start)
                && is_unchanged(memory, &Vec::from_iter(&known.blob.identity))
            {
                known.checked = time;
                return Some(known.blob.clone());
            }
            self.blobs.remove(&start);
        }

        let heap = self
            .heaps
            .iter()
            .find(|heap| heap.range.contains(&address))?;
        let start = heap.find(memory, &layout.heaps, address)?;
        let blob = Arc::new(Blob::read(memory, &layout.blob, start)?);
        if !blob.range.contains(&address) {
            return None;
        }
        if self.blobs.len() >= MOST_BLOBS {
            self.blobs.clear();
        }
        while let Some((&freed, _)) = self.blobs.range(blob.range.clone()).next() {
            self.blobs.remove(&freed);
        }
        self.blobs.insert(
            start,
            Known {
                blob: blob.clone(),
                checked: time,
            },
        );
        Some(blob)
    }
}
