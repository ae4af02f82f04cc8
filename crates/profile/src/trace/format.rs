//! Which kind of hardware trace a recording holds, from its AUXTRACE_INFO record.

use hwtrace::{etm, pt};
use perfdata::{Cursor, EventAttr, Events, Record};

const INTEL_PT: u32 = 1;
const INTEL_BTS: u32 = 2;
const CORESIGHT: u32 = 3;
const ARM_SPE: u32 = 4;

const ETM_V3: u64 = 0x3030_3030_3030_3030;
const ETM_V4: u64 = 0x4040_4040_4040_4040;
const ETE: u64 = 0x5050_5050_5050_5050;

#[derive(Clone, Debug)]
pub enum Format {
    IntelPt(PtInfo),
    /// One unit for each traced CPU.
    CoreSight(Vec<TraceUnit>),
    Spe,
    /// By name.
    Unsupported(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct PtInfo {
    pub ratios: pt::Ratios,
    pub clock: TraceClock,
}

impl PtInfo {
    /// The core's clock at this ratio to the bus's. 0 where the recording does not say.
    pub fn megahertz(&self, bus_ratio: u64) -> f64 {
        const TICKS: u64 = 1 << 30;
        let nominal_ratio = self.ratios.nominal_bus_ratio;
        if nominal_ratio == 0 || !self.clock.is_known() {
            return 0.0;
        }
        let nominal = 1000.0 * TICKS as f64 / self.clock.duration(TICKS).max(1) as f64;
        nominal * bus_ratio as f64 / f64::from(nominal_ratio)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TraceUnit {
    pub cpu: i32,
    pub trace_id: u8,
    /// Units that write into one sink have different ids.
    pub sink: u32,
    /// `None` for ETMv3 and PTM.
    pub config: Option<etm::Config>,
    /// Whether its timestamps count the clock from which the kernel takes its own.
    pub has_kernel_clock: bool,
}

/// Turns the ticks of a trace into the recording's nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceClock {
    pub shift: u32,
    /// 0 where the recording does not say.
    pub multiplier: u64,
    pub zero: u64,
    /// For a counter of fewer than 64 bits: a value near the recording, and its bits.
    pub short: Option<(u64, u64)>,
}

impl TraceClock {
    /// From a TIME_CONV record.
    pub(super) fn parse(record: &Record) -> Option<TraceClock> {
        let mut fields = Cursor::new(record.payload(), record.endian);
        let mut clock = TraceClock {
            shift: fields.u64()? as u32,
            multiplier: fields.u64()?,
            zero: fields.u64()?,
            short: None,
        };
        if let (Some(cycles), Some(mask), Some(&[_, 1])) =
            (fields.u64(), fields.u64(), fields.bytes(2))
        {
            clock.short = Some((cycles, mask));
        }
        Some(clock)
    }

    pub(super) fn is_known(&self) -> bool {
        self.multiplier != 0
    }

    /// A number of ticks, in nanoseconds.
    pub fn duration(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.multiplier)) >> (self.shift & 63)) as u64
    }

    /// About the inverse of [`TraceClock::time`]. 0 where the clock is not known.
    pub(super) fn ticks(&self, time: u64) -> u64 {
        let scaled = u128::from(time.wrapping_sub(self.zero)) << (self.shift & 63);
        scaled.checked_div(self.multiplier.into()).unwrap_or(0) as u64
    }

    pub(super) fn time(&self, mut ticks: u64) -> u64 {
        if let Some((near, mask)) = self.short {
            ticks = near.wrapping_add(ticks.wrapping_sub(near) & mask);
        }
        self.zero.wrapping_add(self.duration(ticks))
    }
}

/// A format, and the event that traced.
#[derive(Clone, Debug)]
pub struct TraceInfo {
    pub format: Format,
    pub attr: EventAttr,
}

