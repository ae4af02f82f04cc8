//! Recordings of hardware trace whose path is known: a [`Program`] is [`run`], a [`Tracer`] encodes
//! its steps, and a [`Recording`] takes the result as perf would store it.

mod encoder;
mod program;

use base::{Arch, Endian};
use objfile::Binding;
use objfile::elf::ET_EXEC;
use objfile::elf::write::{ElfWriter, NewSection};
use perfdata::{AttrFlags, RecordKind, SampleId, SampleType, Sink, features, record};

use crate::Recording;
use crate::little_endian::u64s;
use crate::recording::event;
pub use encoder::{Format, Tracer};
pub use program::{Op, Program, Step, Target, run};

const PMU_TYPE: u64 = 8;
const PT_TSC: u64 = 1 << 10;
const CPUS: u64 = 2;

impl Format {
    pub const ALL: [Format; 3] = [Format::IntelPt, Format::Etm4, Format::Ete];

    pub fn arch(self) -> Arch {
        match self {
            Format::IntelPt => Arch::X86_64,
            _ => Arch::Arm64,
        }
    }

    /// The payload of AUXTRACE_INFO.
    fn info(self) -> Vec<u64> {
        if self == Format::IntelPt {
            const NO_RETURN_COMPRESSION: u64 = 1 << 11;
            const SWITCHES_OF_WHOLE_CPUS: u64 = 3;
            let clock = [0, 1, 0, 1];
            let switching = [PT_TSC, NO_RETURN_COMPRESSION, SWITCHES_OF_WHOLE_CPUS, 0, 1];
            let timing = [1 << 9, 15 << 14, 0, 0, 1 << 1, 10, 0];
            return [&[1, PMU_TYPE][..], &clock, &switching, &timing].concat();
        }

        const CONTEXT_IDS_AND_TIMESTAMPS: u64 = 1 << 6 | 1 << 11;
        const RETURN_STACK: u64 = 1 << 12;
        const KERNEL_CLOCK: u64 = 1;
        let mut words = vec![3, 1, PMU_TYPE << 32 | CPUS, 0];
        for cpu in 0..CPUS {
            let id = trace_id(cpu as usize).into();
            let mut registers = vec![
                CONTEXT_IDS_AND_TIMESTAMPS,
                id,
                0x2800_0ea1,
                0x4100_f422,
                0x488,
                0,
                0xcc,
            ];
            let mut magic = 0x4040_4040_4040_4040;
            if self == Format::Ete {
                magic = 0x5050_5050_5050_5050;
                registers.push(0x4770_5a13);
            } else {
                registers[0] |= RETURN_STACK;
            }
            registers.push(KERNEL_CLOCK);
            words.extend([magic, cpu, registers.len() as u64]);
            words.extend(registers);
        }
        words
    }
}

fn trace_id(cpu: usize) -> u8 {
    0x10 + 2 * cpu as u8
}

impl Program {
    /// An executable of [`Program::busy`], and the offset of its code in that.
    pub fn busy_file(&self) -> (Vec<u8>, u64) {
        let mut elf = ElfWriter::new(ET_EXEC, self.arch, Endian::Little);
        let text = elf.section(NewSection::code(".text", self.start, self.bytes()));
        let mut end = self.address(self.ops.len());
        for (index, name) in Program::BUSY_FUNCTIONS.into_iter().rev() {
            let start = self.address(index);
            elf.symbol(text, start, end - start, Binding::Global, name.as_bytes());
            end = start;
        }
        let file = elf.finish();
        let parsed = objfile::elf::Elf::parse(file.clone().into()).unwrap();
        let offset = parsed.section(".text").unwrap().offset;
        (file, offset)
    }
}

impl Recording {
    /// Of all that runs on two CPUs. Add the maps, and then [`Recording::trace`].
    pub fn traced(format: Format) -> Recording {
        let name = if format == Format::IntelPt {
            "intel_pt//"
        } else {
            "cs_etm//"
        };
        let mut traced = event(name, 1, SampleType::CPU);
        traced.attr.kind = PMU_TYPE as u32;
        traced.attr.flags |= AttrFlags::CONTEXT_SWITCH;
        traced.attr.config = if format == Format::IntelPt {
            PT_TSC
        } else {
            1 << 14 | 1 << 28
        };
        let mut recording = Recording::new(Endian::Little, vec![traced]);
        if format.arch() == Arch::Arm64 {
            recording.features.set_string(features::ARCH, b"aarch64");
        }
        recording.features.set_cpu_counts(CPUS as u32, CPUS as u32);
        recording.raw(RecordKind::TIME_CONV, &u64s(&[0, 1, 0]));
        recording.raw(RecordKind::AUXTRACE_INFO, &u64s(&format.info()));
        recording
    }

    /// A record of the kernel whose payload `fill` writes.
    pub fn kernel_record(
        &mut self,
        kind: RecordKind,
        id: SampleId,
        fill: impl FnOnce(&mut Sink),
    ) -> &mut Self {
        let id = SampleId {
            id: self.events[0].ids[0],
            ..id
        };
        let mut sink = Sink::new(&mut self.records, Endian::Little);
        assert!(record::append(&mut sink, kind, 0, |sink| {
            fill(sink);
            id.encode(sink.pad_to(8), &self.events[0].attr);
        }));
        self
    }

    pub fn text_poke(&mut self, time: u64, address: u64, old: &[u8], new: &[u8]) -> &mut Self {
        let id = SampleId {
            time,
            ..SampleId::default()
        };
        self.kernel_record(RecordKind::TEXT_POKE, id, |sink| {
            sink.u64(address)
                .u16(old.len() as u16)
                .u16(new.len() as u16);
            sink.bytes(old).bytes(new);
        })
    }

    /// The switches of a CPU's threads, each of which is a process of its own.
    pub fn switches(&mut self, cpu: usize, tracer: &Tracer) -> &mut Self {
        for &(time, tid) in &tracer.turns {
            let id = SampleId {
                pid: tid,
                tid,
                time: time - 1,
                cpu: cpu as i32,
                ..SampleId::default()
            };
            self.kernel_record(RecordKind::SWITCH_CPU_WIDE, id, |sink| _ = sink.u64(0));
        }
        self
    }

    /// The whole trace of a CPU, with its switches.
    pub fn trace(&mut self, cpu: usize, tracer: &Tracer) -> &mut Self {
        self.trace_of_thread(cpu, -1, tracer)
    }

    /// The same in a recording of the thread `target` and its children.
    pub fn trace_of_thread(&mut self, cpu: usize, target: i32, tracer: &Tracer) -> &mut Self {
        const UNFORMATTED: u64 = 0x100;
        self.switches(cpu, tracer);
        let mut bytes = tracer.stored(trace_id(cpu));
        let size = bytes.len() as u64;
        let flags = if bytes == tracer.bytes {
            UNFORMATTED
        } else {
            0
        };
        let (start, tid) = tracer.turns[tracer.turns.len() - 1];
        let id = SampleId {
            pid: tid,
            tid,
            time: start + size,
            cpu: cpu as i32,
            ..SampleId::default()
        };
        self.kernel_record(RecordKind::AUX, id, |sink| _ = sink.words([0, size, flags]));

        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let ring_and_thread = cpu as u64 | u64::from(target as u32) << 32;
        let fields = [bytes.len() as u64, 0, start, ring_and_thread, cpu as u64];
        self.raw(RecordKind::AUXTRACE, &u64s(&fields));
        self.records.extend(bytes);
        self
    }
}
