//! Paths in user space.

use perfdata::{RecordKind, Sample, SampleType};
use testkit::Recording;
use testkit::trace::{Format, Op, Program, Tracer, run};

use crate::{Busy, MILLISECOND, START, addresses, decode, load, sandbox};

#[test]
fn a_trace_of_many_pieces_gives_the_path_with_any_number_of_threads() {
    for format in Format::ALL {
        let busy = Busy::recorded(format, 180_000);
        assert!(
            busy.tracer.bytes.len() > 32 << 10,
            "{}",
            busy.tracer.bytes.len()
        );
        for workers in [1, 3] {
            let (decoded, warnings) = decode(&busy.sandbox, &format!("--workers {workers}"));
            assert!(decoded == addresses(&busy.path), "{format:?}: {warnings}");
            assert_eq!(warnings, "");
        }
    }
}

/// The two programs lie at one address, so only the right thread's code gives the path.
#[test]
fn tasks_switch_and_migrate_between_two_cpus() {
    const TURN: usize = 700;
    for format in Format::ALL {
        let sandbox = sandbox();
        let mut recording = Recording::traced(format);
        let first = Program::busy(format.arch(), 0x40_0000);
        let mut second = first.clone();
        second.ops.swap(1, 2);
        second.ops[9] = Op::Return;
        load(&sandbox, &mut recording, 100, &first);
        load(&sandbox, &mut recording, 200, &second);
        let tasks = [
            (100, run(&[&first], 1, 6 * TURN)),
            (200, run(&[&second], 2, 6 * TURN)),
        ];

        let mut tracers = [Tracer::new(format), Tracer::new(format)];
        let mut expected = String::new();
        let mut time = START;
        for (round, cpus) in [[0, 0], [0, 1], [1, 0], [1, 1], [0, 1], [1, 0]]
            .iter()
            .enumerate()
        {
            for ((tid, path), &cpu) in tasks.iter().zip(cpus) {
                let turn = &path[round * TURN..][..TURN];
                time += MILLISECOND;
                tracers[cpu].turn(*tid, time, turn);
                for step in turn {
                    expected += &format!("{tid} [00{cpu}] {:x} ", step.address);
                }
            }
        }
        recording.trace(0, &tracers[0]).trace(1, &tracers[1]);
        recording.save(sandbox.root());

        let listed = sandbox.ok("script --itrace=i1i -F tid,cpu,ip --symfs .");
        let is_same = listed.split_whitespace().eq(expected.split_whitespace());
        assert!(is_same, "{format:?}");
    }
}

/// The kernel records a switch before it stops the old thread's trace.
#[test]
fn a_thread_that_was_not_traced_gets_none_of_the_trace() {
    let mut busy = Busy::new(Format::IntelPt, 40_000);
    busy.tracer.turn(Busy::PID, START, &busy.path);
    let stranger = perfdata::SampleId {
        pid: 777,
        tid: 777,
        time: START + 1,
        ..Default::default()
    };
    busy.recording
        .kernel_record(RecordKind::SWITCH_CPU_WIDE, stranger, |sink| {
            _ = sink.u64(0)
        })
        .trace_of_thread(0, Busy::PID, &busy.tracer)
        .save(busy.sandbox.root());
    assert!(decode(&busy.sandbox, "").0 == addresses(&busy.path));
}

#[test]
fn an_overflow_is_a_gap_that_is_told() {
    for format in Format::ALL {
        let mut busy = Busy::new(format, 3000);
        let last_decision = busy.path[..1000]
            .iter()
            .rposition(|step| matches!(step.op, Op::JumpIf(_)));
        let before = &busy.path[..=last_decision.unwrap()];
        let after = &busy.path[2000..];
        busy.tracer
            .begin(Busy::PID, START, before[0].address)
            .follow(before);
        busy.tracer
            .overflow(after[0].address)
            .follow(after)
            .end(after[999].next);
        busy.save();

        let (decoded, warnings) = decode(&busy.sandbox, "");
        assert!(
            decoded == addresses(&[before, after].concat()),
            "{format:?}"
        );
        assert!(
            warnings.contains("faster than it could store it"),
            "{warnings}"
        );
        let errors = busy.sandbox.ok("script --itrace=e --symfs .");
        assert_eq!(errors.matches("instruction trace error").count(), 1);
        assert_eq!(busy.sandbox.ok("script --itrace=e-o --symfs ."), "");
    }
}

