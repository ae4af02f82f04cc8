//! `record` and `stat` against perf and samply, here and in guests.

mod encodings;
mod guest;

use anyhow::ensure;
use xtask::{Ran, Result, Run, Scratch, programs};

fn workshop() -> Result<Scratch> {
    let scratch = Scratch::new()?;
    scratch.compile(
        "work",
        include_str!("../../../ferf/tests/recording/work.c"),
        "-O1 -fno-omit-frame-pointer -pthread",
    )?;
    scratch.command("mkfifo").words("ctl ack").ok()?;
    Ok(scratch)
}

/// Fails unless the output of `script -G -F ip,sym` has that many samples in `touch`.
fn ensure_touches(script: Ran, expected: usize) -> Result {
    let found = script
        .stdout
        .lines()
        .filter(|line| line.ends_with(" touch"))
        .count();
    ensure!(
        script.status == 0 && found == expected,
        "{found} samples in touch: {}\n{}",
        script.command,
        script.stderr
    );
    Ok(())
}

#[test]
fn both_perfs_read_every_form() -> Result {
    let scratch = workshop()?;
    for flags in [
        "-g -d -W -T --sample-cpu --switch-events --all-user",
        "-z -k mono --call-graph dwarf,512 -D 0-600000",
        "-B --per-thread -e {cs,cpu-clock}",
        "-N --no-buildid-mmap --user-callchains -g -R -I --all-cgroups",
    ] {
        // After two answers, `-D` has enabled the events.
        let record = format!("record -e faults/period=1/ --control fifo:ctl,ack {flags}");
        let work = "./work control ping control ping sleep 5 touch 700";
        scratch.ferf(&format!("{record} -o file {work}"))?;
        let piped = format!("\"$0\" {record} -o - {work} > pipe");
        scratch
            .command("sh")
            .args(["-c", &piped])
            .arg(programs::ferf()?)
            .ok()?;
        for perf in [programs::perf()?, programs::newest_perf()?] {
            for line in [
                "\"$0\" script -G -F event,ip,sym -i file",
                "cat pipe | \"$0\" script -G -F event,ip,sym -i -",
            ] {
                let mut script = scratch.command("sh").args(["-c", line]).arg(&perf).ok()?;
                ensure!(script.stderr.is_empty(), "{flags}: {}", script.stderr);
                script.stdout = script
                    .stdout
                    .lines()
                    .filter(|line| line.contains("faults"))
                    .collect::<Vec<_>>()
                    .join("\n");
                ensure_touches(script, 700)?;
            }
            scratch
                .command(&perf)
                .words("report -i file --stdio --header")
                .ok()?
                .prints("touch")?
                .prints("ferf-")?;
        }
    }
    Ok(())
}

#[test]
fn samply_imports_a_recording() -> Result {
    let scratch = workshop()?;
    let samply = programs::conda(&["samply"])?.join("samply");
    // samply 0.13 finds no samples in any compressed recording, perf's included.
    for flags in ["-g", "--call-graph dwarf,512", "--switch-events"] {
        scratch.ferf(&format!("record -e cpu-clock {flags} ./work spin 100"))?;
        let recorded = scratch.ferf("script -G -F tid")?.stdout.lines().count();
        scratch
            .command(&samply)
            .words("import perf.data --save-only -o profile.json")
            .ok()?;
        let profile: serde_json::Value = scratch.text("profile.json")?.parse()?;
        let all = |key: &str| profile[key].as_array().cloned().unwrap_or_default();
        let imported: u64 = all("threads")
            .iter()
            .filter_map(|thread| thread["samples"]["length"].as_u64())
            .sum();
        // With context switches, samply adds samples for the time off the CPU.
        ensure!(
            recorded > 100 && imported >= recorded as u64,
            "{flags}: {imported} of {recorded} samples"
        );
        ensure!(
            all("libs")
                .iter()
                .any(|library| library["name"] == "work" && library["codeId"].is_string()),
            "{flags}"
        );
    }
    Ok(())
}

