//! Finding the recording in what the user named: a file, a stream, or either with compression
//! around it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use base::Endian;
use base::decompress::{Decompressed, Fault};

use super::{Problem, Remarks};
use crate::format::{MAGIC, PIPE_HEADER_SIZE};

const MAX_UNPACKED_BYTES: u64 = 1 << 38;

pub(super) enum Input {
    /// The file form, or the pipe form saved in a file.
    Seekable {
        file: Arc<File>,
        len: u64,
        piped: bool,
    },
    /// The pipe form, after its header.
    Stream(Box<dyn Read + Send>),
}

pub(super) enum Content {
    Recording(Input, Endian),
    Tar(Decompressed),
    Foreign(Decompressed, Problem),
}

pub(super) fn identify(file: File, remarks: &mut Remarks) -> Result<Content, Problem> {
    let metadata = file.metadata()?;
    let file = Arc::new(file);
    let mut stream = Decompressed::new(file.clone()).map_err(cannot_decompress)?;

    let start = stream.start(PIPE_HEADER_SIZE as usize).to_vec();
    let Some(endian) = byte_order(&start) else {
        if stream.is_tar() {
            return Ok(Content::Tar(stream));
        }
        return Ok(Content::Foreign(stream, foreign(&start)));
    };

    let piped = endian.u64_at(&start, 8) == Some(PIPE_HEADER_SIZE);
    let input = if stream.layers == 0 && metadata.is_file() {
        Input::Seekable {
            file,
            len: metadata.len(),
            piped,
        }
    } else if piped {
        stream.read_exact(&mut [0; PIPE_HEADER_SIZE as usize])?;
        Input::Stream(Box::new(stream))
    } else {
        spool(stream, remarks)?
    };
    Ok(Content::Recording(input, endian))
}

/// Whether `path` is a regular file that starts as an uncompressed recording does.
pub fn is_recording(path: &Path) -> bool {
    let mut magic = [0; 8];
    let read = base::file::open_regular(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && byte_order(&magic).is_some()
}

fn byte_order(start: &[u8]) -> Option<Endian> {
    [Endian::Little, Endian::Big]
        .into_iter()
        .find(|endian| endian.u64_at(start, 0) == Some(MAGIC))
}

fn cannot_decompress(error: io::Error) -> Problem {
    match Fault::of(&error) {
        Fault::Unreadable(_) => Problem::Io(error),
        Fault::Memory(_) => Problem::Greedy(error),
        fault if fault.is_limit() => Problem::Limit(fault.to_string()),
        _ => Problem::malformed(0, format!("its compression cannot be undone ({error})")),
    }
}

/// The file form keeps its feature sections at the end, and they are needed first.
fn spool(mut stream: Decompressed, remarks: &mut Remarks) -> Result<Input, Problem> {
    let mut file = tempfile::tempfile().map_err(Problem::Spool)?;
    let mut buffer = vec![0; 1 << 16];
    let mut len = 0;
    loop {
        match stream.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break remarks.add_fault(len, &Fault::of(&error)),
            Ok(0) => break,
            Ok(_) if len > MAX_UNPACKED_BYTES => {
                return Err(Problem::Limit(
                    "unless you unpack it first, it takes over 256 GiB of TMPDIR".into(),
                ));
            }
            Ok(count) => {
                file.write_all(&buffer[..count]).map_err(Problem::Spool)?;
                len += count as u64;
            }
        }
    }
    Ok(Input::Seekable {
        file: Arc::new(file),
        len,
        piped: false,
    })
}

fn foreign(start: &[u8]) -> Problem {
    let is_text = start
        .iter()
        .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let (found, remedy) = match start {
        [] => (
            "is empty",
            "the recorder may have failed to start, so record again",
        ),
        [0x7f, b'E', b'L', b'F', ..] => (
            "is an ELF file",
            "to profile a program, run `ferf record` on it",
        ),
        _ if start.starts_with(b"PERFFILE") => (
            "has the format of perf before 3.4",
            "record with a newer perf or with ferf",
        ),
        _ if b"PERFILE2".starts_with(start) => ("ends inside its header", "copy the file again"),
        [b'P', b'K', 3, 4, ..] => ("is a zip file", "unpack it first"),
        _ if is_text => (
            "is text, such as `perf script` prints",
            "pass the perf.data that the text was made from",
        ),
        _ => (
            "lacks the signature PERFILE2",
            "name a file that `ferf record` or `perf record` wrote",
        ),
    };
    Problem::Foreign { found, remedy }
}
