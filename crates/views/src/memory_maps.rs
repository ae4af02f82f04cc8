//! `report --mmaps`: what each process had mapped in the end.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use base::text::printable;
use hashbrown::HashMap;
use perfdata::{Body, FileIdentity, Mmap};
use profile::{
    Batch, Extractor, FrameId, OrderedAnalysis, Request, Resolver, Session, Summary, Visit,
};

use crate::record_text::permissions;

#[derive(Clone)]
pub struct Map {
    start: u64,
    end: u64,
    permissions: String,
    offset: u64,
    /// 0 where the record has a build id in its place.
    inode: u64,
    path: Arc<str>,
}

impl Map {
    fn of(record: &Mmap) -> Map {
        Map {
            start: record.start,
            end: record.start.saturating_add(record.len),
            permissions: permissions(record),
            offset: record.offset,
            inode: match record.identity {
                Some(FileIdentity::Inode { inode, .. }) => inode,
                _ => 0,
            },
            path: printable(record.path).into(),
        }
    }
}

/// One process's maps by their starts. They do not overlap.
type Space = BTreeMap<u64, Map>;

/// A new map takes the place of what it covers.
fn insert(space: &mut Space, new: Map) {
    while let Some((_, old)) = space.range(..new.end).next_back()
        && old.end > new.start
    {
        let old = old.clone();
        space.remove(&old.start);
        if old.end > new.end {
            let after = Map {
                start: new.end,
                offset: old.offset.wrapping_add(new.end - old.start),
                ..old.clone()
            };
            space.insert(after.start, after);
        }
        if old.start < new.start {
            let before = Map {
                end: new.start,
                ..old
            };
            space.insert(before.start, before);
        }
    }
    space.insert(new.start, new);
}

/// The maps of user space, by pid. A child shares its parent's until either maps something.
#[derive(Default)]
pub struct MemoryMaps(HashMap<i32, Arc<Space>>);

impl MemoryMaps {
    /// Reads the recording, without naming any address.
    pub fn read(
        session: &Session,
        request: Request,
    ) -> Result<(MemoryMaps, Summary), profile::Error> {
        let request = Request {
            other_records: true,
            ..request
        };
        let mut maps = MemoryMaps::default();
        let (_, summary) = session.run_ordered(&request, &mut maps, || Changes)?;
        Ok((maps, summary))
    }

    /// As in `/proc/PID/maps`, without the device.
    pub(crate) fn write(&self, out: &mut dyn Write, pid: i32, indent: usize) -> io::Result<()> {
        let Some(space) = self.0.get(&pid) else {
            return Ok(());
        };
        for map in space.values() {
            writeln!(
                out,
                "{:indent$}{:x}-{:x} {} {:08x} {} {}",
                "", map.start, map.end, map.permissions, map.offset, map.inode, map.path
            )?;
        }
        Ok(())
    }
}

pub enum Change {
    Map { pid: i32, map: Map },
    Fork { pid: i32, parent: i32 },
    Exec { pid: i32 },
}

struct Changes;

impl Extractor for Changes {
    type Item = Change;

    fn sample(&mut self, _: &Visit, _: &mut Resolver, _: &mut Batch<Change>) {}

    fn other_record(&mut self, visit: &Visit, _: &mut Resolver, batch: &mut Batch<Change>) {
        batch.push(match Body::parse(visit.record) {
            Some(Body::Mmap(map)) if !map.mode.is_kernel() && map.len > 0 => Change::Map {
                pid: map.pid,
                map: Map::of(&map),
            },
            // A process that ran before the recording brings all its maps along.
            Some(Body::Fork(task)) if task.pid != task.parent_pid && !task.synthesized => {
                Change::Fork {
                    pid: task.pid,
                    parent: task.parent_pid,
                }
            }
            Some(Body::Comm(comm)) if comm.exec => Change::Exec { pid: comm.pid },
            _ => return,
        });
    }
}

impl OrderedAnalysis for MemoryMaps {
    type Item = Change;

    fn apply(&mut self, change: Change, _: &[FrameId]) -> io::Result<()> {
        match change {
            Change::Map { pid, map } => insert(Arc::make_mut(self.0.entry(pid).or_default()), map),
            Change::Fork { pid, parent } => {
                let inherited = self.0.get(&parent).cloned();
                self.0.insert(pid, inherited.unwrap_or_default());
            }
            Change::Exec { pid } => _ = self.0.remove(&pid),
        }
        Ok(())
    }
}
