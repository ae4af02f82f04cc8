//! Building for other architectures, with the oldest Rust that ferf supports.

use std::path::PathBuf;
use std::process::Command;

use crate::{Result, Run, cache, programs, target_dir};

const ARM64: &str = "aarch64-unknown-linux-gnu";

/// conda-forge's Rust of the workspace's `rust-version`, with the standard library for arm64.
pub fn toolchain() -> Result<PathBuf> {
    let version = env!("CARGO_PKG_RUST_VERSION");
    let folder = cache::once(&format!("rust-{version}"), |folder| {
        let mut micromamba = Command::new("micromamba");
        micromamba.words("create --yes --override-channels --channel conda-forge --prefix").arg(folder.join("prefix"));
        micromamba.arg(format!("rust={version}")).arg(format!("rust-std-{ARM64}={version}")).ok()?;
        Ok(())
    })?;
    Ok(folder.join("prefix"))
}

/// Builds ferf for arm64, unless it is up to date.
pub fn build_arm64() -> Result<PathBuf> {
    let target = target_dir().join("arm64");
    programs::cargo()
        .env("RUSTC", toolchain()?.join("bin/rustc"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
        .words(&format!("build --quiet --package ferf --target {ARM64} --target-dir"))
        .arg(&target)
        .shown()?;
    Ok(target.join(ARM64).join("debug/ferf"))
}
