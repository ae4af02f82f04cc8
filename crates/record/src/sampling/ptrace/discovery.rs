//! Finding the threads and children that the watched processes start.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use sys::procfs;

use crate::target::Thread;

/// Some containers make up the newest pid, so `/proc` is listed this often whatever that says.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Newcomer {
    pub thread: Thread,
    /// For a further thread, its own process.
    pub parent: i32,
}

pub(super) struct Discovery {
    /// The processes and threads that have been judged, watched or not.
    seen: BTreeSet<i32>,
    newest_pid: Option<i32>,
    /// A pid is handed out a moment before its task shows in `/proc`, so a change of `newest_pid`
    /// calls for two listings.
    listings_due: u8,
    last_listing: Instant,
}

impl Discovery {
    /// The processes that exist already are not newcomers, nor are the threads in `known`.
    pub fn new(known: impl IntoIterator<Item = i32>) -> Discovery {
        Discovery {
            seen: procfs::processes().into_iter().chain(known).collect(),
            newest_pid: None,
            listings_due: 0,
            last_listing: Instant::now(),
        }
    }

    pub fn is_due(&mut self) -> bool {
        let newest_pid = procfs::newest_pid();
        if newest_pid != self.newest_pid {
            self.newest_pid = newest_pid;
            self.listings_due = 2;
        }
        self.listings_due > 0 || self.last_listing.elapsed() >= LONGEST_PAUSE
    }

    /// Each comes after its parent.
    pub fn newcomers(&mut self, mut watched: BTreeSet<i32>) -> Vec<Newcomer> {
        self.listings_due = self.listings_due.saturating_sub(1);
        self.last_listing = Instant::now();

        let mut present = BTreeSet::from_iter(procfs::processes());
        let mut newcomers = self.new_children(&present, &mut watched);
        for pid in watched {
            for tid in procfs::threads(pid) {
                present.insert(tid);
                if tid != pid && !self.seen.contains(&tid) {
                    let thread = Thread { pid, tid };
                    newcomers.push(Newcomer {
                        thread,
                        parent: pid,
                    });
                }
            }
        }
        self.seen = present;
        newcomers
    }

    /// They are added to `watched` too.
    fn new_children(&self, present: &BTreeSet<i32>, watched: &mut BTreeSet<i32>) -> Vec<Newcomer> {
        let mut candidates = Vec::new();
        for &pid in present.difference(&self.seen) {
            if let Some(status) = procfs::status(pid) {
                candidates.push(Newcomer {
                    thread: Thread { pid, tid: pid },
                    parent: status.parent,
                });
            }
        }

        // Pids wrap around, so a child may be listed before its parent.
        let mut children = Vec::new();
        while let Some(index) = candidates
            .iter()
            .position(|it| watched.contains(&it.parent))
        {
            let child = candidates.remove(index);
            watched.insert(child.thread.pid);
            children.push(child);
        }
        children
    }
}
