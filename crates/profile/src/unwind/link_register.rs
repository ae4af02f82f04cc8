//! Mending the first caller in a chain that the kernel followed, where calls leave their return
//! address in a register.
//!
//! The kernel cannot know whether the interrupted function has saved that register yet. On arm64 it
//! assumes so, and on POWER it records both possibilities. The unwind table knows.

use base::Arch;
use objfile::unwind::{Linkage, ReturnAddress};
use perfdata::CpuMode;
use perfdata::sample::marker;

use super::code::{CodeAddress, CodeInspector, Instruction, Interrupted, Locate};

/// Puts `link` after the first user address of `chain`, if it is the return address of a function
/// that has no frame record: a leaf, or any function in its prologue or epilogue.
pub(crate) fn add_arm64_caller<'o>(
    chain: &mut Vec<u64>,
    link: u64,
    inspector: &mut CodeInspector,
    locate: impl Locate<'o>,
) {
    let link = link & Arch::Arm64.traits().user_address_mask;
    let Some(user) = chain.iter().position(|&word| word == marker::USER) else {
        return;
    };
    let Some(pc) = chain.get(user + 1).and_then(|&pc| locate(pc)) else {
        return;
    };
    let Some(caller) = locate(link) else {
        return;
    };

    let callee = inspector.interrupted(pc, Arch::Arm64);
    let is_unsaved = callee
        .linkage
        .is_some_and(|linkage| linkage.return_address == ReturnAddress::LinkRegister);
    // Any call that the function had made since would have changed the register.
    let called_it = match inspector.return_site(caller).before {
        Instruction::DirectCall { target } => {
            let start = callee.function.as_ref().map(|function| function.start);
            caller.object.id() == pc.object.id() && start == Some(target)
        }
        _ => false,
    };

    let is_missing = if lies_in(caller, pc, &callee) {
        // It is left over from a call that has returned, unless the function called itself.
        is_unsaved && called_it
    } else {
        let is_in_chain = chain.get(user + 2) == Some(&link);
        (is_unsaved || called_it) && !is_in_chain
    };
    if is_missing {
        chain.insert(user + 2, link);
    }
}

/// The two guesses that follow each interrupted address in a chain from POWER.
enum Guess {
    LinkRegister,
    /// The slot for a return address in the frame above the current one. It is this function's if
    /// that has a frame, and else its caller's.
    SavedSlot,
}

/// Removes the wrong guesses. Each context marker starts a part that has them: the kernel's, the
/// user's, and one more for each interrupt or signal.
pub(crate) fn drop_stale_power_frames<'o>(
    chain: &mut Vec<u64>,
    inspector: &mut CodeInspector,
    locate: impl Fn(CpuMode, u64) -> Option<CodeAddress<'o>>,
) {
    for start in (0..chain.len()).rev() {
        let mode = match chain[start] {
            marker::KERNEL => CpuMode::Kernel,
            marker::USER => CpuMode::User,
            _ => continue,
        };
        let part = chain[start + 1..]
            .split(|&word| word == marker::KERNEL || word == marker::USER)
            .next();
        let Some(&[pc, link, ref rest @ ..]) = part else {
            continue;
        };
        let slot = rest.first().copied();
        match wrong_guess(pc, link, slot, inspector, |address| locate(mode, address)) {
            Some(Guess::LinkRegister) => _ = chain.remove(start + 2),
            Some(Guess::SavedSlot) if slot.is_some() => _ = chain.remove(start + 3),
            _ => {}
        }
    }
}

fn wrong_guess<'o>(
    pc: u64,
    link: u64,
    slot: Option<u64>,
    inspector: &mut CodeInspector,
    locate: impl Locate<'o>,
) -> Option<Guess> {
    // In its own part, the kernel puts 0 in place of a guess that it knows to be wrong.
    if link == 0 || link == pc {
        return Some(Guess::LinkRegister);
    }

    let mut linkage = None;
    let mut is_link_stale = false;
    if let Some(pc) = locate(pc) {
        let callee = inspector.interrupted(pc, Arch::Ppc64);
        linkage = callee.linkage;
        is_link_stale = locate(link).is_some_and(|link| lies_in(link, pc, &callee));
    }

    let Some(Linkage {
        return_address,
        has_frame,
    }) = linkage
    else {
        let is_slot_sound = slot.is_none_or(|slot| inspector.may_be_return_address(locate(slot)));
        return if is_link_stale || slot == Some(link) {
            Some(Guess::LinkRegister)
        } else if is_slot_sound {
            None
        } else {
            Some(Guess::SavedSlot)
        };
    };

    let is_link_wrong = match return_address {
        ReturnAddress::LinkRegister => false,
        ReturnAddress::OtherRegister => is_link_stale,
        ReturnAddress::Stack => is_link_stale || has_frame,
    };
    if is_link_wrong {
        Some(Guess::LinkRegister)
    } else if has_frame {
        Some(Guess::SavedSlot)
    } else {
        None
    }
}

/// Whether a return address lies in the function that was interrupted at `pc`. One at the very
/// start belongs to the function before.
fn lies_in(address: CodeAddress, pc: CodeAddress, interrupted: &Interrupted) -> bool {
    let Some(function) = &interrupted.function else {
        return false;
    };
    address.object.id() == pc.object.id()
        && function.start < address.position
        && address.position <= function.end
}
