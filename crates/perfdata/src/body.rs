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
    /// `None` where the record is too short for its kind.
    pub fn parse(record: &Record<'a>) -> Option<Body<'a>> {
        let mut c = Cursor::new(record.payload(), record.endian);
        let has = |bit: u16| record.misc & bit != 0;
        let task = |c: &mut Cursor| {
            let (pid, parent_pid, tid, parent_tid) = (c.i32()?, c.i32()?, c.i32()?, c.i32()?);
            Some(Task {
                pid,
                parent_pid,
                tid,
                parent_tid,
                time: c.u64()?,
                synthesized: has(misc::FORK_EXEC),
            })
        };
        let switch = |other| Switch {
            out: has(misc::SWITCH_OUT),
            preempted: has(misc::SWITCH_OUT_PREEMPT),
            other,
        };
        Some(match record.kind {
            RecordKind::MMAP | RecordKind::MMAP2 => Body::Mmap(Mmap::parse(record)?),
            RecordKind::COMM => Body::Comm(Comm {
                pid: c.i32()?,
                tid: c.i32()?,
                name: until_nul(c.rest),
                exec: has(misc::COMM_EXEC),
            }),
            RecordKind::FORK => Body::Fork(task(&mut c)?),
            RecordKind::EXIT => Body::Exit(task(&mut c)?),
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
            RecordKind::SWITCH => Body::Switch(switch(None)),
            RecordKind::SWITCH_CPU_WIDE => Body::Switch(switch(Some((c.i32()?, c.i32()?)))),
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
            RecordKind::CALLCHAIN_DEFERRED => {
                let (cookie, count) = (c.u64()?, c.u64()?);
                Body::DeferredChain {
                    cookie,
                    addresses: c.words(count)?,
                }
            }
            RecordKind::BUILD_ID => Body::BuildId(BuildIdEntry::parse(record)?),
            _ => Body::Other,
        })
    }

    /// Appends the record, ending with `id` laid out for `attr`. `false` for `Other` and for one over 64 KiB.
    pub fn encode(&self, sink: &mut Sink, attr: &EventAttr, id: &SampleId) -> bool {
        let bit = |on: bool, bit: u16| if on { bit } else { 0 };
        let mut append = |kind, misc, fill: &dyn Fn(&mut Sink)| {
            record::append(sink, kind, misc, |sink| {
                fill(sink);
                id.encode(sink, attr);
            })
        };
        match self {
            Body::Mmap(map) => {
                let kind = if map.identity.is_some() {
                    RecordKind::MMAP2
                } else {
                    RecordKind::MMAP
                };
                let has_build_id = matches!(map.identity, Some(FileIdentity::BuildId(_)));
                let bits =
                    bit(!map.executable, misc::MMAP_DATA) | bit(has_build_id, misc::MMAP_BUILD_ID);
                append(kind, map.mode as u16 | bits, &|s| map.encode(s))
            }
            Body::Comm(comm) => append(RecordKind::COMM, bit(comm.exec, misc::COMM_EXEC), &|s| {
                s.i32(comm.pid).i32(comm.tid).padded(comm.name, 8);
            }),
            Body::Fork(task) | Body::Exit(task) => {
                let kind = if matches!(self, Body::Fork(_)) {
                    RecordKind::FORK
                } else {
                    RecordKind::EXIT
                };
                append(kind, bit(task.synthesized, misc::FORK_EXEC), &|s| {
                    s.i32(task.pid)
                        .i32(task.parent_pid)
                        .i32(task.tid)
                        .i32(task.parent_tid)
                        .u64(task.time);
                })
            }
            Body::Lost { id, count } => {
                append(RecordKind::LOST, 0, &|s| _ = s.u64(*id).u64(*count))
            }
            Body::LostSamples { count } => {
                append(RecordKind::LOST_SAMPLES, 0, &|s| _ = s.u64(*count))
            }
            Body::Throttle {
                time,
                id,
                stream_id,
                throttled,
            } => {
                let kind = if *throttled {
                    RecordKind::THROTTLE
                } else {
                    RecordKind::UNTHROTTLE
                };
                append(kind, 0, &|s| _ = s.words([*time, *id, *stream_id]))
            }
            Body::Switch(switch) => {
                let bits = bit(switch.out, misc::SWITCH_OUT)
                    | bit(switch.preempted, misc::SWITCH_OUT_PREEMPT);
                match switch.other {
                    Some((pid, tid)) => append(RecordKind::SWITCH_CPU_WIDE, bits, &|s| {
                        _ = s.i32(pid).i32(tid)
                    }),
                    None => append(RecordKind::SWITCH, bits, &|_| ()),
                }
            }
            Body::Ksymbol(symbol) => append(RecordKind::KSYMBOL, 0, &|s| {
                s.u64(symbol.start)
                    .u32(symbol.len)
                    .u16(symbol.kind)
                    .u16(symbol.unregister.into());
                s.padded(symbol.name, 8);
            }),
            Body::BpfEvent {
                kind,
                flags,
                id,
                tag,
            } => append(RecordKind::BPF_EVENT, 0, &|s| {
                _ = s.u16(*kind).u16(*flags).u32(*id).bytes(tag)
            }),
            Body::Cgroup { id, path } => {
                append(RecordKind::CGROUP, 0, &|s| _ = s.u64(*id).padded(path, 8))
            }
            Body::DeferredChain { cookie, addresses } => {
                append(RecordKind::CALLCHAIN_DEFERRED, CpuMode::User as u16, &|s| {
                    s.u64(*cookie)
                        .u64(addresses.len() as u64)
                        .words(addresses.iter());
                })
            }
            Body::BuildId(entry) => entry.encode(sink),
            Body::Other => false,
        }
    }
}

impl<'a> Mmap<'a> {
    fn parse(record: &Record<'a>) -> Option<Mmap<'a>> {
        const PROT_EXEC: u32 = 4;
        let mut c = Cursor::new(record.payload(), record.endian);
        let (pid, tid, start, len, offset) = (c.i32()?, c.i32()?, c.u64()?, c.u64()?, c.u64()?);
        let mut executable = record.misc & misc::MMAP_DATA == 0;
        let (mut identity, mut protection, mut flags) = (None, 0, 0);
        if record.kind == RecordKind::MMAP2 {
            identity = Some(if record.misc & misc::MMAP_BUILD_ID != 0 {
                let field = c.bytes(24)?;
                FileIdentity::BuildId(BuildId::new(field[4..].get(..field[0].into())?))
            } else {
                FileIdentity::Inode {
                    major: c.u32()?,
                    minor: c.u32()?,
                    inode: c.u64()?,
                    generation: c.u64()?,
                }
            });
            (protection, flags) = (c.u32()?, c.u32()?);
            executable |= protection & PROT_EXEC != 0;
        }
        let (mode, path) = (record.mode(), until_nul(c.rest));
        Some(Mmap {
            mode,
            pid,
            tid,
            start,
            len,
            offset,
            identity,
            executable,
            protection,
            flags,
            path,
        })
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
        let (machine, field) = (MachineId(c.i32()?), c.bytes(24)?);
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
