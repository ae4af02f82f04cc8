//! The queries of docs/always-on.md, on a simulated fleet whose answers are known.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use base::Endian;
use perfdata::sample::marker;
use perfdata::{Body, CpuMode, Provenance, Sample, SampleType, Words, features};
use serde_json::{Value, json};
use testkit::Recording;
use testkit::recording::{event, word_bytes};
use xtask::{Result, Run, Scratch, programs, workspace};

const HOSTS: u64 = 1000;
const SECOND: u64 = 1_000_000_000;
/// 2026-12-24 00:00 UTC.
const MIDNIGHT: u64 = 1_798_070_400 * SECOND;
/// Sums of it are exact as floating-point seconds.
const PERIOD: u64 = SECOND / 16;
const CODE: u64 = 0xffff_ffff_c0de_0000;
const FUNCTIONS: [&str; 4] = ["main", "parse(int, char)", "render", "compress"];
const SERVICES: [&str; 2] = ["api", "backup"];

/// Both run each statement, and print the rows of each as a line of JSON.
const DUCKDB: &str = "import duckdb, json, sys
for query in sys.argv[1:]:
    print(json.dumps(duckdb.execute(query).fetchall()))";
const SPARK: &str = "import json, sys
from pyspark.sql import SparkSession
spark = (SparkSession.builder.master('local[1]').config('spark.ui.enabled', 'false')
    .config('spark.driver.host', '127.0.0.1').config('spark.sql.shuffle.partitions', '1')
    .config('spark.sql.files.openCostInBytes', '1').getOrCreate())
for query in sys.argv[1:]:
    print(json.dumps(spark.sql(query).collect()))";

/// Samples in one function, a second apart from the start of an hour on.
struct Burst {
    hour: u64,
    service: usize,
    function: usize,
    samples: u64,
}

fn is_in_production(host: u64) -> bool {
    !host.is_multiple_of(10)
}

/// A release at 03:00 makes parsing slower, and every fourth host has its backup then.
fn bursts_of(host: u64) -> Vec<Burst> {
    let backup = if host.is_multiple_of(4) { 7 } else { 0 };
    let all = [
        (1, 0, 2, 9),
        (2, 0, 1, 2),
        (2, 0, 2, 3),
        (3, 0, 1, 5 + host % 3),
        (3, 0, 2, 3),
        (3, 1, 3, backup),
        (4, 1, 3, 11),
    ];
    let bursts = all.map(|(hour, service, function, samples)| Burst {
        hour,
        service,
        function,
        samples,
    });
    bursts.into_iter().filter(|it| it.samples > 0).collect()
}

/// Each host has booted at another time.
fn recording_of(host: u64) -> Recording {
    let boot = MIDNIGHT - host * 977 * SECOND;
    let fields = SampleType::CALLCHAIN | SampleType::CGROUP;
    let mut made = Recording::new(Endian::NATIVE, vec![event("cpu-clock", 1, fields)]);
    let start_of = |function: usize| CODE + 0x100 * function as u64;
    for (index, name) in FUNCTIONS.iter().enumerate() {
        made.ksymbol(start_of(index), 0x100, name);
    }
    for (pid, name) in (1..).zip(SERVICES) {
        let path = format!("/system.slice/{name}.service");
        let cgroup = Body::Cgroup {
            id: pid as u64,
            path: path.as_bytes(),
        };
        made.comm(pid, pid, name).body(pid, pid, &cgroup);
    }

    for burst in bursts_of(host) {
        let ip = start_of(burst.function) + 8;
        let chain = word_bytes(&[marker::KERNEL, ip, start_of(0) + 8]);
        let pid = burst.service as i32 + 1;
        for second in 0..burst.samples {
            let sample = Sample {
                mode: CpuMode::Kernel,
                ip,
                pid,
                tid: pid,
                period: PERIOD,
                cgroup: pid as u64,
                callchain: Words::new(&chain, Endian::NATIVE),
                ..Sample::default()
            };
            let utc = MIDNIGHT + (burst.hour * 3600 + second) * SECOND;
            made.at(utc - boot).sample_of(0, sample);
        }
    }

    let env = if is_in_production(host) {
        "prod"
    } else {
        "test"
    };
    let name = format!("web{host}");
    made.features
        .set_string(features::HOSTNAME, name.as_bytes());
    made.features.set_provenance(&Provenance {
        utc_offset: Some(boot as i64),
        labels: [("env".into(), env.into())].into(),
    });
    made
}

