//! Choosing running processes, and keeping their command lines.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use testkit::{Ran, Sandbox};

use super::{Running, with_events};

const RECORD: &str = "record -e page-faults:u -c 1";

/// An idle shell with one child, which faults pages in.
struct Server {
    parent: Child,
    worker: u32,
}

impl Server {
    /// The child is called `name`.
    fn start(sandbox: &Sandbox, name: &str) -> Server {
        std::os::unix::fs::symlink("work", sandbox.root().join(name)).unwrap();
        let script = format!(
            "./{name} say $$ background {name} sleep 600000 & echo $!; read _; kill $!; wait"
        );
        let mut parent = Command::new("sh")
            .args(["-c", &script])
            .current_dir(sandbox.root())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();

        // Each of the two prints the other's pid, so both are there after two lines.
        let lines = BufReader::new(parent.stdout.take().unwrap())
            .lines()
            .take(2);
        let mut pids: Vec<u32> = lines.map(|line| line.unwrap().parse().unwrap()).collect();
        pids.retain(|&pid| pid != parent.id());
        Server {
            parent,
            worker: pids[0],
        }
    }
}

impl Drop for Server {
    /// Waiting closes the shell's input, at which it ends its child.
    fn drop(&mut self) {
        _ = self.parent.wait();
    }
}

fn sampled_pids(sandbox: &Sandbox) -> BTreeSet<u32> {
    let pids = sandbox.ok("script -F pid");
    pids.lines()
        .map(|pid| pid.trim().parse().unwrap())
        .collect()
}

#[test]
fn pids_are_separated_by_commas_spaces_or_newlines() {
    with_events(|sandbox| {
        let running = [Running::start(sandbox), Running::start(sandbox)];
        let [a, b] = running.each_ref().map(|it| it.0.id());
        for words in [
            vec![format!("{a},{b}")],
            vec![format!("{a} {b}")],
            vec![format!("{a}\r\n{b}\n")],
            vec![a.to_string(), b.to_string()],
        ] {
            let mut command = sandbox.command(&format!("{RECORD} -p"));
            let ran = Ran::of(command.args(&words).args(["sleep", "0.5"]));
            assert_eq!(ran.status, Some(0), "{words:?}: {}", ran.stderr);
            assert_eq!(sampled_pids(sandbox), [a, b].into(), "{words:?}");
        }

        let ran = Ran::of(sandbox.command("record -p").args(["", "true"]));
        assert!(
            ran.status == Some(2) && ran.stderr.contains("empty"),
            "{ran:?}"
        );
        assert!(sandbox.fails(2, "record -p 1,x true").contains("`x`"));
    });
}

#[test]
fn an_idle_parent_points_to_its_tree() {
    with_events(|sandbox| {
        let server = Server::start(sandbox, "worker");
        let parent = server.parent.id();
        // Until then it is still faulting its own pages in.
        let status = format!("/proc/{parent}/status");
        while !std::fs::read_to_string(&status)
            .unwrap()
            .contains("State:\tS")
        {
            std::thread::yield_now();
        }

        let said = sandbox.fails(0, &format!("{RECORD} -p {parent} sleep 0.2"));
        assert!(
            said.contains("1 descendant") && said.contains("--tree"),
            "{said}"
        );

        let said = sandbox.fails(0, &format!("{RECORD} -p {parent} --tree sleep 0.5"));
        assert!(!said.contains("--tree"), "{said}");
        assert_eq!(sampled_pids(sandbox), [server.worker].into());
        assert!(
            sandbox
                .fails(2, "record --tree true")
                .contains("-p or --name")
        );
    });
}

#[test]
fn processes_are_found_by_name() {
    with_events(|sandbox| {
        // Longer than the kernel keeps, and no other test's.
        let name = format!("a-long-name-of-{}", std::process::id());
        let server = Server::start(sandbox, &name);
        let _namesake_at_first = Server::start(sandbox, &format!("{name}-more"));

        sandbox.ok(&format!("{RECORD} --name {name} sleep 0.5"));
        assert_eq!(sampled_pids(sandbox), [server.worker].into());
        let line = format!("./{name} say {} background", server.parent.id());
        assert!(sandbox.ok("report -q -s cmdline").contains(&line));

        let counted = sandbox.fails(0, &format!("stat -e page-faults:u --name {name} true"));
        assert!(
            counted.contains(&format!("process id '{}'", server.worker)),
            "{counted}"
        );
        let said = sandbox.fails(1, &format!("record --name {name}-less true"));
        assert!(said.contains("no process is called"), "{said}");
    });
}

#[test]
fn each_process_keeps_its_command_line() {
    with_events(|sandbox| {
        let script = "./work touch 300 sleep 1500 & exec ./work touch 200 sleep 1500";
        sandbox.write("both.sh", script);
        sandbox.ok(&format!("{RECORD} sh both.sh"));

        let table = sandbox.ok("report -q -S touch -F sample,cmdline");
        let rows: Vec<&str> = table.lines().map(str::trim).collect();
        let tasks = sandbox.ok("report --tasks");
        for pages in [300, 200] {
            let line = format!("./work touch {pages} sleep 1500");
            assert!(rows.contains(&&*format!("{pages}  {line}")), "{table}");
            assert!(tasks.contains(&format!("work  {line}\n")), "{tasks}");
        }

        sandbox.ok(&format!(
            "{RECORD} --no-command-lines ./work touch 1 sleep 300"
        ));
        assert!(
            sandbox
                .fails(1, "report -s cmdline")
                .contains("needs command lines")
        );
    });
}

#[test]
fn a_thread_that_ends_leaves_its_count() {
    with_events(|sandbox| {
        sandbox.ok("record -s -e page-faults:u -c 100 ./work thread 1000");
        let text = sandbox.ok("report -q -T");
        let (_, table) = text.split_once("page-faults:u\n").unwrap();
        let words: Vec<&str> = table.split_whitespace().collect();
        let [pid, tid, count] = words[..] else {
            panic!("{text}");
        };
        assert_ne!(pid, tid);
        assert!((1000..1020).contains(&count.parse().unwrap()), "{text}");

        sandbox.ok("record -e page-faults:u -c 100 ./work thread 1000");
        assert!(sandbox.fails(0, "report -T").contains("record with -s"));
    });
}
