//! One worker's part of the text. This is the hot path of `script`.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use base::Arch;
use base::text::printable;
use hashbrown::HashMap;
use perfdata::memory::DataSource;
use perfdata::record::misc;
use perfdata::sample::Registers;
use perfdata::{Body, CpuMode, EventAttr, RecordKind, Sample, SampleType, attr};
use profile::trace::{BranchFlags, TraceDetails, TraceEvent};
use profile::{CommId, FrameId, Resolver, Session, Visit, Visitor};

use super::fields::{Fields, is_branch_listing};
use super::frame_lines::FrameLines;
use super::instructions::Instructions;
use super::{Clock, Script, branches, hardware_trace, waits};
use crate::sample_text::{named_registers, page_size, whole_source};
use crate::trace_text::{TraceText, kernel_names};
use crate::{number, record_text};

/// A longer name of an event does not widen the others.
const MAX_EVENT_WIDTH: usize = 1024;
const COMM_WIDTH: usize = 16;
const ID_WIDTH: usize = 5;

struct EventStyle {
    fields: Fields,
    /// Padded, with its colon.
    name: String,
    has_chain: bool,
    is_branch_listing: bool,
    /// Present for an event that was made of hardware trace.
    traced: Option<TraceEvent>,
    /// An index into the printer's `lines`.
    lines: usize,
}

pub(super) struct Printer<'a, 'w> {
    script: &'a Script,
    session: &'a Session,
    traces: &'a TraceText,
    arch: Option<Arch>,
    out: &'a Mutex<&'w mut (dyn Write + Send)>,
    /// Of the current batch.
    text: Vec<u8>,
    /// By event.
    styles: Vec<EventStyle>,
    /// One for each distinct set of fields.
    lines: Vec<FrameLines>,
    admitted_frames: HashMap<FrameId, bool>,
    /// What a relative time is counted from.
    time_origin: Option<u64>,
    /// A tracepoint's text before it is made safe to print.
    raw_trace: Vec<u8>,
    /// The current sample's addresses with their frames.
    chain: Vec<(u64, FrameId)>,
    instructions: Instructions,
    flag_texts: hardware_trace::FlagTexts,
}

impl<'a, 'w> Printer<'a, 'w> {
    pub fn new(
        script: &'a Script,
        session: &'a Session,
        traces: &'a TraceText,
        out: &'a Mutex<&'w mut (dyn Write + Send)>,
    ) -> Self {
        let events = &session.header.events;
        let name_lengths = events.iter().map(|event| printable(&event.name).len());
        let width = name_lengths.max().unwrap_or(0).min(MAX_EVENT_WIDTH);

        let mut styles = Vec::new();
        let mut lines: Vec<FrameLines> = Vec::new();
        for (event, &fields) in events.iter().zip(&script.fields) {
            let known = lines.iter().position(|lines| lines.fields == fields);
            if known.is_none() {
                lines.push(FrameLines::new(fields, script.full_paths));
            }
            styles.push(EventStyle {
                fields,
                name: format!("{:>width$}: ", printable(&event.name)),
                has_chain: script.stack_depth > 0
                    && fields.contains(Fields::IP)
                    && event.attr.sample_type.contains(SampleType::CALLCHAIN),
                is_branch_listing: is_branch_listing(event),
                traced: session
                    .trace
                    .as_ref()
                    .and_then(|plan| plan.event(styles.len())),
                lines: known.unwrap_or(lines.len() - 1),
            });
        }

        Printer {
            script,
            session,
            traces,
            arch: session.header.features.arch(),
            out,
            text: Vec::new(),
            styles,
            lines,
            admitted_frames: HashMap::new(),
            time_origin: None,
            raw_trace: Vec::new(),
            chain: Vec::new(),
            instructions: Instructions::default(),
            flag_texts: Default::default(),
        }
    }

    fn admits_frame(&mut self, leaf: FrameId) -> bool {
        let selection = &self.script.selection;
        if !selection.looks_at_frames() {
            return true;
        }
        *self.admitted_frames.entry(leaf).or_insert_with(|| {
            let catalog = self.session.catalog();
            selection.admits_frame(&catalog, catalog.frame(leaf))
        })
    }

