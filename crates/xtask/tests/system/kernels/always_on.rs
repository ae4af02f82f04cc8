//! A night of continuous recording, through module reloads, a storm of short processes, a kill and
//! a reboot. The guest's clock is set before each step, so each has a time of its own.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::Value;
use xtask::{Flavour, Ran, Result, Scratch};

use super::{Boots, Checks, NAMES, Tally};

const SHORT: &str = "#include <time.h>
__attribute__((noipa)) void briefly(void) { for (volatile int i = 0; i < 100000; i++); }
int main(void) { while (clock() < CLOCKS_PER_SEC / 100) briefly(); }";

const COMMON: &str = r#"
# Until this is first written to, new cgroups lack even the implicit controller of perf events.
echo +pids > /sys/fs/cgroup/cgroup.subtree_control
mkfifo /tmp/ctl /tmp/ack
exec 5<> /tmp/ctl 6<> /tmp/ack
ask() { echo $1 >&5; dd bs=5 count=1 <&6 > /dev/null 2>&1; }
set_clock() { date -u -s "2030-01-02 $1:00" > /dev/null; }
at() { set_clock $1; ask snapshot; }
start() {
    ferf record -a -e cpu-clock:I -F 299 --call-graph auto --switch-output=1h --parquet \
        --control fifo:/tmp/ctl,/tmp/ack --label boot=$1 -o night/ 2> $1.log &
    recorder=$!
    ask ping
}
program within 'group=/sys/fs/cgroup/$1; shift
    mkdir -p $group; echo $$ > $group/cgroup.procs; exec "$@"'
brd_at() { grep ^brd /proc/modules | cut -d' ' -f6; }
"#;

const FIRST_BOOT: &str = r#"
set_clock 03:00; modprobe brd; first=$(brd_at); start first

at 03:10
within system.slice/db.service work one /dev/ram0
cat /proc/kallsyms > truth; rmmod brd

at 03:20
zram; modprobe brd
[ $(brd_at) != $first ] || { rmmod brd; modprobe dummy; modprobe brd; }
work two /dev/ram0 /dev/zram0
cat /proc/kallsyms > two.truth
container=docker/$(printf %064d 7)
within $container sh -c 'for i in $(seq 40); do short & short; wait; done'
rmdir /sys/fs/cgroup/$container

