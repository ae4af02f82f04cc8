//! The browser, the text and the page show the same figures, for every sort key and every filter.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, ensure};
use base::Endian;
use base64::Engine;
use perfdata::sample::{Branches, marker};
use perfdata::{
    AttrFlags, Body, BranchSampleType, CommandLine, CpuMode, Sample, SampleType, Switch, Words,
};
use serde_json::Value;
use testkit::Recording;
use testkit::recording::{event, word_bytes};
use xtask::{Result, Scratch};

use super::tmux::Terminal;
use crate::export::recordings::write_wall_clock;

const FUNCTIONS: [&str; 4] = ["main", "parse", "parse_line", "emit"];
/// Each as its process, its id and its name.
const THREADS: [(i32, i32, &str); 3] = [(10, 10, "app"), (10, 11, "helper"), (20, 20, "tool")];

/// As `data_src`: one that hit the first cache, and one that hit the third.
const LOADS: [u64; 2] = [0x6810_0142, 0x6810_0842];

/// Those that `report` and `export` share. Each keeps some samples, and not all.
const FILTERS: [&str; 11] = [
    "-c helper",
    "-c app,tool",
    "-d parse,emit",
    "-S parse",
    "-S file://list",
    "--symbol-filter pars",
    "--pid 10",
    "--tid 11,20",
    "-C 1",
    "--time 1.1,1.25",
    "--time 50%/2 --pid 10 -S main,emit",
];

fn address_of(function: usize) -> u64 {
    0xffff_0000 + 0x1000 * function as u64
}

/// Sixty samples that differ in all that a key or a filter can ask about.
fn recorded() -> Result<Scratch> {
    let of_memory = SampleType::ADDR
        | SampleType::DATA_SRC
        | SampleType::WEIGHT
        | SampleType::PHYS_ADDR
        | SampleType::DATA_PAGE_SIZE
        | SampleType::CODE_PAGE_SIZE;
    let fields = SampleType::CPU
        | SampleType::CALLCHAIN
        | SampleType::BRANCH_STACK
        | SampleType::CGROUP
        | of_memory;
    let mut recording = Recording::new(Endian::NATIVE, vec![event("cycles", 1, fields)]);
    recording.events[0].attr.branch_sample_type = BranchSampleType::ANY;
    recording.events[0].attr.flags |= AttrFlags::CONTEXT_SWITCH;
    for (pid, tid, name) in THREADS {
        recording.comm(pid, tid, name);
    }
    for (id, path) in [(10, "/system.slice/app.service"), (20, "/user.slice")] {
        let path = path.as_bytes();
        recording.body(10, 10, &Body::Cgroup { id, path });
    }
    for (function, name) in FUNCTIONS.iter().enumerate() {
        recording.ksymbol(address_of(function), 32 << function, name);
    }

    for number in 0..60 {
        recording.at(1_001_000_000 + 5_000_000 * number as u64);
        // One thread runs at first, and three in the end.
        let running = 1 + number / 20;
        let (pid, tid, _) = THREADS[number % running];
        let switch_in = Switch {
            out: false,
            preempted: false,
            other: None,
        };
        recording.body(pid, tid, &Body::Switch(switch_in));

        let ip = address_of(number % 7 % FUNCTIONS.len()) + 4 * (number as u64 % 2);
        let caller = address_of(0) + 8;
        let chain = word_bytes(&[marker::KERNEL, ip, caller]);
        // Its low bits are the flags of a branch, and the next its cycles.
        let branch = word_bytes(&[caller, ip, number as u64 % 45]);
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip,
            pid,
            tid,
            cpu: number as i32 % 4,
            cgroup: pid as u64,
            addr: 0x1000 + 40 * (number as u64 % 5),
            physical_addr: 0x8000 + 40 * (number as u64 % 3),
            data_source: LOADS[number % 2],
            weight: 30 + number as u64 % 3,
            data_page_size: 4096 << (number % 2 * 9),
            code_page_size: 4096,
            period: 1000 + 10 * number as u64,
            callchain: Words::new(&chain, Endian::NATIVE),
            branches: Branches {
                hardware_index: 0,
                entries: Words::new(&branch, Endian::NATIVE),
            },
            ..Sample::default()
        };
        recording.sample_of(0, sample);
    }
    recording
        .features
        .set_sample_times(1_001_000_000, 1_297_000_000);

    recording.features.set_process_command_lines(&[CommandLine {
        pid: 10,
        during: 0..1_200_000_000,
        arguments: b"./app\0input\0".to_vec(),
    }]);

    let folder = Scratch::new()?;
    recording.save(folder.root());
    folder.write("list", "main\nparse_line\n")?;
    Ok(folder)
}

/// The words of each line that starts with a figure.
fn rows(text: &str) -> Vec<Vec<&str>> {
    text.lines()
        .map(|line| line.trim_start_matches([' ', '+', '-']))
        .filter(|line| line.starts_with(|first: char| first.is_ascii_digit()))
        .filter(|line| !line.contains("help (h)"))
        .map(|line| line.split_whitespace().collect())
        .collect()
}

