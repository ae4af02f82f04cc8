//! Debian's stock kernels.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;

use crate::debian::{Dependencies, Suite};
use crate::{Result, Run, cache, entries};

/// A series of kernel packages, and the emulated machine that boots them.
#[derive(Clone, Copy, Debug)]
pub struct Flavour {
    pub name: &'static str,
    pub suite: Suite,
    /// What a release ends with, after its numbers.
    suffix: &'static str,
    pub(crate) qemu: &'static str,
    pub(crate) console: &'static str,
    pub(crate) disk: &'static str,
}

#[rustfmt::skip]
impl Flavour {
    /// Linux 6.1, as are all without a version in their name but `RISCV64`.
    pub const X86_64: Flavour = Flavour {
        name: "x86_64", suite: Suite::new("bookworm", "amd64"), suffix: "-cloud-amd64",
        qemu: "qemu-system-x86_64 -M q35 -cpu Nehalem", console: "ttyS0", disk: "virtio-blk-pci",
    };
    /// Emulates AMD-V, so that the module `kvm-amd` loads.
    pub const X86_64_KVM: Flavour = Flavour {
        name: "x86_64-kvm", qemu: "qemu-system-x86_64 -M q35 -cpu qemu64,+svm,+npt", ..Self::X86_64
    };
    pub const X86_64_5_10: Flavour = Flavour {
        name: "x86_64-5.10", suite: Suite::new("bullseye", "amd64"), ..Self::X86_64
    };
    pub const X86_64_6_12: Flavour = Flavour {
        name: "x86_64-6.12", suite: Suite::new("trixie", "amd64"), suffix: "+deb13-cloud-amd64", ..Self::X86_64
    };
    pub const X86_64_NEWEST: Flavour = Flavour {
        name: "x86_64-newest", suite: Suite::new("trixie-backports", "amd64"), ..Self::X86_64_6_12
    };
    /// Not the cloud kernel, which cannot mount the files of its host.
    pub const X86_64_NEWEST_FULL: Flavour = Flavour {
        name: "x86_64-newest-full", suffix: "+deb13-amd64", ..Self::X86_64_NEWEST
    };
    pub const I386: Flavour = Flavour {
        name: "i386", suite: Suite::new("bookworm", "i386"), suffix: "-686-pae", ..Self::X86_64
    };
    pub const ARM64: Flavour = Flavour {
        name: "arm64", suite: Suite::new("bookworm", "arm64"), suffix: "-cloud-arm64",
        qemu: "qemu-system-aarch64 -M virt -cpu cortex-a72", console: "ttyAMA0", disk: "virtio-blk-pci",
    };
    pub const ARM64_6_12: Flavour = Flavour {
        name: "arm64-6.12", suite: Suite::new("trixie", "arm64"), suffix: "+deb13-cloud-arm64", ..Self::ARM64
    };
    pub const ARM: Flavour = Flavour {
        name: "arm", suite: Suite::new("bookworm", "armhf"), suffix: "-armmp",
        qemu: "qemu-system-arm -M virt,highmem=off -cpu cortex-a15", console: "ttyAMA0", disk: "virtio-blk-device",
    };
    pub const PPC64LE: Flavour = Flavour {
        name: "ppc64le", suite: Suite::new("bookworm", "ppc64el"), suffix: "-powerpc64le",
        qemu: "qemu-system-ppc64 -M pseries -cpu power9", console: "hvc0", disk: "virtio-blk-pci",
    };
    pub const S390X: Flavour = Flavour {
        name: "s390x", suite: Suite::new("bookworm", "s390x"), suffix: "-s390x",
        qemu: "qemu-system-s390x -M s390-ccw-virtio", console: "ttysclp0", disk: "virtio-blk-ccw",
    };
    /// Linux 6.12.
    pub const RISCV64: Flavour = Flavour {
        name: "riscv64", suite: Suite::new("trixie", "riscv64"), suffix: "+deb13-riscv64",
        qemu: "qemu-system-riscv64 -M virt", console: "ttyS0", disk: "virtio-blk-device",
    };

    pub const ALL: [Flavour; 12] = [
        Self::X86_64, Self::X86_64_KVM, Self::X86_64_5_10, Self::X86_64_6_12, Self::X86_64_NEWEST, Self::I386,
        Self::ARM64, Self::ARM64_6_12, Self::ARM, Self::PPC64LE, Self::S390X, Self::RISCV64,
    ];
}

