//! What a decoder asks of its user, and what it tells.

/// The user of a decoder: it supplies the code, and hears what ran.
///
/// One decoder calls it, in the order of execution. A change of time or context is told before any
/// code is asked for under it, so the listener can know the thread and its maps. It alone decides
/// whether an address is the kernel's, from the last [`Context`] and the maps.
pub trait Listener {
    /// Stands for the state of the address space that holds `address`. Decoded code is kept under
    /// this number, so it has to change whenever an answer of [`Listener::code`] may. It is asked
    /// for every block.
    fn space(&mut self, address: u64) -> u64;

    /// Copies the code at `address` into `buffer`, and gives the number of bytes. It stops before
    /// bytes that it lacks or cannot vouch for, such as those that the kernel patches.
    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize;

    fn ran(&mut self, run: Run);

    /// If not, [`Listener::branched`] need not be called, which makes decoding quicker.
    fn wants_branches(&self) -> bool {
        true
    }

    /// A branch that was taken. It follows the run that ends with it.
    fn branched(&mut self, branch: Branch);

    fn event(&mut self, event: Event);
}

/// Instructions that ran one after the other. There is at least one.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub start: u64,
    /// A bit for each byte from `start` on, which is set where an instruction starts.
    pub starts: u64,
    /// In bytes.
    pub size: u8,
    pub count: u8,
}

impl Run {
    /// Past the last instruction.
    #[inline]
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.size.into())
    }

    pub fn addresses(self) -> impl Iterator<Item = u64> {
        let mut starts = self.starts;
        (0..self.count).map(move |_| {
            let offset = starts.trailing_zeros();
            starts &= starts.wrapping_sub(1);
            self.start.wrapping_add(offset.into())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub kind: BranchKind,
    /// `None` where tracing begins, or resumes after a gap. For an interrupt, the instruction here
    /// has not run.
    pub from: Option<u64>,
    /// `None` where tracing ends.
    pub to: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    Jump,
    ConditionalJump,
    Call,
    Return,
    SystemCall,
    SystemReturn,
    /// An instruction that raises an exception.
    SoftwareInterrupt,
    /// An interrupt or a fault.
    Interrupt,
    InterruptReturn,
    /// Something that is no instruction ended the tracing.
    Asynchronous,
    TransactionAbort,
    VmEntry,
    /// Tracing begins or ends, and no more is known.
    Tracing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// In ticks of the trace's clock. In CoreSight it dates what came before it, and in Intel PT
    /// what comes after.
    Timestamp(u64),
    /// The processor's cycles since the last such event.
    Cycles(u64),
    Context(Context),
    Gap(Gap),
    /// The trace says that the branch at this address was not taken, and in the code it has no
    /// condition. Decoding goes by the trace, but the code is not what ran, and users must be told.
    Contradiction(u64),
    /// A point from which the trace can be decoded, with the next instruction if it gives that.
    Synchronization {
        offset: usize,
        address: Option<u64>,
    },
    /// An address from a packet, in a quick decoding that follows no code.
    Reached(u64),
    Transaction {
        is_active: bool,
    },
    /// The operand of a `ptwrite` instruction. `is_exact` where the trace gave its address.
    Ptwrite {
        payload: u64,
        is_exact: bool,
    },
    Power(Power),
}

/// The state of an Arm processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// 0 is user space.
    pub exception_level: u8,
    pub is_64_bit: bool,
    pub is_secure: bool,
    /// Linux puts the thread's id into one of these two: into the second if it runs at level 2.
    pub context_id: Option<u32>,
    pub vm_id: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// The ratio of the core's clock to the bus's has changed.
    CoreBusRatio(u8),
    /// The payloads are as in the packets.
    Mwait(u64),
    Entry(u64),
    ExecutionStopped {
        is_exact: bool,
    },
    Exit(u64),
}

/// A stretch of the execution that is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub cause: GapCause,
    /// Where the known path ended.
    pub address: Option<u64>,
    /// Of the packet, in the trace.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GapCause {
    /// The listener had no code for the address.
    NoCode,
    /// The listener had only a file's code for an address that the kernel patches. Decoders say
    /// [`GapCause::NoCode`], since only the listener can tell.
    Patched,
    /// The code is not what ran.
    Mismatch,
    /// The trace leaves out a return address, and the call was not seen.
    UnknownReturn,
    /// The trace gives only the number of these instructions.
    Uncounted,
    /// The processor made trace faster than it could be stored.
    Overflow,
    /// These bytes are no packet.
    Damage,
    /// The processor ran 32-bit Arm code.
    Arm32,
}
