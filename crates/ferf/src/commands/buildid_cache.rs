//! `ferf buildid-cache`

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use base::file::{Bytes, open_regular};
use base::text::printable;
use base::{BuildId, Diagnostic};
use objfile::elf::Elf;
use symbols::cache::{Cache, Entry, EntryKind, build_id_of, debug_file_by_id};
use symbols::kernel::{KERNEL_NAME, Running, SavedKcore};
use symbols::{LocalHost, Options};

use crate::console;
use crate::exit::Outcome;
use crate::flags::refused;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true).multiple(true))]
#[command(args(lacking()))]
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
    /// Save the running kernel's code, once for each layout; FILE is /proc/kcore
    #[arg(short, long, value_name = "FILE", num_args = 0..=1, group = "action")]
    #[arg(default_missing_value = "/proc/kcore")]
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

/// Changes the cache, and says so if asked to.
struct Editor {
    cache: Cache,
    verbose: bool,
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 2] {
    [
        refused("debuginfod", None, "set DEBUGINFOD_URLS for the command that reads the recording"),
        refused("target-ns", None, "give the path under /proc/PID/root"),
    ]
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let root = crate::flags::cache_dir(arguments.buildid_dir.as_ref())
        .context("there is no cache; set HOME, or pass --buildid-dir")?;
    let editor = Editor {
        cache: Cache::new(root),
        verbose: arguments.verbose > 0,
    };
    let cache = &editor.cache;
    let root = cache.root().display();

    let mut outcome = editor.edit_files(&arguments);
    if arguments.purge_all {
        editor
            .remove_all(cache.entries())
            .with_context(|| format!("cannot empty {root}"))?;
        cache
            .indexes()
            .trim(0)
            .with_context(|| format!("cannot empty {root}"))?;
    }
    if let Some(kcore) = &arguments.kcore {
        editor
            .add_kcore(kcore, arguments.force)
            .with_context(|| format!("cannot add {}", kcore.display()))?;
    }
    if let Some(size) = arguments.max_size {
        for entry in cache
            .trim(size)
            .with_context(|| format!("cannot trim {root}"))?
        {
            editor.say("removed", &entry.id, &entry.origin);
        }
    }

    let mut out = io::stdout().lock();
    if let Some(recording) = &arguments.missing {
        let (rows, reading) = super::buildid_list::build_ids(recording, false)?;
        for row in rows.iter().filter(|row| !cache.has(&row.id)) {
            writeln!(out, "{row}")?;
        }
        if outcome == Outcome::Complete {
            outcome = reading;
        }
    }
    if arguments.list {
        for entry in cache.entries() {
            writeln!(
                out,
                "{} {}",
                entry.id,
                printable(entry.origin.as_os_str().as_bytes())
            )?;
        }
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
        let (elf, kind) = match Elf::parse(bytes.clone()) {
            Ok(elf) if !is_stripped_kernel(&elf) && !elf.sections.is_empty() => {
                let has_code = elf.sections.iter().any(|it| it.is_code() && it.has_bytes());
                let kind = if has_code {
                    EntryKind::Elf
                } else {
                    EntryKind::Debug
                };
                (elf, kind)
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

fn is_stripped_kernel(elf: &Elf) -> bool {
    let top_bit = 8 * elf.word_size - 1;
    let in_upper_half = elf
        .segments
        .iter()
        .any(|it| it.is_code() && it.address >> top_bit != 0);
    in_upper_half && elf.section(".symtab").is_none()
}

impl Editor {
    /// One file's failure does not stop the others.
    fn edit_files(&self, arguments: &Arguments) -> Outcome {
        type Action = fn(&Editor, &Path) -> anyhow::Result<()>;
        let actions: [(&str, &[PathBuf], Action); 4] = [
            ("add", &arguments.add, Editor::add),
            ("remove", &arguments.remove, Editor::remove),
            ("purge", &arguments.purge, Editor::purge),
            ("update", &arguments.update, Editor::update),
        ];
        let mut outcome = Outcome::Complete;
        for (verb, paths, action) in actions {
            for path in paths {
                if let Err(error) = action(self, path) {
                    console::error(&format!("cannot {verb} {}: {error:#}", path.display()));
                    outcome = Outcome::Status(1);
                }
            }
        }
        outcome
    }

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
        let recorded = origin.as_os_str().as_bytes();
        if kind == EntryKind::Image {
            self.cache
                .add_bytes(KERNEL_NAME.as_bytes(), &id, kind, elf.bytes())?;
        } else if self.has_stripped_copy(&elf, &id) {
            self.cache
                .add_file(recorded, &id, EntryKind::Debug, &open_regular(path)?)?;
        } else {
            self.cache
                .add_file(recorded, &id, kind, &open_regular(path)?)?;
        }

        let debug_file = PathBuf::from(debug_file_by_id(&id));
        if kind == EntryKind::Elf && build_id_of(&debug_file).is_ok_and(|own| own == id) {
            self.cache
                .add_file(recorded, &id, EntryKind::Debug, &open_regular(&debug_file)?)?;
        }
        self.say("added", &id, &origin);
        Ok(())
    }

    /// Whether the cache has this build, without symbols or DWARF that `elf` has.
    fn has_stripped_copy(&self, elf: &Elf, id: &BuildId) -> bool {
        if elf.section(".symtab").is_some()
            && let Some(path) = self.cache.find_valid(id, EntryKind::Elf)
            && let Ok(Incoming { elf: cached, .. }) = Incoming::read(&path)
        {
            return cached.section(".symtab").is_none() || (elf.has_dwarf() && !cached.has_dwarf());
        }
        false
    }

    fn entries_with(&self, id: &BuildId) -> Vec<Entry> {
        self.cache
            .entries()
            .into_iter()
            .filter(|entry| entry.id.matches(id))
            .collect()
    }

    fn remove_all(&self, entries: Vec<Entry>) -> io::Result<()> {
        for entry in entries {
            self.cache.remove(&entry)?;
            self.say("removed", &entry.id, &entry.origin);
        }
        Ok(())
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
        for spelling in spellings.into_iter().flatten() {
            let entries = self.cache.entries_of(&spelling);
            if !entries.is_empty() {
                return Ok(self.remove_all(entries)?);
            }
        }
        bail!("no build of it is in {}", self.cache.root().display())
    }

    fn add_kcore(&self, kcore: &Path, force: bool) -> anyhow::Result<()> {
        ensure!(
            kcore.ends_with("kcore"),
            "it has to be /proc/kcore, or the kcore of a mounted /proc"
        );
        let options = Options {
            buildid_dir: Some(self.cache.root().to_owned()),
            ..Options::default()
        };
        let proc = kcore.parent().unwrap_or(Path::new(""));
        let running = Running::new(Arc::new(LocalHost), options).with_proc(proc);
        let message = match running.cache_kcore(force)? {
            SavedKcore::New(folder) => format!("kcore added to {}", folder.display()),
            SavedKcore::Present(folder) => {
                format!("the same kcore is in {} already", folder.display())
            }
        };
        console::tell(&Diagnostic::note(message));
        Ok(())
    }
}
