//! What lies at the address of a load, a store or a lock.

use std::sync::Arc;

use base::{LinkAddress, RuntimeAddress};
use objfile::elf::{ET_EXEC, Elf, Segment};
use perfdata::CpuMode;
use symbols::{Object, ObjectKind, Position};

use super::{Resolver, Scope};

/// The largest page of any architecture.
const LARGEST_PAGE: u64 = 64 << 10;

/// Anonymous memory under these names is shared between processes. Each has an inode of its own.
const SHARED_MEMORY: [&[u8]; 3] = [b"/dev/zero", b"/SYSV", b"/anon_hugepage"];

#[derive(Clone)]
pub struct DataPlace {
    /// Kernel or user.
    pub mode: CpuMode,
    /// `None` for an address in no map. For `.bss` it is the binary, and not anonymous memory.
    pub object: Option<Arc<Object>>,
    pub position: Position,
    /// Where it lies in the image of a user binary.
    pub link_address: Option<LinkAddress>,
}

pub struct Variable<'a> {
    /// As in the symbol table.
    pub name: &'a [u8],
    /// How far the address is into it.
    pub offset: u64,
}

impl DataPlace {
    pub fn variable(&self) -> Option<Variable<'_>> {
        let object = self.object.as_ref()?;
        if let Some(address) = self.link_address {
            let symbol = object.symbol_at(address)?;
            return Some(Variable {
                name: symbol.name,
                offset: address.0 - symbol.start,
            });
        }
        if !object.kind().in_kernel() {
            return None;
        }
        kernel_variable(object, self.position)
    }

    /// Whether other processes that map the object see the same memory at this position.
    pub fn is_shared_between_processes(&self) -> bool {
        let Some(object) = &self.object else {
            return false;
        };
        match object.kind() {
            ObjectKind::File => self.link_address.is_none(),
            ObjectKind::Anonymous => SHARED_MEMORY.iter().any(|it| object.path().starts_with(it)),
            _ => false,
        }
    }
}

/// A list without variables still has the bounds of sections, which must not name all behind them.
fn kernel_variable(object: &Object, position: Position) -> Option<Variable<'_>> {
    let symbol = object.function_at(position, 0)?;
    let offset = position.0.wrapping_sub(symbol.start.0);
    if offset >= symbol.size || objfile::is_kernel_marker(symbol.name) {
        return None;
    }
    Some(Variable {
        name: symbol.name,
        offset,
    })
}

/// The segment that ends in zeroed memory.
fn bss_segment(elf: &Elf) -> Option<&Segment> {
    elf.loads()
        .last()
        .filter(|it| it.memory_size > it.file_size)
}

/// The file of a binary whose symbols or segments are at hand.
fn image_of(object: &Object) -> Option<&Elf> {
    match object.kind() {
        ObjectKind::File => object.elf(),
        _ => None,
    }
}

/// The start of `.bss` shares a page of the file with the data before it.
fn link_address_in_file(object: &Object, position: Position) -> Option<LinkAddress> {
    let elf = image_of(object)?;
    if let Some(address) = object.link_address(position) {
        return Some(address);
    }
    let segment = bss_segment(elf)?;
    let distance = position.0.checked_sub(segment.offset)?;
    (distance < segment.memory_size).then_some(LinkAddress(segment.address.wrapping_add(distance)))
}

impl Resolver<'_> {
    /// For the address that a sample has accessed. It carries no mode: the kernel also touches the
    /// memory of programs.
    pub fn data(&self, address: u64) -> DataPlace {
        let scope = self.scope(if self.mode.is_guest() {
            CpuMode::GuestUser
        } else {
            CpuMode::User
        });
        let mapped = self.locate(&scope, address).mapped();
        if mapped.is_none_or(|(object, _)| object.kind() == ObjectKind::Anonymous)
            && let Some(place) = self.in_bss(&scope, address)
        {
            return place;
        }
        if let Some((object, position)) = mapped {
            return DataPlace {
                mode: scope.mode,
                object: Some(object.clone()),
                position,
                link_address: link_address_in_file(object, position),
            };
        }

        // Most of the kernel's memory is in no map, but on 64-bit machines it has the upper half.
        let place = self.kernel_data(address);
        if place.object.is_some() || address >> 63 == 1 {
            return place;
        }
        DataPlace {
            mode: scope.mode,
            ..place
        }
    }

    pub fn kernel_data(&self, address: u64) -> DataPlace {
        let scope = self.scope(if self.mode.is_guest() {
            CpuMode::GuestKernel
        } else {
            CpuMode::Kernel
        });
        let mapped = self.locate(&scope, address).mapped();
        let mut object = mapped.map(|(object, _)| object.clone());
        // The kernel's map mostly ends with its code, and its variables lie beyond.
        if object.is_none() && self.mode.is_kernel() {
            let found = self
                .session
                .symbolizer
                .kernel_gap(scope.machine, RuntimeAddress(address));
            object = found.filter(|it| kernel_variable(it, Position(address)).is_some());
        }
        DataPlace {
            mode: scope.mode,
            object,
            position: mapped.map_or(Position(address), |(_, position)| position),
            link_address: None,
        }
    }

    /// The rest of `.bss` is anonymous memory that follows the binary's last map.
    fn in_bss(&self, scope: &Scope, address: u64) -> Option<DataPlace> {
        let (last_byte, object, position) =
            self.timeline
                .file_below(scope.view, RuntimeAddress(address), self.moment)?;
        let elf = image_of(object)?;
        let segment = bss_segment(elf)?;

        let mut link_address = address;
        if elf.kind != ET_EXEC {
            // Only the map of that very segment says where the image lies.
            let into_segment = position.0.checked_sub(segment.offset)?;
            if into_segment.checked_sub(segment.file_size.saturating_sub(1))? >= LARGEST_PAGE {
                return None;
            }
            let past_map = address - last_byte.0;
            link_address = segment
                .address
                .wrapping_add(into_segment)
                .wrapping_add(past_map);
        }
        let distance = link_address.checked_sub(segment.address)?;
        (distance < segment.memory_size).then(|| DataPlace {
            mode: scope.mode,
            object: Some(object.clone()),
            position: Position(segment.offset.wrapping_add(distance)),
            link_address: Some(LinkAddress(link_address)),
        })
    }
}
