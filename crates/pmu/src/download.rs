//! Which files to fetch for a processor, and whether what arrives is such a file. The transfer
//! itself is the caller's.

use crate::cpu::{Core, Vendor};
use crate::mapfile;
use crate::read::{Document, Format, Problem, Standard};

const INTEL: &str = "https://raw.githubusercontent.com/intel/perfmon/main";
const ARM: &str = "https://raw.githubusercontent.com/ARM-software/data/master";
/// AMD publishes its tables as a part of Linux.
const AMD: &str =
    "https://raw.githubusercontent.com/torvalds/linux/master/tools/perf/pmu-events/arch/x86";

/// A web server lists no folder, so each of these is tried. Each generation has some of them.
const AMD_TOPICS: &str = "
    branch branch-prediction cache core data-fabric decode execution floating-point inst-cache
    l2-cache l3-cache load-store memory memory-controller other pipeline recommended";

#[rustfmt::skip]
const ARM_FILES: [(u64, &str); 36] = [
    (0x41d01, "cortex-a32"), (0x41d02, "cortex-a34"), (0x41d03, "cortex-a53"),
    (0x41d04, "cortex-a35"), (0x41d05, "cortex-a55"), (0x41d06, "cortex-a65"),
    (0x41d07, "cortex-a57"), (0x41d08, "cortex-a72"), (0x41d09, "cortex-a73"),
    (0x41d0a, "cortex-a75"), (0x41d0b, "cortex-a76"), (0x41d0c, "neoverse-n1"),
    (0x41d0d, "cortex-a77"), (0x41d0e, "cortex-a76ae"), (0x41d40, "neoverse-v1"),
    (0x41d41, "cortex-a78"), (0x41d43, "cortex-a65ae"), (0x41d44, "cortex-x1"),
    (0x41d46, "cortex-a510"), (0x41d47, "cortex-a710"), (0x41d48, "cortex-x2"),
    (0x41d49, "neoverse-n2"), (0x41d4a, "neoverse-e1"), (0x41d4b, "cortex-a78c"),
    (0x41d4c, "cortex-x1c"), (0x41d4d, "cortex-a715"), (0x41d4e, "cortex-x3"),
    (0x41d4f, "neoverse-v2"), (0x41d80, "cortex-a520"), (0x41d81, "cortex-a720"),
    (0x41d82, "cortex-x4"), (0x41d83, "neoverse-v3ae"), (0x41d84, "neoverse-v3"),
    (0x41d85, "cortex-x925"), (0x41d87, "cortex-a725"), (0x41d8e, "neoverse-n3"),
];

#[derive(Debug, thiserror::Error)]
pub enum Error<E> {
    #[error("no table is published for this processor ({0})")]
    Unknown(String),
    #[error("{0} is not on the server")]
    Missing(String),
    #[error("{url} is not used, since {problem}")]
    Content { url: String, problem: Problem },
    #[error(transparent)]
    Transfer(E),
}

/// A file that has been checked.
#[derive(Debug)]
pub struct File {
    /// Where it belongs inside the folder of tables.
    pub path: String,
    pub content: Vec<u8>,
    pub events: usize,
    pub metrics: usize,
}

/// Gives what is at a URL, or `None` where the server has no such file.
pub type Get<'a, E> = dyn FnMut(&str) -> Result<Option<Vec<u8>>, E> + 'a;

/// Whether a vendor is known to publish tables for such a processor.
pub fn is_published(core: &Core) -> bool {
    match core.id.vendor() {
        Vendor::Intel | Vendor::Amd => true,
        Vendor::Arm => ARM_FILES
            .iter()
            .any(|row| Some(row.0) == core.id.arm_part()),
        Vendor::Other => false,
    }
}

