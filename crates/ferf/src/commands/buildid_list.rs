//! `ferf buildid-list`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use base::BuildId;
use base::text::printable;
use bstr::BString;
use symbols::kernel::{KERNEL_NAME, Running, is_core_kernel};
use symbols::{LocalHost, ObjectKind, Options};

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
            writeln!(out, "{id}")
        } else {
            write_maps(&mut out, &running, id)
        }?;
        return Ok(Outcome::Complete);
    }
    let input = arguments.input.unwrap_or_else(|| "perf.data".into());
    if is_elf(&input) {
        let id =
            symbols::cache::build_id_of(&input).with_context(|| input.display().to_string())?;
        writeln!(out, "{id}")?;
        return Ok(Outcome::Complete);
    }
    let (ids, outcome) = build_ids(&input, arguments.with_hits)?;
    ids.iter()
        .try_for_each(|(id, path)| writeln!(out, "{id} {}", printable(path)))?;
    Ok(outcome)
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = base::file::open_regular(path)
        .and_then(|mut file| io::Read::read_exact(&mut file, &mut magic));
    let is_module = symbols::kernel::module_name(path.as_os_str().as_encoded_bytes()).is_some();
    read.is_ok() && (magic == objfile::elf::MAGIC || is_module)
}

/// A recording's build ids with their paths: its table, or where it has none, those of what was hit.
pub(super) fn build_ids(
    path: &Path,
    only_hit: bool,
) -> anyhow::Result<(Vec<(BuildId, BString)>, Outcome)> {
    let session = open_session(path, Options::default())?;
    let listed = session
        .header
        .features
        .build_ids()
        .filter_map(|entry| Some((entry.id?, BString::from(entry.path))));
    let mut ids: Vec<(BuildId, BString)> = listed.collect();
    if !only_hit && !ids.is_empty() {
        return Ok((ids, conclude(&session, &session.skip())));
    }
    let (mut hits, summary) = with_progress(true, |progress| profile::hits(&session, progress))?;
    hits.dedup_by_key(|hit| hit.object.id());
    let is_row = |object: &symbols::Object, (id, path): &(BuildId, BString)| {
        let same_path = path == object.recorded_path() || path == object.path();
        object.build_id().is_some_and(|own| own.matches(id))
            && (same_path || (object.kind() == ObjectKind::Kernel && is_core_kernel(path)))
    };
    ids.retain(|row| hits.iter().any(|hit| is_row(&hit.object, row)));
    for object in hits.iter().map(|hit| &hit.object) {
        if !ids.iter().any(|row| is_row(object, row)) {
            ids.extend(
                object
                    .build_id()
                    .map(|id| (id, object.recorded_path().into())),
            );
        }
    }
    Ok((ids, conclude(&session, &summary)))
}

fn write_maps(out: &mut impl Write, running: &Running, id: BuildId) -> io::Result<()> {
    let placement = running.placement();
    if placement.is_none() {
        let hidden =
            base::Diagnostic::warning("the addresses are zero, because kptr_restrict hides them");
        crate::console::tell(
            &hidden.with_remedy("run as root, with kernel.kptr_restrict at 0 or 1"),
        );
    }
    let (start, end) = placement.map_or((0, 0), |(placement, end)| {
        (placement.address, end.unwrap_or(u64::MAX))
    });
    writeln!(out, "{id} {start:16x} {end:16x} {KERNEL_NAME}")?;
    for (module, id) in running.modules() {
        let id = id.map(|id| id.to_string()).unwrap_or_default();
        let name = running.module_path(&module.name).map_or_else(
            || format!("[{}]", module.name),
            |it| it.display().to_string(),
        );
        let end = if module.address == 0 {
            0
        } else {
            module.address.saturating_add(module.size)
        };
        writeln!(
            out,
            "{id:40} {:16x} {end:16x} {}",
            module.address,
            printable(name.as_bytes())
        )?;
    }
    Ok(())
}
