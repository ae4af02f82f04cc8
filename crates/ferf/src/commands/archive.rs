//! `ferf archive`

mod sources;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use base::decompress::Decompressed;
use base::text::counted;
use symbols::Options;
use symbols::archive::{self, Packing};
use symbols::cache::Cache;

use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::SymbolFlags;
use crate::open::{conclude, open_session};
use crate::output::{self, Output, Readers};
use crate::progress::with_progress;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: perf.data]; with --unpack, the archive
    #[arg(conflicts_with = "input")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The archive to write [default: FILE.tar.zst]
    #[arg(short, long, value_name = "OUT", conflicts_with = "unpack")]
    output: Option<PathBuf>,
    /// Put the files of an archive of ferf or perf into the build-id cache
    #[arg(long)]
    unpack: bool,
    /// Also pack the source files of the functions that have 0.1% of the samples or more
    #[arg(long, conflicts_with = "unpack")]
    sources: bool,
    /// Look for source files under this directory
    #[arg(long, value_name = "DIR", requires = "sources")]
    prefix: Option<PathBuf>,
    /// Take this many leading components off their paths first
    #[arg(long, value_name = "N", requires = "prefix")]
    prefix_strip: Option<usize>,
    /// Accepted: the recording is always packed too
    #[arg(long, hide = true)]
    all: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let file = arguments.file.or(arguments.input);
    let options = arguments.symbols.options();
    if !arguments.unpack {
        let recording = file.unwrap_or_else(|| "perf.data".into());
        let sources = arguments.sources.then(|| annotate::Options {
            prefix: arguments.prefix,
            prefix_strip: arguments.prefix_strip.unwrap_or(0),
            symfs: options.symfs.clone(),
            ..annotate::Options::default()
        });
        return pack(&recording, arguments.output, options, sources);
    }

    let usual = ["perf.data.tar.zst", "perf.data.tar.bz2"].map(PathBuf::from);
    let Some(file) = file.or_else(|| usual.into_iter().find(|it| it.exists())) else {
        bail!(UsageError("name the archive to unpack".into()));
    };
    let Some(root) = options.buildid_dir else {
        bail!("there is no cache to fill; set HOME, or pass --buildid-dir");
    };
    unpack(&file, &Cache::new(root))
}

/// `sources` says where source files are, if they are wanted.
fn pack(
    recording: &Path,
    output: Option<PathBuf>,
    options: Options,
    sources: Option<annotate::Options>,
) -> anyhow::Result<Outcome> {
    check_is_saved(recording)?;
    // Collecting the parts drops a directory's last slash.
    let output = output.unwrap_or_else(|| {
        PathBuf::from_iter(recording.components()).with_added_extension("tar.zst")
    });
    if output::is_terminal(&output) {
        bail!(UsageError(
            "an archive is not for a terminal; name a file with -o".into()
        ));
    }
    output::refuse_to_replace(&[recording], &output)?;

    let session = open_session(recording, options)?;
    let (hits, summary) = with_progress(true, |progress| profile::hits(&session, progress))?;
    let places = hits.iter().map(|hit| (&hit.object, hit.position));
    let mut packing = Packing::of(&session.symbolizer, places);
    if let Some(options) = &sources {
        sources::add(&mut packing, &hits, options);
    }
    for diagnostic in &packing.diagnostics {
        console::tell(diagnostic);
    }

    Output::open(&output, Readers::Owner)?.fill(|out| {
        packing
            .write(recording, out)
            .context("cannot write the archive")
    })?;
    let mut builds = counted(packing.build_count() as u64, "build");
    if sources.is_some() {
        builds += &format!(
            " and {}",
            counted(packing.source_count() as u64, "source file")
        );
    }
    console::line(&format!(
        "ferf: wrote {} with the files of {builds}; open it with -i",
        output.display()
    ));
    Ok(conclude(&session, &summary))
}

/// A recording is read twice: for its samples, and to be copied.
fn check_is_saved(recording: &Path) -> anyhow::Result<()> {
    let remedy = "name a recording that is saved in a file";
    if recording == Path::new("-") {
        bail!("standard input cannot be packed; {remedy}");
    }
    let name = recording.display();
    let metadata = recording
        .metadata()
        .with_context(|| format!("cannot read {name}"))?;
    if archive::is_archive(recording) || !(metadata.is_file() || metadata.is_dir()) {
        bail!("{name} is an archive or a pipe; {remedy}");
    }
    Ok(())
}

fn unpack(file: &Path, cache: &Cache) -> anyhow::Result<Outcome> {
    let name = file.display();
    let root = cache.root().display();
    let failed = format!("cannot unpack {name} into {root}");
    let trial = open_archive(file).context(failed.clone())?;
    if !archive::is_archive(file) {
        bail!(
            "{name} is no archive of ferf or perf (tar, plain or in zstd, bzip2, xz, lz4 or gzip)"
        );
    }
    // The checksum comes last, and an altered symbol table in the cache would give plausible wrong
    // names.
    if let Err(error) = io::copy(&mut trial.take(archive::MAX_UNPACKED), &mut io::sink())
        && error.kind() != io::ErrorKind::UnexpectedEof
    {
        let fault = base::decompress::Fault::of(&error);
        if fault.is_limit() {
            bail!("{failed}: {fault}; take its compression off first");
        }
        bail!("{failed}: its compression is damaged ({error}); copy it again");
    }

    let unpacked = open_archive(file)
        .and_then(|stream| archive::unpack(stream, cache, None))
        .context(failed)?;
    for diagnostic in &unpacked.diagnostics {
        console::tell(diagnostic);
    }
    if let Some(broken) = &unpacked.broken {
        console::error(&format!("{name} {}: {broken}", broken.verdict()));
    }
    console::line(&format!(
        "ferf: {} of it now in {root}",
        counted(unpacked.files as u64, "file")
    ));
    if unpacked.diagnostics.is_empty() && unpacked.broken.is_none() {
        Ok(Outcome::Complete)
    } else {
        Ok(Outcome::Partial)
    }
}

fn open_archive(file: &Path) -> io::Result<Decompressed> {
    Decompressed::new(base::file::open_regular(file)?)
}