#[test]
fn the_command_lines_of_other_tools() -> Result {
    let scratch = workshop()?;
    let has_counters = !scratch.ferf("list hw")?.stdout.is_empty();
    let rustc_perf = if has_counters {
        "cycles:u,instructions:u"
    } else {
        "cycles:u,task-clock:u"
    };
    for line in [
        "-F 997 --call-graph dwarf,64000 -g -o out",
        "-o out --call-graph dwarf,8192 --event cpu-clock,faults \
         --aio -z --sample-cpu --switch-events",
        &format!("--call-graph=dwarf --output=out --freq=299 --event={rustc_perf}"),
        "--no-buildid --no-buildid-cache -g --call-graph=dwarf,65528 -F99 -k1 -o out --",
    ] {
        scratch.ferf(&format!("record {line} ./work spin 100"))?;
        scratch.perf("evlist -v -i out")?.prints("STACK_USER")?;
        scratch
            .perf("script --no-inline -i out -F ip,sym")?
            .prints(" spin\n")?
            .prints(" main\n")?;
    }
    let codspeed = "record --quiet --timestamp -k CLOCK_MONOTONIC --user-callchains --freq=999 \
                    --switch-output --control=fifo:ctl,ack --delay=-1 -g --call-graph=fp \
                    --output=cod -- ./work control enable spin 50 \
                    control disable signal-parent 12 control ping control enable spin 50";
    ensure!(scratch.ferf(codspeed)?.stderr.is_empty());
    let files = scratch.command("sh").args(["-c", "ls cod*"]).ok()?.stdout;
    ensure!(
        files
            .lines()
            .map(str::len)
            .eq(["cod.YYYYMMDDhhmmssCC".len(); 2]),
        "{files}"
    );
    for file in files.lines() {
        scratch
            .perf(&format!("script -i {file} -F ip,sym"))?
            .prints(" spin\n")?;
    }
    Ok(())
}

fn is_number(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

/// The text with each number, and the spaces that align it, made alike.
fn shape(text: &str) -> String {
    let mut shape = String::new();
    for line in text.lines().filter(|line| !line.starts_with("# started")) {
        for piece in line.split_inclusive(|character| !is_number(character)) {
            let number = piece.trim_end_matches(|character| !is_number(character));
            if !number.is_empty() {
                shape.truncate(shape.trim_end_matches(' ').len());
                shape += &format!(
                    " <{}>",
                    number
                        .split_once('.')
                        .map_or(0, |(_, decimals)| decimals.len())
                );
            }
            shape += &piece[number.len()..];
        }
        shape.truncate(shape.trim_end_matches(' ').len());
        shape += "\n";
    }
    // A rate's unit follows its size; where there is no rate, perf's JSON has a stray "(null)".
    ["K/sec", "M/sec", "G/sec"]
        .iter()
        .fold(shape, |text, unit| text.replace(unit, "/sec"))
        .replace("(null)", "")
}

fn ensure_same_shape(ferf: &Ran, perf: &Ran) -> Result {
    ensure!(
        ferf.status == 0 && shape(&ferf.stderr) == shape(&perf.stderr),
        "{ferf}\n{perf}"
    );
    Ok(())
}

/// The figure that is near the workload's 10,000 faults.
fn faults(stat: Ran) -> Option<i64> {
    let words = stat
        .stderr
        .split(|character: char| !character.is_ascii_digit());
    words
        .filter_map(|word| word.parse().ok())
        .find(|number| (10_000..10_500).contains(number))
}

#[test]
fn stat_prints_and_counts_as_perf_does() -> Result {
    let scratch = workshop()?;
    let events = "-e task-clock,faults,{minor-faults,major-faults}:u,iTLB-load-misses/name=tlb/";
    for syntax in ["", "-x;", "-j"] {
        for flags in [events, "-e faults -I 600000", "-e faults -D -1"] {
            let line = format!("stat {syntax} {flags} ./work touch 7000 thread 3000");
            let ferf = scratch.ferf(&line)?;
            let perf = scratch.perf(&line)?;
            ensure_same_shape(&ferf, &perf)?;
        }
        let line = format!("stat {syntax} -e faults:u ./work touch 7000 thread 3000");
        let counts = [faults(scratch.ferf(&line)?), faults(scratch.perf(&line)?)];
        ensure!(
            matches!(counts, [Some(ferf), Some(perf)] if (ferf - perf).abs() < 15),
            "{line}: {counts:?}"
        );
    }
    let columns = |ran: Ran| {
        ran.stderr
            .lines()
            .map(|line| (line.find("faults"), line.find('#')))
            .collect::<Vec<_>>()
    };
    let line = format!("stat {events} true");
    ensure!(columns(scratch.ferf(&line)?) == columns(scratch.perf(&line)?));
    let line = "stat -r 3 -x, -e task-clock,faults ./work touch 10";
    ensure_same_shape(&scratch.ferf(line)?, &scratch.perf(line)?)
}
