//! This process's privileges, limits and clocks.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

pub use rustix::param::page_size;

/// Whether the kernel honours this process's `CAP_SYS_ADMIN` for perf events.
pub fn is_administrator() -> bool {
    has_any_capability(CapabilitySet::SYS_ADMIN)
}

/// Whether `perf_event_paranoid` does not apply to this process, up to a value of 2.
pub fn may_monitor_everything() -> bool {
    has_any_capability(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN)
}

/// Capabilities inside a user namespace count only for what that namespace owns, and perf events
/// belong to the whole machine.
fn has_any_capability(wanted: CapabilitySet) -> bool {
    if let Some(simulation) = crate::seam::simulation() {
        return simulation.capabilities().intersects(wanted);
    }
    !is_in_user_namespace()
        && rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.intersects(wanted))
}

/// As in a rootless container.
pub fn is_in_user_namespace() -> bool {
    /// The kernel's `PROC_USER_INIT_INO`.
    const INITIAL: u64 = 0xefff_fffd;
    std::fs::metadata("/proc/self/ns/user").is_ok_and(|namespace| namespace.ino() != INITIAL)
}

/// As `uname -m` prints it.
pub fn machine_name() -> Vec<u8> {
    rustix::system::uname().machine().to_bytes().into()
}

pub fn has_seccomp_filter() -> bool {
    std::fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"))
}

/// The limit on open files that this process started with, once it has been raised.
static FIRST_FILE_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Raises the limit on open files as far as it goes.
pub fn allow_many_files() {
    let maximum = FIRST_FILE_LIMIT
        .get_or_init(|| getrlimit(Resource::Nofile))
        .maximum;
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Undoes [`allow_many_files`]. A child would inherit the raised limit, and programs that use
/// `select` or close every descriptor suffer from it.
pub fn restore_file_limit() {
    if let Some(&first) = FIRST_FILE_LIMIT.get() {
        _ = setrlimit(Resource::Nofile, first);
    }
}

/// `None` for no limit.
pub fn open_files_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// In bytes; `None` for no limit.
pub fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// Moves the calling thread to `SCHED_FIFO`.
pub fn set_realtime_priority(priority: i32) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sched_param`, and it outlives the call.
    let error = unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        parameters.sched_priority = priority;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters)
    };
    if error == 0 {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(error))
    }
}

/// Gives the kernel back what the allocator has kept of freed memory.
pub fn release_free_memory() {
    // SAFETY: the call takes no pointers, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Whether a thread or a zombie has this id. Unlike `/proc`, this cannot be hidden.
pub fn thread_exists(tid: i32) -> bool {
    let Some(tid) = rustix::process::Pid::from_raw(tid.max(0)) else {
        return false;
    };
    rustix::process::test_kill_process(tid) != Err(rustix::io::Errno::SRCH)
}

/// A copy of a descriptor that the command line names by its number.
pub fn inherited_file(fd: RawFd) -> io::Result<File> {
    // SAFETY: the call takes no pointers, and fails for a number that is not open.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the copy is new, so nothing else owns it.
        copy => Ok(unsafe { File::from_raw_fd(copy) }),
    }
}

pub fn user_id(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    let mut strings = vec![0; 1 << 14];
    let mut found = std::ptr::null_mut();
    // SAFETY: all zeros is a valid `passwd`, and the buffer is as long as the call is told.
    let entry = unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        libc::getpwnam_r(
            name.as_ptr(),
            &mut entry,
            strings.as_mut_ptr(),
            strings.len(),
            &mut found,
        );
        entry
    };
    (!found.is_null()).then_some(entry.pw_uid)
}

pub struct ClockReading {
    pub now: Duration,
    pub resolution: Duration,
}

/// Reads a POSIX clock.
pub fn read_clock(clock: i32) -> io::Result<ClockReading> {
    // SAFETY: all zeros is a valid `timespec`, and each call writes one.
    unsafe {
        let mut now: libc::timespec = std::mem::zeroed();
        let mut resolution: libc::timespec = std::mem::zeroed();
        if libc::clock_gettime(clock, &mut now) != 0
            || libc::clock_getres(clock, &mut resolution) != 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(ClockReading {
            now: duration_of(now),
            resolution: duration_of(resolution),
        })
    }
}

/// The time by a clock that perf events accept; 0 for any other.
pub fn nanoseconds(clock: i32) -> u64 {
    // SAFETY: all zeros is a valid `timespec`, and the call writes one.
    let now = unsafe {
        let mut now: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &mut now);
        now
    };
    duration_of(now).as_nanos() as u64
}

fn duration_of(time: libc::timespec) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A time since 1970 in the local zone, laid out by `strftime`.
pub fn format_local_time(since_epoch: Duration, format: &CStr) -> String {
    let mut text = [0u8; 128];
    // SAFETY: all zeros is a valid `tm`, and the buffer is as long as the call is told.
    let len = unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(since_epoch.as_secs() as _), &mut parts);
        libc::strftime(
            text.as_mut_ptr().cast(),
            text.len(),
            format.as_ptr(),
            &parts,
        )
    };
    String::from_utf8_lossy(&text[..len]).into_owned()
}

/// How the user's locale writes numbers.
pub struct NumberPunctuation {
    /// Empty where digits are not grouped.
    pub thousands: String,
    pub point: String,
}

/// `None` for a locale that is not installed.
pub fn number_punctuation() -> Option<NumberPunctuation> {
    // SAFETY: the locale is private to this call, and its strings are copied before it is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return None;
        }
        let thousands = CStr::from_ptr(libc::nl_langinfo_l(libc::THOUSEP, locale));
        let thousands = thousands.to_string_lossy().into_owned();
        let point = CStr::from_ptr(libc::nl_langinfo_l(libc::RADIXCHAR, locale));
        let point = point.to_string_lossy().into_owned();
        libc::freelocale(locale);
        Some(NumberPunctuation { thousands, point })
    }
}
