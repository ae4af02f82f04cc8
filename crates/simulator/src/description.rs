//! A machine, as its folder describes it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use perfdata::attr::{TYPE_HARDWARE, TYPE_HW_CACHE};
use perfdata::{EventAttr, event_name};
use rustix::thread::CapabilitySet;
use sys::CpuSet;
use sys::sysfs::Sysfs;

/// Of the layout of the folder.
const VERSION: u32 = 1;

pub struct Machine {
    pub root: PathBuf,
    /// The kernel's, such as (6, 12).
    pub version: (u32, u32),
    pub paranoid: i32,
    pub has_watchdog: bool,
    pub capabilities: CapabilitySet,
    pub online: CpuSet,
    /// In the order of their types, which is that in which they were registered.
    pub pmus: Vec<Pmu>,
}

/// Whose rules a PMU follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Intel,
    Amd,
    Ibs,
    Arm,
    Apple,
    Power,
    S390Counters,
    S390Sampling,
    Uncore,
    IntelPt,
    CoreSight,
    Spe,
}

const DRIVERS: [(&str, Driver); 12] = [
    ("intel", Driver::Intel),
    ("amd", Driver::Amd),
    ("ibs", Driver::Ibs),
    ("arm", Driver::Arm),
    ("apple", Driver::Apple),
    ("power", Driver::Power),
    ("s390-counters", Driver::S390Counters),
    ("s390-sampling", Driver::S390Sampling),
    ("uncore", Driver::Uncore),
    ("intel-pt", Driver::IntelPt),
    ("coresight", Driver::CoreSight),
    ("spe", Driver::Spe),
];

impl Driver {
    pub fn traces(self) -> bool {
        matches!(self, Driver::IntelPt | Driver::CoreSight | Driver::Spe)
    }
}

#[derive(Debug)]
pub struct Pmu {
    pub sysfs: sys::sysfs::Pmu,
    pub driver: Driver,
    /// How many of its counters can count anything.
    pub counters: usize,
    /// The codes of the events that have one more counter to themselves.
    pub fixed: Vec<u64>,
    /// The percentage of a task's time that it spends on this core type.
    pub share: u64,
    /// Its `simulated` folder.
    pub folder: PathBuf,
}

impl Machine {
    pub fn read(root: &Path) -> io::Result<Machine> {
        let root = root.canonicalize()?;
        if value(&root.join("version")) != Some(VERSION) {
            return Err(invalid(format!("its file `version` has to hold {VERSION}")));
        }
        let settings = root.join("proc/sys/kernel");
        let version = value::<String>(&settings.join("osrelease"))
            .and_then(|release| parse_version(&release))
            .ok_or_else(|| invalid("proc/sys/kernel/osrelease has to hold a release".into()))?;

        let sysfs = Sysfs::at(root.join("sys"));
        let mut pmus = Vec::new();
        for pmu in sysfs.pmus() {
            let folder = root.join("sys/bus/event_source/devices").join(&pmu.name);
            pmus.extend(Pmu::read(pmu, folder.join("simulated"))?);
        }
        pmus.sort_by_key(|pmu| pmu.sysfs.kind);

        let granted: String = value(&root.join("capabilities")).unwrap_or_default();
        Ok(Machine {
            version,
            paranoid: value(&settings.join("perf_event_paranoid")).unwrap_or(2),
            has_watchdog: value(&settings.join("nmi_watchdog")) == Some(1),
            capabilities: granted
                .split_whitespace()
                .filter_map(CapabilitySet::from_name)
                .collect(),
            online: sysfs.online_cpus(),
            pmus,
            root,
        })
    }

    pub fn is_administrator(&self) -> bool {
        self.capabilities.contains(CapabilitySet::SYS_ADMIN)
    }

    /// `perfmon_capable`
    pub fn may_monitor(&self) -> bool {
        self.is_administrator()
            || self.version >= (5, 8) && self.capabilities.contains(CapabilitySet::PERFMON)
    }

    /// `perf_allow_kernel` for a level of 1, and `perf_allow_cpu` for 0.
    pub fn allows(&self, level: i32) -> rustix::io::Result<()> {
        if self.paranoid > level && !self.may_monitor() {
            return Err(rustix::io::Errno::ACCESS);
        }
        Ok(())
    }
}

impl Pmu {
    /// `None` for a PMU that is left to the real kernel.
    fn read(sysfs: sys::sysfs::Pmu, folder: PathBuf) -> io::Result<Option<Pmu>> {
        let Some(name) = value::<String>(&folder.join("driver")) else {
            return Ok(None);
        };
        let Some(&(_, driver)) = DRIVERS.iter().find(|(known, _)| *known == name) else {
            return Err(invalid(format!("there is no driver `{name}`")));
        };
        let fixed: String = value(&folder.join("fixed")).unwrap_or_default();
        Ok(Some(Pmu {
            sysfs,
            driver,
            counters: value(&folder.join("counters")).unwrap_or(usize::MAX),
            fixed: fixed.split_whitespace().filter_map(hex).collect(),
            share: value(&folder.join("share")).unwrap_or(100).min(100),
            folder,
        }))
    }

    /// What the hardware is told to count. `None` for a generic event that it lacks.
    pub fn code_of(&self, attr: &EventAttr) -> Option<u64> {
        let Some(name) = generic_name(attr) else {
            return Some(attr.config);
        };
        hex(&value::<String>(&self.folder.join("generic").join(name))?)
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.sysfs.alias(name).is_some()
    }

    /// A file of `caps`, as a hexadecimal number; 0 if there is none.
    pub fn capability(&self, name: &str) -> u64 {
        let text = self.sysfs.capability(name);
        text.and_then(|text| hex(&text)).unwrap_or(0)
    }

    pub fn runs_on(&self, cpu: Option<u32>) -> bool {
        match (cpu, &self.sysfs.core_cpus) {
            (Some(cpu), Some(own)) => own.contains(cpu),
            _ => true,
        }
    }
}

/// `None` for an event that is given by its code.
pub fn generic_name(attr: &EventAttr) -> Option<String> {
    if !matches!(attr.kind, TYPE_HARDWARE | TYPE_HW_CACHE) {
        return None;
    }
    let plain = EventAttr {
        kind: attr.kind,
        config: attr.config,
        ..EventAttr::default()
    };
    let name = event_name::from_attr(&plain);
    Some(name.split(':').next().unwrap_or_default().to_owned())
}

pub fn value<T: FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

pub fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

fn parse_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(['.', '-']);
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
