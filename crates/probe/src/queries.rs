//! Which functions take probes, and which variables can be read: `probe -F` and `-V`.

use std::collections::BTreeSet;

use base::Diagnostic;
use bstr::ByteSlice;
use objfile::demangle::demangle;

use crate::arguments::{Fetcher, Visible};
use crate::error::Result;
use crate::name::{Role, without_version};
use crate::syntax::{Description, Filter};
use crate::target::Target;

pub struct VisibleAt {
    /// `SYMBOL+OFFSET`
    pub site: String,
    pub variables: Vec<Visible>,
}

impl Target {
    /// Sorted.
    pub fn functions(&self, filter: &Filter) -> Vec<String> {
        let symbols = &self.image.symbols;
        let mut names = Vec::new();
        for symbol in symbols.functions() {
            if symbols.role(symbol) == Role::NoEntry
                || self.image.unprobeable_at(symbol.address).is_some()
            {
                continue;
            }
            let name = without_version(symbols.name(symbol));
            let name = if self.settings.symbols.demangle {
                demangle(name).to_str_lossy().into_owned()
            } else {
                name.to_str_lossy().into_owned()
            };
            if filter.accepts(&name) {
                names.push(name);
            }
        }
        BTreeSet::from_iter(names).into_iter().collect()
    }

    pub fn variables(
        &self,
        description: &Description,
        with_globals: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<VisibleAt>> {
        self.at_sites(&description.point, notes, |finder, mut sites, _| {
            let mut found = Vec::new();
            for site in &mut sites {
                finder.prepare_variables(site, description.point.may_skip_prologue())?;
                let fetcher = Fetcher {
                    image: finder.image,
                    program: finder.program,
                    site,
                    on_return: false,
                    features: self.features,
                };
                found.push(VisibleAt {
                    site: site.label(finder.image),
                    variables: fetcher.visible(with_globals)?,
                });
            }
            Ok(found)
        })
    }
}
