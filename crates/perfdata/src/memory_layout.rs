//! The feature sections that say how the recorded machine's memory is laid out.

use std::ops::RangeInclusive;

use base::Arch;

use crate::{Cursor, Features, features};

/// Linux has no more.
const MOST_NODES: usize = 1024;

/// Which NUMA node a CPU or a physical address belongs to.
#[derive(Clone, Debug, Default)]
pub struct Nodes {
    /// Sorted.
    cpus: Vec<(RangeInclusive<u32>, u32)>,
    block_size: u64,
    /// Each node with a bit for each of its blocks of memory.
    blocks: Vec<(u32, Vec<u64>)>,
}

impl Nodes {
    /// A section that is missing or malformed gives no nodes.
    pub fn of(features: &Features) -> Nodes {
        let mut nodes = Nodes::default();
        if let Some(mut section) = features.cursor(features::NUMA_TOPOLOGY) {
            nodes.cpus = section.list(cpus_of_node).unwrap_or_default().concat();
            nodes.cpus.sort_by_key(|(cpus, _)| *cpus.start());
        }
        if let Some(mut section) = features.cursor(features::MEM_TOPOLOGY)
            && nodes.read_blocks(&mut section).is_none()
        {
            nodes.blocks.clear();
        }
        nodes
    }

    fn read_blocks(&mut self, section: &mut Cursor) -> Option<()> {
        let _version = section.u64()?;
        self.block_size = section.u64()?;
        for _ in 0..section.u64()?.min(MOST_NODES as u64) {
            let node = u32::try_from(section.u64()?).ok()?;
            let _size = section.u64()?;
            let bits = section.u64()?;
            let words = section.words(bits.div_ceil(64))?;
            self.blocks.push((node, words.iter().collect()));
        }
        Some(())
    }

    pub fn of_cpu(&self, cpu: u32) -> Option<u32> {
        let after = self.cpus.partition_point(|(cpus, _)| *cpus.start() <= cpu);
        let (cpus, node) = self.cpus[..after].last()?;
        cpus.contains(&cpu).then_some(*node)
    }

    pub fn of_physical_address(&self, address: u64) -> Option<u32> {
        let block = usize::try_from(address.checked_div(self.block_size)?).ok()?;
        for (node, words) in &self.blocks {
            if words
                .get(block / 64)
                .is_some_and(|word| word >> (block % 64) & 1 == 1)
            {
                return Some(*node);
            }
        }
        None
    }
}

fn cpus_of_node(section: &mut Cursor) -> Option<Vec<(RangeInclusive<u32>, u32)>> {
    let node = section.u32()?;
    let _total_and_free = section.words(2)?;
    let list = str::from_utf8(section.string()?).ok()?;

    let mut ranges = Vec::new();
    // A node may have only memory.
    for range in list.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        ranges.push((first.parse().ok()?..=last.parse().ok()?, node));
    }
    Some(ranges)
}

/// Of the first cache in the recording, or else what is usual for its architecture.
pub fn cache_line_size(features: &Features) -> u64 {
    match (recorded_line_size(features), features.arch()) {
        (Some(size @ (16 | 32 | 64 | 128 | 256)), _) => size.into(),
        (_, Some(Arch::Ppc64)) => 128,
        (_, Some(Arch::S390x)) => 256,
        _ => 64,
    }
}

fn recorded_line_size(features: &Features) -> Option<u32> {
    let mut section = features.cursor(features::CACHE)?;
    let _version_count_and_level = section.bytes(12)?;
    section.u32()
}
