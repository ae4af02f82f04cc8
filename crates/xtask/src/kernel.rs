//! Debian's stock kernels.

use std::fs;
use std::path::{Path, PathBuf};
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

impl Flavour {
    /// Linux 6.1, as are all without a version in their name but `RISCV64`.
    pub const X86_64: Flavour = Flavour {
        name: "x86_64",
        suite: Suite::new("bookworm", "amd64"),
        suffix: "-cloud-amd64",
        qemu: "qemu-system-x86_64 -M q35 -cpu Nehalem",
        console: "ttyS0",
        disk: "virtio-blk-pci",
    };
    /// Emulates AMD-V, so that the module `kvm-amd` loads.
    pub const X86_64_KVM: Flavour = Flavour {
        name: "x86_64-kvm",
        qemu: "qemu-system-x86_64 -M q35 -cpu qemu64,+svm,+npt",
        ..Self::X86_64
    };
    pub const X86_64_5_10: Flavour = Flavour {
        name: "x86_64-5.10",
        suite: Suite::new("bullseye", "amd64"),
        ..Self::X86_64
    };
    pub const X86_64_6_12: Flavour = Flavour {
        name: "x86_64-6.12",
        suite: Suite::new("trixie", "amd64"),
        suffix: "+deb13-cloud-amd64",
        ..Self::X86_64
    };
    pub const X86_64_NEWEST: Flavour = Flavour {
        name: "x86_64-newest",
        suite: Suite::new("trixie-backports", "amd64"),
        ..Self::X86_64_6_12
    };
    /// Not the cloud kernel, which cannot mount the files of its host.
    pub const X86_64_NEWEST_FULL: Flavour = Flavour {
        name: "x86_64-newest-full",
        suffix: "+deb13-amd64",
        ..Self::X86_64_NEWEST
    };
    pub const I386: Flavour = Flavour {
        name: "i386",
        suite: Suite::new("bookworm", "i386"),
        suffix: "-686-pae",
        ..Self::X86_64
    };
    pub const ARM64: Flavour = Flavour {
        name: "arm64",
        suite: Suite::new("bookworm", "arm64"),
        suffix: "-cloud-arm64",
        qemu: "qemu-system-aarch64 -M virt -cpu cortex-a72",
        console: "ttyAMA0",
        disk: "virtio-blk-pci",
    };
    pub const ARM64_6_12: Flavour = Flavour {
        name: "arm64-6.12",
        suite: Suite::new("trixie", "arm64"),
        suffix: "+deb13-cloud-arm64",
        ..Self::ARM64
    };
    /// Its PMU counts every instruction, and a cycle for each. It takes one CPU.
    pub const ARM64_COUNTING: Flavour = Flavour {
        qemu: "qemu-system-aarch64 -M virt -cpu neoverse-n1 -icount shift=0",
        ..Self::ARM64
    };
    pub const ARM: Flavour = Flavour {
        name: "arm",
        suite: Suite::new("bookworm", "armhf"),
        suffix: "-armmp",
        qemu: "qemu-system-arm -M virt,highmem=off -cpu cortex-a15",
        console: "ttyAMA0",
        disk: "virtio-blk-device",
    };
    pub const PPC64LE: Flavour = Flavour {
        name: "ppc64le",
        suite: Suite::new("bookworm", "ppc64el"),
        suffix: "-powerpc64le",
        qemu: "qemu-system-ppc64 -M pseries -cpu power9",
        console: "hvc0",
        disk: "virtio-blk-pci",
    };
    pub const S390X: Flavour = Flavour {
        name: "s390x",
        suite: Suite::new("bookworm", "s390x"),
        suffix: "-s390x",
        qemu: "qemu-system-s390x -M s390-ccw-virtio",
        console: "ttysclp0",
        disk: "virtio-blk-ccw",
    };
    /// Linux 6.12.
    pub const RISCV64: Flavour = Flavour {
        name: "riscv64",
        suite: Suite::new("trixie", "riscv64"),
        suffix: "+deb13-riscv64",
        qemu: "qemu-system-riscv64 -M virt",
        console: "ttyS0",
        disk: "virtio-blk-device",
    };

