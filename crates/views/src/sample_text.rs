//! The rarer fields of a sample in words: kinds of branches, registers and memory accesses.

use base::Arch;
use perfdata::sample::{Branch, Registers};

const NOT_AVAILABLE: &str = "N/A";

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

/// The kernel's `union perf_mem_data_src`. Each of its sets of flags has "not available" as its
/// lowest bit; a level and a TLB have "hit" and "miss" next.
pub(crate) struct DataSource(pub u64);

impl DataSource {
    fn bits(&self, first: u32, count: u32) -> u64 {
        self.0 >> first & ((1 << count) - 1)
    }

    fn operation(&self) -> String {
        let names = ["LOAD", "STORE", "PFETCH", "EXEC"];
        either(&set_flags(self.bits(0, 5) >> 1, &names))
    }

    fn level(&self) -> String {
        #[rustfmt::skip]
        const FLAGS: [&str; 11] = [
            "L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)", "Remote RAM (2 hops)",
            "Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached",
        ];
        #[rustfmt::skip]
        const NUMBERED: [&str; 15] = [
            "L1", "L2", "L3", "L4", "L5", "L6", "L7", "L8", "CXL", "I/O", "Any cache", "LFB/MAB",
            "RAM", "PMEM", NOT_AVAILABLE,
        ];
        let flags = self.bits(5, 14);
        let mut levels = set_flags(flags >> 3, &FLAGS);
        let number = self.bits(33, 4) as usize;
        if number > 0 {
            levels.push(NUMBERED[number - 1]);
        }
        let remote = if self.bits(37, 1) == 1 { "Remote " } else { "" };
        format!("{remote}{}{}", either(&levels), hit_or_miss(flags))
    }

    fn snoop(&self) -> String {
        let mut snoops = set_flags(self.bits(19, 5) >> 1, &["None", "Hit", "Miss", "HitM"]);
        snoops.extend(set_flags(self.bits(38, 2), &["Fwd", "Peer"]));
        either(&snoops)
    }

    fn tlb(&self) -> String {
        let flags = self.bits(26, 7);
        let places = set_flags(flags >> 3, &["L1", "L2", "Walker", "Fault"]);
        either(&places) + &hit_or_miss(flags)
    }

    fn lock(&self) -> &'static str {
        match self.bits(24, 2) {
            0 => "No",
            2 => "Yes",
            _ => NOT_AVAILABLE,
        }
    }

    fn blocked_by(&self) -> String {
        either(&set_flags(self.bits(40, 3) >> 1, &["Data", "Addr"]))
    }
}

impl std::fmt::Display for DataSource {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "|OP {}|LVL {}|SNP {}|TLB {}|LCK {}|BLK  {}",
            self.operation(),
            self.level(),
            self.snoop(),
            self.tlb(),
            self.lock(),
            self.blocked_by(),
        )
    }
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
            DataSource(0x118_6810_0242).to_string(),
            "|OP LOAD|LVL LFB/MAB or LFB/MAB hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A"
        );
    }
}
