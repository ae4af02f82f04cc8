//! Recordings of tracepoints whose every event and time is chosen by the test.

use base::Endian;
use perfdata::sample::marker;
use perfdata::{Body, CpuMode, Sample, SampleId, SampleType, Sink, Words, attr, features};
use testkit::recording::{event, word_bytes};
use testkit::{Recording, Sandbox, text};
use tracefmt::TracingData;

/// The tests' times are microseconds after this one, which is in nanoseconds.
const START: u64 = 10_000_000_000;

/// Each with its fields. A number takes 8 bytes, and an array as many as its name says.
const TRACEPOINTS: [(&str, &str); 12] = [
    ("sched:sched_switch", "prev_pid prev_state next_pid"),
    ("sched:sched_waking", "pid"),
    ("sched:sched_stat_runtime", "pid runtime"),
    ("sched:sched_migrate_task", "pid orig_cpu dest_cpu"),
    ("lock:contention_begin", "lock_addr flags"),
    ("lock:contention_end", "lock_addr"),
    ("raw_syscalls:sys_enter", "id args[48]"),
    ("raw_syscalls:sys_exit", "id ret"),
    ("ferf_trace_1:ferf_path_pointer", "pointer"),
    ("ferf_trace_1:ferf_path", "pathname[32]"),
    ("probe:walk", "depth"),
    ("probe:walk__return", "depth"),
];

const SWITCH_TEMPLATE: &str = r#""prev_state=%s ==> next_comm=", REC->prev_state == 0 ? "R" : REC->prev_state == 1 ? "S" : "D""#;

fn format_file(id: usize, name: &str, fields: &str) -> String {
    let mut text = format!("name: {name}\nID: {id}\n");
    let mut offset = 0;
    for field in fields.split(' ') {
        let (kind, size) = match field.split_once('[') {
            Some((_, size)) => ("char", size.trim_end_matches(']').parse().unwrap()),
            None => ("long", 8),
        };
        text += &format!("field:{kind} {field}; offset:{offset}; size:{size}; signed:1;\n");
        offset += size;
    }
    let template = if name == "sched_switch" {
        SWITCH_TEMPLATE
    } else {
        "\"\""
    };
    text + "print fmt: " + template
}

/// Its process 10 has the threads `app` (10) and `helper` (11). There are two CPUs.
pub struct MadeUp {
    pub recording: Recording,
    /// Of the events that follow.
    pub cpu: i32,
    endian: Endian,
}

impl MadeUp {
    /// With the tracepoints whose names start with one of `prefixes`.
    pub fn new(prefixes: &[&str]) -> MadeUp {
        MadeUp::on("x86_64", Endian::Little, prefixes)
    }

    pub fn on(arch: &str, endian: Endian, prefixes: &[&str]) -> MadeUp {
        let mut data = TracingData::new(4096, Vec::new(), Vec::new(), Vec::new());
        data.layout.endian = endian;
        let mut events = Vec::new();
        for (id, (name, fields)) in (1..).zip(TRACEPOINTS) {
            if !prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                continue;
            }
            let mut more = SampleType::CPU | SampleType::RAW;
            if name.starts_with("lock:") {
                more |= SampleType::CALLCHAIN;
            }
            let mut event = event(name, id as u64, more);
            event.attr.kind = attr::TYPE_TRACEPOINT;
            event.attr.config = id as u64;
            event.attr.flags |= perfdata::AttrFlags::INHERIT;
            events.push(event);
            let (system, name) = name.split_once(':').unwrap();
            data.add(system.as_bytes(), format_file(id, name, fields).into());
        }

        let mut recording = Recording::new(endian, events);
        recording
            .features
            .set(features::TRACING_DATA, data.to_bytes());
        recording
            .features
            .set_string(features::ARCH, arch.as_bytes());
        recording.features.set_cpu_counts(2, 2);
        recording
            .comm(10, 10, "app")
            .fork(10, 10, 11)
            .comm(10, 11, "helper");
        MadeUp {
            recording,
            cpu: 0,
            endian,
        }
    }

    pub fn emit(&mut self, time: u64, tid: i32, name: &str, values: &[i64]) -> &mut Self {
        self.emit_with_stack(time, tid, name, values, &[])
    }

    /// `stack` has kernel addresses, from the leaf outward.
    pub fn emit_with_stack(
        &mut self,
        time: u64,
        tid: i32,
        name: &str,
        values: &[i64],
        stack: &[u64],
    ) -> &mut Self {
        let mut raw = Vec::new();
        for value in values {
            Sink::new(&mut raw, self.endian).u64(*value as u64);
        }
        self.emit_raw(time, tid, name, raw, stack)
    }

    /// `name` is without its subsystem.
    pub fn emit_raw(
        &mut self,
        time: u64,
        tid: i32,
        name: &str,
        mut raw: Vec<u8>,
        stack: &[u64],
    ) -> &mut Self {
        raw.resize(60, 0);
        let chain = word_bytes(&[&[marker::KERNEL], stack].concat());
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip: stack.first().copied().unwrap_or(0),
            pid: if tid == 0 { 0 } else { 10 },
            tid,
            cpu: self.cpu,
            period: 1,
            raw: &raw,
            callchain: Words::new(&chain, Endian::NATIVE),
            ..Sample::default()
        };
        let suffix = format!(":{name}");
        let mut events = self.recording.events.iter();
        let event = events
            .position(|it| it.name.ends_with(suffix.as_bytes()))
            .unwrap();
        self.recording
            .at(START + time * 1000)
            .sample_of(event, sample);
        self
    }

    /// The kernel's report that `cpu` has lost events since its last one.
    pub fn lose(&mut self, time: u64) -> &mut Self {
        let first = &self.recording.events[0];
        let id = SampleId {
            time: START + time * 1000,
            cpu: self.cpu,
            id: first.ids[0],
            ..SampleId::default()
        };
        let body = Body::Lost {
            id: id.id,
            count: 5,
        };
        let mut sink = Sink::new(&mut self.recording.records, self.endian);
        assert!(body.encode(&mut sink, &first.attr, &id));
        self
    }

    pub fn sandbox(&self) -> Sandbox {
        Sandbox::new(env!("CARGO_BIN_EXE_ferf")).with(&self.recording)
    }
}

/// Both outputs of a run that has to succeed, with one space between words and no blank lines.
pub fn lines(sandbox: &Sandbox, command: &str) -> Vec<String> {
    let ran = sandbox.ran(command);
    [text::lines(&ran.stdout), text::lines(&ran.stderr)].concat()
}

/// The lines of `expected` have to follow each other somewhere in the output.
#[track_caller]
pub fn check(sandbox: &Sandbox, command: &str, expected: &str) {
    let found = lines(sandbox, command);
    let expected = Vec::from_iter(expected.trim().lines().map(str::trim));
    let is_there = found.windows(expected.len()).any(|it| it == expected);
    assert!(is_there, "ferf {command}:\n{}", found.join("\n"));
}

#[track_caller]
pub fn lacks(sandbox: &Sandbox, command: &str, text: &str) {
    let found = lines(sandbox, command).join("\n");
    assert!(!found.contains(text), "ferf {command}:\n{found}");
}
