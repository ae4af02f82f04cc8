//! What `stat record` writes: counts in place of samples.
//!
//! The maps and the configuration come first. Then each round has a [`StatRecord::Count`] for every
//! counter that could be opened, and ends with a [`StatRecord::Round`]. Counts are totals since the
//! start, also in the rounds of intervals.

use base::text::until_nul;
use bstr::BString;

use crate::record::append;
use crate::{Cursor, Features, Record, RecordKind, Sink, features};

/// In a list of CPUs: the counters follow threads.
pub const ANY_CPU: i32 = -1;
/// In a list of threads: the counters watch whole CPUs.
pub const ANY_THREAD: i32 = -1;

const NAME_SIZE: usize = 16;

// What an EVENT_UPDATE is about.
const UNIT: u64 = 0;
const SCALE: u64 = 1;
const CPUS: u64 = 3;

// The terms of a STAT_CONFIG.
const MODE: u64 = 0;
const INTERVAL: u64 = 1;
const SCALES: u64 = 2;

// The forms of a list of CPUs.
const LIST: u16 = 0;
const MASK: u16 = 1;
const RANGE: u16 = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum StatRecord {
    /// Each with its name, which may be empty.
    Threads(Vec<(i32, BString)>),
    Cpus(Vec<i32>),
    Config(Config),
    Unit {
        id: u64,
        unit: BString,
    },
    Scale {
        id: u64,
        scale: f64,
    },
    /// For an event that is not on all of the recording's CPUs.
    EventCpus {
        id: u64,
        cpus: Vec<i32>,
    },
    Count(Counter),
    Round {
        is_final: bool,
        /// Nanoseconds since the start.
        time: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// What a row sums up; see [`Mode::from_number`].
    pub mode: u64,
    pub interval_ms: u64,
    /// Whether multiplexed counts are scaled up.
    pub scales: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub id: u64,
    /// Older perfs give an index into the event's CPUs, and newer ones the CPU.
    pub cpu: i32,
    /// An index into the threads.
    pub thread: u32,
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

/// What a row sums up, in the numbers of the newest perf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Cpu = 0,
    Whole = 1,
    Socket = 2,
    Die = 3,
    Cluster = 4,
    Cache = 5,
    Core = 6,
    Thread = 7,
    Node = 9,
}

impl Mode {
    const NEWEST: (u32, u32) = (u32::MAX, 0);

    /// perf has put new modes between the old ones, so `version` is that of the writer.
    pub fn from_number(number: u64, version: Option<(u32, u32)>) -> Option<Mode> {
        use Mode::*;
        let later: &[Option<Mode>] = match version.unwrap_or(Mode::NEWEST) {
            version if version < (5, 3) => &[Some(Core), Some(Thread)],
            version if version < (6, 5) => &[Some(Die), Some(Core), Some(Thread), None, Some(Node)],
            version if version < (6, 9) => &[
                Some(Die),
                Some(Cache),
                Some(Core),
                Some(Thread),
                None,
                Some(Node),
            ],
            _ => &[
                Some(Die),
                Some(Cluster),
                Some(Cache),
                Some(Core),
                Some(Thread),
                None,
                Some(Node),
            ],
        };
        let first = [Some(Cpu), Some(Whole), Some(Socket)];
        *first.iter().chain(later).nth(number.try_into().ok()?)?
    }

    /// The number of a mode that loses nothing of this one, and that perf 6.1 and later ones take
    /// for the same.
    pub fn portable_number(self) -> u64 {
        match self {
            Mode::Cpu | Mode::Whole | Mode::Socket | Mode::Die => self as u64,
            Mode::Cluster | Mode::Cache | Mode::Core | Mode::Node => Mode::Cpu as u64,
            Mode::Thread => Mode::Whole as u64,
        }
    }
}

/// What perf's records have no place for. perf leaves the section STAT empty and does not read it,
/// so unlike a section of ferf's own, it also passes through a pipe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extras {
    pub mode: Mode,
    /// For each event; empty for none.
    pub cgroups: Vec<BString>,
}

const EXTRAS_VERSION: u32 = 1;

impl Features {
    /// Whether the recording is one of `stat record`.
    pub fn has_counts(&self) -> bool {
        self.get(features::STAT).is_some()
    }

    pub fn stat_extras(&self) -> Option<Extras> {
        let mut cursor = self.cursor(features::STAT)?;
        if cursor.u32()? != EXTRAS_VERSION {
            return None;
        }
        Some(Extras {
            mode: Mode::from_number(cursor.u32()?.into(), None)?,
            cgroups: cursor.list(|cursor| Some(cursor.counted()?.into()))?,
        })
    }

