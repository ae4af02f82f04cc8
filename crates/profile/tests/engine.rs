//! The engine against a resolver that sorts everything.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, Mutex};

use base::Endian;
use perfdata::sample::marker;
use perfdata::{
    AttrFlags, Body, Chunk, ChunkSource, CpuMode, ReadFormat, Records, Sample, SampleType, Words,
};
use profile::{
    Detail, Dimensions, FrameId, Order, Profile, Query, Request, Resolver, Session, Summary, Visit,
    Visitor,
};
use proptest::prelude::*;
use symbols::{LocalHost, Options, Recorded, Symbolizer};
use testkit::Recording;
use testkit::naive::{self, Resolved};
use testkit::recording::{event, word_bytes};

struct Pieces(VecDeque<Vec<u8>>);

impl ChunkSource for Pieces {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, perfdata::Error> {
        Ok(self
            .0
            .pop_front()
            .map(|records| Chunk::new(records, Endian::Little, 0)))
    }
}

fn session(recording: &Recording, records_per_chunk: usize) -> Session {
    let records: Vec<&[u8]> = Records::new(&recording.records, Endian::Little)
        .map(|(_, record)| record.bytes)
        .collect();
    let source = Pieces(
        records
            .chunks(records_per_chunk)
            .map(<[_]>::concat)
            .collect(),
    );
    let header = Arc::new(recording.header());
    let options = Options {
        ignore_vmlinux: true,
        ..Options::default()
    };
    Session::new(
        "made-up".into(),
        header,
        Box::new(source),
        Symbolizer::new(Arc::new(LocalHost), options, Recorded::default()).unwrap(),
    )
}

struct Lister<'a> {
    batch: Vec<Resolved>,
    all: &'a Mutex<Vec<Resolved>>,
}

impl Visitor for Lister<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let (leaf, mut stack) = (resolver.leaf(visit.sample), Vec::new());
        resolver.stack(visit.sample, usize::MAX, |_, frame| stack.push(frame));
        let catalog = resolver.session.catalog();
        let place = |id: FrameId| {
            let frame = catalog.frame(id);
            Some((catalog.path_of(frame).to_owned(), frame.position.0))
                .filter(|(path, _)| path != profile::UNKNOWN)
        };
        let (&Sample { time, tid, .. }, comm) = (
            visit.sample,
            resolver.timeline.comm_name(resolver.comm()).into_owned(),
        );
        self.batch.push(Resolved {
            time,
            tid,
            comm,
            leaf: place(leaf),
            stack: stack.into_iter().map(place).collect(),
        });
    }

    fn end_batch(&mut self) -> std::io::Result<()> {
        self.all.lock().unwrap().append(&mut self.batch);
        Ok(())
    }
}

fn list(session: &Session, request: Request) -> (Vec<Resolved>, Summary) {
    let (all, detail) = (
        Mutex::default(),
        Detail {
            addresses: true,
            ..Detail::default()
        },
    );
    let (_, summary) = session
        .run(
            &Request {
                fields: SampleType::all(),
                detail,
                ..request
            },
            || Lister {
                batch: Vec::new(),
                all: &all,
            },
        )
        .unwrap();
    (all.into_inner().unwrap(), summary)
}

fn in_time_order(workers: usize) -> Request<'static> {
    Request {
        order: Order::Time,
        workers: NonZero::new(workers),
        ..Request::default()
    }
}

/// What happens, on which CPU, and some small numbers to say to whom and where.
type Step = (u8, usize, [u64; 4]);

/// Plays the steps into three ring buffers, and empties one of them now and then, in turn, as a recorder does.
fn play(steps: &[Step], with_rounds: bool) -> Recording {
    let (mut recording, mut rings, mut next_ring) =
        (Recording::with_chains(), [const { Vec::new() }; 3], 0);
    let mut written = Vec::new();
    for (index, &(what, cpu, [a, b, c, d])) in steps.iter().enumerate() {
        let (pid, other) = (a as i32 % 4 + 1, b as i32 % 4 + 1);
        let (user, kernel) = (
            |slot: u64| 0x1000 + slot * 0x80,
            |slot: u64| 0xffff_0000 + slot * 0x80,
        );
        // Two records at a time share their timestamp.
        recording.at(1000 + index as u64 / 2);
        match what {
            0..=3 => recording.mmap(
                pid,
                user(b),
                (c + 1) * 0x80,
                d * 0x1000,
                format!("/no/such/file{index}"),
            ),
            4 => recording.fork(pid, other, other),
            5 => recording.fork(pid, pid, pid + 10),
            6 => recording.exec(pid, format!("exec{index}")),
            7 => recording.comm(pid, pid + 10 * (b as i32 % 2), format!("comm{index}")),
            8 => recording.ksymbol(
                kernel(b),
                (c as u32 + 1) * 0x80,
                if d < 3 {
                    String::new()
                } else {
                    format!("bpf_prog_{index}")
                },
            ),
            9 => recording.exit(pid, pid),
            10..=13 => recording.sample(
                pid,
                pid + 10 * (d as i32 % 2),
                &[],
                &[user(b), user(c) + 1, user(d + 8)],
            ),
            14..=16 => recording.sample(pid, pid, &[kernel(b), kernel(d) + 5], &[user(c)]),
            _ => {
                written.append(&mut rings[next_ring]);
                next_ring = (next_ring + 1) % rings.len();
                if next_ring == 0 && with_rounds {
                    written.append(&mut recording.round().records);
                }
                continue;
            }
        };
        rings[cpu].append(&mut recording.records);
    }
    recording.records = [written, rings.concat()].concat();
    recording
}

