//! From DWARF's location expressions to places that the kernel can fetch.

use gimli::{
    AttributeValue, BaseAddresses, CfaRule, DebugFrame, EhFrame, Endianity, Operation,
    RawLocListEntry, Reader, Register, UnwindContext, UnwindSection, Vendor,
};
use objfile::dwarf::{Slice, byte_order};

use super::Entry;
use super::variables::Viewpoint;
use crate::arguments::place::{Place, Sum};
use crate::error::{Error, Result, fail};
use crate::registers::Registers;

pub(super) type Expression<'a> = gimli::Expression<Slice<'a>>;

/// gcc starts the locations of parameters after the call of the function tracer, which changes none of them.
const TRACER_CALL_SIZE: u64 = 32;

fn too_complex() -> Error {
    Error("it is not stored here, and the kernel cannot compute it".into())
}

impl<'a> Viewpoint<'a> {
    pub(super) fn place_of(&self, variable: &Entry<'a>) -> Result<Place> {
        if let Some(value) = variable
            .owner_of(gimli::DW_AT_const_value)
            .and_then(|it| it.value(gimli::DW_AT_const_value))
        {
            let value = value
                .udata_value()
                .map(|value| value as i64)
                .or(value.sdata_value());
            return value
                .map(|value| Place::Value(Sum::constant(value)))
                .ok_or_else(too_complex);
        }
        let owner = variable.owner_of(gimli::DW_AT_location);
        match owner
            .as_ref()
            .map(|owner| self.expression(owner, gimli::DW_AT_location))
            .transpose()?
            .flatten()
        {
            Some(expression) => self.evaluate(owner.as_ref().unwrap_or(variable), expression, true),
            None => fail!("it is optimized out here"),
        }
    }

