//! `-D`: every record, as bytes and in words.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use base::text::printable;
use perfdata::sample::{Registers, read_values};
use perfdata::{Body, Record, SampleType};
use profile::{Detail, Order, Request, Resolver, Session, Summary, Visit, Visitor};

use crate::record_text::{describe, hex};
use crate::script::details::{branch_kind, named_registers};

struct Dumper<'a, 'w> {
    out: &'a Mutex<&'w mut (dyn Write + Send)>,
    text: Vec<u8>,
    samples: Vec<u64>,
}

/// Also gives the number of samples of each event.
pub fn write(
    out: &mut (dyn Write + Send),
    session: &Session,
    request: Request,
) -> Result<(Vec<u64>, Summary), profile::Error> {
    let detail = Detail {
        merge_unmapped: true,
        ..Detail::default()
    };
    let request = Request {
        order: Order::Time,
        fields: SampleType::all(),
        other_records: true,
        whole_samples: true,
        detail,
        ..request
    };
    let (out, events) = (Mutex::new(out), session.header.events.len());
    let (dumpers, summary) = session.run(&request, || Dumper {
        out: &out,
        text: Vec::new(),
        samples: vec![0; events],
    })?;
    Ok((
        (0..events)
            .map(|event| dumpers.iter().map(|dumper| dumper.samples[event]).sum())
            .collect(),
        summary,
    ))
}

impl Dumper<'_, '_> {
    fn write_head(&mut self, visit: &Visit, session: &Session) -> io::Result<()> {
        let (out, Record { kind, bytes, .. }) = (&mut self.text, *visit.record);
        let (offset, size, path) = (
            hex(visit.file_offset),
            bytes.len(),
            printable(session.path.as_os_str().as_encoded_bytes()),
        );
        writeln!(
            out,
            "\n{offset}@{path} [{size:#x}]: event: {}\n.\n. ... raw event: size {size} bytes",
            kind.0
        )?;
        for (index, row) in bytes.chunks(16).enumerate() {
            write!(out, ".  {:04x}: ", index * 16)?;
            row.iter().try_for_each(|byte| write!(out, " {byte:02x}"))?;
            crate::number::pad(out, 2 + 3 * (16 - row.len()));
            out.extend(row.iter().map(|&byte| {
                if byte.is_ascii_graphic() || byte == b' ' {
                    byte
                } else {
                    b'.'
                }
            }));
            crate::number::pad(out, 16 - row.len());
            out.push(b'\n');
        }
        writeln!(out)?;
        if visit.sample.cpu >= 0 {
            write!(out, "{} ", visit.sample.cpu)?;
        }
        write!(out, "{} {offset} [{size:#x}]: ", visit.sample.time)
    }

    fn write_sample(&mut self, visit: &Visit, resolver: &mut Resolver) -> io::Result<()> {
        let (session, sample) = (resolver.session, visit.sample);
        self.write_head(visit, session)?;
        let (out, attr) = (&mut self.text, &session.header.events[visit.event].attr);
        let has = |field| attr.sample_type.intersects(field);
        let (misc, ip, addr) = (visit.record.misc, hex(sample.ip), hex(sample.addr));
        writeln!(
            out,
            "PERF_RECORD_SAMPLE(IP, {misc:#x}): {}/{}: {ip} period: {} addr: {addr}",
            sample.pid, sample.tid, sample.period
        )?;
        if has(SampleType::CALLCHAIN) {
            writeln!(out, "... FP chain: nr:{}", sample.callchain.len())?;
            sample
                .callchain
                .iter()
                .enumerate()
                .try_for_each(|(index, address)| {
                    writeln!(out, "..... {index:2}: {address:016x}")
                })?;
        }
        if has(SampleType::BRANCH_STACK) {
            writeln!(out, "... branch stack: nr:{}", sample.branches.len())?;
        }
        for (index, branch) in sample.branches.iter().enumerate() {
            let marks = [
                (branch.mispredicted, 'M'),
                (branch.predicted, 'P'),
                (branch.aborted, 'A'),
                (branch.in_transaction, 'T'),
            ];
            let marks = String::from_iter(marks.map(|(on, letter)| if on { letter } else { ' ' }));
            writeln!(
                out,
                "..... {index:2}: {:016x} -> {:016x} {} cycles {marks} 0 {}",
                branch.from,
                branch.to,
                branch.cycles,
                branch_kind(&branch)
            )?;
        }
        let mut registers = |name, registers: &Registers| {
            let abi = ["none", "32-bit", "64-bit"]
                .get(registers.abi as usize)
                .unwrap_or(&"unknown");
            writeln!(out, "... {name} regs: mask {:#x} ABI {abi}", registers.mask)?;
            named_registers(registers, session.header.features.arch())
                .try_for_each(|(name, value)| writeln!(out, ".... {name:5} {value:#018x}"))
        };
        has(SampleType::REGS_USER)
            .then(|| registers("user", &sample.user_registers))
            .transpose()?;
        has(SampleType::REGS_INTR)
            .then(|| registers("intr", &sample.interrupt_registers))
            .transpose()?;
        let numbers = [
            (
                SampleType::STACK_USER,
                format!("... ustack: size {}", sample.user_stack.len()),
            ),
            (SampleType::WEIGHT, format!("... weight: {}", sample.weight)),
            (
                SampleType::WEIGHT_STRUCT,
                format!(
                    "... weight: {},{:#x},{:#x}",
                    sample.weight as u32,
                    (sample.weight >> 32) as u16,
                    sample.weight >> 48
                ),
            ),
            (
                SampleType::DATA_SRC,
                format!(" . data_src: {:#x}", sample.data_source),
            ),
            (
                SampleType::PHYS_ADDR,
                format!(" .. phys_addr: {:#x}", sample.physical_addr),
            ),
            (
                SampleType::DATA_PAGE_SIZE,
                format!(" .. data page size: {}", sample.data_page_size),
            ),
            (
                SampleType::CODE_PAGE_SIZE,
                format!(" .. code page size: {}", sample.code_page_size),
            ),
            (SampleType::CGROUP, format!(" .. cgroup: {}", sample.cgroup)),
            (
                SampleType::TRANSACTION,
                format!("... transaction: {:x}", sample.transaction),
            ),
            (SampleType::READ, "... sample_read:".into()),
        ];
        numbers
            .iter()
            .filter(|(field, _)| has(*field))
            .try_for_each(|(_, line)| writeln!(out, "{line}"))?;
        read_values(sample.read, attr.read_format)
            .try_for_each(|(id, value)| writeln!(out, "..... id {id:016x}, value {value:016x}"))?;
        let (leaf, comm) = (
            resolver.leaf(sample),
            resolver.timeline.comm_name(resolver.comm()),
        );
        let catalog = session.catalog();
        writeln!(
            out,
            " ... thread: {comm}:{}\n ...... dso: {}",
            sample.tid,
            catalog.path_of(catalog.frame(leaf))
        )
    }
}

// Writing to memory cannot fail.
impl Visitor for Dumper<'_, '_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.samples[visit.event] += 1;
        _ = self.write_sample(visit, resolver);
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        _ = self.write_head(visit, resolver.session);
        _ = writeln!(
            self.text,
            "{}",
            describe(
                visit.record,
                &Body::parse(visit.record).unwrap_or(Body::Other)
            )
        );
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.out
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(&std::mem::take(&mut self.text))
    }
}
