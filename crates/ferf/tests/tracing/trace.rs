use base::Endian;

use crate::made_up::{MadeUp, check, lacks};

// Of x86-64.
pub const READ: i64 = 0;
pub const WRITE: i64 = 1;
const CLOSE: i64 = 3;
const OPENAT: i64 = 257;
const POINTER: i64 = 0x5000;

fn enter(made: &mut MadeUp, time: u64, tid: i32, number: i64, arguments: &[i64]) {
    made.emit(time, tid, "sys_enter", &[&[number], arguments].concat());
}

/// By `app`.
pub fn call(
    made: &mut MadeUp,
    [start, end]: [u64; 2],
    number: i64,
    arguments: &[i64],
    result: i64,
) {
    enter(made, start, 10, number, arguments);
    made.emit(end, 10, "sys_exit", &[number, result]);
}

fn open(made: &mut MadeUp, time: u64, path: &str, flags: i64, result: i64) {
    enter(made, time, 10, OPENAT, &[-100, POINTER, flags, 0o644]);
    made.emit(time + 1, 10, "ferf_path_pointer", &[POINTER]);
    made.emit_raw(time + 2, 10, "ferf_path", path.into(), &[]);
    made.emit(time + 10, 10, "sys_exit", &[OPENAT, result]);
}

fn files() -> MadeUp {
    let mut made = MadeUp::new(&["raw_syscalls:", "ferf_trace"]);
    open(&mut made, 0, "/tmp/log", 0o1101, 3);
    call(&mut made, [100, 2100], WRITE, &[3, 0x6000, 5], 5);
    call(&mut made, [3000, 3001], CLOSE, &[3], 0);
    call(&mut made, [4000, 4004], WRITE, &[3, 0x6000, 5], -9);
    open(&mut made, 5000, "/no\x1b[2J", 0, -2);
    made
}

#[test]
fn calls_have_their_paths_files_flags_and_errors() {
    let sandbox = files().sandbox();
    let lines = r#"
        0.000 ( 0.010 ms): app/10 openat(dfd: CWD, filename: "/tmp/log", flags: CREAT|TRUNC|WRONLY, mode: IRUGO|IWUSR) = 3
        0.100 ( 2.000 ms): app/10 write(fd: 3</tmp/log>, buf: 0x6000, count: 5) = 5
        3.000 ( 0.001 ms): app/10 close(fd: 3</tmp/log>) = 0
        4.000 ( 0.004 ms): app/10 write(fd: 3, buf: 0x6000, count: 5) = -1 EBADF (Bad file descriptor)"#;
    check(&sandbox, "trace -i perf.data", lines);
    lacks(&sandbox, "trace -i perf.data", "\x1b");
}

#[test]
fn filters_choose_the_lines() {
    let sandbox = files().sandbox();
    for (flags, expected) in [
        ("", 5),
        ("--failure", 2),
        ("--duration 1", 1),
        ("-e open*,close", 3),
        ("-e !write,close", 2),
        ("--max-events 4", 4),
        ("-t 11", 0),
    ] {
        let ran = sandbox.run(&format!("trace -i perf.data {flags}"));
        assert_eq!(ran.status, Some(0), "{flags}: {}", ran.stderr);
        assert_eq!(
            ran.stderr.lines().count(),
            expected,
            "{flags}: {}",
            ran.stderr
        );
    }
    let said = sandbox.fails(2, "trace -i perf.data -e wrte");
    assert!(said.contains("did you mean `write`?"), "{said}");
}

#[test]
fn the_summary_counts_calls_errors_and_time() {
    let sandbox = files().sandbox();
    let rows = "
        write 2 1 2.004 0.004 1.002 2.000 99.60%
        EBADF: 1
        openat 2 1 0.020 0.010 0.010 0.010 0.00%
        ENOENT: 1
        close 1 0 0.001 0.001 0.001 0.001 0.00%";
    check(&sandbox, "trace -i perf.data --errno-summary", rows);
    check(
        &sandbox,
        "trace -i perf.data -s",
        "app (10), 10 events, 100.0%",
    );
    lacks(&sandbox, "trace -i perf.data -s", "filename");
}

#[test]
fn a_call_that_another_interrupts_takes_two_lines() {
    let mut made = MadeUp::new(&["raw_syscalls:"]);
    enter(&mut made, 0, 11, READ, &[4, 0x6000, 1]);
    call(&mut made, [100, 200], CLOSE, &[5], 0);
    made.emit(300, 11, "sys_exit", &[READ, 1]);
    let lines = "
        0.000 ( ): helper/11 read(fd: 4, buf: 0x6000, count: 1) ...
        0.100 ( 0.100 ms): app/10 close(fd: 5) = 0
        0.000 ( 0.300 ms): helper/11 ... [continued]: read()) = 1";
    check(&made.sandbox(), "trace -i perf.data", lines);
}

#[test]
fn lost_events_end_what_was_known_of_calls_and_descriptors() {
    let mut made = MadeUp::new(&["raw_syscalls:", "ferf_trace"]);
    open(&mut made, 0, "/tmp/log", 0, 3);
    enter(&mut made, 100, 10, READ, &[0, 0x6000, 1]);
    made.lose(9000).emit(9001, 10, "sys_exit", &[READ, 1]);
    call(&mut made, [9100, 9200], CLOSE, &[3], 0);
    let lines = "
        LOST 5 events!
        ? ( ): app/10 ... [continued]: read()) = 1
        9.100 ( 0.100 ms): app/10 close(fd: 3) = 0";
    check(&made.sandbox(), "trace -i perf.data", lines);
}

#[test]
fn a_number_means_what_it_does_on_the_recorded_architecture() {
    for (arch, endian, name) in [
        ("x86_64", Endian::Little, "fork"),
        ("aarch64", Endian::Little, "close"),
        ("s390x", Endian::Big, "setpgid"),
    ] {
        let mut made = MadeUp::on(arch, endian, &["raw_syscalls:"]);
        call(&mut made, [0, 1000], 57, &[7], 0);
        let row = format!("{name} 1 0 1.000 1.000 1.000 1.000 0.00%");
        check(&made.sandbox(), "trace -s -i perf.data", &row);
    }

    let mut made = MadeUp::new(&["raw_syscalls:"]);
    made.recording.mmap(10, 0xf7f0_0000, 0x2000, 0, "[vdso]");
    call(&mut made, [0, 1000], 6, &[7], 0);
    let of_32_bit_program = "0.000 ( 1.000 ms): app/10 close(fd: 7) = 0";
    check(&made.sandbox(), "trace -i perf.data", of_32_bit_program);
}
