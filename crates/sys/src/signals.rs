//! Signals as something that a loop can poll for.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

use rustix::event::{EventfdFlags, eventfd};
pub use rustix::process::Signal;

static PENDING: AtomicU64 = AtomicU64::new(0);
static WAKER: AtomicI32 = AtomicI32::new(-1);

/// Catches signals for as long as it lives, and is readable when one has come. A process has one at
/// a time.
pub struct Signals {
    waker: OwnedFd,
    previous: Vec<(libc::c_int, libc::sigaction)>,
}

extern "C" fn on_signal(number: libc::c_int) {
    PENDING.fetch_or(1 << number, SeqCst);
    // SAFETY: `write` is async-signal-safe, and errno is put back for the interrupted code.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(WAKER.load(SeqCst), 1u64.to_ne_bytes().as_ptr().cast(), 8);
        *libc::__errno_location() = errno;
    }
}

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Signals> {
        let mut caught = Signals {
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            previous: vec![],
        };
        PENDING.store(0, SeqCst);
        WAKER.store(caught.waker.as_raw_fd(), SeqCst);
        for &signal in signals {
            // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that
            // these flags imply.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                let mut previous: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = on_signal as *const () as libc::sighandler_t;
                action.sa_flags = libc::SA_RESTART | libc::SA_NOCLDSTOP;
                if libc::sigaction(signal.as_raw(), &action, &mut previous) != 0 {
                    return Err(io::Error::last_os_error());
                }
                // That is how nohup asks for the program to outlive its terminal.
                if signal == Signal::HUP && previous.sa_sigaction == libc::SIG_IGN {
                    libc::sigaction(signal.as_raw(), &previous, std::ptr::null_mut());
                }
                caught.previous.push((signal.as_raw(), previous));
            }
        }
        Ok(caught)
    }

    /// The signals that came since the last call.
    pub fn take(&self) -> impl Iterator<Item = Signal> + use<> {
        _ = rustix::io::read(&self.waker, &mut [0; 8]);
        let pending = PENDING.swap(0, SeqCst);
        (1..64)
            .filter(move |number| pending & 1 << number != 0)
            .filter_map(Signal::from_named_raw)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (number, action) in &self.previous {
            // SAFETY: the action is the one that the kernel reported for this signal.
            unsafe { libc::sigaction(*number, action, std::ptr::null_mut()) };
        }
        WAKER.store(-1, SeqCst);
    }
}

/// Makes a write past the limit on file size fail, as one to a full disk does, instead of ending
/// the process.
pub fn survive_file_size_limit() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler has the signature that `signal` expects. Unlike ignoring, it does not
    // pass to a command.
    unsafe {
        if libc::signal(libc::SIGXFSZ, do_nothing as *const () as libc::sighandler_t)
            == libc::SIG_IGN
        {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
}

/// Ends this process the way `signal` does, which is how a shell learns that a program was
/// interrupted.
pub fn die_by(signal: Signal) -> ! {
    // SAFETY: the default action is valid for every signal.
    unsafe {
        libc::signal(signal.as_raw(), libc::SIG_DFL);
        libc::raise(signal.as_raw());
    }
    std::process::exit(128 + signal.as_raw())
}
