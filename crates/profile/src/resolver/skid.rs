//! The stack of a precise sample.
//!
//! PEBS and IBS note the instruction when the event occurs, but the call chain is taken when the
//! interrupt arrives, hundreds of cycles later. By then the function may have called others, or
//! returned. Putting the instruction on top of that chain would show a call that never happened.

use perfdata::{AttrFlags, CpuMode, Sample};

use super::Resolver;
use super::skid_cache::{Entry, FunctionKey};
use crate::catalog::FrameId;
use crate::describe::Role;
use crate::unwind::CodeAddress;

/// How many frames of the chain are searched for a call of a function that had returned.
const CALLERS_SEARCHED: usize = 4;

impl Resolver<'_> {
    /// Whether the sample's address can be older than its chain.
    #[inline]
    pub(super) fn may_have_skidded(&self, sample: &Sample) -> bool {
        let attr = self.attr();
        if !sample.exact_ip && attr.precise_ip == 0 {
            return false;
        }
        // A chain that leaves out the sample's side on purpose is not expected to start there.
        let lacks_kernel = attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL);
        if sample.mode.is_kernel() && lacks_kernel {
            return false;
        }
        !sample.mode.is_guest()
    }

    /// As [`Resolver::stack`], for a sample that [`Resolver::may_have_skidded`].
    pub(super) fn stack_without_skid(
        &mut self,
        sample: &Sample,
        limit: usize,
        mut each: impl FnMut(u64, FrameId),
    ) {
        let mut chain = std::mem::take(&mut self.cache.skid.chain);
        chain.clear();
        self.recorded_stack(sample, usize::MAX, |address, frame| {
            chain.push(Entry { address, frame });
        });
        if chain
            .first()
            .is_some_and(|first| first.address != sample.ip)
        {
            self.rewind(sample, &mut chain);
        }
        for entry in chain.iter().take(limit) {
            each(entry.address, entry.frame);
        }
        self.cache.skid.chain = chain;
    }

    /// Turns the chain back to the moment of the sampled instruction.
    fn rewind(&mut self, sample: &Sample, chain: &mut Vec<Entry>) {
        let session = self.session;
        let leaf = self.entry(sample.mode, sample.ip, Role::Interrupted);
        let skid = &mut self.cache.skid;
        let function = skid.function_of(session, leaf.frame);

        // The function is still running, and what lies above it was called since.
        let own = chain
            .iter()
            .position(|entry| skid.function_of(session, entry.frame) == function);
        if let Some(own) = own {
            chain.drain(..own);
            chain[0] = leaf;
            return;
        }

        // It has returned. User code was not called by the kernel that has been entered since.
        if !sample.mode.is_kernel() {
            let kernel_part = chain
                .iter()
                .take_while(|entry| skid.function_of(session, entry.frame).mode.is_kernel());
            let depth = kernel_part.count();
            chain.drain(..depth);
        }
        for index in 0..chain.len().min(CALLERS_SEARCHED) {
            if let Some(call) = self.call_of(function, chain[index]) {
                chain.splice(..=index, [leaf, call]);
                return;
            }
        }
        self.rewind_to_unknown_caller(leaf, function, chain);
    }

    /// The function that now runs is as likely to be a sibling as the caller, so it is left out.
    /// User code cannot be a sibling of the kernel's.
    fn rewind_to_unknown_caller(
        &mut self,
        leaf: Entry,
        function: FunctionKey,
        chain: &mut Vec<Entry>,
    ) {
        let skid = &mut self.cache.skid;
        if let Some(first) = chain.first()
            && skid.function_of(self.session, first.frame).mode == function.mode
        {
            chain.remove(0);
        }
        let frame = match function.object {
            Some(object) => skid.unknown_caller(self.session, object, function.mode),
            None => self.frame(function.mode, 0),
        };
        chain.splice(..0, [leaf, Entry { address: 0, frame }]);
    }

    /// The place at which the function of `entry` calls `callee` directly, if it does.
    fn call_of(&mut self, callee: FunctionKey, entry: Entry) -> Option<Entry> {
        let caller = self.cache.skid.function_of(self.session, entry.frame);
        if caller.object != callee.object {
            return None;
        }
        let inside = self.code_at(&self.scope(caller.mode), entry.address)?;
        let start = CodeAddress {
            position: caller.start?,
            ..inside
        };
        let after_call = self.cache.inspector.find_call(start, callee.start?)?;
        let distance = after_call.0.wrapping_sub(inside.position.0);
        Some(self.entry(
            caller.mode,
            entry.address.wrapping_add(distance),
            Role::Return,
        ))
    }

    fn entry(&mut self, mode: CpuMode, address: u64, role: Role) -> Entry {
        let frame = self.lookup(&self.scope(mode), address, role).frame();
        Entry { address, frame }
    }
}
