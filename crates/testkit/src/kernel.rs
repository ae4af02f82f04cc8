//! Made-up kernels and modules, in each form that real ones come in.

use base::bytes::Sink;
use base::{Arch, BuildId, Endian};
use objfile::Binding;
use objfile::elf::write::{ElfWriter, NewSection};
use objfile::elf::{ET_CORE, ET_EXEC, ET_REL};

/// That of [`crate::Recording`].
pub const RELEASE: &str = "0.0.0-made-up";
pub const FUNCTION_SIZE: u64 = 0x40;
pub const FUNCTIONS: u64 = 600;
/// What each function starts with. Its number follows.
const PROLOGUE: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub fn build_id(seed: u8) -> BuildId {
    BuildId::new(&[seed; 20]).expect("the seed is not 0")
}

/// As /sys/kernel/notes has it.
pub fn notes(id: BuildId, endian: Endian) -> Vec<u8> {
    let mut note = Vec::new();
    let mut sink = Sink::new(&mut note, endian);
    sink.u32(4)
        .u32(20)
        .u32(3)
        .bytes(b"GNU\0")
        .bytes(id.as_bytes());
    note
}

/// A PE file of these sections in this order, as a unified kernel image is.
pub fn efi_program(sections: &[(&str, &[u8])]) -> Vec<u8> {
    const ALIGNMENT: usize = 512;
    let mut file = Vec::new();
    let mut sink = Sink::new(&mut file, Endian::Little);
    sink.bytes(b"MZ").pad_to(0x3c).u32(0x40);
    sink.bytes(b"PE\0\0")
        .u16(0x8664)
        .u16(sections.len() as u16)
        .bytes(&[0; 12]);
    sink.u16(240).u16(0).bytes(&[0; 240]);

    let mut offset = (sink.buffer.len() + 40 * sections.len()).next_multiple_of(ALIGNMENT);
    for (name, content) in sections {
        let padded = content.len().next_multiple_of(ALIGNMENT);
        sink.bytes(format!("{name:\0<8}").as_bytes());
        sink.u32(content.len() as u32).u32(offset as u32);
        sink.u32(padded as u32).u32(offset as u32).bytes(&[0; 16]);
        offset += padded;
    }
    for (_, content) in sections {
        sink.pad_to(ALIGNMENT).bytes(content);
    }
    sink.pad_to(ALIGNMENT);
    file
}

/// The layouts of the symbol table that is built into a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableLayout {
    Linux5_10,
    /// With x86-64's per-CPU variables at absolute addresses.
    Linux5_10PerCpu,
    Linux6_2,
    Linux6_4,
    Linux7,
}

/// Functions `fn0` to `fn599`, with `_text` and `_stext` at the first and `_etext` after the last.
#[derive(Clone, Debug)]
pub struct MadeUpKernel {
    pub arch: Arch,
    pub id: BuildId,
    pub text: u64,
    /// By offset from `_text`.
    pub functions: Vec<(u64, String)>,
    /// Real instructions in place of the filler, by link address.
    pub programs: Vec<(u64, Vec<u8>)>,
}

impl MadeUpKernel {
    pub fn new(arch: Arch) -> MadeUpKernel {
        let text = match arch {
            Arch::X86_64 => 0xffff_ffff_8100_0000,
            Arch::I386 | Arch::Arm => 0xc100_0000,
            Arch::Arm64 => 0xffff_8000_8000_0000,
            Arch::Ppc64 => 0xc000_0000_0000_0000,
            Arch::S390x => 0x10_0000,
            Arch::Riscv64 => 0xffff_ffff_8000_0000,
        };
        let functions = (0..FUNCTIONS)
            .map(|index| (index * FUNCTION_SIZE, format!("fn{index}")))
            .collect();
        MadeUpKernel {
            arch,
            id: build_id(1),
            text,
            functions,
            programs: Vec::new(),
        }
    }

    /// The next build of the series: its code is as long, but every function after the first has
    /// moved a little.
    pub fn next_build(&self) -> MadeUpKernel {
        let mut next = self.clone();
        next.id = build_id(2);
        for (offset, _) in &mut next.functions {
            if *offset > 0 {
                *offset += 0x30;
            }
        }
        next
    }

    pub fn endian(&self) -> Endian {
        self.arch.traits().usual_endian
    }

    pub fn size(&self) -> u64 {
        FUNCTIONS * FUNCTION_SIZE
    }

    /// The link address of a function.
    pub fn address(&self, name: &str) -> u64 {
        let function = self.functions.iter().find(|(_, own)| own == name);
        let (offset, _) = function.expect("a function of this kernel");
        self.text + offset
    }

