use testkit::Sandbox;

use crate::made_up::{MadeUp, check, lacks};

const TEXT: u64 = 0xffff_ffff_8100_0000;
const KALLSYMS: &str = "\
ffffffff81000000 T _text
ffffffff81000100 T native_queued_spin_lock_slowpath
ffffffff81000200 T _raw_spin_lock
ffffffff81000300 t __mutex_lock.constprop.0
ffffffff81000400 t pipe_write
ffffffff81000500 T do_exit
ffffffff81000600 T do_syscall_64
ffffffff81001000 T _etext
ffffffff81002000 D tasklist_lock
ffffffff81002008 D jiffies
ffffffff81003000 B _end
";
const GLOBAL_LOCK: i64 = (TEXT + 0x2000) as i64;
const HEAP_LOCK: i64 = 0xffff_8880_0000_1000_u64 as i64;

const SPIN: i64 = 1;
const MUTEX: i64 = 32;
const IN_EXIT: [u64; 4] = [TEXT + 0x110, TEXT + 0x210, TEXT + 0x510, TEXT + 0x610];
const IN_PIPE: [u64; 3] = [TEXT + 0x310, TEXT + 0x420, TEXT + 0x610];

/// `app` spins for 10 and 30 µs. `helper` waits 2 ms for a mutex, first spinning and then asleep,
/// and an interrupt spins for 20 µs meanwhile.
fn waits() -> MadeUp {
    let mut made = MadeUp::new(&["lock:"]);
    made.recording
        .mmap(-1, TEXT, 0x1000, TEXT, "[kernel.kallsyms]_text");
    let mut begin = |time, tid, lock, flags, stack: &[u64]| {
        made.emit_with_stack(time, tid, "contention_begin", &[lock, flags], stack);
    };
    begin(100, 10, GLOBAL_LOCK, SPIN, &IN_EXIT);
    begin(200, 10, GLOBAL_LOCK, SPIN, &IN_EXIT);
    begin(1000, 11, HEAP_LOCK, MUTEX | SPIN, &IN_PIPE);
    begin(1100, 11, GLOBAL_LOCK, SPIN, &IN_EXIT);
    begin(1500, 11, HEAP_LOCK, MUTEX, &IN_PIPE);
    for (time, tid, lock) in [
        (110, 10, GLOBAL_LOCK),
        (230, 10, GLOBAL_LOCK),
        (1120, 11, GLOBAL_LOCK),
        (3000, 11, HEAP_LOCK),
    ] {
        made.emit(time, tid, "contention_end", &[lock]);
    }
    made
}

fn with_names(made: &MadeUp) -> Sandbox {
    let sandbox = made.sandbox();
    sandbox.write("names", KALLSYMS);
    sandbox
}

#[test]
fn the_caller_is_the_first_function_outside_the_locking_code() {
    let sandbox = with_names(&waits());
    let rows = "
        contended total wait max wait avg wait type caller
        1 2.00 ms 2.00 ms 2.00 ms mutex pipe_write+0x20
        3 60.00 us 30.00 us 20.00 us spinlock do_exit+0x10";
    check(&sandbox, "lock --kallsyms names contention", rows);
    let row = "3, 60000, 30000, 20000, spinlock, do_exit+0x10";
    check(
        &sandbox,
        "lock --kallsyms names con -x , -k contended -E 1",
        row,
    );
    for filter in ["-Y mutex", "-S pipe_", "-L ffff888000001000"] {
        let command = format!("lock --kallsyms names con {filter}");
        lacks(&sandbox, &command, "spinlock");
        check(
            &sandbox,
            &command,
            "1 2.00 ms 2.00 ms 2.00 ms mutex pipe_write+0x20",
        );
    }
}

#[test]
fn frames_without_names_give_no_caller() {
    let said = waits().sandbox().run("lock contention").stderr;
    assert!(said.contains("mutex   [unknown]"), "{said}");
    assert!(
        said.contains("the caller of 4 waits is not known"),
        "{said}"
    );
}

#[test]
fn rows_of_threads_and_of_locks() {
    let sandbox = with_names(&waits());
    let threads = "
        2 2.02 ms 2.00 ms 1.01 ms 11 helper
        2 40.00 us 30.00 us 20.00 us 10 app";
    check(&sandbox, "lock contention -t", threads);
    let locks = "
        1 2.00 ms 2.00 ms 2.00 ms ffff888000001000 (mutex)
        3 60.00 us 30.00 us 20.00 us ffffffff81002000 tasklist_lock (spinlock)";
    check(&sandbox, "lock --kallsyms names contention -l", locks);
    lacks(
        &sandbox,
        "lock --kallsyms names contention -L tasklist_lock",
        "mutex",
    );
    let report = "tasklist_lock 3 3 20.00 us 60.00 us 30.00 us 10.00 us";
    check(&sandbox, "lock --kallsyms names report", report);
}

#[test]
fn a_name_that_no_lock_has_is_not_taken_for_an_idle_lock() {
    let sandbox = with_names(&waits());
    let said = |names: &str| {
        let command = format!("lock --kallsyms names contention -L {names}");
        sandbox.run(&command).stderr
    };
    for names in ["mmap_lock", "tasklist_lock,mmap_lock"] {
        let said = said(names);
        assert!(said.contains("a lock named mmap_lock, but"), "{said}");
        assert!(!said.contains("no thread waited"), "{said}");
    }
    assert!(!said("tasklist_lock").contains("without a name"));
}

#[test]
fn a_wait_across_lost_events_has_no_duration() {
    let mut made = waits();
    made.emit_with_stack(4000, 10, "contention_begin", &[GLOBAL_LOCK, SPIN], &IN_EXIT);
    made.lose(900_000)
        .emit(900_001, 10, "contention_end", &[GLOBAL_LOCK]);
    let sandbox = made.sandbox();
    check(
        &sandbox,
        "lock con -t",
        "3 40.00 us 30.00 us 20.00 us 10 app",
    );
    assert!(
        sandbox
            .run("lock con -t")
            .stderr
            .contains("the times lack 1 wait")
    );
}
