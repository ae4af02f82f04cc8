//! Kernel code that no file holds.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::{Endian, LinkAddress};
use bstr::BString;

use super::machine::Kernel;
use crate::code::{Code, Function, Position};
use crate::evidence::Evidence;
use crate::gate::{Log, Offer};
use crate::object::{Contents, Object};
use crate::trail::{Candidate, Fault, Need, Refusal, Source, Trail};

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
            evidence: Evidence::ReportedByKernel,
        });
        self.kernel
            .gate(&self.log, need)
            .admit(Source::Record, Path::new(""), offer)
    }

    fn function(&self) -> Function<'_> {
        Function {
            start: Position(self.range.start),
            size: self.range.end - self.range.start,
            name: &self.name,
        }
    }

    /// kcore is no use here: nothing shows whether the same program still lies at this address.
    fn recorded_bytes(&self, range: &Range<Position>) -> Option<&[u8]> {
        let context = &self.kernel.context;
        let mut programs = context
            .embedded
            .kernel_code
            .iter()
            .chain(&context.recorded.kernel_code);
        let program =
            programs.find(|it| it.start == self.range.start && self.name.starts_with(&it.name))?;
        let start = usize::try_from(range.start.0.checked_sub(program.start)?).ok()?;
        let end = usize::try_from(range.end.0.checked_sub(program.start)?).ok()?;
        program.bytes.get(start..end.min(program.bytes.len()))
    }
}

impl Contents for Generated {
    fn trail(&self) -> Trail {
        let remedy =
            "record it with `ferf record` as root, which keeps the instructions of BPF programs";
        self.log.trail(Some(remedy.into()))
    }

    fn function_at(&self, position: Position, _: u64) -> Option<Function<'_>> {
        self.range.contains(&position.0).then(|| self.function())
    }

    fn functions(&self) -> Vec<Function<'_>> {
        vec![self.function()]
    }

    fn code(&self, range: Range<Position>, _: u64) -> Option<Code> {
        let bytes = self
            .recorded_bytes(&range)
            .ok_or_else(|| Refusal::lacking("it does not hold this program's instructions"));
        let arch = self.kernel.arch();
        Some(Code {
            bytes: self.admit(Need::Code, bytes)?.to_vec().into(),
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
}

/// Kernel addresses that lie in nothing that the recording knows. It only says why.
pub(super) struct Unmapped {
    pub kernel: Arc<Kernel>,
    pub core: Arc<Object>,
}

impl Contents for Unmapped {
    fn trail(&self) -> Trail {
        let core_trail = self.core.trail();
        let is_placed = self.kernel.facts().placement.is_some();
        let core_has_reason = core_trail
            .of(Need::Names)
            .filter_map(Candidate::refusal)
            .any(|refusal| refusal.fault >= Fault::Unplaced);

        let refusal = if is_placed || core_trail.accepted(Need::Names).is_some() {
            let reason = "it has no map for these addresses (a module or BPF program that was not \
                          recorded, or firmware)";
            Refusal::new(Fault::Missing, reason)
                .with_remedy("record as root with `ferf record`, which follows both")
        } else if core_has_reason || !self.kernel.machine.is_host() {
            return core_trail;
        } else {
            self.kernel.unplaced()
        };
        let log = Log::default();
        self.kernel
            .gate(&log, Need::Names)
            .refuse(Source::Record, Path::new(""), refusal);
        log.trail(None)
    }
}
