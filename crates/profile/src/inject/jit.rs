//! `--jit`: an ELF file and a map for each generated function that a sample touched.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use base::text::printable;
use base::{BuildId, Diagnostic, MachineId};
use bstr::BString;
use hashbrown::{HashMap, HashSet};
use objfile::jit::JitElf;
use perfdata::{CpuMode, FileIdentity, Mmap};
use symbols::{Need, Object};

use super::{Error, Listed, Plan};
use crate::Hit;

/// perf puts the files beside the jitdump, but a recording may name any folder. The cache takes
/// `[NAME]/BUILD-ID` for one of its entries, so it lists and trims these.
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

    let touched = touched_functions(hits);
    for dump in &dumps {
        if dump.object.dumped_functions().next().is_none() {
            plan.diagnostics.push(why_empty(dump));
            continue;
        }
        plan.jit_processes.insert(dump.pid);
        convert_dump(dump, &touched, cache, plan)?;
        plan.diagnostics.extend(dump.object.side_notes());
    }
    plan.jit_maps.sort_by_key(|map| map.time);
    Ok(())
}

/// One hit stands for every function that had its name and its address.
#[derive(PartialEq, Eq, Hash)]
struct Touched<'a> {
    object: u32,
    start: u64,
    name: &'a [u8],
}

fn touched_functions(hits: &[Hit]) -> HashSet<Touched<'_>> {
    let mut touched = HashSet::new();
    for hit in hits {
        if hit.object.changes_with_time()
            && let Some(function) = hit.object.function_at(hit.position, hit.time)
        {
            touched.insert(Touched {
                object: hit.object.id(),
                start: hit.position.0,
                name: function.name,
            });
        }
    }
    touched
}

fn why_empty(dump: &Dump) -> Diagnostic {
    let trail = dump.object.trail();
    let why = match trail.main_refusal(Need::Names) {
        Some((candidate, refusal)) if refusal.fault > symbols::Fault::Missing => {
            candidate.to_string()
        }
        _ => "it is missing or empty".into(),
    };
    Diagnostic::warning(format!("no code from {}: {why}", printable(&dump.path)))
}

fn convert_dump<'a>(
    dump: &'a Dump,
    touched: &HashSet<Touched<'a>>,
    cache: &Path,
    plan: &mut Plan,
) -> Result<(), Error> {
    let mut written: HashMap<BuildId, Arc<Path>> = HashMap::new();
    let mut used_numbers = HashSet::new();
    for (code, function, is_dated) in dump.object.dumped_functions() {
        let this = Touched {
            object: dump.object.id(),
            start: function.start.0,
            name: code.name(function),
        };
        if !touched.contains(&this) {
            continue;
        }
        let Some(elf) = code.to_elf(function) else {
            continue;
        };
        let Some(id) = elf.build_id else {
            continue;
        };

        if !written.contains_key(&id) {
            // A compiler's numbers are its own, and a process may have several compilers.
            let number = function.code_index;
            let is_first = used_numbers.insert(number);
            let name = if is_first {
                format!("jitted-{}-{number}.so", dump.pid)
            } else {
                format!("jitted-{}-{number}-{id}.so", dump.pid)
            };
            let path = cache.join(FOLDER).join(id.to_string()).join(name);
            if let Err(cause) = write(&path, &elf.bytes) {
                return Err(Error::JitFile { path, cause });
            }
            plan.listed.push(Listed {
                mode: CpuMode::User,
                machine: MachineId::HOST,
                path: path.as_os_str().as_bytes().into(),
                id,
            });
            written.insert(id, path.into());
        }
        plan.jit_maps.push(JitMap {
            time: if is_dated { function.since } else { dump.time },
            pid: dump.pid,
            start: function.start.0,
            len: elf.mapped_size,
            path: written[&id].clone(),
        });
    }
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
