//! Remembering that no server has a file, so that every command does not wait for the same answer.
//!
//! elfutils' client, and so gdb and perf, note a miss as an empty file in the place of the wanted
//! one. ferf does the same, and lists the servers beside it, so that a new one is asked at once.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::trail::{Fault, Refusal};

/// In the cache's folder: for how many seconds a miss holds.
const LIFETIME_FILE: &str = "cache_miss_s";
const DEFAULT_LIFETIME: Duration = Duration::from_secs(600);

pub(super) struct Miss<'a> {
    cache: &'a Path,
    /// Where the wanted file would be.
    marker: &'a Path,
    server_list: PathBuf,
}

impl<'a> Miss<'a> {
    pub fn new(cache: &'a Path, marker: &'a Path) -> Miss<'a> {
        Miss {
            cache,
            marker,
            server_list: marker.with_extension("servers"),
        }
    }

    /// Why `servers` need not be asked, if they lacked the file a short while ago.
    pub fn recall(&self, servers: &[String]) -> Option<Refusal> {
        let marker = self.marker.metadata().ok()?;
        let age = marker.modified().ok()?.elapsed().ok()?;
        let lifetime = self.lifetime();
        if marker.len() > 0 || age >= lifetime || self.has_new_server(servers) {
            return None;
        }
        let reason = format!(
            "no server had it {} s ago; they are asked again after {} s, or once this file is \
             removed",
            age.as_secs(),
            lifetime.as_secs()
        );
        Some(Refusal::new(Fault::Missing, reason))
    }

    pub fn remember(&self, servers: &[String]) -> io::Result<()> {
        let folder = self.marker.parent().unwrap_or(self.cache);
        fs::create_dir_all(folder)?;
        // Another client may have stored the file meanwhile, which must stay.
        if self.marker.metadata().is_ok_and(|old| old.len() == 0) {
            fs::remove_file(self.marker)?;
        }
        File::create_new(self.marker)?;
        fs::write(&self.server_list, servers.join("\n"))
    }

    /// For when the file has taken the marker's place.
    pub fn forget(&self) {
        _ = fs::remove_file(&self.server_list);
    }

    fn lifetime(&self) -> Duration {
        let file = fs::read(self.cache.join(LIFETIME_FILE)).unwrap_or_default();
        let text = base::text_file::decode(&file);
        match String::from_utf8_lossy(&text).trim().parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => DEFAULT_LIFETIME,
        }
    }

    /// A miss that elfutils noted has no list, and stands for every server.
    fn has_new_server(&self, servers: &[String]) -> bool {
        let Ok(list) = fs::read_to_string(&self.server_list) else {
            return false;
        };
        let asked: Vec<&str> = list.lines().collect();
        servers
            .iter()
            .any(|server| !asked.contains(&server.as_str()))
    }
}
