//! The ways in which ferf reaches a machine.

use std::path::Path;

use xtask::{Flavour, Guest, Result, Run, Scratch, dist, programs, workspace};

#[test]
fn the_deb_installs_with_its_manual_and_completions() -> Result {
    let built = Scratch::new()?;
    check_deb(&dist::pack(&programs::ferf()?, built.root())?.deb)
}

fn check_deb(deb: &Path) -> Result {
    let machine = Scratch::new()?;
    machine.write("var/lib/dpkg/status", "")?;
    let mut dpkg = machine.command("dpkg");
    dpkg.words("--force-not-root --force-bad-path --log=dpkg.log --root")
        .arg(machine.root());
    dpkg.arg("--install").arg(deb).ok()?;

    let ferf = machine.path("usr/bin/ferf");
    machine
        .command(&ferf)
        .words("profile --demo")
        .ok()?
        .prints("Overhead")?
        .prints("[.] ")?;
    for (page, flag) in [
        ("ferf", "version"),
        ("ferf-record", "call-graph"),
        ("ferf-report", "kallsyms"),
    ] {
        let mut man = machine.command("man");
        let shown = man
            .words("--warnings --no-hyphenation --manpath usr/share/man")
            .arg(page)
            .ok()?;
        assert_eq!(shown.prints(&format!("--{flag}"))?.stderr, "");
    }
    let complete = ". usr/share/bash-completion/completions/ferf
                    COMP_WORDS=(ferf report --kalls); COMP_CWORD=2
                    _ferf ferf --kalls report; echo \"${COMPREPLY[@]}\"";
    assert_eq!(
        machine.command("bash").args(["-c", complete]).ok()?.stdout,
        "--kallsyms\n"
    );
    assert!(
        machine
            .text("usr/share/zsh/vendor-completions/_ferf")?
            .starts_with("#compdef ferf")
    );
    assert!(
        machine
            .text("usr/share/fish/vendor_completions.d/ferf.fish")?
            .contains("-l kallsyms")
    );
    check_service(&machine)
}

/// The unit is there and not enabled, and ferf takes its flags.
fn check_service(machine: &Scratch) -> Result {
    let mentions = machine.sh("find . -name ferf.service -o -name '*.postinst'")?;
    assert_eq!(mentions.stdout, "./usr/lib/systemd/system/ferf.service\n");

    let unit = machine.text(mentions.stdout.trim())?;
    let mut shell = machine.command("sh");
    for line in unit.lines() {
        if let Some(setting) = line.strip_prefix("Environment=")
            && let Some((name, value)) = setting.trim_matches('"').split_once('=')
        {
            shell.env(name, value);
        } else if let Some(command) = line.strip_prefix("ExecStart=") {
            shell.args(["-c", &format!("usr/bin/{command} --dry-run -v")]);
        }
    }
    shell.env_remove("HOME").ok()?.says("CGROUP").map(drop)
}

#[test]
#[ignore = "makes an optimized build"]
fn the_released_program_needs_no_library() -> Result {
    let packages = dist::build()?;
    check_deb(&packages.deb)?;
    let boot = Guest::new(Flavour::X86_64)
        .file(&packages.tarball, "/tmp/ferf.tar.gz")
        .boot(
            "tar -xzf /tmp/ferf.tar.gz -C /usr --strip-components=1
         step libraries find / -xdev -name '*.so*'
         step demo ferf profile --demo",
        )?;
    assert_eq!(boot.step("libraries")?.ok()?.stdout, "");
    let demo = boot.step("demo")?.ok()?.prints("[k] ")?.prints("[.] ")?;
    assert!(!demo.stderr.contains("bundled"), "{demo}");
    Ok(())
}

#[test]
#[ignore = "builds ferf once more"]
fn cargo_installs_the_last_commit() -> Result {
    let machine = Scratch::new()?;
    let mut cargo = programs::cargo();
    cargo
        .words("install --locked --git")
        .arg(format!("file://{}", workspace().display()));
    cargo
        .arg("ferf")
        .arg("--root")
        .arg(machine.root())
        .current_dir(machine.root())
        .ok()?;
    machine
        .command(machine.path("bin/ferf"))
        .words("profile --demo")
        .ok()?
        .prints("Overhead")?;
    Ok(())
}
