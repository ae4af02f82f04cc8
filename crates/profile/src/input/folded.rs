//! Folded stacks, `caller;callee COUNT` on each line, as a recording.
//!
//! Each function gets a map of its own that names it, as those of Python do, and each line one
//! sample whose period is its count. So every view reads them unchanged.

use std::fs::File;
use std::io::{self, Read, Seek};

use base::Endian;
use base::text_file::{Blocks, decode};
use bstr::ByteSlice;
use hashbrown::HashMap;
use perfdata::attr::TYPE_RAW;
use perfdata::sample::marker;
use perfdata::{
    AttrFlags, Body, Comm, Compression, CpuMode, Event, EventAttr, Features, Mmap, Sample,
    SampleId, SampleType, Sink, Words, Writer,
};
use symbols::user::{Language, RuntimeFunction};

/// The object of every function.
pub const FOLDED_OBJECT: &str = "[folded]";
/// Stands where a view cannot do without a thread.
const THREAD: &[u8] = b"stacks";
const PID: i32 = 1;

/// So much of a file decides whether it is folded stacks.
pub(super) const SNIFFED: usize = 2 << 20;
const MAX_BYTES: u64 = 1 << 30;
/// With these, a stack and a name each fit into a record.
const MAX_FRAMES: usize = 8000;
const MAX_NAME: usize = 60_000;

#[derive(Debug, thiserror::Error)]
pub enum FoldedError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is over 1 GiB, which is past ferf's limit; add up equal stacks first")]
    TooLarge,
    #[error("line {0} does not end in a count; write each stack as `caller;callee COUNT`")]
    NoCount(u64),
    #[error(
        "line {0} has over {MAX_FRAMES} frames, or a name of over {MAX_NAME} bytes, which is past ferf's limit"
    )]
    TooLong(u64),
    #[error(
        "each line has two counts, as `difffolded` writes them; give `ferf diff` the two files \
         that it was made from"
    )]
    TwoCounts,
}

struct Line<'a> {
    stack: &'a [u8],
    count: u64,
    /// It is in a CSV file's quotes, inside which a quote is doubled.
    is_quoted: bool,
}

impl Line<'_> {
    /// A query engine puts a comma or a tab before the count, unless it is told otherwise.
    fn parse(text: &[u8]) -> Option<Line<'_>> {
        let separator = text.rfind_byteset(b" \t,")?;
        let count = parse_count(&text[separator + 1..])?;
        let stack = text[..separator].trim_ascii_end();
        let quoted = stack
            .strip_prefix(b"\"")
            .and_then(|it| it.strip_suffix(b"\""));
        if stack.is_empty() {
            return None;
        }
        Some(Line {
            stack: quoted.unwrap_or(stack),
            count,
            is_quoted: quoted.is_some(),
        })
    }

    fn has_second_count(&self) -> bool {
        let last_word = self.stack.rsplit_once_str(" ").map(|(_, word)| word);
        last_word.and_then(parse_count).is_some()
    }
}

/// A fraction is rounded.
fn parse_count(text: &[u8]) -> Option<u64> {
    let text = text.to_str().ok()?;
    if !text.starts_with(|it: char| it.is_ascii_digit()) {
        return None;
    }
    if let Ok(count) = text.parse() {
        return Some(count);
    }
    let count = text.parse::<f64>().ok()?.round();
    (count < u64::MAX as f64).then_some(count as u64)
}

fn is_blank(line: &[u8]) -> bool {
    line.is_empty() || line.starts_with(b"#")
}

/// Whether a file that starts so is folded stacks, perhaps under a line of headings.
pub(super) fn is_folded(start: &[u8]) -> bool {
    let text = decode(start);
    let mut lines = text
        .lines()
        .map(<[u8]>::trim_ascii)
        .filter(|it| !is_blank(it));
    let Some(first) = lines.next().filter(|line| !line.contains(&0)) else {
        return false;
    };
    if let Some(line) = Line::parse(first) {
        // `perf script` has numbers between its words.
        return line.stack.contains(&b';') || !line.has_second_count();
    }
    let Some(second) = lines.next() else {
        // The headings of a query that has found nothing.
        return first.split_str(",").count() == 2 && !first.contains(&b' ');
    };
    let second = Line::parse(second);
    !first.contains(&b';') && second.is_some_and(|line| line.stack.contains(&b';'))
}

/// Returns a temporary file, at its start.
pub fn folded_to_recording(text: impl Read) -> Result<File, FoldedError> {
    let mut bytes = Vec::new();
    if text.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(FoldedError::TooLarge);
    }
    let mut file = tempfile::tempfile()?;
    let mut converter = Converter::new(file.try_clone()?)?;
    let mut blocks = Blocks::new(&bytes);
    while let Some(block) = blocks.next_block() {
        // A block may end between the two bytes of a CRLF, so only one of them counts lines.
        for line in block.split_inclusive(|&byte| byte == b'\n') {
            for piece in line.split(|&byte| byte == b'\r') {
                converter.add(piece.trim_ascii())?;
            }
            converter.line_number += u64::from(line.ends_with(b"\n"));
        }
    }
    converter.finish()?;
    file.rewind()?;
    Ok(file)
}