    pub fn set_stat_extras(&mut self, extras: &Extras) {
        self.build(features::STAT, |sink| {
            sink.u32(EXTRAS_VERSION).u32(extras.mode as u32);
            sink.u32(extras.cgroups.len() as u32);
            for cgroup in &extras.cgroups {
                sink.counted(cgroup);
            }
        });
    }

    /// Such as (6, 1). `None` where the writer was not perf.
    pub fn perf_version(&self) -> Option<(u32, u32)> {
        let text = str::from_utf8(self.string(features::VERSION)?).ok()?;
        let mut numbers = text.split(['.', '-']);
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

/// A record is too short for its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooShort;

impl StatRecord {
    /// `None` for a record of another kind.
    pub fn parse(record: &Record) -> Result<Option<StatRecord>, TooShort> {
        let cursor = &mut Cursor::new(record.payload(), record.endian);
        let parsed = match record.kind {
            RecordKind::THREAD_MAP => parse_threads(cursor).map(StatRecord::Threads),
            RecordKind::CPU_MAP => parse_cpus(cursor).map(StatRecord::Cpus),
            RecordKind::STAT_CONFIG => parse_config(cursor).map(StatRecord::Config),
            RecordKind::STAT => parse_counter(cursor).map(StatRecord::Count),
            RecordKind::STAT_ROUND => parse_round(cursor),
            RecordKind::EVENT_UPDATE => return parse_update(cursor),
            _ => return Ok(None),
        };
        parsed.map(Some).ok_or(TooShort)
    }

    /// Appends the record. `false` for one over 64 KiB.
    pub fn encode(&self, sink: &mut Sink) -> bool {
        let kind = match self {
            StatRecord::Threads(_) => RecordKind::THREAD_MAP,
            StatRecord::Cpus(_) => RecordKind::CPU_MAP,
            StatRecord::Config(_) => RecordKind::STAT_CONFIG,
            StatRecord::Unit { .. } | StatRecord::Scale { .. } | StatRecord::EventCpus { .. } => {
                RecordKind::EVENT_UPDATE
            }
            StatRecord::Count(_) => RecordKind::STAT,
            StatRecord::Round { .. } => RecordKind::STAT_ROUND,
        };
        append(sink, kind, 0, |sink| self.encode_fields(sink))
    }

    fn encode_fields(&self, sink: &mut Sink) {
        match self {
            StatRecord::Threads(threads) => {
                sink.u64(threads.len() as u64);
                for (tid, name) in threads {
                    let name = &name[..name.len().min(NAME_SIZE - 1)];
                    sink.u64(i64::from(*tid) as u64).padded(name, NAME_SIZE);
                }
            }
            StatRecord::Cpus(cpus) => encode_cpus(sink, cpus),
            StatRecord::Config(config) => {
                sink.words([3, MODE, config.mode, INTERVAL, config.interval_ms]);
                sink.words([SCALES, config.scales.into()]);
            }
            StatRecord::Unit { id, unit } => {
                sink.words([UNIT, *id]).padded(unit, 8);
            }
            StatRecord::Scale { id, scale } => {
                sink.words([SCALE, *id, scale.to_bits()]);
            }
            StatRecord::EventCpus { id, cpus } => encode_cpus(sink.words([CPUS, *id]), cpus),
            StatRecord::Count(counter) => {
                sink.u64(counter.id).i32(counter.cpu).u32(counter.thread);
                sink.words([counter.value, counter.enabled, counter.running]);
            }
            StatRecord::Round { is_final, time } => {
                sink.words([(*is_final).into(), *time]);
            }
        }
    }
}

fn parse_threads(cursor: &mut Cursor) -> Option<Vec<(i32, BString)>> {
    let mut threads = Vec::new();
    for _ in 0..cursor.u64()? {
        let tid = cursor.u64()? as i32;
        threads.push((tid, until_nul(cursor.bytes(NAME_SIZE as u64)?).into()));
    }
    Some(threads)
}

fn parse_cpus(cursor: &mut Cursor) -> Option<Vec<i32>> {
    let mut cpus = Vec::new();
    match cursor.u16()? {
        LIST => {
            for _ in 0..cursor.u16()? {
                cpus.push(match cursor.u16()? {
                    u16::MAX => ANY_CPU,
                    cpu => cpu.into(),
                });
            }
        }
        MASK => {
            let words = cursor.u16()?;
            let bits = if cursor.u16()? == 8 { 64 } else { 32 };
            if bits == 64 {
                let _padding = cursor.u32()?;
            }
            for index in 0..i32::from(words) {
                let word = match bits {
                    64 => cursor.u64()?,
                    _ => cursor.u32()?.into(),
                };
                let set = (0..bits).filter(|bit| word >> bit & 1 != 0);
                cpus.extend(set.map(|bit| index * bits + bit));
            }
        }
        RANGE => {
            if cursor.u8()? != 0 {
                cpus.push(ANY_CPU);
            }
            let _padding = cursor.u8()?;
            let first = cursor.u16()?;
            cpus.extend((first..=cursor.u16()?).map(i32::from));
        }
        _ => return None,
    }
    Some(cpus)
}

fn encode_cpus(sink: &mut Sink, cpus: &[i32]) {
    sink.u16(LIST).u16(cpus.len() as u16);
    for &cpu in cpus {
        sink.u16(cpu as u16);
    }
    let words = 2 + cpus.len();
    for _ in words..words.next_multiple_of(4) {
        sink.u16(0);
    }
}

fn parse_config(cursor: &mut Cursor) -> Option<Config> {
    let mut config = Config {
        mode: Mode::Whole as u64,
        interval_ms: 0,
        scales: true,
    };
    for _ in 0..cursor.u64()? {
        let term = cursor.u64()?;
        let value = cursor.u64()?;
        match term {
            MODE => config.mode = value,
            INTERVAL => config.interval_ms = value,
            SCALES => config.scales = value != 0,
            _ => {}
        }
    }
    Some(config)
}

fn parse_counter(cursor: &mut Cursor) -> Option<Counter> {
    Some(Counter {
        id: cursor.u64()?,
        cpu: cursor.i32()?,
        thread: cursor.u32()?,
        value: cursor.u64()?,
        enabled: cursor.u64()?,
        running: cursor.u64()?,
    })
}

fn parse_round(cursor: &mut Cursor) -> Option<StatRecord> {
    Some(StatRecord::Round {
        is_final: cursor.u64()? != 0,
        time: cursor.u64()?,
    })
}

fn parse_update(cursor: &mut Cursor) -> Result<Option<StatRecord>, TooShort> {
    let subject = cursor.u64().ok_or(TooShort)?;
    let id = cursor.u64().ok_or(TooShort)?;
    Ok(Some(match subject {
        UNIT => StatRecord::Unit {
            id,
            unit: until_nul(cursor.rest).into(),
        },
        SCALE => StatRecord::Scale {
            id,
            scale: f64::from_bits(cursor.u64().ok_or(TooShort)?),
        },
        CPUS => StatRecord::EventCpus {
            id,
            cpus: parse_cpus(cursor).ok_or(TooShort)?,
        },
        _ => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use base::Endian;

    use super::*;

    #[test]
    fn records_are_read_as_they_were_written_in_both_byte_orders() {
        let counter = Counter {
            id: 7,
            cpu: ANY_CPU,
            thread: 1,
            value: 5,
            enabled: 4,
            running: 3,
        };
        let records = [
            StatRecord::Threads(vec![(ANY_THREAD, "".into()), (9, "fifteen letters".into())]),
            StatRecord::Cpus(vec![ANY_CPU, 0, 300]),
            StatRecord::Scale { id: 7, scale: 1e-6 },
            StatRecord::Count(counter),
        ];
        for endian in [Endian::Little, Endian::Big] {
            for record in &records {
                let mut bytes = Vec::new();
                assert!(record.encode(&mut Sink::new(&mut bytes, endian)));
                assert_eq!(bytes.len() % 8, 0);
                let read = StatRecord::parse(&Record::first_of(&bytes, endian).unwrap());
                assert_eq!(read, Ok(Some(record.clone())));
            }
        }
    }

    #[test]
    fn cpus_come_as_masks_and_ranges_too() {
        let cpus = |bytes: &[u8]| parse_cpus(&mut Cursor::new(bytes, Endian::Little));
        assert_eq!(cpus(&[2, 0, 0, 0, 2, 0, 4, 0]), Some(vec![2, 3, 4]));
        assert_eq!(
            cpus(&[1, 0, 2, 0, 4, 0, 5, 0, 0, 0, 1, 0, 0, 0]),
            Some(vec![0, 2, 32])
        );
        assert_eq!(
            cpus(&[1, 0, 1, 0, 8, 0, 9, 9, 9, 9, 2, 0, 0, 0, 0, 0, 0, 128]),
            Some(vec![1, 63])
        );
        assert_eq!(cpus(&[0, 0, 200, 0, 1, 0]), None);
    }

    #[test]
    fn the_first_version_of_the_extras_is_read() {
        let mut sections = Features::new(Endian::Little);
        let bytes = b"\x01\0\0\0\x06\0\0\0\x02\0\0\0\x03\0\0\0\0\0\0\0web\0\0\0\0\0\0\0\0";
        sections.set(features::STAT, bytes.to_vec());
        let extras = Extras {
            mode: Mode::Core,
            cgroups: vec!["web".into(), "".into()],
        };
        assert_eq!(sections.stat_extras(), Some(extras));
    }
}
