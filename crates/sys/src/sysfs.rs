//! What sysfs says about PMUs, CPUs and modules.

mod memory;

use std::fs;
use std::path::{Path, PathBuf};

use crate::{CpuSet, seam};
pub use memory::{Cache, Node};

#[derive(Clone, Debug)]
pub struct Sysfs {
    root: PathBuf,
}

/// A source of events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pmu {
    pub name: String,
    /// The `type` of its events.
    pub kind: u32,
    /// For a PMU inside the cores that only some of them have.
    pub core_cpus: Option<CpuSet>,
    /// For a PMU outside the cores: the CPUs through which it is read.
    pub uncore_cpus: Option<CpuSet>,
    folder: PathBuf,
}

/// A named event of a PMU.
#[derive(Clone, Debug)]
pub struct Alias {
    /// Such as `event=0x3c,umask=0x1`.
    pub terms: String,
    pub unit: Option<String>,
    pub scale: Option<f64>,
    /// It reads as a present state, such as the bytes in a cache, and not as a sum.
    pub is_snapshot: bool,
}

/// Where a CPU lies in the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuPlace {
    pub node: u32,
    pub socket: u32,
    pub die: u32,
    pub cluster: u32,
    pub core: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CpuCache {
    pub level: u32,
    pub id: u32,
}

impl Sysfs {
    /// This machine's, or the tree that `SYSFS_PATH` names, as in perf.
    pub fn local() -> Sysfs {
        match std::env::var_os("SYSFS_PATH") {
            Some(root) => Sysfs::at(root),
            None => Sysfs::at(seam::path("sys")),
        }
    }

    pub fn at(root: impl Into<PathBuf>) -> Sysfs {
        Sysfs { root: root.into() }
    }

    /// Sorted by name.
    pub fn pmus(&self) -> Vec<Pmu> {
        let devices = self.root.join("bus/event_source/devices");
        names_in(&devices)
            .into_iter()
            .filter_map(|name| Pmu::read(devices.join(&name), name))
            .collect()
    }

    /// Without sysfs, as in a bare container, these are the CPUs that this process may run on.
    pub fn online_cpus(&self) -> CpuSet {
        value(&self.root.join("devices/system/cpu/online")).unwrap_or_else(|| {
            let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
            (0..rustix::thread::CpuSet::MAX_CPU)
                .filter(|&cpu| allowed.is_set(cpu))
                .map(|cpu| cpu as u32)
                .collect()
        })
    }

    /// Whether any core runs more than one thread.
    pub fn smt_is_active(&self) -> bool {
        value(&self.root.join("devices/system/cpu/smt/active")) == Some(1)
    }

    pub fn has_persistent_memory(&self) -> bool {
        self.root.join("firmware/acpi/tables/NFIT").exists()
    }

    /// In kB. `key` is such as `MemTotal`.
    pub fn node_memory(&self, node: u32, key: &str) -> Option<u64> {
        let path = format!("devices/system/node/node{node}/meminfo");
        let text = fs::read_to_string(self.root.join(path)).ok()?;
        let (_, rest) = text.split_once(&format!(" {key}:"))?;
        rest.split_whitespace().next()?.parse().ok()
    }

    /// Online or not.
    pub fn present_cpus(&self) -> CpuSet {
        value(&self.root.join("devices/system/cpu/present")).unwrap_or_else(|| self.online_cpus())
    }

    /// A level that the machine does not have is 0.
    pub fn cpu_place(&self, cpu: u32) -> CpuPlace {
        let folder = self.cpu_folder(cpu);
        let topology = folder.join("topology");
        let node = names_in(&folder)
            .iter()
            .find_map(|name| name.strip_prefix("node")?.parse().ok())
            .unwrap_or(0);
        CpuPlace {
            node,
            socket: value(&topology.join("physical_package_id")).unwrap_or(0),
            die: value(&topology.join("die_id")).unwrap_or(0),
            cluster: value(&topology.join("cluster_id")).unwrap_or(0),
            core: value(&topology.join("core_id")).unwrap_or(0),
        }
    }

    /// A CPU's cache of this level, or its last one.
    pub fn cache_of(&self, cpu: u32, level: Option<u32>) -> Option<CpuCache> {
        let caches = self.cpu_folder(cpu).join("cache");
        names_in(&caches)
            .into_iter()
            .filter_map(|name| CpuCache::read(&caches.join(name)))
            .filter(|cache| level.is_none_or(|level| level == cache.level))
            .max()
    }

