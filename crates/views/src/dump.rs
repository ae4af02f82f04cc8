//! `-D`: every record, as bytes and in words.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use base::Arch;
use base::text::printable;
use perfdata::sample::{Branch, Registers, read_values};
use perfdata::{Body, Cursor, EventAttr, Record, RecordKind, Sample, SampleType, Stored};
use profile::trace::{Format, list_packets};
use profile::{Detail, Order, Request, Resolver, Session, Summary, Visit, Visitor};

use crate::number;
use crate::record_counts::SampleCounts;
use crate::record_text::{describe, hex};
use crate::sample_text::{branch_kind, named_registers};

const BYTES_IN_A_ROW: usize = 16;

pub fn write(
    out: &mut (dyn Write + Send),
    session: &Session,
    request: Request,
) -> Result<(SampleCounts, Summary), profile::Error> {
    let request = Request {
        order: Order::Time,
        fields: SampleType::all(),
        other_records: true,
        whole_samples: true,
        detail: Detail {
            merge_unmapped: true,
            ..Detail::default()
        },
        ..request
    };
    let out = Mutex::new(out);
    let (dumpers, summary) = session.run(&request, || Dumper {
        out: &out,
        text: Vec::new(),
        format: session.trace.as_ref().map(|plan| &plan.info.format),
        traces: Vec::new(),
        samples: SampleCounts::new(session),
    })?;

    let mut samples = SampleCounts::new(session);
    for dumper in &dumpers {
        samples.add(&dumper.samples);
    }
    Ok((samples, summary))
}

/// One worker's text, which it writes out at the end of each batch.
struct Dumper<'a, 'w> {
    out: &'a Mutex<&'w mut (dyn Write + Send)>,
    text: Vec<u8>,
    format: Option<&'a Format>,
    /// Each with its place in the text. Their packets are too many to wait there.
    traces: Vec<(usize, Stored)>,
    samples: SampleCounts,
}

// Writing to memory cannot fail.
impl Visitor for Dumper<'_, '_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.samples.count(visit.event);
        _ = write_head(&mut self.text, visit, resolver.session);
        _ = write_sample(&mut self.text, visit, resolver);
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let body = Body::parse(visit.record).unwrap_or(Body::Other);
        _ = write_head(&mut self.text, visit, resolver.session);
        _ = write!(self.text, "{}", describe(visit.record, &body));
        if self.format.is_some() {
            _ = write!(
                self.text,
                "{}",
                trace_fields(visit.record).unwrap_or_default()
            );
        }
        self.text.push(b'\n');
        if let Some(trace) = visit.trace {
            self.traces.push((self.text.len(), trace.clone()));
        }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let mut out = self.out.lock().unwrap_or_else(PoisonError::into_inner);
        let text = std::mem::take(&mut self.text);
        let mut written = 0;
        for (place, trace) in self.traces.drain(..) {
            out.write_all(&text[written..place])?;
            written = place;
            if let Some(format) = self.format {
                let mut buffered = io::BufWriter::new(&mut **out);
                list_packets(&mut buffered, format, &trace)?;
                buffered.flush()?;
            }
        }
        out.write_all(&text[written..])
    }
}

/// Those of a record that accompanies hardware trace.
fn trace_fields(record: &Record) -> Option<String> {
    let mut fields = Cursor::new(record.payload(), record.endian);
    Some(match record.kind {
        RecordKind::AUXTRACE => format!(
            " size: {}  offset: {}  ref: {}  idx: {}  tid: {}  cpu: {}",
            hex(fields.u64()?),
            hex(fields.u64()?),
            hex(fields.u64()?),
            fields.u32()?,
            fields.i32()?,
            fields.i32()?
        ),
        RecordKind::AUX => format!(
            " offset: {} size: {} flags: {}",
            hex(fields.u64()?),
            hex(fields.u64()?),
            hex(fields.u64()?)
        ),
        RecordKind::ITRACE_START => format!(" pid: {} tid: {}", fields.i32()?, fields.i32()?),
        _ => return None,
    })
}

/// Where a record lies, its bytes, and the start of its line of text.
fn write_head(out: &mut Vec<u8>, visit: &Visit, session: &Session) -> io::Result<()> {
    let offset = hex(visit.file_offset);
    let size = visit.record.bytes.len();
    let kind = visit.record.kind.0;
    let path = printable(session.path.as_os_str().as_encoded_bytes());
    writeln!(out, "\n{offset}@{path} [{size:#x}]: event: {kind}")?;
    writeln!(out, ".\n. ... raw event: size {size} bytes")?;
    write_bytes(out, visit.record.bytes)?;
    writeln!(out)?;

    if visit.sample.cpu >= 0 {
        write!(out, "{} ", visit.sample.cpu)?;
    }
    write!(out, "{} {offset} [{size:#x}]: ", visit.sample.time)
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    for (index, row) in bytes.chunks(BYTES_IN_A_ROW).enumerate() {
        let missing = BYTES_IN_A_ROW - row.len();
        write!(out, ".  {:04x}: ", index * BYTES_IN_A_ROW)?;
        for byte in row {
            write!(out, " {byte:02x}")?;
        }
        number::pad(out, 2 + 3 * missing);

        for &byte in row {
            let is_printable = byte.is_ascii_graphic() || byte == b' ';
            out.push(if is_printable { byte } else { b'.' });
        }
        number::pad(out, missing);
        out.push(b'\n');
    }
    Ok(())
}

