//! Gives each span of a wall-clock profile the cgroup of its thread. The kernel's samples have
//! theirs, but a thread that only sleeps has no samples.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base::Endian;
use hashbrown::HashMap;
use perfdata::wall::Role;
use perfdata::{Body, Events, RecordKind, Records, SamplePlan, SampleType, Sink};
use record::sampling::Layouts;

/// No record tells that a thread was moved, so one without samples is looked up this often.
const LIFETIME: Duration = Duration::from_secs(5);

pub(super) struct SpanCgroups {
    /// Before the spans are made, and after.
    sampled: Decoder,
    written: Decoder,
    mount: Option<PathBuf>,
    /// The kernel's id of each thread's cgroup, by tid.
    fresh: HashMap<i32, u64>,
    /// The same from the period before, for threads that have ended since.
    old: HashMap<i32, u64>,
    fresh_since: Instant,
}

struct Decoder {
    events: Events,
    plans: Vec<SamplePlan>,
}

impl Decoder {
    fn new(events: &Events) -> Decoder {
        let attrs = events.iter().map(|event| &event.attr);
        Decoder {
            events: events.clone(),
            plans: attrs
                .map(|attr| SamplePlan::new(attr, SampleType::all()))
                .collect(),
        }
    }

    /// With the index of its event.
    fn sample<'a>(&self, record: &perfdata::Record<'a>) -> Option<(usize, perfdata::Sample<'a>)> {
        if record.kind != RecordKind::SAMPLE {
            return None;
        }
        let event = self.events.index_of(record)?;
        Some((event, self.plans[event].decode(record)?))
    }
}

impl SpanCgroups {
    /// `None` unless both waits and cgroups are recorded.
    pub fn new(layouts: &Layouts) -> Option<SpanCgroups> {
        let written = &layouts.wall.as_ref()?.written;
        if !written[0].attr.sample_type.contains(SampleType::CGROUP) {
            return None;
        }
        Some(SpanCgroups {
            sampled: Decoder::new(&layouts.delivered),
            written: Decoder::new(written),
            mount: sys::procfs::cgroup_mount(),
            fresh: HashMap::new(),
            old: HashMap::new(),
            fresh_since: Instant::now(),
        })
    }

    /// Takes the kernel's records, in time order.
    pub fn see(&mut self, records: &[u8]) {
        if self.fresh_since.elapsed() >= LIFETIME {
            self.fresh_since = Instant::now();
            self.old = std::mem::take(&mut self.fresh);
        }
        for (_, record) in Records::new(records, Endian::NATIVE) {
            if let Some((_, sample)) = self.sampled.sample(&record) {
                if sample.cgroup != 0 {
                    self.fresh.insert(sample.tid, sample.cgroup);
                }
            } else if record.kind == RecordKind::FORK
                && let Some(Body::Fork(task)) = Body::parse(&record)
            {
                // The child may have been moved at once, so /proc comes first.
                let inherited = self.of_thread(task.parent_tid);
                self.fresh.remove(&task.tid);
                self.old.insert(task.tid, inherited);
            }
        }
    }

    pub fn add_to_spans(&mut self, records: &mut Vec<u8>) {
        let mut output = Vec::with_capacity(records.len());
        for (_, record) in Records::new(records, Endian::NATIVE) {
            match self.written.sample(&record) {
                Some((event, mut span)) if Role::of(&self.written.events[event].attr).is_some() => {
                    span.cgroup = self.of_thread(span.tid);
                    let sink = &mut Sink::new(&mut output, Endian::NATIVE);
                    span.encode(sink, &self.written.events[event].attr);
                }
                _ => output.extend_from_slice(record.bytes),
            }
        }
        *records = output;
    }

    /// 0 where it is not known.
    fn of_thread(&mut self, tid: i32) -> u64 {
        if let Some(&id) = self.fresh.get(&tid) {
            return id;
        }
        let id = self.look_up(tid).or(self.old.get(&tid).copied());
        *self.fresh.entry(tid).or_insert(id.unwrap_or(0))
    }

    fn look_up(&self, tid: i32) -> Option<u64> {
        let folder = self.mount.as_ref()?.join(sys::procfs::cgroup_of(tid)?);
        Some(folder.metadata().ok()?.ino())
    }
}
