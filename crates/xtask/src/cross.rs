//! Building for other architectures, with compilers from packages and without rustup.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::debian::{Dependencies, Suite};
use crate::{Result, Run, cache, entries, programs, target_dir};

const ARM64: &str = "aarch64-unknown-linux-gnu";
const ARM: &str = "armv7-unknown-linux-gnueabihf";

/// conda-forge's Rust of the workspace's `rust-version`, with the standard library for arm64.
pub fn arm64_rustc() -> Result<PathBuf> {
    let version = env!("CARGO_PKG_RUST_VERSION");
    Ok(programs::conda(&[
        &format!("rust={version}"),
        &format!("rust-std-{ARM64}={version}"),
    ])?
    .join("rustc"))
}

/// Debian's newest Rust, with the standard library for 32-bit arm, which conda-forge lacks.
pub fn arm_rustc() -> Result<PathBuf> {
    let folder = cache::once("rust-web-arm", |root| {
        Suite::new("bookworm-security", "amd64").unpack(
            &["rustc-web"],
            Dependencies::With,
            root,
        )?;
        Suite::new("bookworm-security", "armhf").unpack(
            &["libstd-rust-web-dev"],
            Dependencies::Without,
            root,
        )?;
        // Only these are missing from a machine of the same suite; its own C library must stay in
        // charge.
        fs::create_dir(root.join("libraries"))?;
        for folder in ["usr/lib", "usr/lib/x86_64-linux-gnu"] {
            for library in entries(&root.join(folder))? {
                let name = library.file_name().unwrap_or_default();
                if library.is_file() && !Path::new("/lib/x86_64-linux-gnu").join(name).exists() {
                    symlink(&library, root.join("libraries").join(name))?;
                }
            }
        }
        let at = root.display();
        let rustc = format!(
            "LD_LIBRARY_PATH='{at}/libraries' exec '{at}/usr/bin/rustc' --sysroot '{at}/usr' \"$@\""
        );
        programs::write_script(&root.join("rustc"), &format!("#!/bin/sh\n{rustc}\n"))
    })?;
    Ok(folder.join("rustc"))
}

/// Builds ferf for arm64, unless it is up to date.
pub fn build_arm64() -> Result<PathBuf> {
    cargo("build", ARM64, &arm64_rustc()?)
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        )
        .shown()?;
    Ok(build_folder(ARM64).join(ARM64).join("debug/ferf"))
}

pub fn check_arm() -> Result {
    cargo("check", ARM, &arm_rustc()?).shown()
}

/// The cheapest build: no optimization, no debug information and no incremental state.
fn cargo(verb: &str, target: &str, rustc: &Path) -> Command {
    let mut cargo = programs::cargo();
    cargo
        .env("RUSTC", rustc)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0");
    cargo
        .words(&format!(
            "{verb} --quiet --package ferf --target {target} --target-dir"
        ))
        .arg(build_folder(target));
    cargo
}

/// Apart from the usual one, since another compiler would rebuild the macros and build scripts
/// there.
fn build_folder(target: &str) -> PathBuf {
    target_dir().join("cross").join(target)
}
