//! `script`: one piece of text for each sample, in time order.

pub(crate) mod details;
mod fields;
mod frame_lines;

use std::io::{self, Write};
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};

use base::Arch;
use base::text::printable;
pub use fields::{FieldChoice, Fields};
use frame_lines::FrameLines;
use hashbrown::HashMap;
use perfdata::record::misc;
use perfdata::{Body, CpuMode, RecordKind, SampleType, attr};
use profile::{
    CommId, Detail, FrameId, Order, Request, Resolver, Selection, Session, Summary, Visit, Visitor,
};

use crate::number;
use crate::trace_text::{TraceText, kernel_names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    #[default]
    Absolute,
    SinceFirst,
    SincePrevious,
}

#[derive(Clone, Debug, Default)]
pub struct Script {
    /// For each event.
    pub fields: Vec<Fields>,
    pub selection: Selection,
    /// 0 hides call chains.
    pub stack_depth: usize,
    pub inlines: bool,
    pub full_paths: bool,
    pub nanoseconds: bool,
    pub clock: Clock,
    /// The records besides samples that get a line.
    pub shown_records: Vec<RecordKind>,
}

impl Script {
    pub fn write(
        &self,
        out: &mut (dyn Write + Send),
        session: &Session,
        traces: &TraceText,
        request: Request,
    ) -> Result<Summary, profile::Error> {
        let any = |field| self.fields.iter().any(|fields| fields.intersects(field));
        let request = Request {
            order: Order::Time,
            fields: SampleType::all(),
            detail: Detail {
                inlines: self.inlines,
                addresses: true,
                lines: any(Fields::SRCLINE),
                merge_unmapped: true,
            },
            preload_depth: any(Fields::SYM).then_some(self.stack_depth),
            other_records: !self.shown_records.is_empty(),
            workers: if self.clock == Clock::Absolute {
                request.workers
            } else {
                NonZero::new(1)
            },
            ..request
        };
        let out = Mutex::new(out);
        let (_, summary) = session.run(&request, || Printer::new(self, session, traces, &out))?;
        Ok(summary)
    }
}

struct EventStyle {
    fields: Fields,
    /// Padded, with its colon.
    name: String,
    has_chain: bool,
    /// An index into the printer's `lines`.
    lines: usize,
}

struct Printer<'a, 'w> {
    script: &'a Script,
    session: &'a Session,
    traces: &'a TraceText,
    arch: Option<Arch>,
    out: &'a Mutex<&'w mut (dyn Write + Send)>,
    text: Vec<u8>,
    styles: Vec<EventStyle>,
    lines: Vec<FrameLines>,
    admitted: HashMap<FrameId, bool>,
    time_origin: Option<u64>,
    scratch: Vec<u8>,
}

impl<'a, 'w> Printer<'a, 'w> {
    fn new(
        script: &'a Script,
        session: &'a Session,
        traces: &'a TraceText,
        out: &'a Mutex<&'w mut (dyn Write + Send)>,
    ) -> Self {
        let events = &session.header.events;
        let width = events
            .iter()
            .map(|event| printable(&event.name).len())
            .max()
            .unwrap_or(0)
            .min(1024);
        let mut lines: Vec<FrameLines> = Vec::new();
        let style = |(event, &fields): (&perfdata::Event, &Fields)| EventStyle {
            fields,
            name: format!("{:>width$}: ", printable(&event.name)),
            has_chain: script.stack_depth > 0
                && fields.contains(Fields::IP)
                && event.attr.sample_type.contains(SampleType::CALLCHAIN),
            lines: lines
                .iter()
                .position(|lines| lines.fields == fields)
                .unwrap_or_else(|| {
                    lines.push(FrameLines::new(fields, script.full_paths));
                    lines.len() - 1
                }),
        };
        let styles = events.iter().zip(&script.fields).map(style).collect();
        let (arch, admitted) = (session.header.features.arch(), HashMap::new());
        Printer {
            script,
            session,
            traces,
            arch,
            out,
            text: Vec::new(),
            styles,
            lines,
            admitted,
            time_origin: None,
            scratch: Vec::new(),
        }
    }

