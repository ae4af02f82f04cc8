//! Generic events on one core type, for Arm's kernels before Linux 6.6. Those do not know that the
//! upper half of `config` names the PMU.

use perfdata::attr::{TYPE_HARDWARE, TYPE_HW_CACHE};
use perfdata::{EventAttr, event_name};
use sys::sysfs::Sysfs;

/// A generic event, and the names in sysfs of the architectural events that it stands for.
const EQUIVALENTS: [(&str, &[&str]); 18] = [
    ("cycles", &["cpu_cycles", "cycles"]),
    ("instructions", &["inst_retired", "instructions"]),
    ("cache-references", &["l1d_cache"]),
    ("cache-misses", &["l1d_cache_refill"]),
    ("branches", &["br_retired", "pc_write_retired"]),
    ("branch-misses", &["br_mis_pred"]),
    ("bus-cycles", &["bus_cycles"]),
    ("stalled-cycles-frontend", &["stall_frontend"]),
    ("stalled-cycles-backend", &["stall_backend"]),
    ("L1-dcache-loads", &["l1d_cache"]),
    ("L1-dcache-load-misses", &["l1d_cache_refill"]),
    ("L1-icache-loads", &["l1i_cache"]),
    ("L1-icache-load-misses", &["l1i_cache_refill"]),
    ("LLC-loads", &["ll_cache_rd"]),
    ("LLC-load-misses", &["ll_cache_miss_rd"]),
    ("dTLB-loads", &["l1d_tlb"]),
    ("dTLB-load-misses", &["l1d_tlb_refill"]),
    ("iTLB-load-misses", &["l1i_tlb_refill"]),
];

/// The type of the PMU that a generic event names.
pub(super) fn named_by(attr: &EventAttr) -> Option<u32> {
    let pmu = (attr.config >> 32) as u32;
    (matches!(attr.kind, TYPE_HARDWARE | TYPE_HW_CACHE) && pmu != 0).then_some(pmu)
}

/// The same event, in a form that reaches `pmu`. `None` if that has no such event.
pub(super) fn respell(attr: &EventAttr, pmu: u32, cpu: Option<u32>) -> Option<EventAttr> {
    // The CPU picks the PMU.
    if cpu.is_some() {
        return Some(EventAttr {
            config: attr.config & u64::from(u32::MAX),
            ..attr.clone()
        });
    }

    let name = event_name::from_attr(attr);
    let name = name.split(':').next()?;
    let (_, aliases) = EQUIVALENTS.iter().find(|(generic, _)| *generic == name)?;
    let pmus = Sysfs::local().pmus();
    let pmu = pmus.iter().find(|it| it.kind == pmu)?;
    let alias = aliases.iter().find_map(|alias| pmu.alias(alias))?;
    Some(EventAttr {
        kind: pmu.kind,
        config: u64::from_str_radix(alias.terms.strip_prefix("event=0x")?, 16).ok()?,
        ..attr.clone()
    })
}
