//! One line for a record that is not a sample.

use base::text::printable;
use perfdata::{Body, FileIdentity, Mmap, Record, Switch, Words};

/// As C's `%#x`, which writes a plain 0.
pub(crate) fn hex(value: u64) -> String {
    if value == 0 {
        "0".into()
    } else {
        format!("{value:#x}")
    }
}

pub(crate) fn describe(record: &Record, body: &Body) -> String {
    let details = match body {
        Body::Mmap(map) => describe_map(map),
        Body::Comm(comm) => {
            let exec = if comm.exec { " exec" } else { "" };
            format!("{exec}: {}:{}/{}", printable(comm.name), comm.pid, comm.tid)
        }
        Body::Fork(task) | Body::Exit(task) => {
            format!(
                "({}:{}):({}:{})",
                task.pid, task.tid, task.parent_pid, task.parent_tid
            )
        }
        Body::Lost { count, .. } | Body::LostSamples { count } => format!(" lost {count}"),
        Body::Switch(switch) => describe_switch(switch),
        Body::Ksymbol(symbol) => {
            let flags = u8::from(symbol.unregister);
            let name = printable(symbol.name);
            format!(
                " addr {:x} len {} type {} flags {flags:#x} name {name}",
                symbol.start, symbol.len, symbol.kind
            )
        }
        Body::BpfEvent {
            kind, flags, id, ..
        } => format!(" type {kind}, flags {flags}, id {id}"),
        Body::Cgroup { id, path } => format!(" cgroup: {id} {}", printable(path)),
        Body::Namespaces { pid, tid, links } => {
            let count = links.len() / 2;
            let list = describe_namespaces(*links);
            format!(" {pid}/{tid} - nr_namespaces: {count}\n\t\t[{list}]")
        }
        Body::DeferredChain { cookie, addresses } => {
            format!(" cookie {cookie:#x} nr {}", addresses.len())
        }
        Body::BuildId(entry) => {
            format!(
                " {} {}",
                entry.id.map(|id| id.to_string()).unwrap_or_default(),
                printable(entry.path)
            )
        }
        Body::Throttle { .. } | Body::Other => String::new(),
    };
    format!(
        "PERF_RECORD_{}{details}",
        record.kind.name().unwrap_or("UNKNOWN")
    )
}

/// Four on a line.
fn describe_namespaces(links: Words) -> String {
    let words: Vec<u64> = links.iter().collect();
    let mut text = String::new();
    for (index, link) in words.chunks_exact(2).enumerate() {
        let separator = match index {
            0 => "",
            _ if index % 4 == 0 => ", \n\t\t ",
            _ => ", ",
        };
        let name = Body::NAMESPACES.get(index).unwrap_or(&"UNKNOWN");
        text += &format!("{separator}{index}/{name}: {}/{}", link[0], hex(link[1]));
    }
    text
}

fn describe_switch(switch: &Switch) -> String {
    let direction = match (switch.out, switch.preempted) {
        (false, _) => "IN",
        (true, false) => "OUT",
        (true, true) => "OUT preempt",
    };
    let Some((pid, tid)) = switch.other else {
        return format!(" {direction:11}");
    };
    let which = if switch.out { "next" } else { "prev" };
    format!(" {direction:11}  {which} pid/tid: {pid:5}/{tid:<5}")
}

fn describe_map(map: &Mmap) -> String {
    let identity = match map.identity {
        None => String::new(),
        Some(FileIdentity::BuildId(None)) => " <>".into(),
        Some(FileIdentity::BuildId(Some(id))) => format!(" <{id}>"),
        Some(FileIdentity::Inode {
            major,
            minor,
            inode,
            generation,
        }) => format!(" {major:02x}:{minor:02x} {inode} {generation}"),
    };
    format!(
        " {}/{}: [{}({}) @ {}{identity}]: {} {}",
        map.pid,
        map.tid,
        hex(map.start),
        hex(map.len),
        hex(map.offset),
        access(map),
        printable(map.path)
    )
}

fn access(map: &Mmap) -> String {
    match map.identity {
        Some(_) => permissions(map),
        None if map.executable => "x".into(),
        None => "r".into(),
    }
}

/// As in `/proc/PID/maps`. The older kind of record says only whether a map is executable.
pub(crate) fn permissions(map: &Mmap) -> String {
    const MAP_SHARED: u32 = 1;
    if map.identity.is_none() {
        return if map.executable { "r-xp" } else { "r--p" }.into();
    }

    let mut letters = String::new();
    for (bit, letter) in [(1, 'r'), (2, 'w'), (4, 'x')] {
        let is_allowed = map.protection & bit != 0;
        letters.push(if is_allowed { letter } else { '-' });
    }
    let is_shared = map.flags & MAP_SHARED != 0;
    letters.push(if is_shared { 's' } else { 'p' });
    letters
}