struct Converter {
    writer: Writer,
    attr: EventAttr,
    numbers: HashMap<Vec<u8>, u32>,
    line_number: u64,
    stacks: u64,
    with_two_counts: u64,
    has_headings: bool,
    records: Vec<u8>,
}

impl Converter {
    fn new(file: File) -> io::Result<Converter> {
        let attr = EventAttr {
            kind: TYPE_RAW,
            sample_period: 1,
            sample_type: SampleType::IP
                | SampleType::TID
                | SampleType::PERIOD
                | SampleType::CALLCHAIN,
            flags: AttrFlags::EXCLUDE_KERNEL,
            ..EventAttr::default()
        };
        let event = Event {
            attr: attr.clone(),
            name: "samples".into(),
            ..Event::default()
        };
        let mut converter = Converter {
            writer: Writer::to_file(file, Endian::NATIVE, vec![event], Compression::None)?,
            attr,
            numbers: HashMap::new(),
            line_number: 1,
            stacks: 0,
            with_two_counts: 0,
            has_headings: false,
            records: Vec::new(),
        };
        converter.push(&Body::Comm(Comm {
            pid: PID,
            tid: PID,
            name: THREAD,
            exec: false,
        }));
        Ok(converter)
    }

    fn push(&mut self, body: &Body) {
        let sink = &mut Sink::new(&mut self.records, Endian::NATIVE);
        body.encode(sink, &self.attr, &SampleId::default());
    }

    fn add(&mut self, text: &[u8]) -> Result<(), FoldedError> {
        if is_blank(text) {
            return Ok(());
        }
        let Some(line) = Line::parse(text) else {
            if self.stacks == 0 && !self.has_headings && !text.contains(&b';') {
                self.has_headings = true;
                return Ok(());
            }
            return Err(FoldedError::NoCount(self.line_number));
        };
        self.stacks += 1;
        self.with_two_counts += u64::from(line.has_second_count());
        if line.count == 0 {
            return Ok(());
        }
        if line.is_quoted {
            self.add_stack(&line.stack.replace("\"\"", "\""), line.count)
        } else {
            self.add_stack(line.stack, line.count)
        }
    }

    fn add_stack(&mut self, stack: &[u8], count: u64) -> Result<(), FoldedError> {
        let mut addresses = vec![marker::USER];
        for name in stack.rsplit_str(";").filter(|name| !name.is_empty()) {
            if name.len() > MAX_NAME || addresses.len() > MAX_FRAMES {
                return Err(FoldedError::TooLong(self.line_number));
            }
            addresses.push(self.address_of(name));
        }
        if addresses.len() == 1 {
            addresses.push(self.address_of(crate::UNKNOWN.as_bytes()));
        }

        let chain: Vec<u8> = addresses.iter().flat_map(|it| it.to_ne_bytes()).collect();
        let sample = Sample {
            mode: CpuMode::User,
            ip: addresses[1],
            pid: PID,
            tid: PID,
            period: count,
            callchain: Words::new(&chain, Endian::NATIVE),
            ..Sample::default()
        };
        sample.encode(
            &mut Sink::new(&mut self.records, Endian::NATIVE),
            &self.attr,
        );
        self.writer.write(&self.records)?;
        self.records.clear();
        Ok(())
    }

    fn address_of(&mut self, name: &[u8]) -> u64 {
        if let Some(&number) = self.numbers.get(name) {
            return RuntimeFunction::address(number, None);
        }
        let number = self.numbers.len() as u32;
        self.numbers.insert(name.into(), number);
        let function = RuntimeFunction {
            language: Language::Python,
            name,
            file: FOLDED_OBJECT.as_bytes(),
        };
        self.push(&Body::Mmap(Mmap {
            mode: CpuMode::User,
            pid: PID,
            tid: PID,
            start: RuntimeFunction::map_start(number),
            len: RuntimeFunction::MAP_LENGTH,
            offset: RuntimeFunction::MAP_OFFSET,
            identity: None,
            executable: true,
            protection: 0,
            flags: 0,
            path: &function.map_path(),
        }));
        RuntimeFunction::address(number, None)
    }

    fn finish(mut self) -> Result<(), FoldedError> {
        if self.stacks > 1 && self.with_two_counts == self.stacks {
            return Err(FoldedError::TwoCounts);
        }
        self.writer.write(&self.records)?;
        Ok(self.writer.finish(&Features::new(Endian::NATIVE))?)
    }
}
