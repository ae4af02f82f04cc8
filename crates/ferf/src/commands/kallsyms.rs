//! `ferf kallsyms`

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use base::Diagnostic;
use base::text::{near_matches, printable};
use objfile::demangle::demangle;
use objfile::kallsyms::{Kallsyms, ModuleSymbols};
use objfile::{KernelSymbols, Symbol, SymbolTable, SymbolTableBuilder};
use symbols::kernel::{KERNEL_NAME, Running};
use symbols::{LocalHost, Need, Options};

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

struct Tables {
    source: PathBuf,
    core: KernelSymbols,
    modules: Vec<ModuleTable>,
}

struct Match<'a> {
    symbol: Symbol<'a>,
    /// `None` in the core kernel.
    module: Option<&'a ModuleTable>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let tables = Tables::load(arguments.symbols.options())?;
    if arguments.verbose > 0 {
        console::tell(&Diagnostic::note(format!(
            "symbols from {}",
            tables.source.display()
        )));
    }

    let mut outcome = Outcome::Complete;
    let mut out = io::stdout().lock();
    for wanted in &arguments.names {
        let matches = tables.look_up(wanted);
        for found in &matches {
            let name = if arguments.symbols.no_demangle {
                Cow::Borrowed(found.symbol.name)
            } else {
                demangle(found.symbol.name)
            };
            writeln!(
                out,
                "{}: {}",
                printable(&name),
                printable(tables.place_of(found).as_bytes())
            )?;
        }
        if matches.is_empty() {
            writeln!(out, "{}: not found", printable(wanted.as_bytes()))?;
            tables.suggest_near(wanted);
            outcome = Outcome::Status(1);
        }
    }
    Ok(outcome)
}

impl Tables {
    fn load(options: Options) -> anyhow::Result<Tables> {
        let has_given_list = options.kallsyms.is_some();
        let wants_vmlinux = options.vmlinux.is_some() && !has_given_list;
        let running = Running::new(Arc::new(LocalHost), options);
        if wants_vmlinux {
            return Tables::of_vmlinux(&running, None);
        }
        match running.kallsyms() {
            (source, Ok(list)) => Ok(Tables::of_list(source, list, &running, has_given_list)),
            (source, Err(refusal)) => {
                let failure = format!("{}: {refusal}", source.display());
                if has_given_list {
                    bail!("cannot use {failure}");
                }
                Tables::of_vmlinux(&running, Some(failure))
            }
        }
    }

    /// A given list may be another machine's, so its modules have no paths here.
    fn of_list(source: PathBuf, list: Kallsyms, running: &Running, is_given: bool) -> Tables {
        let mut modules = Vec::new();
        for symbols in &list.modules {
            let mut module = ModuleTable::new(symbols);
            if !is_given && let Some(path) = running.module_path(&symbols.name) {
                module.path = path.display().to_string();
            }
            modules.push(module);
        }
        Tables {
            source,
            core: list.core,
            modules,
        }
    }

    /// `list_failure` says why kallsyms is not used, unless the user asked for the vmlinux.
    fn of_vmlinux(running: &Running, list_failure: Option<String>) -> anyhow::Result<Tables> {
        let (found, trail) = running.vmlinux(true);
        if let Some((source, elf)) = found
            && let Ok(Some(table)) = elf.symtab()
        {
            if let Some(failure) = list_failure {
                let message = format!(
                    "showing the link addresses of {}, not {failure}",
                    source.display()
                );
                console::tell(&Diagnostic::warning(message));
            }
            let core = KernelSymbols::from_elf(&elf, &table);
            return Ok(Tables {
                source,
                core,
                modules: Vec::new(),
            });
        }
        let refused = trail
            .main_refusal(Need::Names)
            .map(|(candidate, _)| candidate.to_string());
        bail!(
            "no symbols for the running kernel: {}",
            list_failure.or(refused).unwrap_or_default()
        )
    }

    fn all(&self) -> impl Iterator<Item = Match<'_>> {
        let in_modules = self.modules.iter().flat_map(|module| {
            module.table.iter().map(move |symbol| Match {
                symbol,
                module: Some(module),
            })
        });
        in_modules.chain(self.core.table().iter().map(|symbol| Match {
            symbol,
            module: None,
        }))
    }

    fn look_up(&self, wanted: &str) -> Vec<Match<'_>> {
        if let Some(digits) = wanted.strip_prefix("0x")
            && let Ok(address) = u64::from_str_radix(digits, 16)
        {
            return self.at(address).into_iter().collect();
        }
        let wanted = wanted.as_bytes();
        let mut matches: Vec<Match> = self
            .all()
            .filter(|it| it.symbol.name == wanted || *demangle(it.symbol.name) == *wanted)
            .collect();
        matches.sort_by_key(|it| (it.module.is_some(), it.symbol.start));
        matches
    }

    fn at(&self, address: u64) -> Option<Match<'_>> {
        for module in &self.modules {
            if let Some(symbol) = module.table.find(address) {
                return Some(Match {
                    symbol,
                    module: Some(module),
                });
            }
        }
        Some(Match {
            symbol: self.core.find(address)?,
            module: None,
        })
    }

    /// The module, its file, the addresses, and the offsets in the module.
    fn place_of(&self, found: &Match) -> String {
        let (name, path, base) = match found.module {
            Some(module) => (module.name.as_str(), module.path.as_str(), module.start),
            None => ("[kernel]", KERNEL_NAME, 0),
        };
        let start = found.symbol.start;
        // What ends the kernel, or is its last symbol, has no extent.
        let has_extent = found.module.is_some() || self.core.find(start).is_some();
        let end = if has_extent {
            start.saturating_add(found.symbol.size)
        } else {
            start
        };
        let [offset, offset_end] = [start, end].map(|address| address.wrapping_sub(base));
        format!("{name} {path} {start:#x}-{end:#x} ({offset:#x}-{offset_end:#x})")
    }

    fn suggest_near(&self, wanted: &str) {
        let names = self
            .all()
            .filter_map(|it| str::from_utf8(it.symbol.name).ok());
        let near = near_matches(wanted, names, 5);
        if !near.is_empty() {
            console::tell(&Diagnostic::note(format!(
                "near {wanted}: {}",
                near.join(", ")
            )));
        }
    }
}

impl ModuleTable {
    fn new(module: &ModuleSymbols) -> ModuleTable {
        let mut table = SymbolTableBuilder::default();
        for (index, symbol) in module.symbols.iter().enumerate() {
            let next = module.symbols[index..]
                .iter()
                .find(|next| next.address > symbol.address);
            let end = match next {
                Some(next) if next.is_code == symbol.is_code && !module.is_made_up() => {
                    next.address
                }
                // A module's parts may lie far apart, and the last symbol of each has only its
                // page for sure.
                _ => (symbol.address | (PAGE - 1)).saturating_add(1),
            };
            table.push(symbol.address, 0, end, symbol.binding, &symbol.name);
        }
        let start = match module.code().next() {
            Some(first) if !module.is_made_up() => first.address & !(PAGE - 1),
            _ => 0,
        };
        let name = format!("[{}]", module.name);
        ModuleTable {
            path: name.clone(),
            name,
            start,
            table: table.finish(),
        }
    }
}
