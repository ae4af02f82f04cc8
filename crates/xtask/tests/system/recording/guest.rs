//! Whole CPUs, users, cgroups and limits, which need a machine of their own.

use std::collections::BTreeSet;

use anyhow::ensure;
use xtask::{Boot, Flavour, Guest, Result, Run};

use super::{ensure_same_shape, ensure_touches, workshop};

const SCRIPT: &str = r#"
R='ferf record -e faults -c 1 -N'
echo +pids > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/a /sys/fs/cgroup/b
cat > /tmp/both <<'END'
sh -c 'echo $$ > /sys/fs/cgroup/a/cgroup.procs; exec taskset 1 work touch 300 getppid 30'
sh -c 'echo $$ > /sys/fs/cgroup/b/cgroup.procs; exec taskset 2 work touch 500 getppid 50'
END
step all $R -a -o all.data sh /tmp/both
step cpu $R -C 1 -o cpu.data sh /tmp/both
step cgroup $R -a -G a -o cgroup.data sh /tmp/both
step tracepoint ferf record -N -e 'syscalls:sys_e*_getppid' --filter 'comm == "work"' \
    -o tracepoint.data work getppid 25
step bad-filter ferf record -e sched:sched_switch --filter 'nonsense > 1' -o none.data true

as_user work forever users &
work forever roots &
roots=$!
until [ "$(cat /proc/[0-9]*/comm 2> /dev/null | grep -c 'users\|roots')" = 2 ]; do
    sleep 0.1
done
step user $R -u user -o user.data sleep 0.5
step foreign as_user ferf record -p $roots -o /tmp/foreign.data true
step per-thread ferf stat -a --per-thread -x, -e faults sleep 0.5
kill $(pidof work)

CALLS='-x, -e syscalls:sys_enter_getppid --filter comm=="work"'
step by-cpu ferf stat -a -A $CALLS sh /tmp/both
step by-core ferf stat -a --per-core $CALLS sh /tmp/both
step by-cgroup ferf stat $CALLS --for-each-cgroup a,b sh /tmp/both
step on-cpu ferf stat -C 1 $CALLS sh /tmp/both

sysctl -qw kernel.perf_event_paranoid=2 kernel.perf_event_mlock_kb=36
step locked as_user sh -c "ulimit -l 0; $R -g -o locked.data work touch 200"
step user-stat as_user ferf stat -e faults true
step user-kernel as_user ferf record -e cpu-clock:k -o /tmp/none.data true
sysctl -qw kernel.perf_event_max_sample_rate=500
step rate ferf record -B -F 1000 -o /dev/null true
step strict ferf record -F 1000 --strict-freq -o /dev/null true
sysctl -qw kernel.perf_event_paranoid=3
step demo as_user ferf profile --demo

mkdir /tmp/small; mount -t tmpfs -o size=64k none /tmp/small
# On one CPU, so that the maps come before the samples that fill the disk.
step full taskset 1 $R -o /tmp/small/full.data work touch 4000 sleep 600000
cp /tmp/small/full.data .
"#;

const LAYOUTS: [&str; 7] = [
    "-a -A -e cpu-clock,cs",
    "-a --per-core -e cpu-clock,cs",
    "-a --per-socket -x, -e cs",
    "-a -A -j -e cs",
    "-a --per-die -I 600000 -e cs",
    "-C 0 --per-node -x, -e cs",
    "-a -e cpu-clock -G /",
];

fn boot(flavour: Flavour, more: &str) -> Result<Boot> {
    let scratch = workshop()?;
    let boot = Guest::new(flavour)
        .ferf()
        .perf()
        .cpus(2)
        .program(scratch.path("work"))
        .boot(&format!("{more}{SCRIPT}"))?;
    // With the binary where the guest had it, perf can name the samples too.
    boot.command("install")
        .arg("-D")
        .arg(scratch.path("work"))
        .arg("root/usr/bin/work")
        .status()?;
    Ok(boot)
}

fn check(boot: &Boot) -> Result {
    check_targets(boot)?;
    check_limits(boot)
}

