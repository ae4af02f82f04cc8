//! Debian's packages of any suite and architecture, unpacked into a folder and never installed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Context;

use crate::{Result, Run, cache, entries};

/// A mirror drops a package when it is superseded, so old lists name files that are gone.
const LISTS_LAST: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suite {
    /// Such as `bookworm` or `trixie-backports`.
    pub name: &'static str,
    /// In Debian's spelling, such as `amd64` or `ppc64el`.
    pub arch: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependencies {
    With,
    Without,
}

impl Suite {
    pub const fn new(name: &'static str, arch: &'static str) -> Suite {
        Suite { name, arch }
    }

    /// A cached folder that holds the files of `packages` as they would lie under `/`.
    pub fn packages(self, packages: &[&str], dependencies: Dependencies) -> Result<PathBuf> {
        let extent = if dependencies == Dependencies::With {
            "-whole"
        } else {
            ""
        };
        let name = format!("{}-{}-{}{extent}", self.name, self.arch, packages.join(","));
        cache::once(&name, |folder| self.unpack(packages, dependencies, folder))
    }

    /// Downloads `packages` and unpacks them into `folder`.
    pub fn unpack(self, packages: &[&str], dependencies: Dependencies, folder: &Path) -> Result {
        self.download(packages, dependencies, |package| {
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(package)
                .arg(folder)
                .ok()
                .map(drop)
        })
    }

    /// Downloads `packages`, and hands each file to `take` before it is deleted.
    pub fn download(
        self,
        packages: &[&str],
        dependencies: Dependencies,
        take: impl Fn(&Path) -> Result,
    ) -> Result {
        let downloads = tempfile::tempdir_in(cache::root()?)?;
        let mut apt = self.apt("apt-get")?;
        match dependencies {
            Dependencies::Without => apt.arg("download"),
            Dependencies::With => {
                fs::create_dir(downloads.path().join("partial"))?;
                let archives = format!("Dir::Cache::archives={}", downloads.path().display());
                apt.words("install --yes --download-only -o Debug::NoLocking=true -o")
                    .arg(archives)
            }
        };
        apt.args(["--target-release", self.name])
            .args(packages)
            .current_dir(&downloads)
            .ok()?;
        for file in entries(downloads.path())? {
            if file.extension() == Some("deb".as_ref()) {
                take(&file)?;
            }
        }
        Ok(())
    }

    /// The names of the suite's packages that start with `prefix`.
    pub fn names(self, prefix: &str) -> Result<Vec<String>> {
        let listing = self.apt("apt-cache")?.args(["pkgnames", prefix]).ok()?;
        Ok(listing.stdout.lines().map(String::from).collect())
    }

    /// One of apt's programs, with lists of its own and a belief that nothing is installed.
    fn apt(self, program: &str) -> Result<Command> {
        let name = format!("apt-{}-{}", self.name, self.arch);
        let state = cache::root()?.join(&name);
        let _lock = cache::lock(&name)?;
        let updated = state.join("updated");
        let age = updated
            .metadata()
            .ok()
            .and_then(|file| file.modified().ok()?.elapsed().ok());
        if age.is_none_or(|age| age > LISTS_LAST) {
            self.configure(&state)?;
            apt_command("apt-get", &state)
                .words("update --error-on=any")
                .ok()?;
            File::create(updated)?;
        }
        Ok(apt_command(program, &state))
    }

    /// A line of sources.list.
    fn source(self, suite: &str) -> Result<String> {
        const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let mirror = mirror(suite)?;
        Ok(format!(
            "deb [arch={} signed-by={KEYS}] {mirror} {suite} main\n",
            self.arch
        ))
    }

    fn configure(self, state: &Path) -> Result {
        for folder in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(state.join(folder))?;
        }
        File::create(state.join("status"))?;

        let mut sources = self.source(self.name)?;
        // Backports and security updates depend on the suite that they add to.
        if let Some((base, _)) = self.name.split_once('-') {
            sources += &self.source(base)?;
        }
        fs::write(state.join("sources.list"), sources)?;

        let arch = self.arch;
        let home = state.display();
        let settings = format!(
            r#"APT {{ Architecture "{arch}"; Architectures {{ "{arch}"; }}; }};
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire {{ Languages "none"; Retries "3"; }};
Dir::Cache "{home}";
Dir::State {{ lists "{home}/lists"; status "{home}/status"; extended_states "{home}/marks"; }};
Dir::Etc {{ sourcelist "{home}/sources.list"; sourceparts "{home}/empty"; }};
"#
        );
        Ok(fs::write(state.join("apt.conf"), settings)?)
    }
}

fn apt_command(program: &str, state: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("APT_CONFIG", state.join("apt.conf"));
    // Given as options because files in apt.conf.d, such as those of container images, override
    // APT_CONFIG.
    command
        .words("-o Dir::Cache::pkgcache=pkgcache.bin -o Dir::Cache::srcpkgcache=srcpkgcache.bin");
    command
}

/// The mirror that a variable names, else the one that this machine's apt uses.
fn mirror(suite: &str) -> Result<String> {
    let (variable, label) = if suite.ends_with("-security") {
        ("DEBIAN_SECURITY_MIRROR", "Label: Debian-Security")
    } else {
        ("DEBIAN_MIRROR", "Label: Debian")
    };
    if let Ok(mirror) = std::env::var(variable) {
        return Ok(mirror);
    }
    let mut apt = Command::new("apt-get");
    let targets = apt
        .args([
            "indextargets",
            "--format",
            "$(REPO_URI)",
            "Origin: Debian",
            label,
        ])
        .ok()?;
    let first = targets.stdout.lines().next().map(String::from);
    first.with_context(|| {
        format!("apt knows no mirror for {suite}: run `apt-get update`, or set {variable}")
    })
}
