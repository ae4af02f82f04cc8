//! Which system calls are wanted, and what is known of each number.

use std::fmt;

use base::{Arch, glob, syscall};

use super::descriptors::Effect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    Known(&'static str),
    Unknown(i64),
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Name::Known(name) => out.pad(name),
            Name::Unknown(number) => out.pad(&format!("syscall_{number}")),
        }
    }
}

/// Names, which may have wildcards. Without any, every call is wanted.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub included: Vec<String>,
    pub excluded: Vec<String>,
}

fn any_matches(patterns: &[String], name: &str) -> bool {
    let mut patterns = patterns.iter();
    patterns.any(|pattern| glob::matches(pattern.as_bytes(), name.as_bytes()))
}

impl Choice {
    pub fn admits(&self, name: &str) -> bool {
        let is_included = self.included.is_empty() || any_matches(&self.included, name);
        is_included && !any_matches(&self.excluded, name)
    }

    /// A filter for the kernel's tracepoints that passes at least the wanted calls, and with
    /// `descriptors` those that open and close files. `None` where all are wanted.
    pub fn kernel_filter(&self, arch: Arch, descriptors: bool) -> Option<String> {
        if self.included.is_empty() && self.excluded.is_empty() {
            return None;
        }
        let tables = [Table::new(arch, self), Table::new(arch.compat(), self)];
        let mut ranges: Vec<(i64, i64)> = Vec::new();
        for number in 0..syscall::TABLE_SIZE as i64 {
            let mut kinds = tables.iter().map(|table| table.kind(number));
            if !kinds.any(|kind| kind.is_wanted || descriptors && kind.effect != Effect::None) {
                continue;
            }
            match ranges.last_mut() {
                Some((_, last)) if *last + 1 == number => *last = number,
                _ => ranges.push((number, number)),
            }
        }

        // A call that restores the registers returns with the number -1.
        let mut filter = String::from("id == -1");
        for (first, last) in ranges {
            filter += &format!(" || (id >= {first} && id <= {last})");
        }
        if self.included.is_empty() {
            filter += &format!(" || id >= {}", syscall::TABLE_SIZE);
        }
        Some(filter)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub name: Name,
    pub is_wanted: bool,
    pub effect: Effect,
}

/// The calls of one architecture.
pub(super) struct Table {
    pub arch: Arch,
    by_number: Vec<Option<Kind>>,
    wants_unknown: bool,
}

impl Table {
    pub fn new(arch: Arch, choice: &Choice) -> Table {
        let mut by_number = vec![None; syscall::TABLE_SIZE as usize];
        for (number, name) in syscall::all(arch) {
            by_number[number as usize] = Some(Kind {
                name: Name::Known(name),
                is_wanted: choice.admits(name),
                effect: Effect::of(name),
            });
        }
        Table {
            arch,
            by_number,
            wants_unknown: choice.included.is_empty(),
        }
    }

    pub fn kind(&self, number: i64) -> Kind {
        if let Ok(index) = usize::try_from(number)
            && let Some(Some(kind)) = self.by_number.get(index)
        {
            return *kind;
        }
        Kind {
            name: Name::Unknown(number),
            is_wanted: self.wants_unknown,
            effect: Effect::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_filter_also_passes_the_numbers_of_32_bit_programs() {
        let choice = Choice {
            included: vec!["read".into(), "writ?".into()],
            excluded: Vec::new(),
        };
        assert_eq!(
            choice.kernel_filter(Arch::X86_64, false).unwrap(),
            "id == -1 || (id >= 0 && id <= 1) || (id >= 3 && id <= 4)"
        );
        assert_eq!(Choice::default().kernel_filter(Arch::X86_64, true), None);
    }
}
