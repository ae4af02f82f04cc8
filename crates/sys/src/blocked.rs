//! What procfs says of a thread that is not running. None of it wakes the thread.

use std::io;
use std::os::unix::ffi::OsStringExt;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

/// Where a thread has entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `None` for a page fault or a signal.
    pub call: Option<u64>,
    pub arguments: [u64; 3],
    /// Both are 0 for a kernel thread.
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

fn read(pid: i32, tid: i32, name: &str, buffer: &mut [u8]) -> io::Result<usize> {
    let file = std::fs::File::open(format!("/proc/{pid}/task/{tid}/{name}"))?;
    Ok(rustix::io::read(&file, buffer)?)
}

/// `None` for a thread that runs or could. It takes the permission to trace the thread.
pub fn entry(pid: i32, tid: i32) -> io::Result<Option<Entry>> {
    let mut text = [0; 256];
    let len = read(pid, tid, "syscall", &mut text)?;
    Ok(parse_entry(&text[..len]))
}

fn parse_entry(text: &[u8]) -> Option<Entry> {
    let (call, rest) = text.to_str().ok()?.split_once(' ')?;
    let mut words = Vec::new();
    for word in rest.split_ascii_whitespace() {
        words.push(u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()?);
    }
    let (arguments, &[stack_pointer, instruction_pointer]) = words.split_last_chunk()?;
    Some(Entry {
        call: call.parse().ok(),
        arguments: arguments.first_chunk().copied().unwrap_or_default(),
        stack_pointer,
        instruction_pointer,
    })
}

/// Such as `S` or `D`. `None` once the thread is gone.
pub fn state_letter(pid: i32, tid: i32) -> Option<u8> {
    // The name before it has at most 64 bytes, and only numbers follow.
    let mut text = [0; 128];
    let len = read(pid, tid, "stat", &mut text).ok()?;
    let (_, rest) = text[..len].rsplit_once_str(") ")?;
    rest.first().copied()
}

/// The nanoseconds that a thread has waited for a CPU, where the kernel counts them.
pub fn queue_time(pid: i32, tid: i32) -> Option<u64> {
    let mut text = [0; 128];
    let len = read(pid, tid, "schedstat", &mut text).ok()?;
    text[..len].to_str().ok()?.split(' ').nth(1)?.parse().ok()
}

/// One line of a thread's `stack`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFrame {
    pub function: String,
    pub offset: u64,
    /// Of the function.
    pub size: u64,
}

/// From the leaf outward, without the scheduler's functions. Empty for anyone but root.
pub fn kernel_stack(pid: i32, tid: i32) -> Vec<KernelFrame> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/stack"));
    let text = text.unwrap_or_default();
    text.lines().map_while(parse_kernel_frame).collect()
}

fn parse_kernel_frame(line: &str) -> Option<KernelFrame> {
    let (function, place) = line.split(' ').nth(1)?.split_once("+0x")?;
    let (offset, size) = place.split_once("/0x")?;
    Some(KernelFrame {
        function: function.into(),
        offset: u64::from_str_radix(offset, 16).ok()?,
        size: u64::from_str_radix(size, 16).ok()?,
    })
}

/// A path, or such as `pipe:[1234]`. A named pipe is given as `pipe:`.
pub fn descriptor(tid: i32, fd: u32) -> Option<Vec<u8>> {
    let link = format!("/proc/{tid}/fd/{fd}");
    let target = std::fs::read_link(&link).ok()?.into_os_string().into_vec();
    // The file's server may be just what does not answer, so it is not asked.
    if target.starts_with(b"/")
        && let Ok(status) = statx(CWD, &link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
        && FileType::from_raw_mode(status.stx_mode.into()) == FileType::Fifo
    {
        return Some(b"pipe:".into());
    }
    Some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_the_stack_file() {
        let frame = KernelFrame {
            function: "nfs_wait.isra.0".into(),
            offset: 0x1a,
            size: 0x90,
        };
        let line = "[<0>] nfs_wait.isra.0+0x1a/0x90 [nfs]";
        assert_eq!(parse_kernel_frame(line), Some(frame));
        assert_eq!(parse_kernel_frame("[<0>] 0xffffffffffffffff"), None);
    }

    #[test]
    fn the_three_forms_of_the_syscall_file() {
        let in_call = Entry {
            call: Some(202),
            arguments: [0x10, 0x80, 2],
            stack_pointer: 0x7ffc,
            instruction_pointer: 0x7f12,
        };
        let in_fault = Entry {
            call: None,
            arguments: [0; 3],
            ..in_call
        };
        let line = b"202 0x10 0x80 0x2 0x0 0x0 0x0 0x7ffc 0x7f12\n";
        assert_eq!(parse_entry(line), Some(in_call));
        assert_eq!(parse_entry(b"-1 0x7ffc 0x7f12\n"), Some(in_fault));
        assert_eq!(parse_entry(b"running\n"), None);
    }
}
