//! Opening events on their CPUs and threads.

mod core_type;
mod fallback;
mod places;
mod refusal;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use base::text::counted;
use base::{Diagnostic, Endian};
use perfdata::attr::{SW_DUMMY, TYPE_SOFTWARE};
use perfdata::{AttrFlags, EventAttr};
use rustix::io::Errno;
use sys::sysfs::Sysfs;
use sys::{EventFd, Subject};

use self::fallback::Fallback;
pub(crate) use self::places::Place;
pub use self::refusal::Exemption;
pub(crate) use self::refusal::paranoid_allows;
use crate::error::IoContext;
use crate::event::{Cpus, Event, Grouping};
use crate::target::{Scope, Thread};
use crate::{Error, Result};

const USER_ONLY: AttrFlags = AttrFlags::EXCLUDE_KERNEL.union(AttrFlags::EXCLUDE_HV);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Sampling,
    /// An event that the machine lacks is no error; it is left without counters.
    Counting,
}

pub(crate) struct Counter {
    pub fd: EventFd,
    pub place: Place,
}

pub(crate) struct OpenEvent {
    /// As it was opened, which may be less than was asked for.
    pub event: Event,
    /// Where it was to be opened.
    pub places: Vec<Place>,
    /// In the order of `places`.
    pub counters: Vec<Counter>,
    /// For an event that ferf samples itself, and that has no counters, and for hardware trace:
    /// whether it is on.
    pub switch: Option<Arc<AtomicBool>>,
}

impl OpenEvent {
    /// Members follow their leader.
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        if let Some(switch) = &self.switch {
            switch.store(enabled, Ordering::Relaxed);
        }
        if self.event.grouping == Grouping::Member {
            return Ok(());
        }
        let verb = if enabled { "enable" } else { "disable" };
        for counter in &self.counters {
            let switched = counter.fd.set_enabled(enabled);
            switched.context(|| format!("cannot {verb} {}", self.event.name))?;
        }
        Ok(())
    }

    pub fn starts_itself(&self) -> bool {
        self.event.attr.flags.contains(AttrFlags::ENABLE_ON_EXEC)
    }

    fn counter_at(&self, place: Place) -> Option<&Counter> {
        self.counters
            .binary_search_by_key(&place, |counter| counter.place)
            .ok()
            .map(|index| &self.counters[index])
    }
}

/// Opens the events disabled. `notes` gets what had to be given up.
pub(crate) fn open_all(
    events: Vec<Event>,
    scope: &Scope,
    purpose: Purpose,
    notes: &mut Vec<Diagnostic>,
) -> Result<Vec<OpenEvent>> {
    let mut opened: Vec<OpenEvent> = Vec::new();
    let mut leader = None;
    for mut event in events {
        if event.grouping != Grouping::Member {
            leader = None;
        } else if leader.is_none() {
            // The first member that the machine has leads.
            event.grouping = Grouping::Leader(String::new());
        }
        let mut opening = Opening {
            scope,
            purpose,
            leader: leader.map(|index| &opened[index]),
            notes,
        };
        let event = opening.open(event)?;
        leader = match event.event.grouping {
            Grouping::Member => leader,
            Grouping::Leader(_) if !event.counters.is_empty() => Some(opened.len()),
            _ => None,
        };
        opened.push(event);
    }
    Ok(opened)
}