    pub const ALL: [Flavour; 12] = [
        Self::X86_64,
        Self::X86_64_KVM,
        Self::X86_64_5_10,
        Self::X86_64_6_12,
        Self::X86_64_NEWEST,
        Self::I386,
        Self::ARM64,
        Self::ARM64_6_12,
        Self::ARM,
        Self::PPC64LE,
        Self::S390X,
        Self::RISCV64,
    ];

    /// The release that was the newest when the cache first needed one.
    pub fn kernel(self) -> Result<Kernel> {
        let name = format!("kernel-{}{}", self.suite.name, self.suffix);
        let root = cache::once(&name, |root| self.unpack_newest(root))?;
        Ok(Kernel {
            suite: self.suite,
            release: fs::read_to_string(root.join("release"))?,
            root,
        })
    }

    fn unpack_newest(self, root: &Path) -> Result {
        let offered = self.suite.names("linux-")?;
        let release = self.newest_among(&offered)?;
        // Newer kernels come in several packages.
        let parts =
            ["image", "base", "binary", "modules"].map(|it| format!("linux-{it}-{release}"));
        let packages = parts.iter().filter(|part| offered.contains(part));
        let packages: Vec<&str> = packages.map(String::as_str).collect();
        self.suite.unpack(&packages, Dependencies::Without, root)?;

        if !root.join("lib").exists() {
            std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
        }
        Command::new("/sbin/depmod")
            .arg("--basedir")
            .arg(root)
            .arg(release)
            .ok()?;
        Ok(fs::write(root.join("release"), release)?)
    }

    /// The boot image alone, which is far quicker to unpack than the modules. Not for
    /// `X86_64_NEWEST`, whose packages are laid out differently.
    pub fn boot_image(self) -> Result<PathBuf> {
        let name = format!("image-{}-{}", self.suite.name, self.suite.arch);
        let root = cache::once(&name, |root| self.unpack_boot_directory(root))?;
        entries(&root.join("boot"))?
            .into_iter()
            .find(|file| file.to_string_lossy().contains("/boot/vmlinu"))
            .context("the package has no boot image")
    }

    fn unpack_boot_directory(self, root: &Path) -> Result {
        // tar stops after /boot, which comes first; dpkg-deb then fails on the closed pipe.
        const EXTRACT: &str =
            r#"dpkg-deb --fsys-tarfile "$0" 2> /dev/null | tar --extract --occurrence ./boot"#;
        let offered = self.suite.names("linux-")?;
        let package = format!("linux-image-{}", self.newest_among(&offered)?);
        self.suite
            .download(&[&package], Dependencies::Without, |file| {
                Command::new("sh")
                    .args(["-c", EXTRACT])
                    .arg(file)
                    .current_dir(root)
                    .ok()?;
                Ok(())
            })
    }

    fn newest_among(self, packages: &[String]) -> Result<&str> {
        newest_release(packages, self.suffix).with_context(|| {
            format!(
                "{} has no kernel that ends in {}",
                self.suite.name, self.suffix
            )
        })
    }
}

fn newest_release<'a>(packages: &'a [String], suffix: &str) -> Option<&'a str> {
    packages
        .iter()
        .filter_map(|package| package.strip_prefix("linux-image-"))
        .filter(|release| version(release, suffix).is_some())
        .max_by_key(|release| version(release, suffix))
}

/// `None` for a release of another flavour.
fn version(release: &str, suffix: &str) -> Option<Vec<u32>> {
    let numbers = release.strip_suffix(suffix)?.split(['.', '-']);
    numbers.map(|number| number.parse().ok()).collect()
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
        self.suite
            .packages(&[&package], Dependencies::Without)
            .with_context(|| {
                let root = self.root.display();
                format!("if Debian has dropped {package}, delete {root} to move on")
            })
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
