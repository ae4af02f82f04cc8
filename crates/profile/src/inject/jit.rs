//! `--jit`: an ELF file and a map for each generated function that a sample touched.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use base::text::printable;
use base::{Diagnostic, MachineId};
use bstr::BString;
use hashbrown::{HashMap, HashSet};
use objfile::jit::JitElf;
use perfdata::{CpuMode, FileIdentity, Mmap};
use symbols::{Need, Object};

use super::{Error, Plan};
use crate::Hit;

/// perf puts the files beside the jitdump, but a recording may name any folder. The cache takes `[NAME]/BUILD-ID` for
/// one of its entries, so it lists and trims these.
const FOLDER: &str = "[jit]";

pub(super) struct Dump {
    /// The generated code of its process.
    pub object: Arc<Object>,
    pub pid: i32,
    pub path: BString,
    /// When the process mapped it.
    pub time: u64,
}

pub(super) struct JitMap {
    pub time: u64,
    pub pid: i32,
    start: u64,
    len: u64,
    path: Arc<Path>,
}

impl JitMap {
    pub fn record(&self) -> Mmap<'_> {
        Mmap {
            mode: CpuMode::User,
            pid: self.pid,
            tid: self.pid,
            start: self.start,
            len: self.len,
            offset: JitElf::CODE_OFFSET,
            identity: Some(FileIdentity::Inode {
                major: 0,
                minor: 0,
                inode: 0,
                generation: 0,
            }),
            executable: true,
            protection: super::copy::READ_AND_RUN,
            flags: super::copy::PRIVATE,
            path: self.path.as_os_str().as_bytes(),
        }
    }
}

pub(super) fn convert(
    mut dumps: Vec<Dump>,
    hits: &[Hit],
    cache: &Path,
    plan: &mut Plan,
) -> Result<(), Error> {
    if dumps.is_empty() {
        let note = Diagnostic::note(
            "the recording names no jitdump, so it is only copied; perf map files need no inject",
        );
        plan.diagnostics.push(note);
    }
    dumps.sort_by_key(|dump| (dump.pid, dump.time));
    dumps.dedup_by_key(|dump| dump.object.id());
    // One hit stands for every function that had its name and its address.
    let touched: HashSet<_> = (hits.iter().filter(|hit| hit.object.changes_with_time()))
        .filter_map(|hit| {
            Some((
                hit.object.id(),
                hit.position.0,
                hit.object.function_at(hit.position, hit.time)?.name,
            ))
        })
        .collect();
    for dump in &dumps {
        let mut functions = dump.object.dumped_functions().peekable();
        if functions.peek().is_none() {
            let trail = dump.object.trail();
            let why = trail
                .main_refusal(Need::Names)
                .filter(|(_, refusal)| refusal.fault > symbols::Fault::Missing);
            let why = why.map_or("it is missing or empty".into(), |(candidate, _)| {
                candidate.to_string()
            });
            plan.diagnostics.push(Diagnostic::warning(format!(
                "no code from {}: {why}",
                printable(&dump.path)
            )));
            continue;
        }
        plan.jit_processes.insert(dump.pid);
        let (mut written, mut names) = (HashMap::new(), HashSet::new());
        for (code, function, is_dated) in functions {
            let is_touched =
                touched.contains(&(dump.object.id(), function.start.0, code.name(function)));
            let Some(elf) = is_touched.then(|| code.to_elf(function)).flatten() else {
                continue;
            };
            let Some(id) = elf.build_id else { continue };
            if !written.contains_key(&id) {
                // A compiler's numbers are its own, and a process may have several compilers.
                let suffix = if names.insert(function.code_index) {
                    String::new()
                } else {
                    format!("-{id}")
                };
                let name = format!("jitted-{}-{}{suffix}.so", dump.pid, function.code_index);
                let path = cache.join(FOLDER).join(id.to_string()).join(name);
                write(&path, &elf.bytes).map_err(|cause| Error::JitFile {
                    path: path.clone(),
                    cause,
                })?;
                plan.listed.push((
                    CpuMode::User,
                    MachineId::HOST,
                    path.as_os_str().as_bytes().into(),
                    id,
                ));
                written.insert(id, Arc::<Path>::from(path));
            }
            let (time, path) = (
                if is_dated { function.since } else { dump.time },
                written[&id].clone(),
            );
            plan.jit_maps.push(JitMap {
                time,
                pid: dump.pid,
                start: function.start.0,
                len: elf.mapped_size,
                path,
            });
        }
        plan.diagnostics.extend(dump.object.side_notes());
    }
    plan.jit_maps.sort_by_key(|map| map.time);
    Ok(())
}

/// A file or a link of that name is replaced, never written through.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}
