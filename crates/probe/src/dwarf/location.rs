//! From DWARF's location expressions to places that the kernel can fetch.

use base::Arch;
use gimli::{
    AttributeValue, BaseAddresses, CfaRule, DebugFrame, EhFrame, Endianity, Operation,
    RawLocListEntry, Reader, Register, UnwindContext, UnwindSection, Vendor,
};
use objfile::dwarf::{Slice, byte_order};

use super::{Entry, Program, ScopeChain};
use crate::error::{FetchError, Result};
use crate::image::Image;
use crate::registers::Registers;
use crate::value::{Piece, Place, Sum};

type Expression<'a> = gimli::Expression<Slice<'a>>;

/// gcc starts the locations of parameters after the call of the function tracer, which changes
/// none of them.
const TRACER_CALL_SIZE: u64 = 32;

/// One address in the code, from which variables are seen.
pub(crate) struct Viewpoint<'a> {
    pub image: &'a Image,
    pub program: &'a Program<'a>,
    pub scopes: ScopeChain<'a>,
    pub address: u64,
    /// No instruction of the function has changed a parameter yet.
    pub at_entry: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evaluating {
    Variable,
    /// Its expression may not refer to itself.
    FrameBase,
}

/// DWARF's stack machine, part of the way through an expression.
#[derive(Default)]
struct Evaluation {
    stack: Vec<Sum>,
    /// The value itself, where the expression does not give its address.
    value: Option<Sum>,
    pieces: Vec<Piece>,
}

impl Evaluation {
    fn pop(&mut self) -> Result<Sum> {
        Ok(self.stack.pop().ok_or(FetchError::Computed)?)
    }

    fn pop_constant(&mut self) -> Result<i64> {
        Ok(self.pop()?.as_constant().ok_or(FetchError::Computed)?)
    }

    fn take_place(&mut self) -> Option<Place> {
        let address = self.stack.pop();
        match self.value.take() {
            Some(value) => Some(Place::Value(value)),
            None => address.map(Place::Memory),
        }
    }

    fn end_piece(&mut self, size: u64) {
        let place = self.take_place();
        self.pieces.push(Piece { size, place });
    }

    fn finish(mut self) -> Result<Place> {
        if !self.pieces.is_empty() {
            return Ok(Place::Pieces(self.pieces));
        }
        Ok(self.take_place().ok_or(FetchError::OptimizedOut)?)
    }
}

impl<'a> Viewpoint<'a> {
    pub(super) fn place_of(&self, variable: &Entry<'a>) -> Result<Place> {
        if let Some(owner) = variable.owner_of(gimli::DW_AT_const_value)
            && let Some(value) = owner.value(gimli::DW_AT_const_value)
        {
            let unsigned = value.udata_value().map(|value| value as i64);
            let constant = unsigned.or(value.sdata_value());
            let constant = constant.ok_or(FetchError::Computed)?;
            return Ok(Place::Value(Sum::constant(constant)));
        }
        let owner = variable.owner_of(gimli::DW_AT_location);
        let owner = owner.ok_or(FetchError::OptimizedOut)?;
        match self.expression(&owner, gimli::DW_AT_location)? {
            Some(expression) => self.evaluate(&owner, expression, Evaluating::Variable),
            None => Err(FetchError::OptimizedOut.into()),
        }
    }

