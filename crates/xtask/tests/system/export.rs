//! Each export, read back by the program that it is made for.

pub mod recordings;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use xtask::{Result, Run, Scratch, programs, workspace};

use crate::pacing::TIMED;

/// Two phases beside a second thread, with an inlined call, recursion, time in the kernel and a
/// hostile name.
const WORKLOAD: &str = r#"
#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>
#define APART __attribute__((noipa))
static volatile long sink;
static long i_squared;
static inline __attribute__((always_inline))
void mix(long n) { while (n--) sink ^= n; /* the hot line */ }
APART void early(long n) { mix(n); }
APART void late(long n) { while (n--) sink += n; }
APART void lines(long n) {
    for (long i = 1; i < n; i++) {
        asm volatile(".rept 200\n imul %0, %0\n .endr" : "+r"(i_squared)); /* the cheap line */
        sink = sink / i + 1000000007;
    }
}
APART void descend(int depth, long n) {
    if (depth) descend(depth - 1, n); else late(n);
    sink++;
}
APART void *reader(void *unused) {
    static char buffer[1 << 16];
    int file = open("/dev/zero", O_RDONLY);
    prctl(PR_SET_NAME, "</script>\"\n;\033\377");
    FOR_MILLISECONDS(60)
        for (int i = 0; i < 100 && read(file, buffer, sizeof buffer) > 0; i++) sink++;
    FOR_MILLISECONDS(20) for (int i = 0; i < 100000; i++) sink++;
    return unused;
}
int main(int count, char **words) {
    pthread_t thread;
    pthread_create(&thread, 0, reader, words);
    FOR_MILLISECONDS(150) early(200000);
    FOR_MILLISECONDS(100 * count * count) descend(3, 200000);
    FOR_MILLISECONDS(60) lines(2000);
    return pthread_join(thread, 0);
}
"#;

/// Samples by the function that they fell in.
type Totals = BTreeMap<String, u64>;

/// Leaves `perf.data`, and gives what `report` finds in it.
fn recorded() -> Result<(Scratch, Totals)> {
    let scratch = Scratch::new()?;
    scratch.compile(
        "work",
        &[TIMED, WORKLOAD].concat(),
        "-O1 -g -pthread -fno-omit-frame-pointer",
    )?;
    scratch.ferf("record -q -e cpu-clock -F 4000 --call-graph dwarf,1024 --sample-cpu ./work")?;
    let report = scratch
        .ferf("report --stdio -q --no-children -g none -F sample,sym")?
        .stdout;
    let rows = report.lines().filter_map(|row| {
        let (count, name) = row.trim().split_once("] ")?;
        Some((name, count.split(' ').next()?.parse().ok()?))
    });
    let totals = summed(rows);
    assert!(totals["early"] > 10 && totals["late"] > 10, "{report}");
    Ok((scratch, totals))
}

/// Each reader has its own way to write code without a name.
fn summed<'a>(rows: impl Iterator<Item = (&'a str, u64)>) -> Totals {
    let mut totals = Totals::new();
    for (name, count) in rows.filter(|(_, count)| *count > 0) {
        let name = if name.starts_with(['[', '0']) {
            ""
        } else {
            name.trim()
        };
        *totals.entry(name.into()).or_default() += count;
    }
    totals
}

/// From lines of a count, a blank and a name.
fn parsed(text: &str) -> Totals {
    summed(text.lines().filter_map(|line| {
        line.split_once(' ')
            .and_then(|(count, name)| Some((name, count.parse().ok()?)))
    }))
}

