//! The layout of this machine's memory, which `c2c report` needs in a recording.

use perfdata::{Features, features};
use sys::sysfs::Sysfs;

/// The version that each of these sections starts with.
const VERSION: u32 = 1;

/// Listing the blocks of a large machine takes time, and only physical addresses need them.
pub(crate) fn describe(all: &mut Features, sysfs: &Sysfs, has_physical_addresses: bool) {
    let nodes = sysfs.nodes();
    all.build(features::NUMA_TOPOLOGY, |sink| {
        sink.u32(nodes.len() as u32);
        for node in &nodes {
            sink.u32(node.number)
                .u64(node.total_kilobytes)
                .u64(node.free_kilobytes);
            sink.string(node.cpus.as_bytes());
        }
    });
    describe_caches(all, sysfs);

    if has_physical_addresses && let Some(block_size) = sysfs.memory_block_size() {
        all.build(features::MEM_TOPOLOGY, |sink| {
            sink.words([VERSION.into(), block_size, nodes.len() as u64]);
            for node in &nodes {
                let blocks = sysfs.memory_blocks(node.number);
                let bits = blocks.iter().max().map_or(0, |last| u64::from(*last) + 1);
                let mut words = vec![0u64; bits.div_ceil(64) as usize];
                for block in blocks {
                    words[block as usize / 64] |= 1 << (block % 64);
                }
                sink.words([node.number.into(), bits, bits]).words(words);
            }
        });
    }
}

fn describe_caches(all: &mut Features, sysfs: &Sysfs) {
    let caches = sysfs.caches();
    if caches.is_empty() {
        return;
    }
    all.build(features::CACHE, |sink| {
        sink.u32(VERSION).u32(caches.len() as u32);
        for cache in &caches {
            sink.u32(cache.level)
                .u32(cache.line_size)
                .u32(cache.sets)
                .u32(cache.ways);
            for text in [&cache.kind, &cache.size, &cache.cpus] {
                sink.string(text.as_bytes());
            }
        }
    });
}
