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

impl Difference {
    fn address(&self) -> u64 {
        match *self {
            Difference::Moved { in_vmlinux, .. } => in_vmlinux,
            Difference::OnlyInVmlinux { address, .. } => address,
            Difference::OnlyInKallsyms { address, .. } => address,
        }
    }
}

/// `None` where the two have no symbol for the start of the code in common.
pub fn compare(vmlinux: &KernelSymbols, kallsyms: &KernelSymbols) -> Option<Comparison> {
    let (start, listed_start) = [&b"_stext"[..], b"_text"]
        .into_iter()
        .find_map(|name| vmlinux.address_of(name).zip(kallsyms.address_of(name)))?;
    let slide = listed_start.wrapping_sub(start);
    let linked = code_of(vmlinux, start, 0);
    let listed = code_of(kallsyms, listed_start, slide);

    let mut unlisted: BTreeSet<_> = linked.difference(&listed).copied().collect();
    let mut differences = Vec::new();
    for &(name, address) in listed.difference(&linked) {
        if let Some(&(_, in_vmlinux)) = unlisted.range((name, 0)..=(name, u64::MAX)).next() {
            unlisted.remove(&(name, in_vmlinux));
            differences.push(Difference::Moved {
                name: name.into(),
                in_vmlinux,
                in_kallsyms: address,
            });
        } else {
            differences.push(Difference::OnlyInKallsyms {
                name: name.into(),
                address,
            });
        }
    }

    // The kernel leaves some labels out of its own table; they name no code of their own.
    let starts: BTreeSet<u64> = listed.iter().map(|&(_, address)| address).collect();
    for (name, address) in unlisted {
        if !starts.contains(&address) && vmlinux.table().is_sized_at(address) {
            differences.push(Difference::OnlyInVmlinux {
                name: name.into(),
                address,
            });
        }
    }

    differences.sort_by_key(Difference::address);
    Some(Comparison {
        slide,
        agreeing: listed.intersection(&linked).count(),
        differences,
    })
}

/// The name and link address of each function.
fn code_of(symbols: &KernelSymbols, start: u64, slide: u64) -> BTreeSet<(&[u8], u64)> {
    let text = start..symbols.address_of(b"_etext").unwrap_or(u64::MAX);
    let mut code = BTreeSet::new();
    for symbol in symbols
        .table()
        .iter()
        .filter(|symbol| text.contains(&symbol.start))
    {
        // Some kernels list a name without the suffix that link-time optimization gave it.
        let name = symbol
            .name
            .split_once_str(".llvm.")
            .map_or(symbol.name, |(name, _)| name);
        code.insert((name, symbol.start.wrapping_sub(slide)));
    }
    code
}
