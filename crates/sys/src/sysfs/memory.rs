//! What sysfs says about NUMA nodes and caches.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Sysfs, names_in, value};

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub number: u32,
    pub total_kilobytes: u64,
    pub free_kilobytes: u64,
    /// Such as `0-3,8-11`. It is empty for a node that has only memory.
    pub cpus: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cache {
    pub level: u32,
    /// `Data`, `Instruction` or `Unified`.
    pub kind: String,
    pub cpus: String,
    /// Such as `32K`.
    pub size: String,
    pub line_size: u32,
    pub sets: u32,
    pub ways: u32,
}

/// The numbers of the entries of `folder` whose names are `prefix` and a number.
fn numbered(folder: &Path, prefix: &str) -> BTreeSet<u32> {
    let names = names_in(folder);
    names
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect()
}

impl Sysfs {
    /// A kernel without NUMA has one, with all CPUs.
    pub fn nodes(&self) -> Vec<Node> {
        let all = self.root.join("devices/system/node");
        let mut nodes = Vec::new();
        for number in numbered(&all, "node") {
            let folder = all.join(format!("node{number}"));
            let sizes: String = value(&folder.join("meminfo")).unwrap_or_default();
            let kilobytes = |key: &str| {
                sizes
                    .split_once(key)?
                    .1
                    .split_whitespace()
                    .next()?
                    .parse()
                    .ok()
            };
            nodes.push(Node {
                number,
                total_kilobytes: kilobytes("MemTotal:").unwrap_or(0),
                free_kilobytes: kilobytes("MemFree:").unwrap_or(0),
                cpus: value(&folder.join("cpulist")).unwrap_or_default(),
            });
        }
        if nodes.is_empty() {
            nodes.push(Node {
                cpus: self.online_cpus().to_string(),
                ..Node::default()
            });
        }
        nodes
    }

    /// `None` under a kernel that does not list its memory.
    pub fn memory_block_size(&self) -> Option<u64> {
        let digits: String = value(&self.root.join("devices/system/memory/block_size_bytes"))?;
        u64::from_str_radix(&digits, 16).ok()
    }

    pub fn memory_blocks(&self, node: u32) -> BTreeSet<u32> {
        numbered(
            &self.root.join(format!("devices/system/node/node{node}")),
            "memory",
        )
    }

    /// Each once, from the first level.
    pub fn caches(&self) -> BTreeSet<Cache> {
        let mut caches = BTreeSet::new();
        for cpu in self.online_cpus().iter() {
            let folder = self.cpu_folder(cpu).join("cache");
            for name in names_in(&folder) {
                caches.extend(Cache::read(&folder.join(name)));
            }
        }
        caches
    }
}

impl Cache {
    /// Firmware may give no geometry.
    fn read(folder: &Path) -> Option<Cache> {
        Some(Cache {
            level: value(&folder.join("level"))?,
            kind: value(&folder.join("type"))?,
            cpus: value(&folder.join("shared_cpu_list"))?,
            size: value(&folder.join("size")).unwrap_or_default(),
            line_size: value(&folder.join("coherency_line_size")).unwrap_or(0),
            sets: value(&folder.join("number_of_sets")).unwrap_or(0),
            ways: value(&folder.join("ways_of_associativity")).unwrap_or(0),
        })
    }
}
