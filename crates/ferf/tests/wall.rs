//! Wall-clock profiles of made-up recordings, whose answers are exact. Real ones are in
//! crates/xtask/tests/system/wall.rs.

use std::io::Read;

use base::Endian;
use perfdata::sample::marker;
use perfdata::wall::{Activity, Kind, Reason, State, Waker};
use perfdata::{AttrFlags, Body, Compression, CpuMode, Sample, SampleType, Switch, Words, attr};
use symbols::user::{Language, RuntimeFunction};
use testkit::recording::{event, word_bytes};
use testkit::{Recording, Sandbox};

const PID: i32 = 7;
const START: u64 = 2_000_000_000;
const MILLISECOND: u64 = 1_000_000;

const ON_PIPE: &str = "main;fetch;libc.so.6:read;[k]__x64_sys_read;[k]pipe_read;[k]schedule";
const ON_TIMER: &str = "main;nap;[k]__x64_sys_nanosleep;[k]do_nanosleep;[k]schedule";

/// What `perf record --switch-events -g -e cpu-clock -e context-switches/period=1/` leaves.
struct Switches {
    recording: Recording,
    functions: Vec<String>,
    now: u64,
}

impl Switches {
    fn new() -> Switches {
        let fields = SampleType::CALLCHAIN | SampleType::CPU;
        let mut clock = event("cpu-clock", 1, fields);
        clock.attr.flags |= AttrFlags::CONTEXT_SWITCH;
        let mut switches = event("context-switches", 2, fields);
        switches.attr.config = attr::SW_CONTEXT_SWITCHES;
        let mut recording = Recording::new(Endian::Little, vec![clock, switches]);
        recording.comm(PID, PID, "app");

        let mut made = Switches {
            recording,
            functions: Vec::new(),
            now: START,
        };
        made.switch(false, false);
        made
    }

    /// A function is `[k]NAME`, `FILE:NAME`, or a name in the file `app`.
    fn address(&mut self, function: &str) -> u64 {
        let known = self.functions.iter().position(|it| it == function);
        let number = known.unwrap_or(self.functions.len()) as u32;
        if known.is_none() {
            self.functions.push(function.into());
            self.recording.at(self.now - MILLISECOND);
        }
        if let Some(name) = function.strip_prefix("[k]") {
            let start = 0xffff_ffff_c000_0000 + u64::from(number) * 0x100;
            if known.is_none() {
                self.recording.ksymbol(start, 0x100, name);
            }
            return start + 8;
        }

        let (file, name) = function.split_once(':').unwrap_or(("app", function));
        if known.is_none() {
            let described = RuntimeFunction {
                language: Language::Python,
                name: name.as_bytes(),
                file: file.as_bytes(),
            };
            self.recording.mmap(
                PID,
                RuntimeFunction::map_start(number),
                RuntimeFunction::MAP_LENGTH,
                RuntimeFunction::MAP_OFFSET,
                described.map_path(),
            );
        }
        RuntimeFunction::address(number, None)
    }

    /// `stack` goes from the root to the leaf.
    fn sample(&mut self, event: usize, stack: &str) {
        let mut chain = Vec::new();
        for (mark, in_kernel) in [(marker::KERNEL, true), (marker::USER, false)] {
            let functions = stack.rsplit(';');
            let part: Vec<u64> = functions
                .filter(|function| function.starts_with("[k]") == in_kernel)
                .map(|function| self.address(function))
                .collect();
            if !part.is_empty() {
                chain.push(mark);
                chain.extend(part);
            }
        }
        let bytes = word_bytes(&chain);
        let sample = Sample {
            mode: match chain[0] {
                marker::KERNEL => CpuMode::Kernel,
                _ => CpuMode::User,
            },
            ip: chain[1],
            pid: PID,
            tid: PID,
            period: 1,
            callchain: Words::new(&bytes, Endian::NATIVE),
            ..Sample::default()
        };
        self.recording.at(self.now).sample_of(event, sample);
    }

    fn switch(&mut self, out: bool, preempted: bool) {
        let switch = Body::Switch(Switch {
            out,
            preempted,
            other: None,
        });
        self.recording.at(self.now).body(PID, PID, &switch);
    }

    fn run(&mut self, length: u64) {
        self.now += length / 2;
        self.sample(0, "main;work");
        self.now += length - length / 2;
    }

    fn wait(&mut self, length: u64, stack: Option<&str>) {
        if let Some(stack) = stack {
            self.sample(1, stack);
        }
        self.switch(true, false);
        self.now += length;
        self.switch(false, false);
    }

    fn save(mut self) -> Sandbox {
        self.recording.at(self.now).exit(PID, PID);
        saved(&self.recording)
    }
}

