//! Reading another process's memory, which neither stops it nor tells it.
#![allow(unsafe_code)]

use std::io;

/// The most parts that the kernel takes in one call.
const MOST_PARTS: usize = 1024;

/// Fills each buffer from its address. It takes the permission to trace the process.
pub fn read<'a>(pid: i32, parts: impl Iterator<Item = (u64, &'a mut [u8])>) -> io::Result<()> {
    let mut local = Vec::new();
    let mut remote = Vec::new();
    for (address, buffer) in parts {
        let iov_len = buffer.len();
        local.push(libc::iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len,
        });
        remote.push(libc::iovec {
            iov_base: address as usize as *mut libc::c_void,
            iov_len,
        });
    }
    for (local, remote) in local.chunks(MOST_PARTS).zip(remote.chunks(MOST_PARTS)) {
        let count = local.len() as libc::c_ulong;
        // SAFETY: each local part is a buffer that is borrowed exclusively for all of `'a`. The
        // remote ones are only read, and the kernel checks them.
        let length = unsafe {
            libc::process_vm_readv(pid, local.as_ptr(), count, remote.as_ptr(), count, 0)
        };
        if length < 0 {
            return Err(io::Error::last_os_error());
        }
        if length as usize != local.iter().map(|part| part.iov_len).sum::<usize>() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// Fills as much of the buffer as is mapped, and gives that length.
pub fn read_some(pid: i32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: address as usize as *mut libc::c_void,
        iov_len: buffer.len(),
    };
    // SAFETY: as in `read`.
    let length = unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) };
    usize::try_from(length).map_err(|_| io::Error::last_os_error())
}
