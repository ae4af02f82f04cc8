//! One line for a record that is not a sample.

use base::text::printable;
use perfdata::{Body, FileIdentity, Mmap, Record};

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
            format!(
                "{}: {}:{}/{}",
                if comm.exec { " exec" } else { "" },
                printable(comm.name),
                comm.pid,
                comm.tid
            )
        }
        Body::Fork(task) | Body::Exit(task) => {
            format!(
                "({}:{}):({}:{})",
                task.pid, task.tid, task.parent_pid, task.parent_tid
            )
        }
        Body::Lost { count, .. } | Body::LostSamples { count } => format!(" lost {count}"),
        Body::Switch(switch) => {
            let direction = if !switch.out {
                "IN"
            } else if switch.preempted {
                "OUT preempt"
            } else {
                "OUT"
            };
            let which = if switch.out { "next" } else { "prev" };
            let other = switch
                .other
                .map(|(pid, tid)| format!("  {which} pid/tid: {pid:5}/{tid:<5}"));
            format!(" {direction:11}{}", other.unwrap_or_default())
        }
        Body::Ksymbol(symbol) => {
            let (flags, name) = (u8::from(symbol.unregister), printable(symbol.name));
            format!(
                " addr {:x} len {} type {} flags {flags:#x} name {name}",
                symbol.start, symbol.len, symbol.kind
            )
        }
        Body::BpfEvent {
            kind, flags, id, ..
        } => format!(" type {kind}, flags {flags}, id {id}"),
        Body::Cgroup { id, path } => format!(" cgroup: {id} {}", printable(path)),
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

fn describe_map(map: &Mmap) -> String {
    const MAP_SHARED: u32 = 1;
    let letter = |bit: u32, letter: char| {
        if map.protection & bit != 0 {
            letter
        } else {
            '-'
        }
    };
    let sharing = if map.flags & MAP_SHARED != 0 {
        's'
    } else {
        'p'
    };
    let access = String::from_iter([letter(1, 'r'), letter(2, 'w'), letter(4, 'x'), sharing]);
    let (identity, access) = match map.identity {
        None => (String::new(), if map.executable { "x" } else { "r" }.into()),
        Some(FileIdentity::BuildId(id)) => (
            format!(" <{}>", id.map(|id| id.to_string()).unwrap_or_default()),
            access,
        ),
        Some(FileIdentity::Inode {
            major,
            minor,
            inode,
            generation,
        }) => (
            format!(" {major:02x}:{minor:02x} {inode} {generation}"),
            access,
        ),
    };
    let (start, len, offset) = (hex(map.start), hex(map.len), hex(map.offset));
    format!(
        " {}/{}: [{start}({len}) @ {offset}{identity}]: {access} {}",
        map.pid,
        map.tid,
        printable(map.path)
    )
}