/// The query of docs/export.md, which is there to be copied.
fn documented_query() -> Result<String> {
    let page = std::fs::read_to_string(workspace().join("docs/export.md"))?;
    Ok(page
        .split("```sql\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .expect("the page has a query")
        .into())
}

#[test]
fn the_page_and_the_json_formats_in_a_browser() -> Result {
    let (scratch, _) = recorded()?;
    scratch.ferf(
        "profile -q -e cpu-clock -F 4000 --call-graph dwarf,1024 -o slower.data \
         --html profiled.html -- ./work x",
    )?;
    scratch.write("nap.sh", "sleep 0.1; ./work; sleep 0.1")?;
    scratch.ferf("record -q --wall --wall-level switches -g -o wall.data sh nap.sh")?;
    in_browser(&scratch, &["page", "formats"])
}

/// Runs these files of `crates/views/web/tests`.
fn in_browser(scratch: &Scratch, tests: &[&str]) -> Result {
    let web = workspace().join("crates/views/web");
    // Several tests may come here at once.
    static INSTALLING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let installing = INSTALLING.lock();
    if !web.join("node_modules").exists() {
        Command::new("npm").arg("ci").current_dir(&web).ok()?;
    }
    drop(installing);

    let mut node = scratch.command("node");
    node.words("--test --test-reporter=spec")
        .args(
            tests
                .iter()
                .map(|it| web.join(format!("tests/{it}.test.js"))),
        )
        .env(programs::FERF_VARIABLE, programs::ferf()?)
        .env("TRACE_PROCESSOR", programs::trace_processor()?)
        .shown()
}

#[test]
fn every_view_and_perfetto_on_made_up_recordings() -> Result {
    let scratch = Scratch::new()?;
    recordings::write_all(&scratch)?;
    in_browser(&scratch, &["views", "time"])
}

/// It runs through 4 MB of instructions.
#[test]
fn a_huge_function_is_listed_in_modest_memory() -> Result {
    let scratch = Scratch::new()?;
    let source = r#"
        __attribute__((noipa)) void huge(void) { asm(".fill 4000000, 1, 0x90"); }
        int main(void) { FOR_MILLISECONDS(100) huge(); }"#;
    scratch.compile("huge", &[TIMED, source].concat(), "-O1 -g")?;
    scratch.ferf("record -q -e cpu-clock:u ./huge")?;
    let timed = scratch
        .command("/usr/bin/time")
        .words("-f %M")
        .arg(programs::ferf()?)
        .words("export -q -o page.html")
        .ok()?;
    let kilobytes: u64 = timed.stderr.trim().parse()?;
    assert!(kilobytes < 200_000, "{kilobytes} kB");
    let page = scratch.text("page.html")?;
    assert!(page.contains(r#""nop""#) && page.contains("bytes left out"));
    Ok(())
}

#[test]
fn go_tool_pprof_finds_the_same_totals() -> Result {
    let (scratch, expected) = recorded()?;
    scratch.ferf("export -o out.pb.gz")?;
    let pprof = |flags: &str| {
        scratch
            .command("go")
            .words(&format!("tool pprof -nodefraction=0 {flags} out.pb.gz"))
            .ok()
    };
    let top = pprof("-top -noinlines -sample_index=samples")?;
    assert_eq!(top.stderr, "");
    let rows = top.stdout.lines().filter_map(|row| {
        Some((
            row.rsplit_once("%  ")?.1,
            row.split_whitespace().next()?.parse().ok()?,
        ))
    });
    assert_eq!(summed(rows), expected);
    pprof("-top")?
        .prints("File: work")?
        .prints("Type: cpu-clock")?
        .prints("mix (inline)")?;
    pprof("-list ^mix$")?.prints("the hot line")?;
    let lines = pprof("-top -lines -sample_index=samples")?.stdout;
    let row = lines.lines().find(|row| row.contains(" mix "));
    let counted = row.and_then(|row| row.split_whitespace().next()?.parse::<u64>().ok());
    assert!(counted > Some(expected["early"] / 2), "{lines}");
    pprof("-tags")?.prints(r#"</script>"\x0a;\x1b\xff"#)?;
    Ok(())
}

#[test]
fn duckdb_finds_the_same_totals() -> Result {
    let (scratch, expected) = recorded()?;
    let duckdb = |query: &str| -> Result<String> {
        let program =
            "import duckdb, sys\nfor row in duckdb.sql(sys.argv[1]).fetchall(): print(*row)";
        Ok(scratch
            .command("python3")
            .env("PYTHONPATH", programs::python_package("duckdb", "")?)
            .args(["-c", program, query])
            .ok()?
            .stdout)
    };
    scratch.write("fleet/.keep", "")?;
    for file in ["out.json", "fleet/one.parquet", "fleet/two.parquet"] {
        scratch.ferf(&format!("export --no-inline -o {file}"))?;
    }
    for file in ["out.json", "fleet/one.parquet"] {
        assert_eq!(
            parsed(&duckdb(&format!(
                "SELECT count(*), stack[1].function FROM '{file}' GROUP BY 2"
            ))?),
            expected
        );
    }
    let columns = "host, time, event, period, comm, pid, tid, cpu, to_json(stack)";
    assert_eq!(
        duckdb(&format!("SELECT {columns} FROM 'out.json'"))?,
        duckdb(&format!("SELECT {columns} FROM 'fleet/one.parquet'"))?
    );
    let fleet = duckdb(&documented_query()?)?;
    let late = format!(
        "late {} {} 1",
        scratch.path("work").display(),
        2 * expected["late"]
    );
    assert!(fleet.lines().any(|row| row.starts_with(&late)), "{fleet}");
    Ok(())
}

#[test]
#[ignore = "builds inferno"]
fn inferno_finds_the_same_totals() -> Result {
    let (scratch, expected) = recorded()?;
    let inferno = programs::cargo_install("inferno", "--debug")?;
    scratch.ferf("export --no-inline -o out.folded")?;
    let drawn = scratch
        .command(inferno.join("inferno-flamegraph"))
        .words("--reverse --minwidth 0 out.folded")
        .ok()?;
    assert_eq!(drawn.stderr, "");
    let svg = drawn.stdout.replace(',', "");
    assert!(svg.contains(&format!(
        "<title>all ({} samples",
        expected.values().sum::<u64>()
    )));
    assert!(
        ["early", "late"]
            .iter()
            .all(|name| svg.contains(&format!("<title>{name} ({} samples", expected[*name])))
    );

    scratch.write(
        "script.txt",
        scratch.ferf("script --no-inline -c work")?.stdout,
    )?;
    let theirs = scratch
        .command(inferno.join("inferno-collapse-perf"))
        .arg("script.txt")
        .ok()?
        .stdout;
    let ours = scratch
        .ferf("export --no-inline -c work --format folded --weight period")?
        .stdout;
    assert!(named_stacks_in_main(&ours).len() >= 2);
    assert_eq!(named_stacks_in_main(&ours), named_stacks_in_main(&theirs));
    Ok(())
}

fn named_stacks_in_main(folded: &str) -> BTreeSet<&str> {
    folded
        .lines()
        .filter(|line| line.contains(";main;") && !line.contains('['))
        .collect()
}