proptest! {
    #![proptest_config(testkit::seeded(150))]

    #[test]
    fn agrees_with_the_naive_resolver(
        steps in prop::collection::vec((0u8..21, 0usize..3, prop::array::uniform4(0u64..10)), 0..250),
        with_rounds: bool,
        records_per_chunk in 1usize..20,
        workers in 1usize..4,
    ) {
        let recording = play(&steps, with_rounds);
        let (ordered, unordered, folded) = (session(&recording, records_per_chunk), session(&recording, records_per_chunk), session(&recording, 7));
        let mut expected = naive::resolve(&recording.records, Endian::Little, &ordered.header.events);
        prop_assert_eq!(&list(&ordered, in_time_order(workers)).0, &expected);

        let request = Request { workers: NonZero::new(workers), ..Request::default() };
        let mut found = list(&unordered, request.clone()).0;
        found.sort();
        expected.sort();
        prop_assert_eq!(&found, &expected);

        let dimensions = Dimensions { tid: true, stack_depth: usize::MAX, ..Dimensions::default() };
        let query = Query { dimensions, ..Query::default() };
        let (profile, _) = Profile::collect(&folded, &query, request).unwrap();
        let catalog = folded.catalog();
        let mut stacks = Vec::new();
        for stack in profile.stacks() {
            let paths: Vec<&str> = stack.chain().map(|frame| catalog.path_of(catalog.frame(frame))).collect();
            stacks.extend(vec![(profile.contexts()[stack.context].tid, paths); stack.weight.samples as usize]);
        }
        let mut expected: Vec<(i32, Vec<&str>)> = (expected.iter())
            .map(|sample| (sample.tid, sample.stack.iter().map(|place| place.as_ref().map_or("[unknown]", |(path, _)| path)).collect()))
            .collect();
        stacks.sort();
        expected.sort();
        prop_assert_eq!(stacks, expected);
    }
}

#[test]
fn more_than_fits_in_memory_without_rounds() {
    let mut recording = Recording::new(Endian::Little, vec![event("big", 1, SampleType::RAW)]);
    let ballast = vec![0; 60_000];
    for index in 0..1000 {
        let sample = Sample {
            mode: CpuMode::User,
            ip: 0x1000,
            pid: 1,
            tid: 1,
            raw: &ballast,
            ..Sample::default()
        };
        recording.at(5000 - index).sample_of(0, sample);
    }
    recording
        .at(4500)
        .mmap(1, 0x1000, 0x1000, 0, "/no/such/file");
    let session = session(&recording, 4);
    assert_eq!(
        list(&session, in_time_order(2)).0,
        naive::resolve(&recording.records, Endian::Little, &session.header.events)
    );
}

#[test]
fn a_deferred_chain_joins_its_samples_rounds_later() {
    let mut recording = Recording::with_chains();
    recording.events[0].attr.flags |= AttrFlags::DEFER_CALLCHAIN;
    recording
        .mmap(1, 0x1000, 0x1000, 0, "/no/such/file")
        .ksymbol(0xffff_0000, 16, "bpf_prog_a");
    for cookie in [77, 77, 78] {
        let chain = word_bytes(&[marker::KERNEL, 0xffff_0000, marker::USER_DEFERRED, cookie]);
        let callchain = Words::new(&chain, Endian::NATIVE);
        recording
            .sample_of(
                0,
                Sample {
                    mode: CpuMode::Kernel,
                    ip: 0xffff_0000,
                    pid: 1,
                    tid: 1,
                    callchain,
                    ..Sample::default()
                },
            )
            .round();
    }
    recording.sample(2, 2, &[], &[0x1000]).round().round();
    recording.body(
        1,
        1,
        &Body::DeferredChain {
            cookie: 77,
            addresses: Words::new(&word_bytes(&[0x1010, 0x1020]), Endian::NATIVE),
        },
    );
    let (samples, summary) = list(&session(&recording, 1), in_time_order(2));
    let positions = |sample: &Resolved| {
        sample
            .stack
            .iter()
            .flatten()
            .map(|(_, position)| *position)
            .collect::<Vec<_>>()
    };
    let joined = vec![0xffff_0000, 0x10, 0x20];
    assert_eq!(
        samples.iter().map(positions).collect::<Vec<_>>(),
        [joined.clone(), joined, vec![0xffff_0000], vec![]]
    );
    assert!(
        summary.diagnostics(false)[0]
            .message
            .starts_with("no user stack for 1 sample")
    );
}

