//! `shapes FOLDER NAME`: writes the benchmark's recording of one awkward shape as `NAME.data`, and
//! one of ten times the size as `NAME-x10.data`.

use std::path::Path;

use anyhow::{Context, bail};
use perfdata::Compression;
use testkit::shapes::{self, SHAPES};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, name] = &arguments[..] else {
        bail!("usage: shapes FOLDER NAME");
    };
    let folder = Path::new(folder).canonicalize()?;
    let known = SHAPES.into_iter().find(|(_, known, _)| known == name);
    let (shape, _, size) = known.with_context(|| format!("no shape is called {name}"))?;

    for (size, suffix) in [(size, ""), (10 * size, "-x10")] {
        // A program of its own, since a recording must not be older than its program.
        let program = folder.join(format!("{name}{suffix}.elf"));
        let bytes = shapes::record(shape, size, &program).file_bytes(Compression::None);
        std::fs::write(folder.join(format!("{name}{suffix}.data")), bytes)?;
    }
    Ok(())
}
