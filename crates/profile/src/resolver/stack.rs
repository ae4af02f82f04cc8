//! A sample's stack, joined from the kernel's chain and whichever source has the user part.

use base::Arch;
use objfile::unwind::Caller;
use perfdata::sample::marker;
use perfdata::{BranchSampleType, CpuMode, Sample, SampleType, Words};

use super::{Resolver, Scope};
use crate::catalog::FrameId;
use crate::describe::Role;
use crate::unwind::{ChainEnd, Ending, NO_STACK, add_arm64_caller, drop_stale_power_frames};

/// The usual value of `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: usize = 127;
/// The bit of arm64's link register in a sample's mask.
const ARM64_LINK_REGISTER: u32 = 30;
/// The `abi` of the registers of a 64-bit thread.
const ABI_64_BIT: u64 = 2;

/// Where the user part of a stack comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UserPart {
    /// The kernel followed frame pointers.
    Chain,
    /// The chain too, but the recorder unwound it.
    UnwoundChain,
    /// A copy of the stack, which is unwound here.
    StackCopy,
    /// The processor's own stack of calls (LBR).
    Branches,
}

/// A stack on its way to the caller of [`Resolver::stack`].
struct Output<F> {
    each: F,
    /// How many more addresses are wanted.
    room: usize,
    user_end: ChainEnd,
}

impl<F: FnMut(u64, FrameId)> Output<F> {
    #[inline(always)]
    fn push(&mut self, resolver: &mut Resolver, scope: &Scope, address: u64, role: Role) {
        if self.room == 0 {
            return;
        }
        self.room -= 1;
        let answer = resolver.lookup(scope, address, role);
        if scope.mode == CpuMode::User {
            self.user_end.push(answer.as_link());
        }
        (self.each)(address, answer.frame());
    }
}