    /// Who, where and when: the start of every line.
    fn write_head(&mut self, visit: &Visit, comm: CommId, resolver: &Resolver) {
        let out = &mut self.text;
        let sample = visit.sample;
        let style = &self.styles[visit.event];
        let fields = style.fields;

        if fields.contains(Fields::COMM) {
            let width = if style.has_chain { 0 } else { COMM_WIDTH };
            number::right_aligned(out, resolver.timeline.comm_name(comm).as_bytes(), width);
            out.push(b' ');
        }
        write_ids(out, sample, fields);
        if fields.contains(Fields::CPU) {
            write_cpu(out, sample.cpu);
        }
        if fields.contains(Fields::MISC) {
            _ = write!(out, "{:6}", misc_letters(visit));
        }
        if fields.contains(Fields::TIME) {
            let time = self.shown_time(sample.time);
            number::time(&mut self.text, time, 5, self.script.nanoseconds);
            self.text.extend_from_slice(b": ");
        }
    }

    #[inline]
    fn shown_time(&mut self, time: u64) -> u64 {
        let origin = match self.script.clock {
            Clock::Absolute => 0,
            Clock::SinceFirst => *self.time_origin.get_or_insert(time),
            Clock::SincePrevious => self.time_origin.replace(time).unwrap_or(time),
        };
        time.saturating_sub(origin)
    }

    /// What happened: the fields between the head and the instruction.
    fn write_event(&mut self, visit: &Visit, details: &TraceDetails, resolver: &mut Resolver) {
        let out = &mut self.text;
        let sample = visit.sample;
        let style = &self.styles[visit.event];
        let fields = style.fields;
        let attr = &self.session.header.events[visit.event].attr;

        if fields.contains(Fields::PERIOD) {
            number::decimal(out, sample.period, 10);
            out.push(b' ');
        }
        if fields.contains(Fields::EVENT) {
            out.extend_from_slice(style.name.as_bytes());
        }
        if fields.contains(Fields::TRACE)
            && let Some(tracepoint) = self.traces.tracepoint(visit.event)
        {
            self.raw_trace.clear();
            tracepoint.print(sample.raw, &mut kernel_names(resolver), &mut self.raw_trace);
            out.extend_from_slice(printable(&self.raw_trace).as_bytes());
        }
        if fields.intersects(Fields::ACTIVITY)
            && let Some(activity) = resolver.activity(sample)
        {
            waits::write(out, &activity, fields, self.arch, resolver);
        }
        if fields.contains(Fields::FLAGS) {
            self.flag_texts.write(out, details.flags);
        }
        if fields.contains(Fields::SYNTH)
            && let Some(event) = style.traced
            && let Some(plan) = &self.session.trace
        {
            hardware_trace::write_payload(out, event, details.payload, plan);
        }
        if fields.contains(Fields::ADDR) && !style.is_branch_listing {
            number::hex(out, sample.addr, 16);
            if counts_page_faults(attr) {
                let frame = resolver.frame_in_any_space(sample.addr);
                self.lines[style.lines].write_alone(out, self.session, frame);
            }
        }
        if fields.contains(Fields::DATA_SRC) {
            let source = sample.data_source;
            _ = write!(out, "{source:16x} {}", whole_source(DataSource(source)));
        }
        if fields.contains(Fields::WEIGHT) {
            let has_parts = attr.sample_type.contains(SampleType::WEIGHT_STRUCT);
            let mask = if has_parts { 0xffff_ffff } else { u64::MAX };
            number::decimal(out, sample.weight & mask, 16);
        }
        if fields.contains(Fields::INS_LAT) {
            number::decimal(out, sample.weight >> 32 & 0xffff, 16);
        }
    }

    /// The call chain, or else the sampled instruction. `leaf` is there if it is to be described.
    #[inline(always)]
    fn write_code(&mut self, visit: &Visit, leaf: Option<FrameId>, resolver: &mut Resolver) {
        let out = &mut self.text;
        let style = &self.styles[visit.event];
        let lines = &mut self.lines[style.lines];

        if style.has_chain {
            self.write_chain(visit, resolver);
        } else if style.fields.contains(Fields::IP) {
            out.push(b' ');
            number::hex(out, visit.sample.ip, 16);
            if let Some(leaf) = leaf {
                lines.write_alone(out, self.session, leaf);
            }
        }
    }

