use testkit::Recording;

use super::*;

struct Empty;

impl Machine for Empty {
    fn has_thread(&self, _: i32) -> bool {
        false
    }

    fn has_cgroup(&self, _: u64, _: &[u8]) -> bool {
        false
    }
}

/// Gives the inventory the records so far as one round.
fn round(inventory: &mut Inventory, made: &mut Recording) {
    inventory.add(&std::mem::take(&mut made.records), &made.header().events);
    inventory.end_round();
}

fn described(inventory: &Inventory, made: &Recording) -> Vec<String> {
    let events = made.header().events;
    let records = inventory.describe(&events).joined();
    let mut lines = Vec::new();
    for (_, record) in Records::new(&records, Endian::NATIVE) {
        let line = match Body::parse(&record).unwrap() {
            Body::Comm(comm) => format!("{} is {}", comm.tid, comm.name.as_bstr()),
            Body::Mmap(map) => format!("{} maps {}", map.pid, map.path.as_bstr()),
            Body::Ksymbol(symbol) => format!("kernel has {}", symbol.name.as_bstr()),
            Body::Cgroup { path, .. } => format!("cgroup {}", path.as_bstr()),
            _ => continue,
        };
        match events.sample_id(&record).time {
            0 => lines.push(line),
            time => lines.push(format!("{line} at {time}")),
        }
    }
    lines
}

#[test]
fn records_count_in_time_order_and_the_last_round_keeps_its_times() {
    let mut inventory = Inventory::default();
    let mut made = Recording::with_chains();
    made.at(0).comm(1, 1, "sh");
    made.at(0).mmap(1, 0x1000, 0x1000, 0, "/sh");
    // The child's ring was drained before its parent's.
    made.at(30).exec(2, "cc");
    made.at(40).mmap(2, 0x5000, 0x1000, 0, "/cc");
    round(&mut inventory, &mut made);
    made.at(10).fork(1, 2, 2);
    made.at(20).fork(1, 3, 3);
    made.at(50).exec(3, "ld");
    round(&mut inventory, &mut made);

    let expected = [
        "1 is sh",
        "2 is cc",
        "3 is sh",
        "1 maps /sh",
        "2 maps /cc",
        "3 maps /sh",
        "3 is ld at 50",
    ];
    assert_eq!(described(&inventory, &made), expected);
}

#[test]
fn what_is_covered_unloaded_or_ended_is_dropped() {
    let mut inventory = Inventory::default();
    let mut made = Recording::with_chains();
    made.comm(1, 1, "app").mmap(1, 0x3000, 0x3000, 0, "/wide");
    made.mmap(1, 0x2000, 0x1000, 0, "/old");
    made.mmap(1, 0x1000, 0x3000, 0, "/new");
    made.ksymbol(0x10, 8, "gone").ksymbol(0x20, 8, "stays");
    made.ksymbol(0x10, 8, "");
    for pid in 100..5000 {
        made.fork(1, pid, pid).exit(pid, pid);
    }
    round(&mut inventory, &mut made);
    made.at(9_000_000_000).sample(1, 1, &[], &[0x1000]);
    round(&mut inventory, &mut made);
    round(&mut inventory, &mut made);

    let expected = [
        "kernel has stays",
        "1 is app",
        "1 maps /wide",
        "1 maps /new",
    ];
    assert_eq!(described(&inventory, &made), expected);
    assert_eq!(inventory.maps.len(), 1);
}

#[test]
fn what_ends_without_a_record_outlasts_one_sweep() {
    let mut inventory = Inventory::default();
    let mut made = Recording::with_chains();
    let path = b"/job";
    made.at(0).body(1, 1, &Body::Cgroup { id: 7, path });
    made.at(0).comm(1, 1, "job");
    round(&mut inventory, &mut made);

    inventory.sweep(&Empty);
    assert_eq!(described(&inventory, &made), ["cgroup /job", "1 is job"]);
    inventory.sweep(&Empty);
    assert_eq!(described(&inventory, &made), [""; 0]);
}
