//! The Firefox Profiler's processed format. It is a set of tables over all samples, so it is built
//! in memory.

use std::io;
use std::ops::Range;

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameHandle, FrameInfo,
    MarkerFieldFlags, MarkerFieldFormat, MarkerTiming, ProcessHandle, Profile, ReferenceTimestamp,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
    ThreadHandle, Timestamp,
};
use hashbrown::HashMap;
use perfdata::wall::State;

use super::names::{Kind, Named, Names};
use super::stream::{Legend, Needs, Row, Sink};
use super::timed::Thread;
use super::timed::states::Stretch;
use super::{Options, Output};
use crate::frame_text::wait_label;

/// The interval of the profile is the median of this many gaps between a thread's samples.
const GAPS_MEASURED: usize = 10_000;

/// Weights are whole numbers, so wall-clock time counts in these nanoseconds.
const WALL_UNIT: u64 = 1_000_000;

/// A wait or a tracepoint.
struct TextMarker {
    name: StringHandle,
    category: CategoryHandle,
    text: StringHandle,
}

impl StaticSchemaMarker for TextMarker {
    const UNIQUE_MARKER_TYPE_NAME: &str = "ferf";
    const CHART_LABEL: Option<&str> = Some("{marker.data.text}");
    const TABLE_LABEL: Option<&str> = Some("{marker.data.text}");
    const FIELDS: &[StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "text",
        label: "Details",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.text
    }

    /// It has no such field.
    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

/// One thread's samples of one event.
struct Track {
    thread: ThreadHandle,
    comm: Option<u32>,
    last_time: u64,
    /// Wall-clock time that was too short for a sample so far.
    unweighed: u64,
    frames: HashMap<u32, FrameHandle>,
    /// From the root. The next stack often starts as this one does.
    last_stack: Vec<Call>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TrackKey {
    recording: usize,
    pid: i32,
    tid: i32,
    event: usize,
}

struct Call {
    function: u32,
    /// From the root to here.
    stack: StackHandle,
}

impl Track {
    /// `stack` is from the leaf outward.
    fn intern_stack(
        &mut self,
        profile: &mut Profile,
        categories: &Categories,
        names: &Names,
        stack: &[u32],
    ) -> Option<StackHandle> {
        let outermost_first = stack.iter().rev();
        let shared = outermost_first
            .clone()
            .zip(&self.last_stack)
            .take_while(|(new, old)| **new == old.function)
            .count();
        self.last_stack.truncate(shared);
        for &function in outermost_first.skip(shared) {
            let frame = *self.frames.entry(function).or_insert_with(|| {
                let named = names.get(function);
                let info = FrameInfo {
                    frame: Frame::Label(profile.intern_string(&named.label())),
                    category_pair: categories.of(named).into(),
                    flags: FrameFlags::empty(),
                };
                profile.intern_frame(self.thread, info)
            });
            let parent = self.last_stack.last().map(|call| call.stack);
            let stack = profile.intern_stack(self.thread, parent, frame);
            self.last_stack.push(Call { function, stack });
        }
        self.last_stack.last().map(|call| call.stack)
    }
}

struct Categories {
    user: CategoryHandle,
    kernel: CategoryHandle,
    jit: CategoryHandle,
    inlined: CategoryHandle,
    runnable: CategoryHandle,
    waiting: CategoryHandle,
    tracepoint: CategoryHandle,
}

pub struct Firefox<'a> {
    out: Output<'a>,
    profile: Profile,
    categories: Categories,
    /// By recording and pid.
    processes: HashMap<(usize, i32), ProcessHandle>,
    tracks: HashMap<TrackKey, Track>,
    /// By recording: the time that is shown as 0.
    origins: HashMap<usize, u64>,
    gaps: Vec<u64>,
}

impl<'a> Firefox<'a> {
    pub fn new(options: &Options, out: Output<'a>) -> Firefox<'a> {
        let start = ReferenceTimestamp::from_millis_since_unix_epoch(0.0);
        let mut profile = Profile::new(&options.title, start, SamplingInterval::from_millis(1));
        profile.set_symbolicated(true);
        profile.set_os_name("Linux");
        let categories = Categories {
            user: profile.add_category("User", CategoryColor::Yellow),
            kernel: profile.add_category("Kernel", CategoryColor::Orange),
            jit: profile.add_category("JIT", CategoryColor::Green),
            inlined: profile.add_category("Inlined", CategoryColor::LightBlue),
            runnable: profile.add_category("Runnable", CategoryColor::Red),
            waiting: profile.add_category("Waiting", CategoryColor::Blue),
            tracepoint: profile.add_category("Tracepoint", CategoryColor::Purple),
        };
        Firefox {
            out,
            profile,
            categories,
            processes: HashMap::new(),
            tracks: HashMap::new(),
            origins: HashMap::new(),
            gaps: Vec::new(),
        }
    }
}

impl Categories {
    fn of_wait(&self, state: State) -> CategoryHandle {
        match state {
            State::Runnable => self.runnable,
            _ => self.waiting,
        }
    }

    fn of(&self, function: Named) -> CategoryHandle {
        match function.kind {
            Kind::Kernel => self.kernel,
            Kind::Jit => self.jit,
            Kind::Wait(state) => self.of_wait(state),
            _ if function.inlined => self.inlined,
            Kind::User | Kind::Thread => self.user,
        }
    }
}

impl Firefox<'_> {
    /// The first time of a recording becomes its origin.
    fn timestamp(&mut self, time: u64, legend: &Legend) -> Timestamp {
        let origin = *self.origins.entry(legend.hosts.len()).or_insert(time);
        Timestamp::from_nanos_since_reference(time.saturating_sub(origin))
    }

