//! `list --download`

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base::text::counted;
use pmu::download::{self, File};
use pmu::read::MAX_FILE_SIZE;
use record::event::{Catalog, download_folder};

use crate::http::{self, Arrival};
use crate::{console, output};

const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const LONGEST_TRANSFER: Duration = Duration::from_secs(600);

/// Nothing is stored unless all of it arrives and is sound.
pub fn run(mirror: Option<&str>) -> anyhow::Result<()> {
    let folder = download_folder().context("there is no folder for the tables; set FERF_EVENTS")?;
    ensure!(
        !folder.is_file(),
        "the first place in FERF_EVENTS, {}, is a file; name a folder",
        folder.display()
    );
    let catalog = Catalog::local();
    let cores: Vec<pmu::Core> = catalog
        .core_tables()
        .iter()
        .map(|table| table.core.clone())
        .collect();
    let files = match download::fetch(&cores, mirror, &mut get) {
        Ok(files) => files,
        Err(download::Error::Transfer(error)) => bail!(
            "{error:#}; nothing was stored. Without a network, copy the vendor's files to {}",
            folder.display()
        ),
        Err(error) => bail!("{error}; nothing was stored"),
    };
    for file in &files {
        store(&folder, file)?;
    }

    let events = files.iter().map(|file| file.events as u64).sum();
    let metrics = files.iter().map(|file| file.metrics as u64).sum();
    console::line(&format!(
        "{} and {} for {} are now in {}",
        counted(events, "event"),
        counted(metrics, "metric"),
        cores[0].id,
        folder.display()
    ));
    Ok(())
}

fn store(folder: &Path, file: &File) -> anyhow::Result<()> {
    let path = folder.join(&file.path);
    let parent = path.parent().unwrap_or(folder);
    std::fs::create_dir_all(parent)
        .with_context(|| format!("cannot create {}", parent.display()))?;
    output::to_path(&path, |out| Ok(out.write_all(&file.content)?))
}

fn get(url: &str) -> anyhow::Result<Option<Vec<u8>>> {
    let arrivals = http::start_request(url, LONGEST_TRANSFER)?;
    let mut progress = indicatif::ProgressBar::hidden();
    let mut content = Vec::new();
    loop {
        match arrivals.recv_timeout(LONGEST_SILENCE) {
            Ok(Arrival::Start(length)) => progress = http::show_progress(url, length),
            Ok(Arrival::Data(data)) => {
                content.extend(data);
                progress.set_position(content.len() as u64);
                ensure!(
                    content.len() as u64 <= MAX_FILE_SIZE,
                    "{url} has over {} MiB, which no table has",
                    MAX_FILE_SIZE >> 20
                );
            }
            Ok(Arrival::End) => return Ok(Some(content)),
            Ok(Arrival::Failure(ureq::Error::StatusCode(404))) => return Ok(None),
            Ok(Arrival::Failure(error)) => bail!("cannot download {url}: {error}"),
            Err(_) => bail!(
                "nothing came from {url} for {} s",
                LONGEST_SILENCE.as_secs()
            ),
        }
    }
}
