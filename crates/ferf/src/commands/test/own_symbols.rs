//! `ferf test Symbols`: naming ferf's own functions, as a report would.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use base::text::{counted, printable};
use base::{MachineId, RuntimeAddress};
use symbols::{LocalHost, MapInfo, Position, Recorded, Symbolizer};

use super::Arguments;

pub fn run(arguments: &Arguments, out: &mut dyn Write) -> anyhow::Result<bool> {
    let program = std::env::current_exe()?;
    let symbolizer = Symbolizer::new(
        Arc::new(LocalHost),
        arguments.symbols.options(),
        Recorded::default(),
    )?;
    let map = MapInfo {
        machine: MachineId::HOST,
        pid: std::process::id() as i32,
        start: RuntimeAddress(0),
        len: program.metadata()?.len(),
        offset: 0,
        path: program.as_os_str().as_bytes(),
        build_id: None,
        inode: None,
        executable: true,
        time: 0,
    };
    let object = symbolizer.user_map(&map).object;
    let functions = object.functions();
    let mut misses = 0;
    for function in &functions {
        let Position(start) = function.start;
        // A label is found as the function that it lies in.
        let is_found = object
            .function_at(function.start, 0)
            .is_some_and(|found| start.wrapping_sub(found.start.0) < found.size);
        if !is_found && function.size > 0 {
            misses += 1;
        }
        if arguments.verbose > 1 {
            let name = symbolizer.display_name(function.name);
            let name = printable(&name);
            let (module, own_name) = name.rsplit_once("::").unwrap_or(("-", &name));
            writeln!(
                out,
                "{start:8x}-{:<8x} {module} {own_name}",
                start.saturating_add(function.size)
            )?;
        }
    }

    let path = program.display();
    let count = counted(functions.len() as u64, "function");
    writeln!(
        out,
        "{path}: {count}, of which {misses} are not found by their address"
    )?;
    Ok(misses == 0 && !functions.is_empty())
}
