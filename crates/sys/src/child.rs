//! Looking at what `wait` would report, without consuming it.
#![allow(unsafe_code)]

use std::io;

use libc::c_int;

pub(crate) struct Change {
    pub tid: i32,
    /// Otherwise it has stopped.
    pub has_ended: bool,
    /// For a ptrace stop, the signal, with the event in the second byte.
    pub status: c_int,
}

/// `waitid` for the child or tracee `tid`, or for any. `None` where there is no such child, or
/// with `WNOHANG`, nothing to report.
pub(crate) fn peek(tid: Option<i32>, flags: c_int) -> Option<Change> {
    let kind = if tid.is_some() {
        libc::P_PID
    } else {
        libc::P_ALL
    };
    let id = tid.unwrap_or(0) as libc::id_t;
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a live value of the right type.
    while unsafe { libc::waitid(kind, id, &mut info, flags | libc::WNOWAIT) } != 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }

    // SAFETY: `waitid` has filled in the fields for a child, or left them zero.
    let change = unsafe {
        Change {
            tid: info.si_pid(),
            has_ended: matches!(
                info.si_code,
                libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED
            ),
            status: info.si_status(),
        }
    };
    if change.tid == 0 {
        return None;
    }
    Some(change)
}