impl Flavour {
    /// The release that was the newest when the cache first needed one.
    pub fn kernel(self) -> Result<Kernel> {
        let root = cache::once(
            &format!("kernel-{}{}", self.suite.name, self.suffix),
            |root| {
                let (release, packages) = self.newest()?;
                self.suite.unpack(
                    &packages.iter().map(String::as_str).collect::<Vec<_>>(),
                    Dependencies::Without,
                    root,
                )?;
                if !root.join("lib").exists() {
                    std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
                }
                Command::new("/sbin/depmod")
                    .arg("--basedir")
                    .arg(root)
                    .arg(&release)
                    .ok()?;
                Ok(fs::write(root.join("release"), release)?)
            },
        )?;
        Ok(Kernel {
            suite: self.suite,
            release: fs::read_to_string(root.join("release"))?,
            root,
        })
    }

    /// The boot image alone, which is far quicker to unpack than the modules. Not for `X86_64_NEWEST`, whose
    /// packages are laid out differently.
    pub fn boot_image(self) -> Result<PathBuf> {
        let root = cache::once(
            &format!("image-{}-{}", self.suite.name, self.suite.arch),
            |root| {
                let package = format!("linux-image-{}", self.newest()?.0);
                self.suite.download(&[&package], Dependencies::Without, |package| {
                // tar stops after /boot, which comes first; dpkg-deb then fails on the closed pipe.
                let line = r#"dpkg-deb --fsys-tarfile "$0" 2> /dev/null | tar --extract --occurrence ./boot"#;
                Command::new("sh").args(["-c", line]).arg(package).current_dir(root).ok().map(drop)
            })
            },
        )?;
        let is_image = |file: &PathBuf| file.to_string_lossy().contains("/boot/vmlinu");
        entries(&root.join("boot"))?
            .into_iter()
            .find(is_image)
            .context("the package has no boot image")
    }

    /// The newest release on offer, and its packages: newer kernels come in several.
    fn newest(self) -> Result<(String, Vec<String>)> {
        let offered = self.suite.names("linux-")?;
        let release = newest_release(&offered, self.suffix).with_context(|| {
            format!(
                "{} has no kernel that ends in {}",
                self.suite.name, self.suffix
            )
        })?;
        let parts =
            ["image", "base", "binary", "modules"].map(|part| format!("linux-{part}-{release}"));
        Ok((
            release.into(),
            parts
                .into_iter()
                .filter(|part| offered.contains(part))
                .collect(),
        ))
    }
}

fn newest_release<'a>(packages: &'a [String], suffix: &str) -> Option<&'a str> {
    let numbers = |release: &str| -> Option<Vec<u32>> {
        release
            .strip_suffix(suffix)?
            .split(['.', '-'])
            .map(|number| number.parse().ok())
            .collect()
    };
    let releases = packages
        .iter()
        .filter_map(|package| package.strip_prefix("linux-image-"));
    releases
        .filter_map(|release| Some((numbers(release)?, release)))
        .max()
        .map(|(_, release)| release)
}

/// An unpacked kernel package.
#[derive(Clone, Debug)]
pub struct Kernel {
    suite: Suite,
    /// What `uname -r` prints.
    pub release: String,
    /// Holds `boot/` and `lib/modules/`, so it serves as a `--symfs`.
    pub root: PathBuf,
}

impl Kernel {
    pub fn image(&self) -> Result<PathBuf> {
        let release = &self.release;
        let places = [
            format!("boot/vmlinuz-{release}"),
            format!("boot/vmlinux-{release}"),
            format!("lib/modules/{release}/vmlinuz"),
        ];
        let image = places
            .iter()
            .map(|place| self.root.join(place))
            .find(|path| path.is_file());
        image.with_context(|| format!("no boot image among {:?}", entries(&self.root.join("boot"))))
    }

    /// The folder of `modules.dep`.
    pub fn modules(&self) -> PathBuf {
        self.root.join("lib/modules").join(&self.release)
    }

    /// The unpacked debug package, with `usr/lib/debug/`. It is a download of 0.3 to 1 GB.
    pub fn debug_root(&self) -> Result<PathBuf> {
        let package = format!("linux-image-{}-dbg", self.release);
        let hint = || {
            format!(
                "if Debian has dropped {package}, delete {} to move on",
                self.root.display()
            )
        };
        self.suite
            .packages(&[&package], Dependencies::Without)
            .with_context(hint)
    }

    /// The vmlinux with DWARF, from the debug package.
    pub fn debug_vmlinux(&self) -> Result<PathBuf> {
        Ok(self
            .debug_root()?
            .join(format!("usr/lib/debug/boot/vmlinux-{}", self.release)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers_within_one_flavour() {
        let packages = [
            "6.1.0-9-armmp",
            "6.1.0-50-armmp",
            "6.1.0-51-rt-armmp",
            "6.1.0-52-armmp-dbg",
            "armmp",
        ]
        .map(|release| format!("linux-image-{release}"));
        assert_eq!(newest_release(&packages, "-armmp"), Some("6.1.0-50-armmp"));
        assert_eq!(newest_release(&packages, "-s390x"), None);
    }
}
