//! A guest's whole file system, as the cpio archive that the kernel unpacks into memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use crate::{Kernel, Result, Run, entries};

const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;

enum Content {
    Bytes(Vec<u8>),
    /// A file, link or folder of this machine.
    CopyOf(PathBuf),
}

struct Entry {
    mode: u32,
    content: Content,
}

/// Sorted by path, which puts a folder before what it holds.
#[derive(Default)]
pub struct Initramfs {
    files: BTreeMap<PathBuf, Entry>,
}

impl Initramfs {
    fn insert(&mut self, path: &Path, mode: u32, content: Content) {
        let path = path.strip_prefix("/").unwrap_or(path);
        for parent in path.ancestors().skip(1) {
            if !parent.as_os_str().is_empty() {
                let folder = Entry {
                    mode: FOLDER | 0o755,
                    content: Content::Bytes(Vec::new()),
                };
                self.files.entry(parent.into()).or_insert(folder);
            }
        }
        self.files.insert(path.into(), Entry { mode, content });
    }

    pub fn folder(&mut self, path: &str, mode: u32) {
        self.insert(path.as_ref(), FOLDER | mode, Content::Bytes(Vec::new()));
    }

    pub fn text(&mut self, path: &str, mode: u32, text: &str) {
        self.insert(path.as_ref(), FILE | mode, Content::Bytes(text.into()));
    }

    /// Copies a file or a whole folder. A link is followed where it is `source` itself, and kept
    /// further down.
    pub fn copy(&mut self, source: &Path, path: &Path) -> Result {
        let source = source
            .canonicalize()
            .with_context(|| format!("cannot find {}", source.display()))?;
        self.copy_as_it_is(source, path)
    }

    fn copy_as_it_is(&mut self, source: PathBuf, path: &Path) -> Result {
        let metadata = source.symlink_metadata()?;
        if metadata.is_dir() {
            for entry in entries(&source)? {
                let inside = path.join(entry.strip_prefix(&source)?);
                self.copy_as_it_is(entry, &inside)?;
            }
        }
        self.insert(path, metadata.mode(), Content::CopyOf(source));
        Ok(())
    }

    /// Copies `program` to `path`, and the libraries that it needs from the system at `root`.
    pub fn program(&mut self, program: &Path, path: &Path, root: &Path) -> Result {
        self.copy(program, path)?;
        if let Some(loader) = dynamic_entries(program, "program interpreter: ")?.first() {
            let name = Path::new(loader)
                .file_name()
                .context("a loader without a name")?;
            self.copy(
                &find_library(root, &name.to_string_lossy())?,
                loader.as_ref(),
            )?;
        }
        self.libraries(program, "lib".as_ref(), root)
    }

    /// Copies what `program` needs, directly or not, into `folder`.
    pub fn libraries(&mut self, program: &Path, folder: &Path, root: &Path) -> Result {
        for name in dynamic_entries(program, "Shared library: [")? {
            if !self.files.contains_key(&folder.join(&name)) {
                let library = find_library(root, &name)
                    .with_context(|| format!("for {}", program.display()))?;
                self.copy(&library, &folder.join(&name))?;
                self.libraries(&library, folder, root)?;
            }
        }
        Ok(())
    }

