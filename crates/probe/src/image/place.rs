//! Saying an address so that the kernel finds it, wherever the code is loaded.

use base::LinkAddress;
use bstr::ByteSlice;

use super::symbols::Symbol;
use super::{Image, ImageKind, Kernel};
use crate::error::{Error, FetchError, Result};
use crate::name::Role;
use crate::registers::Registers;
use crate::value::Sum;

impl Image {
    /// Whether the kernel, given the symbol's name, can only take this symbol.
    pub fn has_unique_name(&self, symbol: &Symbol) -> bool {
        let name = self.symbols.name(symbol);
        match self.kernel() {
            Some(kernel) if self.module().is_none() => kernel.count_named(name, None) == 1,
            _ => self.symbols.named(name).count() == 1,
        }
    }

    /// The symbol's name as a probe's place.
    pub fn bare_place(&self, symbol: &Symbol) -> String {
        let name = self.symbols.name(symbol).as_bstr();
        match self.module() {
            Some(module) => format!("{module}:{name}"),
            None => name.to_string(),
        }
    }

    fn place_after(&self, symbol: &Symbol, address: u64) -> String {
        format!("{}+{}", self.bare_place(symbol), address - symbol.address)
    }

    /// The place of a probe at `address`, which lies in `function` if that is known.
    pub fn place(&self, address: u64, function: Option<&Symbol>) -> Result<String> {
        let kernel = match &self.kind {
            ImageKind::Kernel { kernel, .. } => kernel,
            ImageKind::User { path, .. } => {
                let offset = self.file_offset(address)?;
                return Ok(format!("{}:{offset:#x}", path.display()));
            }
        };
        if let Some(function) = function
            && function.address <= address
            && self.has_unique_name(function)
        {
            return Ok(self.place_after(function, address));
        }
        if self.file.is_none() && kernel.hides_addresses() {
            return Err(Error::HiddenAddresses);
        }

        let Some(module) = self.module() else {
            let offset = self.offset_from_reference(kernel, address)?;
            return Ok(format!("{}+{offset}", kernel.reference_symbol()));
        };
        if let Some(function) = function
            && let Some(earlier) = self.unique_function_before(address, function.section)
        {
            return Ok(self.place_after(earlier, address));
        }
        match self.loaded_address(address) {
            Some(address) => Ok(format!("{address:#x}")),
            None => Err(Error::NoUniqueSymbolBefore(module.into())),
        }
    }

    /// The kernel takes no negative offset, so a later function is of no use.
    fn unique_function_before(&self, address: u64, section: usize) -> Option<&Symbol> {
        self.symbols
            .before(address)
            .take_while(|symbol| symbol.section == section)
            .filter(|symbol| symbol.is_code && self.symbols.role(symbol) != Role::NoEntry)
            .find(|symbol| self.has_unique_name(symbol))
    }

    fn offset_from_reference(&self, kernel: &Kernel, address: u64) -> Result<u64> {
        let reference = kernel.reference_symbol();
        match self.symbols.address_of(reference) {
            Some(start) if start <= address => Ok(address - start),
            _ => Err(Error::NoReferenceSymbol(reference)),
        }
    }

    /// Where the code at `address` lies in the running kernel.
    pub fn loaded_address(&self, address: u64) -> Option<u64> {
        let loaded = self.kernel()?.loaded_symbols(self.module())?;
        if self.file.is_none() {
            return Some(address);
        }
        let section = self.symbols.before(address).next()?.section;
        for own in self.symbols.functions() {
            if own.section == section
                && self.has_unique_name(own)
                && let Some(listed) = loaded.named(self.symbols.name(own)).next()
            {
                let slide = listed.address.wrapping_sub(own.address);
                return Some(address.wrapping_add(slide));
            }
        }
        None
    }

    pub fn file_offset(&self, address: u64) -> Result<u64> {
        if let Some(elf) = &self.file
            && let Some(offset) = elf.offset_of(LinkAddress(address))
        {
            return Ok(offset.0);
        }
        Err(Error::NoCodeInFile {
            image: self.title(),
            address,
        })
    }

    /// The address of static data, for a probe at `probed`.
    pub fn static_address(&self, address: u64, probed: u64) -> Result<Sum> {
        if let Some(kernel) = self.kernel() {
            return self.static_address_in_kernel(kernel, address);
        }
        // Not `@+OFFSET`: Linux 6.1 reads the wrong address for that, and says nothing.
        let arch = self.machine.arch;
        let counter = Registers::of(arch).program_counter;
        let counter = counter.ok_or(FetchError::StaticDataOnArch(arch))?;
        Ok(Sum::of(counter).plus(address.wrapping_sub(probed) as i64))
    }

    fn static_address_in_kernel(&self, kernel: &Kernel, address: u64) -> Result<Sum> {
        if let Some(symbol) = self.symbols.before(address).next() {
            if self.section_name(symbol).starts_with(b".data..percpu") {
                return Err(FetchError::PerCpu.into());
            }
            let name = self.symbols.name(symbol);
            // Unlike a probe's place, the name of data cannot be qualified with its module.
            let is_also_elsewhere =
                self.module().is_some() && kernel.count_named(name, self.module()) > 0;
            if self.has_unique_name(symbol) && !is_also_elsewhere {
                return Ok(Sum::at_symbol(
                    name.to_str_lossy(),
                    address - symbol.address,
                ));
            }
        }
        if self.module().is_some() {
            return Err(FetchError::AmbiguousSymbol.into());
        }
        let offset = self.offset_from_reference(kernel, address)?;
        Ok(Sum::at_symbol(kernel.reference_symbol(), offset))
    }

    /// The address of a variable that another file defines.
    pub fn external(&self, name: &[u8], probed: u64) -> Result<Sum> {
        let symbols: Vec<&Symbol> = self.symbols.named(name).collect();
        if let [symbol] = symbols[..] {
            return self.static_address(symbol.address, probed);
        }
        if symbols.is_empty()
            && self.module().is_some()
            && let Some(kernel) = self.kernel()
        {
            return kernel.core()?.external(name, probed);
        }
        Err(FetchError::NoSingleSymbol(self.title()).into())
    }
}
