//! A system call's arguments and its result, as text.

use std::io::{self, Write};

use analysis::syscalls::{Entry, Exit, Name};
use base::text::printable;
use base::{Arch, syscall};

use super::constants;
use super::signatures::{self, Kind};
use crate::number;

const AT_FDCWD: i32 = -100;
/// `ERESTARTSYS`. From here on no program sees an error, so the C library has no text for it.
const FIRST_INTERNAL_ERROR: i32 = 512;
/// With neither of these, `open` ignores its mode, which then holds whatever the register did.
const CREATES_A_FILE: u64 = 0o100 | 0o20000000;
const RETURN_ADDRESSES: [&str; 6] = [
    "brk",
    "mmap",
    "mmap2",
    "mremap",
    "shmat",
    "map_shadow_stack",
];

fn word(value: u64, arch: Arch) -> u64 {
    match arch.traits().word_size {
        4 => u64::from(value as u32),
        _ => value,
    }
}

/// As in perf, a plain number is left out where it is zero.
pub(super) fn push_arguments(line: &mut Vec<u8>, entry: &Entry) {
    let parameters = match entry.name {
        Name::Known(name) => signatures::parameters(name, entry.arch),
        Name::Unknown(_) => None,
    };
    let start = line.len();
    for index in 0..parameters.map_or(entry.arguments.len(), <[_]>::len) {
        let before = line.len();
        if before > start {
            line.extend_from_slice(b", ");
        }
        let mut kind = Kind::Hex;
        match parameters {
            Some(parameters) => {
                kind = parameters[index].kind;
                line.extend_from_slice(parameters[index].name.as_bytes());
            }
            None => _ = write!(line, "arg{index}"),
        }
        line.extend_from_slice(b": ");

        let before_value = line.len();
        push_value(line, entry, index, kind);
        if line.len() == before_value {
            line.truncate(before);
        }
    }
}

fn push_value(line: &mut Vec<u8>, entry: &Entry, index: usize, kind: Kind) {
    let value = word(entry.arguments[index], entry.arch);
    if let (Kind::Path | Kind::Hex, Some(path)) = (kind, &entry.paths[index]) {
        _ = write!(line, "\"{}\"", printable(path));
        return;
    }
    match kind {
        Kind::Named(names) => names(entry.arch).push(line, value as u32),
        Kind::Descriptor if value as i32 == AT_FDCWD => line.extend_from_slice(b"CWD"),
        Kind::Descriptor => {
            number::decimal(line, value as i32, 0);
            if let Some(file) = &entry.files[index] {
                _ = write!(line, "<{}>", printable(file));
            }
        }
        _ if value == 0 => {}
        Kind::Mode => {
            let opens = matches!(entry.name, Name::Known("open" | "openat"));
            if !opens || entry.arguments[index - 1] & CREATES_A_FILE != 0 {
                constants::MODE.push(line, u32::from(value as u16));
            }
        }
        Kind::Int => number::decimal(line, value as i32, 0),
        Kind::Long if entry.arch.traits().word_size == 4 => number::decimal(line, value as i32, 0),
        Kind::Long => number::decimal(line, value as i64, 0),
        Kind::Unsigned => number::decimal(line, value as u32, 0),
        Kind::Size => number::decimal(line, value, 0),
        Kind::Hex | Kind::Path => {
            line.extend_from_slice(b"0x");
            number::hex(line, value, 0);
        }
    }
}

/// What `strerror` says, and so what people know. The kernel's headers have other words.
fn library_text(error: i32) -> String {
    let mut text = io::Error::from_raw_os_error(error).to_string();
    text.truncate(text.find(" (os error").unwrap_or(text.len()));
    text
}

pub(super) fn push_result(line: &mut Vec<u8>, exit: &Exit) {
    let Some(value) = exit.value else {
        return line.push(b'?');
    };
    if let Some(error) = syscall::error_number(value) {
        _ = match syscall::error(error) {
            Some((name, _)) if error < FIRST_INTERNAL_ERROR => {
                write!(line, "-1 {name} ({})", library_text(error))
            }
            Some((name, description)) => write!(line, "-1 {name} ({description})"),
            None => write!(line, "-1 (error {error})"),
        };
    } else if matches!(exit.name, Name::Known(name) if RETURN_ADDRESSES.contains(&name)) {
        _ = write!(line, "{:#x}", word(value as u64, exit.arch));
    } else {
        number::decimal(line, value, 0);
    }
}
