//! The rarer fields of a sample: branches, registers and memory accesses.

use std::io::Write;

use base::Arch;
use perfdata::sample::{Branch, Registers};
use profile::Resolver;

use super::fields::Fields;
use crate::{frame_text, number};

pub(super) fn write_branches(
    out: &mut Vec<u8>,
    branches: impl Iterator<Item = Branch>,
    fields: Fields,
    resolver: &mut Resolver,
) {
    let by_name = !fields.contains(Fields::BRSTACK) && fields.contains(Fields::BRSTACKSYM);
    let needs_frame = !fields.contains(Fields::BRSTACK) || fields.contains(Fields::DSO);
    for branch in branches {
        out.extend((!by_name).then_some(b' '));
        for address in [branch.from, branch.to] {
            let found = needs_frame.then(|| {
                (
                    resolver.frame_in_any_space(address),
                    resolver.session.catalog(),
                )
            });
            let found = found
                .as_ref()
                .map(|(id, catalog)| (catalog.frame(*id), catalog));
            match found {
                Some((frame, catalog)) if by_name => {
                    out.extend(frame_text::name_and_offset(catalog, frame).bytes())
                }
                _ => {
                    let in_object = found.filter(|(frame, _)| {
                        !fields.contains(Fields::BRSTACK) && frame.object.is_some()
                    });
                    out.extend_from_slice(b"0x");
                    number::hex(
                        out,
                        in_object.map_or(address, |(frame, _)| frame.position.0),
                        0,
                    );
                }
            }
            if let Some((frame, catalog)) = found.filter(|_| fields.contains(Fields::DSO)) {
                _ = write!(out, "({})", catalog.path_of(frame));
            }
            out.push(b'/');
        }
        let mark = |on: bool, letter: u8| if on { letter } else { b'-' };
        let guess = if branch.mispredicted {
            b'M'
        } else {
            mark(branch.predicted, b'P')
        };
        out.extend_from_slice(&[
            guess,
            b'/',
            mark(branch.in_transaction, b'X'),
            b'/',
            mark(branch.aborted, b'A'),
            b'/',
        ]);
        number::decimal(out, branch.cycles, 0);
        out.push(b'/');
        out.extend_from_slice(branch_kind(&branch).as_bytes());
        out.push(b' ');
    }
}

pub(crate) fn branch_kind(branch: &Branch) -> &'static str {
    const KINDS: [&str; 15] = [
        "",
        "COND",
        "UNCOND",
        "IND",
        "CALL",
        "IND_CALL",
        "RET",
        "SYSCALL",
        "SYSRET",
        "COND_CALL",
        "COND_RET",
        "ERET",
        "IRQ",
        "SERROR",
        "NO_TX",
    ];
    const EXTENDED: [&str; 8] = [
        "FAULT_ALGN",
        "FAULT_DATA",
        "FAULT_INST",
        "ARCH_1",
        "ARCH_2",
        "ARCH_3",
        "ARCH_4",
        "ARCH_5",
    ];
    KINDS
        .get(usize::from(branch.kind))
        .or(EXTENDED.get(usize::from(branch.extended_kind)))
        .unwrap_or(&"")
}

pub(crate) fn named_registers(
    registers: &Registers,
    arch: Option<Arch>,
) -> impl Iterator<Item = (&'static str, u64)> {
    let names = arch.map_or(&[][..], |arch| arch.traits().registers);
    (0..64).filter_map(move |bit| {
        Some((
            names.get(bit as usize).copied().unwrap_or("unknown"),
            registers.get(bit)?,
        ))
    })
}

pub(super) fn write_registers(out: &mut Vec<u8>, registers: &Registers, arch: Option<Arch>) {
    if registers.abi != 0 {
        _ = write!(out, " ABI:{} ", registers.abi);
        named_registers(registers, arch)
            .for_each(|(name, value)| _ = write!(out, "{name:>5}:{value:#x} "));
    }
}

/// The kernel's `union perf_mem_data_src`, in words.
pub(super) fn data_source(source: u64) -> String {
    let field = |first: u32, width: u32| source >> first & ((1 << width) - 1);
    // The lowest bit of each field means "not available".
    let chosen = |bits: u64, names: &[&str]| {
        let set = names
            .iter()
            .enumerate()
            .filter(|(bit, name)| bits >> (bit + 1) & 1 == 1 && !name.is_empty());
        set.map(|(_, name)| name.to_string()).collect::<Vec<_>>()
    };
    let listed = |names: Vec<String>| {
        if names.is_empty() {
            "N/A".to_owned()
        } else {
            names.join(" or ")
        }
    };
    let outcome = |bits: u64| {
        [(2, " hit"), (4, " miss")]
            .map(|(bit, word)| if bits & bit != 0 { word } else { "" })
            .concat()
    };
    let remote = [
        "Remote RAM (1 hop)",
        "Remote RAM (2 hops)",
        "Remote Cache (1 hop)",
        "Remote Cache (2 hops)",
    ];
    let mut levels = chosen(
        field(5, 14),
        &[
            &["", "", "L1", "LFB/MAB", "L2", "L3", "Local RAM"][..],
            &remote,
            &["I/O", "Uncached"],
        ]
        .concat(),
    );
    levels.extend(match field(33, 4) {
        0 => None,
        number @ 1..=8 => Some(format!("L{number}")),
        number => Some(
            ["CXL", "I/O", "Any cache", "LFB/MAB", "RAM", "PMEM", "N/A"][number as usize - 9]
                .to_owned(),
        ),
    });
    let mut snoops = chosen(field(19, 5), &["None", "Hit", "Miss", "HitM"]);
    snoops.extend(chosen(field(38, 2) << 1, &["Fwd", "Peer"]));
    format!(
        "|OP {}|LVL {}{}{}|SNP {}|TLB {}{}|LCK {}|BLK  {}",
        listed(chosen(field(0, 5), &["LOAD", "STORE", "PFETCH", "EXEC"])),
        if field(37, 1) == 1 { "Remote " } else { "" },
        listed(levels),
        outcome(field(5, 14)),
        listed(snoops),
        listed(chosen(
            field(26, 7),
            &["", "", "L1", "L2", "Walker", "Fault"]
        )),
        outcome(field(26, 7)),
        ["No", "N/A", "Yes", "N/A"][field(24, 2) as usize],
        listed(chosen(field(40, 3), &["Data", "Addr"])),
    )
}

pub(super) fn page_size(bytes: u64) -> String {
    let fitting = [(30, 'G'), (20, 'M'), (10, 'K'), (0, 'B')]
        .into_iter()
        .find(|(shift, _)| bytes >> shift > 0);
    fitting.map_or("N/A".into(), |(shift, unit)| {
        format!("{}{unit}", bytes >> shift)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_hit_the_fill_buffer() {
        assert_eq!(
            data_source(0x118_6810_0242),
            "|OP LOAD|LVL LFB/MAB or LFB/MAB hit|SNP None|TLB L1 or L2 hit|LCK No|BLK  N/A"
        );
    }
}
