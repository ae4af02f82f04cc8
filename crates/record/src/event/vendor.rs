//! The vendors' tables for this machine's cores. They are read when a name is first asked for.

use std::cell::OnceCell;
use std::env::{split_paths, var_os};
use std::path::PathBuf;

use pmu::{Core, CpuId, Loaded, Places};
use sys::sysfs::Pmu;

use super::pmu_names::is_named;
use crate::error::suggestion;

const VARIABLE: &str = "FERF_EVENTS";

/// What one type of core can count. The first also has the events of the uncore units.
pub struct CoreTable {
    pub core: Core,
    /// `None` on a machine without hardware counters, where metrics can still use other events.
    pub pmu: Option<Pmu>,
    pub loaded: Loaded,
}

/// An event of a table, for which this machine has a PMU.
pub struct VendorEvent<'a> {
    pub event: &'a pmu::Event,
    /// Without its number.
    pub pmu: &'a str,
}

#[derive(Default)]
pub(super) struct Vendor {
    /// `None` where there are to be no tables.
    places: Option<Places>,
    pmus: Vec<Pmu>,
    tables: OnceCell<Vec<CoreTable>>,
}

fn named_places() -> Vec<PathBuf> {
    let list = var_os(VARIABLE).unwrap_or_default();
    split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .collect()
}

/// The first place in `FERF_EVENTS`, or else a folder in the user's cache.
pub fn download_folder() -> Option<PathBuf> {
    let variable = |name| {
        var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    if let Some(first) = named_places().into_iter().next() {
        return Some(first);
    }
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
    Some(cache.join("ferf/events"))
}

impl Vendor {
    pub fn local(pmus: &[Pmu], files: &[PathBuf]) -> Vendor {
        let mut tables = named_places();
        if tables.is_empty() {
            tables.extend(download_folder().filter(|folder| folder.exists()));
        }
        Vendor {
            places: Some(Places {
                tables,
                overrides: files.to_vec(),
            }),
            pmus: pmus.to_vec(),
            tables: OnceCell::new(),
        }
    }

    pub fn tables(&self) -> &[CoreTable] {
        self.tables.get_or_init(|| {
            let Some(places) = &self.places else {
                return Vec::new();
            };
            let mut cores: Vec<&Pmu> = self.pmus.iter().filter(|pmu| pmu.is_core()).collect();
            cores.sort_by_key(|pmu| first_cpu(pmu));
            if cores.is_empty() {
                return vec![load(None, places)];
            }
            cores
                .into_iter()
                .map(|pmu| load(Some(pmu), places))
                .collect()
        })
    }

    pub fn event(&self, pmu: &Pmu, name: &str) -> Option<&pmu::Event> {
        let mut namesakes = self.table_of(pmu)?.loaded.table.events_named(name).iter();
        namesakes.find(|event| is_on(event, pmu))
    }

    fn table_of(&self, pmu: &Pmu) -> Option<&CoreTable> {
        let mut tables = self.tables().iter();
        tables.find(|table| !pmu.is_core() || table.core.pmu == pmu.name)
    }

    pub fn events(&self) -> Vec<VendorEvent<'_>> {
        let mut found = Vec::new();
        for (index, table) in self.tables().iter().enumerate() {
            for event in table.loaded.table.events() {
                let pmu = match (&event.pmu, &table.pmu) {
                    (None, Some(core)) => &core.name,
                    (Some(unit), _) if index == 0 && self.has_unit(unit) => unit,
                    _ => continue,
                };
                found.push(VendorEvent { event, pmu });
            }
        }
        found
    }

    fn has_unit(&self, unit: &str) -> bool {
        self.pmus.iter().any(|pmu| is_named(pmu, unit))
    }

    /// What to do about an event that was not found, on `pmu` or on any. `None` where the name does
    /// not look like a vendor's.
    pub fn advice(&self, name: &str, pmu: Option<&Pmu>) -> Option<String> {
        let first = self.tables().first()?;
        let looks_like_one = name.contains(['.', '_']);
        if first.pmu.is_none() {
            let cause = "the kernel offers no hardware counters here, as in many virtual machines";
            return looks_like_one.then(|| cause.into());
        }
        if let Some(unit) = first
            .loaded
            .table
            .events_named(name)
            .iter()
            .find_map(|event| event.pmu.as_ref())
        {
            return Some(format!("it needs the PMU {unit}"));
        }

        let mut events = self.events();
        events.retain(|listed| pmu.is_none_or(|pmu| is_named(pmu, listed.pmu)));
        let names = || events.iter().map(|listed| listed.event.name.as_str());
        let mut near = suggestion(name, names());
        if !looks_like_one {
            return near;
        }
        if near.is_none() {
            let start = name.to_lowercase();
            let count = names().filter(|known| known.starts_with(&start)).count();
            if count > 0 {
                near = Some(format!(
                    "`ferf list {start}` shows the {count} that start so"
                ));
            }
        }
        match (near, self.how_to_get_more()) {
            (Some(near), Some(more)) => Some(format!("{near} Otherwise: {more}")),
            (near, more) => near.or(more),
        }
    }

    /// `None` where the vendor's tables have been read.
    pub fn how_to_get_more(&self) -> Option<String> {
        let all = self.tables();
        if let Some(error) = all.iter().flat_map(|table| &table.loaded.errors).next() {
            return Some(error.to_string());
        }
        let mut tables = all.iter();
        let lacking = tables.find(|it| it.pmu.is_some() && !it.loaded.has_vendor_events)?;
        Some(if pmu::download::is_published(&lacking.core) {
            "`ferf list --download` fetches the vendor's whole table".into()
        } else {
            format!("set {VARIABLE} to a folder with this processor's tables in perf's format")
        })
    }
}

fn is_on(event: &pmu::Event, pmu: &Pmu) -> bool {
    match &event.pmu {
        Some(unit) => is_named(pmu, unit),
        None => pmu.is_core(),
    }
}

fn first_cpu(pmu: &Pmu) -> Option<u32> {
    pmu.core_cpus.as_ref()?.iter().next()
}

fn load(pmu: Option<&Pmu>, places: &Places) -> CoreTable {
    let id = sys::machine::cpu_id(pmu.and_then(first_cpu).unwrap_or(0));
    let core = Core {
        id: CpuId(id.unwrap_or_default()),
        pmu: pmu.map_or("cpu", |pmu| &pmu.name).into(),
    };
    CoreTable {
        loaded: pmu::load(&core, places),
        pmu: pmu.cloned(),
        core,
    }
}
