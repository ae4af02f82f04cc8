//! The kernel's part of a sleeping thread's stack. procfs gives it to root, and only as names.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use sys::blocked::KernelFrame;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Function {
    name_hash: u64,
    /// Up to the next symbol, which is also how the kernel measures it.
    size: u64,
    start: u64,
}

/// The running kernel's functions, by name.
#[derive(Default)]
pub(super) struct KernelStacks(Vec<Function>);

fn hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

impl KernelStacks {
    /// `symbols` are in the order of their addresses.
    pub fn new(symbols: &[(u64, &str)]) -> KernelStacks {
        let mut functions = Vec::with_capacity(symbols.len());
        let mut end = u64::MAX;
        for aliases in symbols.chunk_by(|a, b| a.0 == b.0).rev() {
            for &(start, name) in aliases {
                functions.push(Function {
                    name_hash: hash(name),
                    size: end - start,
                    start,
                });
            }
            end = aliases[0].0;
        }
        functions.sort_unstable();
        KernelStacks(functions)
    }

    /// From the leaf outward. Empty where it may not be read, or where an address is in doubt.
    pub fn read(&self, pid: i32, tid: i32) -> Vec<u64> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let frames = sys::blocked::kernel_stack(pid, tid);
        let addresses: Option<Vec<u64>> = frames.iter().map(|it| self.address_of(it)).collect();
        addresses.unwrap_or_default()
    }

    fn address_of(&self, frame: &KernelFrame) -> Option<u64> {
        let name_hash = hash(&frame.function);
        let first = self.0.partition_point(|it| it.name_hash < name_hash);
        let count = self.0[first..].partition_point(|it| it.name_hash == name_hash);
        let mut namesakes = self.0[first..first + count].to_vec();
        if namesakes.len() > 1 {
            namesakes.retain(|it| it.size == frame.size);
        }
        match namesakes[..] {
            [only] => only.start.checked_add(frame.offset),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namesakes_are_told_apart_by_their_sizes_or_not_at_all() {
        let symbols = [
            (0x100, "show"),
            (0x120, "read"),
            (0x120, "alias"),
            (0x140, "show"),
            (0x180, "show"),
            (0x1c0, "end"),
        ];
        let stacks = KernelStacks::new(&symbols);
        let find = |function: &str, size| {
            stacks.address_of(&KernelFrame {
                function: function.into(),
                offset: 5,
                size,
            })
        };
        assert_eq!(find("read", 0x20), Some(0x125));
        assert_eq!(find("show", 0x20), Some(0x105));
        assert_eq!(find("show", 0x40), None);
        assert_eq!(find("loaded_later", 0x20), None);
    }
}
