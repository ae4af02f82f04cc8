//! The attribute that ferf makes of an event, against `perf record -vv` on a made-up sysfs.

use std::collections::BTreeSet;

use anyhow::ensure;
use xtask::{Result, Run, Scratch, programs};

const SYSFS: [(&str, &str); 10] = [
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/slow_reads", "event=0xcd,umask=0x1,ldlat=3"),
    ("other/type", "77"),
    ("other/format/low", "config2:0-3"),
    ("other/format/high", "config:60-63"),
    ("other/events/both", "low=5,high=9"),
];

/// The lines of the first attribute, without those in which ferf differs on purpose.
fn first_attribute(log: &str) -> BTreeSet<String> {
    let lines = log
        .lines()
        .skip_while(|line| !line.starts_with("perf_event_attr:"))
        .skip(1);
    let lines = lines
        .take_while(|line| line.starts_with("  "))
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    // `disabled` is set as the event is opened.
    lines
        .filter(|words| !["size", "build_id", "disabled"].contains(&words[0]))
        .map(|words| words.join(" "))
        .collect()
}

#[test]
fn attributes_are_perfs() -> Result {
    let scratch = Scratch::new()?;
    for (path, text) in SYSFS {
        scratch.write(
            &format!("sys/bus/event_source/devices/{path}"),
            format!("{text}\n"),
        )?;
    }
    scratch.write("sys/devices/system/cpu/online", "0\n")?;

    let events = "cycles instructions:u cache-references:k cache-misses:h branches:pp \
                  branch-misses:G bus-cycles:uH idle-cycles-frontend:D stalled-cycles-backend:I \
                  ref-cycles:ukp L1-dcache-load-misses l1i-prefetch LLC-stores dTLB-store-miss \
                  iTLB-loads branch-load-misses node-prefetch-misses r1a8:u cs cpu-clock:e \
                  slow_reads:uP cpu/event=0x1c2,umask=3,inv/k cpu/slow_reads,ldlat=31,period=7/ \
                  cpu/config=5,config1=6,freq=9/ other/both/ cycles/call-graph=fp,max-stack=9/ \
                  mem:0x1000/2:w mem:0x1000:x";
    let flags = [
        "-F 99",
        "-c 5000",
        "-c 5000 -P",
        "-g --user-callchains",
        "--call-graph fp,32 --kernel-callchains",
        "--call-graph lbr",
        "-b",
        "-j any_call,ind_jmp,u,save_type",
        "-d -W --sample-cpu --phys-data",
        "-k raw --switch-events --sample-cpu -i",
        "--all-user -R",
        "--all-kernel -s",
        "-Iax,r15 --user-regs=ip",
    ];
    let events = events.split_whitespace().map(|event| format!("-e {event}"));
    let mut differences = Vec::new();
    for words in events.chain(flags.map(|flags| format!("-e cycles {flags}"))) {
        let attribute = |program, more: &str| -> Result<_> {
            let mut command = scratch.command(program);
            command.env("SYSFS_PATH", scratch.path("sys"));
            Ok(first_attribute(
                &command
                    .words(&format!(
                        "record -vv -o out -B --no-bpf-event {words} {more} true"
                    ))
                    .run()?
                    .stderr,
            ))
        };
        let ferf = attribute(programs::ferf()?, "--dry-run")?;
        let perf = attribute(programs::perf()?, "")?;
        if perf.is_empty() || ferf != perf {
            differences.push(format!(
                "{words}: ferf {:?}, perf {:?}",
                &ferf - &perf,
                &perf - &ferf
            ));
        }
    }
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}
