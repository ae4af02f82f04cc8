//! Stopping another process's thread for a moment, to read its registers and memory.
//!
//! A thread is traced only for as long as one [`Stopped`] lives. Nothing in it is changed, and its
//! stop is never consumed, so if this process dies the kernel lets the thread go on, with any
//! signal that it was about to get.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::time::Duration;

use libc::{c_int, c_void};

use crate::child::{self, Change};
use crate::process_memory;

/// More than the general registers of any architecture take.
const MAX_REGISTER_BYTES: usize = 512;

/// A thread in a ptrace stop, which ends when this is dropped.
pub struct Stopped {
    tid: i32,
    /// The signal that it was about to get when it stopped, or 0.
    signal: c_int,
    own_child: Option<i32>,
    /// Only the thread that attached may use ptrace on it.
    _not_send: PhantomData<*const ()>,
}

impl Stopped {
    /// Interrupts the thread `tid` of `pid` and waits until it stops, which takes as long as it
    /// sleeps uninterruptibly. `None` if it ends first.
    ///
    /// The calling thread may have no children and trace nothing else. `own_child` is a child of
    /// another thread of this process, which is left to collect its status.
    pub fn interrupt(pid: i32, tid: i32, own_child: Option<i32>) -> io::Result<Option<Stopped>> {
        match request(libc::PTRACE_SEIZE as _, tid, 0) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(None),
            other => other?,
        }
        // Attaching waits for an `exec` to finish, after which the thread has its process's id.
        // If it has ended instead, both fail, and the wait reports that.
        if request(libc::PTRACE_INTERRUPT as _, tid, 0).is_err() {
            _ = request(libc::PTRACE_INTERRUPT as _, pid, 0);
        }

        let Some(change) = wait_for_stop(own_child) else {
            return Ok(None);
        };
        let is_event = change.status >> 8 != 0;
        Ok(Some(Stopped {
            tid: change.tid,
            signal: if is_event { 0 } else { change.status },
            own_child,
            _not_send: PhantomData,
        }))
    }

    /// It differs from the one that was asked for if the thread called `exec` meanwhile.
    pub fn tid(&self) -> i32 {
        self.tid
    }

    /// The general registers as a core file has them. Their size tells a 32-bit thread from a
    /// 64-bit one.
    pub fn registers(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; MAX_REGISTER_BYTES];
        let mut buffer = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        let set = libc::NT_PRSTATUS as usize;
        // SAFETY: the kernel writes at most `iov_len` bytes into the buffer, and then that length.
        if unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.tid, set, &raw mut buffer) } != 0 {
            return Err(io::Error::last_os_error());
        }
        bytes.truncate(buffer.iov_len);
        Ok(bytes)
    }

    /// Fills `buffer` as far as the memory at `address` is readable, and returns how far.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        process_memory::read_some(self.tid, address, buffer).unwrap_or(0)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if request(libc::PTRACE_DETACH as _, self.tid, self.signal as usize).is_err() {
            // It was killed while it was stopped.
            wait_for_stop(self.own_child);
        }
    }
}

/// `None` where the calling thread's one tracee ends instead.
fn wait_for_stop(own_child: Option<i32>) -> Option<Change> {
    // Not by its id, since a thread that calls `exec` takes that of its process.
    let flags = libc::WEXITED | libc::WSTOPPED | libc::__WALL | libc::__WNOTHREAD;
    loop {
        let change = child::peek(None, flags)?;
        if !change.has_ended {
            return Some(change);
        }
        if Some(change.tid) == own_child {
            // Until its owner has collected it, it would be taken for the next tracee.
            std::thread::sleep(Duration::from_millis(1));
        } else {
            // Its parent learns of its end only once its tracer has.
            // SAFETY: a null pointer asks for no status.
            unsafe { libc::waitpid(change.tid, null_mut(), libc::__WALL) };
        }
    }
}

/// For a request that takes no pointer.
fn request(kind: c_int, tid: i32, data: usize) -> io::Result<()> {
    // SAFETY: the requests that come here take `data` as a number.
    if unsafe { libc::ptrace(kind as _, tid, null_mut::<c_void>(), data) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Whether this process may call ptrace at all.
pub fn is_available() -> bool {
    // No thread has this id, so only a filter gives another answer.
    let answer = request(libc::PTRACE_SEIZE as _, 0, 0);
    answer.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Whether the kernel would refuse to let this process trace `tid`. The thread is not disturbed.
pub fn is_forbidden_for(tid: i32) -> bool {
    // Reading memory takes the same permission, and nothing is mapped at address 0.
    let answer = process_memory::read_some(tid, 0, &mut [0]);
    answer.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)))
}
