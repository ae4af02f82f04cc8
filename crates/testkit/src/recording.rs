//! Made-up recordings.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use base::Endian;
use perfdata::sample::marker;
use perfdata::wall::{Activity, Role};
use perfdata::{
    AttrFlags, Body, Comm, Compression, CpuMode, Event, EventAttr, Events, Features, FileIdentity,
    Form, Header, Ksymbol, Mmap, RecordKind, Sample, SampleId, SampleType, Sink, Task, Words,
    Writer, attr, features, record,
};

/// Each record is made one microsecond after the one before, unless [`Recording::at`] says
/// otherwise.
#[derive(Clone)]
pub struct Recording {
    pub events: Vec<Event>,
    pub features: Features,
    pub records: Vec<u8>,
    time: u64,
}

pub const PERIOD: u64 = 1000;

/// A sampling event with the id `id`, whose samples carry `more` besides the usual fields.
pub fn event(name: &str, id: u64, more: SampleType) -> Event {
    let usual = SampleType::IDENTIFIER
        | SampleType::IP
        | SampleType::TID
        | SampleType::TIME
        | SampleType::PERIOD;
    let attr = EventAttr {
        kind: attr::TYPE_SOFTWARE,
        sample_period: PERIOD,
        sample_type: usual | more,
        flags: AttrFlags::SAMPLE_ID_ALL,
        ..EventAttr::default()
    };
    Event {
        attr,
        ids: vec![id],
        name: name.into(),
        group: None,
    }
}

/// For the fields of a [`Sample`] that are [`Words`] in native order.
pub fn word_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

impl Recording {
    /// Of `cpu-clock` on x86-64, with call chains.
    pub fn with_chains() -> Recording {
        Recording::new(
            Endian::Little,
            vec![event("cpu-clock", 1, SampleType::CALLCHAIN)],
        )
    }

    /// A wall-clock profile on x86-64, with wakeups.
    pub fn wall() -> Recording {
        let like = event("", 0, SampleType::CALLCHAIN | SampleType::CPU).attr;
        let events = vec![
            Role::WallClock.event(&like, vec![1]),
            Role::Wakeups.event(&like, vec![2]),
        ];
        Recording::new(Endian::Little, events)
    }

