//! What a rule says about a function's return address, for those who have no copy of the stack.

use base::Arch;

use super::registers::Abi;
use super::rule::{Cfa, Rule, Saved};

/// Where a function's return address is, at one of its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    LinkRegister,
    OtherRegister,
    Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Linkage {
    pub return_address: ReturnAddress,
    /// The function has moved the stack pointer.
    pub has_frame: bool,
}

impl Rule {
    /// `None` for a frame that no call made.
    pub fn linkage(&self, arch: Arch) -> Option<Linkage> {
        if self.is_signal_return() {
            return None;
        }
        let abi = Abi::of(arch);
        let return_address = match self.return_address {
            Saved::Nowhere => return None,
            Saved::In(register) if Some(register) == abi.link => ReturnAddress::LinkRegister,
            Saved::In(_) => ReturnAddress::OtherRegister,
            _ => ReturnAddress::Stack,
        };
        let at_entry = Cfa::Register(abi.stack_pointer, abi.cfa_above_stack_pointer as i64);
        Some(Linkage {
            return_address,
            has_frame: self.cfa != at_entry,
        })
    }
}