fn write_sample(out: &mut Vec<u8>, visit: &Visit, resolver: &mut Resolver) -> io::Result<()> {
    let session = resolver.session;
    let sample = visit.sample;
    let attr = &session.header.events[visit.event].attr;
    writeln!(
        out,
        "PERF_RECORD_SAMPLE(IP, {:#x}): {}/{}: {} period: {} addr: {}",
        visit.record.misc,
        sample.pid,
        sample.tid,
        hex(sample.ip),
        sample.period,
        hex(sample.addr)
    )?;

    if attr.sample_type.contains(SampleType::CALLCHAIN) {
        writeln!(out, "... FP chain: nr:{}", sample.callchain.len())?;
        for (index, address) in sample.callchain.iter().enumerate() {
            writeln!(out, "..... {index:2}: {address:016x}")?;
        }
    }
    if attr.sample_type.contains(SampleType::BRANCH_STACK) {
        writeln!(out, "... branch stack: nr:{}", sample.branches.len())?;
        for (index, branch) in sample.branches.iter().enumerate() {
            write_branch(out, index, &branch)?;
        }
    }
    let arch = session.header.features.arch();
    if attr.sample_type.contains(SampleType::REGS_USER) {
        write_registers(out, "user", &sample.user_registers, arch)?;
    }
    if attr.sample_type.contains(SampleType::REGS_INTR) {
        write_registers(out, "intr", &sample.interrupt_registers, arch)?;
    }
    write_numbers(out, sample, attr)?;

    let leaf = resolver.leaf(sample);
    let comm = resolver.timeline.comm_name(resolver.comm());
    let catalog = session.catalog();
    writeln!(out, " ... thread: {comm}:{}", sample.tid)?;
    writeln!(out, " ...... dso: {}", catalog.path_of(catalog.frame(leaf)))
}

fn write_branch(out: &mut Vec<u8>, index: usize, branch: &Branch) -> io::Result<()> {
    let marks = [
        (branch.mispredicted, 'M'),
        (branch.predicted, 'P'),
        (branch.aborted, 'A'),
        (branch.in_transaction, 'T'),
    ];
    let marks = String::from_iter(marks.map(|(on, letter)| if on { letter } else { ' ' }));
    let Branch {
        from, to, cycles, ..
    } = branch;
    let kind = branch_kind(branch);
    writeln!(
        out,
        "..... {index:2}: {from:016x} -> {to:016x} {cycles} cycles {marks} 0 {kind}"
    )
}

fn write_registers(
    out: &mut Vec<u8>,
    which: &str,
    registers: &Registers,
    arch: Option<Arch>,
) -> io::Result<()> {
    let abi = match registers.abi {
        0 => "none",
        1 => "32-bit",
        2 => "64-bit",
        _ => "unknown",
    };
    let mask = registers.mask;
    writeln!(out, "... {which} regs: mask {mask:#x} ABI {abi}")?;
    for (name, value) in named_registers(registers, arch) {
        writeln!(out, ".... {name:5} {value:#018x}")?;
    }
    Ok(())
}

/// The fields that take a line each.
fn write_numbers(out: &mut Vec<u8>, sample: &Sample, attr: &EventAttr) -> io::Result<()> {
    let fields = attr.sample_type;
    if fields.contains(SampleType::STACK_USER) {
        writeln!(out, "... ustack: size {}", sample.user_stack.len())?;
    }
    if fields.contains(SampleType::WEIGHT) {
        writeln!(out, "... weight: {}", sample.weight)?;
    }
    if fields.contains(SampleType::WEIGHT_STRUCT) {
        let first = sample.weight as u32;
        let second = (sample.weight >> 32) as u16;
        let third = sample.weight >> 48;
        writeln!(out, "... weight: {first},{second:#x},{third:#x}")?;
    }
    if fields.contains(SampleType::DATA_SRC) {
        writeln!(out, " . data_src: {:#x}", sample.data_source)?;
    }
    if fields.contains(SampleType::PHYS_ADDR) {
        writeln!(out, " .. phys_addr: {:#x}", sample.physical_addr)?;
    }
    if fields.contains(SampleType::DATA_PAGE_SIZE) {
        writeln!(out, " .. data page size: {}", sample.data_page_size)?;
    }
    if fields.contains(SampleType::CODE_PAGE_SIZE) {
        writeln!(out, " .. code page size: {}", sample.code_page_size)?;
    }
    if fields.contains(SampleType::CGROUP) {
        writeln!(out, " .. cgroup: {}", sample.cgroup)?;
    }
    if fields.contains(SampleType::TRANSACTION) {
        writeln!(out, "... transaction: {:x}", sample.transaction)?;
    }
    if fields.contains(SampleType::READ) {
        writeln!(out, "... sample_read:")?;
        for (id, value) in read_values(sample.read, attr.read_format) {
            writeln!(out, "..... id {id:016x}, value {value:016x}")?;
        }
    }
    Ok(())
}
