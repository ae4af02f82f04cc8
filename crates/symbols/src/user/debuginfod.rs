//! Binaries and debug files from debuginfod servers, by build id. The caller supplies the network.

use std::fmt::Debug;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use objfile::elf::Elf;

use super::file::Found;
use crate::gate::{Gate, Offer, Proof};
use crate::{Fault, Refusal, Source};

pub trait Download: Debug + Send + Sync {
    /// Copies what `server` has at `url` into `file`. [`Fault::Missing`] says that it has nothing there.
    fn download(&self, server: &str, url: &str, file: &mut File) -> Result<(), Refusal>;
}

#[derive(Clone, Debug)]
pub struct Debuginfod {
    pub servers: Vec<String>,
    /// In the layout of elfutils' client, so that gdb and perf share it.
    pub cache: PathBuf,
    pub client: Arc<dyn Download>,
}

impl Debuginfod {
    /// `kind` is `debuginfo` or `executable`. Only a file that passes the gate and `check` is kept.
    pub(super) fn fetch(
        &self,
        gate: Gate,
        kind: &str,
        check: fn(Elf) -> Result<Elf, Refusal>,
    ) -> Option<Found> {
        let id = gate.build_id?;
        let path = self.cache.join(id.to_string()).join(kind);
        let admit_cached = || gate.admit_elf(Source::Debuginfod, &path, check);
        // elfutils notes a miss as an empty file.
        let is_cached = gate
            .host
            .metadata(&path)
            .is_ok_and(|metadata| metadata.len() > 0);
        let elf = is_cached.then(admit_cached).flatten().or_else(|| {
            self.servers.iter().find_map(|server| {
                let url = format!("{}/buildid/{id}/{kind}", server.trim_end_matches('/'));
                let offer = self.download(gate, server, &url, &path, check);
                let offer = offer.map(|elf| Offer {
                    proof: Proof::BuildId(elf.build_id()),
                    value: elf,
                });
                gate.admit(Source::Debuginfod, Path::new(&url), offer)
            })
        })?;
        Some(Found {
            elf,
            source: Source::Debuginfod,
            path,
        })
    }

    fn download(
        &self,
        gate: Gate,
        server: &str,
        url: &str,
        path: &Path,
        check: fn(Elf) -> Result<Elf, Refusal>,
    ) -> Result<Elf, Refusal> {
        let unwritable = |error: std::io::Error| {
            Refusal::new(
                Fault::Unreadable,
                format!("cannot write to {}: {error}", self.cache.display()),
            )
            .with_remedy("set DEBUGINFOD_CACHE_PATH to a folder that you can write to")
        };
        fs::create_dir_all(&self.cache).map_err(unwritable)?;
        let mut partial = tempfile::NamedTempFile::new_in(&self.cache).map_err(unwritable)?;
        self.client.download(server, url, partial.as_file_mut())?;
        let elf = check(gate.open_elf(partial.path())?)?;
        let length = elf.bytes().len() as u64;
        if elf.sections.iter().any(|section| {
            section.has_bytes() && section.offset.saturating_add(section.size) > length
        }) {
            return Err(Refusal::new(Fault::Damaged, "it is cut off"));
        }
        fs::create_dir_all(path.parent().unwrap_or(&self.cache)).map_err(unwritable)?;
        partial
            .persist(path)
            .map_err(|failure| unwritable(failure.error))?;
        Ok(elf)
    }
}
