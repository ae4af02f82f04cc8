//! An event as the simulated kernel sees it.

use perfdata::{AttrFlags, EventAttr, SampleType};

use crate::description::Pmu;

/// An event that is open, or that is being opened.
#[derive(Clone, Debug)]
pub struct Request {
    pub attr: EventAttr,
    /// `None` for all that runs on a CPU.
    pub task: Option<i32>,
    pub cpu: Option<u32>,
    /// The type of the PMU that took it. `None` for the real kernel's.
    pub pmu: Option<u32>,
}

impl Request {
    pub fn samples(&self) -> bool {
        self.attr.sample_period != 0
    }

    pub fn has(&self, flags: AttrFlags) -> bool {
        self.attr.flags.intersects(flags)
    }

    pub fn wants(&self, fields: SampleType) -> bool {
        self.attr.sample_type.intersects(fields)
    }

    pub fn is_on(&self, pmu: &Pmu) -> bool {
        self.pmu == Some(pmu.sysfs.kind)
    }

    /// `event_has_any_exclude_flag`
    pub fn excludes_anything(&self) -> bool {
        self.has(
            AttrFlags::EXCLUDE_USER
                | AttrFlags::EXCLUDE_KERNEL
                | AttrFlags::EXCLUDE_HV
                | AttrFlags::EXCLUDE_IDLE
                | AttrFlags::EXCLUDE_HOST
                | AttrFlags::EXCLUDE_GUEST,
        )
    }
}