    /// Adds the track if it is new, and gives it its thread's current name.
    fn track(&mut self, thread: Thread, event: usize, time: u64, legend: &Legend) -> TrackKey {
        let start = self.timestamp(time, legend);
        let Thread { pid, tid, .. } = thread;
        let profile = &mut self.profile;
        let recording = legend.hosts.len();
        let comm = legend.names.get(thread.comm);
        let key = TrackKey {
            recording,
            pid,
            tid,
            event,
        };

        // A main thread is shown under its process's name, which says nothing of the event.
        let is_main = pid == tid && event == 0;
        let process = *self
            .processes
            .entry((recording, pid))
            .or_insert_with(|| profile.add_process(&comm.label(), pid.max(0) as u32, start));
        let track = self.tracks.entry(key).or_insert_with(|| Track {
            thread: profile.add_thread(process, tid.max(0) as u32, start, is_main),
            comm: None,
            last_time: time,
            unweighed: WALL_UNIT / 2,
            frames: HashMap::new(),
            last_stack: Vec::new(),
        });

        if track.comm != Some(thread.comm) {
            track.comm = Some(thread.comm);
            let mut name = comm.label().into_owned();
            if event > 0 {
                name += &format!(" ({})", legend.events[event].name);
            }
            profile.set_thread_name(track.thread, &name);
            if pid == tid {
                profile.set_process_name(process, &comm.label());
            }
        }
        key
    }

    /// It goes on the track of the thread's first event, where all its markers are together.
    fn add_marker(
        &mut self,
        thread: Thread,
        during: Range<u64>,
        marker: TextMarker,
        stack: &[u32],
        legend: &Legend,
    ) {
        let key = self.track(thread, 0, during.start, legend);
        let start = self.timestamp(during.start, legend);
        let timing = if during.is_empty() {
            MarkerTiming::Instant(start)
        } else {
            MarkerTiming::Interval(start, self.timestamp(during.end, legend))
        };
        let profile = &mut self.profile;
        let track = self.tracks.get_mut(&key).expect("it was added");
        let handle = profile.add_marker(track.thread, timing, marker);
        if !stack.is_empty() {
            let stack = track.intern_stack(profile, &self.categories, &legend.names, stack);
            profile.set_marker_stack(track.thread, handle, stack);
        }
    }
}

impl Sink for Firefox<'_> {
    const NEEDS: Needs = Needs {
        calls: false,
        states: true,
        tracepoints: true,
    };

    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        let spent = row.spent();
        let start = row.time.saturating_sub(spent.map_or(0, |_| row.period));
        let key = self.track(row.thread(), row.event, start, legend);
        let timestamp = self.timestamp(row.time, legend);
        if let Some(text) = row.tracepoint {
            let marker = TextMarker {
                name: self.profile.intern_string(&legend.events[row.event].name),
                category: self.categories.tracepoint,
                text: self.profile.intern_string(text),
            };
            self.add_marker(row.thread(), row.time..row.time, marker, row.stack, legend);
        }

        let profile = &mut self.profile;
        let track = self.tracks.get_mut(&key).expect("it was added");
        let mut weight = 1;
        if row.activity.is_some() {
            let time = track.unweighed.saturating_add(row.period);
            track.unweighed = time % WALL_UNIT;
            weight = i32::try_from(time / WALL_UNIT).unwrap_or(i32::MAX);
        } else if row.time > track.last_time && self.gaps.len() < GAPS_MEASURED {
            self.gaps.push(row.time - track.last_time);
        }
        track.last_time = row.time;
        if weight == 0 {
            return Ok(());
        }

        let mut stack = track.intern_stack(profile, &self.categories, &legend.names, row.stack);
        // The activity graph is as high as the CPU time since the sample before.
        let mut cpu = 1_000_000;
        if let Some(wait) = spent
            && let Some(name) = wait_label(&wait, legend.arch)
        {
            let info = FrameInfo {
                frame: Frame::Label(profile.intern_string(&name)),
                category_pair: self.categories.of_wait(wait.state).into(),
                flags: FrameFlags::empty(),
            };
            let frame = profile.intern_frame(track.thread, info);
            stack = Some(profile.intern_stack(track.thread, stack, frame));
            cpu = 0;
        } else if legend.events[row.event].is_clock {
            cpu = row.period;
        }
        profile.add_sample(
            track.thread,
            timestamp,
            stack,
            CpuDelta::from_nanos(cpu),
            weight,
        );
        Ok(())
    }

    fn stretch(&mut self, stretch: &Stretch, legend: &Legend) -> io::Result<()> {
        if stretch.state == State::Running {
            return Ok(());
        }
        let mut text = legend.wait_text(stretch.state, stretch.reason);
        if let Some(waker) = stretch.woken_by {
            text += &format!(", woken by {}", legend.waker_text(waker));
        }
        let marker = TextMarker {
            name: self.profile.intern_string(stretch.state.name()),
            category: self.categories.of_wait(stretch.state),
            text: self.profile.intern_string(&text),
        };
        let during = stretch.start..stretch.end;
        self.add_marker(stretch.thread, during, marker, &stretch.stack, legend);
        Ok(())
    }

    fn finish(&mut self, _: &Legend) -> io::Result<()> {
        self.gaps.sort_unstable();
        if let Some(&median) = self.gaps.get(self.gaps.len() / 2) {
            self.profile
                .set_interval(SamplingInterval::from_nanos(median));
        }
        Ok(serde_json::to_writer(&mut self.out, &self.profile)?)
    }
}
