//! Finding the recording in what the user named: a file, a stream, or either with compression around it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use base::Endian;

use super::Problem;

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
pub(crate) const PIPE_HEADER_SIZE: u64 = 16;
/// Compression inside compression, beyond which a file is refused.
const MAX_WRAPPERS: usize = 4;
const MAX_UNPACKED_BYTES: u64 = 1 << 38;
/// A stream says how much memory it needs, up to 4 GiB. That of `xz -9` needs 65 MiB.
const MAX_XZ_KIB: u32 = 256 << 10;

pub(super) enum Input {
    /// The file form, or the pipe form saved in a file.
    Seekable { file: Arc<File>, len: u64, piped: bool },
    /// The pipe form, after its header.
    Stream(Box<dyn Read + Send>),
}

pub(super) fn identify(file: File) -> Result<(Input, Endian), Problem> {
    let metadata = file.metadata()?;
    let file = Arc::new(file);
    let mut stream: Box<dyn Read + Send> = Box::new(file.clone());
    for depth in 0..=MAX_WRAPPERS {
        let mut start = Vec::new();
        stream.by_ref().take(PIPE_HEADER_SIZE).read_to_end(&mut start).map_err(|error| unpacking(error, depth))?;
        if let Some(endian) =
            [Endian::Little, Endian::Big].into_iter().find(|endian| endian.u64_at(&start, 0) == Some(MAGIC))
        {
            let piped = endian.u64_at(&start, 8) == Some(PIPE_HEADER_SIZE);
            let input = match (depth == 0 && metadata.is_file(), piped) {
                (true, _) => Input::Seekable { file, len: metadata.len(), piped },
                (false, true) => Input::Stream(stream),
                (false, false) => spool(&start, stream)?,
            };
            return Ok((input, endian));
        }
        let whole = io::BufReader::new(io::Cursor::new(start.clone()).chain(stream));
        stream = match start.as_slice() {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(whole, true, MAX_XZ_KIB))
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(whole)?),
            _ => return Err(foreign(&start)),
        };
    }
    Err(Problem::Foreign { found: "is compressed more than four times over", remedy: "unpack it first" })
}

fn unpacking(error: io::Error, depth: usize) -> Problem {
    if depth == 0 { error.into() } else { Problem::malformed(0, format!("its compression cannot be undone ({error})")) }
}

/// The file form keeps its feature sections at the end, and they are needed first.
fn spool(start: &[u8], mut rest: Box<dyn Read + Send>) -> Result<Input, Problem> {
    let mut file = tempfile::tempfile().map_err(Problem::Spool)?;
    file.write_all(start).map_err(Problem::Spool)?;
    let (mut buffer, mut len) = (vec![0; 1 << 18], start.len() as u64);
    loop {
        match rest.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // A wrapper that is cut short leaves a recording that is cut short, which the reader reports.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(Problem::malformed(len, format!("its compression cannot be undone ({error})")));
            }
            Ok(0) | Err(_) => return Ok(Input::Seekable { file: Arc::new(file), len, piped: false }),
            Ok(_) if len > MAX_UNPACKED_BYTES => {
                return Err(Problem::Foreign { found: "unpacks to over 256 GiB", remedy: "unpack it to a file first" });
            }
            Ok(count) => {
                file.write_all(&buffer[..count]).map_err(Problem::Spool)?;
                len += count as u64;
            }
        }
    }
}

fn foreign(start: &[u8]) -> Problem {
    let is_text = start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let (found, remedy) = match start {
        [] => ("is empty", "the recorder may have failed to start, so record again"),
        [0x7f, b'E', b'L', b'F', ..] => ("is an ELF file", "to profile a program, run `ferf record` on it"),
        _ if start.starts_with(b"PERFFILE") => {
            ("has the format of perf before 3.4", "record with a newer perf or with ferf")
        }
        _ if b"PERFILE2".starts_with(start) => ("ends inside its header", "copy the file again"),
        [b'B', b'Z', b'h', ..] => ("is compressed with bzip2", "unpack it first"),
        _ if is_text => ("is text, such as `perf script` prints", "pass the perf.data that the text was made from"),
        _ => ("lacks the signature PERFILE2", "name a file that `ferf record` or `perf record` wrote"),
    };
    Problem::Foreign { found, remedy }
}