impl Resolver<'_> {
    /// What [`Resolver::stack`] needs among a request's fields.
    pub const STACK_FIELDS: SampleType = SampleType::CALLCHAIN
        .union(SampleType::BRANCH_STACK)
        .union(SampleType::REGS_USER)
        .union(SampleType::STACK_USER);

    /// Gives each address of the stack with its innermost frame, from the sampled instruction
    /// outward, at most `limit` of them.
    #[inline]
    pub fn stack(&mut self, sample: &Sample, limit: usize, each: impl FnMut(u64, FrameId)) {
        if limit > 0 && self.may_have_skidded(sample) {
            self.stack_without_skid(sample, limit, each);
        } else {
            self.recorded_stack(sample, limit, each);
        }
    }

    /// The same as of the interrupt. For a precise event that is later than the sampled
    /// instruction, so this stack may start in another function.
    #[inline]
    pub fn recorded_stack(
        &mut self,
        sample: &Sample,
        limit: usize,
        each: impl FnMut(u64, FrameId),
    ) {
        let mut output = Output {
            each,
            room: limit,
            user_end: ChainEnd::EMPTY,
        };
        let user_part = self.user_part(sample);
        if matches!(self.cache.arch, Some(Arch::Arm64 | Arch::Ppc64)) {
            let chain = self.mended_chain(sample, user_part);
            self.push_chain(chain.iter().copied(), user_part, &mut output);
            self.cache.mended_chain = chain;
        } else {
            self.push_chain(sample.callchain.iter(), user_part, &mut output);
        }

        match user_part {
            UserPart::StackCopy => self.push_unwound(sample, &mut output),
            UserPart::Branches => self.push_branches(sample, &mut output),
            UserPart::UnwoundChain => self.count_unwound_end(sample.callchain),
            UserPart::Chain => {
                if let Some(chain) = self.deferred_chain {
                    self.push_deferred(chain, &mut output);
                }
                // The end of a stack that was cut here says nothing about the chain's.
                if output.room > 0 {
                    self.count_chain_end(sample, output.user_end);
                }
            }
        }
    }

    /// The user addresses that the sample's copy of the stack leads to, from the interrupted one
    /// outward.
    pub(crate) fn unwound(&mut self, sample: &Sample) -> &[Caller] {
        self.cache.callers.clear();
        if !self.mode.is_guest() {
            self.unwind(sample, &self.scope(CpuMode::User));
        }
        &self.cache.callers
    }

    #[inline]
    fn user_part(&self, sample: &Sample) -> UserPart {
        let attr = self.attr();
        let has_copy = attr
            .sample_type
            .contains(SampleType::REGS_USER | SampleType::STACK_USER);
        let records_calls = attr
            .branch_sample_type
            .contains(BranchSampleType::CALL_STACK);
        if has_copy && !self.mode.is_guest() {
            UserPart::StackCopy
        } else if attr.has_unwound_chains() {
            UserPart::UnwoundChain
        } else if records_calls && !sample.branches.is_empty() && self.deferred_chain.is_none() {
            UserPart::Branches
        } else {
            UserPart::Chain
        }
    }

    /// The sample's chain, with the right first caller. The list is the cache's, and goes back.
    #[inline(never)]
    fn mended_chain(&mut self, sample: &Sample, user_part: UserPart) -> Vec<u64> {
        let mut chain = std::mem::take(&mut self.cache.mended_chain);
        chain.clear();
        chain.extend(sample.callchain.iter());
        let in_user = self.locator(self.scope(CpuMode::User));

        if self.cache.arch == Some(Arch::Ppc64) {
            // The recorder's own unwinding has no guesses in it.
            let user_start = chain.iter().position(|&word| word == marker::USER);
            let unwound = match user_start {
                Some(start) if user_part == UserPart::UnwoundChain => chain.split_off(start),
                _ => Vec::new(),
            };
            let in_kernel = self.locator(self.scope(CpuMode::Kernel));
            drop_stale_power_frames(&mut chain, &mut self.cache.inspector, |mode, address| {
                match mode {
                    CpuMode::Kernel => in_kernel(address),
                    _ => in_user(address),
                }
            });
            chain.extend(unwound);
        } else if user_part == UserPart::Chain
            && sample.user_registers.abi == ABI_64_BIT
            && let Some(link) = sample.user_registers.get(ARM64_LINK_REGISTER)
        {
            add_arm64_caller(&mut chain, link, &mut self.cache.inspector, in_user);
        }
        chain
    }

    #[inline]
    fn push_chain(
        &mut self,
        chain: impl Iterator<Item = u64>,
        user_part: UserPart,
        output: &mut Output<impl FnMut(u64, FrameId)>,
    ) {
        let mut scope = None;
        let mut role = Role::Interrupted;
        for word in chain {
            if word < marker::LOWEST {
                let scope = scope.get_or_insert_with(|| self.scope(CpuMode::User));
                output.push(self, scope, word, role);
                role = Role::Return;
                continue;
            }
            let mode = match word {
                marker::KERNEL => CpuMode::Kernel,
                marker::USER if matches!(user_part, UserPart::Chain | UserPart::UnwoundChain) => {
                    CpuMode::User
                }
                marker::HYPERVISOR => CpuMode::Hypervisor,
                marker::GUEST_KERNEL | marker::GUEST => CpuMode::GuestKernel,
                marker::GUEST_USER => CpuMode::GuestUser,
                // The user part comes from elsewhere, or a frame pointer has led into data.
                _ => break,
            };
            scope = Some(self.scope(mode));
            role = Role::Interrupted;
        }
    }

    fn push_deferred(&mut self, chain: Words, output: &mut Output<impl FnMut(u64, FrameId)>) {
        let scope = self.scope(CpuMode::User);
        let mut role = Role::Interrupted;
        for address in chain.iter().filter(|&word| word < marker::LOWEST) {
            output.push(self, &scope, address, role);
            role = Role::Return;
        }
    }

    fn push_branches(&mut self, sample: &Sample, output: &mut Output<impl FnMut(u64, FrameId)>) {
        let scope = self.scope(CpuMode::User);
        if let Some(innermost) = sample.branches.iter().next() {
            output.push(self, &scope, innermost.to, Role::Interrupted);
        }
        for call in sample.branches.iter() {
            output.push(self, &scope, call.from, Role::Interrupted);
        }
    }

    fn push_unwound(&mut self, sample: &Sample, output: &mut Output<impl FnMut(u64, FrameId)>) {
        let scope = self.scope(CpuMode::User);
        self.unwind(sample, &scope);
        let callers = std::mem::take(&mut self.cache.callers);
        for caller in &callers {
            // As perf does, a caller is given by an address inside its call.
            let address = caller.address.0.wrapping_sub(u64::from(!caller.exact));
            output.push(self, &scope, address, Role::Interrupted);
        }
        self.cache.callers = callers;
    }

    /// Fills the cache's `callers`.
    #[inline(never)]
    fn unwind(&mut self, sample: &Sample, scope: &Scope) {
        let requested = self.attr().sample_stack_user as usize;
        let locate = self.locator(*scope);
        let cache = &mut *self.cache;
        cache.callers.clear();
        cache
            .unwinder
            .unwind(sample, requested, locate, &mut cache.callers);
    }

    /// The recorder has judged the chain already, and marked it if it is cut.
    fn count_unwound_end(&mut self, chain: Words) {
        if chain.iter().next_back() == Some(NO_STACK) {
            return;
        }
        let mut inward = chain.iter().rev();
        let copy_size = self.attr().sample_stack_user as usize;
        if let Some(ending) = inward.next().and_then(Ending::of_mark) {
            let outermost = inward.next().unwrap_or(0);
            let culprit = self.code_at(&self.scope(CpuMode::User), outermost);
            let culprit = culprit.map(|code| code.object);
            self.cache
                .unwinder
                .endings
                .count_unwound(ending, culprit, copy_size);
        } else if chain.iter().any(|word| word == marker::USER) {
            self.cache
                .unwinder
                .endings
                .count_unwound(Ending::Whole, None, copy_size);
        }
    }

    #[inline]
    fn count_chain_end(&mut self, sample: &Sample, end: ChainEnd) {
        // Folded stacks end where their maker chose.
        if self.session.is_folded {
            return;
        }
        if !self.is_at_kernel_limit(sample) {
            return self.cache.chain_ends.count(end, false);
        }
        match self.end_before_loop(sample) {
            Some(end) => self.cache.chain_ends.count(end, false),
            None => self.cache.chain_ends.count(end, true),
        }
    }

    /// In code without frame pointers the register holds data, and a list that leads in a circle
    /// fills the chain just as deep recursion does. Such a chain ends in what are no return
    /// addresses; this gives its end without them.
    #[inline(never)]
    fn end_before_loop(&mut self, sample: &Sample) -> Option<ChainEnd> {
        let chain = self.deferred_chain.unwrap_or(sample.callchain);
        let scope = self.scope(CpuMode::User);
        if self.may_be_return_address(&scope, chain.get(chain.len().checked_sub(1)?)?) {
            return None;
        }

        let mut addresses: Vec<u64> = chain.iter().collect();
        if let Some(user) = addresses.iter().position(|&word| word == marker::USER) {
            addresses.drain(..=user);
        }
        while let [_, .., last] = addresses[..]
            && !self.may_be_return_address(&scope, last)
        {
            addresses.pop();
        }

        let mut end = ChainEnd::EMPTY;
        let mut role = Role::Interrupted;
        for address in addresses {
            let answer = self.lookup(&scope, address, role);
            end.push(answer.as_link());
            role = Role::Return;
        }
        Some(end)
    }

    fn may_be_return_address(&mut self, scope: &Scope, address: u64) -> bool {
        let code = self.code_at(scope, address);
        self.cache.inspector.may_be_return_address(code)
    }

    /// Whether the chain is as long as the kernel makes them.
    #[inline]
    fn is_at_kernel_limit(&self, sample: &Sample) -> bool {
        let limit = match self.attr().sample_max_stack {
            0 => DEFAULT_MAX_STACK,
            limit => limit.into(),
        };
        let deferred = self.deferred_chain.map_or(0, |chain| chain.len());
        sample.callchain.len().max(deferred) >= limit
    }
}
