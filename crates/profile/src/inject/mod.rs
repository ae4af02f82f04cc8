//! Rewriting a recording for other tools: mended, with build ids, with stacks unwound, or with
//! its JIT code as ELF files.
//!
//! A first pass makes a [`Plan`] where the changes need one; [`copy`] then writes the records.

mod build_ids;
mod chains;
mod copy;
mod jit;
mod rewrite;
mod sched_stat;
mod trace;

use std::path::PathBuf;
use std::sync::Arc;

use base::{BuildId, Diagnostic, MachineId};
use bstr::BString;
use hashbrown::{HashMap, HashSet};
use perfdata::{Body, ChunkSource, CpuMode, Mmap, Reader, RecordKind};
use symbols::{Host, MapInfo, Object};

pub use chains::{has_stack_copies, unwind_into};
pub use copy::{Destination, copy};
pub use sched_stat::SchedStat;
pub use trace::synthesize_into;

use crate::timeline::map_info;
use crate::{Session, hits};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Pass(#[from] crate::Error),
    #[error("cannot write {}: {cause}", path.display())]
    JitFile {
        path: PathBuf,
        cause: std::io::Error,
    },
}

/// Which files get their build ids, and where those go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BuildIds {
    /// Also the files that no sample touched.
    pub all: bool,
    /// Into the maps' own records. Unless `all` is set, the other files' maps are dropped.
    pub in_maps: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub build_ids: Option<BuildIds>,
    /// By path; they replace what the files say.
    pub known_build_ids: Vec<(BString, BuildId)>,
    /// Make ELF files of jitdumps. They go into this build-id cache, whose path is absolute.
    pub jit: Option<PathBuf>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.build_ids.is_none() && self.jit.is_none()
    }
}

/// What tells one mapped file from another.
type FileKey = (MachineId, BString, Option<BuildId>, Option<u64>);

/// An entry of the table of build ids.
#[derive(Clone)]
struct Listed {
    mode: CpuMode,
    machine: MachineId,
    path: BString,
    id: BuildId,
}

/// The default changes nothing.
#[derive(Default)]
pub struct Plan {
    /// New entries of the table of build ids.
    listed: Vec<Listed>,
    /// For maps that are rewritten. `None` drops them.
    rewritten: HashMap<FileKey, Option<BuildId>>,
    /// Processes whose anonymous code is replaced by files.
    jit_processes: HashSet<i32>,
    /// In the order of time.
    jit_maps: Vec<jit::JitMap>,
    /// The user files that have a build id in the output.
    pub identified: Vec<Arc<Object>>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Plan {
    /// `session` and `maps` are two readings of one recording.
    pub fn new(
        session: &Session,
        maps: Reader,
        host: &dyn Host,
        changes: &Changes,
    ) -> Result<Plan, Error> {
        let (hits, _) = hits(session, &|_, _| ())?;
        let mut plan = Plan::default();
        let mut files = build_ids::Files::new(session, host, &hits, changes);
        let mut dumps = Vec::new();
        each_map(maps, |map, time| {
            files.add(map, &describe(map, time), &mut plan);
            if symbols::is_jitdump(map.path) && map.mode == CpuMode::User {
                let object = session
                    .symbolizer
                    .jit_object(MachineId::HOST, map.pid, time);
                dumps.push(jit::Dump {
                    object,
                    pid: map.pid,
                    path: map.path.into(),
                    time,
                });
            }
        })
        .map_err(crate::Error::Read)?;
        if let Some(cache) = &changes.jit {
            jit::convert(dumps, &hits, cache, &mut plan)?;
        }
        Ok(plan)
    }

    /// The paths that get a build id.
    pub fn build_ids(&self) -> impl Iterator<Item = (&BString, BuildId)> {
        self.listed.iter().map(|listed| (&listed.path, listed.id))
    }
}

fn each_map(mut reader: Reader, mut visit: impl FnMut(&Mmap, u64)) -> Result<(), perfdata::Error> {
    let header = reader.header().clone();
    while let Some(chunk) = reader.next_chunk()? {
        for (_, record) in chunk
            .records()
            .filter(|(_, it)| matches!(it.kind, RecordKind::MMAP | RecordKind::MMAP2))
        {
            if let Some(Body::Mmap(map)) = Body::parse(&record) {
                visit(&map, header.events.sample_id(&record).time);
            }
        }
    }
    Ok(())
}

fn describe<'a>(map: &Mmap<'a>, time: u64) -> MapInfo<'a> {
    let machine = if map.mode.is_guest() {
        MachineId(map.pid)
    } else {
        MachineId::HOST
    };
    map_info(map, machine, time)
}

fn file_key(map: &MapInfo) -> FileKey {
    (
        map.machine,
        map.path.into(),
        map.build_id,
        map.inode.map(|(_, _, inode, _)| inode),
    )
}
