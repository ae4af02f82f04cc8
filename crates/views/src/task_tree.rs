//! `report --tasks`: each thread under the one that started it.

use std::io::{self, Write};

use hashbrown::{HashMap, HashSet};
use profile::{Session, ThreadInfo};

use crate::command_lines::CommandLines;
use crate::memory_maps::MemoryMaps;

const MAPS_INDENT: usize = 32;
const DEEPEST_INDENT: usize = 200;

/// After a pass over the session. Each thread is followed by its process's `maps`.
pub fn write(out: &mut dyn Write, session: &Session, maps: &MemoryMaps) -> io::Result<()> {
    let timeline = session.timeline();
    let command_lines = CommandLines::of(&session.header);
    writeln!(out, "# {:>8} {:>8} {:>8}  comm", "pid", "tid", "ppid")?;
    let threads = timeline.threads();
    for (thread, depth) in in_tree_order(&threads) {
        let ThreadInfo {
            pid,
            tid,
            parent_tid,
            ..
        } = thread;
        let comm = timeline.comm_name(thread.comm);
        let indent = depth.min(DEEPEST_INDENT);
        write!(
            out,
            "  {pid:8} {tid:8} {parent_tid:8} |{:indent$}{comm}",
            ""
        )?;
        if pid == tid
            && let Some(line) = command_lines.last(*pid)
        {
            write!(out, "  {line}")?;
        }
        writeln!(out)?;
        maps.write(out, *pid, MAPS_INDENT)?;
    }
    Ok(())
}

/// Each thread with its depth in the tree.
fn in_tree_order(threads: &[ThreadInfo]) -> Vec<(&ThreadInfo, usize)> {
    let known: HashSet<i32> = threads.iter().map(|thread| thread.tid).collect();
    let mut children: HashMap<i32, Vec<&ThreadInfo>> = HashMap::new();
    for thread in threads {
        children.entry(thread.parent_tid).or_default().push(thread);
    }
    let roots = threads
        .iter()
        .filter(|thread| !known.contains(&thread.parent_tid));

    let mut ordered = Vec::new();
    let mut seen = HashSet::new();
    // A tid that was used again can make a circle, which has no root. The second pass takes those.
    for root in roots.chain(threads) {
        let mut pending = vec![(root, 0)];
        while let Some((thread, depth)) = pending.pop() {
            if !seen.insert(thread.tid) {
                continue;
            }
            ordered.push((thread, depth));
            if let Some(children) = children.get(&thread.tid) {
                pending.extend(children.iter().rev().map(|&child| (child, depth + 1)));
            }
        }
    }
    ordered
}
