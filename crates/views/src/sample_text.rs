//! The rarer fields of a sample in words: kinds of branches, registers and memory accesses.

use base::Arch;
use perfdata::memory::{DataSource, Locks};
use perfdata::sample::{Branch, Registers};

pub(crate) const NOT_AVAILABLE: &str = "N/A";

pub(crate) fn branch_kind(branch: &Branch) -> &'static str {
    #[rustfmt::skip]
    const KINDS: [&str; 15] = [
        "", "COND", "UNCOND", "IND", "CALL", "IND_CALL", "RET", "SYSCALL", "SYSRET", "COND_CALL",
        "COND_RET", "ERET", "IRQ", "SERROR", "NO_TX",
    ];
    #[rustfmt::skip]
    const EXTENDED: [&str; 8] = [
        "FAULT_ALGN", "FAULT_DATA", "FAULT_INST", "ARCH_1", "ARCH_2", "ARCH_3", "ARCH_4", "ARCH_5",
    ];
    KINDS
        .get(usize::from(branch.kind))
        .or(EXTENDED.get(usize::from(branch.extended_kind)))
        .unwrap_or(&"")
}

/// The name and value of each register that was recorded.
pub(crate) fn named_registers(
    registers: &Registers,
    arch: Option<Arch>,
) -> impl Iterator<Item = (&'static str, u64)> {
    let names = arch.map_or(&[][..], |arch| arch.traits().registers);
    (0..64).filter_map(move |bit| {
        let name = names.get(bit as usize).copied().unwrap_or("unknown");
        Some((name, registers.get(bit)?))
    })
}

pub(crate) fn page_size(bytes: u64) -> String {
    for (shift, unit) in [(30, 'G'), (20, 'M'), (10, 'K'), (0, 'B')] {
        if bytes >> shift > 0 {
            return format!("{}{unit}", bytes >> shift);
        }
    }
    NOT_AVAILABLE.into()
}

// Each set of flags of a data source has "not available" as its lowest bit. A level and a TLB have
// "hit" and "miss" next.

#[rustfmt::skip]
const FLAGGED_LEVELS: [&str; 11] = [
    "L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)",
    "Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached",
];

#[rustfmt::skip]
const NUMBERED_LEVELS: [&str; 15] = [
    "L1", "L2", "L3", "L4", "L2 MHB", "Memory-side Cache", "L0", "Uncached", "CXL", "I/O",
    "Any cache", "LFB/MAB", "RAM", "PMEM", NOT_AVAILABLE,
];

pub(crate) fn operation(source: DataSource) -> String {
    let names = ["LOAD", "STORE", "PFETCH", "EXEC"];
    either(&set_flags(source.operations().bits() >> 1, &names))
}

/// By its flags and by its number, as `script` of perf 6.1 has it.
fn all_level_names(source: DataSource) -> String {
    let flags = source.levels().bits();
    let mut levels = set_flags(flags >> 3, &FLAGGED_LEVELS);
    if let number @ 1.. = source.level_number() {
        levels.push(NUMBERED_LEVELS[number - 1]);
    }
    let remote = if source.is_remote() { "Remote " } else { "" };
    format!("{remote}{}{}", either(&levels), hit_or_miss(flags))
}

/// By its number where it has one.
pub(crate) fn level_name(source: DataSource) -> String {
    #[rustfmt::skip]
    const HOPS: [&str; 5] = [
        "", "core, same node ", "node, same socket ", "socket, same board ", "board ",
    ];
    let flags = source.levels().bits();
    let name = match source.level_number() {
        0 | 15 if flags >> 3 == 0 => return NOT_AVAILABLE.into(),
        0 | 15 => either(&set_flags(flags >> 3, &FLAGGED_LEVELS)),
        number => {
            let remote = if source.is_remote() { "Remote " } else { "" };
            let hops = HOPS.get(source.hops()).unwrap_or(&"");
            [remote, hops, NUMBERED_LEVELS[number - 1]].concat()
        }
    };
    name + &hit_or_miss(flags)
}

pub(crate) fn snoop(source: DataSource) -> String {
    let names = ["None", "Hit", "Miss", "HitM", "Fwd", "Peer"];
    either(&set_flags(source.snoops().bits() >> 1, &names))
}

pub(crate) fn tlb(source: DataSource) -> String {
    let places = set_flags(source.tlb() >> 3, &["L1", "L2", "Walker", "Fault"]);
    either(&places) + &hit_or_miss(source.tlb())
}

pub(crate) fn lock(source: DataSource) -> String {
    let word = match source.locks() {
        Locks::LOCKED => "Yes",
        locks if locks.is_empty() => "No",
        _ => NOT_AVAILABLE,
    };
    word.into()
}

pub(crate) fn blocked_by(source: DataSource) -> String {
    either(&set_flags(source.blocks().bits() >> 1, &["Data", "Addr"]))
}

pub(crate) fn whole_source(source: DataSource) -> String {
    format!(
        "|OP {}|LVL {}|SNP {}|TLB {}|LCK {}|BLK  {}",
        operation(source),
        all_level_names(source),
        snoop(source),
        tlb(source),
        lock(source),
        blocked_by(source),
    )
}

/// `names` start at the lowest bit.
fn set_flags(flags: u64, names: &[&'static str]) -> Vec<&'static str> {
    let bits = (0..names.len()).filter(|bit| flags >> bit & 1 == 1);
    bits.map(|bit| names[bit]).collect()
}

fn either(names: &[&str]) -> String {
    match names {
        [] => NOT_AVAILABLE.into(),
        _ => names.join(" or "),
    }
}

fn hit_or_miss(flags: u64) -> String {
    set_flags(flags >> 1, &[" hit", " miss"]).concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_hit_the_fill_buffer() {
        assert_eq!(
            whole_source(DataSource(0x118_6810_0242)),
            "|OP LOAD|LVL LFB/MAB or LFB/MAB hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A"
        );
    }
}
