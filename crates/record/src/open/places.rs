//! On which CPUs and threads an event is opened.

use base::Diagnostic;
use sys::CpuSet;
use sys::sysfs::Sysfs;

use crate::event::{Cpus, Event};
use crate::target::{Scope, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub cpu: Option<u32>,
    pub thread: Option<Thread>,
}

impl Place {
    /// The counters on one CPU share a ring, whichever thread they watch.
    pub fn ring(self) -> Place {
        match self.cpu {
            Some(_) => Place {
                thread: None,
                ..self
            },
            None => self,
        }
    }
}

/// Sorted, with a warning where they are not the CPUs that were asked for.
pub(super) fn of(event: &Event, scope: &Scope) -> (Vec<Place>, Option<Diagnostic>) {
    let Cpus::Whole(mask) = &event.cpus else {
        return (everywhere(event, scope), None);
    };
    // Maps and tasks are tracked on all CPUs, whichever are sampled.
    let asked = match &scope.cpus {
        Some(asked) if !event.attr.is_dummy() => asked,
        _ => return (whole_cpus(mask), None),
    };
    let narrowed: CpuSet = mask.iter().filter(|&cpu| asked.contains(cpu)).collect();
    if !narrowed.is_empty() {
        return (whole_cpus(&narrowed), None);
    }

    let sysfs = Sysfs::local();
    let socket_of = |cpu| sysfs.cpu_place(cpu).socket;
    let sockets: Vec<u32> = asked.iter().map(socket_of).collect();
    let mut near: CpuSet = mask
        .iter()
        .filter(|&cpu| sockets.contains(&socket_of(cpu)))
        .collect();
    if near.is_empty() {
        near = mask.clone();
    }
    let warning = Diagnostic::warning(format!(
        "{} is read through CPU {near}, since its PMU is not on CPU {asked}",
        event.name
    ));
    let remedy = format!("choose among CPU {mask} with -C");
    (whole_cpus(&near), Some(warning.with_remedy(remedy)))
}

fn whole_cpus(cpus: &CpuSet) -> Vec<Place> {
    let place = |cpu| Place {
        cpu: Some(cpu),
        thread: None,
    };
    cpus.iter().map(place).collect()
}

fn everywhere(event: &Event, scope: &Scope) -> Vec<Place> {
    let cpus: Vec<Option<u32>> = match (&event.cpus, &scope.cpus) {
        (Cpus::Only(own), Some(cpus)) => cpus
            .iter()
            .filter(|&cpu| own.contains(cpu))
            .map(Some)
            .collect(),
        (_, Some(cpus)) => cpus.iter().map(Some).collect(),
        (_, None) => vec![None],
    };
    let threads: Vec<Option<Thread>> = match &scope.threads {
        Some(threads) => threads.iter().copied().map(Some).collect(),
        None => vec![None],
    };

    let mut places = Vec::new();
    for cpu in cpus {
        for &thread in &threads {
            places.push(Place { cpu, thread });
        }
    }
    places
}