impl TraceInfo {
    /// `record` is an AUXTRACE_INFO.
    pub fn parse(record: &Record, events: &Events) -> Option<TraceInfo> {
        let mut fields = Cursor::new(record.payload(), record.endian);
        let kind = fields.u32()?;
        let _reserved = fields.u32()?;
        let words: Vec<u64> = std::iter::from_fn(|| fields.u64()).collect();

        // Old recordings of SPE start with the PMU's type, and new ones with a version.
        let pmu = match (kind, &words[..]) {
            (CORESIGHT, [_, second, ..]) => second >> 32,
            (ARM_SPE, [_, _, third, _, ..]) => *third,
            _ => *words.first()?,
        };
        let traced = events
            .iter()
            .find(|event| u64::from(event.attr.kind) == pmu);
        let attr = traced.or(events.first())?.attr.clone();
        let format = match kind {
            INTEL_PT => Format::IntelPt(pt_info(&words, &attr)?),
            CORESIGHT => Format::CoreSight(trace_units(&words)?),
            ARM_SPE => Format::Spe,
            INTEL_BTS => Format::Unsupported("Intel BTS"),
            5 => Format::Unsupported("s390's sampling facility"),
            6 => Format::Unsupported("HiSilicon's PCIe trace"),
            _ => return None,
        };
        Some(TraceInfo { format, attr })
    }
}

/// Older versions of perf end the list earlier.
fn pt_info(words: &[u64], attr: &EventAttr) -> Option<PtInfo> {
    let &[_, shift, multiplier, zero, has_zero, ..] = words else {
        return None;
    };
    let later: [u64; 4] = std::array::from_fn(|index| words.get(11 + index).copied().unwrap_or(0));
    let [period_bits, numerator, denominator, _] = later;
    let mtc_shift = (attr.config & period_bits).checked_shr(period_bits.trailing_zeros());
    Some(PtInfo {
        ratios: pt::Ratios {
            mtc_shift: mtc_shift.unwrap_or(0) as u8,
            tsc_numerator: numerator as u32,
            tsc_denominator: denominator as u32,
            nominal_bus_ratio: words.get(15).copied().unwrap_or(0) as u8,
        },
        clock: TraceClock {
            shift: shift as u32,
            multiplier: if has_zero != 0 { multiplier } else { 0 },
            zero,
            short: None,
        },
    })
}

fn trace_units(words: &[u64]) -> Option<Vec<TraceUnit>> {
    let (&[version, pmu_and_cpus, _], mut rest) = words.split_first_chunk()?;
    let mut units = Vec::new();
    for _ in 0..pmu_and_cpus as u32 {
        let (&[magic, cpu], after) = rest.split_first_chunk()?;
        let (count, after) = match (version, magic) {
            (0, ETM_V3) => (4, after),
            (0, _) => (7, after),
            _ => (*after.first()?, &after[1..]),
        };
        let (registers, after) = after.split_at_checked(usize::try_from(count).ok()?)?;
        rest = after;

        let config = match (magic, registers) {
            (ETM_V3, _) => None,
            (ETM_V4 | ETE, &[trcconfigr, _, trcidr0, trcidr1, trcidr2, trcidr8, ..]) => {
                Some(etm::Config {
                    is_ete: magic == ETE,
                    trcconfigr: trcconfigr as u32,
                    trcidr0: trcidr0 as u32,
                    trcidr1: trcidr1 as u32,
                    trcidr2: trcidr2 as u32,
                    trcidr8: trcidr8 as u32,
                })
            }
            _ => return None,
        };
        const VIRTUAL_CLOCK: u64 = 1;
        let clock_source = registers.get(if magic == ETE { 8 } else { 7 });
        units.push(TraceUnit {
            cpu: cpu as i32,
            trace_id: *registers.get(1)? as u8 & 0x7f,
            sink: 0,
            config,
            has_kernel_clock: clock_source == Some(&VIRTUAL_CLOCK),
        });
    }
    Some(units)
}
