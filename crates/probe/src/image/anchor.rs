//! Saying an address so that the kernel finds it, wherever the code is loaded.

use base::LinkAddress;
use bstr::ByteSlice;

use super::symbols::Symbol;
use super::{Home, Image};
use crate::arguments::place::{Base, Sum};
use crate::error::{Result, fail};
use crate::name::{Role, source_name};
use crate::registers::Registers;

impl Image {
    /// Whether the kernel, given the symbol's name, can only take this symbol.
    pub fn has_own_name(&self, symbol: &Symbol) -> bool {
        let name = self.symbols.name(symbol);
        match &self.home {
            Home::Kernel {
                kernel,
                module: None,
                ..
            } => kernel.count_named(name) == 1,
            _ => self.symbols.named(name).count() == 1,
        }
    }

    /// The symbol's name as a probe's place.
    pub fn bare_place(&self, symbol: &Symbol) -> String {
        let module = self
            .module()
            .map(|module| format!("{module}:"))
            .unwrap_or_default();
        format!("{module}{}", self.symbols.name(symbol).as_bstr())
    }

    /// The place of a probe at `address`, which lies in `function` if that is known.
    pub fn place(&self, address: u64, function: Option<&Symbol>) -> Result<String> {
        let (kernel, module) = match &self.home {
            Home::User { path, .. } => {
                return Ok(format!(
                    "{}:{:#x}",
                    path.display(),
                    self.file_offset(address)?
                ));
            }
            Home::Kernel { kernel, module, .. } => (kernel, module),
        };
        let after =
            |symbol: &Symbol| format!("{}+{}", self.bare_place(symbol), address - symbol.address);
        if let Some(function) =
            function.filter(|function| function.address <= address && self.has_own_name(function))
        {
            return Ok(after(function));
        }
        if self.file.is_none() {
            kernel.check_addresses_are_shown()?;
        }
        let Some(module) = module else {
            let (reference, offset) = self.offset_from_reference(address)?;
            return Ok(format!("{reference}+{offset}"));
        };
        // The kernel takes no negative offset, so the anchor has to come first.
        let section = function.map(|function| function.section);
        let is_function =
            |it: &&Symbol| it.is_code && source_name(self.symbols.name(it)).1 != Role::NoEntry;
        let mut earlier = self
            .symbols
            .before(address)
            .take_while(|it| Some(it.section) == section)
            .filter(is_function);
        if let Some(anchor) = earlier.find(|symbol| self.has_own_name(symbol)) {
            return Ok(after(anchor));
        }
        match self.loaded_address(address) {
            Some(address) => Ok(format!("{address:#x}")),
            None => {
                fail!(
                    "no function of {module} with a name of its own comes before this one; load the module first"
                )
            }
        }
    }

    fn offset_from_reference(&self, address: u64) -> Result<(&'static str, u64)> {
        let reference = if let Home::Kernel { kernel, .. } = &self.home {
            kernel.reference_symbol()
        } else {
            "_text"
        };
        match self
            .symbols
            .address_of(reference)
            .and_then(|start| address.checked_sub(start))
        {
            Some(offset) => Ok((reference, offset)),
            None => fail!("the kernel has no {reference} before this address, from which to count"),
        }
    }

    /// Where the code at `address` lies in the running kernel.
    pub fn loaded_address(&self, address: u64) -> Option<u64> {
        let Home::Kernel { kernel, module, .. } = &self.home else {
            return None;
        };
        let loaded = kernel.loaded_symbols(module.as_deref())?;
        if self.file.is_none() {
            return Some(address);
        }
        let section = self.symbols.before(address).next()?.section;
        let mut neighbours = self
            .symbols
            .functions()
            .filter(|it| it.section == section && self.has_own_name(it));
        let (own, there) =
            neighbours.find_map(|own| Some((own, loaded.named(self.symbols.name(own)).next()?)))?;
        Some(
            address
                .wrapping_sub(own.address)
                .wrapping_add(there.address),
        )
    }

    pub fn file_offset(&self, address: u64) -> Result<u64> {
        match self
            .file
            .as_ref()
            .and_then(|elf| elf.offset_of(LinkAddress(address)))
        {
            Some(offset) => Ok(offset.0),
            None => {
                fail!(
                    "{} holds no code at {address:#x}; a file of debug information cannot be probed",
                    self.title()
                )
            }
        }
    }

    /// The address of static data, for a probe at `probed`.
    pub fn static_address(&self, address: u64, probed: u64) -> Result<Sum> {
        let at = |symbol: &str, offset: u64| {
            Ok(Sum {
                base: Base::Static(symbol.into()),
                offset: offset as i64,
            })
        };
        let Home::Kernel { kernel, module, .. } = &self.home else {
            // Not `@+OFFSET`: Linux 6.1 reads the wrong address for that, and says nothing.
            let Some(counter) = Registers::program_counter(self.machine.arch) else {
                return fail!(
                    "probes on {} cannot find a program's static data",
                    self.machine.arch
                );
            };
            return Ok(Sum::of(counter).plus(address.wrapping_sub(probed) as i64));
        };
        let symbol = self.symbols.before(address).next();
        let section = symbol
            .zip(self.file.as_ref())
            .and_then(|(symbol, elf)| elf.sections.get(symbol.section));
        if section.is_some_and(|section| section.name.starts_with(b".data..percpu")) {
            return fail!("each CPU has its own, which probes cannot read");
        }
        let is_known = |symbol: &&Symbol| match module {
            Some(module) => {
                self.has_own_name(symbol)
                    && kernel.count_named_outside(self.symbols.name(symbol), module) == 0
            }
            None => self.has_own_name(symbol),
        };
        match (symbol.filter(is_known), module) {
            (Some(symbol), _) => at(
                &self.symbols.name(symbol).to_str_lossy(),
                address - symbol.address,
            ),
            (None, None) => self
                .offset_from_reference(address)
                .and_then(|(reference, offset)| at(reference, offset)),
            (None, Some(_)) => fail!("it has no name of its own by which the kernel could find it"),
        }
    }

    /// The address of a variable that another file defines.
    pub fn external(&self, name: &[u8], probed: u64) -> Result<Sum> {
        match (
            &self.symbols.named(name).collect::<Vec<_>>()[..],
            &self.home,
        ) {
            ([symbol], _) => self.static_address(symbol.address, probed),
            (
                [],
                Home::Kernel {
                    kernel,
                    module: Some(_),
                    ..
                },
            ) => kernel.core()?.external(name, probed),
            _ => fail!("{} has no single symbol for it", self.title()),
        }
    }
}