/// From the help, so that a new key is tested without being named here.
fn sort_keys(folder: &Scratch) -> Result<Vec<String>> {
    let help = folder.ferf("report --help")?.stdout;
    let (_, rest) = help
        .split_once("make a row:")
        .context("no keys in the help")?;
    let (list, _) = rest
        .split_once("tracepoint")
        .context("no end of the keys")?;
    let mut keys: Vec<String> = list.split(',').map(|key| key.trim().to_owned()).collect();
    keys.pop();
    ensure!(keys.len() > 20, "too few keys: {keys:?}");
    Ok(keys)
}

#[test]
fn the_browser_shows_the_rows_of_the_text() -> Result {
    let folder = recorded()?;
    write_wall_clock(&folder, "wall.data", 100)?;
    let mut cases = Vec::new();
    for key in sort_keys(&folder)? {
        // Some keys need branches, and some a wall-clock profile.
        let ways = ["--no-branch-stack --latency", "", "-i wall.data"];
        let flags = ways
            .map(|way| format!("{way} -n -s {key}"))
            .into_iter()
            .find(|flags| folder.ferf(&format!("report {flags}")).is_ok());
        cases.push(flags.with_context(|| format!("no recording here has what {key} needs"))?);
    }
    let own_flags = ["--parallelism 2", "--percent-limit 20", "-s sym,comm -H"];
    for filter in FILTERS.iter().chain(&own_flags) {
        let flags = format!("--no-branch-stack --no-children --latency -n -s sym {filter}");
        cases.push(format!("{flags} --percentage relative"));
        cases.push(flags);
    }

    let terminal = Terminal::open(&folder)?;
    terminal.resize(160, 70)?;
    for flags in cases {
        let text = folder.ferf(&format!("report --stdio -q -g none {flags}"))?;
        // The browser opens on the first event.
        let first = text.stdout.split("\n\n\n").next().unwrap_or_default();
        let expected = rows(first);
        ensure!(!expected.is_empty(), "no rows with {flags}");

        terminal.run(&format!("ferf report -g none {flags}"))?;
        terminal.shows(&["help (h)"])?;
        // Opens the levels of a hierarchy.
        terminal.press("E")?;
        let what = format!("with {flags} the rows {expected:?}");
        terminal.until(&what, |screen| rows(screen) == expected)?;
        terminal.press("q")?.is_given_back(0)?;
    }
    Ok(())
}

fn element<'a>(page: &'a str, id: &str) -> Result<&'a str> {
    let (_, rest) = page
        .split_once(&format!("id=\"{id}\""))
        .context("no element")?;
    let (_, rest) = rest.split_once('>').context("an open tag")?;
    Ok(rest.split_once("</script>").context("no end tag")?.0)
}

/// Numbers of seven bits a byte, compressed and in base64.
fn packed_numbers(page: &str, id: &str) -> Result<Vec<u64>> {
    let compressed = base64::engine::general_purpose::STANDARD.decode(element(page, id)?)?;
    let mut bytes = Vec::new();
    flate2::read::ZlibDecoder::new(&compressed[..]).read_to_end(&mut bytes)?;

    let mut numbers = Vec::new();
    for digits in bytes.split_inclusive(|byte| byte & 0x80 == 0) {
        let high_first = digits.iter().rev();
        numbers.push(high_first.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)));
    }
    Ok(numbers)
}

/// The numbers of samples in a page, by a thread's id and name and the sampled function.
fn page_samples(page: &str) -> Result<BTreeMap<String, u64>> {
    let tables: Value = serde_json::from_str(element(page, "table-data")?)?;
    let name = |function: u64| tables["functions"][function as usize][0].as_str();
    // The parent of each node but the root, and then the function of each.
    let tree = packed_numbers(page, "tree-data")?;
    let functions = &tree[tree.len() / 2..];

    let mut samples = BTreeMap::new();
    let cells = packed_numbers(page, "cell-data")?;
    let mut rest = &cells[..];
    while let [_slice, track, _usual_period, count, columns @ ..] = rest {
        let track = &tables["tracks"][*track as usize];
        let comm = track["comm"].as_u64().and_then(name).context("no comm")?;
        let count = *count as usize;
        let mut node = 0;
        for index in 0..count {
            node += columns[index] as usize;
            let function = name(functions[node - 1]).context("no function")?;
            let row = format!("{}:{comm} [k] {function}", track["tid"]);
            *samples.entry(row).or_default() += columns[2 * count + index];
        }
        rest = &columns[5 * count..];
    }
    Ok(samples)
}

#[test]
fn the_page_holds_the_samples_of_the_text() -> Result {
    let folder = recorded()?;
    for filter in FILTERS.iter().chain(&[""]) {
        let flags = "--no-branch-stack --no-children -g none -F sample,tid,sym";
        let text = folder.ferf(&format!("report --stdio -q {flags} {filter}"))?;
        let mut expected = BTreeMap::new();
        for row in rows(&text.stdout) {
            expected.insert(row[1..].join(" "), row[0].parse::<u64>()?);
        }
        let kept: u64 = expected.values().sum();
        ensure!(
            kept > 0 && (kept == 60) == filter.is_empty(),
            "{filter} keeps {kept}"
        );

        let page = folder.ferf(&format!("export --format html {filter}"))?;
        assert_eq!(page_samples(&page.stdout)?, expected, "{filter}");
    }
    Ok(())
}