    fn symbols(&self) -> Vec<(u64, &str)> {
        let functions = self
            .functions
            .iter()
            .map(|(offset, name)| (self.text + offset, name.as_str()));
        let ends = [
            (self.text + self.size(), "_etext"),
            (self.text + 2 * self.size(), "_end"),
        ];
        [(self.text, "_stext"), (self.text, "_text")]
            .into_iter()
            .chain(functions)
            .chain(ends)
            .collect()
    }

    pub fn code(&self) -> Vec<u8> {
        let mut code: Vec<u8> = (0..self.size() as u32 / 4)
            .flat_map(|word| word.wrapping_mul(0x9e37_79b9).to_le_bytes())
            .collect();
        for (index, (offset, _)) in self.functions.iter().enumerate() {
            code[*offset as usize..][..8]
                .copy_from_slice(&[PROLOGUE, (index as u32).to_le_bytes()].concat());
        }
        for (address, bytes) in &self.programs {
            code[(address - self.text) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        code
    }

    pub fn kallsyms(&self, slide: u64) -> String {
        let width = 2 * self.arch.traits().word_size;
        self.symbols()
            .iter()
            .map(|(address, name)| format!("{:0width$x} T {name}\n", address + slide))
            .collect()
    }

    fn banner() -> Vec<u8> {
        format!("Linux version {RELEASE} (nobody)\0").into_bytes()
    }

    pub fn vmlinux(&self) -> Vec<u8> {
        let mut elf = ElfWriter::new(ET_EXEC, self.arch, self.endian());
        let text = elf.section(NewSection::code(".text", self.text, self.code()));
        elf.section(NewSection::data(".rodata", Self::banner()));
        elf.build_id(self.id);
        for (address, name) in self.symbols() {
            let size = if name.starts_with('_') && !name.starts_with("_Z") {
                0
            } else {
                8
            };
            elf.symbol(text, address, size, Binding::Global, name.as_bytes());
        }
        elf.finish()
    }

    /// The kernel's memory, with a page at each of `modules`. Its code is patched: it starts with
    /// 0x90.
    pub fn kcore(&self, slide: u64, modules: &[u64]) -> Vec<u8> {
        let mut elf = ElfWriter::new(ET_CORE, self.arch, self.endian());
        elf.section(NewSection::data(
            ".vmcoreinfo",
            format!("\nKERNELOFFSET={slide:x}\n").into_bytes(),
        ));
        let mut code = self.code();
        for (offset, _) in &self.functions {
            code[*offset as usize] = 0x90;
        }
        code.resize(1 << 20, 0);
        elf.section(NewSection::code(".text", self.text + slide, code));
        for &start in modules {
            elf.section(NewSection::code(".text", start, vec![0xcc; 4096]));
        }
        elf.finish()
    }

    /// The unpacked kernel of a boot image: a stripped ELF file on x86 and ppc64, else a copy of
    /// memory.
    pub fn payload(&self, layout: TableLayout) -> Vec<u8> {
        let mut image = self.code();
        match self.arch {
            Arch::Arm64 => image[56..60].copy_from_slice(b"ARM\x64"),
            Arch::Riscv64 => image[56..60].copy_from_slice(b"RSC\x05"),
            _ => {}
        }
        TableWriter::new(self, layout, &mut image).write();
        image.extend([notes(self.id, self.endian()), Self::banner()].concat());
        match self.arch {
            Arch::X86_64 | Arch::I386 | Arch::Ppc64 => {
                let mut elf = ElfWriter::new(ET_EXEC, self.arch, self.endian());
                elf.section(NewSection::code(".text", self.text, image));
                elf.build_id(self.id);
                elf.finish()
            }
            // Before `_stext` comes a head that no symbol names.
            Arch::Arm => [vec![0; 0x8000], image].concat(),
            _ => image,
        }
    }
}

/// Appends the symbol table that is built into a kernel to its image.
struct TableWriter<'a> {
    sink: Sink<'a>,
    layout: TableLayout,
    /// What each part of the table is padded to.
    alignment: usize,
    text: u64,
    symbols: Vec<(u64, &'a str)>,
}

impl<'a> TableWriter<'a> {
    fn new(kernel: &'a MadeUpKernel, layout: TableLayout, image: &'a mut Vec<u8>) -> Self {
        let word_size = kernel.arch.traits().word_size;
        let mut symbols = kernel.symbols();
        if layout == TableLayout::Linux5_10PerCpu {
            symbols.insert(0, (0x40, "per_cpu_variable"));
        }
        TableWriter {
            sink: Sink::new(image, kernel.endian()).with_word_size(word_size),
            layout,
            alignment: if layout == TableLayout::Linux7 {
                4
            } else {
                word_size
            },
            text: kernel.text,
            symbols,
        }
    }

    fn write(mut self) {
        let addresses_come_last =
            matches!(self.layout, TableLayout::Linux6_4 | TableLayout::Linux7);
        if !addresses_come_last {
            self.write_addresses();
        }
        self.write_names();
        if self.layout == TableLayout::Linux6_2 {
            let order_by_name = vec![1; 3 * self.symbols.len()];
            self.sink.bytes(&order_by_name).pad_to(self.alignment);
        }
        self.write_tokens();
        if addresses_come_last {
            self.write_addresses();
        }
    }

    fn write_addresses(&mut self) {
        for &(address, _) in &self.symbols {
            let here = self.sink.buffer.len() as u64;
            let stored = match (self.layout, address.checked_sub(self.text)) {
                (_, None) => address,
                (TableLayout::Linux5_10PerCpu, Some(offset)) => !offset,
                (TableLayout::Linux7, _) if self.sink.word_size == 4 => address,
                (TableLayout::Linux7, Some(offset)) => offset.wrapping_sub(here),
                (_, Some(offset)) => offset,
            };
            self.sink.u32(stored as u32);
        }
        self.sink.pad_to(self.alignment);
        if self.layout != TableLayout::Linux7 {
            self.sink.word(self.text).pad_to(self.alignment);
        }
    }

    /// Their number, the names as tokens, and the offset of every 256th.
    fn write_names(&mut self) {
        self.sink
            .u32(self.symbols.len() as u32)
            .pad_to(self.alignment);

        let start = self.sink.buffer.len();
        let mut markers = Vec::new();
        for (index, (_, name)) in self.symbols.iter().enumerate() {
            if index % 256 == 0 {
                markers.push(self.sink.buffer.len() - start);
            }
            let tokens = format!("T{name}").replace("fn", "\0");
            match tokens.len() {
                len @ ..0x80 => self.sink.u8(len as u8),
                len => self.sink.u8(len as u8 | 0x80).u8((len >> 7) as u8),
            };
            self.sink.bytes(tokens.as_bytes());
        }
        self.sink.pad_to(self.alignment);

        for marker in markers {
            self.sink.u32(marker as u32);
        }
        self.sink.pad_to(self.alignment);
    }

    /// The tokens and their index. Token N stands for the byte N, and token 0 for "fn".
    fn write_tokens(&mut self) {
        self.sink.bytes(b"fn\0");
        for byte in 1..=255 {
            self.sink.u8(byte).u8(0);
        }
        self.sink.pad_to(self.alignment).u16(0);
        for token in 1..=255 {
            self.sink.u16(2 * token + 1);
        }
        self.sink.pad_to(self.alignment);
    }
}

/// A module whose `.text` is neither first nor at address 0, with code that is freed in between.
#[derive(Clone, Debug)]
pub struct MadeUpModule {
    pub name: &'static str,
    pub id: BuildId,
}

impl MadeUpModule {
    pub const SIZE: u64 = 0x3000;
    /// By offset from the module's base, once it is loaded.
    pub const FUNCTIONS: [(u64, &str); 3] = [
        (0, "early"),
        (0x40, "_ZN6engine5Wheel4spinEm"),
        (0x140, "cold"),
    ];

    pub fn path(&self) -> String {
        format!("/lib/modules/{RELEASE}/kernel/{}.ko", self.name)
    }

    pub fn file(&self) -> Vec<u8> {
        let mut elf = ElfWriter::new(ET_REL, Arch::X86_64, Endian::Little);
        let [early, spin, cold] = Self::FUNCTIONS.map(|(_, name)| name);
        for (section, address, size, function) in [
            (".text.early", 0, 0x24, early),
            (".init.text", 0, 0x80, "init"),
            (".text", 0x500, 0x100, spin),
            (".text.cold", 0, 0x20, cold),
        ] {
            let index = elf.section(NewSection {
                align: 0x20,
                ..NewSection::code(section, address, vec![size as u8; size])
            });
            elf.symbol(index, 0, size as u64, Binding::Local, function.as_bytes());
        }
        let info = format!("name={}\0vermagic={RELEASE} SMP mod_unload\0", self.name);
        elf.section(NewSection::data(".modinfo", info.into_bytes()));
        elf.build_id(self.id);
        elf.finish()
    }

    /// In no order of address, as in a real list.
    pub fn kallsyms(&self, base: u64) -> String {
        Self::FUNCTIONS
            .iter()
            .rev()
            .map(|(offset, name)| format!("{:x} t {name}\t[{}]\n", base + offset, self.name))
            .collect()
    }

    pub fn proc_modules(&self, base: u64) -> String {
        format!("{} {} 0 - Live {base:#x}\n", self.name, Self::SIZE)
    }
}
