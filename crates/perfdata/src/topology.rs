//! Where each CPU of the recorded machine lies.

use crate::{Cursor, Features, features};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuPlace {
    pub socket: u32,
    /// 0 in a recording that is older than dies.
    pub die: u32,
    pub core: u32,
}

/// An entry of the section NUMA_TOPOLOGY.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: u32,
    pub total_kb: u64,
    pub free_kb: u64,
    /// Such as `0-3,8`.
    pub cpus: String,
}

impl Node {
    pub fn has(&self, cpu: u32) -> bool {
        self.cpus.trim().split(',').any(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) => (first..=last).contains(&cpu),
                _ => false,
            }
        })
    }
}

impl Features {
    /// By the number of the CPU.
    pub fn cpu_places(&self) -> Option<Vec<CpuPlace>> {
        let mut section = self.cursor(features::CPU_TOPOLOGY)?;
        let _sockets = section.list(Cursor::string)?;
        let _cores = section.list(Cursor::string)?;
        let (count, _) = self.cpu_counts()?;
        let mut places = Vec::new();
        for _ in 0..count {
            places.push(CpuPlace {
                core: section.u32()?,
                socket: section.u32()?,
                die: 0,
            });
        }
        if section.list(Cursor::string).is_some() {
            for place in &mut places {
                // A machine without dies gives -1.
                place.die = section.i32().unwrap_or(0).max(0) as u32;
            }
        }
        Some(places)
    }

    pub fn nodes(&self) -> Option<Vec<Node>> {
        self.cursor(features::NUMA_TOPOLOGY)?.list(|section| {
            Some(Node {
                id: section.u32()?,
                total_kb: section.u64()?,
                free_kb: section.u64()?,
                cpus: String::from_utf8_lossy(section.string()?).into(),
            })
        })
    }

    pub fn set_nodes(&mut self, nodes: &[Node]) {
        self.build(features::NUMA_TOPOLOGY, |sink| {
            sink.u32(nodes.len() as u32);
            for node in nodes {
                sink.u32(node.id).u64(node.total_kb).u64(node.free_kb);
                sink.string(node.cpus.as_bytes());
            }
        });
    }
}
