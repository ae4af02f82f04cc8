//! Decoding of hardware trace beside perf's, on made-up traces of a known path.

use anyhow::ensure;
use testkit::Recording;
use testkit::trace::{Format, Program, Step, Tracer, run};
use xtask::{Result, Run, Scratch, programs};

const PID: i32 = 100;
const SECOND: u64 = 1_000_000_000;

/// Writes a perf.data in which one thread runs the same path so many times, and gives the path.
fn record(here: &Scratch, format: Format, instructions: usize, turns: u64) -> Result<Vec<Step>> {
    let program = Program::busy(format.arch(), 0x40_0000);
    let (file, offset) = program.busy_file();
    here.write("busy", file)?;
    let mut recording = Recording::traced(format);
    recording.exec(PID, "busy");
    recording.mmap(PID, program.start, 4096, offset, "/busy");

    let path = run(&[&program], 1, instructions);
    let mut tracer = Tracer::new(format);
    for turn in 0..turns {
        tracer.turn(PID, (2 + turn) * SECOND, &path);
    }
    recording.trace(0, &tracer).save(here.root());
    Ok(path)
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

#[test]
fn perf_reads_what_inject_makes_for_autofdo() -> Result {
    const FIELDS: &str = "script -i made.data --symfs . -F ip,sym,brstack";
    for format in Format::ALL {
        let here = Scratch::new()?;
        let path = record(&here, format, 1000, 1)?;
        here.ferf("inject --itrace=i100il4 --strip --symfs . -i perf.data -o made.data")?;

        let own = here.ferf(FIELDS)?;
        ensure!(own.stdout.lines().count() == 10, "{}", own.stdout);
        let last = own.stdout.lines().last().unwrap_or_default();
        ensure!(
            words(last)[0] == format!("{:x}", path[999].address),
            "{last}"
        );
        let perfs = here.perf(FIELDS)?;
        ensure!(
            words(&perfs.stdout) == words(&own.stdout),
            "{format:?}:\n{}\n{}",
            perfs.stdout,
            own.stdout
        );
        let newest = here.newest_perf("report -i made.data --symfs . --stdio")?;
        newest.prints("inner")?;
    }
    Ok(())
}

#[test]
fn memory_is_flat_at_ten_times_the_length() -> Result {
    for format in [Format::IntelPt, Format::Etm4] {
        let mut peaks = Vec::new();
        for turns in [4, 40] {
            let here = Scratch::new()?;
            record(&here, format, 250_000, turns)?;
            let mut timed = here.command("/usr/bin/time");
            timed.words("-f %M -o peak").arg(programs::ferf()?);
            let report = timed
                .words("report --stdio --itrace=i1i --symfs . --workers 2")
                .ok()?;
            report.prints(&format!("(approx.): {}", 250_000 * turns))?;
            let peak: u64 = std::fs::read_to_string(here.path("peak"))?.trim().parse()?;
            peaks.push(peak);
        }
        ensure!(2 * peaks[1] < 3 * peaks[0], "{format:?}: {peaks:?} KB");
    }
    Ok(())
}
