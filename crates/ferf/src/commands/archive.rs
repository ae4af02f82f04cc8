//! `ferf archive`

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use base::decompress::Decompressed;
use base::text::counted;
use symbols::LocalHost;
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
    /// Accepted: the recording is always packed too
    #[arg(long, hide = true)]
    all: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let (file, options) = (
        arguments.file.or(arguments.input),
        arguments.symbols.options(),
    );
    if arguments.unpack {
        let usual = ["perf.data.tar.zst", "perf.data.tar.bz2"]
            .map(PathBuf::from)
            .into_iter()
            .find(|it| it.exists());
        let file = file
            .or(usual)
            .ok_or_else(|| UsageError("name the archive to unpack".into()))?;
        let root = options
            .buildid_dir
            .context("there is no cache to fill; set HOME, or pass --buildid-dir")?;
        return unpack(&file, &Cache::new(root));
    }
    let file = file.unwrap_or_else(|| "perf.data".into());
    anyhow::ensure!(
        file != Path::new("-"),
        "standard input cannot be packed; name a recording that is saved in a file"
    );
    let kind = file
        .metadata()
        .with_context(|| format!("cannot read {}", file.display()))?
        .file_type();
    if archive::is_archive(&file) || !(kind.is_file() || kind.is_dir()) {
        bail!(
            "{} is an archive or a pipe; name a recording that is saved in a file",
            file.display()
        );
    }
    let output = arguments.output.unwrap_or_else(|| {
        file.components()
            .collect::<PathBuf>()
            .with_added_extension("tar.zst")
    });
    if output::is_terminal(&output) {
        return Err(
            UsageError("an archive is not for a terminal; name a file with -o".into()).into(),
        );
    }
    output::refuse_to_replace(&[&file], &output)?;
    let session = open_session(&file, options)?;
    let (mut hits, summary) = with_progress(true, |progress| profile::hits(&session, progress))?;
    hits.dedup_by_key(|hit| hit.object.id());
    let packing = Packing::of(
        &LocalHost,
        hits.iter().map(|hit| (&hit.object, hit.position)),
    );
    packing.diagnostics.iter().for_each(console::tell);
    Output::open(&output, Readers::Owner)?.fill(|out| {
        packing
            .write(&file, out)
            .context("cannot write the archive")
    })?;
    let builds = counted(packing.build_count() as u64, "build");
    console::line(&format!(
        "ferf: wrote {} with the files of {builds}; open it with -i",
        output.display()
    ));
    Ok(conclude(&session, &summary))
}

fn unpack(file: &Path, cache: &Cache) -> anyhow::Result<Outcome> {
    let failed = || {
        format!(
            "cannot unpack {} into {}",
            file.display(),
            cache.root().display()
        )
    };
    let open = || {
        base::file::open_regular(file)
            .and_then(Decompressed::new)
            .with_context(failed)
    };
    let mut trial = open()?;
    if !archive::is_archive(file) {
        bail!(
            "{} is no archive of ferf or perf (tar, plain or in zstd, bzip2, xz, lz4 or gzip)",
            file.display()
        );
    }
    // The checksum comes last, and an altered symbol table in the cache would give plausible wrong names.
    if let Err(error) = io::copy(
        &mut trial.by_ref().take(archive::MAX_UNPACKED),
        &mut io::sink(),
    ) && error.kind() != io::ErrorKind::UnexpectedEof
    {
        bail!(
            "{}: its compression is damaged ({error}); copy it again",
            failed()
        );
    }
    let unpacked = archive::unpack(open()?, cache, None).with_context(failed)?;
    unpacked.diagnostics.iter().for_each(console::tell);
    unpacked
        .broken
        .iter()
        .for_each(|broken| console::error(&format!("{} is damaged: {broken}", file.display())));
    console::line(&format!(
        "ferf: {} of it now in {}",
        counted(unpacked.files as u64, "file"),
        cache.root().display()
    ));
    Ok(
        if unpacked.diagnostics.is_empty() && unpacked.broken.is_none() {
            Outcome::Complete
        } else {
            Outcome::Partial
        },
    )
}