#[test]
fn missing_code_is_named_with_the_remedy_and_nothing_is_guessed() {
    for format in Format::ALL {
        let busy = Busy::recorded(format, 500);
        std::fs::remove_file(busy.sandbox.root().join("busy100")).unwrap();
        let (decoded, warnings) = decode(&busy.sandbox, "");
        assert_eq!(decoded, []);
        assert!(
            warnings.contains("in busy100: the code is missing"),
            "{warnings}"
        );
        assert!(warnings.contains("--symfs"), "{warnings}");
    }
}

#[test]
fn a_file_of_bare_code_serves() {
    let format = Format::Ete;
    let mut busy = Busy::new(format, 500);
    let program = Program::busy(format.arch(), 0x40_0000);
    busy.sandbox.write("dump.bin", program.bytes());
    busy.recording
        .mmap(Busy::PID, program.start, 4096, 0, "/dump.bin");
    busy.tracer.turn(Busy::PID, START, &busy.path);
    busy.save();
    assert_eq!(decode(&busy.sandbox, "").0, addresses(&busy.path));
}

/// simpleperf's records have an id, but not in the place of an identifier.
#[test]
fn records_without_identifiers_are_read_and_injected() {
    let format = Format::Etm4;
    let program = Program::busy(format.arch(), 0x40_0000);
    let path = run(&[&program], 3, 500);
    let sandbox = sandbox();
    let mut recording = Recording::traced(format);
    recording.events[0].attr.sample_type ^= SampleType::IDENTIFIER | SampleType::ID;
    load(&sandbox, &mut recording, 100, &program);
    recording.trace(1, Tracer::new(format).turn(100, START, &path));
    recording.save(sandbox.root());
    assert_eq!(decode(&sandbox, "").0, addresses(&path));

    sandbox.ok("inject --itrace=i1i --symfs . -i perf.data -o made.data");
    assert_eq!(decode(&sandbox, "-i made.data").0, addresses(&path));
}

#[test]
fn samples_of_trace_that_overlap_give_each_instruction_once() {
    let mut busy = Busy::new(Format::IntelPt, 40_000);
    busy.tracer.turn(Busy::PID, START, &busy.path);
    let sampled = testkit::recording::event("cycles", 2, SampleType::CPU | SampleType::AUX);
    busy.recording.events.push(sampled);
    busy.recording
        .switches(0, &busy.tracer)
        .at(START + MILLISECOND);
    let trace = &busy.tracer.bytes;
    assert!(trace.len() > 7000);
    for range in [0..5003, 1000..6500, 3000..trace.len()] {
        let mut aux = trace[range].to_vec();
        aux.resize(aux.len().next_multiple_of(8), 0);
        let sample = Sample {
            pid: Busy::PID,
            tid: Busy::PID,
            aux: &aux,
            ..Sample::default()
        };
        busy.recording.sample_of(1, sample);
    }
    busy.recording.save(busy.sandbox.root());

    let (mut decoded, _) = decode(&busy.sandbox, "");
    assert_eq!(decoded.split_off(busy.path.len()), [0; 3]);
    assert!(decoded == addresses(&busy.path));
}

#[test]
fn trace_that_the_recorder_did_not_copy_is_told() {
    let mut busy = Busy::new(Format::Ete, 100);
    busy.tracer.turn(Busy::PID, START, &busy.path);
    let on_other_cpu = perfdata::SampleId {
        cpu: 1,
        ..Default::default()
    };
    busy.recording
        .kernel_record(RecordKind::AUX, on_other_cpu, |sink| {
            _ = sink.words([0, 9000, 1])
        });
    busy.save();
    let (decoded, warnings) = decode(&busy.sandbox, "");
    assert_eq!(decoded, addresses(&busy.path));
    assert!(warnings.contains("was full 1 time"), "{warnings}");
    assert!(warnings.contains("the recording lacks 899"), "{warnings}");
}

#[test]
fn damaged_trace_ends_without_a_crash() {
    for format in Format::ALL {
        let mut busy = Busy::recorded(format, 20_000);
        let whole = busy.tracer.bytes.clone();
        for stride in [7, 61, 499] {
            busy.tracer.bytes.clone_from(&whole);
            for (index, byte) in busy
                .tracer
                .bytes
                .iter_mut()
                .step_by(stride)
                .enumerate()
                .skip(3)
            {
                *byte = (index * 89) as u8;
            }
            busy.save();
            let ran = busy.sandbox.run("script --itrace=bi100igle --symfs .");
            assert_eq!(ran.status, Some(0), "{}", ran.stderr);
            assert!(
                ran.stderr.contains("its path was lost"),
                "{format:?}, {stride}"
            );
            busy.sandbox.ok("script -D");
        }
    }
}
