//! `ferf buildid-cache`

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base::file::{Bytes, open_regular};
use base::text::printable;
use base::{BuildId, Diagnostic};
use objfile::elf::Elf;
use symbols::cache::{Cache, Entry, EntryKind, debug_file_by_id};
use symbols::kernel::{KERNEL_NAME, Running, SavedKcore};
use symbols::{LocalHost, Options};

use crate::console;
use crate::exit::Outcome;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true).multiple(true))]
pub struct Arguments {
    /// Add binaries, debug files, modules or boot images
    #[arg(
        short,
        long,
        value_name = "FILE,..",
        value_delimiter = ',',
        group = "action"
    )]
    add: Vec<PathBuf>,
    /// Remove the entries with these files' build ids
    #[arg(
        short,
        long,
        value_name = "FILE,..",
        value_delimiter = ',',
        group = "action"
    )]
    remove: Vec<PathBuf>,
    /// Replace the entries with these files' build ids
    #[arg(
        short,
        long,
        value_name = "FILE,..",
        value_delimiter = ',',
        group = "action"
    )]
    update: Vec<PathBuf>,
    /// Remove every build that was at these paths
    #[arg(
        short,
        long,
        value_name = "FILE,..",
        value_delimiter = ',',
        group = "action"
    )]
    purge: Vec<PathBuf>,
    /// Remove every entry
    #[arg(short = 'P', long, group = "action")]
    purge_all: bool,
    /// List the entries
    #[arg(short, long, group = "action")]
    list: bool,
    /// List the build ids of a recording that the cache lacks
    #[arg(short = 'M', long, value_name = "RECORDING", group = "action")]
    missing: Option<PathBuf>,
    /// Keep the running kernel's code, once for each placement; FILE is /proc/kcore
    #[arg(short, long, value_name = "FILE", num_args = 0..=1, default_missing_value = "/proc/kcore", group = "action")]
    kcore: Option<PathBuf>,
    /// Remove the entries used longest ago until the rest fits (suffixes: K, M, G, T)
    #[arg(long, value_name = "SIZE", value_parser = base::size::parse, group = "action")]
    max_size: Option<u64>,
    /// With --kcore, make a copy even if there is one
    #[arg(short, long)]
    force: bool,
    /// Say what is done
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The build-id cache [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
}

struct Keeper {
    cache: Cache,
    verbose: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let root = crate::flags::cache_dir(arguments.buildid_dir.as_ref())
        .context("there is no cache; set HOME, or pass --buildid-dir")?;
    let keeper = Keeper {
        cache: Cache::new(root),
        verbose: arguments.verbose > 0,
    };
    let mut outcome = Outcome::Complete;
    type Action = fn(&Keeper, &Path) -> anyhow::Result<()>;
    let actions: [(&str, &[PathBuf], Action); 4] = [
        ("add", &arguments.add, Keeper::add),
        ("remove", &arguments.remove, Keeper::remove),
        ("purge", &arguments.purge, Keeper::purge),
        ("update", &arguments.update, Keeper::update),
    ];
    for (verb, paths, action) in actions {
        for path in paths {
            if let Err(error) = action(&keeper, path) {
                console::error(&format!("cannot {verb} {}: {error:#}", path.display()));
                outcome = Outcome::Status(1);
            }
        }
    }
    let cache = &keeper.cache;
    if arguments.purge_all {
        keeper
            .remove_all(cache.entries())
            .with_context(|| format!("cannot empty {}", cache.root().display()))?;
    }
    if let Some(kcore) = &arguments.kcore {
        keeper.add_kcore(kcore, arguments.force)?;
    }
    if let Some(size) = arguments.max_size {
        let removed = cache
            .trim(size)
            .with_context(|| format!("cannot trim {}", cache.root().display()))?;
        removed
            .iter()
            .for_each(|entry| keeper.say("removed", &entry.id, &entry.origin));
    }
    let mut out = io::stdout().lock();
    if let Some(recording) = &arguments.missing {
        let (ids, read) = super::buildid_list::build_ids(recording, false)?;
        let mut missing = ids.iter().filter(|(id, _)| !cache.has(id));
        missing.try_for_each(|(id, path)| writeln!(out, "{id} {}", printable(path)))?;
        outcome = if outcome == Outcome::Complete {
            read
        } else {
            outcome
        };
    }
    for entry in if arguments.list {
        cache.entries()
    } else {
        Vec::new()
    } {
        writeln!(
            out,
            "{} {}",
            entry.id,
            printable(entry.origin.as_os_str().as_bytes())
        )?;
    }
    Ok(outcome)
}

/// A file as the cache would hold it.
struct Incoming {
    id: BuildId,
    kind: EntryKind,
    elf: Elf,
}