fn saved(recording: &Recording) -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf")).with(recording)
}

/// Each row's nanoseconds and its cells.
fn rows(sandbox: &Sandbox, keys: &str) -> Vec<String> {
    let text = sandbox.ok(&format!("report --wall -q -g none -t | -F period,{keys}"));
    let mut rows = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty()) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        rows.push(cells.join(" "));
    }
    rows
}

#[test]
fn each_moment_has_its_state_its_reason_and_its_site() {
    let mut made = Switches::new();
    made.run(10 * MILLISECOND);
    made.wait(2500 * MILLISECOND, Some(ON_PIPE));
    made.run(10 * MILLISECOND);
    made.wait(40 * MILLISECOND, Some(ON_TIMER));
    let row_lock = "main;update_row;LockAcquire;wait_on_lock;ProcSleep;WaitLatch;\
                    [k]__x64_sys_epoll_wait;[k]schedule";
    made.wait(50 * MILLISECOND, Some(row_lock));
    let sync = "main;commit;[k]__x64_sys_fsync;[k]io_schedule;[k]schedule";
    made.wait(30 * MILLISECOND, Some(sync));
    made.sample(1, "main;work;[k]schedule");
    made.switch(true, true);
    made.now += 5 * MILLISECOND;
    made.switch(false, false);

    let sandbox = made.save();
    let expected = [
        "2500000000 sleeping pipe: read [.] fetch",
        "50000000 sleeping lock: epoll_wait [.] update_row",
        "40000000 sleeping timer: nanosleep [.] nap",
        "30000000 uninterruptible disk: fsync [.] commit",
        "20000000 running - [.] work",
        "5000000 runnable preempted [.] work",
    ];
    assert_eq!(rows(&sandbox, "state,reason,site"), expected);
    assert_eq!(rows(&sandbox, "symbol")[0], "2500000000 [k] pipe_read");
}

#[test]
fn thinned_stacks_leave_the_totals_exact() {
    // The stacks that are left are nearly all of the short waits.
    let mut made = Switches::new();
    for round in 0..3000 {
        made.run(20_000);
        made.wait(100_000, (round % 2 == 0).then_some(ON_PIPE));
        made.wait(900_000, (round % 50 == 0).then_some(ON_TIMER));
    }
    let expected = [
        "2700000000 timer: nanosleep",
        "300000000 pipe: read",
        "60000000 -",
    ];
    assert_eq!(rows(&made.save(), "reason"), expected);
}

#[test]
fn a_long_wait_that_was_missed_takes_no_other_waits_stack() {
    let mut made = Switches::new();
    made.wait(50 * MILLISECOND, Some(ON_TIMER));
    made.wait(90 * MILLISECOND, None);
    let expected = ["90000000 not seen", "50000000 timer: nanosleep"];
    assert_eq!(rows(&made.save(), "reason"), expected);
}

#[test]
fn lost_switches_become_unknown_time_and_no_wait() {
    let mut made = Switches::new();
    made.run(10 * MILLISECOND);
    made.sample(1, ON_PIPE);
    made.switch(true, false);
    made.now += 800 * MILLISECOND;
    let lost = Body::Lost { id: 1, count: 90 };
    made.recording.at(made.now).body(PID, PID, &lost);
    made.run(10 * MILLISECOND);
    made.wait(30 * MILLISECOND, Some(ON_TIMER));

    let sandbox = made.save();
    let expected = ["800000000 unknown", "30000000 sleeping", "20000000 running"];
    assert_eq!(rows(&sandbox, "state"), expected);
    let said = sandbox.run("report --wall --stdio").stderr;
    assert!(said.contains("90 records; their time is shown"), "{said}");
}

#[test]
fn what_a_recording_lacks_is_named() {
    let mut plain = Recording::with_chains();
    plain.sample(PID, PID, &[], &[0x1000]);
    let sandbox = saved(&plain);
    for (line, advice) in [
        ("report --wall", "--switch-events"),
        ("report -s reason", "record with --wall"),
        ("report -s site", "record with --wall"),
        ("script -F +state", "have no `state`"),
    ] {
        let ran = sandbox.run(line);
        assert_ne!(ran.status, Some(0), "{line}");
        assert!(ran.stderr.contains(advice), "{line}: {}", ran.stderr);
    }

    let mut made = Switches::new();
    made.recording.events.pop();
    made.wait(30 * MILLISECOND, None);
    let sandbox = made.save();
    assert_eq!(rows(&sandbox, "reason"), ["30000000 not seen"]);
    let said = sandbox.run("report --wall --hide-idle").stderr;
    assert!(said.contains("its waits have no stacks"), "{said}");
    assert!(said.contains("leave out --hide-idle"), "{said}");
}