/// Counters that never count, and that have to stay open for `record -s` to be complete.
///
/// Where a child has inherited all of its parent's events, the kernel swaps the two sets at a
/// switch between them. A child that ends with the parent's set reports no count. One event that is
/// not inherited prevents the swap.
pub(crate) fn pin_counts_to_threads(opened: &[OpenEvent]) -> Vec<EventFd> {
    let inheritance = AttrFlags::INHERIT | AttrFlags::INHERIT_STAT;
    let mut pins = Vec::new();
    // Before Linux 6.2, hardware and software events are swapped apart, so each event gets its own.
    for open in opened {
        let mut attr = open.event.attr.clone();
        if !attr.flags.contains(inheritance) {
            continue;
        }
        // There are few breakpoints, and they go with the software events.
        if attr.kind == perfdata::attr::TYPE_BREAKPOINT {
            attr = dummy();
        }
        attr.flags -= inheritance | AttrFlags::ENABLE_ON_EXEC;
        attr.flags |= AttrFlags::DISABLED;
        for Counter { place, .. } in &open.counters {
            if let Some(thread) = place.thread
                && place.cpu == open.counters[0].place.cpu
            {
                // The same has just been opened, so this fails where the thread has ended since.
                pins.extend(open_spelt_out(
                    &attr,
                    Subject::Thread(thread.tid),
                    place.cpu,
                    None,
                ));
            }
        }
    }
    pins
}

/// The opening of one event.
struct Opening<'a> {
    scope: &'a Scope,
    purpose: Purpose,
    leader: Option<&'a OpenEvent>,
    notes: &'a mut Vec<Diagnostic>,
}

/// The kernel's answer for one counter.
struct Refused {
    errno: Errno,
    place: Place,
}

impl Opening<'_> {
    fn open(&mut self, mut event: Event) -> Result<OpenEvent> {
        let (places, warning) = places::of(&event, self.scope);
        if let Some(warning) = warning {
            self.note(warning);
        }
        if matches!(event.cpus, Cpus::Whole(_)) {
            event.attr.flags -= AttrFlags::ENABLE_ON_EXEC;
        }
        let cgroup = event.cgroup.as_deref().map(open_cgroup).transpose()?;
        let counters = match event.tool {
            Some(_) => Vec::new(),
            None => self.open_counters(&mut event, &places, cgroup.as_ref())?,
        };

        if let Some(filter) = &event.filter {
            for counter in &counters {
                let filtered = counter.fd.set_filter(filter);
                filtered.map_err(|cause| refusal::explain_filter(&event, filter, cause))?;
            }
        }
        Ok(OpenEvent {
            event,
            places,
            counters,
            switch: None,
        })
    }

    /// Threads that have ended are passed over, unless that leaves none.
    fn open_counters(
        &mut self,
        event: &mut Event,
        places: &[Place],
        cgroup: Option<&File>,
    ) -> Result<Vec<Counter>> {
        let mut counters = Vec::new();
        let mut forbidden_threads = 0;
        let mut passed_over = None;
        for &place in places {
            // All counters of an event must be alike, so only the first may change it.
            let may_change = counters.is_empty();
            let errno = match self.open_counter(event, place, cgroup, may_change) {
                Ok(fd) => {
                    counters.push(Counter { fd, place });
                    continue;
                }
                Err(errno) => errno,
            };
            match errno {
                Errno::SRCH => {
                    passed_over.get_or_insert(Refused { errno, place });
                }
                Errno::ACCESS | Errno::PERM if self.scope.skips_forbidden => {
                    forbidden_threads += u64::from(place.cpu == places[0].cpu);
                    passed_over = Some(Refused { errno, place });
                }
                Errno::NOENT if cgroup.is_some_and(|folder| lacks_controller(folder, place)) => {
                    let name = event.cgroup.as_deref().unwrap_or_default();
                    return Err(refusal::explain_cgroup(name));
                }
                _ if self.purpose == Purpose::Counting && means_unsupported(errno) => {
                    passed_over = None;
                    break;
                }
                _ => return Err(refusal::explain(event, place, errno, self.purpose)),
            }
        }

        if counters.is_empty()
            && let Some(Refused { errno, place }) = passed_over
        {
            return Err(refusal::explain(event, place, errno, self.purpose));
        }
        if forbidden_threads > 0 {
            let threads = counted(forbidden_threads, "thread");
            let message = format!("{threads} left out, which this user may not watch");
            self.note(Diagnostic::warning(message).with_remedy("run ferf as root to include them"));
        }
        Ok(counters)
    }

    /// Tries again with less for as long as something can be given up. `event` is changed only if
    /// that succeeds.
    fn open_counter(
        &mut self,
        event: &mut Event,
        place: Place,
        cgroup: Option<&File>,
        may_change: bool,
    ) -> rustix::io::Result<EventFd> {
        let subject = match (cgroup, place.thread) {
            (Some(folder), _) => Subject::Cgroup(folder.as_fd()),
            (None, Some(thread)) => Subject::Thread(thread.tid),
            (None, None) => Subject::Everything,
        };
        let mut trial = event.clone();
        let mut notes = Vec::new();
        let mut previous = None;
        loop {
            let leader = match self.leader {
                Some(leader) if trial.grouping == Grouping::Member => {
                    Some(&leader.counter_at(place).ok_or(Errno::SRCH)?.fd)
                }
                _ => None,
            };
            // A member starts and stops with its leader.
            trial.attr.flags.set(AttrFlags::DISABLED, leader.is_none());
            let mut attr = trial.attr.clone();
            if leader.is_some() {
                attr.flags -= AttrFlags::ENABLE_ON_EXEC;
            }

            let may_choose_sides = may_change && !trial.settings.exact_sides;
            let open = |attr: &EventAttr| open_spelt_out(attr, subject, place.cpu, leader);
            let mut errno = match open_with_either_side(&mut attr, may_choose_sides, open) {
                Ok(fd) => {
                    *event = Event { attr, ..trial };
                    for note in notes {
                        self.note(note);
                    }
                    return Ok(fd);
                }
                Err(errno) => errno,
            };
            // A PMU that cannot tell the kernel from the user refuses to try, which is a matter of
            // permission still.
            if let Some(denied @ (Errno::ACCESS | Errno::PERM)) = previous
                && matches!(errno, Errno::INVAL | Errno::OPNOTSUPP)
                && !tells_levels_apart(&trial)
            {
                errno = denied;
            }

            if !may_change {
                return Err(errno);
            }
            match fallback::fall_back(&mut trial, errno, self.purpose) {
                Fallback::Silent => {}
                Fallback::Noted(note) => notes.push(note),
                Fallback::Exhausted => return Err(errno),
            }
            previous = Some(errno);
        }
    }

    fn note(&mut self, note: Diagnostic) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// Whether the event is one of the kernel's fixed types or a core's, which can count user code
