//! Opening events on their CPUs and threads.

mod fallback;
mod refusal;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use base::text::counted;
use base::{Diagnostic, Endian};
use perfdata::attr::{SW_DUMMY, TYPE_SOFTWARE};
use perfdata::{AttrFlags, EventAttr};
use rustix::io::Errno;
use sys::{EventFd, Subject};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub cpu: Option<u32>,
    pub thread: Option<Thread>,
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
}

impl OpenEvent {
    /// Members follow their leader.
    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let mut counters = self
            .counters
            .iter()
            .filter(|_| self.event.grouping != Grouping::Member);
        let switched = counters.try_for_each(|counter| counter.fd.set_enabled(enabled));
        switched.context(|| {
            format!(
                "cannot {} {}",
                if enabled { "enable" } else { "disable" },
                self.event.name
            )
        })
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

/// The opening of one event.
struct Opening<'a> {
    scope: &'a Scope,
    purpose: Purpose,
    leader: Option<&'a OpenEvent>,
    notes: &'a mut Vec<Diagnostic>,
}

impl Opening<'_> {
    fn open(&mut self, mut event: Event) -> Result<OpenEvent> {
        let places = places_of(&event, self.scope);
        if matches!(event.cpus, Cpus::Whole(_)) {
            event.attr.flags -= AttrFlags::ENABLE_ON_EXEC;
        }
        let cgroup = event.cgroup.as_deref().map(open_cgroup).transpose()?;
        let (mut counters, mut forbidden, mut last_refusal) = (Vec::new(), 0, None);
        for &place in places
            .iter()
            .filter(|_| event.tool.is_none())
            .collect::<Vec<_>>()
        {
            // All counters of an event must be alike, so only the first may change it.
            match self.open_counter(&mut event, place, cgroup.as_ref(), counters.is_empty()) {
                Ok(fd) => counters.push(Counter { fd, place }),
                Err(Errno::SRCH) => last_refusal = last_refusal.or(Some((Errno::SRCH, place))),
                Err(errno @ (Errno::ACCESS | Errno::PERM)) if self.scope.skips_forbidden => {
                    forbidden += u64::from(place.cpu == places[0].cpu);
                    last_refusal = Some((errno, place));
                }
                Err(Errno::NOENT)
                    if cgroup
                        .as_ref()
                        .is_some_and(|folder| lacks_controller(folder, place)) =>
                {
                    return Err(refusal::explain_cgroup(
                        event.cgroup.as_deref().unwrap_or_default(),
                    ));
                }
                Err(errno) if self.purpose == Purpose::Counting && means_unsupported(errno) => {
                    last_refusal = None;
                    break;
                }
                Err(errno) => return Err(refusal::explain(&event, place, errno, self.purpose)),
            }
        }
        if let (Some((errno, place)), true) = (last_refusal, counters.is_empty()) {
            return Err(refusal::explain(&event, place, errno, self.purpose));
        }
        if forbidden > 0 {
            let message = format!(
                "{} left out, which this user may not watch",
                counted(forbidden, "thread")
            );
            self.note(Diagnostic::warning(message).with_remedy("run ferf as root to include them"));
        }
        if let Some(filter) = &event.filter {
            let filtered = counters
                .iter()
                .try_for_each(|counter| counter.fd.set_filter(filter));
            filtered.map_err(|cause| refusal::explain_filter(&event, filter, cause))?;
        }
        Ok(OpenEvent {
            event,
            places,
            counters,
        })
    }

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
        let (mut trial, mut concessions) = (event.clone(), Vec::new());
        let mut previous = None;
        loop {
            let leader = match self.leader.filter(|_| trial.grouping == Grouping::Member) {
                Some(leader) => Some(&leader.counter_at(place).ok_or(Errno::SRCH)?.fd),
                None => None,
            };
            trial.attr.flags.set(AttrFlags::DISABLED, leader.is_none());
            let mut attr = trial.attr.clone();
            attr.flags.set(
                AttrFlags::ENABLE_ON_EXEC,
                leader.is_none() && attr.flags.contains(AttrFlags::ENABLE_ON_EXEC),
            );
            let errno = match open_fd(&attr, subject, place.cpu, leader) {
                Ok(fd) => {
                    *event = Event { attr, ..trial };
                    concessions
                        .into_iter()
                        .flatten()
                        .for_each(|note| self.note(note));
                    return Ok(fd);
                }
                Err(errno) => errno,
            };
            // A PMU that cannot tell the kernel from the user refuses to try, which is a matter of permission still.
            let errno = match previous {
                Some(denied @ (Errno::ACCESS | Errno::PERM))
                    if errno == Errno::INVAL && !is_generic(&trial) =>
                {
                    denied
                }
                _ => errno,
            };
            match may_change
                .then(|| fallback::concede(&mut trial, errno, self.purpose))
                .flatten()
            {
                Some(concession) => concessions.push(concession.note),
                None => return Err(errno),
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

/// Whether the event is one of the kernel's fixed types or a core's, all of which tell privilege levels apart.
fn is_generic(event: &Event) -> bool {
    event.attr.kind <= perfdata::attr::TYPE_BREAKPOINT || matches!(event.cpus, Cpus::Only(_))
}

fn places_of(event: &Event, scope: &Scope) -> Vec<Place> {
    let cpus: Vec<Option<u32>> = match (&event.cpus, &scope.cpus) {
        (Cpus::Whole(cpus), _) => {
            return cpus
                .iter()
                .map(|cpu| Place {
                    cpu: Some(cpu),
                    thread: None,
                })
                .collect();
        }
        (Cpus::Only(own), Some(cpus)) => cpus
            .iter()
            .filter(|&cpu| own.contains(cpu))
            .map(Some)
            .collect(),
        (Cpus::Any, Some(cpus)) => cpus.iter().map(Some).collect(),
        (_, None) => vec![None],
    };
    let threads: Vec<Option<Thread>> = scope
        .threads
        .as_ref()
        .map_or(vec![None], |all| all.iter().copied().map(Some).collect());
    cpus.into_iter()
        .flat_map(|cpu| threads.iter().map(move |&thread| Place { cpu, thread }))
        .collect()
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
    let to_errno = |error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL);
    EventFd::open(
        &attr.encode(attr.size(), Endian::NATIVE),
        subject,
        cpu,
        leader,
    )
    .map_err(to_errno)
}

fn means_unsupported(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::NOENT | Errno::OPNOTSUPP | Errno::NODEV | Errno::NXIO | Errno::INVAL
    )
}

/// Whether the kernel accepts the event for this thread's own user code.
pub(crate) fn is_supported(event: &Event) -> bool {
    let attr = EventAttr {
        flags: USER_ONLY | AttrFlags::DISABLED,
        ..event.attr.clone()
    };
    open_fd(&attr, Subject::ThisThread, None, None).is_ok()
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
