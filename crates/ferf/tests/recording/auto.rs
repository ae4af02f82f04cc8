//! `--call-graph auto`, with page faults as samples, so that their number is known.

use testkit::Sandbox;

use super::with_events;

/// With copies this small, a burst of faults fits into the ring that any user gets.
const RECORD: &str = "record -e faults/call-graph=auto,stack-size=4096/u -c 1 -N";

/// The stacks that start in `touch`. Its callees fault too, as often as the C library's place in
/// memory has it.
fn stacks_in_touch(script: &str) -> Vec<&str> {
    let stacks = script.split("\n\n").map(str::trim);
    stacks
        .filter(|stack| {
            stack
                .lines()
                .next()
                .is_some_and(|leaf| leaf.ends_with(" touch"))
        })
        .collect()
}

/// How many of them reach the C library's start-up.
fn whole_stacks_in_touch(script: &str) -> usize {
    let stacks = stacks_in_touch(script).into_iter();
    stacks
        .filter(|stack| stack.contains("__libc_start_main"))
        .count()
}

fn script(sandbox: &Sandbox, file: &str) -> String {
    sandbox.ok(&format!("script -F ip,sym -i {file}"))
}

#[test]
fn every_sample_has_its_whole_chain_and_no_stack_copy() {
    with_events(|sandbox| {
        for flags in ["", "-z", "-D 1", "-e cs:u", "--user-regs=sp", "-B"] {
            sandbox.ok(&format!("{RECORD} {flags} ./work sleep 300 touch 40"));
            assert_eq!(
                whole_stacks_in_touch(&script(sandbox, "perf.data")),
                40,
                "{flags}"
            );
            assert!(!sandbox.ok("evlist -v").contains("STACK_USER"), "{flags}");
        }
    });
}

#[test]
fn a_cut_stack_is_marked_and_counted() {
    with_events(|sandbox| {
        let small = RECORD.replace("4096", "8");
        let recorded = sandbox.run(&format!("{small} ./work touch 40"));
        let read = sandbox.run("script -F ip,sym");
        for said in [&recorded.stderr, &read.stderr] {
            assert!(
                said.contains("the stack copy of 8 bytes is too small"),
                "{said}"
            );
        }

        let in_touch = stacks_in_touch(&read.stdout);
        assert_eq!(in_touch.len(), 40);
        assert!(in_touch.iter().all(|stack| stack.ends_with(" [truncated]")));
    });
}

#[test]
fn each_switched_file_has_its_own_samples() {
    with_events(|sandbox| {
        let steps = "touch 30 control snapshot touch 20";
        sandbox.ok(&format!(
            "{RECORD} --switch-output --control fifo:ctl,ack ./work {steps}"
        ));

        let entries = sandbox.root().read_dir().unwrap();
        let mut files: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name.starts_with("perf.data."))
            .collect();
        files.sort();
        let counts = files
            .iter()
            .map(|file| whole_stacks_in_touch(&script(sandbox, file)));
        assert_eq!(counts.collect::<Vec<_>>(), [30, 20]);
    });
}

#[test]
fn a_killed_recorder_leaves_the_samples_from_before() {
    with_events(|sandbox| {
        // Far longer than ferf needs, since the machine may be busy.
        let killed = sandbox.run(&format!(
            "{RECORD} ./work touch 40 sleep 3000 signal-parent 9"
        ));
        assert_eq!(killed.status, None);
        let script = sandbox.run("script -F ip,sym");
        assert_eq!(script.status, Some(3));
        assert_eq!(whole_stacks_in_touch(&script.stdout), 40);
    });
}

#[test]
fn profile_unwinds_where_record_follows_frame_pointers() {
    with_events(|sandbox| {
        for (command, is_unwound) in [("profile -g", true), ("record -g", false)] {
            let attributes = sandbox.run(&format!("{command} -v --dry-run true")).stderr;
            assert_eq!(
                attributes.contains("STACK_USER"),
                is_unwound,
                "{attributes}"
            );
        }
    });
}