/// alone.
fn tells_levels_apart(event: &Event) -> bool {
    if event.attr.kind <= perfdata::attr::TYPE_BREAKPOINT || event.trace.is_some() {
        return true;
    }
    let pmus = Sysfs::local().pmus();
    let pmu = pmus.iter().find(|pmu| pmu.kind == event.attr.kind);
    // s390 has other events for user code.
    pmu.is_some_and(|pmu| pmu.is_core() && pmu.name != "cpum_cf")
}

/// Some PMUs cannot leave guests out, such as AMD's IBS, and Apple's cannot take them in. Unless
/// the user has chosen, either will do. `attr` becomes what was accepted.
fn open_with_either_side(
    attr: &mut EventAttr,
    may_choose: bool,
    open: impl Fn(&EventAttr) -> rustix::io::Result<EventFd>,
) -> rustix::io::Result<EventFd> {
    let refusal = match open(attr) {
        Err(errno @ (Errno::INVAL | Errno::OPNOTSUPP)) if may_choose => errno,
        answer => return answer,
    };
    let mut other = attr.clone();
    other.flags.toggle(AttrFlags::EXCLUDE_GUEST);
    match open(&other) {
        Ok(fd) => {
            *attr = other;
            Ok(fd)
        }
        Err(errno) if means_unsupported(errno) => Err(refusal),
        Err(errno) => Err(errno),
    }
}

