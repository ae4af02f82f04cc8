use crate::made_up::{MadeUp, check, lacks};
use crate::trace::{READ, WRITE, call};

#[test]
fn a_slow_tail_shows_in_the_percentiles_and_the_bars() {
    let mut made = MadeUp::new(&["raw_syscalls:"]);
    for index in 0..100 {
        let start = index * 10_000;
        let duration = if index < 95 { 10 } else { 5000 };
        call(&mut made, [start, start + duration], READ, &[], 0);
    }
    call(&mut made, [2_000_000, 2_000_001], WRITE, &[], 0);

    let sandbox = made.sandbox();
    let row = "100 25.95 ms 10.00 us 259.50 us 10.02 us 10.02 us 5.00 ms 5.00 ms read";
    check(&sandbox, "report --histogram", row);
    let bars = "
        8 - 16 us | 95 | 95.0% | ######################################
        4 - 8 ms | 5 | 5.0% | ##";
    check(&sandbox, "report --histogram", bars);
    lacks(&sandbox, "report --histogram -S read", "write");
    lacks(&sandbox, "report --histogram --time 11.5,", "read");
}

#[test]
fn a_return_belongs_to_the_innermost_entry_of_its_thread() {
    let mut made = MadeUp::new(&["probe:"]);
    for (time, tid, name) in [
        (0, 10, "walk"),
        (100, 10, "walk"),
        (150, 11, "walk"),
        (200, 10, "walk__return"),
        (450, 11, "walk__return"),
        (1000, 10, "walk__return"),
        (2000, 10, "walk"),
    ] {
        made.emit(time, tid, name, &[]);
    }
    made.lose(900_000).emit(900_001, 10, "walk__return", &[]);

    let ran = made.sandbox().run("report --histogram");
    let row = ran.stdout.lines().find(|it| it.ends_with("probe:walk"));
    let words = Vec::from_iter(row.unwrap().split_whitespace());
    assert_eq!(words[..5], ["3", "1.40", "ms", "100.00", "us"]);
    assert!(ran.stderr.contains("lack 1 call"), "{}", ran.stderr);
}

#[test]
fn a_recording_without_pairs_is_refused_with_the_remedy() {
    let said = MadeUp::new(&["sched:", "lock:"])
        .sandbox()
        .fails(1, "report --histogram");
    assert!(said.contains("FUNCTION%return"), "{said}");
}
