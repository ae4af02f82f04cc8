use crate::made_up::{MadeUp, check, lacks};

const RUNNABLE: i64 = 0;
const SLEEPING: i64 = 1;
const ON_DISK: i64 = 2;

fn switch(made: &mut MadeUp, time: u64, previous: i32, state: i64, next: i32) {
    made.emit(
        time,
        previous,
        "sched_switch",
        &[previous.into(), state, next.into()],
    );
}

/// On one CPU, in milliseconds: `app` waits 1, runs 4, is preempted for 2 and runs 1. `helper` waits
/// 3, runs 2, is on the disk for 3, waits 0.5 and runs 1.5.
fn two_threads() -> MadeUp {
    let mut made = MadeUp::new(&["sched:"]);
    made.emit(0, 0, "sched_waking", &[10]);
    switch(&mut made, 1000, 0, RUNNABLE, 10);
    made.emit(2000, 10, "sched_waking", &[11]);
    made.emit(2100, 10, "sched_migrate_task", &[11, 1, 0]);
    made.emit(4999, 10, "sched_stat_runtime", &[10, 4_000_000]);
    switch(&mut made, 5000, 10, RUNNABLE, 11);
    switch(&mut made, 7000, 11, ON_DISK, 10);
    switch(&mut made, 8000, 10, SLEEPING, 0);
    made.emit(10_000, 0, "sched_waking", &[11]);
    switch(&mut made, 10_500, 0, RUNNABLE, 11);
    switch(&mut made, 12_000, 11, SLEEPING, 0);
    made
}

#[test]
fn a_delay_starts_at_a_wakeup_or_a_preemption() {
    let sandbox = two_threads().sandbox();
    let rows = "
        helper:11 | 0.000 ms | 2 | avg: 1.750 ms | max: 3.000 ms | max start: 10.002000 s | max end: 10.005000 s
        app:10 | 4.000 ms | 2 | avg: 1.500 ms | max: 2.000 ms | max start: 10.005000 s | max end: 10.007000 s";
    check(&sandbox, "sched latency", rows);
    check(
        &sandbox,
        "sched latency --time 10.006,",
        "TOTAL: | 0.000 ms | 2 |",
    );
    check(
        &sandbox,
        "sched latency -H",
        "256 - 512 us | 1 | 25.0% | ##########",
    );
    let table = sandbox.ok("sched latency --percentiles -s runtime");
    assert!(table.find("app:10") < table.find("helper:11"), "{table}");
    assert!(
        table.contains("p50:   0.501 ms | p90:   3.000 ms"),
        "{table}"
    );
}

#[test]
fn each_turn_has_its_wait_its_delay_and_its_state() {
    let sandbox = two_threads().sandbox();
    let turns = "
        10.005000 [0000] app[10] 0.000 1.000 4.000 R
        10.007000 [0000] helper[11/10] 0.000 3.000 2.000 D
        10.008000 [0000] app[10] 2.000 2.000 1.000 S
        10.010500 [0000] <idle> 7.000 7.000 2.500 I
        10.012000 [0000] helper[11/10] 3.500 0.500 1.500 S";
    check(&sandbox, "sched timehist --state", turns);
    let actions = "
        10.002000 [0000] app[10] awakened: helper[11/10]
        10.002100 [0000] app[10] migrated: helper[11/10] cpu 1 => 0";
    check(&sandbox, "sched timehist -w -M", actions);
    lacks(&sandbox, "sched timehist -t 11", "app");

    let by_state = "
        app[10] -1 2 5.000 0.000 0.000 2.000 3.000
        helper[11/10] 10 2 3.500 0.000 3.500 0.000 3.500";
    check(&sandbox, "sched timehist -s --state", by_state);
    check(
        &sandbox,
        "sched timehist -s",
        "CPU 0 idle for 2.500 msec ( 22.73%)",
    );
}

#[test]
fn the_map_has_a_line_for_each_switch() {
    let lines = "
        *A0 10.001000 secs A0 => app:10
        *B0 10.005000 secs B0 => helper:11
        *A0 10.007000 secs
        *. 10.008000 secs . => swapper:0";
    check(&two_threads().sandbox(), "sched map", lines);
}

/// The thread may have run and slept again on the CPU whose events are missing.
#[test]
fn lost_events_never_become_a_wait() {
    let mut made = MadeUp::new(&["sched:"]);
    made.cpu = 1;
    switch(&mut made, 100, 0, RUNNABLE, 11);
    made.cpu = 0;
    made.emit(1000, 0, "sched_waking", &[10]);
    switch(&mut made, 50_000, 0, RUNNABLE, 10);
    switch(&mut made, 51_000, 10, SLEEPING, 0);
    made.cpu = 1;
    made.lose(60_000);
    switch(&mut made, 61_000, 11, SLEEPING, 0);

    let sandbox = made.sandbox();
    lacks(&sandbox, "sched latency", "app:10");
    let warning = "ferf: warning: the table lacks 1 delay during which events were lost";
    check(&sandbox, "sched latency", warning);
    let turns = "
        10.051000 [0000] app[10] ? ? 1.000
        10.060000 lost 5 events on cpu 1
        10.061000 [0001] helper[11/10] ? ? ?";
    check(&sandbox, "sched timehist", turns);
}

#[test]
fn a_recording_of_other_events_is_refused_with_the_remedy() {
    let sandbox = MadeUp::new(&["probe:"]).sandbox();
    for (command, remedy) in [
        ("sched latency", "ferf sched record"),
        ("sched timehist", "ferf sched record"),
        ("lock contention", "ferf lock record"),
        ("trace -s -i perf.data", "ferf trace record"),
    ] {
        assert!(sandbox.fails(1, command).contains(remedy), "{command}");
    }
}
