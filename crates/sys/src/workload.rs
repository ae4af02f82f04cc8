//! A child process that waits before `exec`, so that events can be attached to it first.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::{Signal, child};

/// The name of the child until it runs its command.
pub const NAME_BEFORE_EXEC: &std::ffi::CStr = c"perf-exec";

#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub user_time: Duration,
    pub system_time: Duration,
}

/// Dropping one that was never released ends it unrun; one that still runs is sent SIGTERM.
pub struct Workload {
    pid: i32,
    gate: Option<UnixStream>,
    ended: Option<Ended>,
}

impl Workload {
    /// `stdout_to_stderr` keeps the command's output out of a recording that goes to standard
    /// output.
    pub fn prepare(command: &[OsString], stdout_to_stderr: bool) -> io::Result<Workload> {
        let words = command
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        if words.is_empty() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let argv: Vec<_> = words
            .iter()
            .map(|word| word.as_ptr())
            .chain([std::ptr::null()])
            .collect();
        let (gate, childs_end) = UnixStream::pair()?;
        // SAFETY: the child calls only async-signal-safe functions, on memory prepared above, and
        // never returns.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: this is the child, and `argv` holds at least one C string and ends with a
            // null pointer.
            0 => unsafe {
                wait_and_exec(
                    gate.as_raw_fd(),
                    childs_end.as_raw_fd(),
                    &argv,
                    stdout_to_stderr,
                )
            },
            pid => Ok(Workload {
                pid,
                gate: Some(gate),
                ended: None,
            }),
        }
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Lets the command run. Returns once it does, or with the reason why it cannot.
    pub fn release(&mut self) -> io::Result<()> {
        let Some(mut gate) = self.gate.take() else {
            return Ok(());
        };
        gate.write_all(&[1])?;
        let mut errno = [0; 4];
        // A successful exec closes the child's end.
        if gate.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        self.wait();
        Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
    }

    pub fn try_wait(&mut self) -> Option<Ended> {
        self.reap(libc::WNOHANG)
    }

    pub fn wait(&mut self) -> Option<Ended> {
        self.reap(0)
    }

    pub fn signal(&self, signal: Signal) {
        if self.ended.is_none() {
            // SAFETY: the call takes no pointers. The pid is still the child's, which has not been
            // reaped.
            unsafe { libc::kill(self.pid, signal.as_raw()) };
        }
    }

    fn reap(&mut self, options: libc::c_int) -> Option<Ended> {
        if self.ended.is_some() {
            return self.ended;
        }
        // The child's ptrace stops are reported here too, and belong to the thread that traces it.
        while !child::peek(Some(self.pid), libc::WEXITED | options)?.has_ended {
            if options & libc::WNOHANG != 0 {
                return None;
            }
            std::thread::yield_now();
        }
        let mut status = 0;
        // SAFETY: all zeros is a valid `rusage`.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live values of the right types.
        if unsafe { libc::wait4(self.pid, &mut status, options, &mut usage) } == self.pid {
            self.ended = Some(Ended {
                status: ExitStatus::from_raw(status),
                user_time: duration_of(usage.ru_utime),
                system_time: duration_of(usage.ru_stime),
            });
        }
        self.ended
    }
}

fn duration_of(time: libc::timeval) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)
}

impl Drop for Workload {
    fn drop(&mut self) {
        if self.gate.is_some() {
            self.signal(Signal::KILL);
            self.wait();
        }
        self.signal(Signal::TERM);
    }
}

/// # Safety
/// Only for a new child. `argv` is a list of one or more C strings that ends with a null pointer.
unsafe fn wait_and_exec(
    parents_end: RawFd,
    gate: RawFd,
    argv: &[*const libc::c_char],
    stdout_to_stderr: bool,
) -> ! {
    // SAFETY: none of these calls allocates or locks, and each buffer is as long as its call is
    // told.
    unsafe {
        libc::close(parents_end);
        // Rust ignores SIGPIPE, and a command would inherit that.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::prctl(libc::PR_SET_NAME, NAME_BEFORE_EXEC.as_ptr());
        if stdout_to_stderr {
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        let mut go = 0u8;
        if libc::read(gate, (&raw mut go).cast(), 1) == 1 {
            libc::execvp(argv[0], argv.as_ptr());
            let errno = (*libc::__errno_location()).to_ne_bytes();
            libc::write(gate, errno.as_ptr().cast(), errno.len());
        }
        libc::_exit(127)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Workload {
        Workload::prepare(&["sh".into(), "-c".into(), script.into()], false).unwrap()
    }

    #[test]
    fn the_command_runs_only_when_released() {
        let folder = tempfile::tempdir().unwrap();
        let mark = folder.path().join("ran");
        let script = format!("touch {}; exit 7", mark.display());
        drop(shell(&script));
        assert!(!mark.exists());
        let mut workload = shell(&script);
        workload.release().unwrap();
        assert_eq!(workload.wait().unwrap().status.code(), Some(7));
        assert!(mark.exists());
    }

    #[test]
    fn a_failed_exec_is_an_error() {
        let mut workload = Workload::prepare(&["/no/such/program".into()], false).unwrap();
        assert_eq!(
            workload.release().unwrap_err().kind(),
            io::ErrorKind::NotFound
        );
    }
}
