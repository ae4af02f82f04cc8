//! Why two of Debian's servers are slow, with one command each.

use anyhow::ensure;
use xtask::debian::{Dependencies, Suite};
use xtask::{Result, Run, Scratch};

const PROFILE: &str = "profile --wall --wall-level switches --hide-idle --stdio";

/// The first row of a wait other than for a CPU, of which a busy machine adds any amount.
fn ensure_longest_wait(report: &str, parts: &[&str]) -> Result {
    let mut rows = report.lines().filter(|line| !line.starts_with('#'));
    let row = rows.find(|row| row.contains(" sleeping ") || row.contains(" uninterruptible "));
    let row = row.unwrap_or_default();
    ensure!(parts.iter().all(|part| row.contains(part)), "{report}");
    Ok(())
}

#[test]
fn postgresql_waits_for_row_locks() -> Result {
    let suite = Suite::new("bookworm", "amd64");
    let root = suite.packages(&["postgresql-15"], Dependencies::Without)?;
    let root = root.display();
    // The server refuses to run as root. In a user namespace, whoever runs the test is not.
    let report = Scratch::new()?.sh(&format!(
        "PATH={root}/usr/lib/postgresql/15/bin:$PATH
         export PGHOST=$PWD PGUSER=test PGDATABASE=postgres PGDATA=data
         owner='unshare --map-user 1000 --map-group 1000'
         $owner initdb --no-sync --no-locale -U test > /dev/null
         $owner pg_ctl start -w -l log -o \"-k $PWD -c listen_addresses=\" > /dev/null
         trap '$owner pg_ctl stop -w -m immediate > /dev/null' EXIT
         pgbench -q -i -s 1
         $FERF {PROFILE} -p $(head -1 data/postmaster.pid) -- pgbench -c 8 -t 150"
    ))?;
    ensure_longest_wait(&report.stdout, &["lock: epoll_wait", "XactLockTableWait"])
}

#[test]
fn redis_waits_for_its_log() -> Result {
    let here = Scratch::new()?;
    // /tmp may be in memory, where nothing waits for a disk.
    let disk = tempfile::tempdir_in(xtask::workspace())?;
    std::os::unix::fs::symlink("/usr/bin/redis-check-rdb", here.path("redis-server"))?;
    let mut server = here.command(here.path("redis-server"));
    server.words("--port 0 --appendonly yes --appendfsync always --logfile /dev/null");
    server.arg("--dir").arg(disk.path());
    let server = server
        .arg("--unixsocket")
        .arg(here.path("socket"))
        .start()?;
    here.sh("for try in $(seq 300); do [ -S socket ] && break; sleep 0.1; done")?;

    let load = "redis-benchmark -s socket --csv -n 4000 -c 4 -t set";
    let report = here.ferf(&format!("{PROFILE} -p {} -- {load}", server.id()))?;
    super::ensure_row(&report.stdout, &["disk: fdatasync", "flushAppendOnlyFile"])
}
