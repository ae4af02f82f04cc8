//! Where vmlinux files and boot images may be.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use objfile::boot;

use super::Kernel;
use crate::cache::{EntryKind, debug_file_by_id};

/// How the names of boot images begin.
const IMAGE_NAMES: [&str; 6] = ["vmlinu", "Image", "zImage", "bzImage", "kernel", "image"];

/// Where the EFI system partition, or the extended one, is mounted. Each has a folder `EFI`.
const EFI_PARTITIONS: [&str; 3] = ["/boot", "/efi", "/boot/efi"];
const MODULE_ROOTS: [&str; 2] = ["/usr/lib/modules", "/lib/modules"];

impl Kernel {
    /// A path may come twice.
    pub(super) fn vmlinux_paths(&self) -> Vec<PathBuf> {
        let id = self.build_id();
        let mut paths = self.context.cached(id, EntryKind::Debug);
        paths.extend(self.context.cached(id, EntryKind::Elf));
        if self.context.has_original_files(self.machine) {
            paths.push("vmlinux".into());
        } else {
            paths.extend(self.rooted("vmlinux"));
        }

        let mut installed = vec!["/boot/vmlinux".to_owned()];
        if let Some(release) = self.release() {
            installed.extend([
                format!("/boot/vmlinux-{release}"),
                format!("/lib/modules/{release}/build/vmlinux"),
                format!("/usr/lib/debug/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/boot/vmlinux-{release}.debug"),
                format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
                format!("/usr/lib/debug/usr/lib/modules/{release}/vmlinux"),
                format!("/usr/lib/debug/usr/lib/modules/{release}/vmlinux.debug"),
                format!("/usr/lib/modules/{release}/build/vmlinux"),
                format!("/usr/lib/modules/{release}/vmlinux"),
            ]);
        }
        installed.extend(id.as_ref().map(debug_file_by_id));
        paths.extend(installed.iter().filter_map(|path| self.rooted(path)));

        if let Some(listed) = &self.facts().listed_vmlinux {
            paths.extend(self.context.rooted(self.machine, listed));
        }
        paths
    }

    /// Unpacking an image takes a good part of a second, so those that are plainly of another
    /// release are left alone.
    pub(super) fn boot_image_paths(&self) -> Vec<PathBuf> {
        let installed = self.installed_boot_images();
        let Some(release) = self.release() else {
            return self.distinct_files(installed);
        };
        let (mut likely, others): (Vec<_>, Vec<_>) = installed
            .into_iter()
            .partition(|path| path.to_string_lossy().contains(release));
        likely.extend(
            others
                .into_iter()
                .filter(|path| self.may_be_of_release(path, release)),
        );

        let mut paths = self.distinct_files(likely);
        if paths.is_empty() {
            // The trail then says what is missing.
            paths.extend(self.rooted(format!("/boot/vmlinuz-{release}")));
        }
        paths
    }

    fn installed_boot_images(&self) -> Vec<PathBuf> {
        let mut paths = self.list_folder("/boot");
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            IMAGE_NAMES.iter().any(|start| name.starts_with_str(start))
        });
        for modules in MODULE_ROOTS {
            paths.extend(
                self.list_folder(modules)
                    .iter()
                    .map(|folder| folder.join("vmlinuz")),
            );
        }
        paths.extend(self.unified_images());
        paths
    }

    /// They are told from boot loaders by content, since their names and folders vary.
    fn unified_images(&self) -> Vec<PathBuf> {
        let mut folders = Vec::from_iter(self.rooted("/boot"));
        for partition in EFI_PARTITIONS {
            folders.extend(self.list_folder(&format!("{partition}/EFI")));
        }
        for modules in MODULE_ROOTS {
            folders.extend(self.list_folder(modules));
        }

        let mut images = Vec::new();
        for path in folders.iter().flat_map(|folder| self.host().list(folder)) {
            let extension = path.extension().unwrap_or_default();
            if extension.eq_ignore_ascii_case("efi")
                && let Ok(bytes) = self.host().bytes(&path)
                && boot::kernel_in_unified_image(&bytes).is_some()
            {
                images.push(path);
            }
        }
        images
    }

    fn list_folder(&self, folder: &str) -> Vec<PathBuf> {
        self.rooted(folder)
            .map(|folder| self.host().list(&folder))
            .unwrap_or_default()
    }

    fn may_be_of_release(&self, image: &Path, release: &str) -> bool {
        let bytes = self.host().bytes(image).unwrap_or_default();
        match boot::release_in_header(&bytes) {
            Some(own) => own == release.as_bytes(),
            None => !names_a_release(image),
        }
    }

    /// The first path to each regular file.
    fn distinct_files(&self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut seen = Vec::new();
        let mut distinct = Vec::new();
        for path in paths {
            if let Ok(real) = self.host().locate(&path).canonicalize()
                && real.is_file()
                && !seen.contains(&real)
            {
                seen.push(real);
                distinct.push(path);
            }
        }
        distinct
    }
}

/// Whether the file's name or its folder's has a version in it.
fn names_a_release(path: &Path) -> bool {
    let names = path.iter().rev().take(2);
    let mut triples = names.flat_map(|name| name.as_encoded_bytes().windows(3));
    triples.any(|triple| matches!(triple, [b'0'..=b'9', b'.', b'0'..=b'9']))
}
