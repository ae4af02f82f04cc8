//! Kernel names on real kernels, with ferf inside the guest and that boot's own kallsyms as the
//! truth.

mod always_on;
mod limits;
mod reboot;
mod truth;

use anyhow::{bail, ensure};
use xtask::{Boot, Flavour, Guest, Ran, Result, Scratch};

use reboot::Extent;
use truth::{Kallsyms, Tally};

/// The command whose output [`Tally`] reads.
const NAMES: &str = "script -F comm,ip,sym";

const PRELUDE: &str = r#"
CODE='annotate --stdio -d [kernel.kallsyms] --percent-limit 1'
mount -t bpf bpf /sys/fs/bpf
sysctl -qw kernel.kptr_restrict=0 net.core.bpf_jit_enable=1 net.core.bpf_jit_kallsyms=1
program() { printf '#!/bin/sh -e\n%s\n' "$2" > /usr/bin/$1; chmod +x /usr/bin/$1; }
program zram 'modprobe lz4; modprobe zram; cd /sys/block/zram0
    echo lz4 > comp_algorithm; echo 16M > disksize'
# Runs a command with an empty build-id cache.
program homeless 'rm -rf /tmp/home; mkdir /tmp/home; HOME=/tmp/home exec "$@"'
"#;

/// Two boots of one machine. The second's script writes `second.truth`, and its folder has the
/// files of both.
struct Boots {
    second: Boot,
}

impl Boots {
    fn new(
        flavour: Flavour,
        equip: impl Fn(Guest) -> Guest,
        first: &str,
        second: &str,
    ) -> Result<Boots> {
        let scratch = Scratch::new()?;
        let compiler = if flavour.suite.arch == "arm64" {
            "aarch64-linux-gnu-gcc"
        } else {
            "gcc"
        };
        let flags = "-O1 -static -fno-omit-frame-pointer";
        let work = scratch.compile_with(compiler, "work", include_str!("kernels/work.c"), flags)?;
        let guest = equip(
            Guest::new(flavour)
                .ferf()
                .program(work)
                .modules(&["brd", "dummy", "loop", "lz4", "zram"]),
        );
        let script = |body| format!("NAMES='{NAMES}'{PRELUDE}{body}");
        let first = guest.boot(&script(first))?;
        let before = Kallsyms::parse(&first.text("truth")?)?.address_of("_stext")?;
        // One reboot in some hundreds draws the same offset, and would prove nothing.
        for _ in 0..3 {
            let boots = Boots {
                second: guest.reboot(&first, &script(second))?,
            };
            if boots.truth("second.truth")?.address_of("_stext")? != before {
                return Ok(boots);
            }
        }
        bail!("the kernel does not move")
    }

    fn step(&self, name: &str) -> Result<Ran> {
        self.second.step(name)
    }

    fn truth(&self, file: &str) -> Result<Kallsyms> {
        Kallsyms::parse(&self.second.text(file)?)
    }
}

/// Boots are too slow to have one for each check, so a failed check must not hide the next.
#[derive(Default)]
struct Checks {
    failures: Vec<String>,
}

impl Checks {
    fn run<T>(&mut self, what: &str, check: impl FnOnce() -> Result<T>) {
        if let Err(error) = check() {
            self.failures.push(format!("* {what}: {error:#}"));
        }
    }

    fn finish(self) -> Result {
        ensure!(
            self.failures.is_empty(),
            "{} checks failed\n{}",
            self.failures.len(),
            self.failures.join("\n")
        );
        Ok(())
    }
}

#[test]
fn names_on_linux_6_1() -> Result {
    reboot::check(Flavour::X86_64, Extent::Full)
}

#[test]
#[ignore = "two more boots"]
fn names_on_the_newest_linux() -> Result {
    reboot::check(Flavour::X86_64_NEWEST, Extent::Short)
}

#[test]
fn names_on_arm64() -> Result {
    reboot::check(Flavour::ARM64, Extent::Short)
}

#[test]
fn a_night_of_recording_on_linux_6_1() -> Result {
    always_on::check(Flavour::X86_64)
}

#[test]
fn limits_on_linux_6_1() -> Result {
    limits::check(Flavour::X86_64)
}

#[test]
#[ignore = "more kernels to download and boot"]
fn more_kernels() -> Result {
    use Flavour as F;
    let mut checks = Checks::default();
    for flavour in [
        F::X86_64_5_10,
        F::X86_64_6_12,
        F::X86_64_NEWEST,
        F::ARM64,
        F::ARM64_6_12,
    ] {
        checks.run(flavour.name, || reboot::check(flavour, Extent::Full));
    }
    checks.run("limits on the newest Linux", || {
        limits::check(Flavour::X86_64_NEWEST)
    });
    checks.finish()
}