/// As `open_fd`, also where the kernel is too old to be told a generic event's core type.
fn open_spelt_out(
    attr: &EventAttr,
    subject: Subject,
    cpu: Option<u32>,
    leader: Option<&EventFd>,
) -> rustix::io::Result<EventFd> {
    static KNOWS_CORE_TYPES: OnceLock<bool> = OnceLock::new();
    let Some(pmu) = core_type::named_by(attr) else {
        return open_fd(attr, subject, cpu, leader);
    };
    // An old kernel takes some such events for the first core type's, so cycles are tried.
    let knows_core_types = KNOWS_CORE_TYPES.get_or_init(|| {
        let cycles = EventAttr {
            config: u64::from(pmu) << 32,
            flags: USER_ONLY | AttrFlags::EXCLUDE_GUEST | AttrFlags::DISABLED,
            ..EventAttr::default()
        };
        let answer = open_fd(&cycles, Subject::ThisThread, None, None);
        !matches!(answer, Err(Errno::NOENT | Errno::INVAL))
    });
    if *knows_core_types {
        return open_fd(attr, subject, cpu, leader);
    }
    let respelt = core_type::respell(attr, pmu, cpu).ok_or(Errno::NOENT)?;
    open_fd(&respelt, subject, cpu, leader)
}

fn open_cgroup(name: &str) -> Result<File> {
    let mount = sys::procfs::cgroup_mount().ok_or_else(|| {
        Error::Failed(
            "no cgroup hierarchy is mounted; as root, run `mount -t cgroup2 none /sys/fs/cgroup`"
                .into(),
        )
    })?;
    let folder = mount.join(name.trim_start_matches('/')).join(".");
    File::open(folder)
        .context(|| format!("cannot open the cgroup `{name}` under {}", mount.display()))
}

fn open_fd(
    attr: &EventAttr,
    subject: Subject,
    cpu: Option<u32>,
    leader: Option<&EventFd>,
) -> rustix::io::Result<EventFd> {
    let encoded = attr.encode(attr.size(), Endian::NATIVE);
    EventFd::open(&encoded, subject, cpu, leader)
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))
}

fn means_unsupported(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::NOENT | Errno::OPNOTSUPP | Errno::NODEV | Errno::NXIO | Errno::INVAL
    )
}

/// Whether the kernel accepts the event for this thread's own user code.
pub(crate) fn is_supported(event: &Event) -> bool {
    let mut attr = EventAttr {
        flags: USER_ONLY | AttrFlags::DISABLED,
        ..event.attr.clone()
    };
    let open = |attr: &EventAttr| open_spelt_out(attr, Subject::ThisThread, None, None);
    open_with_either_side(&mut attr, true, open).is_ok()
}

/// Why this process may open no perf event at all, and the remedy. `None` where it may.
pub fn why_perf_events_are_forbidden() -> Option<String> {
    let errno = open_fd(&dummy(), Subject::ThisThread, None, None).err()?;
    let pid = std::process::id() as i32;
    let place = Place {
        cpu: None,
        thread: Some(Thread { pid, tid: pid }),
    };
    let event = Event {
        attr: dummy(),
        ..Event::default()
    };
    refusal::forbidden(&event, place, errno)
}

/// An event that every kernel has.
fn dummy() -> EventAttr {
    EventAttr {
        kind: TYPE_SOFTWARE,
        config: SW_DUMMY,
        flags: USER_ONLY | AttrFlags::DISABLED,
        ..EventAttr::default()
    }
}

/// The kernel answers such a cgroup as it answers an event that it lacks.
fn lacks_controller(cgroup: &File, place: Place) -> bool {
    matches!(
        open_fd(&dummy(), Subject::Cgroup(cgroup.as_fd()), place.cpu, None),
        Err(Errno::NOENT)
    )
}

/// Whether the kernel knows what `set` turns on in an attribute.
pub(crate) fn kernel_knows(set: impl FnOnce(&mut EventAttr)) -> bool {
    let mut attr = dummy();
    set(&mut attr);
    !matches!(
        open_fd(&attr, Subject::ThisThread, None, None),
        Err(Errno::INVAL | Errno::TOOBIG)
    )
}
