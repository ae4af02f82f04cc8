//! perf's own shell tests, with ferf linked as `perf`. They come from Debian's package, and stay
//! outside the project.

use std::path::PathBuf;
use std::process::Command;

use testkit::Machine;
use xtask::debian::Dependencies;
use xtask::{Boot, Flavour, Guest, Result, Run, cache, programs};

/// docs/perf.md says why the others do not pass.
const PASSING: &str = "
    annotate buildid data_file_offset_diagnostics data_validation diff evlist header
    inject-callchain jitdump-python kallsyms list perf-report-hierarchy pipe_test record
    record+probe_libc_inet_pton record+zstd_comp_decomp record_sideband sched stat+csv_output
    stat+csv_summary stat+event_uniquifying stat+json_output stat+shadow_stat stat_all_pmu
    test_dwarf_unwind_multithreaded test_perf_data_converter_json test_uprobe_from_different_cu top
    trace_exit_race trace_record_replay trace_summary";
/// These need a processor's counters.
const PASSING_SIMULATED: &str = "record_weak_term stat_all_metricgroups test_event_open_fallback";
const PASSING_WITH_SOURCE: &str = "probe_vfs_getname record+script_probe_vfs_getname";

/// The scripts want bash, GNU's tools, gcc and Python, so they run on this machine's files.
const RUN: &str = r#"
ip link set lo up
for folder in proc sys dev; do mount -o rbind /$folder /host/$folder; done
mount -t tmpfs tmpfs /host/run
mkdir /host/run/bin /host/run/home /host/run/suite
mount -o bind "/host$SUITE" /host/run/suite
cp -a "/host$MACHINE" /host/run/machine
mount -t tmpfs tmpfs /host/tmp
cp /usr/bin/ferf /host/run/bin
ln -s ferf /host/run/bin/perf
for name in $NAMES; do
    case " $SIMULATED " in
        *" $name "*) machine="FERF_MACHINE=/run/machine PERF_CPUID=$(cat /host/run/machine/cpuid)" ;;
        *) machine= ;;
    esac
    step $name chroot /host /usr/bin/env -C /tmp HOME=/run/home PYTHON=$PYTHON $machine \
        PATH=/run/bin:/usr/bin:/usr/sbin timeout 900 bash /run/suite/$name.sh
done
"#;

const RUN_WITH_SOURCE: &str = r#"
ln -s ferf /usr/bin/perf
for name in $NAMES; do
    step $name sh -c 'mktemp() { /gnu/mktemp "$@"; }; cd /source; . "$0"' /suite/$name.sh
done
"#;

fn suite() -> Result<PathBuf> {
    Ok(programs::newest_perf_root()?.join("usr/lib/perf-core/tests/shell"))
}

fn check(boot: &Boot, names: &str) -> Result {
    let mut failures = Vec::new();
    for name in names.split_whitespace() {
        let ran = boot.step(name)?;
        let outcome = match ran.status {
            0 => "passed",
            2 => "skipped",
            _ => "failed",
        };
        println!("{name}: {outcome}");
        if ran.status != 0 {
            failures.push(ran.to_string());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn the_scripts_pass() -> Result {
    let suite = suite()?;
    let python = programs::conda(&["python=3.13"])?.join("python3");
    let chosen = std::env::var("PERF_SCRIPTS").unwrap_or(format!("{PASSING} {PASSING_SIMULATED}"));
    let machine = Machine::named("sapphire-rapids");
    let guest = Guest::new(Flavour::X86_64_NEWEST_FULL)
        .ferf()
        .host_files()
        .memory(4096)
        .time_limit(3600);
    let variables = format!(
        "SUITE='{}' PYTHON='{}' NAMES='{chosen}' MACHINE='{}' SIMULATED='{PASSING_SIMULATED}'",
        suite.display(),
        python.display(),
        machine.root().display()
    );
    check(&guest.boot(&format!("{variables}{RUN}"))?, &chosen)
}

#[test]
fn the_scripts_that_probe_a_line_pass() -> Result {
    let flavour = Flavour::X86_64;
    let suite = suite()?;
    let source = cache::once("namei-6.1", |folder| {
        flavour.suite.download(&["linux-source-6.1"], Dependencies::Without, |package| {
            let line = r#"dpkg-deb --fsys-tarfile "$0" | tar -xO ./usr/src/linux-source-6.1.tar.xz |
                          tar -xJO --occurrence linux-source-6.1/fs/namei.c > namei.c"#;
            Command::new("sh").args(["-c", line]).arg(package).current_dir(folder).ok().map(drop)
        })
    })?;
    let mut guest = Guest::new(flavour)
        .ferf()
        .memory(4096)
        .file(flavour.kernel()?.debug_vmlinux()?, "/boot/vmlinux");
    for name in PASSING_WITH_SOURCE
        .split(' ')
        .chain(["lib/probe", "lib/probe_vfs_getname"])
    {
        guest = guest.file(
            suite.join(format!("{name}.sh")),
            format!("/suite/{name}.sh"),
        );
    }
    // That of busybox refuses their templates.
    let guest = guest
        .program("/usr/bin/mktemp")
        .file("/usr/bin/mktemp", "/gnu/mktemp")
        .file(
            source.join("namei.c"),
            "/source/debian/build/build_amd64_none_cloud-amd64/fs/namei.c",
        );
    check(
        &guest.boot(&format!("NAMES='{PASSING_WITH_SOURCE}'{RUN_WITH_SOURCE}"))?,
        PASSING_WITH_SOURCE,
    )
}