#[test]
fn a_leaders_sample_counts_for_each_counter_that_moved() {
    let mut recording = Recording::new(
        Endian::Little,
        vec![
            event("leader", 1, SampleType::READ),
            event("member", 2, SampleType::READ),
        ],
    );
    recording
        .events
        .iter_mut()
        .for_each(|event| event.attr.read_format = ReadFormat::GROUP | ReadFormat::ID);
    for (leader, member) in [(100, 7), (250, 7), (300, 9)] {
        let values = word_bytes(&[2, leader, 1, member, 2]);
        recording.sample_of(
            0,
            Sample {
                read: Words::new(&values, Endian::NATIVE),
                ..Sample::default()
            },
        );
    }
    let (profile, _) = Profile::collect(
        &session(&recording, 1),
        &Query::default(),
        Request::default(),
    )
    .unwrap();
    let mut totals: Vec<_> = profile
        .stacks()
        .map(|stack| {
            (
                profile.contexts()[stack.context].event,
                stack.weight.samples,
                stack.weight.period,
            )
        })
        .collect();
    totals.sort();
    assert_eq!(totals, [(0, 3, 300), (1, 2, 9)]);
}

#[test]
fn an_endless_view_forgets_ended_processes_but_not_what_their_children_use() {
    let mut recording = Recording::with_chains();
    recording
        .mmap(1, 0x1000, 0x1000, 0, "/no/such/file")
        .fork(1, 2, 2)
        .exit(1, 1);
    for pid in 3..100 {
        recording
            .at(pid as u64 * 1_000_000_000)
            .fork(2, pid, pid)
            .exit(pid, pid)
            .sample(2, 2, &[], &[0x1000])
            .round();
    }
    let session = session(&recording, 1);
    let (samples, _) = list(
        &session,
        Request {
            forget_exited: true,
            ..in_time_order(1)
        },
    );
    assert_eq!(
        samples
            .iter()
            .filter(|sample| sample.leaf.is_some())
            .count(),
        97
    );
    assert!(session.timeline().threads().len() < 20);
}

/// Which process forks or maps, counted back from the youngest, and where.
type Birth = (u8, [u64; 3]);

/// Mostly the youngest process acts, so chains of forks get long, and one space gets many maps.
fn family(steps: &[Birth], forks_in_100: u8) -> Recording {
    let mut recording = Recording::with_chains();
    let mut youngest = 1;
    for &(what, [who, slot, len]) in steps {
        let back = who.saturating_sub(55) as i32;
        let pid = (youngest - back).max(1);
        let start = 0x1000 + slot * 0x80;
        if what < forks_in_100 {
            youngest += 1;
            recording.fork(pid, youngest, youngest);
        } else {
            // Equal offsets make some maps repeat what is there.
            let path = format!("/no/such/file{}", what % 3);
            recording.mmap(pid, start, (len % 4 + 1) * 0x80, start, path);
        }
        recording.sample(
            pid,
            pid,
            &[],
            &[start, 0x1000 + len * 0x80, 0x1001 + who * 0x80],
        );
    }
    recording
}

proptest! {
    #![proptest_config(testkit::seeded(30))]

    #[test]
    fn many_maps_and_generations_agree_with_the_naive_resolver(
        steps in prop::collection::vec((0u8..100, prop::array::uniform3(0u64..60)), 0..700),
        forks_in_100 in prop::sample::select(&[0, 3, 40][..]),
    ) {
        let recording = family(&steps, forks_in_100);
        let session = session(&recording, 100);
        let expected = naive::resolve(&recording.records, Endian::Little, &session.header.events);
        prop_assert_eq!(list(&session, in_time_order(2)).0, expected);
    }
}

#[test]
fn the_maps_of_ended_processes_are_dropped_only_after_their_samples() {
    let mut recording = Recording::with_chains();
    // A process lives on after its first thread.
    recording
        .mmap(1, 0x1000, 0x1000, 0, "/no/such/server")
        .fork(1, 1, 2)
        .exit(1, 1);
    for index in 0..20_000 {
        let pid = 10 + index % 3000;
        let path = format!("/no/such/tool{}", index / 5000);
        let start = 0x2000 + index as u64 * 0x1000;
        recording
            .at(2_000_000_000 + index as u64 * 10_000_000)
            .fork(1, pid, pid)
            .exec(pid, "tool")
            .mmap(pid, start, 0x1000, 0, path)
            .exit(pid, pid)
            .sample(pid, pid, &[], &[start])
            .sample(1, 2, &[], &[0x1000]);
        if index % 100 == 0 {
            recording.round();
        }
    }
    let events = recording.header().events;
    let expected = naive::resolve(&recording.records, Endian::Little, &events);

    for order in [Order::Time, Order::Any] {
        let session = session(&recording, 500);
        let request = Request {
            order,
            ..in_time_order(3)
        };
        let (mut samples, _) = list(&session, request);
        samples.sort();
        assert!(samples == expected);
        assert_eq!(session.timeline().objects().len(), 5);
        assert!(session.timeline().space_count() < 20_000);
    }
}
