//! The names of system calls on each architecture, and of the errors that they return.

use syscalls::{Errno, aarch64, arm, powerpc64, riscv64, s390x, x86, x86_64};

use crate::Arch;

/// No table reaches this number.
pub const TABLE_SIZE: u64 = 1024;

/// The probes of `ferf trace`: one has the `pointer` from which the kernel starts to copy a path,
/// and the next the `pathname` that it has copied. Recordings hold these names.
pub const PATH_POINTER_EVENT: &str = "ferf_path_pointer";
pub const PATH_EVENT: &str = "ferf_path";

/// As the kernel's table spells it, such as `newfstatat`. A 32-bit program on a 64-bit kernel uses
/// the numbers of [`Arch::compat`].
pub fn name(arch: Arch, number: u64) -> Option<&'static str> {
    let number = usize::try_from(number).ok()?;
    let name = match arch {
        Arch::X86_64 => x86_64::Sysno::new(number)?.name(),
        Arch::I386 => x86::Sysno::new(number)?.name(),
        Arch::Arm64 => aarch64::Sysno::new(number)?.name(),
        Arch::Arm => arm::Sysno::new(number)?.name(),
        Arch::Ppc64 => powerpc64::Sysno::new(number)?.name(),
        Arch::S390x => s390x::Sysno::new(number)?.name(),
        Arch::Riscv64 => riscv64::Sysno::new(number)?.name(),
    };
    // The crate has its own spelling for these two.
    Some(match name {
        "fstatat" => "newfstatat",
        "r#break" => "break",
        name => name,
    })
}

/// Every system call of an architecture, by ascending number.
pub fn all(arch: Arch) -> impl Iterator<Item = (u64, &'static str)> {
    (0..TABLE_SIZE).filter_map(move |number| Some((number, name(arch, number)?)))
}

pub fn number(arch: Arch, name: &str) -> Option<u64> {
    let (number, _) = all(arch).find(|(_, known)| *known == name)?;
    Some(number)
}

/// The error that a system call's return value stands for, if it is one.
pub fn error_number(returned: i64) -> Option<i32> {
    if (-4095..0).contains(&returned) {
        Some(-returned as i32)
    } else {
        None
    }
}

/// The name and the description of an error, such as `ENOENT` and `No such file or directory`. All
/// of ferf's architectures number them alike.
pub fn error(number: i32) -> Option<(&'static str, &'static str)> {
    Errno::new(number).name_and_description()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architecture_has_its_own_numbers() {
        let futex = [
            (Arch::X86_64, 202),
            (Arch::I386, 240),
            (Arch::Arm64, 98),
            (Arch::Arm, 240),
            (Arch::Ppc64, 221),
            (Arch::S390x, 238),
            (Arch::Riscv64, 98),
        ];
        for (arch, number) in futex {
            assert_eq!(name(arch, number), Some("futex"));
            assert_eq!(name(arch, u64::MAX), None);
            assert!(all(arch).all(|(_, name)| !name.contains('#')));
        }
        assert_eq!(name(Arch::Arm64, 79), Some("newfstatat"));
    }

    #[test]
    fn only_small_negative_values_are_errors() {
        assert_eq!(error_number(-2), Some(2));
        assert_eq!(error_number(0), None);
        assert_eq!(error_number(-4096), None);
        assert_eq!(error(2), Some(("ENOENT", "No such file or directory")));
    }
}
