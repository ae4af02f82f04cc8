//! The compression that people put around a file which they pass on.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::{Action, Status, XzStream};

const MAX_LAYERS: usize = 4;
/// A stream says how much memory it needs, up to 4 GiB. That of `xz -9` needs 65 MiB.
pub const MAX_XZ_KIB: u32 = 256 << 10;
/// A pipe may stay silent after its header, which has this size.
const START: usize = 16;
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_AT: usize = 257;

/// What a stream holds under its compression. One that is cut off yields all that it can, then `UnexpectedEof`.
pub struct Unwrapped {
    pub layers: usize,
    start: Cursor<Vec<u8>>,
    /// Met while the start was read, and due behind it.
    error: Option<io::Error>,
    rest: Box<dyn Read + Send>,
}

impl Unwrapped {
    pub fn new(stream: impl Read + Send + 'static) -> io::Result<Unwrapped> {
        let mut stream: Box<dyn Read + Send> = Box::new(stream);
        for layers in 0..=MAX_LAYERS {
            let mut found = Unwrapped {
                layers,
                start: Cursor::default(),
                error: None,
                rest: stream,
            };
            let start = found.start(START).to_vec();
            if let Some(error) = found.error.take_if(|_| start.is_empty()) {
                return Err(error);
            }
            let open: Opener = match start[..] {
                [0x1f, 0x8b, ..] => |packed| Ok(Member::Gzip(GzDecoder::new(packed).into())),
                // pzstd starts with a frame that is to be skipped.
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => |packed| {
                    Ok(Member::Zstd(
                        zstd::Decoder::with_buffer(packed)?.single_frame(),
                    ))
                },
                [b'B', b'Z', b'h', ..] => |packed| Ok(Member::Bzip2(BzDecoder::new(packed))),
                [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => |packed| {
                    let decoder = XzStream::new_mem_limit(false, MAX_XZ_KIB).into();
                    Ok(Member::Xz(Xz {
                        packed,
                        decoder,
                        error: None,
                    }))
                },
                _ => return Ok(found),
            };
            stream = Box::new(Members {
                current: Some(open(BufReader::with_capacity(32 << 10, found))?),
                open,
            });
        }
        Err(io::Error::other(
            "it is compressed more than four times over",
        ))
    }

    /// The first `len` bytes, or all if there are fewer. They are still to be read, so ask before reading.
    pub fn start(&mut self, len: usize) -> &[u8] {
        let start = self.start.get_mut();
        if self.error.is_none() {
            self.error = self
                .rest
                .by_ref()
                .take(len.saturating_sub(start.len()) as u64)
                .read_to_end(start)
                .err();
        }
        &start[..len.min(start.len())]
    }

    pub fn is_tar(&mut self) -> bool {
        starts_tar(self.start(TAR_MAGIC_AT + TAR_MAGIC.len()))
    }
}

pub fn starts_tar(bytes: &[u8]) -> bool {
    bytes
        .get(TAR_MAGIC_AT..)
        .is_some_and(|rest| rest.starts_with(TAR_MAGIC))
}

impl Read for Unwrapped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.start.read(buffer)? {
            0 => self
                .error
                .take()
                .map_or_else(|| self.rest.read(buffer), Err),
            len => Ok(len),
        }
    }
}

type Packed = BufReader<Unwrapped>;
type Opener = fn(Packed) -> io::Result<Member>;

enum Member {
    Gzip(Box<GzDecoder<Packed>>),
    Zstd(zstd::Decoder<'static, Packed>),
    Bzip2(BzDecoder<Packed>),
    Xz(Xz),
}

/// Streams of one kind, one after another. Zeros may follow each, as tapes and block devices leave them.
struct Members {
    current: Option<Member>,
    open: Opener,
}

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = match &mut self.current {
                Some(Member::Gzip(member)) => member.read(buffer)?,
                Some(Member::Zstd(member)) => member.read(buffer)?,
                Some(Member::Bzip2(member)) => member.read(buffer)?,
                Some(Member::Xz(member)) => member.read(buffer)?,
                None => 0,
            };
            let mut packed = match self.current.take_if(|_| len == 0 && !buffer.is_empty()) {
                Some(Member::Gzip(member)) => member.into_inner(),
                Some(Member::Zstd(member)) => member.finish(),
                Some(Member::Bzip2(member)) => member.into_inner(),
                Some(Member::Xz(member)) => member.packed,
                None => return Ok(len),
            };
            while let zeros @ 1.. = packed
                .fill_buf()?
                .iter()
                .take_while(|byte| **byte == 0)
                .count()
            {
                packed.consume(zeros);
            }
            if !packed.buffer().is_empty() {
                self.current = Some((self.open)(packed)?);
            }
        }
    }
}

/// The crate's own reader gives up the whole of a chunk that is cut off, which is up to 2 MiB.
struct Xz {
    packed: Packed,
    decoder: Box<XzStream>,
    /// Due behind the bytes that came with it.
    error: Option<io::Error>,
}

impl Read for Xz {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && self.error.is_none() {
            let (packed, before) = (self.packed.fill_buf()?, self.decoder.total_out());
            // Damage costs all that came out of the same call.
            let (is_last, packed) = (packed.is_empty(), &packed[..packed.len().min(256)]);
            let step = match self.decoder.process(packed, buffer, Action::Run) {
                Ok(step) if is_last && step.bytes_produced == 0 => {
                    self.decoder.process(&[], buffer, Action::Finish)
                }
                step => step,
            };
            let produced = (self.decoder.total_out() - before) as usize;
            match step {
                Ok(step) if step.status == Status::StreamEnd => {
                    self.packed.consume(step.bytes_consumed);
                    return Ok(produced);
                }
                Ok(step) if !is_last || produced > 0 => self.packed.consume(step.bytes_consumed),
                Err(error) if !is_last => self.error = Some(error),
                _ => self.error = Some(io::ErrorKind::UnexpectedEof.into()),
            }
            if produced > 0 {
                return Ok(produced);
            }
        }
        self.error.take().map_or(Ok(0), Err)
    }
}

/// Whether a stream may well be sound, but was packed for more memory than it gets.
pub fn is_greedy(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
        || error.to_string().contains("requires too much memory")
}

/// What `error`, from an [`Unwrapped`], means for the bytes that came before it.
pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "its compression is cut off".into(),
        _ if error.raw_os_error().is_some() => format!("nothing more can be read ({error})"),
        _ => {
            format!("its compression is damaged ({error}), so what comes before may be altered too")
        }
    }
}
