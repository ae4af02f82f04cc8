//! `ferf kallsyms`

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::bail;
use base::Diagnostic;
use base::text::{near_matches, printable};
use objfile::demangle::demangle;
use objfile::kallsyms::Kallsyms;
use objfile::{KernelSymbols, Symbol, SymbolTable, SymbolTableBuilder};
use symbols::kernel::{KERNEL_NAME, Running};
use symbols::{LocalHost, Need};

use crate::console;
use crate::exit::Outcome;
use crate::flags::SymbolFlags;

const PAGE: u64 = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// Names, mangled or plain; or addresses, as 0x...
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Say which file is used
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    symbols: SymbolFlags,
}

struct ModuleTable {
    name: String,
    path: String,
    start: u64,
    table: SymbolTable,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let options = arguments.symbols.options();
    let prefers_vmlinux = options.vmlinux.is_some() && options.kallsyms.is_none();
    let is_given = options.kallsyms.is_some();
    let running = Running::new(Arc::new(LocalHost), options);
    let (source, list) = running.kallsyms();
    let (source, core, modules) = match list {
        Ok(list) if !prefers_vmlinux => {
            let modules = module_tables(&list, &running, is_given);
            (source, list.core, modules)
        }
        Err(refusal) if is_given => bail!("cannot use {}: {refusal}", source.display()),
        other => {
            let (found, trail) = running.vmlinux(true);
            let hidden = other
                .err()
                .filter(|_| !prefers_vmlinux)
                .map(|refusal| format!("{}: {refusal}", source.display()));
            let usable = found.and_then(|(path, elf)| {
                Some((path, KernelSymbols::from_elf(&elf, &elf.symtab().ok()??)))
            });
            let Some((path, symbols)) = usable else {
                let refused = trail
                    .main_refusal(Need::Names)
                    .map(|(candidate, _)| candidate.to_string());
                bail!(
                    "no symbols for the running kernel: {}",
                    hidden.or(refused).unwrap_or_default()
                );
            };
            let instead = |hidden| {
                Diagnostic::warning(format!(
                    "showing the link addresses of {}, not {hidden}",
                    path.display()
                ))
            };
            hidden.map(instead).iter().for_each(console::tell);
            (path, symbols, Vec::new())
        }
    };
    if arguments.verbose > 0 {
        console::tell(&Diagnostic::note(format!(
            "symbols from {}",
            source.display()
        )));
    }
    let mut outcome = Outcome::Complete;
    let mut out = io::stdout().lock();
    let shown = |name| {
        if arguments.symbols.no_demangle {
            std::borrow::Cow::Borrowed(name)
        } else {
            demangle(name)
        }
    };
    for wanted in &arguments.names {
        let address = wanted
            .strip_prefix("0x")
            .and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let is_wanted = |symbol: &Symbol| {
            symbol.name == wanted.as_bytes() || *demangle(symbol.name) == *wanted.as_bytes()
        };
        let mut found: Vec<(Symbol, Option<&ModuleTable>)> = Vec::new();
        for module in modules.iter().map(Some).chain([None]) {
            let table = module.map_or(core.table(), |module| &module.table);
            let at = |address| {
                module.map_or_else(|| core.find(address), |module| module.table.find(address))
            };
            match address {
                Some(address) => found.extend(
                    at(address)
                        .filter(|_| found.is_empty())
                        .map(|symbol| (symbol, module)),
                ),
                None => found.extend(
                    table
                        .iter()
                        .filter(is_wanted)
                        .map(|symbol| (symbol, module)),
                ),
            }
        }
        found.sort_by_key(|(symbol, module)| (module.is_some(), symbol.start));
        for (symbol, module) in &found {
            let (name, path, base) = module.map_or(("[kernel]", KERNEL_NAME, 0), |it| {
                (&it.name, &it.path, it.start)
            });
            // What ends the kernel, or is its last symbol, has no extent.
            let size = if module.is_some() || core.find(symbol.start).is_some() {
                symbol.size
            } else {
                0
            };
            let (start, end) = (symbol.start, symbol.start.saturating_add(size));
            let (offset, offset_end) = (start.wrapping_sub(base), end.wrapping_sub(base));
            let line = format!("{name} {path} {start:#x}-{end:#x} ({offset:#x}-{offset_end:#x})");
            writeln!(
                out,
                "{}: {}",
                printable(&shown(symbol.name)),
                printable(line.as_bytes())
            )?;
        }
        if found.is_empty() {
            writeln!(out, "{}: not found", printable(wanted.as_bytes()))?;
            let all = modules
                .iter()
                .flat_map(|module| module.table.iter())
                .chain(core.table().iter());
            let near = near_matches(
                wanted,
                all.filter_map(|symbol| str::from_utf8(symbol.name).ok()),
                5,
            );
            if !near.is_empty() {
                console::tell(&Diagnostic::note(format!(
                    "near {wanted}: {}",
                    near.join(", ")
                )));
            }
            outcome = Outcome::Status(1);
        }
    }
    Ok(outcome)
}

fn module_tables(list: &Kallsyms, running: &Running, is_foreign: bool) -> Vec<ModuleTable> {
    let table_of = |module: &objfile::kallsyms::ModuleSymbols| {
        let mut table = SymbolTableBuilder::default();
        for (index, symbol) in module.symbols.iter().enumerate() {
            // A module's parts may lie far apart, and the last symbol of each has only its page for sure.
            let next = module.symbols[index..]
                .iter()
                .find(|next| next.address > symbol.address);
            let next = next.filter(|next| next.is_code == symbol.is_code && !module.is_made_up());
            let end = next.map_or((symbol.address | (PAGE - 1)).saturating_add(1), |next| {
                next.address
            });
            table.push(symbol.address, 0, end, symbol.binding, &symbol.name);
        }
        let name = format!("[{}]", module.name);
        let path = (!is_foreign)
            .then(|| running.module_path(&module.name))
            .flatten();
        ModuleTable {
            path: path.map_or_else(|| name.clone(), |path| path.display().to_string()),
            start: module
                .code()
                .next()
                .filter(|_| !module.is_made_up())
                .map_or(0, |first| first.address & !(PAGE - 1)),
            table: table.finish(),
            name,
        }
    };
    list.modules.iter().map(table_of).collect()
}