    fn admits(&mut self, visit: &Visit, resolver: &Resolver, leaf: Option<FrameId>) -> bool {
        let (selection, session) = (&self.script.selection, self.session);
        let admits_frame = |leaf| {
            let catalog = session.catalog();
            selection.admits_frame(&catalog, catalog.frame(leaf))
        };
        selection.admits_thread(visit.sample.pid, visit.sample.tid)
            && (selection.comms.is_empty()
                || selection.admits_comm(&resolver.timeline.comm_name(resolver.comm())))
            && leaf
                .filter(|_| selection.looks_at_frames())
                .is_none_or(|leaf| {
                    *self
                        .admitted
                        .entry(leaf)
                        .or_insert_with(|| admits_frame(leaf))
                })
    }

    /// Who, where and when: the start of every line.
    fn write_head(&mut self, visit: &Visit, comm: CommId, resolver: &Resolver) {
        let (out, sample, style) = (&mut self.text, visit.sample, &self.styles[visit.event]);
        let has = |field| style.fields.contains(field);
        if has(Fields::COMM) {
            number::right_aligned(
                out,
                resolver.timeline.comm_name(comm).as_bytes(),
                if style.has_chain { 0 } else { 16 },
            );
            out.push(b' ');
        }
        if has(Fields::PID | Fields::TID) {
            number::decimal(out, sample.pid, 5);
            out.push(b'/');
            let start = out.len();
            number::decimal(out, sample.tid, 0);
            number::pad(out, 5usize.saturating_sub(out.len() - start) + 1);
        } else if has(Fields::PID) || has(Fields::TID) {
            number::decimal(
                out,
                if has(Fields::PID) {
                    sample.pid
                } else {
                    sample.tid
                },
                5,
            );
            out.push(b' ');
        }
        if has(Fields::CPU) {
            out.extend_from_slice(if sample.cpu < 0 { b"[-" } else { b"[" });
            number::zero_padded(
                out,
                sample.cpu.unsigned_abs().into(),
                if sample.cpu < 0 { 2 } else { 3 },
            );
            out.extend_from_slice(b"] ");
        }
        if has(Fields::MISC) {
            _ = write!(out, "{:6}", misc_letters(visit));
        }
        if has(Fields::TIME) {
            let origin = if self.script.clock == Clock::Absolute {
                0
            } else {
                *self.time_origin.get_or_insert(sample.time)
            };
            number::time(
                out,
                sample.time.saturating_sub(origin),
                5,
                self.script.nanoseconds,
            );
            out.extend_from_slice(b": ");
            if self.script.clock == Clock::SincePrevious {
                self.time_origin = Some(sample.time);
            }
        }
    }

    fn write_event_data(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let (out, sample, style) = (&mut self.text, visit.sample, &self.styles[visit.event]);
        let (has, attr) = (
            |field| style.fields.contains(field),
            &self.session.header.events[visit.event].attr,
        );
        if let Some(tracepoint) = self
            .traces
            .tracepoint(visit.event)
            .filter(|_| has(Fields::TRACE))
        {
            self.scratch.clear();
            tracepoint.print(sample.raw, &mut kernel_names(resolver), &mut self.scratch);
            out.extend_from_slice(printable(&self.scratch).as_bytes());
        }
        if has(Fields::ADDR) {
            number::hex(out, sample.addr, 16);
            const PAGE_FAULTS: [u64; 3] = [2, 5, 6];
            if attr.kind == attr::TYPE_SOFTWARE && PAGE_FAULTS.contains(&attr.config) {
                self.lines[style.lines].write_alone(
                    out,
                    self.session,
                    resolver.frame_in_any_space(sample.addr),
                );
            }
        }
        if has(Fields::DATA_SRC) {
            _ = write!(
                out,
                "{:16x} {}",
                sample.data_source,
                details::data_source(sample.data_source)
            );
        }
        let in_parts = attr.sample_type.contains(SampleType::WEIGHT_STRUCT);
        if has(Fields::WEIGHT) {
            number::decimal(
                out,
                if in_parts {
                    sample.weight & 0xffff_ffff
                } else {
                    sample.weight
                },
                16,
            );
        }
        if has(Fields::INS_LAT) {
            number::decimal(out, sample.weight >> 32 & 0xffff, 16);
        }
    }

