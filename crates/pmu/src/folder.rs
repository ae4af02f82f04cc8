//! Finding the files for a core.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::cpu::{Core, Vendor};
use crate::read::{Document, Format, MAX_FILE_SIZE, Problem, Standard};
use crate::table::{Keep, Table};
use crate::{builtin, mapfile};

/// How far below a folder tables are looked for.
const MAX_DEPTH: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Folders of vendors' tables, or single files. What is built in comes before them.
    pub tables: Vec<PathBuf>,
    /// Files that the user wrote. They come before all else.
    pub overrides: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", base::text::printable(path.as_os_str().as_encoded_bytes()))]
pub struct FileError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, Default)]
pub struct Loaded {
    pub table: Table,
    /// The width of the pipeline, for a core that is built in.
    pub slots: Option<u32>,
    /// Whether any events came from a file.
    pub has_vendor_events: bool,
    /// A file that cannot be used does not cost the others.
    pub errors: Vec<FileError>,
}

pub fn load(core: &Core, places: &Places) -> Loaded {
    let mut loader = Loader {
        core,
        keep: Keep::Earlier,
        loaded: Loaded {
            table: builtin::table(core),
            slots: builtin::model_of(core).map(|model| model.slots),
            ..Loaded::default()
        },
    };
    for path in &places.tables {
        loader.add_place(path);
    }
    loader.keep = Keep::Later;
    for path in &places.overrides {
        loader.add_place(path);
    }
    loader.loaded
}

struct Loader<'a> {
    core: &'a Core,
    keep: Keep,
    loaded: Loaded,
}

impl Loader<'_> {
    fn add_place(&mut self, path: &Path) {
        if path.is_dir() {
            self.add_folder(path, 0);
            return;
        }
        let added = read_document(path).and_then(|document| {
            if self.is_for_another_cpu(&document) {
                return Err(Problem::OtherCpu);
            }
            match self.add_document(path, &document, &Standard::default())? {
                true => Ok(()),
                false => Err(Problem::Foreign),
            }
        });
        self.note(path, added);
    }

    fn is_for_another_cpu(&self, document: &Document) -> bool {
        match document.format {
            Format::Intel => self.core.id.vendor() != Vendor::Intel,
            Format::Arm(part) => part.is_some() && part != self.core.id.arm_part(),
            Format::Perf => false,
        }
    }

    fn add_folder(&mut self, folder: &Path, depth: usize) {
        let map = folder.join(mapfile::NAME);
        if map.exists() {
            let rows = read_file(&map).map(|text| mapfile::rows_for(&text, self.core));
            for row in self.note(&map, rows).unwrap_or_default() {
                self.add_mapped(folder, &row);
            }
            return;
        }

        let entries = self.note(folder, entries(folder)).unwrap_or_default();
        for path in entries {
            if path.is_dir() && depth < MAX_DEPTH {
                self.add_folder(&path, depth + 1);
            } else if is_json(&path) && (depth == 0 || self.core.id.vendor() == Vendor::Arm) {
                let added = self.add_unmapped(&path, depth);
                self.note(&path, added);
            }
        }
    }

    /// Events of the wrong processor would count something else without a sign, so a file has to
    /// name this one, or be in perf's format and right in the folder that the user named.
    fn add_unmapped(&mut self, path: &Path, depth: usize) -> Result<(), Problem> {
        let document = match read_document(path) {
            // Such as a schema, or the descriptions of perf's groups.
            Err(Problem::Foreign) => return Ok(()),
            other => other?,
        };
        let is_used = match document.format {
            Format::Intel if depth == 0 => return Err(Problem::Unmapped),
            Format::Intel => false,
            Format::Arm(part) => part.is_some() && part == self.core.id.arm_part(),
            Format::Perf => depth == 0,
        };
        if is_used {
            self.add_document(path, &document, &Standard::default())?;
        }
        Ok(())
    }

    fn add_mapped(&mut self, folder: &Path, row: &mapfile::Row) {
        let mut path = folder.join(&row.path);
        if path.is_dir() {
            let standard = self.standard_entries(folder);
            let files = self.note(&path, entries(&path)).unwrap_or_default();
            for file in files.iter().filter(|file| is_json(file)) {
                self.add_mapped_file(file, &standard);
            }
            return;
        }
        // Files that were fetched by hand tend to lie beside the mapfile.
        let beside = folder.join(path.file_name().unwrap_or_default());
        if !path.exists() && beside.exists() {
            path = beside;
        }
        if path.exists() || row.has_core_events {
            self.add_mapped_file(&path, &Standard::default());
        }
    }

    fn add_mapped_file(&mut self, path: &Path, standard: &Standard) {
        let added = match read_document(path) {
            Err(Problem::Foreign) if path.ends_with("metricgroups.json") => return,
            read => read.and_then(|document| self.add_document(path, &document, standard)),
        };
        self.note(path, added);
    }

    fn standard_entries(&mut self, folder: &Path) -> Standard {
        let mut standard = Standard::default();
        for path in entries(folder).unwrap_or_default() {
            if is_json(&path)
                && let Some(document) = self.note(&path, read_document(&path))
            {
                standard.add(&document);
            }
        }
        standard
    }

    /// Returns whether it defines anything.
    fn add_document(
        &mut self,
        path: &Path,
        document: &Document,
        standard: &Standard,
    ) -> Result<bool, Problem> {
        let topic = path.file_stem().unwrap_or_default().to_string_lossy();
        let table = document.table(&topic.replace('-', " "), standard)?;
        let defines_any = !table.is_empty();
        self.loaded.has_vendor_events |= table.events().next().is_some();
        self.loaded.table.merge(table, &self.core.pmu, self.keep);
        Ok(defines_any)
    }

    fn note<T>(&mut self, path: &Path, result: Result<T, Problem>) -> Option<T> {
        let error = |problem| FileError {
            path: path.into(),
            problem,
        };
        result
            .map_err(|problem| self.loaded.errors.push(error(problem)))
            .ok()
    }
}

fn is_json(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Sorted, and without hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn read_file(path: &Path) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    base::file::open_regular(path)?
        .take(MAX_FILE_SIZE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(Problem::TooLarge);
    }
    Ok(bytes)
}

fn read_document(path: &Path) -> Result<Document, Problem> {
    Document::parse(&read_file(path)?)
}
