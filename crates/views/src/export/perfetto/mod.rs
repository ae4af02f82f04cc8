//! A trace for Perfetto: samples, threads' states, wakeups, tracepoints and traced calls.
//!
//! It is written as the recording is read. Perfetto sorts the packets itself.

mod proto;
mod sequence;

use std::io;

use base::Diagnostic;
use hashbrown::HashMap;
use perfdata::wall::State;

use super::Output;
use super::names::Kind;
use super::stream::{Legend, Needs, Row, Sink};
use super::timed::Thread;
use super::timed::states::{Stretch, WokenBy};
use proto::{Argument, INSTANT, Packet, SLICE_BEGIN, SLICE_END, Track, TrackEvent};
use sequence::Sequence;

/// The tracks of one thread.
struct ThreadTracks {
    comm: u32,
    own: u64,
    states: Option<u64>,
    /// The traced calls that have begun and not ended, from the root.
    calls: Vec<u32>,
}

struct ProcessTrack {
    uuid: u64,
    name: String,
}

/// Perfetto takes the samples of one sequence to be of one event.
struct EventSequence {
    sequence: Sequence,
    count_by_cpu: HashMap<u32, u64>,
}

pub struct Perfetto<'a> {
    out: Output<'a>,
    /// Of tracks and their events.
    tracks: Sequence,
    by_event: HashMap<usize, EventSequence>,
    processes: HashMap<i32, ProcessTrack>,
    /// By pid and tid.
    threads: HashMap<(i32, i32), ThreadTracks>,
    /// The last that a track or a flow got.
    last_id: u64,
}

impl<'a> Perfetto<'a> {
    pub fn new(out: Output<'a>) -> Perfetto<'a> {
        Perfetto {
            out,
            tracks: Sequence::new(1),
            by_event: HashMap::new(),
            processes: HashMap::new(),
            threads: HashMap::new(),
            last_id: 0,
        }
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn describe(&mut self, track: Track) -> io::Result<()> {
        let packet = Packet {
            track: Some(track),
            ..Packet::default()
        };
        self.tracks.write(self.out, packet)
    }

    /// A process goes by its command line, or else by its main thread's name.
    fn name_process(&mut self, thread: Thread, time: u64, legend: &Legend) -> io::Result<()> {
        let known = self.processes.get(&thread.pid);
        let comm = legend.names.get(thread.comm).name.unwrap_or_default();
        let name = match legend.command_lines.at(thread.pid, time) {
            Some(line) => line,
            None if known.is_none() || thread.pid == thread.tid => comm,
            None => return Ok(()),
        };
        let uuid = match known {
            Some(known) if known.name == name => return Ok(()),
            Some(known) => known.uuid,
            None => self.new_id(),
        };
        let process = ProcessTrack {
            uuid,
            name: name.into(),
        };
        self.processes.insert(thread.pid, process);
        self.describe(Track {
            uuid,
            process: Some(proto::Process {
                pid: thread.pid.max(0),
                name: name.into(),
            }),
            ..Track::default()
        })
    }

    /// Describes a thread that is new or has a new name.
    fn tracks_of(
        &mut self,
        thread: Thread,
        time: u64,
        legend: &Legend,
    ) -> io::Result<&mut ThreadTracks> {
        let key = (thread.pid, thread.tid);
        let known = self.threads.get(&key).map(|it| (it.comm, it.own));
        let uuid = match known {
            Some((_, uuid)) => uuid,
            None => self.new_id(),
        };
        if known != Some((thread.comm, uuid)) {
            self.name_process(thread, time, legend)?;
            self.describe(Track {
                uuid,
                thread: Some(proto::Thread {
                    pid: thread.pid.max(0),
                    tid: thread.tid.max(0),
                    name: legend.names.get(thread.comm).label().into(),
                }),
                ..Track::default()
            })?;
        }
        let tracks = self.threads.entry(key).or_insert(ThreadTracks {
            comm: thread.comm,
            own: uuid,
            states: None,
            calls: Vec::new(),
        });
        tracks.comm = thread.comm;
        Ok(tracks)
    }

    fn state_track(&mut self, thread: Thread, time: u64, legend: &Legend) -> io::Result<u64> {
        let unused = self.new_id();
        let tracks = self.tracks_of(thread, time, legend)?;
        let parent = tracks.own;
        let uuid = *tracks.states.get_or_insert(unused);
        if uuid == unused {
            self.describe(Track {
                uuid,
                name: "state".into(),
                parent,
                ..Track::default()
            })?;
        }
        Ok(uuid)
    }

    fn event(&mut self, kind: i32, track: u64, category: &str, name: &str) -> TrackEvent {
        TrackEvent {
            kind,
            track,
            categories: vec![self.tracks.category(category)],
            name: self.tracks.event_name(name),
            ..TrackEvent::default()
        }
    }

    fn argument(&mut self, name: &str, text: &str) -> Argument {
        Argument {
            name: name.into(),
            interned_text: self.tracks.argument_text(text),
            ..Argument::default()
        }
    }

    fn write_event(&mut self, time: u64, event: TrackEvent) -> io::Result<()> {
        let packet = Packet {
            timestamp: Some(time),
            event: Some(event),
            ..Packet::default()
        };
        self.tracks.write(self.out, packet)
    }

    fn end_slice(&mut self, time: u64, track: u64) -> io::Result<()> {
        let event = TrackEvent {
            kind: SLICE_END,
            track,
            ..TrackEvent::default()
        };
        self.write_event(time, event)
    }

    fn write_sample(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        if !self.by_event.contains_key(&row.event) {
            let mut sequence = Sequence::new(row.event as u32 + 2);
            let name = legend.events[row.event].name.clone();
            let timebase = Some(proto::Timebase { name });
            let samples = Some(proto::SampleDefaults { timebase });
            let packet = Packet {
                timestamp: Some(row.time),
                defaults: Some(proto::Defaults { samples }),
                ..Packet::default()
            };
            sequence.write(self.out, packet)?;
            let event = EventSequence {
                sequence,
                count_by_cpu: HashMap::new(),
            };
            self.by_event.insert(row.event, event);
        }

        let event = self.by_event.get_mut(&row.event).expect("it was added");
        let cpu = row.cpu.max(0) as u32;
        let count = event.count_by_cpu.entry(cpu).or_default();
        *count = count.saturating_add(row.period);
        let sample = proto::Sample {
            cpu,
            pid: row.pid.max(0) as u32,
            tid: row.tid.max(0) as u32,
            stack: event.sequence.stack(row.stack, &legend.names),
            mode: match legend.names.get(row.function).kind {
                Kind::Kernel => proto::MODE_KERNEL,
                _ => proto::MODE_USER,
            },
            count: *count,
        };
        let packet = Packet {
            timestamp: Some(row.time),
            sample: Some(sample),
            ..Packet::default()
        };
        event.sequence.write(self.out, packet)
    }

    /// An arrow from the waker's track to that of the woken.
    fn write_wakeup(
        &mut self,
        stretch: &Stretch,
        waker: Thread,
        legend: &Legend,
    ) -> io::Result<()> {
        let flow = self.new_id();
        let woken = legend.waker_text(WokenBy::Thread(stretch.thread));
        let track = self.tracks_of(waker, stretch.end, legend)?.own;
        let mut event = self.event(INSTANT, track, "wakeup", "wakes");
        event.arguments.push(self.argument("thread", &woken));
        event.starting_flows.push(flow);
        self.write_event(stretch.end, event)?;

        let track = self.tracks_of(stretch.thread, stretch.end, legend)?.own;
        let mut event = self.event(INSTANT, track, "wakeup", "woken");
        event.ending_flows.push(flow);
        self.write_event(stretch.end, event)
    }
}

impl Sink for Perfetto<'_> {
    const NEEDS: Needs = Needs {
        calls: true,
        states: true,
        tracepoints: true,
    };

    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        let track = self.tracks_of(row.thread(), row.time, legend)?.own;
        if let Some(text) = row.tracepoint {
            let name = &legend.events[row.event].name;
            let mut event = self.event(INSTANT, track, "tracepoint", name);
            // Nearly every text is new, so it is not kept.
            event.arguments.push(Argument {
                name: "fields".into(),
                text: text.into(),
                ..Argument::default()
            });
            self.write_event(row.time, event)?;
        }
        // Perfetto counts samples, which would make a long wait look like a short one.
        if row.activity.is_some_and(|it| it.state != State::Running) {
            return Ok(());
        }
        self.write_sample(row, legend)
    }

