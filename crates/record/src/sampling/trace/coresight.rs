//! The terms of CoreSight, and the registers of its trace units that a decoder needs.

use perfdata::EventAttr;
use sys::CpuSet;

use crate::event::Trace;

const ETM_V4: u64 = 0x4040_4040_4040_4040;
const ETE: u64 = 0x5050_5050_5050_5050;

/// A term, and the bits of TRCCONFIGR that the kernel sets for it.
const CONFIGURATION: [(&str, u64); 7] = [
    ("branch_broadcast", 1 << 3),
    ("cycacc", 1 << 4),
    ("contextid1", 1 << 6),
    ("contextid2", 1 << 7 | 1 << 15),
    ("timestamp", 1 << 11),
    ("retstack", 1 << 12),
    // The only name before Linux 5.12. Later it is one of the two above.
    ("contextid", 1 << 6),
];

/// The ETMv4 or ETE of one CPU.
pub struct Unit {
    cpu: u32,
    trcidr0: u64,
    trcidr1: u64,
    trcidr2: u64,
    trcidr8: u64,
    trcauthstatus: u64,
    /// Only for ETE.
    trcdevarch: Option<u64>,
    /// Which clock its timestamps count; -1 where the kernel does not say.
    timestamp_source: i64,
}

/// Those of `cpus` that have one.
pub fn units(trace: &Trace, cpus: &CpuSet) -> Vec<Unit> {
    cpus.iter()
        .filter_map(|cpu| Unit::read(trace, cpu))
        .collect()
}

impl Unit {
    fn read(trace: &Trace, cpu: u32) -> Option<Unit> {
        const ETE_ARCHITECTURE: u64 = 0x5a13;
        let register = |name| trace.hex(&format!("cpu{cpu}/{name}"));
        Some(Unit {
            cpu,
            trcidr0: register("trcidr/trcidr0")?,
            trcidr1: register("trcidr/trcidr1")?,
            trcidr2: register("trcidr/trcidr2")?,
            trcidr8: register("trcidr/trcidr8")?,
            trcauthstatus: register("mgmt/trcauthstatus").unwrap_or(0),
            trcdevarch: register("mgmt/trcdevarch").filter(|it| it & 0xffff == ETE_ARCHITECTURE),
            timestamp_source: trace.decimal(&format!("cpu{cpu}/ts_source")).unwrap_or(-1),
        })
    }

    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// The bits of TRCCONFIGR that it cannot have.
    fn lacking(&self) -> u64 {
        let field = |register: u64, low: u32, bits: u32| register >> low & ((1 << bits) - 1);
        let has_vmid_for_context =
            field(self.trcidr2, 29, 2) != 0 && field(self.trcidr2, 10, 5) >= 4;
        let abilities = [
            (field(self.trcidr0, 5, 1) == 1, 1 << 3),
            (field(self.trcidr0, 7, 1) == 1, 1 << 4),
            (field(self.trcidr2, 5, 5) == 4, 1 << 6),
            (has_vmid_for_context, 1 << 7 | 1 << 15),
            (field(self.trcidr0, 24, 5) != 0, 1 << 11),
            (field(self.trcidr0, 9, 1) == 1, 1 << 12),
        ];
        abilities
            .iter()
            .filter(|(has, _)| !has)
            .map(|(_, bits)| bits)
            .sum()
    }
}

/// The terms that are on, each with its bits of TRCCONFIGR.
fn chosen(trace: &Trace, attr: &EventAttr) -> Vec<(&'static str, u64)> {
    let has_new_names = trace.pmu.format("contextid1").is_some();
    let mut chosen = CONFIGURATION.to_vec();
    chosen.retain(|(term, _)| {
        trace.term(attr, term) != 0 && !(has_new_names && *term == "contextid")
    });
    chosen
}

/// The trace of whole CPUs is put in order by its timestamps, and given to threads by its context
/// ids.
pub fn set_defaults(trace: &Trace, attr: &mut EventAttr, is_per_cpu: bool) {
    if is_per_cpu {
        trace.set_default(attr, "timestamp", 1);
        trace.set_default(attr, "contextid", 1);
    }
}

pub fn check(trace: &Trace, attr: &EventAttr, units: &[Unit]) -> Result<(), String> {
    if units.is_empty() {
        return Err(
            "none of the chosen CPUs has an ETMv4 or ETE trace unit; ferf does not record \
                    ETMv3 or PTM. `modprobe coresight-etm4x` may be missing"
                .into(),
        );
    }
    for (term, bits) in chosen(trace, attr) {
        if let Some(unit) = units.iter().find(|unit| unit.lacking() & bits != 0) {
            return Err(format!(
                "the trace unit of CPU {} lacks `{term}`; give `{term}=0`",
                unit.cpu
            ));
        }
    }
    Ok(())
}

/// The words of AUXTRACE_INFO.
pub fn info(trace: &Trace, attr: &EventAttr, units: &[Unit], takes_snapshots: bool) -> Vec<u64> {
    // From Linux 6.12 only the kernel's records give the ids of the units. Version 2 keeps out a
    // perf that would not read those.
    let version = if sys::machine::kernel_version() >= Some((6, 12)) {
        2
    } else {
        1
    };
    let type_and_units = u64::from(trace.pmu.kind) << 32 | units.len() as u64;
    let mut words = vec![version, type_and_units, takes_snapshots.into()];

    let trcconfigr = chosen(trace, attr).iter().map(|(_, bits)| bits).sum();
    for unit in units {
        let usual_id = 0x10 + 2 * u64::from(unit.cpu);
        let mut registers = vec![trcconfigr, usual_id & 0x7f];
        registers.extend([unit.trcidr0, unit.trcidr1, unit.trcidr2, unit.trcidr8]);
        registers.push(unit.trcauthstatus);
        registers.extend(unit.trcdevarch);
        registers.push(unit.timestamp_source as u64);

        let magic = if unit.trcdevarch.is_some() {
            ETE
        } else {
            ETM_V4
        };
        words.extend([magic, unit.cpu.into(), registers.len() as u64]);
        words.extend(registers);
    }
    words
}
