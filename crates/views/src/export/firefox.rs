//! The Firefox Profiler's processed format. It is a set of tables over all samples, so it is built
//! in memory.

use std::io;

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameHandle, FrameInfo,
    ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle,
    Timestamp,
};
use hashbrown::HashMap;

use super::names::{Kind, Named, Names};
use super::stream::{Legend, Row, Sink};
use super::{Options, Output};

/// The interval of the profile is the median of this many gaps between a thread's samples.
const GAPS_MEASURED: usize = 10_000;

/// One thread's samples of one event.
struct Track {
    thread: ThreadHandle,
    comm: Option<u32>,
    last_time: u64,
    frames: HashMap<u32, FrameHandle>,
    /// From the root. The next stack often starts as this one does.
    last_stack: Vec<Call>,
}

#[derive(PartialEq, Eq, Hash)]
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
}

pub struct Firefox<'a> {
    out: Output<'a>,
    profile: Profile,
    categories: Categories,
    /// By recording and pid.
    processes: HashMap<(usize, i32), ProcessHandle>,
    tracks: HashMap<TrackKey, Track>,
    /// The time of each recording's first sample, which is shown as 0.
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
    fn of(&self, function: Named) -> CategoryHandle {
        match function.kind {
            Kind::Kernel => self.kernel,
            Kind::Jit => self.jit,
            _ if function.inlined => self.inlined,
            Kind::User | Kind::Thread => self.user,
        }
    }
}

impl Sink for Firefox<'_> {
    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        let profile = &mut self.profile;
        let recording = legend.hosts.len();
        let origin = *self.origins.entry(recording).or_insert(row.time);
        let time = row.time.saturating_sub(origin);
        let timestamp = Timestamp::from_nanos_since_reference(time);
        let comm = legend.names.get(row.comm);

        // A main thread is shown under its process's name, which says nothing of the event.
        let is_main = row.pid == row.tid && row.event == 0;
        let process = *self
            .processes
            .entry((recording, row.pid))
            .or_insert_with(|| {
                profile.add_process(&comm.label(), row.pid.max(0) as u32, timestamp)
            });
        let track = self
            .tracks
            .entry(TrackKey {
                recording,
                pid: row.pid,
                tid: row.tid,
                event: row.event,
            })
            .or_insert_with(|| {
                let thread = profile.add_thread(process, row.tid.max(0) as u32, timestamp, is_main);
                Track {
                    thread,
                    comm: None,
                    last_time: time,
                    frames: HashMap::new(),
                    last_stack: Vec::new(),
                }
            });

        if track.comm != Some(row.comm) {
            track.comm = Some(row.comm);
            let event = if row.event > 0 {
                format!(" ({})", legend.events[row.event].name)
            } else {
                String::new()
            };
            profile.set_thread_name(track.thread, &format!("{}{event}", comm.label()));
            if row.pid == row.tid {
                profile.set_process_name(process, &comm.label());
            }
        }
        if time > track.last_time && self.gaps.len() < GAPS_MEASURED {
            self.gaps.push(time - track.last_time);
        }
        track.last_time = time;

        let stack = track.intern_stack(profile, &self.categories, &legend.names, row.stack);
        // The activity graph is as high as the CPU time since the sample before.
        let cpu = CpuDelta::from_nanos(if legend.events[row.event].is_clock {
            row.period
        } else {
            1_000_000
        });
        profile.add_sample(track.thread, timestamp, stack, cpu, 1);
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
