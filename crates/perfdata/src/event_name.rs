//! The names of the kernel's generic events, for recordings that store none.

use crate::attr::{
    TYPE_BREAKPOINT, TYPE_HARDWARE, TYPE_HW_CACHE, TYPE_RAW, TYPE_SOFTWARE, TYPE_TRACEPOINT,
};
use crate::{AttrFlags, EventAttr};

/// By `config`.
pub const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];

/// By `config`.
pub const SOFTWARE: [&str; 12] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];

/// By the low byte of `config`.
pub const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];

pub fn from_attr(attr: &EventAttr) -> String {
    if let Some(role) = crate::wall::Role::of(attr) {
        return role.event_name().into();
    }
    // The upper half of a generic event's config names the PMU of a hybrid CPU.
    let config = attr.config as u32 as usize;
    let name = match attr.kind {
        TYPE_HARDWARE => HARDWARE.get(config).map(|name| name.to_string()),
        TYPE_SOFTWARE => SOFTWARE.get(config).map(|name| name.to_string()),
        TYPE_HW_CACHE => cache_event(config),
        TYPE_RAW => Some(format!("raw {:#x}", attr.config)),
        TYPE_TRACEPOINT => return format!("tracepoint {}", attr.config),
        TYPE_BREAKPOINT => Some(format!("mem:{:#x}", attr.config1)),
        _ => None,
    };
    name.unwrap_or_else(|| format!("type {} config {:#x}", attr.kind, attr.config))
        + &modifiers(attr)
}

fn cache_event(config: usize) -> Option<String> {
    let cache = CACHES.get(config & 0xff)?;
    let (one, many) = [
        ("load", "loads"),
        ("store", "stores"),
        ("prefetch", "prefetches"),
    ]
    .get(config >> 8 & 0xff)?;
    Some(if config >> 16 == 0 {
        format!("{cache}-{many}")
    } else {
        format!("{cache}-{one}-misses")
    })
}

/// The letters of those of `choices` that `attr` does not exclude.
fn included(attr: &EventAttr, choices: &[(AttrFlags, char)]) -> String {
    choices
        .iter()
        .filter(|(exclusion, _)| !attr.flags.contains(*exclusion))
        .map(|(_, letter)| letter)
        .collect()
}

fn modifiers(attr: &EventAttr) -> String {
    const LEVELS: [(AttrFlags, char); 3] = [
        (AttrFlags::EXCLUDE_KERNEL, 'k'),
        (AttrFlags::EXCLUDE_USER, 'u'),
        (AttrFlags::EXCLUDE_HV, 'h'),
    ];
    const MACHINES: [(AttrFlags, char); 2] = [
        (AttrFlags::EXCLUDE_HOST, 'H'),
        (AttrFlags::EXCLUDE_GUEST, 'G'),
    ];
    let mut letters = included(attr, &LEVELS);
    if letters.len() == LEVELS.len() {
        letters.clear();
    }
    letters += &"p".repeat(attr.precise_ip.into());

    // Leaving guests out is what perf does unasked, once there is any other modifier.
    let guests_as_usual = attr.flags.contains(AttrFlags::EXCLUDE_GUEST) != letters.is_empty();
    if attr.flags.contains(AttrFlags::EXCLUDE_HOST) || !guests_as_usual {
        letters += &included(attr, &MACHINES);
    }
    if letters.is_empty() {
        letters
    } else {
        format!(":{letters}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_modifiers() {
        let name = |kind, config, flags| {
            from_attr(&EventAttr {
                kind,
                config,
                flags,
                ..EventAttr::default()
            })
        };
        assert_eq!(name(TYPE_SOFTWARE, 0, AttrFlags::empty()), "cpu-clock");
        let user_only =
            AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::EXCLUDE_GUEST;
        assert_eq!(name(TYPE_HARDWARE, 8 << 32, user_only), "cycles:u");
        assert_eq!(
            name(TYPE_HW_CACHE, 0x10002, AttrFlags::EXCLUDE_HOST),
            "LLC-load-misses:G"
        );
    }
}