    fn stretch(&mut self, stretch: &Stretch, legend: &Legend) -> io::Result<()> {
        let track = self.state_track(stretch.thread, stretch.start, legend)?;
        let name = legend.wait_text(stretch.state, stretch.reason);
        let mut event = self.event(SLICE_BEGIN, track, "state", &name);
        if let Some(waker) = stretch.woken_by {
            let text = legend.waker_text(waker);
            event.arguments.push(self.argument("waker", &text));
        }
        if !stretch.stack.is_empty() {
            let functions = stretch.stack.iter().map(|&it| legend.names.get(it).label());
            let text = functions.collect::<Vec<_>>().join("\n");
            event.arguments.push(self.argument("stack", &text));
        }
        self.write_event(stretch.start, event)?;
        self.end_slice(stretch.end, track)?;

        if let Some(WokenBy::Thread(waker)) = stretch.woken_by {
            self.write_wakeup(stretch, waker, legend)?;
        }
        Ok(())
    }

    fn calls(
        &mut self,
        thread: Thread,
        time: u64,
        stack: &[u32],
        legend: &Legend,
    ) -> io::Result<()> {
        let tracks = self.tracks_of(thread, time, legend)?;
        let track = tracks.own;
        let inward = stack.iter().rev();
        let pairs = inward.clone().zip(&tracks.calls);
        let shared = pairs.take_while(|(new, old)| new == old).count();
        let ended = tracks.calls.len() - shared;
        tracks.calls.truncate(shared);
        tracks.calls.extend(inward.clone().skip(shared));

        for _ in 0..ended {
            self.end_slice(time, track)?;
        }
        for &function in inward.skip(shared) {
            let name = legend.names.get(function).label();
            let event = self.event(SLICE_BEGIN, track, "call", &name);
            self.write_event(time, event)?;
        }
        Ok(())
    }

    fn notes(&self, legend: &Legend) -> Vec<Diagnostic> {
        let mut notes = Vec::new();
        if legend.hosts.iter().any(|host| *host != legend.hosts[0]) {
            let warning =
                Diagnostic::warning("the trace mixes the clocks and pids of several machines");
            notes.push(warning.with_remedy("export each machine's recordings by themselves"));
        }
        if legend.has_untimed_calls {
            notes.push(Diagnostic::warning(
                "the hardware trace has no timestamps of the kernel's clock: the calls are in \
                 order, but their lengths are no times",
            ));
        }
        notes
    }
}
