//! Kernel code that no file holds.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use base::{BuildId, Endian, LinkAddress};
use bstr::BString;

use super::machine::Kernel;
use crate::gate::{Log, Offer, Proof};
use crate::object::Contents;
use crate::{Code, Confidence, Fault, Function, Need, Object, Position, Refusal, Source, Trail};

/// A BPF program or a trampoline: one function, which its record names.
pub(super) struct Generated {
    kernel: Arc<Kernel>,
    name: BString,
    range: Range<u64>,
    log: Log,
}

impl Generated {
    pub fn new(kernel: Arc<Kernel>, name: BString, range: Range<u64>) -> Generated {
        let generated = Generated {
            kernel,
            name,
            range,
            log: Log::default(),
        };
        generated.admit(Need::Names, Ok(()));
        generated
    }

    fn admit<T>(&self, need: Need, found: Result<T, Refusal>) -> Option<T> {
        let offer = found.map(|value| Offer {
            value,
            proof: Proof::Other(Confidence::Verified, "the kernel reported it".into()),
        });
        self.kernel
            .gate(&self.log, need)
            .admit(Source::Record, &PathBuf::new(), offer)
    }

    fn function(&self) -> Function<'_> {
        Function {
            start: Position(self.range.start),
            size: self.range.end - self.range.start,
            name: &self.name,
        }
    }
}

impl Contents for Generated {
    fn build_id(&self) -> Option<BuildId> {
        None
    }

    fn function_at(&self, position: Position, _: u64) -> Option<Function<'_>> {
        self.range.contains(&position.0).then(|| self.function())
    }

    fn functions(&self) -> Vec<Function<'_>> {
        vec![self.function()]
    }

    fn link_address(&self, _: Position) -> Option<LinkAddress> {
        None
    }

    /// kcore is no use here: nothing shows whether the same program still lies at this address.
    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let context = &self.kernel.context;
        let mut kept = context
            .embedded
            .kernel_code
            .iter()
            .chain(&context.recorded.kernel_code);
        let kept =
            kept.find(|code| code.start == self.range.start && self.name.starts_with(&code.name));
        let offset =
            |Position(address)| usize::try_from(address.checked_sub(self.range.start)?).ok();
        let bytes = kept.and_then(|code| {
            code.bytes
                .get(offset(range.start)?..offset(range.end)?.min(code.bytes.len()))
        });
        let lacking = || {
            Refusal::new(
                Fault::Lacking,
                "it does not hold this program's instructions",
            )
        };
        let arch = self.kernel.arch();
        Some(Code {
            bytes: self
                .admit(Need::Code, bytes.ok_or_else(lacking))?
                .to_vec()
                .into(),
            address: LinkAddress(range.start.0),
            arch,
            endian: arch.map_or(Endian::Little, |arch| arch.traits().usual_endian),
            thumb: false,
            source: Source::Record,
            path: PathBuf::new(),
            may_be_patched: false,
            references: Vec::new(),
        })
    }

    fn trail(&self) -> Trail {
        self.log.trail(Some(
            "record it with `ferf record` as root, which keeps the instructions of BPF programs"
                .into(),
        ))
    }
}

/// Kernel addresses that lie in nothing that the recording knows.
pub(super) struct Unmapped {
    kernel: Arc<Kernel>,
    proper: Arc<Object>,
}

impl Unmapped {
    pub fn new(kernel: Arc<Kernel>, proper: Arc<Object>) -> Unmapped {
        Unmapped { kernel, proper }
    }
}

impl Contents for Unmapped {
    fn build_id(&self) -> Option<BuildId> {
        None
    }

    fn function_at(&self, _: Position, _: u64) -> Option<Function<'_>> {
        None
    }

    fn functions(&self) -> Vec<Function<'_>> {
        Vec::new()
    }

    fn link_address(&self, _: Position) -> Option<LinkAddress> {
        None
    }

    fn code(&self, _: Range<Position>, _: u64) -> Option<Code> {
        None
    }

    fn trail(&self) -> Trail {
        let log = Log::default();
        let of_proper = self.proper.trail();
        let placed = self.kernel.facts().placement.is_some();
        let refusal = if placed || of_proper.accepted(Need::Names).is_some() {
            let reason = "it has no map for these addresses (a module or BPF program that was not recorded, or firmware)";
            Refusal::new(Fault::Missing, reason)
                .with_remedy("record as root with `ferf record`, which follows both")
        } else {
            let given = of_proper
                .of(Need::Names)
                .filter_map(|candidate| candidate.refusal());
            if given
                .into_iter()
                .any(|refusal| refusal.fault >= Fault::Unplaced)
                || !self.kernel.machine.is_host()
            {
                return of_proper;
            }
            super::refute::unplaced(&self.kernel)
        };
        self.kernel.gate(&log, Need::Names).admit::<()>(
            Source::Record,
            &PathBuf::new(),
            Err(refusal),
        );
        log.trail(None)
    }
}
