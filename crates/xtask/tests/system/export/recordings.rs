//! Made-up recordings for `views.test.js`, `time.test.js` and the terminal browser, whose tests know
//! what is in them.

use base::Endian;
use perfdata::sample::marker;
use perfdata::wall::{Activity, Kind, Reason, Role, State, Waker};
use perfdata::{
    AttrFlags, Body, CommandLine, Compression, CpuMode, Sample, SampleType, Switch, Words, attr,
    features,
};
use testkit::Recording;
use testkit::recording::{event, word_bytes};
use testkit::trace::{self, Format, Op, Program, Tracer};
use xtask::{Result, Scratch};

const START: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;
const FUTEX: u16 = 202;

/// A recording whose functions go by their names. They are BPF programs, but for those that start
/// with `lib`, which are JIT code and so one object. `?` lies in no map.
struct Builder {
    recording: Recording,
    names: Vec<String>,
    end: u64,
}

impl Builder {
    fn new(recording: Recording) -> Builder {
        Builder {
            recording,
            names: Vec::new(),
            end: START,
        }
    }

    fn clock() -> Builder {
        Builder::new(Recording::with_chains())
    }

    /// From the leaf outward, of a stack that is written as `caller;callee`.
    fn chain(&mut self, stack: &str) -> Vec<u64> {
        let mut chain = Vec::new();
        for name in stack.rsplit(';') {
            let known = self.names.iter().position(|known| known == name);
            let index = known.unwrap_or(self.names.len()) as u64;
            if known.is_none() {
                self.names.push(name.into());
            }
            if name.starts_with("lib") {
                chain.extend([marker::USER, 0x10_0008 + 0x100 * index]);
                continue;
            }
            let start = 0xffff_ffff_c000_0000 + 0x100 * index;
            if known.is_none() && name != "?" {
                self.recording.at(0).ksymbol(start, 0x100, name);
            }
            chain.extend([marker::KERNEL, start + 8]);
        }
        chain
    }

    fn add(&mut self, event: usize, chain: &[u64], sample: Sample) {
        let bytes = word_bytes(chain);
        self.end = self.end.max(sample.time);
        self.recording.at(sample.time).sample_of(
            event,
            Sample {
                mode: match chain[0] {
                    marker::USER => CpuMode::User,
                    _ => CpuMode::Kernel,
                },
                ip: chain[1],
                callchain: Words::new(&bytes, Endian::NATIVE),
                ..sample
            },
        );
    }

    /// A sample for each millisecond. A thread's process is its tid without the last digit.
    fn run(&mut self, tid: i32, from: u64, milliseconds: u64, stack: &str) {
        let chain = self.chain(stack);
        for time in from..from + milliseconds {
            let sample = Sample {
                period: MILLISECOND,
                ..at(tid, time)
            };
            self.add(0, &chain, sample);
        }
    }

    fn name(&mut self, tid: i32, name: &str) {
        self.recording.at(0).comm(tid / 10 * 10, tid, name);
    }

    fn save(mut self, scratch: &Scratch, name: &str) -> Result {
        self.recording.features.set_sample_times(START, self.end);
        scratch.write(name, self.recording.file_bytes(Compression::None))?;
        Ok(())
    }
}

fn at(tid: i32, millisecond: u64) -> Sample<'static> {
    Sample {
        pid: tid / 10 * 10,
        tid,
        time: START + millisecond * MILLISECOND,
        period: 1,
        ..Sample::default()
    }
}

pub fn write_all(scratch: &Scratch) -> Result {
    many_threads().save(scratch, "threads.data")?;
    awkward_names().save(scratch, "names.data")?;
    write_phases(scratch)?;
    parallel_build().save(scratch, "build.data")?;
    for (name, slowed, unsteady) in [
        ("a1", 1000, 2000),
        ("a2", 1010, 3000),
        ("a3", 990, 2500),
        ("b1", 3000, 3600),
        ("b2", 3010, 2600),
        ("b3", 2990, 3100),
    ] {
        let mut run = Builder::clock();
        run.run(10, 0, slowed, "main;slowed");
        run.run(10, slowed, 1200, "main;untouched");
        run.run(10, slowed + 1200, unsteady, "main;unsteady");
        run.save(scratch, &format!("{name}.data"))?;
    }
    write_wall_clock(scratch, "wall.data", 100)?;
    write_wall_clock(scratch, "longer.data", 300)?;
    write_trace(scratch, "pt", Format::IntelPt)?;
    write_trace(scratch, "etm", Format::Etm4)?;
    switch_records().save(scratch, "switches.data")?;
    scheduler().save(scratch, "sched.data")?;
    million().save(scratch, "million.data")
}

fn many_threads() -> Builder {
    let mut builder = Builder::clock();
    for number in 0..4000 {
        let tid = 10 + number;
        builder.name(tid, &format!("pool-{number}"));
        builder.run(tid, number as u64, 1, "main;work");
    }
    builder
}

