//! Events that write hardware trace: `intel_pt//`, `cs_etm//` and `arm_spe//`.

use perfdata::EventAttr;
use sys::sysfs::Pmu;

use super::terms::{place_bits, read_bits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceFormat {
    IntelPt,
    CoreSight,
    Spe,
}

impl TraceFormat {
    /// `None` for a PMU that writes no trace.
    pub(super) fn of(pmu: &Pmu) -> Option<TraceFormat> {
        match pmu.name.as_str() {
            "intel_pt" => Some(TraceFormat::IntelPt),
            "cs_etm" => Some(TraceFormat::CoreSight),
            name if name.starts_with("arm_spe") => Some(TraceFormat::Spe),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    pub format: TraceFormat,
    pub pmu: Pmu,
    /// The terms that were typed, which no default overrides.
    named: Vec<String>,
}

impl Trace {
    /// `None` for a PMU that writes no trace.
    pub(super) fn of<'a>(pmu: &Pmu, terms: impl Iterator<Item = &'a str>) -> Option<Trace> {
        Some(Trace {
            format: TraceFormat::of(pmu)?,
            pmu: pmu.clone(),
            named: terms.map(str::to_owned).collect(),
        })
    }

    /// A term's value in `attr`; 0 for a term that the PMU lacks.
    pub(crate) fn term(&self, attr: &EventAttr, name: &str) -> u64 {
        let format = self.pmu.format(name);
        format.and_then(|it| read_bits(attr, &it)).unwrap_or(0)
    }

    /// The bits of `config` that a term takes.
    pub(crate) fn bits_of(&self, name: &str) -> u64 {
        let sets = |bit: &u32| {
            let attr = EventAttr {
                config: 1 << bit,
                ..EventAttr::default()
            };
            self.term(&attr, name) != 0
        };
        (0..64).filter(sets).map(|bit| 1 << bit).sum()
    }

    /// Sets a term that the PMU has, unless the user has set its bits.
    pub(crate) fn set_default(&self, attr: &mut EventAttr, name: &str, value: u64) {
        let Some(format) = self.pmu.format(name) else {
            return;
        };
        let overrides =
            |named: &String| named == "config" || self.pmu.format(named).as_ref() == Some(&format);
        if !self.named.iter().any(overrides) {
            _ = place_bits(attr, &format, value);
        }
    }

    /// A file of the PMU's that holds a hexadecimal number.
    pub(crate) fn hex(&self, file: &str) -> Option<u64> {
        let text = self.pmu.attribute(file)?;
        u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    }

    pub(crate) fn decimal(&self, file: &str) -> Option<i64> {
        self.pmu.attribute(file)?.parse().ok()
    }
}

/// For a PMU of hardware trace that is missing.
pub(super) fn what_it_needs(pmu: &str) -> Option<&'static str> {
    Some(match pmu {
        "intel_pt" => "an Intel CPU from Broadwell on; most virtual machines hide it",
        "cs_etm" => "an Arm CPU whose firmware describes CoreSight, and the coresight modules",
        "arm_spe" | "arm_spe_0" => "an Arm CPU with SPE, the module arm_spe_pmu, and `kpti=off`",
        _ => return None,
    })
}