fn check_targets(boot: &Boot) -> Result {
    for (name, expected) in [("all", 800), ("cpu", 500), ("cgroup", 300), ("locked", 200)] {
        boot.step(name)?.ok()?;
        ensure_touches(
            boot.ferf(&format!("script -f -G -F ip,sym -i {name}.data"))?,
            expected,
        )?;
        ensure_touches(
            boot.perf(&format!(
                "script -f -G -F ip,sym -i {name}.data --symfs root"
            ))?,
            expected,
        )?;
    }
    boot.step("tracepoint")?.ok()?;
    let calls = boot.perf("script -f -i tracepoint.data")?.stdout;
    ensure!(
        ["enter", "exit"].map(|side| calls.matches(&format!("sys_{side}_getppid")).count())
            == [25, 25],
        "{calls}"
    );
    boot.step("bad-filter")?
        .exits(1)?
        .says("nonsense > 1")?
        .says("prev_pid")?;

    boot.step("user")?.ok()?;
    let script = boot.ferf("script -f -F comm,ip,sym -i user.data")?.stdout;
    let seen: BTreeSet<_> = script
        .lines()
        .filter(|line| line.ends_with("touch"))
        .flat_map(|line| line.split_whitespace().next())
        .collect();
    ensure!(seen == ["users"].into(), "{seen:?}");
    boot.step("foreign")?.exits(1)?.says("belongs to user 0")?;
    boot.step("per-thread")?
        .ok()?
        .says("users-")?
        .says("roots-")?;

    boot.step("by-cpu")?
        .ok()?
        .says("CPU0,30,")?
        .says("CPU1,50,")?;
    boot.step("by-core")?.ok()?.says(",1,30,")?.says(",1,50,")?;
    boot.step("by-cgroup")?
        .ok()?
        .says("30,,syscalls:sys_enter_getppid,a,")?
        .says("50,,syscalls:sys_enter_getppid,b,")?;
    ensure!(boot.step("on-cpu")?.ok()?.stderr.starts_with("50,"));
    Ok(())
}

fn check_limits(boot: &Boot) -> Result {
    boot.step("locked")?
        .says("perf_event_mlock_kb is 36")?
        .says("kernel call chains are left out")?;
    boot.step("user-stat")?
        .ok()?
        .says("faults:u")?
        .says("perf_event_paranoid is 2")?;
    boot.step("user-kernel")?
        .exits(1)?
        .says("perf_event_paranoid is 2")?
        .says("perf_event_paranoid=1")?;
    boot.step("rate")?.ok()?.says("500 Hz is used")?;
    boot.step("strict")?
        .exits(1)?
        .says("perf_event_max_sample_rate, which is 500")?;
    boot.step("demo")?
        .ok()?
        .says("perf_event_paranoid is 3")?
        .says("sampling with ptrace")?
        .prints("count_primes")?;

    boot.step("full")?.exits(1)?.says("No space left")?;
    let mut script = boot.command(xtask::programs::ferf()?);
    script
        .words("script -f -F ip,sym --symfs root -i full.data")
        .run()?
        .exits(3)?
        .prints(" touch")?;
    Ok(())
}

#[test]
fn targets_and_limits_on_linux_6_1() -> Result {
    let mut steps = String::new();
    for (index, flags) in LAYOUTS.iter().enumerate() {
        steps += &format!("step ferf-{index} ferf stat {flags} sleep 0.1\n");
        steps += &format!("step perf-{index} perf stat {flags} sleep 0.1\n");
    }
    let boot = boot(Flavour::X86_64, &steps)?;
    for index in 0..LAYOUTS.len() {
        ensure_same_shape(
            &boot.step(&format!("ferf-{index}"))?,
            &boot.step(&format!("perf-{index}"))?,
        )?;
    }
    check(&boot)
}

/// It has neither build ids in maps nor a count of lost records.
#[test]
#[ignore = "another kernel to download and boot"]
fn targets_and_limits_on_linux_5_10() -> Result {
    check(&boot(Flavour::X86_64_5_10, "")?)
}