    fn write_tail(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let (out, sample, fields) = (
            &mut self.text,
            visit.sample,
            self.styles[visit.event].fields,
        );
        for (field, registers) in [
            (Fields::IREGS, &sample.interrupt_registers),
            (Fields::UREGS, &sample.user_registers),
        ] {
            if fields.contains(field) {
                details::write_registers(out, registers, self.arch);
            }
        }
        if fields.intersects(Fields::BRSTACK | Fields::BRSTACKSYM | Fields::BRSTACKOFF) {
            details::write_branches(out, sample.branches.iter(), fields, resolver);
        }
        if fields.contains(Fields::PHYS_ADDR) {
            number::hex(out, sample.physical_addr, 16);
        }
        for (field, size) in [
            (Fields::DATA_PAGE_SIZE, sample.data_page_size),
            (Fields::CODE_PAGE_SIZE, sample.code_page_size),
        ] {
            if fields.contains(field) {
                _ = write!(out, " {}", details::page_size(size));
            }
        }
        if fields.contains(Fields::CGROUP) {
            _ = write!(
                out,
                " {}",
                resolver
                    .timeline
                    .cgroup_path(sample.cgroup)
                    .unwrap_or("unknown")
            );
        }
    }
}

fn misc_letters(visit: &Visit) -> String {
    let mode = match visit.sample.mode {
        CpuMode::Unknown => "",
        CpuMode::Kernel => "K",
        CpuMode::User => "U",
        CpuMode::Hypervisor => "H",
        CpuMode::GuestKernel => "G",
        CpuMode::GuestUser => "g",
    };
    let has = |bit| visit.record.misc & bit != 0;
    let flag = match visit.record.kind {
        RecordKind::MMAP | RecordKind::MMAP2 if has(misc::MMAP_DATA) => "M",
        RecordKind::COMM if has(misc::COMM_EXEC) => "E",
        RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE if has(misc::SWITCH_OUT) => {
            if has(misc::SWITCH_OUT_PREEMPT) {
                "Sp"
            } else {
                "S"
            }
        }
        _ => "",
    };
    [mode, flag].concat()
}

impl Visitor for Printer<'_, '_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let (sample, fields) = (visit.sample, self.styles[visit.event].fields);
        let shows_names =
            fields.intersects(Fields::SYM | Fields::DSO | Fields::DSOFF | Fields::SRCLINE);
        let leaf =
            (shows_names || self.script.selection.looks_at_frames()).then(|| resolver.leaf(sample));
        if fields.is_empty() || !self.admits(visit, resolver, leaf) {
            return;
        }
        self.write_head(visit, resolver.comm(), resolver);
        if fields.contains(Fields::PERIOD) {
            number::decimal(&mut self.text, sample.period, 10);
            self.text.push(b' ');
        }
        if fields.contains(Fields::EVENT) {
            self.text
                .extend_from_slice(self.styles[visit.event].name.as_bytes());
        }
        self.write_event_data(visit, resolver);
        let (out, style) = (&mut self.text, &self.styles[visit.event]);
        let lines = &mut self.lines[style.lines];
        if style.has_chain {
            out.push(b'\n');
            resolver.stack(sample, self.script.stack_depth, |address, frame| {
                lines.write_in_chain(out, self.session, address, frame)
            });
        } else if fields.contains(Fields::IP) {
            out.push(b' ');
            number::hex(out, sample.ip, 16);
            leaf.into_iter()
                .for_each(|leaf| lines.write_alone(out, self.session, leaf));
        }
        self.write_tail(visit, resolver);
        self.text.push(b'\n');
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let Some(body) = Body::parse(visit.record)
            .filter(|_| self.script.shown_records.contains(&visit.record.kind))
        else {
            return;
        };
        if visit.record.kind.is_from_kernel() {
            let comm = match &body {
                Body::Comm(comm) => resolver.comm_of(comm.tid),
                Body::Fork(task) | Body::Exit(task) => resolver.comm_of(task.tid),
                _ => resolver.comm(),
            };
            self.write_head(visit, comm, resolver);
        }
        _ = writeln!(
            self.text,
            "{}",
            crate::record_text::describe(visit.record, &body)
        );
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let result = self
            .out
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(&self.text);
        self.text.clear();
        result
    }
}