impl Incoming {
    fn read(path: &Path) -> anyhow::Result<Incoming> {
        let bytes = Bytes::map(&open_regular(path)?)?;
        let plain = Elf::parse(bytes.clone());
        let is_stripped_kernel = |elf: &Elf| {
            let in_upper_half = |address: u64| address >> (8 * elf.word_size - 1) != 0;
            elf.section(".symtab").is_none()
                && elf
                    .segments
                    .iter()
                    .any(|it| it.is_code() && in_upper_half(it.address))
        };
        let (elf, kind) = match plain {
            Ok(elf) if !is_stripped_kernel(&elf) && !elf.sections.is_empty() => {
                let has_code = elf
                    .sections
                    .iter()
                    .any(|section| section.is_code() && section.has_bytes());
                (
                    elf,
                    if has_code {
                        EntryKind::Elf
                    } else {
                        EntryKind::Debug
                    },
                )
            }
            plain => match objfile::boot::to_vmlinux(bytes) {
                Ok(vmlinux) => (Elf::parse(vmlinux.into())?, EntryKind::Image),
                Err(_) => (plain?, EntryKind::Elf),
            },
        };
        let id = elf
            .build_id()
            .ok_or_else(|| anyhow!("it has no build id; link it with -Wl,--build-id"))?;
        Ok(Incoming { id, kind, elf })
    }
}

impl Keeper {
    fn say(&self, done: &str, id: &BuildId, path: &Path) {
        if self.verbose {
            console::line(&format!(
                "ferf: {done} {id} {}",
                printable(path.as_os_str().as_bytes())
            ));
        }
    }

    fn add(&self, path: &Path) -> anyhow::Result<()> {
        let Incoming { id, kind, elf } = Incoming::read(path)?;
        let origin = path.canonicalize()?;
        let store = |kind, file: &Path| {
            self.cache.add_file(
                origin.as_os_str().as_bytes(),
                &id,
                kind,
                &open_regular(file)?,
            )
        };
        match kind {
            EntryKind::Image => {
                self.cache
                    .add_bytes(KERNEL_NAME.as_bytes(), &id, kind, elf.bytes())?
            }
            // The cache may hold a stripped copy of this build.
            _ if elf.section(".symtab").is_some() && self.lacks_what(&elf, &id) => {
                store(EntryKind::Debug, path)?
            }
            _ => store(kind, path)?,
        };
        let debug_file = PathBuf::from(debug_file_by_id(&id));
        if kind == EntryKind::Elf
            && symbols::cache::build_id_of(&debug_file).is_ok_and(|own| own == id)
        {
            store(EntryKind::Debug, &debug_file)?;
        }
        self.say("added", &id, &origin);
        Ok(())
    }

    /// Whether the cache has this build, with less in it than `elf` has.
    fn lacks_what(&self, elf: &Elf, id: &BuildId) -> bool {
        let cached = self
            .cache
            .find_valid(id, EntryKind::Elf)
            .and_then(|path| Incoming::read(&path).ok());
        cached.is_some_and(|it| {
            it.elf.section(".symtab").is_none() || (elf.has_dwarf() && !it.elf.has_dwarf())
        })
    }

    fn entries_with(&self, id: &BuildId) -> Vec<Entry> {
        self.cache
            .entries()
            .into_iter()
            .filter(|entry| entry.id.matches(id))
            .collect()
    }

    fn remove_all(&self, entries: Vec<Entry>) -> io::Result<()> {
        entries.iter().try_for_each(|entry| {
            self.cache
                .remove(entry)
                .map(|()| self.say("removed", &entry.id, &entry.origin))
        })
    }

    fn remove(&self, path: &Path) -> anyhow::Result<()> {
        let entries = self.entries_with(&Incoming::read(path)?.id);
        ensure!(
            !entries.is_empty(),
            "its build is not in {}",
            self.cache.root().display()
        );
        Ok(self.remove_all(entries)?)
    }

    fn update(&self, path: &Path) -> anyhow::Result<()> {
        let mut entries = self.entries_with(&Incoming::read(path)?.id);
        // A vmlinux does not replace the kernel's kallsyms and kcore.
        entries.retain(|entry| entry.origin.is_absolute());
        self.remove_all(entries)?;
        self.add(path)
    }

    fn purge(&self, path: &Path) -> anyhow::Result<()> {
        let spellings = [
            path.canonicalize().ok(),
            std::path::absolute(path).ok(),
            Some(path.to_owned()),
        ];
        let found = spellings
            .into_iter()
            .flatten()
            .map(|path| self.cache.entries_of(&path))
            .find(|it| !it.is_empty());
        Ok(self
            .remove_all(found.with_context(|| {
                format!("no build of it is in {}", self.cache.root().display())
            })?)?)
    }

    fn add_kcore(&self, kcore: &Path, force: bool) -> anyhow::Result<()> {
        let failed = || format!("cannot add {}", kcore.display());
        ensure!(
            kcore.ends_with("kcore"),
            "{}: it has to be /proc/kcore, or the kcore of a mounted /proc",
            failed()
        );
        let options = Options {
            buildid_dir: Some(self.cache.root().to_owned()),
            ..Options::default()
        };
        let running = Running::new(Arc::new(LocalHost), options)
            .with_proc(kcore.parent().unwrap_or(Path::new("")));
        console::tell(&Diagnostic::note(
            match running.cache_kcore(force).with_context(failed)? {
                SavedKcore::New(folder) => format!("kcore added to {}", folder.display()),
                SavedKcore::Present(folder) => {
                    format!("the same kcore is in {} already", folder.display())
                }
            },
        ));
        Ok(())
    }
}
