//! The release packages: one tree, packed as a tarball and as a .deb.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, Run, Scratch, entries, programs, target_dir, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// No script of the package enables it.
const SERVICE: &str = include_str!("ferf.service");

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/ferf"),
    ("fish", "usr/share/fish/vendor_completions.d/ferf.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_ferf"),
];

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

/// Builds both for this machine's architecture, into `target/dist`.
pub fn build() -> Result<Packages> {
    pack(&static_ferf()?, &target_dir().join("dist"))
}

/// Packs any build of ferf into the folder `out`.
pub fn pack(program: &Path, out: &Path) -> Result<Packages> {
    let tree = Scratch::new()?;
    let ferf = tree.write("usr/bin/ferf", "")?;
    fs::copy(program, &ferf)?;
    add_help(&tree, &ferf)?;
    add_documents(&tree)?;
    tree.write("usr/lib/systemd/system/ferf.service", SERVICE)?;
    tree.command("chmod")
        .words("--recursive u=rwX,go=rX .")
        .ok()?;
    fs::create_dir_all(out)?;
    Ok(Packages {
        tarball: pack_tarball(&tree, out)?,
        deb: pack_deb(&tree, out)?,
    })
}

/// Only the last link differs from a release build, so the libraries of that build serve.
fn static_ferf() -> Result<PathBuf> {
    let mut cargo = programs::cargo();
    cargo
        .words("rustc --quiet --locked --release --package ferf --bin ferf")
        .words("-- -C target-feature=+crt-static")
        .shown()?;
    Ok(target_dir().join("release/ferf"))
}

fn add_help(tree: &Scratch, ferf: &Path) -> Result {
    let pages = tree.path("usr/share/man/man1");
    Command::new(ferf).words("generate man").arg(&pages).ok()?;
    Command::new("gzip")
        .words("--best --no-name")
        .args(entries(&pages)?)
        .ok()?;
    for (shell, path) in COMPLETIONS {
        let script = Command::new(ferf)
            .args(["generate", "completions", shell])
            .ok()?;
        tree.write(path, script.stdout)?;
    }
    Ok(())
}

fn add_documents(tree: &Scratch) -> Result {
    let mut cargo = programs::cargo();
    cargo.words(
        "tree --locked --package ferf --edges normal,no-proc-macro --prefix none --format {p}:{l}",
    );
    let listing = cargo.ok()?.stdout.replace(" (*)", "");
    // The workspace's own crates are listed with their paths.
    let crates: BTreeSet<&str> = listing
        .lines()
        .filter(|line| !line.contains("(/"))
        .collect();
    let crates: String = crates
        .iter()
        .map(|line| format!("  {}\n", line.replacen(':', ": ", 1)))
        .collect();
    let copyright = format!(
        "ferf is licensed under {}; see LICENSE-MIT and LICENSE-APACHE.\n\n\
         The program is linked with the GNU C library (LGPL-2.1-or-later) and these \
         crates:\n\n{crates}",
        env!("CARGO_PKG_LICENSE")
    );
    tree.write("usr/share/doc/ferf/copyright", copyright)?;
    let mut copy = Command::new("cp");
    copy.current_dir(workspace())
        .words("--recursive README.md LICENSE-APACHE LICENSE-MIT docs");
    copy.arg(tree.path("usr/share/doc/ferf")).ok().map(drop)
}

/// Laid out for `tar -C /usr/local --strip-components=1`.
fn pack_tarball(tree: &Scratch, out: &Path) -> Result<PathBuf> {
    let name = format!("ferf-{VERSION}-{}-linux", std::env::consts::ARCH);
    let tarball = out.join(format!("{name}.tar.gz"));
    let mut tar = tree.command("tar");
    tar.words("--create --gzip --sort=name --owner=0 --group=0 --numeric-owner");
    // zsh looks in one folder under /usr and in another under /usr/local.
    tar.arg(format!(
        "--transform=s,^usr,{name},;s,vendor-completions,site-functions,"
    ));
    tar.arg("--file").arg(&tarball).arg("usr").ok()?;
    Ok(tarball)
}

fn pack_deb(tree: &Scratch, out: &Path) -> Result<PathBuf> {
    let arch = Command::new("dpkg")
        .arg("--print-architecture")
        .ok()?
        .stdout
        .trim()
        .to_owned();
    let kilobytes = tree
        .command("du")
        .words("--summarize --apparent-size -k usr")
        .ok()?
        .stdout
        .replace("\tusr\n", "");
    let control = format!(
        "Package: ferf\nVersion: {VERSION}\nArchitecture: {arch}\nMaintainer: The ferf developers\n\
         Installed-Size: {kilobytes}\nSection: devel\nPriority: optional\n\
         Description: Linux profiler that stands in for perf\n \
         It takes perf's commands and reads and writes perf.data. It is one statically\n \
         linked program that needs no other package.\n"
    );
    tree.write("DEBIAN/control", control)?;
    tree.command("chmod").words("755 DEBIAN").ok()?;
    let deb = out.join(format!("ferf_{VERSION}_{arch}.deb"));
    tree.command("dpkg-deb")
        .words("--root-owner-group -Zgzip --build .")
        .arg(&deb)
        .ok()?;
    Ok(deb)
}
