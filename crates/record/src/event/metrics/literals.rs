//! The facts about the machine that a formula names with `#`.

use std::collections::BTreeSet;

use sys::sysfs::{CpuPlace, Sysfs};

use super::request::MetricRequest;
use crate::event::CoreTable;

pub(super) fn value(name: &str, table: &CoreTable, request: &MetricRequest) -> Option<f64> {
    let sysfs = Sysfs::local();
    Some(match name {
        "smt_on" => sysfs.smt_is_active().into(),
        "core_wide" => watches_whole_cores(&sysfs, request).into(),
        "target_cpu" => request.is_system_wide.into(),
        "has_pmem" => sysfs.has_persistent_memory().into(),
        "num_cpus" => sysfs.present_cpus().len() as f64,
        "num_cpus_online" => sysfs.online_cpus().len() as f64,
        "num_cores" => count_distinct(&sysfs, core_of),
        "num_dies" => count_distinct(&sysfs, |place| [place.socket, place.die, 0]),
        "num_packages" => count_distinct(&sysfs, |place| [place.socket, 0, 0]),
        "system_tsc_freq" => sys::machine::tsc_frequency()?,
        "slots" => slots(table)?.into(),
        _ => return None,
    })
}

fn core_of(place: CpuPlace) -> [u32; 3] {
    [place.socket, place.die, place.core]
}

fn count_distinct(sysfs: &Sysfs, key: fn(CpuPlace) -> [u32; 3]) -> f64 {
    let online = sysfs.online_cpus();
    let keys: BTreeSet<_> = online.iter().map(|cpu| key(sysfs.cpu_place(cpu))).collect();
    keys.len() as f64
}

fn watches_whole_cores(sysfs: &Sysfs, request: &MetricRequest) -> bool {
    let Some(watched) = &request.cpus else {
        return request.is_system_wide;
    };
    let core = |cpu| core_of(sysfs.cpu_place(cpu));
    let cores: BTreeSet<_> = watched.iter().map(core).collect();
    let online = sysfs.online_cpus();
    request.is_system_wide
        && online
            .iter()
            .all(|cpu| watched.contains(cpu) || !cores.contains(&core(cpu)))
}

/// Old kernels and some hypervisors give no width, or 0.
fn slots(table: &CoreTable) -> Option<u32> {
    let stated = table.pmu.as_ref().and_then(|pmu| pmu.capability("slots"));
    let stated = stated.and_then(|text| crate::event::parse_number(&text));
    match stated {
        Some(slots @ 1..=0xff) => Some(slots as u32),
        _ => table.loaded.slots,
    }
}
