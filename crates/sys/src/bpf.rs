//! The BPF programs that are loaded, with their JIT-compiled code.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROG_GET_NEXT_ID: libc::c_int = 11;
const PROG_GET_FD_BY_ID: libc::c_int = 13;
const OBJ_GET_INFO_BY_FD: libc::c_int = 15;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub id: u32,
    pub tag: [u8; 8],
    /// At most 15 bytes.
    pub name: Vec<u8>,
    /// None where the program is interpreted, or its addresses are hidden from this process.
    pub functions: Vec<Function>,
    /// The code of all functions, one after the other.
    pub code: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub address: u64,
    pub len: u32,
    pub tag: [u8; 8],
}

/// `struct bpf_prog_info`, as far as `prog_tags`.
#[repr(C, align(8))]
#[derive(Default)]
struct Info {
    _kind: u32,
    id: u32,
    tag: [u8; 8],
    code_len: u32,
    _translated_len: u32,
    code: u64,
    _load: [u64; 4],
    name: [u8; 16],
    _device: [u64; 3],
    address_count: u32,
    len_count: u32,
    addresses: u64,
    lens: u64,
    _debug_information: [u32; 13],
    tag_count: u32,
    tags: u64,
}

const _: () = assert!(size_of::<Info>() == 192);

/// # Safety
/// `attr` must be laid out as `command` expects, and the addresses in it must be of writable memory
/// of the stated size.
unsafe fn bpf<T>(command: libc::c_int, attr: &mut T) -> io::Result<libc::c_int> {
    // SAFETY: the size is that of `attr`; the caller answers for its content.
    match unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            std::ptr::from_mut(attr),
            size_of::<T>(),
        )
    } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as libc::c_int),
    }
}

/// None for a process without `CAP_SYS_ADMIN`.
pub fn program_ids() -> impl Iterator<Item = u32> {
    std::iter::successors(next_id(0), |&id| next_id(id))
}

fn next_id(after: u32) -> Option<u32> {
    let mut attr = [after, 0, 0];
    // SAFETY: the command takes an id, room for the next, and flags.
    unsafe { bpf(PROG_GET_NEXT_ID, &mut attr) }.ok()?;
    Some(attr[1])
}

pub fn program(id: u32) -> io::Result<Program> {
    // SAFETY: the command takes an id, an unused word and flags, and returns a descriptor that
    // nothing else owns.
    let fd = unsafe { OwnedFd::from_raw_fd(bpf(PROG_GET_FD_BY_ID, &mut [id, 0, 0])?) };
    let mut sizes = Info::default();
    // SAFETY: all lengths are zero, so the kernel only reports the real ones.
    unsafe { fill(&fd, &mut sizes)? };

    let mut code = vec![0u8; sizes.code_len as usize];
    let mut addresses = vec![0u64; sizes.address_count as usize];
    let mut lens = vec![0u32; sizes.len_count as usize];
    let mut tags = vec![[0u8; 8]; sizes.tag_count as usize];
    let mut info = Info {
        code_len: sizes.code_len,
        code: code.as_mut_ptr().expose_provenance() as u64,
        address_count: sizes.address_count,
        addresses: addresses.as_mut_ptr().expose_provenance() as u64,
        len_count: sizes.len_count,
        lens: lens.as_mut_ptr().expose_provenance() as u64,
        tag_count: sizes.tag_count,
        tags: tags.as_mut_ptr().expose_provenance() as u64,
        ..Info::default()
    };
    // SAFETY: each array has the length that is stated beside its address.
    unsafe { fill(&fd, &mut info)? };

    // The kernel clears the address of an array that it will not reveal.
    if info.code == 0 || info.addresses == 0 || code.is_empty() {
        code.clear();
        addresses.clear();
    }
    let functions = addresses
        .into_iter()
        .zip(lens)
        .zip(tags)
        .map(|((address, len), tag)| Function { address, len, tag });
    let name = base::text::until_nul(&info.name).to_vec();
    Ok(Program {
        id: info.id,
        tag: info.tag,
        name,
        functions: functions.collect(),
        code,
    })
}

/// # Safety
/// The addresses in `info` must be of writable arrays of the lengths that it states.
unsafe fn fill(program: &OwnedFd, info: &mut Info) -> io::Result<()> {
    #[repr(C, align(8))]
    struct Attr {
        fd: u32,
        size: u32,
        address: u64,
    }
    let mut attr = Attr {
        fd: program.as_raw_fd() as u32,
        size: size_of::<Info>() as u32,
        address: std::ptr::from_mut(info).expose_provenance() as u64,
    };
    // SAFETY: the command takes a descriptor, and the size and address of the structure to fill.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attr) }?;
    Ok(())
}
