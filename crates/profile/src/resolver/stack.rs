//! A sample's stack, joined from the kernel's chain and whichever source has the user part.

use base::RuntimeAddress;
use objfile::unwind::Caller;
use perfdata::sample::marker;
use perfdata::{BranchSampleType, CpuMode, Sample, SampleType, Words};

use super::{Resolver, Scope};
use crate::catalog::FrameId;
use crate::describe::Role;
use crate::unwind::ChainEnd;

/// The usual value of `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: usize = 127;

/// Where the user part of a stack comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UserPart {
    /// The kernel followed frame pointers.
    Chain,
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
            self.user_end.push(answer.frame(), answer.is_mapped());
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

    /// Gives each address of the stack with its innermost frame, from the leaf outward, at most
    /// `limit` of them.
    #[inline]
    pub fn stack(&mut self, sample: &Sample, limit: usize, each: impl FnMut(u64, FrameId)) {
        let mut output = Output {
            each,
            room: limit,
            user_end: ChainEnd::EMPTY,
        };
        let user_part = self.user_part(sample);
        self.push_chain(sample.callchain, user_part, &mut output);
        match user_part {
            UserPart::StackCopy => self.push_unwound(sample, &mut output),
            UserPart::Branches => self.push_branches(sample, &mut output),
            UserPart::Chain => {
                if let Some(chain) = self.deferred_chain {
                    self.push_deferred(chain, &mut output);
                }
                // The end of a stack that was cut here says nothing about the chain's.
                if output.room > 0 {
                    let is_at_limit = self.is_at_kernel_limit(sample);
                    self.cache.chain_ends.count(output.user_end, is_at_limit);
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
        } else if records_calls && !sample.branches.is_empty() && self.deferred_chain.is_none() {
            UserPart::Branches
        } else {
            UserPart::Chain
        }
    }

    #[inline]
    fn push_chain(
        &mut self,
        chain: Words,
        user_part: UserPart,
        output: &mut Output<impl FnMut(u64, FrameId)>,
    ) {
        let mut scope = None;
        let mut role = Role::Interrupted;
        for word in chain.iter() {
            if word < marker::LOWEST {
                let scope = scope.get_or_insert_with(|| self.scope(CpuMode::User));
                output.push(self, scope, word, role);
                role = Role::Return;
                continue;
            }
            let mode = match word {
                marker::KERNEL => CpuMode::Kernel,
                marker::USER if user_part == UserPart::Chain => CpuMode::User,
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
        let timeline = self.timeline;
        let moment = self.moment;
        let locate = |address: RuntimeAddress| {
            let located = timeline.find(scope.view, address, moment, scope.sees_old_program);
            located.mapped()
        };
        let cache = &mut *self.cache;
        cache.callers.clear();
        cache
            .unwinder
            .unwind(sample, requested, locate, &mut cache.callers);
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
