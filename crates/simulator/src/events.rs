//! The open events of a simulated machine.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base::Endian;
use perfdata::{AttrFlags, EventAttr, ReadFormat};
use rustix::thread::CapabilitySet;
use sys::seam::{Call, SimulatedEvent, Simulation, Subject};

use crate::description::{Machine, Pmu};
use crate::player::{self, Player};
use crate::request::Request;
use crate::stand_in::{self, StandIn};
use crate::{counts, drivers, kernel};

pub struct Simulator(Arc<Shared>);

struct Shared {
    machine: Machine,
    /// In the order in which they were opened.
    open: Mutex<Vec<Open>>,
}

struct Open {
    fd: RawFd,
    /// Its own descriptor, if it leads.
    leader: RawFd,
    request: Request,
    was_enabled: bool,
    readings: u64,
    player: Option<Player>,
}

impl Simulator {
    pub fn new(machine: Machine) -> Simulator {
        Simulator(Arc::new(Shared {
            machine,
            open: Mutex::default(),
        }))
    }
}

impl Shared {
    fn open_events(&self) -> MutexGuard<'_, Vec<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pmu_of(&self, request: &Request) -> Option<&Pmu> {
        self.machine.pmus.iter().find(|pmu| request.is_on(pmu))
    }

    /// Appends a line to the folder's `calls`, where that file exists.
    fn log(&self, call: Call, answer: &rustix::io::Result<()>, pmu: Option<&Pmu>) {
        let path = self.machine.root.join("calls");
        let Ok(mut file) = File::options().append(true).open(path) else {
            return;
        };
        let attr: String = call.attr.iter().map(|byte| format!("{byte:02x}")).collect();
        let line = format!(
            "{attr} {} {} {} {}\n",
            call.cpu.map_or(-1, i64::from),
            u8::from(call.leader.is_some()),
            answer.err().map_or(0, |errno| errno.raw_os_error()),
            pmu.map_or("-", |pmu| &pmu.sysfs.name),
        );
        _ = file.write_all(line.as_bytes());
    }
}

fn requests(open: &[Open], wanted: impl Fn(&Open) -> bool) -> Vec<Request> {
    let chosen = open.iter().filter(|event| wanted(event));
    chosen.map(|event| event.request.clone()).collect()
}

impl Simulation for Simulator {
    fn root(&self) -> &Path {
        &self.0.machine.root
    }

    fn capabilities(&self) -> CapabilitySet {
        self.0.machine.capabilities
    }

    fn open(
        &self,
        call: Call,
        open_real: fn(Call) -> io::Result<OwnedFd>,
    ) -> io::Result<(OwnedFd, Box<dyn SimulatedEvent>)> {
        let shared = &self.0;
        let mut request = Request {
            attr: EventAttr::parse(call.attr, Endian::NATIVE),
            task: match call.subject {
                Subject::Everything | Subject::Cgroup(_) => None,
                Subject::ThisThread => Some(rustix::thread::gettid().as_raw_pid()),
                Subject::Thread(tid) => Some(tid),
            },
            cpu: call.cpu,
            pmu: None,
        };
        let leader = call.leader.map(|leader| leader.as_raw_fd());

        let mut open = shared.open_events();
        let group = requests(&open, |event| Some(event.leader) == leader);
        let all = requests(&open, |_| true);
        let answer = kernel::open(&shared.machine, &mut request, &group, &all);
        let pmu = shared.pmu_of(&request);
        shared.log(call, &answer, pmu);
        answer?;

        let stand_in = match pmu {
            None => StandIn::Same,
            Some(pmu) if request.samples() && !pmu.driver.traces() => StandIn::Clock,
            Some(_) => StandIn::Dummy,
        };
        let traces = pmu.is_some_and(|pmu| pmu.driver.traces());
        let memory = traces.then(player::new_memory).transpose()?;
        let fd = stand_in::open(stand_in, call, open_real)?;
        open.push(Open {
            fd: fd.as_raw_fd(),
            leader: leader.unwrap_or(fd.as_raw_fd()),
            was_enabled: !request.has(AttrFlags::DISABLED) && leader.is_none()
                || request.has(AttrFlags::ENABLE_ON_EXEC),
            request,
            readings: 0,
            player: None,
        });
        let event = Event {
            shared: shared.clone(),
            memory,
            fd: fd.as_raw_fd(),
        };
        Ok((fd, Box::new(event)))
    }
}

struct Event {
    shared: Arc<Shared>,
    fd: RawFd,
    /// The rings of an event that traces.
    memory: Option<File>,
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "simulated event {}", self.fd)
    }
}

impl SimulatedEvent for Event {
    fn set_enabled(&self, enabled: bool) {
        for event in self.shared.open_events().iter_mut() {
            if enabled && event.fd == self.fd {
                event.was_enabled = true;
                // Trace that cannot be read is trace that the hardware did not write.
                _ = event.player.as_mut().map(Player::play);
            }
        }
    }

    /// Groups and ids are left to the real event, since only samplers read those.
    fn read(&self) -> Option<Vec<u64>> {
        let mut open = self.shared.open_events();
        let index = open.iter().position(|event| event.fd == self.fd)?;
        let pmu = self.shared.pmu_of(&open[index].request)?;
        let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        let format = open[index].request.attr.read_format;
        if !times.contains(format) {
            return None;
        }

        open[index].readings += 1;
        let own = &open[index];
        let mut reading = counts::Reading::default();
        if open.iter().any(|it| it.fd == own.leader && it.was_enabled) {
            let group = requests(&open, |event| event.leader == own.leader);
            let all = requests(&open, |_| true);
            let machine = &self.shared.machine;
            reading = counts::read(machine, pmu, &own.request, &group, &all, own.readings);
        }

        let mut words = vec![reading.value];
        if format.contains(ReadFormat::TOTAL_TIME_ENABLED) {
            words.push(reading.enabled);
        }
        if format.contains(ReadFormat::TOTAL_TIME_RUNNING) {
            words.push(reading.running);
        }
        Some(words)
    }

    /// An accepted filter is written into the PMU's `simulated/filter`, and changes no trace.
    fn set_filter(&self, filter: &str) -> Option<io::Result<()>> {
        let open = self.shared.open_events();
        let own = open.iter().find(|event| event.fd == self.fd)?;
        let pmu = self.shared.pmu_of(&own.request)?;
        Some(
            match drivers::check_address_filters(pmu, &own.request, filter) {
                Ok(()) => std::fs::write(pmu.folder.join("filter"), filter),
                Err(errno) => Err(errno.into()),
            },
        )
    }

    fn ring_memory(&self) -> Option<BorrowedFd<'_>> {
        self.memory.as_ref().map(File::as_fd)
    }

    fn start_trace(&self, id: u64, overwrites: bool) -> io::Result<()> {
        let mut open = self.shared.open_events();
        let own = open.iter_mut().find(|event| event.fd == self.fd);
        let (Some(own), Some(memory)) = (own, &self.memory) else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let pmu = self
            .shared
            .pmu_of(&own.request)
            .ok_or(io::ErrorKind::Unsupported)?;
        let machine = &self.shared.machine;
        let mut player = Player::new(
            machine,
            pmu,
            &own.request,
            memory.try_clone()?,
            id,
            overwrites,
        )?;
        if own.was_enabled {
            player.play()?;
        }
        own.player = Some(player);
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.shared
            .open_events()
            .retain(|event| event.fd != self.fd);
    }
}
