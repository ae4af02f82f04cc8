//! Which processes have a perf map file.

use std::path::Path;
use std::sync::OnceLock;

use base::MachineId;
use hashbrown::HashSet;

use super::{Program, map_path};
use crate::context::Context;

/// Nearly every process has some address without a name, and few have a perf map. So the folder is
/// listed once, in place of a look for each.
#[derive(Default)]
pub(in crate::user) struct PerfMapIndex(OnceLock<HashSet<i32>>);

impl PerfMapIndex {
    pub fn has(&self, context: &Context, Program { pid, started, .. }: Program) -> bool {
        if context.captured.at(&map_path(pid)).next().is_some() {
            return true;
        }
        if context.is_streaming() {
            let path = context.rooted(MachineId::HOST, &map_path(pid));
            return path.is_some_and(|path| context.host.exists(&path));
        }
        self.0.get_or_init(|| list_pids(context)).contains(&pid)
            || context
                .embedded
                .user_files
                .jit_files(pid, started)
                .next()
                .is_some()
    }
}

fn list_pids(context: &Context) -> HashSet<i32> {
    let mut pids = HashSet::new();
    if let Some(folder) = context.rooted(MachineId::HOST, b"/tmp") {
        pids.extend(
            context
                .host
                .list(&folder)
                .iter()
                .filter_map(|path| pid_of(path)),
        );
    }
    pids
}

fn pid_of(path: &Path) -> Option<i32> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("perf-")?
        .strip_suffix(".map")?
        .parse()
        .ok()
}