    /// The `MIDR_EL1` register of an arm64 CPU.
    pub fn cpu_model_register(&self, cpu: u32) -> Option<String> {
        value(&self.cpu_folder(cpu).join("regs/identification/midr_el1"))
    }

    fn cpu_folder(&self, cpu: u32) -> PathBuf {
        self.root.join(format!("devices/system/cpu/cpu{cpu}"))
    }

    /// The ELF note that holds a loaded module's build id.
    pub fn module_note(&self, module: &str) -> Option<Vec<u8>> {
        fs::read(
            self.root
                .join("module")
                .join(module)
                .join("notes/.note.gnu.build-id"),
        )
        .ok()
    }

    pub fn module_text_address(&self, module: &str) -> Option<u64> {
        let text: String = value(&self.root.join("module").join(module).join("sections/.text"))?;
        u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
    }

    /// A number that grows whenever a device or a module comes or goes.
    pub fn hotplug_count(&self) -> Option<u64> {
        value(&self.root.join("kernel/uevent_seqnum"))
    }
}

impl CpuCache {
    fn read(folder: &Path) -> Option<CpuCache> {
        // Where firmware gives no id, the first CPU that shares the cache stands for it.
        let id = match value(&folder.join("id")) {
            Some(id) => id,
            None => value::<CpuSet>(&folder.join("shared_cpu_list"))?
                .iter()
                .next()?,
        };
        let level = value(&folder.join("level"))?;
        Some(CpuCache { level, id })
    }
}

impl Pmu {
    fn read(folder: PathBuf, name: String) -> Option<Pmu> {
        Some(Pmu {
            name,
            kind: value(&folder.join("type"))?,
            core_cpus: value(&folder.join("cpus")),
            uncore_cpus: value(&folder.join("cpumask")),
            folder,
        })
    }

    pub fn is_core(&self) -> bool {
        matches!(self.name.as_str(), "cpu" | "cpum_cf") || self.core_cpus.is_some()
    }

    /// A file of its `caps`, such as `max_precise`.
    pub fn capability(&self, name: &str) -> Option<String> {
        self.attribute(&format!("caps/{name}"))
    }

    /// Any file of its folder, such as `nr_addr_filters`.
    pub fn attribute(&self, name: &str) -> Option<String> {
        value(&self.folder.join(name))
    }

    /// What one of its subfolders holds, sorted.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        names_in(&self.folder.join(folder))
    }

    /// Where a term goes, such as `config:0-7,32-35`.
    pub fn format(&self, term: &str) -> Option<String> {
        value(&self.folder.join("format").join(term))
    }

    pub fn format_names(&self) -> Vec<String> {
        names_in(&self.folder.join("format"))
    }

    pub fn alias_names(&self) -> Vec<String> {
        const PROPERTIES: [&str; 4] = [".unit", ".scale", ".per-pkg", ".snapshot"];
        let mut names = names_in(&self.folder.join("events"));
        names.retain(|name| !PROPERTIES.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    /// Case does not matter.
    pub fn alias(&self, name: &str) -> Option<Alias> {
        let name = self
            .alias_names()
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name))?;
        let events = self.folder.join("events");
        Some(Alias {
            terms: value(&events.join(&name))?,
            unit: value(&events.join(format!("{name}.unit"))),
            scale: value(&events.join(format!("{name}.scale"))),
            is_snapshot: events.join(format!("{name}.snapshot")).exists(),
        })
    }
}

/// The content of a file that holds one value.
pub(crate) fn value<T: std::str::FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Sorted; none for a folder that cannot be read.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_without_an_id_is_known_by_its_first_cpu() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("index0/level", "1"),
            ("index0/id", "5"),
            ("index2/level", "2"),
            ("index2/shared_cpu_list", "4-7"),
        ];
        for (name, text) in files {
            let path = root.path().join("devices/system/cpu/cpu5/cache").join(name);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        let found = [None, Some(1), Some(3)].map(|level| Sysfs::at(root.path()).cache_of(5, level));
        assert_eq!(
            found,
            [
                Some(CpuCache { level: 2, id: 4 }),
                Some(CpuCache { level: 1, id: 5 }),
                None
            ]
        );
    }
}
