//! perf's own shell tests, with ferf linked as `perf`. They come from Debian's package, and stay outside the project.

use xtask::{Flavour, Guest, Result, programs};

/// docs/perf.md says why the others do not pass.
const PASSING: [&str; 19] = [
    "annotate",
    "buildid",
    "data_file_offset_diagnostics",
    "data_validation",
    "diff",
    "evlist",
    "header",
    "inject-callchain",
    "kallsyms",
    "list",
    "perf-report-hierarchy",
    "pipe_test",
    "record+zstd_comp_decomp",
    "record_sideband",
    "stat+csv_summary",
    "stat+event_uniquifying",
    "test_dwarf_unwind_multithreaded",
    "test_uprobe_from_different_cu",
    "top",
];

/// The scripts want bash, GNU's tools, gcc and Python, so they run on this machine's files.
const RUN: &str = r#"
ip link set lo up
for folder in proc sys dev; do mount -o rbind /$folder /host/$folder; done
mount -t tmpfs tmpfs /host/run
mkdir /host/run/bin /host/run/home /host/run/suite
mount -o bind "/host$SUITE" /host/run/suite
mount -t tmpfs tmpfs /host/tmp
cp /usr/bin/ferf /host/run/bin
ln -s ferf /host/run/bin/perf
for name in $NAMES; do
    step $name chroot /host /usr/bin/env -C /tmp HOME=/run/home PATH=/run/bin:/usr/bin:/usr/sbin \
        timeout 900 bash /run/suite/$name.sh
done
"#;

#[test]
#[ignore = "takes minutes under emulation"]
fn the_scripts_pass() -> Result {
    let suite = programs::newest_perf_root()?.join("usr/lib/perf-core/tests/shell");
    let chosen = std::env::var("PERF_SCRIPTS").unwrap_or(PASSING.join(" "));
    let guest = Guest::new(Flavour::X86_64_NEWEST_FULL).ferf().host_files().memory(4096).time_limit(3600);
    let boot = guest.boot(&format!("SUITE='{}' NAMES='{chosen}'{RUN}", suite.display()))?;
    let mut failures = Vec::new();
    for name in chosen.split_whitespace() {
        let ran = boot.step(name)?;
        println!("{name}: {}", ["passed", "failed", "skipped"].get(ran.status as usize).unwrap_or(&"failed"));
        failures.extend((ran.status != 0).then(|| ran.to_string()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