    /// All frames are found before any is written, so that the waits for memory overlap.
    #[inline(never)]
    fn write_chain(&mut self, visit: &Visit, resolver: &mut Resolver) {
        self.chain.clear();
        resolver.recorded_stack(visit.sample, self.script.stack_depth, |address, frame| {
            self.chain.push((address, frame));
        });
        let lines = &mut self.lines[self.styles[visit.event].lines];
        self.text.push(b'\n');
        for &(address, frame) in &self.chain {
            lines.write_in_chain(&mut self.text, self.session, address, frame);
        }
    }

    /// The function that a branch calls or returns from, indented by its depth.
    fn write_call(&mut self, visit: &Visit, details: &TraceDetails, resolver: &mut Resolver) {
        const INDENT: usize = 4;
        const OBJECT_WIDTH: usize = 50;
        const NAME_WIDTH: usize = 32;
        let sample = visit.sample;
        let fields = self.styles[visit.event].fields;
        let source = resolver.frame(sample.mode, sample.ip);
        let function = if details
            .flags
            .intersects(BranchFlags::CALL | BranchFlags::TRACE_BEGIN)
        {
            Some(resolver.branch_target(sample.addr))
        } else if details
            .flags
            .intersects(BranchFlags::RETURN | BranchFlags::TRACE_END)
        {
            Some(source)
        } else {
            None
        };

        let catalog = self.session.catalog();
        if fields.contains(Fields::DSO) && !fields.intersects(Fields::IP | Fields::ADDR) {
            _ = write!(
                self.text,
                "({:OBJECT_WIDTH$})\t",
                catalog.path_of(catalog.frame(source))
            );
        }
        let start = self.text.len();
        if let Some(function) = function {
            let symbol = catalog.symbol_of(catalog.frame(function));
            number::pad(&mut self.text, INDENT * details.depth as usize);
            let name = symbol.map_or(profile::UNKNOWN, |symbol| &symbol.name);
            self.text.extend_from_slice(name.as_bytes());
        }
        let length = self.text.len() - start;
        number::pad(&mut self.text, NAME_WIDTH.saturating_sub(length));
    }

    #[inline(always)]
    fn write_target(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let style = &self.styles[visit.event];
        self.text.extend_from_slice(b" => ");
        number::hex(&mut self.text, visit.sample.addr, 16);
        let frame = resolver.branch_target(visit.sample.addr);
        self.lines[style.lines].write_alone(&mut self.text, self.session, frame);
    }

    /// The fields after the instruction.
    fn write_tail(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let out = &mut self.text;
        let sample = visit.sample;
        let fields = self.styles[visit.event].fields;

        if fields.contains(Fields::IREGS) {
            write_registers(out, &sample.interrupt_registers, self.arch);
        }
        if fields.contains(Fields::UREGS) {
            write_registers(out, &sample.user_registers, self.arch);
        }
        if fields.intersects(Fields::BRANCHES) {
            branches::write(out, sample.branches.iter(), fields, resolver);
        }
        if fields.contains(Fields::PHYS_ADDR) {
            number::hex(out, sample.physical_addr, 16);
        }
        if fields.contains(Fields::DATA_PAGE_SIZE) {
            _ = write!(out, " {}", page_size(sample.data_page_size));
        }
        if fields.contains(Fields::CODE_PAGE_SIZE) {
            _ = write!(out, " {}", page_size(sample.code_page_size));
        }
        if fields.contains(Fields::CGROUP) {
            let path = resolver.timeline.cgroup_path(sample.cgroup);
            _ = write!(out, " {}", path.unwrap_or("unknown"));
        }
    }
}

