//! Paths in a kernel that patches itself, and in its modules.

use base::{Arch, Endian};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_REL, SHT_RELA};
use testkit::kernel::{MadeUpKernel, RELEASE, TableLayout};
use testkit::trace::{Format, Op, Program, Target, Tracer, run};
use testkit::{Recording, Sandbox};

use crate::{MILLISECOND, START, addresses, decode, sandbox};

const SLIDE: u64 = 0x20_0000;
const PID: i32 = 100;
/// The op of [`switchable`] that a static key switches.
const SWITCH: usize = 4;

/// A caller, and a function whose second instruction can be made to skip the third.
fn switchable(arch: Arch, start: u64, switch: Op) -> Program {
    let function = Target::Op(3);
    let caller = [Op::CallIndirect(function), Op::Add, Op::Return];
    let callee = [Op::Add, switch, Op::Add, Op::Add, Op::Return];
    Program {
        arch,
        start,
        ops: [&caller[..], &callee].concat(),
    }
}

/// A kernel with that program as `fn1`, and with an entry of `__jump_table` for it.
struct Machine {
    format: Format,
    kernel: MadeUpKernel,
    sandbox: Sandbox,
    recording: Recording,
    tracer: Tracer,
    as_built: Program,
    as_switched: Program,
}

impl Machine {
    fn new(format: Format) -> Machine {
        let arch = format.arch();
        let mut kernel = MadeUpKernel::new(arch);
        let linked = switchable(arch, kernel.address("fn1"), Op::Nop);
        let table = kernel.address("fn2") + 8;
        let mut entry = Vec::new();
        entry.extend((linked.address(SWITCH).wrapping_sub(table) as u32).to_le_bytes());
        entry.extend((linked.address(SWITCH + 2).wrapping_sub(table + 4) as u32).to_le_bytes());
        entry.extend(0x1000_u64.to_le_bytes());
        kernel.programs = vec![(linked.start, linked.bytes()), (table, entry)];

        let mut recording = Recording::traced(format);
        let text = kernel.text + SLIDE;
        recording.mmap(-1, text, kernel.size(), text, "[kernel.kallsyms]_text");
        recording.exec(PID, "caller");
        let jump = Op::Jump(Target::Op(SWITCH + 2));
        Machine {
            format,
            sandbox: sandbox(),
            recording,
            tracer: Tracer::new(format),
            as_built: switchable(arch, linked.start + SLIDE, Op::Nop),
            as_switched: switchable(arch, linked.start + SLIDE, jump),
            kernel,
        }
    }

    fn decode(&self, image: Vec<u8>) -> (Vec<u64>, String) {
        self.sandbox.write("image", image);
        let mut recording = self.recording.clone();
        recording.trace(0, &self.tracer).save(self.sandbox.root());
        decode(&self.sandbox, "-k image")
    }

    fn images(&self) -> [Vec<u8>; 2] {
        [
            self.kernel.vmlinux(),
            self.kernel.payload(TableLayout::Linux6_4),
        ]
    }

    /// It calls into `fn1`, past the code that is patched.
    fn module_program(&self, base: u64) -> Program {
        let past_switch = Target::Address(self.as_built.address(SWITCH + 1));
        Program {
            arch: self.format.arch(),
            start: base,
            ops: vec![
                Op::Add,
                Op::Call(past_switch),
                Op::JumpIf(Target::Op(0)),
                Op::Return,
            ],
        }
    }