/// `consumer` runs for 100 ms and waits for a lock that `producer` frees. Two workers only rest.
fn with_a_lock(milliseconds: u64) -> Recording {
    const WORK: u64 = 0xffff_ffff_c000_0000;
    const WAIT: u64 = WORK + 0x100;
    let mut recording = Recording::wall();
    recording.ksymbol(WORK, 0x100, "work");
    recording.ksymbol(WAIT, 0x100, "wait");
    for (tid, name) in (10..).zip(["consumer", "producer", "pool-1", "pool-2"]) {
        recording.comm(tid, tid, name);
    }
    let running = Activity {
        state: State::Running,
        ..Activity::default()
    };
    let locked = Activity {
        state: State::Sleeping,
        reason: Reason {
            kind: Kind::Lock,
            call: Some(202),
        },
        waker: Some(Waker::Thread(11)),
        ..Activity::default()
    };
    let wakeup = Activity {
        woken: Some(10),
        ..locked
    };
    let resting = Activity {
        waker: None,
        is_restful: true,
        ..locked
    };

    recording.at(9_000 * MILLISECOND);
    recording.spent(10, 100 * MILLISECOND, running, &[WORK]);
    recording.spent(10, milliseconds * MILLISECOND, locked, &[WAIT]);
    recording.spent(11, 400 * MILLISECOND, running, &[WORK]);
    recording.spent(11, milliseconds * MILLISECOND, wakeup, &[WORK]);
    recording.spent(12, 400 * MILLISECOND, resting, &[WAIT]);
    recording.spent(13, 400 * MILLISECOND, resting, &[WAIT]);
    recording
}

#[test]
fn the_report_opens_with_each_group_and_hides_the_idle_ones() {
    let sandbox = saved(&with_a_lock(300));
    let opening = "\
# Group          Threads    Seconds  Running  Runnable  Sleeping  Uninterruptible  Longest wait
# consumer             1      0.400    25.0%      0.0%     75.0%             0.0%   75.0% lock: futex
# producer             1      0.400   100.0%      0.0%      0.0%             0.0%
# pool-* (idle)        2      0.800     0.0%      0.0%    100.0%             0.0%  100.0% lock: futex
# --hide-idle leaves out the 2 threads that only waited for work
";
    let text = sandbox.ok("report --stdio");
    assert!(text.contains(opening), "{text}");
    let text = sandbox.ok("report --stdio --hide-idle");
    assert!(text.contains("37.50%") && !text.contains("pool"), "{text}");
}

#[test]
fn every_listing_has_state_reason_and_waker() {
    let sandbox = saved(&with_a_lock(300));
    let wait = "[sleeping, lock: futex]";
    for (line, expected) in [
        (
            "report -q -g none -c consumer -s state,reason,waker",
            "sleeping  lock: futex  producer",
        ),
        (
            "script -G -F comm,state,reason,waker",
            r#"consumer state=sleeping reason="lock: futex" waker=producer:11"#,
        ),
        ("script -G -F comm,waker", "producer woken=consumer:10"),
        (
            "export --format folded",
            &format!("consumer;wait;{wait};[woken by producer] 300000000\n"),
        ),
        ("export --format svg", wait),
        ("export --format svg", "[woken by producer]"),
        ("export --format speedscope", "[woken by producer]"),
        ("export --format speedscope", r#""unit":"nanoseconds""#),
        ("export --format firefox", "woken by producer"),
        (
            "export --format json",
            r#""state":"sleeping","reason":"lock: futex","waker":"producer""#,
        ),
    ] {
        let text = sandbox.ok(line);
        assert!(text.contains(expected), "{line}: {text}");
    }

    sandbox.ok("export -o out.pprof");
    let file = std::fs::File::open(sandbox.root().join("out.pprof")).unwrap();
    let mut bytes = Vec::new();
    let mut decoder = flate2::read::GzDecoder::new(file);
    decoder.read_to_end(&mut bytes).unwrap();
    let strings = String::from_utf8_lossy(&bytes);
    for text in ["state", "sleeping", "reason", "lock: futex", "waker"] {
        assert!(strings.contains(text), "{text}");
    }
}

#[test]
fn one_longer_wait_is_a_regression() {
    let sandbox = saved(&with_a_lock(900));
    sandbox.write("before", with_a_lock(300).file_bytes(Compression::None));
    let said = sandbox.fails(4, "diff before perf.data --hide-idle --fail-above 5");
    let expected = "sleeping lock: futex [k] wait grew by 75.00%";
    assert!(said.contains(expected), "{said}");
    let text = sandbox.ok("diff before perf.data -s waker");
    assert!(text.contains("producer"), "{text}");
}
