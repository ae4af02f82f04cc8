//! `perf_event_open` and the operations on what it returns.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::ioctl::{Opcode, opcode};

use crate::seam::{self, Call, SimulatedEvent, Subject};

const FLAG_PID_CGROUP: libc::c_ulong = 1 << 2;
const FLAG_FD_CLOEXEC: libc::c_ulong = 1 << 3;

const ENABLE: Opcode = opcode::none(b'$', 0);
const DISABLE: Opcode = opcode::none(b'$', 1);
const SET_OUTPUT: Opcode = opcode::none(b'$', 5);
const SET_FILTER: Opcode = opcode::write::<usize>(b'$', 6);
const ID: Opcode = opcode::read::<usize>(b'$', 7);

#[derive(Debug)]
pub struct EventFd {
    /// Dropped first, while the descriptor's number is still its own.
    simulated: Option<Box<dyn SimulatedEvent>>,
    fd: OwnedFd,
}

impl EventFd {
    /// `attr` is a `struct perf_event_attr` in native byte order. Without a CPU, the event follows
    /// its thread.
    pub fn open(
        attr: &[u8],
        subject: Subject,
        cpu: Option<u32>,
        leader: Option<&EventFd>,
    ) -> io::Result<EventFd> {
        let call = Call {
            attr,
            subject,
            cpu,
            leader: leader.map(EventFd::as_fd),
        };
        let Some(simulation) = seam::simulation() else {
            return Ok(EventFd {
                simulated: None,
                fd: open_real(call)?,
            });
        };
        let (fd, simulated) = simulation.open(call, open_real)?;
        Ok(EventFd {
            simulated: Some(simulated),
            fd,
        })
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        if let Some(simulated) = &self.simulated {
            simulated.set_enabled(enabled);
        }
        // SAFETY: both requests take flags by value.
        unsafe { self.ioctl(if enabled { ENABLE } else { DISABLE }, 0) }
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn redirect_to(&self, owner: &EventFd) -> io::Result<()> {
        if self
            .simulated
            .as_ref()
            .is_some_and(|it| it.ring_memory().is_some())
        {
            return Ok(());
        }
        // SAFETY: the request takes a descriptor by value.
        unsafe { self.ioctl(SET_OUTPUT, owner.fd.as_raw_fd() as usize) }
    }

    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        if let Some(answer) = self.simulated.as_ref().and_then(|it| it.set_filter(filter)) {
            return answer;
        }
        let filter = CString::new(filter)?;
        // SAFETY: the request reads a C string, which outlives the call.
        unsafe { self.ioctl(SET_FILTER, filter.as_ptr().expose_provenance()) }
    }

    /// The number that marks this event's records.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0u64;
        // SAFETY: the request writes one u64.
        unsafe { self.ioctl(ID, (&raw mut id).expose_provenance())? };
        Ok(id)
    }

    /// The words that the attribute's `read_format` asks for; `most` is an upper bound on their
    /// number. There are none for a pinned event that lost its counter.
    pub fn read(&self, most: usize) -> io::Result<Vec<u64>> {
        if let Some(words) = self.simulated.as_ref().and_then(|it| it.read()) {
            return Ok(words);
        }
        let mut bytes = vec![0; most * 8];
        let len = rustix::io::retry_on_intr(|| rustix::io::read(&self.fd, &mut bytes[..]))?;
        Ok(bytes[..len]
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word))
            .collect())
    }

    /// What is mapped to get at the event's rings.
    pub(crate) fn ring_memory(&self) -> BorrowedFd<'_> {
        let simulated = self.simulated.as_ref().and_then(|it| it.ring_memory());
        simulated.unwrap_or(self.fd.as_fd())
    }

    pub(crate) fn note_trace_ring(&self, overwrites: bool) -> io::Result<()> {
        match &self.simulated {
            Some(simulated) => simulated.start_trace(self.id()?, overwrites),
            None => Ok(()),
        }
    }

    /// # Safety
    /// `argument` must be what `request` expects.
    unsafe fn ioctl(&self, request: Opcode, argument: usize) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the caller answers for the argument.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, argument) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn open_real(call: Call) -> io::Result<OwnedFd> {
    let Call {
        attr,
        subject,
        cpu,
        leader,
    } = call;
    let stated_size = base::Endian::NATIVE.u32_at(attr, 4);
    if attr.len() < 64 || stated_size != u32::try_from(attr.len()).ok() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // The kernel writes the size that it knows into an attribute that is too large.
    let mut attr = attr.to_vec();
    let (pid, flags) = match subject {
        Subject::Everything => (-1, FLAG_FD_CLOEXEC),
        Subject::ThisThread => (0, FLAG_FD_CLOEXEC),
        Subject::Thread(tid) => (tid, FLAG_FD_CLOEXEC),
        Subject::Cgroup(folder) => (folder.as_raw_fd(), FLAG_FD_CLOEXEC | FLAG_PID_CGROUP),
    };
    let cpu = cpu.map_or(-1, |cpu| cpu as libc::c_int);
    let leader = leader.map_or(-1, |leader| leader.as_raw_fd());
    // SAFETY: the buffer is writable, and as long as its size field says.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            attr.as_mut_ptr(),
            pid,
            cpu,
            leader,
            flags,
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as libc::c_int) })
}
