//! The symbols of the running kernel and its modules.

use std::path::Path;
use std::rc::Rc;

use objfile::kallsyms::Kallsyms;
use symbols::Host;

use super::symbols::{Symbol, Symbols};
use crate::error::{Error, Result};

pub(super) struct Loaded {
    pub core: Rc<Symbols>,
    pub modules: Vec<LoadedModule>,
    /// The addresses were hidden, and those here only keep the symbols apart.
    pub hidden: bool,
}

pub(crate) struct LoadedModule {
    pub name: String,
    pub symbols: Symbols,
}

impl Loaded {
    pub fn read(host: &dyn Host) -> Result<Loaded> {
        let path = Path::new("/proc/kallsyms");
        let text = host.bytes(path);
        let text = text.map_err(|cause| Error::unreadable(path, cause))?;

        let mut core = Symbols::default();
        let list = Kallsyms::scan(&text, |entry| {
            core.push(entry.name, Symbol::at(entry.address, entry.is_code()));
        });
        let list = list.map_err(|cause| Error::unreadable(path, cause))?;
        arrange(&mut core, list.zeroed);

        let mut modules = Vec::new();
        // BPF programs and trampolines take no probes.
        for module in list.modules.iter().filter(|module| !module.is_made_up()) {
            let mut symbols = Symbols::default();
            for symbol in &module.symbols {
                symbols.push(&symbol.name, Symbol::at(symbol.address, symbol.is_code));
            }
            arrange(&mut symbols, list.zeroed);
            modules.push(LoadedModule {
                name: module.name.to_string(),
                symbols,
            });
        }
        Ok(Loaded {
            core: Rc::new(core),
            modules,
            hidden: list.zeroed,
        })
    }

    pub fn module(&self, name: &str) -> Option<&Symbols> {
        let module = self.modules.iter().find(|module| module.name == name)?;
        Some(&module.symbols)
    }
}

fn arrange(symbols: &mut Symbols, hidden: bool) {
    if hidden {
        symbols.invent_addresses();
    } else {
        symbols.sort();
    }
}