    fn module_file(&self) -> Vec<u8> {
        let mut program = self.module_program(0);
        program.ops[1] = Op::Call(Target::Op(2));
        let addend = self.as_built.address(SWITCH + 1) - self.as_built.start;
        let (kind, field, addend) = match program.arch {
            Arch::Arm64 => (283, program.address(1), addend),
            _ => (4, program.address(1) + 1, addend - 4),
        };

        let mut elf = ElfWriter::new(ET_REL, program.arch, Endian::Little);
        let code = program.bytes();
        let size = code.len() as u64;
        let text = elf.section(NewSection::code(".text", 0, code));
        elf.symbol(text, 0, size, Binding::Local, b"driver_poll");
        elf.symbol(0, 0, 0, Binding::Global, b"fn1");
        let relocation = [field, 2 << 32 | kind, addend].map(u64::to_le_bytes);
        elf.section(NewSection {
            kind: SHT_RELA,
            info: text.into(),
            ..NewSection::data(".rela.text", relocation.concat())
        });
        let info = format!("name=driver\0vermagic={RELEASE} SMP mod_unload\0");
        elf.section(NewSection::data(".modinfo", info.into_bytes()));
        elf.finish()
    }
}

#[test]
fn a_vmlinux_or_a_boot_image_gives_the_path_up_to_each_place_that_is_patched() {
    for format in Format::ALL {
        let mut machine = Machine::new(format);
        let path = run(&[&machine.as_switched], 1, 6);
        machine.tracer.turn(PID, START, &path);
        for image in machine.images() {
            let (decoded, warnings) = machine.decode(image);
            // What the file has after the switch did not run.
            assert!(!decoded.contains(&machine.as_built.address(SWITCH + 1)));
            assert_eq!(
                decoded[..2],
                addresses(&path[..2]),
                "{format:?}: {warnings}"
            );
            assert!(
                warnings.contains("the kernel patches the code there"),
                "{warnings}"
            );
            assert!(warnings.contains("--kcore"), "{warnings}");
            // Only here is the return's address in the trace, to go on from.
            if format == Format::Ete {
                assert_eq!(decoded[2..], addresses(&path[5..]));
            }
        }
    }
}

#[test]
fn a_text_poke_gives_the_code_before_and_after_it() {
    for format in Format::ALL {
        let mut machine = Machine::new(format);
        let before = run(&[&machine.as_switched], 1, 6);
        let after = run(&[&machine.as_built], 1, 7);
        machine.tracer.turn(PID, START, &before);
        machine.tracer.turn(PID, START + 2 * MILLISECOND, &after);
        machine.recording.text_poke(
            START + MILLISECOND,
            machine.as_built.address(SWITCH),
            &machine.as_switched.bytes_of(SWITCH),
            &machine.as_built.bytes_of(SWITCH),
        );
        for image in machine.images() {
            let (decoded, warnings) = machine.decode(image);
            assert_eq!(
                decoded,
                addresses(&[&before[..], &after].concat()),
                "{format:?}"
            );
            assert!(!warnings.contains("lost"), "{warnings}");
        }
    }
}

/// Both places are below `_stext`, as on arm64.
#[test]
fn a_module_is_linked_anew_where_it_is_loaded_again() {
    for format in Format::ALL {
        let mut machine = Machine::new(format);
        machine.sandbox.write("driver.ko", machine.module_file());
        let mut expected = Vec::new();
        let mut in_module = 0;
        for (load, distance) in [0x10_0000, 0x30_0000].into_iter().enumerate() {
            let base = machine.kernel.text - distance;
            let time = START + 2 * load as u64 * MILLISECOND;
            let module = machine.module_program(base);
            let path = run(&[&module, &machine.as_built], load as u64, 100);
            let path = &path[..path.len() - 1];
            machine
                .recording
                .at(time)
                .mmap(-1, base, 4096, 0, "/driver.ko");
            machine.tracer.turn(PID, time + MILLISECOND, path);
            expected.extend(addresses(path));
            in_module += path
                .iter()
                .filter(|step| step.address < machine.kernel.text)
                .count();
        }

        let (decoded, warnings) = machine.decode(machine.kernel.vmlinux());
        assert_eq!(decoded, expected, "{format:?}: {warnings}");
        let named = machine
            .sandbox
            .ok("script --itrace=i1i -F ip,sym --symfs . -k image");
        assert_eq!(named.matches("driver_poll").count(), in_module);
    }
}
