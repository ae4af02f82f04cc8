//! A vmlinux against a kallsyms, function by function, wherever each puts the kernel.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use objfile::KernelSymbols;

/// Addresses are the vmlinux's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Moved {
        name: BString,
        in_vmlinux: u64,
        in_kallsyms: u64,
    },
    OnlyInVmlinux {
        name: BString,
        address: u64,
    },
    OnlyInKallsyms {
        name: BString,
        address: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// How far the kernel of the kallsyms lies from its link address.
    pub slide: u64,
    pub agreeing: usize,
    pub differences: Vec<Difference>,
}

/// `None` where the two have no symbol for the start of the code in common.
pub fn compare(vmlinux: &KernelSymbols, kallsyms: &KernelSymbols) -> Option<Comparison> {
    let both = |name: &[u8]| vmlinux.address_of(name).zip(kallsyms.address_of(name));
    let (start, listed_start) = both(b"_stext").or_else(|| both(b"_text"))?;
    let slide = listed_start.wrapping_sub(start);
    let (linked, listed) = (
        code_of(vmlinux, start, 0),
        code_of(kallsyms, listed_start, slide),
    );
    let mut unlisted: BTreeSet<_> = linked.difference(&listed).copied().collect();
    let mut differences = Vec::new();
    for &(name, address) in listed.difference(&linked) {
        let twin = unlisted
            .range((name, 0)..=(name, u64::MAX))
            .next()
            .copied()
            .filter(|twin| unlisted.remove(twin));
        differences.push(match twin {
            Some((_, in_vmlinux)) => Difference::Moved {
                name: name.into(),
                in_vmlinux,
                in_kallsyms: address,
            },
            None => Difference::OnlyInKallsyms {
                name: name.into(),
                address,
            },
        });
    }
    // The kernel leaves some labels out of its own table; those name no code that nothing else names.
    let starts: BTreeSet<u64> = listed.iter().map(|&(_, address)| address).collect();
    let is_function = |address| vmlinux.table().is_sized_at(address);
    let missing = unlisted
        .into_iter()
        .filter(|&(_, address)| !starts.contains(&address) && is_function(address));
    differences.extend(missing.map(|(name, address)| Difference::OnlyInVmlinux {
        name: name.into(),
        address,
    }));
    differences.sort_by_key(|difference| match *difference {
        Difference::Moved {
            in_vmlinux: address,
            ..
        }
        | Difference::OnlyInVmlinux { address, .. }
        | Difference::OnlyInKallsyms { address, .. } => address,
    });
    Some(Comparison {
        slide,
        agreeing: listed.intersection(&linked).count(),
        differences,
    })
}

/// Some kernels list a name without the suffix that link-time optimization gave it.
fn code_of(symbols: &KernelSymbols, start: u64, slide: u64) -> BTreeSet<(&[u8], u64)> {
    let text = start..symbols.address_of(b"_etext").unwrap_or(u64::MAX);
    let code = symbols
        .table()
        .iter()
        .filter(|symbol| text.contains(&symbol.start));
    code.map(|it| {
        (
            it.name
                .split_once_str(".llvm.")
                .map_or(it.name, |(name, _)| name),
            it.start.wrapping_sub(slide),
        )
    })
    .collect()
}