/// 13,000 samples, so that one is too thin for an SVG.
fn awkward_names() -> Builder {
    const SORT: &str = "std::__introsort_loop<__gnu_cxx::__normal_iterator<int*, std::vector<int, \
                        std::allocator<int> > >, long, __gnu_cxx::__ops::_Iter_comp_iter<Less> >";
    const PLUS: &str = "std::operator+<char, std::char_traits<char>, std::allocator<char> >";
    const JAVA: &str = "java.lang.String java.lang.StringBuilder.substring(int, int)";
    let mut builder = Builder::clock();
    builder.name(10, "app");
    for caller in 0..2000 {
        builder.run(10, caller, 1, &format!("main;caller{caller};thin"));
    }
    let mut time = 2000;
    for (function, samples) in [
        ("Less::operator()", 3250),
        ("operator new", 2600),
        (SORT, 2600),
        (PLUS, 1300),
        (JAVA, 1237),
        ("?", 13),
    ] {
        builder.run(10, time, samples, &format!("main;{function}"));
        time += samples;
    }
    builder
}

/// Two threads, with nothing between 300 and 700 ms.
pub fn write_phases(scratch: &Scratch) -> Result {
    let mut builder = Builder::clock();
    builder.name(10, "app");
    builder.name(11, "helper");
    builder.recording.mmap(10, 0x10_0000, 0x1_0000, 0, "//anon");
    builder.run(10, 0, 100, "main;parse;expr;term;expr;term;number");
    builder.run(10, 100, 200, "main;draw;lib_fill;lib_span;lib_pixel");
    builder.run(10, 700, 200, "main;parse;expr;ns::expr");
    builder.run(10, 900, 100, "main;draw;lib_fill;shade;lib_pixel");
    builder.run(11, 0, 50, "serve;parse;expr");
    builder.run(11, 50, 30, "serve;log");

    let mut map = String::new();
    for (index, name) in builder.names.iter().enumerate() {
        map += &format!("{:x} 100 {name}\n", 0x10_0000 + 0x100 * index);
    }
    scratch.write("tmp/perf-10.map", map)?;
    builder.save(scratch, "phases.data")
}

fn parallel_build() -> Builder {
    let mut builder = Builder::clock();
    let mut lines = Vec::new();
    let files = [("quick", 50), ("slow", 900), ("middle", 300)];
    for ((file, milliseconds), pid) in files.into_iter().zip([10, 20, 30]) {
        builder.name(pid, "cc1");
        builder.run(pid, pid as u64, milliseconds, "main;compile");
        let line = format!("/usr/lib/gcc/cc1 -quiet -I include src/{file}.c -o /tmp/cc{pid}.s ");
        lines.push(CommandLine {
            pid,
            during: 0..u64::MAX,
            arguments: line.replace(' ', "\0").into(),
        });
    }
    builder.recording.features.set_process_command_lines(&lines);
    builder
}

/// `consumer` runs for 100 ms, waits 300 for `producer` and 20 for a CPU, and runs for 80.
/// `producer` waits 150 ms for a disk, runs for 250, and sleeps for `rest`.
pub fn write_wall_clock(scratch: &Scratch, name: &str, rest: u64) -> Result {
    let like = event("", 1, SampleType::CALLCHAIN).attr;
    let events = vec![
        Role::WallClock.event(&like, vec![1]),
        Role::Wakeups.event(&like, vec![2]),
    ];
    let mut builder = Builder::new(Recording::new(Endian::Little, events));
    builder.name(10, "consumer");
    builder.name(11, "producer");
    let waiting = |state, kind, call, waker| Activity {
        state,
        reason: Reason { kind, call },
        waker,
        ..Activity::default()
    };
    let running = Activity {
        state: State::Running,
        is_pooled: true,
        ..Activity::default()
    };
    let locked = waiting(State::Sleeping, Kind::Lock, Some(FUTEX), None);
    let unlocked = Activity {
        waker: Some(Waker::Thread(11)),
        ..locked
    };
    let queued = waiting(State::Runnable, Kind::Woken, None, None);
    let disk = waiting(
        State::Uninterruptible,
        Kind::Disk,
        None,
        Some(Waker::Interrupt),
    );
    let timer = waiting(State::Sleeping, Kind::Timer, None, None);

    for (tid, end, length, stack, activity) in [
        (10, 100, 100, "main;consume", running),
        (11, 150, 150, "serve;load", disk),
        (10, 200, 100, "main;take", locked),
        (11, 250, 100, "serve;produce", running),
        (10, 300, 100, "main;take", locked),
        (11, 350, 100, "serve;produce", running),
        (10, 400, 100, "main;take", unlocked),
        (11, 400, 50, "serve;put", running),
        (10, 420, 20, "main;take", queued),
        (10, 500, 80, "main;consume", running),
        (11, 400 + rest, rest, "serve;rest", timer),
    ] {
        let chain = builder.chain(stack);
        let sample = Sample {
            period: length * MILLISECOND,
            transaction: activity.word(),
            ..at(tid, end)
        };
        builder.add(0, &chain, sample);
    }

    let wakeup = Activity {
        woken: Some(10),
        ..unlocked
    };
    let sample = Sample {
        period: 300 * MILLISECOND,
        transaction: wakeup.word(),
        ..at(11, 400)
    };
    let chain = builder.chain("serve;put");
    builder.add(1, &chain, sample);
    builder.save(scratch, name)
}