/// Fills `fleet` with the simulated hosts, and with this one as `record --parquet` lays it out.
fn make_fleet() -> Result<Scratch> {
    let scratch = Scratch::new()?;
    for host in 0..HOSTS {
        recording_of(host).save(scratch.root());
        let folder = format!("fleet/date=2026-12-24/host=web{host}");
        std::fs::create_dir_all(scratch.path(&folder))?;
        scratch.ferf(&format!("export -o {folder}/20261224T010000.000Z.parquet"))?;
    }

    let source = "static volatile char pages[50 << 16];
        int main(void) {
            for (int i = 0; i < 50; i++) pages[i << 16 | 1 << 15] = 1;
        }";
    scratch.compile("touch", source, "-g")?;
    scratch.ferf(
        "record -e faults -c 1 --switch-output=1h -o here/ --parquet=fleet --label env=real ./touch",
    )?;
    Ok(scratch)
}

/// The blocks of SQL under a heading: the view, and the three queries.
fn documented_statements(engine: &str) -> Result<Vec<String>> {
    let page = std::fs::read_to_string(workspace().join("docs/always-on.md"))?;
    let (_, section) = page
        .split_once(&format!("\n### {engine}\n"))
        .context("no such heading")?;
    let section = section.split("\n#").next().unwrap_or(section);
    let blocks = section.split("```sql\n").skip(1);
    let statements = blocks.filter_map(|block| block.split("```").next());
    Ok(statements.map(String::from).collect())
}

fn seconds(samples: u64) -> f64 {
    (samples * PERIOD) as f64 / 1e9
}

fn hottest_functions() -> Value {
    let mut totals = BTreeMap::<usize, (u64, BTreeSet<u64>)>::new();
    for host in 0..HOSTS {
        for burst in bursts_of(host).iter().filter(|it| it.hour == 3) {
            let (samples, hosts) = totals.entry(burst.function).or_default();
            *samples += burst.samples;
            hosts.insert(host);
        }
    }
    let rows = totals.iter().map(|(&function, (samples, hosts))| {
        json!([FUNCTIONS[function], seconds(*samples), hosts.len()])
    });
    rows.collect()
}

/// The samples of the service `api` in production.
fn of_api(hour: u64, function: usize) -> u64 {
    let hosts = (0..HOSTS).filter(|&host| is_in_production(host));
    let mut bursts: Vec<Burst> = hosts.flat_map(bursts_of).collect();
    bursts.retain(|it| it.hour == hour && it.service == 0 && it.function == function);
    bursts.iter().map(|it| it.samples).sum()
}

/// `stacks` is a shell line that prints what the third query has written.
fn check(engine: &str, package: &str, program: &str, stacks: &str) -> Result {
    let scratch = make_fleet()?;
    let output = scratch
        .command("python3")
        .env("PYTHONPATH", programs::python_package(package, "")?)
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("TZ", "Asia/Tokyo")
        .args(["-c", program])
        .args(documented_statements(engine)?)
        .arg(
            "SELECT line, count(*) FROM samples WHERE labels['env'] = 'real' \
             AND file LIKE '%/touch.c' AND line = 3 GROUP BY 1",
        )
        .ok()?;
    let results = output.stdout.lines().map(serde_json::from_str);
    let results: Vec<Value> = results.collect::<serde_json::Result<_>>()?;
    let [_view, hottest, release, _stacks, real] = &results[..] else {
        anyhow::bail!("{output}");
    };

    assert_eq!(*hottest, hottest_functions());
    let row = |it: usize| {
        json!([
            FUNCTIONS[it],
            seconds(of_api(2, it)),
            seconds(of_api(3, it))
        ])
    };
    assert_eq!(*release, json!([row(1), row(2)]));
    assert_eq!(*real, json!([[3, 50]]));

    let folded = scratch.sh(&format!("{stacks} | $FERF export -i - --format folded"))?;
    let line = |it: usize| format!("api;main;{} {}\n", FUNCTIONS[it], of_api(3, it));
    assert_eq!(folded.stdout, line(1) + &line(2));
    let picture = scratch.sh(&format!("{stacks} | $FERF export -i - --format svg"))?;
    picture.prints("render").map(drop)
}

#[test]
fn duckdb_gives_the_known_answers() -> Result {
    check("DuckDB", "duckdb", DUCKDB, "cat stacks.csv")
}

#[test]
#[ignore = "downloads Spark"]
fn spark_gives_the_known_answers() -> Result {
    check("Spark", "pyspark", SPARK, "cat stacks/part-*")
}