    /// The expression that holds at the probe.
    pub(super) fn expression(
        &self,
        owner: &Entry<'a>,
        name: gimli::DwAt,
    ) -> Result<Option<Expression<'a>>> {
        let mut list = match owner.value(name) {
            Some(AttributeValue::Exprloc(expression)) => return Ok(Some(expression)),
            Some(value) => owner.unit.gimli().attr_locations(value)?,
            None => None,
        };
        let mut soon = None;
        while let Some(list) = &mut list
            && let Some(mut raw) = list.next_raw()?
        {
            // An empty range holds between two statements that begin at one address, so it holds at that address.
            match &mut raw {
                RawLocListEntry::OffsetPair { begin, end, .. }
                | RawLocListEntry::AddressOrOffsetPair { begin, end, .. }
                | RawLocListEntry::StartEnd { begin, end, .. } => {
                    *end = (*end).max(begin.saturating_add(1))
                }
                RawLocListEntry::StartLength { length, .. } => *length = (*length).max(1),
                _ => {}
            }
            let Some(found) = list.convert_raw(raw)? else {
                continue;
            };
            if (found.range.begin..found.range.end).contains(&self.address) {
                return Ok(Some(found.data));
            }
            if self.at_entry && found.range.begin.wrapping_sub(self.address) <= TRACER_CALL_SIZE {
                soon = soon.or(Some(found.data));
            }
        }
        let parameters = Registers::of(self.image.machine.arch).parameters();
        let is_as_passed = |expression: &Expression<'a>| {
            let place = self.evaluate(owner, *expression, true);
            parameters
                .iter()
                .any(|register| place == Ok(Place::Value(Sum::of(register))))
        };
        Ok(soon.filter(|it| {
            owner.tag() == gimli::DW_TAG_formal_parameter
                && !self.image.is_user()
                && is_as_passed(it)
        }))
    }

    fn register(&self, register: Register) -> Result<Sum> {
        match Registers::of(self.image.machine.arch).by_number(register.0) {
            Some(name) => Ok(Sum::of(name)),
            None => {
                fail!("it lies in a floating-point or vector register, which probes cannot read")
            }
        }
    }

    /// `with_frame` is false inside the expression of the frame base, which may not refer to itself.
    fn evaluate(
        &self,
        owner: &Entry<'a>,
        expression: Expression<'a>,
        with_frame: bool,
    ) -> Result<Place> {
        let encoding = owner.unit.inner.encoding();
        let (mut stack, mut value, mut pieces) = (Vec::<Sum>::new(), None, Vec::new());
        for operation in expression.operations(encoding) {
            let mut pop = || stack.pop().ok_or_else(too_complex);
            let pushed = match operation? {
                Operation::Register { register } => {
                    value = Some(self.register(register)?);
                    continue;
                }
                Operation::StackValue => {
                    value = Some(pop()?);
                    continue;
                }
                Operation::Piece {
                    size_in_bits,
                    bit_offset: None,
                } => {
                    let place = value
                        .take()
                        .map(Place::Value)
                        .or(pop().ok().map(Place::Memory));
                    pieces.push((size_in_bits / 8, place));
                    continue;
                }
                Operation::ImplicitValue { data } if data.len() <= 8 => {
                    let fold = |value: i64, byte: &u8| value << 8 | i64::from(*byte);
                    let big = data.endian().is_big_endian();
                    value = Some(Sum::constant(if big {
                        data.iter().fold(0, fold)
                    } else {
                        data.iter().rev().fold(0, fold)
                    }));
                    continue;
                }
                Operation::RegisterOffset {
                    register, offset, ..
                } => self.register(register)?.plus(offset),
                Operation::FrameOffset { offset } if with_frame => self.frame_base()?.plus(offset),
                Operation::CallFrameCFA => self.frame_address()?,
                Operation::Address { address } => {
                    self.image.static_address(address, self.address)?
                }
                Operation::AddressIndex { index } => self
                    .image
                    .static_address(owner.unit.gimli().address(index)?, self.address)?,
                Operation::UnsignedConstant { value } => Sum::constant(value as i64),
                Operation::SignedConstant { value } => Sum::constant(value),
                Operation::PlusConstant { value } => pop()?.plus(value as i64),
                Operation::Plus => pop()?
                    .as_constant()
                    .ok_or_else(too_complex)
                    .and_then(|right| Ok(pop()?.plus(right)))?,
                Operation::Minus => pop()?
                    .as_constant()
                    .ok_or_else(too_complex)
                    .and_then(|right| Ok(pop()?.plus(right.wrapping_neg())))?,
                Operation::Deref {
                    size, space: false, ..
                } if size == encoding.address_size => Sum::of(pop()?.memory(false)),
                Operation::EntryValue { expression } if self.at_entry => {
                    match gimli::Expression(expression)
                        .operations(encoding)
                        .collect::<Vec<_>>()[..]
                    {
                        [Ok(Operation::Register { register })] => self.register(register)?,
                        _ => return Err(too_complex()),
                    }
                }
                Operation::EntryValue { .. }
                | Operation::ParameterRef { .. }
                | Operation::ImplicitPointer { .. } => {
                    return fail!("it is optimized out here");
                }
                Operation::TLS => return fail!("it is thread-local, which probes cannot read"),
                Operation::Nop | Operation::Uninitialized => continue,
                _ => return Err(too_complex()),
            };
            stack.push(pushed);
        }
        match (value, stack.pop()) {
            _ if !pieces.is_empty() => Ok(Place::Pieces(pieces)),
            (Some(value), _) => Ok(Place::Value(value)),
            (None, Some(address)) => Ok(Place::Memory(address)),
            (None, None) => fail!("it is optimized out here"),
        }
    }

    fn frame_base(&self) -> Result<Sum> {
        let function = &self.nest.0[0].entry;
        let expression = self
            .expression(function, gimli::DW_AT_frame_base)?
            .ok_or_else(too_complex)?;
        match self.evaluate(function, expression, false)? {
            Place::Value(base) | Place::Memory(base) => Ok(base),
            Place::Pieces(_) => Err(too_complex()),
        }
    }

    /// The canonical frame address.
    fn frame_address(&self) -> Result<Sum> {
        let machine = self.image.machine;
        let vendor = if machine.arch == base::Arch::Arm64 {
            Vendor::AArch64
        } else {
            Vendor::Default
        };
        let mut debug_frame = DebugFrame::from(self.program.info.debug_frame());
        debug_frame.set_address_size(machine.word_size as u8);
        debug_frame.set_vendor(vendor);
        let in_eh_frame = || {
            let elf = self.image.linked_file()?;
            let section = elf.section(".eh_frame")?;
            let data = elf.data(section).ok()?;
            let mut eh_frame = EhFrame::new(&data, byte_order(machine.endian));
            eh_frame.set_address_size(machine.word_size as u8);
            eh_frame.set_vendor(vendor);
            frame_rule(
                &eh_frame,
                &BaseAddresses::default().set_eh_frame(section.address),
                self.address,
            )
        };
        match frame_rule(&debug_frame, &BaseAddresses::default(), self.address).or_else(in_eh_frame)
        {
            Some((register, offset)) => Ok(self.register(register)?.plus(offset)),
            None => fail!("it lies on the stack, and no unwind table says where the frame is"),
        }
    }
}

fn frame_rule<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    address: u64,
) -> Option<(Register, i64)> {
    match *section
        .unwind_info_for_address(
            bases,
            &mut UnwindContext::new(),
            address,
            S::cie_from_offset,
        )
        .ok()?
        .cfa()
    {
        CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
        CfaRule::Expression(_) => None,
    }
}
