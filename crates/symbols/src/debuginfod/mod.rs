//! Binaries and debug files from debuginfod servers, by build id. The caller supplies the network.

mod miss;

use std::fmt::Debug;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use miss::Miss;
use objfile::elf::Elf;

use crate::gate::{Found, Gate, Offer};
use crate::trail::{Fault, Refusal, Source};

/// The HTTP client, which the command line supplies.
///
/// Several workers may call it at once. It need not check what it receives.
pub trait Download: Debug + Send + Sync {
    /// Copies what `server` has at `url` into `file`. [`Fault::Missing`] says that it has nothing
    /// there.
    fn download(&self, server: &str, url: &str, file: &mut File) -> Result<(), Refusal>;
}

#[derive(Clone, Debug)]
pub struct Debuginfod {
    pub servers: Vec<String>,
    /// In the layout of elfutils' client, so that gdb and perf share it.
    pub cache: PathBuf,
    pub client: Arc<dyn Download>,
}

/// What a server has for a build id.
#[derive(Clone, Copy)]
pub(crate) enum Artifact {
    Executable,
    DebugInfo,
}

impl Artifact {
    /// In a URL, and in the cache.
    fn name(self) -> &'static str {
        match self {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        }
    }

    fn open(self, gate: Gate, path: &Path) -> Result<Offer<Elf>, Refusal> {
        match self {
            Artifact::Executable => gate.open_elf(path),
            Artifact::DebugInfo => gate.open_debug_file(path),
        }
    }
}

impl Debuginfod {
    /// From the client's cache, or else the first server that has it. Only a file that passes the
    /// gate is stored.
    pub(crate) fn fetch(&self, gate: Gate, artifact: Artifact) -> Option<Found> {
        let source = Source::Debuginfod;
        let id = gate.build_id?;
        let path = self.cache.join(id.to_string()).join(artifact.name());

        let is_stored = gate.host.metadata(&path).is_ok_and(|file| file.len() > 0);
        if is_stored && let Some(elf) = gate.admit(source, &path, artifact.open(gate, &path)) {
            return Some(Found { elf, source, path });
        }

        let miss = Miss::new(&self.cache, &path);
        if let Some(refusal) = miss.recall(&self.servers) {
            gate.refuse(source, &path, refusal);
            return None;
        }

        let mut all_lack_it = !self.servers.is_empty();
        for server in &self.servers {
            let url = format!(
                "{}/buildid/{id}/{}",
                server.trim_end_matches('/'),
                artifact.name()
            );
            let offer = self.download(gate, artifact, server, &url, &path);
            all_lack_it &= matches!(&offer, Err(refusal) if refusal.fault == Fault::Missing);
            if let Some(elf) = gate.admit(source, Path::new(&url), offer) {
                miss.forget();
                return Some(Found { elf, source, path });
            }
        }
        if all_lack_it && !is_stored {
            // Failing to note it only means asking again.
            _ = miss.remember(&self.servers);
        }
        None
    }

    fn download(
        &self,
        gate: Gate,
        artifact: Artifact,
        server: &str,
        url: &str,
        path: &Path,
    ) -> Result<Offer<Elf>, Refusal> {
        let mut partial = fs::create_dir_all(&self.cache)
            .and_then(|()| tempfile::NamedTempFile::new_in(&self.cache))
            .map_err(|error| self.unwritable(error))?;
        self.client.download(server, url, partial.as_file_mut())?;

        let offer = artifact.open(gate, partial.path())?;
        if is_cut_off(&offer.value) {
            return Err(Refusal::new(Fault::Damaged, "it is cut off"));
        }

        fs::create_dir_all(path.parent().unwrap_or(&self.cache))
            .and_then(|()| Ok(partial.persist(path)?))
            .map_err(|error| self.unwritable(error))?;
        Ok(offer)
    }

    fn unwritable(&self, error: io::Error) -> Refusal {
        let reason = format!("cannot write to {}: {error}", self.cache.display());
        Refusal::new(Fault::Unreadable, reason)
            .with_remedy("set DEBUGINFOD_CACHE_PATH to a folder that you can write to")
    }
}

fn is_cut_off(elf: &Elf) -> bool {
    let length = elf.bytes().len() as u64;
    let mut stored = elf.sections.iter().filter(|section| section.has_bytes());
    stored.any(|section| section.offset.saturating_add(section.size) > length)
}