impl Visitor for Printer<'_, '_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let selection = &self.script.selection;
        let EventStyle {
            fields,
            is_branch_listing,
            traced,
            ..
        } = self.styles[visit.event];
        let naming =
            Fields::SYM | Fields::DSO | Fields::DSOFF | Fields::SRCLINE | Fields::INSTRUCTION;
        let mut leaf = None;
        if fields.intersects(naming) || selection.looks_at_frames() {
            leaf = Some(resolver.leaf(visit.sample));
        }
        if fields.is_empty() || !selection.admits_sample(visit.sample, resolver) {
            return;
        }
        if let Some(leaf) = leaf
            && !self.admits_frame(leaf)
        {
            return;
        }

        let mut details = TraceDetails::default();
        if traced.is_some() {
            details =
                TraceDetails::parse(visit.sample.raw, visit.record.endian).unwrap_or_default();
        }
        if traced == Some(TraceEvent::Error) {
            return hardware_trace::write_error(&mut self.text, visit.sample, details.payload);
        }
        self.write_head(visit, resolver.comm(), resolver);
        self.write_event(visit, &details, resolver);
        if is_branch_listing && fields.contains(Fields::CALLINDENT) {
            self.write_call(visit, &details, resolver);
        }
        self.write_code(visit, leaf, resolver);
        if is_branch_listing && fields.contains(Fields::ADDR) {
            self.write_target(visit, resolver);
        }
        self.write_tail(visit, resolver);
        if fields.contains(Fields::IPC)
            && matches!(
                traced,
                Some(TraceEvent::Branches | TraceEvent::Instructions)
            )
        {
            hardware_trace::write_ipc(&mut self.text, &details);
        }
        if fields.intersects(Fields::INSTRUCTION)
            && let Some(leaf) = leaf
        {
            self.instructions.write(
                &mut self.text,
                self.session,
                leaf,
                fields,
                visit.sample.time,
            );
        }
        self.text.push(b'\n');
    }

    fn other_record(&mut self, visit: &Visit, resolver: &mut Resolver) {
        if !self.script.shown_records.contains(&visit.record.kind) {
            return;
        }
        let Some(body) = Body::parse(visit.record) else {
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
        _ = writeln!(self.text, "{}", record_text::describe(visit.record, &body));
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let mut out = self.out.lock().unwrap_or_else(PoisonError::into_inner);
        let result = out.write_all(&self.text);
        self.text.clear();
        result
    }
}

#[inline]
fn write_ids(out: &mut Vec<u8>, sample: &Sample, fields: Fields) {
    match (fields.contains(Fields::PID), fields.contains(Fields::TID)) {
        (true, true) => {
            number::decimal(out, sample.pid, ID_WIDTH);
            out.push(b'/');
            let start = out.len();
            number::decimal(out, sample.tid, 0);
            number::pad(out, ID_WIDTH.saturating_sub(out.len() - start));
        }
        (true, false) => number::decimal(out, sample.pid, ID_WIDTH),
        (false, true) => number::decimal(out, sample.tid, ID_WIDTH),
        (false, false) => return,
    }
    out.push(b' ');
}

/// As C's `[%03d] `.
#[inline]
fn write_cpu(out: &mut Vec<u8>, cpu: i32) {
    out.push(b'[');
    if cpu < 0 {
        out.push(b'-');
    }
    let digits = if cpu < 0 { 2 } else { 3 };
    number::zero_padded(out, cpu.unsigned_abs().into(), digits);
    out.extend_from_slice(b"] ");
}

fn write_registers(out: &mut Vec<u8>, registers: &Registers, arch: Option<Arch>) {
    if registers.abi == 0 {
        return;
    }
    _ = write!(out, " ABI:{} ", registers.abi);
    for (name, value) in named_registers(registers, arch) {
        _ = write!(out, "{name:>5}:{value:#x} ");
    }
}

/// The data address of such an event lies in a map, so it can be described.
fn counts_page_faults(attr: &EventAttr) -> bool {
    const ALL_MINOR_AND_MAJOR: [u64; 3] = [2, 5, 6];
    attr.kind == attr::TYPE_SOFTWARE && ALL_MINOR_AND_MAJOR.contains(&attr.config)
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
    let bits = visit.record.misc;
    let flag = match visit.record.kind {
        RecordKind::MMAP | RecordKind::MMAP2 if bits & misc::MMAP_DATA != 0 => "M",
        RecordKind::COMM if bits & misc::COMM_EXEC != 0 => "E",
        RecordKind::SWITCH | RecordKind::SWITCH_CPU_WIDE if bits & misc::SWITCH_OUT != 0 => {
            let is_preempted = bits & misc::SWITCH_OUT_PREEMPT != 0;
            if is_preempted { "Sp" } else { "S" }
        }
        _ => "",
    };
    [mode, flag].concat()
}