    /// The expression that holds at the probe.
    fn expression(&self, owner: &Entry<'a>, name: gimli::DwAt) -> Result<Option<Expression<'a>>> {
        let list = match owner.value(name) {
            Some(AttributeValue::Exprloc(expression)) => return Ok(Some(expression)),
            Some(value) => owner.unit.gimli().attr_locations(value)?,
            None => None,
        };
        let Some(mut list) = list else {
            return Ok(None);
        };

        let mut after_tracer = None;
        while let Some(raw) = list.next_raw()? {
            let Some(found) = list.convert_raw(widen_if_empty(raw))? else {
                continue;
            };
            if (found.range.begin..found.range.end).contains(&self.address) {
                return Ok(Some(found.data));
            }
            if self.at_entry && found.range.begin.wrapping_sub(self.address) <= TRACER_CALL_SIZE {
                after_tracer.get_or_insert(found.data);
            }
        }
        Ok(
            after_tracer
                .filter(|expression| self.is_kernel_parameter_as_passed(owner, *expression)),
        )
    }

    fn is_kernel_parameter_as_passed(&self, owner: &Entry<'a>, expression: Expression<'a>) -> bool {
        if owner.tag() != gimli::DW_TAG_formal_parameter || self.image.is_user() {
            return false;
        }
        let Ok(place) = self.evaluate(owner, expression, Evaluating::Variable) else {
            return false;
        };
        let registers = Registers::of(self.image.machine.arch).parameters();
        registers.iter().any(|name| place == Place::register(name))
    }

    fn register(&self, register: Register) -> Result<Sum> {
        let name = Registers::of(self.image.machine.arch).by_number(register.0);
        Ok(Sum::of(name.ok_or(FetchError::VectorRegister)?))
    }

    fn evaluate(
        &self,
        owner: &Entry<'a>,
        expression: Expression<'a>,
        evaluating: Evaluating,
    ) -> Result<Place> {
        let mut state = Evaluation::default();
        for operation in expression.operations(owner.unit.inner.encoding()) {
            match operation? {
                Operation::Register { register } => state.value = Some(self.register(register)?),
                Operation::StackValue => state.value = Some(state.pop()?),
                Operation::ImplicitValue { data } if data.len() <= 8 => {
                    state.value = Some(Sum::constant(integer_in(data)));
                }
                Operation::Piece {
                    size_in_bits,
                    bit_offset: None,
                } => state.end_piece(size_in_bits / 8),
                Operation::FrameOffset { offset } if evaluating == Evaluating::Variable => {
                    state.stack.push(self.frame_base()?.plus(offset));
                }
                Operation::Nop | Operation::Uninitialized => {}
                operation => {
                    let result = self.compute(owner, operation, &mut state)?;
                    state.stack.push(result);
                }
            }
        }
        state.finish()
    }

    /// What an operation pushes onto the stack.
    fn compute(
        &self,
        owner: &Entry<'a>,
        operation: Operation<Slice<'a>>,
        state: &mut Evaluation,
    ) -> Result<Sum> {
        let encoding = owner.unit.inner.encoding();
        match operation {
            Operation::RegisterOffset {
                register, offset, ..
            } => Ok(self.register(register)?.plus(offset)),
            Operation::CallFrameCFA => self.canonical_frame_address(),
            Operation::Address { address } => self.image.static_address(address, self.address),
            Operation::AddressIndex { index } => {
                let address = owner.unit.gimli().address(index)?;
                self.image.static_address(address, self.address)
            }
            Operation::UnsignedConstant { value } => Ok(Sum::constant(value as i64)),
            Operation::SignedConstant { value } => Ok(Sum::constant(value)),
            Operation::PlusConstant { value } => Ok(state.pop()?.plus(value as i64)),
            Operation::Plus => {
                let right = state.pop_constant()?;
                Ok(state.pop()?.plus(right))
            }
            Operation::Minus => {
                let right = state.pop_constant()?;
                Ok(state.pop()?.plus(right.wrapping_neg()))
            }
            Operation::Deref {
                size, space: false, ..
            } if size == encoding.address_size => Ok(Sum::of(state.pop()?.memory(false))),
            Operation::EntryValue { expression } if self.at_entry => {
                let inner: Vec<_> = gimli::Expression(expression).operations(encoding).collect();
                match inner[..] {
                    [Ok(Operation::Register { register })] => self.register(register),
                    _ => Err(FetchError::Computed.into()),
                }
            }
            Operation::EntryValue { .. }
            | Operation::ParameterRef { .. }
            | Operation::ImplicitPointer { .. } => Err(FetchError::OptimizedOut.into()),
            Operation::TLS => Err(FetchError::ThreadLocal.into()),
            _ => Err(FetchError::Computed.into()),
        }
    }

    fn frame_base(&self) -> Result<Sum> {
        let function = &self.scopes.outermost().entry;
        let expression = self.expression(function, gimli::DW_AT_frame_base)?;
        let expression = expression.ok_or(FetchError::Computed)?;
        match self.evaluate(function, expression, Evaluating::FrameBase)? {
            Place::Value(base) | Place::Memory(base) => Ok(base),
            Place::Pieces(_) => Err(FetchError::Computed.into()),
        }
    }

    fn canonical_frame_address(&self) -> Result<Sum> {
        let rule = self.debug_frame_rule().or_else(|| self.eh_frame_rule());
        let rule = rule.ok_or(FetchError::NoFrameAddress)?;
        Ok(self.register(rule.register)?.plus(rule.offset))
    }

    fn vendor(&self) -> Vendor {
        match self.image.machine.arch {
            Arch::Arm64 => Vendor::AArch64,
            _ => Vendor::Default,
        }
    }

    fn debug_frame_rule(&self) -> Option<FrameRule> {
        let mut table = DebugFrame::from(self.program.info.debug_frame());
        table.set_address_size(self.image.machine.word_size as u8);
        table.set_vendor(self.vendor());
        FrameRule::find(&table, &BaseAddresses::default(), self.address)
    }

    fn eh_frame_rule(&self) -> Option<FrameRule> {
        let elf = self.image.linked_file()?;
        let section = elf.section(".eh_frame")?;
        let data = elf.data(section).ok()?;
        let mut table = EhFrame::new(&data, byte_order(self.image.machine.endian));
        table.set_address_size(self.image.machine.word_size as u8);
        table.set_vendor(self.vendor());
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        FrameRule::find(&table, &bases, self.address)
    }
}

/// An empty range holds between two statements that begin at one address, so it holds at that
/// address.
fn widen_if_empty(mut entry: RawLocListEntry<Slice<'_>>) -> RawLocListEntry<Slice<'_>> {
    match &mut entry {
        RawLocListEntry::OffsetPair { begin, end, .. }
        | RawLocListEntry::AddressOrOffsetPair { begin, end, .. }
        | RawLocListEntry::StartEnd { begin, end, .. } => {
            *end = (*end).max(begin.saturating_add(1));
        }
        RawLocListEntry::StartLength { length, .. } => *length = (*length).max(1),
        _ => {}
    }
    entry
}

/// For at most 8 bytes.
fn integer_in(data: Slice) -> i64 {
    let mut bytes = data.slice().to_vec();
    if data.endian().is_little_endian() {
        bytes.reverse();
    }
    bytes
        .iter()
        .fold(0, |value, byte| value << 8 | i64::from(*byte))
}

/// How the canonical frame address follows from a register.
struct FrameRule {
    register: Register,
    offset: i64,
}

impl FrameRule {
    fn find<'a, S: UnwindSection<Slice<'a>>>(
        table: &S,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<FrameRule> {
        let mut context = UnwindContext::new();
        let row = table.unwind_info_for_address(bases, &mut context, address, S::cie_from_offset);
        match *row.ok()?.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some(FrameRule { register, offset }),
            CfaRule::Expression(_) => None,
        }
    }
}
