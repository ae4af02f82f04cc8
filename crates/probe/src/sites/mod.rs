//! From a point in the source to addresses in one image.

mod functions;
mod lines;

use bstr::ByteSlice;
use objfile::demangle::demangle;

use crate::dwarf::{Instance, Program, ScopeChain, path_ends_with};
use crate::error::{Error, Result};
use crate::image::{Image, Symbol};
use crate::name::{Fit, Name, Role, source_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SiteKind {
    /// Where a function is called.
    Entry,
    /// Where an inlined copy of it begins.
    Inlined,
    Inside,
}

/// An address that gets a probe.
pub(crate) struct Site<'a> {
    pub address: u64,
    pub kind: SiteKind,
    /// The function that was asked for, perhaps mangled.
    pub name: String,
    /// The symbol that holds the address.
    pub symbol: Option<&'a Symbol>,
    /// Where they were not needed to find the site, [`Finder::prepare_variables`] adds them.
    pub scopes: Option<ScopeChain<'a>>,
}

impl<'a> Site<'a> {
    pub fn at(address: u64, image: &'a Image) -> Site<'a> {
        Site {
            address,
            kind: SiteKind::Inside,
            name: String::new(),
            symbol: image.symbols.function_at(address),
            scopes: None,
        }
    }

    /// `SYMBOL+OFFSET`, for messages.
    pub fn label(&self, image: &Image) -> String {
        let Some(symbol) = self.symbol else {
            return format!("{:#x}", self.address);
        };
        let name = demangle(image.symbols.name(symbol));
        let offset = self.address.wrapping_sub(symbol.address);
        format!("{}+{offset}", name.as_bstr())
    }
}

/// Finds sites by an image's symbols and, where it has any, its DWARF.
pub(crate) struct Finder<'a> {
    pub image: &'a Image,
    pub program: Option<&'a Program<'a>>,
    pub with_inlined: bool,
}

/// The functions that answer best to a name.
struct Matches<'a> {
    symbols: Vec<&'a Symbol>,
    instances: Vec<Instance<'a>>,
}

impl<'a> Finder<'a> {
    fn needs_dwarf(&self, need: &'static str) -> Error {
        Error::NeedsDwarf {
            need,
            missing: self.image.missing_dwarf(),
        }
    }

    fn symbol_name(&self, symbol: &Symbol) -> &'a [u8] {
        self.image.symbols.name(symbol)
    }

    /// The linker leaves the addresses of code that it discarded at 0, or near it.
    fn is_code(&self, address: u64) -> bool {
        self.image.symbols.function_at(address).is_some()
    }

    fn matches(&self, name: &Name, file: Option<&str>) -> Result<Matches<'a>> {
        let mut symbols = self.fitting_symbols(name);
        let mut instances = match self.program {
            Some(program) => program.instances(name)?,
            None => Vec::new(),
        };
        instances.retain(|(_, it)| it.entry_address().is_some_and(|at| self.is_code(at)));

        if let Some(file) = file {
            if self.program.is_none() {
                return Err(self.needs_dwarf("`@FILE`"));
            }
            instances.retain(|(_, instance)| is_in_file(instance, file));
            symbols.retain(|(_, symbol)| match self.own_scopes(symbol.address) {
                Ok(Some(scopes)) => is_in_file(scopes.outermost(), file),
                _ => false,
            });
        }

        let symbol_fits = symbols.iter().map(|(fit, _)| *fit);
        let best = symbol_fits
            .chain(instances.iter().map(|(fit, _)| *fit))
            .min();
        Ok(Matches {
            symbols: with_fit(symbols, best),
            instances: with_fit(instances, best),
        })
    }

    fn fitting_symbols(&self, name: &Name) -> Vec<(Fit, &'a Symbol)> {
        let mut found = Vec::new();
        for symbol in self.image.symbols.functions() {
            let whole = self.symbol_name(symbol);
            if whole == name.typed.as_bytes() {
                found.push((Fit::Whole, symbol));
            } else if let Some(fit) = name.fit(source_name(whole))
                && Role::of(whole) != Role::NoEntry
            {
                found.push((fit, symbol));
            }
        }
        found
    }

    /// The scopes of the function that was compiled to this address, without what is inlined into
    /// it.
    fn own_scopes(&self, address: u64) -> Result<Option<ScopeChain<'a>>> {
        let Some(program) = self.program else {
            return Ok(None);
        };
        let scopes = program.scopes_at(address)?;
        Ok(scopes.map(|scopes| scopes.up_to(scopes.outermost())))
    }

    /// Finds the scopes of a site whose variables are wanted. In unoptimized code they are right
    /// only after the prologue, so with `may_move` the site goes there.
    pub fn prepare_variables(&self, site: &mut Site<'a>, may_move: bool) -> Result<()> {
        if site.scopes.is_none() {
            site.scopes = self.own_scopes(site.address)?;
        }
        let Some(scopes) = &site.scopes else {
            return Ok(());
        };
        let function = scopes.outermost();
        let is_start =
            site.kind == SiteKind::Entry || function.entry_address() == Some(site.address);
        if may_move
            && is_start
            && function.stores_parameters()?
            && let Some(address) = function.entry.unit.prologue_end(function)?
        {
            site.address = address;
            site.kind = SiteKind::Inside;
            site.scopes = self.own_scopes(address)?;
        }
        Ok(())
    }
}

/// Whether the function is declared in `file`, or was compiled as a part of it.
fn is_in_file(function: &Instance, file: &str) -> bool {
    let entry = &function.entry;
    let paths = [entry.declared_file(), entry.unit.source_name()];
    paths
        .iter()
        .flatten()
        .any(|path| path_ends_with(path, file))
}

fn with_fit<T>(candidates: Vec<(Fit, T)>, wanted: Option<Fit>) -> Vec<T> {
    let fitting = candidates
        .into_iter()
        .filter(|(fit, _)| Some(*fit) == wanted);
    fitting.map(|(_, candidate)| candidate).collect()
}
