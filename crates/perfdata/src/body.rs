//! The records that are not samples.

use base::text::until_nul;
use base::{BuildId, MachineId};

use crate::record::{self, misc};
use crate::{CpuMode, Cursor, EventAttr, Record, RecordKind, SampleId, Sink, Words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Mmap(Mmap<'a>),
    Comm(Comm<'a>),
    Fork(Task),
    Exit(Task),
    /// Records of any kind that did not fit into a ring buffer.
    Lost {
        id: u64,
        count: u64,
    },
    LostSamples {
        count: u64,
    },
    Throttle {
        time: u64,
        id: u64,
        stream_id: u64,
        throttled: bool,
    },
    Switch(Switch),
    Ksymbol(Ksymbol<'a>),
    BpfEvent {
        kind: u16,
        flags: u16,
        id: u32,
        tag: [u8; 8],
    },
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    Namespaces {
        pid: i32,
        tid: i32,
        /// A device and an inode for each of [`Body::NAMESPACES`].
        links: Words<'a>,
    },
    /// The user part of the call chains of the samples that carry this cookie.
    DeferredChain {
        cookie: u64,
        addresses: Words<'a>,
    },
    BuildId(BuildIdEntry<'a>),
    /// A kind that is passed on as bytes.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub mode: CpuMode,
    pub pid: i32,
    pub tid: i32,
    pub start: u64,
    pub len: u64,
    /// For the kernel's own map, the address of its reference symbol.
    pub offset: u64,
    /// `None` in the short form, MMAP, which has no `protection` or `flags` either.
    pub identity: Option<FileIdentity>,
    pub executable: bool,
    pub protection: u32,
    pub flags: u32,
    pub path: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileIdentity {
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId(Option<BuildId>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comm<'a> {
    pub pid: i32,
    pub tid: i32,
    pub name: &'a [u8],
    pub exec: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub pid: i32,
    pub parent_pid: i32,
    pub tid: i32,
    pub parent_tid: i32,
    pub time: u64,
    /// The task was there before the recording, so it does not start with its parent's maps.
    pub synthesized: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub out: bool,
    pub preempted: bool,
    /// Pid and tid of the next or previous task, in a recording of whole CPUs.
    pub other: Option<(i32, i32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ksymbol<'a> {
    pub start: u64,
    pub len: u32,
    pub kind: u16,
    pub unregister: bool,
    pub name: &'a [u8],
}

impl Ksymbol<'_> {
    /// The other kind is for the trampolines of ftrace and kprobes.
    pub const BPF: u16 = 1;
}

/// A BUILD_ID record, or an entry of the feature section of that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildIdEntry<'a> {
    pub mode: CpuMode,
    pub machine: MachineId,
    pub id: Option<BuildId>,
    pub path: &'a [u8],
}

impl<'a> Body<'a> {
    /// Their names in `/proc/PID/ns`, in the kernel's order.
    pub const NAMESPACES: [&'static str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];

    /// `None` where the record is too short for its kind.
    pub fn parse(record: &Record<'a>) -> Option<Body<'a>> {
        let mut c = Cursor::new(record.payload(), record.endian);
        Some(match record.kind {
            RecordKind::MMAP | RecordKind::MMAP2 => Body::Mmap(Mmap::parse(record)?),
            RecordKind::COMM => Body::Comm(Comm {
                pid: c.i32()?,
                tid: c.i32()?,
                name: until_nul(c.rest),
                exec: record.misc & misc::COMM_EXEC != 0,
            }),
            RecordKind::FORK => Body::Fork(Task::parse(record)?),
            RecordKind::EXIT => Body::Exit(Task::parse(record)?),
            RecordKind::LOST => Body::Lost {
                id: c.u64()?,
                count: c.u64()?,
            },
            RecordKind::LOST_SAMPLES => Body::LostSamples { count: c.u64()? },
            RecordKind::THROTTLE | RecordKind::UNTHROTTLE => {
                let throttled = record.kind == RecordKind::THROTTLE;
                Body::Throttle {
                    time: c.u64()?,
                    id: c.u64()?,
                    stream_id: c.u64()?,
                    throttled,
                }
            }
            RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE => {
                Body::Switch(Switch::parse(record)?)
            }
            RecordKind::KSYMBOL => Body::Ksymbol(Ksymbol {
                start: c.u64()?,
                len: c.u32()?,
                kind: c.u16()?,
                unregister: c.u16()? & 1 != 0,
                name: until_nul(c.rest),
            }),
            RecordKind::BPF_EVENT => Body::BpfEvent {
                kind: c.u16()?,
                flags: c.u16()?,
                id: c.u32()?,
                tag: *c.rest.first_chunk()?,
            },
            RecordKind::CGROUP => Body::Cgroup {
                id: c.u64()?,
                path: until_nul(c.rest),
            },
            RecordKind::NAMESPACES => Body::Namespaces {
                pid: c.i32()?,
                tid: c.i32()?,
                links: {
                    let count = c.u64()?;
                    c.words(count.checked_mul(2)?)?
                },
            },
            RecordKind::CALLCHAIN_DEFERRED => {
                let cookie = c.u64()?;
                let count = c.u64()?;
                Body::DeferredChain {
                    cookie,
                    addresses: c.words(count)?,
                }
            }
            RecordKind::BUILD_ID => Body::BuildId(BuildIdEntry::parse(record)?),
            _ => Body::Other,
        })
    }

    /// Appends the record, ending with `id` laid out for `attr`. `false` for `Other` and for one
    /// over 64 KiB.
    pub fn encode(&self, sink: &mut Sink, attr: &EventAttr, id: &SampleId) -> bool {
        if let Body::BuildId(entry) = self {
            // It is not the kernel's, so it ends with no id.
            return entry.encode(sink);
        }
        let Some(kind) = self.kind() else {
            return false;
        };
        record::append(sink, kind, self.misc(), |sink| {
            self.encode_fields(sink);
            id.encode(sink, attr);
        })
    }

    fn kind(&self) -> Option<RecordKind> {
        Some(match self {
            Body::Mmap(map) if map.identity.is_some() => RecordKind::MMAP2,
            Body::Mmap(_) => RecordKind::MMAP,
            Body::Comm(_) => RecordKind::COMM,
            Body::Fork(_) => RecordKind::FORK,
            Body::Exit(_) => RecordKind::EXIT,
            Body::Lost { .. } => RecordKind::LOST,
            Body::LostSamples { .. } => RecordKind::LOST_SAMPLES,
            Body::Throttle { throttled, .. } if *throttled => RecordKind::THROTTLE,
            Body::Throttle { .. } => RecordKind::UNTHROTTLE,
            Body::Switch(switch) if switch.other.is_some() => RecordKind::SWITCH_CPU_WIDE,
            Body::Switch(_) => RecordKind::SWITCH,
            Body::Ksymbol(_) => RecordKind::KSYMBOL,
            Body::BpfEvent { .. } => RecordKind::BPF_EVENT,
            Body::Cgroup { .. } => RecordKind::CGROUP,
            Body::Namespaces { .. } => RecordKind::NAMESPACES,
            Body::DeferredChain { .. } => RecordKind::CALLCHAIN_DEFERRED,
            Body::BuildId(_) => RecordKind::BUILD_ID,
            Body::Other => return None,
        })
    }

    fn misc(&self) -> u16 {
        match self {
            Body::Mmap(map) => {
                let has_build_id = matches!(map.identity, Some(FileIdentity::BuildId(_)));
                map.mode as u16
                    | bit_if(!map.executable, misc::MMAP_DATA)
                    | bit_if(has_build_id, misc::MMAP_BUILD_ID)
            }
            Body::Comm(comm) => bit_if(comm.exec, misc::COMM_EXEC),
            Body::Fork(task) | Body::Exit(task) => bit_if(task.synthesized, misc::FORK_EXEC),
            Body::Switch(switch) => {
                bit_if(switch.out, misc::SWITCH_OUT)
                    | bit_if(switch.preempted, misc::SWITCH_OUT_PREEMPT)
            }
            Body::DeferredChain { .. } => CpuMode::User as u16,
            _ => 0,
        }
    }

    fn encode_fields(&self, sink: &mut Sink) {
        match self {
            Body::Mmap(map) => map.encode(sink),
            Body::Comm(comm) => {
                sink.i32(comm.pid).i32(comm.tid).padded(comm.name, 8);
            }
            Body::Fork(task) | Body::Exit(task) => {
                sink.i32(task.pid).i32(task.parent_pid);
                sink.i32(task.tid).i32(task.parent_tid).u64(task.time);
            }
            Body::Lost { id, count } => {
                sink.u64(*id).u64(*count);
            }
            Body::LostSamples { count } => {
                sink.u64(*count);
            }
            Body::Throttle {
                time,
                id,
                stream_id,
                ..
            } => {
                sink.u64(*time).u64(*id).u64(*stream_id);
            }
            Body::Switch(switch) => {
                if let Some((pid, tid)) = switch.other {
                    sink.i32(pid).i32(tid);
                }
            }
            Body::Ksymbol(symbol) => {
                sink.u64(symbol.start).u32(symbol.len).u16(symbol.kind);
                sink.u16(symbol.unregister.into()).padded(symbol.name, 8);
            }
            Body::BpfEvent {
                kind,
                flags,
                id,
                tag,
            } => {
                sink.u16(*kind).u16(*flags).u32(*id).bytes(tag);
            }
            Body::Cgroup { id, path } => {
                sink.u64(*id).padded(path, 8);
            }
            Body::Namespaces { pid, tid, links } => {
                sink.i32(*pid).i32(*tid).u64(links.len() as u64 / 2);
                sink.words(links.iter());
            }
            Body::DeferredChain { cookie, addresses } => {
                sink.u64(*cookie).u64(addresses.len() as u64);
                sink.words(addresses.iter());
            }
            Body::BuildId(_) | Body::Other => {}
        }
    }
}

fn bit_if(is_set: bool, bit: u16) -> u16 {
    if is_set { bit } else { 0 }
}

impl Task {
    fn parse(record: &Record) -> Option<Task> {
        let mut c = Cursor::new(record.payload(), record.endian);
        Some(Task {
            pid: c.i32()?,
            parent_pid: c.i32()?,
            tid: c.i32()?,
            parent_tid: c.i32()?,
            time: c.u64()?,
            synthesized: record.misc & misc::FORK_EXEC != 0,
        })
    }
}

impl Switch {
    fn parse(record: &Record) -> Option<Switch> {
        let mut other = None;
        if record.kind == RecordKind::SWITCH_CPU_WIDE {
            let mut c = Cursor::new(record.payload(), record.endian);
            other = Some((c.i32()?, c.i32()?));
        }
        Some(Switch {
            out: record.misc & misc::SWITCH_OUT != 0,
            preempted: record.misc & misc::SWITCH_OUT_PREEMPT != 0,
            other,
        })
    }
}

impl FileIdentity {
    /// With this, ferf's recorder repeats a map of anonymous memory that took the place of a file's
    /// code, and that it found to hold other code. Other readers see the same map again.
    pub const NOT_A_COPY: FileIdentity = FileIdentity::Inode {
        major: 0,
        minor: 0,
        inode: 0,
        generation: u64::MAX,
    };

    fn parse(c: &mut Cursor, misc: u16) -> Option<FileIdentity> {
        if misc & misc::MMAP_BUILD_ID != 0 {
            // A length, three reserved bytes, and the id.
            let field = c.bytes(24)?;
            let id = field[4..].get(..field[0].into())?;
            return Some(FileIdentity::BuildId(BuildId::new(id)));
        }
        Some(FileIdentity::Inode {
            major: c.u32()?,
            minor: c.u32()?,
            inode: c.u64()?,
            generation: c.u64()?,
        })
    }
}

impl<'a> Mmap<'a> {
    fn parse(record: &Record<'a>) -> Option<Mmap<'a>> {
        const PROT_EXEC: u32 = 4;
        let mut c = Cursor::new(record.payload(), record.endian);
        let mut map = Mmap {
            mode: record.mode(),
            pid: c.i32()?,
            tid: c.i32()?,
            start: c.u64()?,
            len: c.u64()?,
            offset: c.u64()?,
            identity: None,
            executable: record.misc & misc::MMAP_DATA == 0,
            protection: 0,
            flags: 0,
            path: &[],
        };
        if record.kind == RecordKind::MMAP2 {
            map.identity = Some(FileIdentity::parse(&mut c, record.misc)?);
            map.protection = c.u32()?;
            map.flags = c.u32()?;
            map.executable |= map.protection & PROT_EXEC != 0;
        }
        map.path = until_nul(c.rest);
        Some(map)
    }

    fn encode(&self, sink: &mut Sink) {
        sink.i32(self.pid)
            .i32(self.tid)
            .words([self.start, self.len, self.offset]);
        if let Some(identity) = self.identity {
            match identity {
                FileIdentity::Inode {
                    major,
                    minor,
                    inode,
                    generation,
                } => sink.u32(major).u32(minor).words([inode, generation]),
                FileIdentity::BuildId(id) => {
                    let (len, padded) = stored_form(id);
                    sink.bytes(&[len, 0, 0, 0]).bytes(&padded)
                }
            };
            sink.u32(self.protection).u32(self.flags);
        }
        sink.padded(self.path, 8);
    }

    pub fn build_id(&self) -> Option<BuildId> {
        match self.identity? {
            FileIdentity::BuildId(id) => id,
            FileIdentity::Inode { .. } => None,
        }
    }
}

impl<'a> BuildIdEntry<'a> {
    pub(crate) fn parse(record: &Record<'a>) -> Option<BuildIdEntry<'a>> {
        let mut c = Cursor::new(record.payload(), record.endian);
        let machine = MachineId(c.i32()?);
        let field = c.bytes(24)?;
        let has_size = record.misc & misc::BUILD_ID_SIZE != 0;
        let len = if has_size {
            usize::from(field[20]).min(BuildId::MAX_LEN)
        } else {
            BuildId::MAX_LEN
        };
        Some(BuildIdEntry {
            mode: record.mode(),
            machine,
            id: BuildId::new(&field[..len]),
            path: until_nul(c.rest),
        })
    }

    pub fn encode(&self, sink: &mut Sink) -> bool {
        let (len, padded) = stored_form(self.id);
        record::append(
            sink,
            RecordKind::BUILD_ID,
            self.mode as u16 | misc::BUILD_ID_SIZE,
            |sink| {
                // The four bytes at the end keep the records that follow in a stream aligned.
                sink.i32(self.machine.0)
                    .bytes(&padded)
                    .bytes(&[len, 0, 0, 0])
                    .padded(self.path, Sink::STRING_ALIGNMENT)
                    .u32(0);
            },
        )
    }
}

fn stored_form(id: Option<BuildId>) -> (u8, [u8; BuildId::MAX_LEN]) {
    id.map(|id| (id.as_bytes().len() as u8, id.padded()))
        .unwrap_or_default()
}