    /// Copies the modules called `names` with those that they need. A name that is built in needs
    /// nothing.
    pub fn modules<'a>(&mut self, kernel: &Kernel, names: impl Iterator<Item = &'a str>) -> Result {
        let source = kernel.modules();
        let folder = format!("lib/modules/{}", kernel.release);
        let table = fs::read_to_string(source.join("modules.dep"))?;
        let built_in = fs::read_to_string(source.join("modules.builtin"))?;
        let rows: BTreeMap<String, &str> =
            table.lines().map(|row| (module_name(row), row)).collect();
        let mut kept = BTreeMap::new();
        for name in names.map(module_name) {
            if !built_in.lines().any(|file| module_name(file) == name) {
                let row = rows
                    .get(&name)
                    .with_context(|| format!("{} has no module {name}", kernel.release))?;
                for file in row.split([':', ' ']).filter(|file| !file.is_empty()) {
                    self.copy(&source.join(file), &Path::new(&folder).join(file))?;
                    kept.insert(file, format!("{}\n", rows[&module_name(file)]));
                }
            }
        }
        self.text(
            &format!("{folder}/modules.dep"),
            0o644,
            &kept.into_values().collect::<String>(),
        );
        self.text(&format!("{folder}/modules.builtin"), 0o644, &built_in);
        Ok(())
    }

    pub fn write(&self, archive: &Path) -> Result {
        let mut out = BufWriter::new(File::create(archive)?);
        for (path, Entry { mode, content }) in &self.files {
            let name = path.as_os_str().as_bytes();
            match content {
                Content::Bytes(bytes) => write_entry(&mut out, name, *mode, 0, bytes)?,
                Content::CopyOf(source) => {
                    let metadata = source.symlink_metadata()?;
                    let bytes = match metadata.file_type() {
                        kind if kind.is_symlink() => {
                            source.read_link()?.into_os_string().into_encoded_bytes()
                        }
                        kind if kind.is_file() => fs::read(source)?,
                        _ => Vec::new(),
                    };
                    write_entry(&mut out, name, *mode, metadata.mtime().try_into()?, &bytes)?;
                }
            }
        }
        write_entry(&mut out, b"TRAILER!!!", 0, 0, &[])?;
        Ok(out.flush()?)
    }
}

/// The "newc" format: thirteen hexadecimal fields, then the name and the data, each padded to four
/// bytes.
fn write_entry(out: &mut impl Write, name: &[u8], mode: u32, time: u32, data: &[u8]) -> Result {
    let fields = [
        0,
        mode,
        0,
        0,
        1,
        time,
        data.len().try_into()?,
        0,
        0,
        0,
        0,
        u32::try_from(name.len())? + 1,
        0,
    ];
    let mut head = format!(
        "070701{}",
        fields.map(|field| format!("{field:08x}")).concat()
    )
    .into_bytes();
    head.extend(name);
    head.resize((head.len() + 1).next_multiple_of(4), 0);
    out.write_all(&head)?;
    out.write_all(data)?;
    Ok(out.write_all(&[0; 3][..data.len().next_multiple_of(4) - data.len()])?)
}

/// The name of the first module in a row of `modules.dep`, as the kernel spells it.
fn module_name(row: &str) -> String {
    let file = row.split(".ko").next().unwrap_or(row);
    file.rsplit('/').next().unwrap_or(file).replace('-', "_")
}

/// What readelf prints between `label` and `]`; nothing for a script.
fn dynamic_entries(program: &Path, label: &str) -> Result<Vec<String>> {
    let listing = Command::new("readelf")
        .env("LC_ALL", "C")
        .words("--wide --dynamic --segments")
        .arg(program)
        .run()?;
    let mut values = Vec::new();
    for line in listing.stdout.lines() {
        if let Some((_, value)) = line.split_once(label) {
            values.push(value.trim_end_matches(']').to_owned());
        }
    }
    Ok(values)
}

fn find_library(root: &Path, name: &str) -> Result<PathBuf> {
    let mut folders = Vec::new();
    for top in ["lib", "usr/lib"]
        .map(|top| root.join(top))
        .into_iter()
        .filter(|top| top.is_dir())
    {
        // This machine may have the folders of several architectures; an unpacked system has one.
        let triple = if root == Path::new("/") {
            "/x86_64-linux-gnu"
        } else {
            "-linux-gnu"
        };
        folders.extend(
            entries(&top)?
                .into_iter()
                .filter(|folder| folder.to_string_lossy().contains(triple)),
        );
        folders.push(top);
    }
    let library = folders
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    library.with_context(|| {
        format!(
            "{} has no {name}; link the program statically",
            root.display()
        )
    })
}