at 03:30
work killed /dev/ram0
work last
until ferf script -G -F comm -i night/*-open.data 2> /dev/null | grep -q last; do sleep 1; done
kill -9 $recorder
"#;

const SECOND_BOOT: &str = r#"
set_clock 04:00; modprobe dummy; modprobe loop; modprobe brd
cat /proc/kallsyms > second.truth
rm /usr/bin/work /usr/bin/short
# The way between the boots has lost the times at which these were used.
find night/.debug -type f -exec touch -a {} +
start second
cp /tmp/work /usr/bin/work
work three /dev/ram0
kill $recorder; wait $recorder || echo $? > second.status

# The sleeper is older than the recording, and never runs during it.
within system.slice/idle.service sleep 1000 &
until [ "$(cat /proc/$!/wchan)" = hrtimer_nanosleep ]; do sleep 0.1; done
step flight ferf record -a --wall -F 99 --overwrite=1h -o flight/ \
    --switch-output-event syscalls:sys_enter_sync -- \
    sh -c 'sleep 1; sync; until ls flight/*Z.data; do sleep 1; done'
kill $!
"#;

/// The samples of each row, by its cells with single spaces between them.
fn rows(boots: &Boots, keys: &str, flags: &str) -> Result<BTreeMap<String, u64>> {
    let line = format!("report -i night --stdio -q -g none --no-children -F sample,{keys} {flags}");
    let mut rows = BTreeMap::new();
    for row in boots.second.ferf(&line)?.stdout.lines() {
        if let [count, cells @ ..] = &row.split_whitespace().collect::<Vec<_>>()[..] {
            rows.insert(cells.join(" "), count.parse()?);
        }
    }
    Ok(rows)
}

fn has_rows(rows: &BTreeMap<String, u64>, wanted: &[&str]) -> Result {
    for row in wanted {
        ensure!(rows.contains_key(*row), "no {row:?} in {rows:#?}");
    }
    Ok(())
}

/// The ten minutes from a time such as `03:10` on.
fn from(time: &str) -> String {
    let tens = &time[..4];
    format!("--since 2030-01-02T{time}Z --until 2030-01-02T{tens}9:59Z")
}

pub fn check(flavour: Flavour) -> Result {
    let scratch = Scratch::new()?;
    let short = scratch.compile("short", SHORT, "-O1 -static")?;
    let work = scratch.compile("work", include_str!("work.c"), "-O2 -static")?;
    let boots = Boots::new(
        flavour,
        |guest| guest.program(&short).file(&work, "/tmp/work"),
        &[COMMON, FIRST_BOOT].concat(),
        &[COMMON, SECOND_BOOT].concat(),
    )?;
    // From here on, only the files themselves have names.
    std::fs::remove_dir_all(boots.second.path("night/.debug"))?;

    let mut checks = Checks::default();
    kernel_names(&boots, &mut checks)?;
    looking_back(&boots, &mut checks);
    checks.run("a tracepoint asks for a dump of waits", || flight(&boots));
    checks.finish()
}

fn kernel_names(boots: &Boots, checks: &mut Checks) -> Result {
    let each_file = format!("for file in night/*.data; do $FERF {NAMES} -i $file; done");
    let script: Ran = boots.second.sh(&each_file)?;
    for (comm, truth, owners) in [
        ("one", "truth", &["", "brd"][..]),
        ("two", "two.truth", &["", "brd", "zram"]),
        ("killed", "two.truth", &["", "brd"]),
        ("three", "second.truth", &["", "brd"]),
    ] {
        checks.run(&format!("every kernel frame of `{comm}`"), || {
            Tally::of(script.clone(), &boots.truth(truth)?, Some(comm))?
                .names_all(owners)?
                .names_user_code()
        });
    }
    checks.run("brd has moved", || {
        let place = |truth| boots.truth(truth)?.address_of("brd_submit_bio");
        ensure!(place("truth")? != place("two.truth")?);
        Ok(())
    });
    Ok(())
}

fn looking_back(boots: &Boots, checks: &mut Checks) {
    let steps = [
        ("03:10", "one"),
        ("03:20", "two"),
        ("03:30", "killed"),
        ("04:00", "three"),
    ];
    for (time, comm) in steps {
        checks.run(&format!("{time} has `{comm}` alone, named"), || {
            let flags = format!("-c one,two,killed,three {}", from(time));
            let rows = rows(boots, "comm,sym", &flags)?;
            has_rows(&rows, &[&format!("{comm} [.] in_user_space")])?;
            let is_right = |row: &String| row.starts_with(comm) && !row.contains("[k] 0x");
            ensure!(rows.keys().all(is_right), "{rows:#?}");
            Ok(())
        });
    }
    checks.run("cgroups and labels", || {
        let rows = rows(boots, "comm,unit,container,label", "")?;
        let wanted = [
            "one db.service [none] boot=first",
            "short [none] 000000000000 boot=first",
            "three [none] [none] boot=second",
        ];
        let is_unknown = |row: &String| row.contains("[unknown]");
        ensure!(!rows.keys().any(is_unknown), "{rows:#?}");
        has_rows(&rows, &wanted)
    });
    checks.run("the short processes have names", || {
        let rows = rows(boots, "sym", "-c short")?;
        has_rows(&rows, &["[.] briefly"])?;
        ensure!(!rows.keys().any(|row| row.contains("] 0x")), "{rows:#?}");
        Ok(())
    });
    checks.run("the next recorder completes the killed one's file", || {
        let log = boots.second.text("second.log")?;
        ensure!(log.contains("whose recorder was killed"), "{log}");
        ensure!(boots.second.text("second.status")? == "143\n");
        let left = boots.second.sh("ls -A night")?;
        ensure!(!left.stdout.contains("open"), "{left}");
        let tables = "ls night/parquet/date=2030-01-02/host=*/20300102T033*.parquet";
        boots.second.sh(tables)
    });
}

fn flight(boots: &Boots) -> Result {
    boots.step("flight")?.ok()?;
    let first_dump = "$FERF export --format json -i $(ls flight/*.data | head -n 1)";
    let dump = boots.second.sh(first_dump)?.prints("sys_enter_sync")?;
    let mut slept = 0;
    for line in dump.stdout.lines() {
        let row: Value = serde_json::from_str(line)?;
        if row["unit"] == "idle.service" {
            ensure!(
                row["comm"] == "sleep" && row["state"] == "sleeping",
                "{row}"
            );
            slept += row["period"].as_u64().unwrap_or(0);
        }
    }
    ensure!(slept >= 1_000_000_000, "the sleeper has {slept} ns");
    Ok(())
}
