//! `ferf buildid-list`

use std::fmt;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use base::text::printable;
use base::{BuildId, Diagnostic};
use bstr::BString;
use symbols::kernel::{KERNEL_NAME, Running, is_core_kernel};
use symbols::{LocalHost, Object, ObjectKind, Options};

use crate::console;
use crate::exit::Outcome;
use crate::open::{conclude, open_session};
use crate::progress::with_progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, an archive or an ELF file [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Only the objects that samples or call chains hit
    #[arg(short = 'H', long)]
    with_hits: bool,
    /// The build id of the running kernel
    #[arg(short, long)]
    kernel: bool,
    /// The build ids and addresses of the running kernel and its modules
    #[arg(short = 'm', long)]
    kernel_maps: bool,
    /// Accepted: ferf does not care who owns a file
    #[arg(short, long)]
    force: bool,
    /// Accepted
    #[arg(short, long, action = clap::ArgAction::Count, hide = true)]
    verbose: u8,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let mut out = io::stdout().lock();
    if arguments.kernel || arguments.kernel_maps {
        let running = Running::new(Arc::new(LocalHost), Options::default());
        let id = running
            .build_id()
            .context("the running kernel shows no build id in /sys/kernel/notes")?;
        if arguments.kernel {
            writeln!(out, "{id}")?;
        } else {
            write_maps(&mut out, &running, id)?;
        }
        return Ok(Outcome::Complete);
    }
    let input = arguments.input.unwrap_or_else(|| "perf.data".into());
    if is_elf(&input) {
        let id =
            symbols::cache::build_id_of(&input).with_context(|| input.display().to_string())?;
        writeln!(out, "{id}")?;
        return Ok(Outcome::Complete);
    }
    let (rows, outcome) = build_ids(&input, arguments.with_hits)?;
    for row in rows {
        writeln!(out, "{row}")?;
    }
    Ok(outcome)
}

/// A module may be compressed, so its name counts too.
fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = base::file::open_regular(path).and_then(|mut file| file.read_exact(&mut magic));
    let is_module = symbols::kernel::module_name(path.as_os_str().as_encoded_bytes()).is_some();
    read.is_ok() && (magic == objfile::elf::MAGIC || is_module)
}

pub(super) struct Row {
    pub id: BuildId,
    path: BString,
}

impl Row {
    fn is_of(&self, object: &Object) -> bool {
        let is_its_path = self.path == object.recorded_path()
            || self.path == object.path()
            || (object.kind() == ObjectKind::Kernel && is_core_kernel(&self.path));
        is_its_path && object.build_id().is_some_and(|own| own.matches(&self.id))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.id, printable(&self.path))
    }
}

/// A recording's build ids: its table, or where it has none, those of what was hit.
pub(super) fn build_ids(path: &Path, only_hit: bool) -> anyhow::Result<(Vec<Row>, Outcome)> {
    let session = open_session(path, Options::default())?;
    let mut rows = Vec::new();
    for entry in session.header.features.build_ids() {
        if let Some(id) = entry.id {
            rows.push(Row {
                id,
                path: entry.path.into(),
            });
        }
    }
    if !only_hit && !rows.is_empty() {
        return Ok((rows, conclude(&session, &session.skip())));
    }

    let (mut hits, summary) = with_progress(true, |progress| profile::hits(&session, progress))?;
    hits.dedup_by_key(|hit| hit.object.id());
    rows.retain(|row| hits.iter().any(|hit| row.is_of(&hit.object)));
    for object in hits.iter().map(|hit| &hit.object) {
        if let Some(id) = object.build_id()
            && !rows.iter().any(|row| row.is_of(object))
        {
            rows.push(Row {
                id,
                path: object.recorded_path().into(),
            });
        }
    }
    Ok((rows, conclude(&session, &summary)))
}

fn write_maps(out: &mut impl Write, running: &Running, id: BuildId) -> io::Result<()> {
    let (start, end) = match running.placement() {
        Some((placement, end)) => (placement.address, end.unwrap_or(u64::MAX)),
        None => {
            let message = "the addresses are zero, because kptr_restrict hides them";
            let remedy = "run as root, with kernel.kptr_restrict at 0 or 1";
            console::tell(&Diagnostic::warning(message).with_remedy(remedy));
            (0, 0)
        }
    };
    writeln!(out, "{id} {start:16x} {end:16x} {KERNEL_NAME}")?;

    for (module, id) in running.modules() {
        let id = id.map(|id| id.to_string()).unwrap_or_default();
        let name = match running.module_path(&module.name) {
            Some(path) => path.display().to_string(),
            None => format!("[{}]", module.name),
        };
        let start = module.address;
        let end = if start == 0 {
            0
        } else {
            start.saturating_add(module.size)
        };
        writeln!(
            out,
            "{id:40} {start:16x} {end:16x} {}",
            printable(name.as_bytes())
        )?;
    }
    Ok(())
}