/// A hardware trace, and in a JSON file how often its path called each function.
fn write_trace(scratch: &Scratch, name: &str, format: Format) -> Result {
    let program = Program::busy(format.arch(), 0x40_0000);
    let path = trace::run(&[&program], 1, 3000);
    let (file, offset) = program.busy_file();
    scratch.write(&format!("{name}-busy"), file)?;

    let mut tracer = Tracer::new(format);
    tracer.turn(100, 2 * START, &path);
    let mut recording = Recording::traced(format);
    recording.exec(100, "busy");
    recording.mmap(100, program.start, 4096, offset, format!("/{name}-busy"));
    let bytes = recording.trace(0, &tracer).file_bytes(Compression::None);
    scratch.write(&format!("{name}.data"), bytes)?;

    let mut truth = serde_json::json!({ "instructions": path.len() });
    for (index, function) in Program::BUSY_FUNCTIONS {
        let calls = path.iter().filter(|step| {
            matches!(step.op, Op::Call(_) | Op::CallIndirect(_))
                && step.next == program.address(index)
        });
        truth[function] = calls.count().into();
    }
    scratch.write(&format!("{name}.json"), truth.to_string())?;
    Ok(())
}

/// It runs for 10 ms, sleeps for 30, runs for 10, is preempted for 5, and runs for 10.
fn switch_records() -> Builder {
    let mut builder = Builder::clock();
    builder.recording.events[0].attr.flags |= AttrFlags::CONTEXT_SWITCH;
    builder.name(10, "app");
    for (start, preempted) in [(0, false), (40, true), (55, false)] {
        for (time, out) in [(start, false), (start + 10, true)] {
            let switch = Body::Switch(Switch {
                out,
                preempted,
                other: None,
            });
            builder
                .recording
                .at(at(10, time).time)
                .body(10, 10, &switch);
        }
        builder.run(10, start + 1, 9, "main;work");
    }
    builder
}

/// `reader` sleeps from 10 ms until `writer` wakes it at 40, and gets the CPU at 45.
fn scheduler() -> Builder {
    let field = |name, offset| format!("field:int {name}; offset:{offset}; size:4; signed:1;\n");
    let switch = ["prev_pid", "prev_state", "next_pid"];
    let formats = [("sched_switch", &switch[..]), ("sched_waking", &["pid"])];
    let mut data = tracefmt::TracingData::new(4096, Vec::new(), Vec::new(), Vec::new());
    let mut events = Vec::new();
    for ((name, fields), id) in formats.into_iter().zip(1..) {
        let mut format = format!("name: {name}\nID: {id}\n");
        for (index, name) in fields.iter().enumerate() {
            format += &field(name, 4 * index);
        }
        format += &format!("print fmt: \"{0}=%d\", REC->{0}", fields[0]);
        data.add(b"sched", format.into());

        let more = SampleType::CPU | SampleType::RAW | SampleType::CALLCHAIN;
        let mut event = event(&format!("sched:{name}"), id, more);
        event.attr.kind = attr::TYPE_TRACEPOINT;
        event.attr.config = id;
        events.push(event);
    }
    let mut builder = Builder::new(Recording::new(Endian::Little, events));
    let features = &mut builder.recording.features;
    features.set(features::TRACING_DATA, data.to_bytes());
    builder.name(10, "reader");
    builder.name(20, "writer");

    let chain = builder.chain("main;schedule");
    for (event, tid, time, fields) in [
        (0, 0, 0, [0, 0, 10]),
        (0, 10, 10, [10, 1, 20]),
        (1, 20, 40, [10, 0, 0]),
        (0, 20, 45, [20, 0, 10]),
        (0, 10, 50, [10, 0, 20]),
    ] {
        let raw = fields.map(i32::to_le_bytes).concat();
        let sample = Sample {
            raw: &raw,
            ..at(tid, time)
        };
        builder.add(event, &chain, sample);
    }
    builder
}

/// Eight threads that wander among 20,000 stacks, in an order that does not compress.
fn million() -> Builder {
    let mut builder = Builder::clock();
    let mut state = 1u64;
    let mut below = |limit: u64| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) % limit
    };
    let mut chains = Vec::new();
    for _ in 0..20_000 {
        let stack = format!("main;a{};b{};c{}", below(30), below(100), below(300));
        chains.push(builder.chain(&stack));
    }
    for number in 0..1_000_000 {
        let sample = Sample {
            time: START + number * 31_250 + below(5000),
            period: 250_000,
            ..at(10 + (number % 8) as i32, 0)
        };
        builder.add(0, &chains[below(20_000) as usize], sample);
    }
    builder
}