/// All files for these cores, or none. A mapfile comes after the files that it names. `mirror`
/// stands for the vendor's address.
pub fn fetch<E>(
    cores: &[Core],
    mirror: Option<&str>,
    get: &mut Get<E>,
) -> Result<Vec<File>, Error<E>> {
    let id = cores
        .first()
        .map(|core| core.id.clone())
        .unwrap_or_default();
    let (folder, address) = match id.vendor() {
        Vendor::Intel => ("intel", INTEL),
        Vendor::Amd => ("amd", AMD),
        Vendor::Arm => ("arm", ARM),
        Vendor::Other => return Err(Error::Unknown(id.to_string())),
    };
    let mut fetcher = Fetcher {
        address: mirror.unwrap_or(address).trim_end_matches('/'),
        folder,
        get,
        files: Vec::new(),
    };
    if id.vendor() == Vendor::Arm {
        fetcher.fetch_by_part(cores)?;
    } else {
        fetcher.fetch_by_mapfile(cores)?;
    }
    if fetcher.files.iter().all(|file| file.events == 0) {
        return Err(Error::Unknown(id.to_string()));
    }
    Ok(fetcher.files)
}

struct Fetcher<'a, 'b, E> {
    address: &'a str,
    folder: &'a str,
    get: &'a mut Get<'b, E>,
    files: Vec<File>,
}

impl<E> Fetcher<'_, '_, E> {
    fn fetch_by_part(&mut self, cores: &[Core]) -> Result<(), Error<E>> {
        for core in cores {
            let part = core.id.arm_part();
            if let Some((_, name)) = ARM_FILES.iter().find(|row| Some(row.0) == part) {
                self.fetch_table(&format!("pmu/{name}.json"), core, true)?;
            }
        }
        Ok(())
    }

    fn fetch_by_mapfile(&mut self, cores: &[Core]) -> Result<(), Error<E>> {
        let url = format!("{}/{}", self.address, mapfile::NAME);
        let Some(map) = (self.get)(&url).map_err(Error::Transfer)? else {
            return Err(Error::Missing(url));
        };
        if !base::text_file::decode(&map).starts_with(b"Family-model") {
            let problem = Problem::Io(std::io::Error::other("it is not a list of processors"));
            return Err(Error::Content { url, problem });
        }
        for core in cores {
            for row in mapfile::rows_for(&map, core) {
                if row.path.ends_with(".json") {
                    self.fetch_table(&row.path, core, row.has_core_events)?;
                    continue;
                }
                for topic in AMD_TOPICS.split_whitespace() {
                    self.fetch_table(&format!("{}/{topic}.json", row.path), core, false)?;
                }
            }
        }
        self.files.push(File {
            path: format!("{}/{}", self.folder, mapfile::NAME),
            content: map,
            events: 0,
            metrics: 0,
        });
        Ok(())
    }

    fn fetch_table(&mut self, name: &str, core: &Core, is_needed: bool) -> Result<(), Error<E>> {
        let path = format!("{}/{name}", self.folder);
        if self.files.iter().any(|file| file.path == path) {
            return Ok(());
        }
        let url = format!("{}/{name}", self.address);
        match (self.get)(&url).map_err(Error::Transfer)? {
            Some(content) => {
                let file = check(path, content, core);
                self.files
                    .push(file.map_err(|problem| Error::Content { url, problem })?);
                Ok(())
            }
            None if is_needed => Err(Error::Missing(url)),
            None => Ok(()),
        }
    }
}

fn check(path: String, content: Vec<u8>, core: &Core) -> Result<File, Problem> {
    let document = Document::parse(&content)?;
    let part = match document.format {
        Format::Arm(part) => part,
        Format::Intel | Format::Perf => None,
    };
    if part != core.id.arm_part() {
        return Err(Problem::OtherCpu);
    }
    let table = document.table("", &Standard::default())?;
    if table.is_empty() {
        return Err(Problem::Foreign);
    }
    Ok(File {
        path,
        content,
        events: table.events().count(),
        metrics: table.metrics().len(),
    })
}