    /// For [`Recording::wall`]: a span that ends now, with a stack of kernel addresses. It is a
    /// wakeup if the activity has a woken thread.
    pub fn spent(&mut self, tid: i32, length: u64, activity: Activity, stack: &[u64]) -> &mut Self {
        let chain = word_bytes(&[&[marker::KERNEL], stack].concat());
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip: stack[0],
            pid: tid,
            tid,
            period: length,
            callchain: Words::new(&chain, Endian::NATIVE),
            transaction: activity.word(),
            ..Sample::default()
        };
        self.sample_of(activity.woken.is_some().into(), sample)
    }

    pub fn new(endian: Endian, events: Vec<Event>) -> Recording {
        let mut features = Features::new(endian);
        features.set_string(features::ARCH, b"x86_64");
        features.set_string(features::OSRELEASE, crate::kernel::RELEASE.as_bytes());
        Recording {
            events,
            features,
            records: Vec::new(),
            time: 1_000_000_000,
        }
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    /// The time of the next record.
    pub fn now(&self) -> u64 {
        self.time
    }

    fn tick(&mut self) -> u64 {
        self.time += 1000;
        self.time - 1000
    }

    pub fn body(&mut self, pid: i32, tid: i32, body: &Body) -> &mut Self {
        let id = SampleId {
            pid,
            tid,
            time: self.tick(),
            id: self.events[0].ids[0],
            ..SampleId::default()
        };
        assert!(body.encode(
            &mut Sink::new(&mut self.records, self.features.endian()),
            &self.events[0].attr,
            &id
        ));
        self
    }

    pub fn raw(&mut self, kind: RecordKind, payload: &[u8]) -> &mut Self {
        assert!(record::append(
            &mut Sink::new(&mut self.records, self.features.endian()),
            kind,
            0,
            |sink| _ = sink.bytes(payload)
        ));
        self
    }

    pub fn round(&mut self) -> &mut Self {
        self.raw(RecordKind::FINISHED_ROUND, &[])
    }

    pub fn comm(&mut self, pid: i32, tid: i32, name: impl AsRef<[u8]>) -> &mut Self {
        self.body(
            pid,
            tid,
            &Body::Comm(Comm {
                pid,
                tid,
                name: name.as_ref(),
                exec: false,
            }),
        )
    }

    pub fn exec(&mut self, pid: i32, name: impl AsRef<[u8]>) -> &mut Self {
        self.body(
            pid,
            pid,
            &Body::Comm(Comm {
                pid,
                tid: pid,
                name: name.as_ref(),
                exec: true,
            }),
        )
    }

    pub fn fork(&mut self, parent: i32, pid: i32, tid: i32) -> &mut Self {
        let task = Task {
            pid,
            parent_pid: parent,
            tid,
            parent_tid: parent,
            time: self.time,
            synthesized: false,
        };
        self.body(parent, parent, &Body::Fork(task))
    }

    pub fn exit(&mut self, pid: i32, tid: i32) -> &mut Self {
        self.body(
            pid,
            tid,
            &Body::Exit(Task {
                pid,
                parent_pid: 1,
                tid,
                parent_tid: 1,
                time: self.time,
                synthesized: false,
            }),
        )
    }

    /// Executable memory of a process, or with pid -1 of the kernel.
    pub fn mmap(
        &mut self,
        pid: i32,
        start: u64,
        len: u64,
        offset: u64,
        path: impl AsRef<[u8]>,
    ) -> &mut Self {
        let mut mode = CpuMode::Kernel;
        let mut identity = None;
        if pid != -1 {
            mode = CpuMode::User;
            identity = Some(FileIdentity::Inode {
                major: 0,
                minor: 0,
                inode: 0,
                generation: 0,
            });
        }
        let map = Mmap {
            mode,
            pid,
            tid: pid,
            start,
            len,
            offset,
            identity,
            executable: true,
            protection: 5,
            flags: 2,
            path: path.as_ref(),
        };
        self.body(pid, pid, &Body::Mmap(map))
    }

    /// A BPF program, which is the easiest way to a named function. Without a name, it is unloaded.
    pub fn ksymbol(&mut self, start: u64, len: u32, name: impl AsRef<[u8]>) -> &mut Self {
        let name = name.as_ref();
        self.body(
            0,
            0,
            &Body::Ksymbol(Ksymbol {
                start,
                len,
                kind: Ksymbol::BPF,
                unregister: name.is_empty(),
                name,
            }),
        )
    }

    /// Sets the sample's id and time.
    pub fn sample_of(&mut self, event: usize, sample: Sample) -> &mut Self {
        let sample = Sample {
            id: self.events[event].ids[0],
            time: self.tick(),
            ..sample
        };
        assert!(sample.encode(
            &mut Sink::new(&mut self.records, self.features.endian()),
            &self.events[event].attr
        ));
        self
    }

    /// A sample of the first event, with the two parts of its stack from the leaf outward.
    pub fn sample(&mut self, pid: i32, tid: i32, kernel: &[u64], user: &[u64]) -> &mut Self {
        let mut chain = Vec::new();
        for (marker, addresses) in [(marker::KERNEL, kernel), (marker::USER, user)] {
            if !addresses.is_empty() {
                chain.extend(word_bytes(&[marker]));
                chain.extend(word_bytes(addresses));
            }
        }
        let (mode, ip) = match kernel.first() {
            Some(&ip) => (CpuMode::Kernel, ip),
            None => (CpuMode::User, user[0]),
        };
        let callchain = Words::new(&chain, Endian::NATIVE);
        self.sample_of(
            0,
            Sample {
                mode,
                ip,
                pid,
                tid,
                period: PERIOD,
                callchain,
                ..Sample::default()
            },
        )
    }

    /// As a reader of its pipe form would have it.
    pub fn header(&self) -> Header {
        let attr_size = self
            .events
            .iter()
            .map(|event| event.attr.size())
            .max()
            .unwrap_or(0);
        Header {
            endian: self.features.endian(),
            form: Form::Pipe,
            events: Events::new(self.events.clone()),
            attr_size,
            features: self.features.clone(),
        }
    }

    pub fn file_bytes(&self, compression: Compression) -> Vec<u8> {
        self.written(|file| {
            Writer::to_file(
                file,
                self.features.endian(),
                self.events.clone(),
                compression,
            )
            .unwrap()
        })
    }

    pub fn pipe_bytes(&self, compression: Compression) -> Vec<u8> {
        self.written(|file| {
            Writer::to_pipe(
                Box::new(file),
                self.events.clone(),
                &self.features,
                compression,
            )
            .unwrap()
        })
    }

    fn written(&self, start: impl FnOnce(std::fs::File) -> Writer) -> Vec<u8> {
        let mut file = tempfile::tempfile().unwrap();
        let mut writer = start(file.try_clone().unwrap());
        writer.write(&self.records).unwrap();
        writer.finish(&self.features).unwrap();

        let mut bytes = Vec::new();
        file.rewind().unwrap();
        file.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// As `perf.data` in `folder`.
    pub fn save(&self, folder: &Path) -> PathBuf {
        let path = folder.join("perf.data");
        std::fs::write(&path, self.file_bytes(Compression::None)).unwrap();
        path
    }
}
