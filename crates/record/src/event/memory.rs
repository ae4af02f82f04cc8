//! The events that sample loads and stores with their addresses: Intel's PEBS, POWER's marked
//! events, AMD's IBS and Arm's SPE.

use base::Diagnostic;
use sys::sysfs::Pmu;

use super::Catalog;
use crate::open::paranoid_allows;
use crate::{Error, Result};

/// perf's, in cycles.
const USUAL_LATENCY: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accesses {
    Loads,
    Stores,
    Both,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryRequest {
    /// Quicker loads are not sampled. In cycles.
    pub least_latency: Option<u32>,
    /// Only user code, or only the kernel.
    pub is_of_one_level: bool,
}

/// The hardware that samples memory, as its PMUs.
pub struct MemorySampler<'a>(Kind, Vec<&'a Pmu>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Core,
    Ibs,
    Spe,
}

/// Whether the kernel lets this process see physical addresses.
pub fn may_see_physical_addresses() -> bool {
    paranoid_allows(1)
}

impl Catalog {
    pub fn memory_sampler(&self) -> Result<MemorySampler<'_>> {
        for kind in [Kind::Core, Kind::Ibs, Kind::Spe] {
            let pmus: Vec<&Pmu> = self.pmus.iter().filter(|pmu| kind.has(pmu)).collect();
            if !pmus.is_empty() {
                return Ok(MemorySampler(kind, pmus));
            }
        }
        let needs = match sys::machine::arch() {
            Some(base::Arch::Arm64) => super::trace::what_it_needs("arm_spe"),
            _ => None,
        };
        Err(Error::Unsupported(format!(
            "this machine cannot sample loads and stores, which needs {}; `ferf record -d -e \
             page-faults` gives the addresses of first touches on any machine",
            needs.unwrap_or(
                "Intel's PEBS, AMD's IBS, Arm's SPE or POWER, and most virtual machines hide those"
            )
        )))
    }
}

impl Kind {
    fn has(self, pmu: &Pmu) -> bool {
        match self {
            // A virtual machine may list the event without having PEBS.
            Kind::Core => {
                pmu.is_core()
                    && pmu.alias("mem-loads").is_some()
                    && pmu.capability("max_precise").as_deref() != Some("0")
            }
            Kind::Ibs => pmu.name == "ibs_op",
            Kind::Spe => pmu.name.starts_with("arm_spe"),
        }
    }
}

impl MemorySampler<'_> {
    /// What perf's `mem record -e` calls the events of this hardware.
    pub fn names(&self) -> &'static [(&'static str, Accesses)] {
        match self.0 {
            Kind::Core => &[
                ("ldlat-loads", Accesses::Loads),
                ("ldlat-stores", Accesses::Stores),
            ],
            Kind::Ibs => &[("mem-ldst", Accesses::Both)],
            Kind::Spe => &[
                ("spe-load", Accesses::Loads),
                ("spe-store", Accesses::Stores),
                ("spe-ldst", Accesses::Both),
            ],
        }
    }

    /// As the text of one `-e`.
    pub fn events(
        &self,
        accesses: Accesses,
        request: MemoryRequest,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<String> {
        let mut events = Vec::new();
        for pmu in &self.1 {
            match self.0 {
                Kind::Core => events.extend(of_core(pmu, accesses, request)?),
                Kind::Ibs => events.push(of_ibs(pmu, accesses, request, notes)?),
                Kind::Spe => events.push(of_spe(pmu, accesses, request)),
            }
        }
        Ok(events.join(","))
    }
}

fn no_threshold(hardware: &str) -> Error {
    Error::Unsupported(format!(
        "{hardware} cannot choose loads by their latency; leave out --ldlat, and sort the report by \
         `local_weight`"
    ))
}

/// Where `mem-loads` needs a leader, [`Catalog::add_leaders`] adds it.
fn of_core(pmu: &Pmu, accesses: Accesses, request: MemoryRequest) -> Result<Vec<String>> {
    let name = &pmu.name;
    let is_intel = pmu.format("ldlat").is_some();
    if !is_intel && request.least_latency.is_some() {
        return Err(no_threshold("this processor"));
    }
    let precision = if is_intel { "P" } else { "" };

    let mut events = Vec::new();
    if accesses != Accesses::Stores {
        let mut terms = "mem-loads".to_owned();
        if is_intel {
            terms += &format!(",ldlat={}", request.least_latency.unwrap_or(USUAL_LATENCY));
        }
        events.push(format!("{name}/{terms}/{precision}"));
    }
    if accesses != Accesses::Loads {
        events.push(format!("{name}/mem-stores/{precision}"));
    }
    Ok(events)
}

fn of_ibs(
    pmu: &Pmu,
    accesses: Accesses,
    request: MemoryRequest,
    notes: &mut Vec<Diagnostic>,
) -> Result<String> {
    let mut terms = Vec::new();
    match request.least_latency {
        None => {}
        Some(_) if pmu.format("ldlat").is_none() => return Err(no_threshold("IBS before Zen 5")),
        Some(cycles @ 128..=2048) if cycles % 128 == 0 => terms.push(format!("ldlat={cycles}")),
        Some(_) => {
            let message = "for IBS, --ldlat takes a multiple of 128 up to 2048";
            return Err(Error::Usage(message.into()));
        }
    }
    // It lets the kernel drop the samples of a level, also where only permission asks for that.
    if pmu.format("swfilt").is_some() {
        terms.push("swfilt=1".into());
    } else if request.is_of_one_level {
        return Err(Error::Unsupported(
            "IBS cannot leave out the kernel or user code before Linux 6.14; record both, and \
             filter the report with --dsos"
                .into(),
        ));
    }

    if accesses != Accesses::Both {
        let note = Diagnostic::note("IBS samples operations of all kinds, whatever -t says");
        notes.push(note.with_remedy("`mem report -s +op` tells loads from stores"));
    }
    if sys::machine::kernel_version().is_some_and(|version| version < (6, 1)) {
        notes.push(Diagnostic::warning(
            "before Linux 6.1, the samples of IBS have no addresses, levels or latencies",
        ));
    }
    Ok(format!("{}/{}/", pmu.name, terms.join(",")))
}

fn of_spe(pmu: &Pmu, accesses: Accesses, request: MemoryRequest) -> String {
    let mut terms = format!(
        "ts_enable=1,pa_enable={},load_filter={},store_filter={}",
        u8::from(may_see_physical_addresses()),
        u8::from(accesses != Accesses::Stores),
        u8::from(accesses != Accesses::Loads),
    );
    if accesses != Accesses::Stores {
        terms += &format!(
            ",min_latency={}",
            request.least_latency.unwrap_or(USUAL_LATENCY)
        );
    }
    format!("{}/{terms}/", pmu.name)
}
