//! The event of the real kernel that stands behind a simulated one.

use std::io;
use std::os::fd::OwnedFd;

use base::Endian;
use perfdata::attr::{SW_CPU_CLOCK, SW_DUMMY, TYPE_SOFTWARE};
use perfdata::{AttrFlags, EventAttr};
use sys::procfs;
use sys::seam::{Call, Subject};

/// In nanoseconds. A period of so many cycles would swamp a clock.
const SHORTEST_PERIOD: u64 = 100_000;

/// What the real kernel is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// The event itself.
    Same,
    /// A clock that takes the samples.
    Clock,
    /// An event that only holds the place.
    Dummy,
}

pub fn open(
    stand_in: StandIn,
    call: Call,
    open_real: fn(Call) -> io::Result<OwnedFd>,
) -> io::Result<OwnedFd> {
    let mut attr = EventAttr::parse(call.attr, Endian::NATIVE);
    if stand_in != StandIn::Same {
        attr = EventAttr {
            kind: TYPE_SOFTWARE,
            config: SW_DUMMY,
            config1: 0,
            config2: 0,
            config3: 0,
            precise_ip: 0,
            ..attr
        };
    }
    if stand_in == StandIn::Clock {
        attr.config = SW_CPU_CLOCK;
        if !attr.flags.contains(AttrFlags::FREQ) {
            attr.sample_period = attr.sample_period.max(SHORTEST_PERIOD);
        }
    }

    // Nothing runs on a simulated machine but ferf and its command.
    let mut subject = call.subject;
    if matches!(subject, Subject::Everything | Subject::Cgroup(_)) {
        subject = Subject::Thread(command().unwrap_or(std::process::id() as i32));
        attr.flags |= AttrFlags::INHERIT;
    }

    let open = |attr: &EventAttr| {
        open_real(Call {
            attr: &attr.encode(attr.size(), Endian::NATIVE),
            subject,
            ..call
        })
    };
    match open(&attr) {
        // The simulated root need not be the real one.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
            attr.flags -= AttrFlags::TEXT_POKE;
            open(&attr)
        }
        answer => answer,
    }
}

/// The pid of the command that ferf has started.
pub fn command() -> Option<i32> {
    let own = std::process::id() as i32;
    let mut processes = procfs::processes().into_iter().rev();
    processes.find(|&pid| procfs::status(pid).is_some_and(|status| status.parent == own))
}
