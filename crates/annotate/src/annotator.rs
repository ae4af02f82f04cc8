//! Puts bytes, names, samples and source together.

use base::text::{counted, printable};
use base::{Diagnostic, LinkAddress};
use hashbrown::HashMap;
use symbols::{Code, Position, Symbolizer};

use crate::decode::{Decoded, Machine, decode};
use crate::source::Sources;
use crate::targets::{Namer, Neighbours, Provider, Tables};
use crate::{
    Annotation, Error, Flow, Hits, Instruction, Options, Origin, Reason, Routine, Row, explain,
    objdump,
};

/// Over ten times the largest functions that compilers make.
const MAX_FUNCTION_SIZE: u64 = 4 << 20;

/// Keeps the tables and source files that it has read, for the next function of the same recording.
pub struct Annotator<'a> {
    symbolizer: &'a Symbolizer,
    options: Options,
    /// By the id of the object.
    tables: HashMap<u32, Tables>,
    sources: Sources,
}

/// A function's bytes, and the instructions that they are.
struct Disassembly {
    code: Code,
    machine: Machine,
    decoded: Vec<Decoded>,
}

impl<'a> Annotator<'a> {
    pub fn new(symbolizer: &'a Symbolizer, options: Options) -> Annotator<'a> {
        Annotator {
            symbolizer,
            options,
            tables: HashMap::new(),
            sources: Sources::default(),
        }
    }

    pub fn annotate(
        &mut self,
        routine: &Routine,
        hits: &Hits,
        neighbours: &dyn Neighbours,
    ) -> Result<Annotation, Error> {
        let name = printable(&self.symbolizer.display_name(&routine.name)).into_owned();
        let Disassembly {
            code,
            machine,
            decoded,
        } = match self.disassemble(routine) {
            Ok(disassembly) => disassembly,
            Err(reason) => {
                return Err(Error {
                    function: name,
                    reason,
                });
            }
        };
        let mut instructions = self.name_targets(routine, &code, machine, decoded, neighbours);
        place_hits(&mut instructions, hits, &code);
        link_jumps(&mut instructions);

        let mut diagnostics = Vec::from_iter(undecoded_note(&name, &instructions));
        let mut missing_sources = Vec::new();
        if self.options.source || self.options.lines {
            self.sources
                .add_frames(self.symbolizer, routine, &mut instructions);
        }
        let rows = if self.options.source {
            missing_sources = self.sources.load(
                self.symbolizer,
                &self.options,
                routine,
                &instructions,
                &mut diagnostics,
            );
            self.sources.interleave(routine, &instructions)
        } else {
            (0..instructions.len()).map(Row::Instruction).collect()
        };

        let origin = Origin {
            source: code.source,
            path: printable(code.path.as_os_str().as_encoded_bytes()).into_owned(),
            may_be_patched: code.may_be_patched,
        };
        Ok(Annotation {
            routine: routine.clone(),
            name,
            address: code.address,
            origin,
            instructions,
            rows,
            diagnostics,
            missing_sources,
            hits: hits.clone(),
            word_size: machine.word_size(),
        })
    }

    fn disassemble(&self, routine: &Routine) -> Result<Disassembly, Reason> {
        let code = read_code(routine)?;
        let arch = code.arch.ok_or(Reason::UnknownArchitecture)?;
        let machine = Machine::new(arch, code.endian, code.thumb);
        let syntax = self.options.syntax;

        let mut decoded = decode(machine, syntax, &code.bytes, code.address.0)?;
        if let Some(program) = &self.options.objdump {
            decoded = objdump::disassemble(
                program,
                machine,
                syntax,
                &code.bytes,
                code.address.0,
                &decoded,
            )?;
        }
        Ok(Disassembly {
            code,
            machine,
            decoded,
        })
    }

    fn name_targets(
        &mut self,
        routine: &Routine,
        code: &Code,
        machine: Machine,
        decoded: Vec<Decoded>,
        neighbours: &dyn Neighbours,
    ) -> Vec<Instruction> {
        let object = &routine.object;
        let providers = if code.references.is_empty() {
            Vec::new()
        } else {
            neighbours.providers(object)
        };
        for object in providers.iter().chain([object]) {
            self.tables.entry(object.id()).or_default();
        }
        let providers = providers.iter().map(|object| Provider {
            object,
            tables: &self.tables[&object.id()],
        });
        let namer = Namer {
            symbolizer: self.symbolizer,
            neighbours,
            routine,
            code,
            machine,
            tables: &self.tables[&object.id()],
            providers: providers.collect(),
        };

        let mut instructions = Vec::with_capacity(decoded.len());
        let mut previous = None;
        for current in &decoded {
            let named = namer.name(current, previous);
            instructions.push(Instruction {
                target: named.target,
                reference: named.reference,
                ..unnamed(current.clone(), code)
            });
            previous = Some(current);
        }
        instructions
    }
}

fn read_code(routine: &Routine) -> Result<Code, Reason> {
    if routine.size == 0 {
        return Err(Reason::NoSize);
    }
    if routine.size > MAX_FUNCTION_SIZE {
        return Err(Reason::TooLarge {
            limit_mib: MAX_FUNCTION_SIZE >> 20,
        });
    }
    let end = Position(routine.start.0.saturating_add(routine.size));
    match routine.object.code(routine.start..end, routine.time) {
        Some(code) if !code.bytes.is_empty() => Ok(code),
        _ => Err(Reason::NoCode {
            trail: explain::why_no_code(&routine.object),
        }),
    }
}

fn undecoded_note(name: &str, instructions: &[Instruction]) -> Option<Diagnostic> {
    let sampled = instructions
        .iter()
        .filter(|instruction| instruction.flow == Flow::Unknown && !instruction.counts.is_empty())
        .count();
    if sampled == 0 {
        return None;
    }
    let sampled = counted(sampled as u64, "sampled instruction");
    let note = Diagnostic::note(format!("cannot decode {sampled} of {name}"));
    Some(note.with_remedy("a recent objdump may know more: pass --objdump objdump"))
}

fn unnamed(decoded: Decoded, code: &Code) -> Instruction {
    let offset = decoded.offset;
    let bytes = code
        .bytes
        .get(offset..offset + decoded.len)
        .unwrap_or_default();
    Instruction {
        address: LinkAddress(code.address.0.wrapping_add(offset as u64)),
        offset: offset as u64,
        bytes: bytes.into(),
        mnemonic: decoded.mnemonic,
        operands: decoded.operands,
        flow: decoded.flow,
        target: None,
        reference: None,
        is_jump_target: false,
        frames: Vec::new(),
        counts: Vec::new(),
    }
}

fn index_at(instructions: &[Instruction], offset: u64) -> Option<usize> {
    instructions
        .binary_search_by_key(&offset, |instruction| instruction.offset)
        .ok()
}

/// A sample at which no instruction starts gets a row of its own: to move it to a neighbour would
/// blame the wrong one.
fn place_hits(instructions: &mut Vec<Instruction>, hits: &Hits, code: &Code) {
    let mut unseen = Vec::new();
    for (&offset, counts) in &hits.by_offset {
        match index_at(instructions, offset) {
            Some(index) => instructions[index].counts.clone_from(counts),
            None => unseen.push(Instruction {
                counts: counts.clone(),
                ..unseen_at(offset, code)
            }),
        }
    }
    instructions.append(&mut unseen);
    instructions.sort_by_key(|instruction| instruction.offset);
}

fn unseen_at(offset: u64, code: &Code) -> Instruction {
    let text = if offset >= code.bytes.len() as u64 {
        "(past the end of the function's bytes)"
    } else if code.may_be_patched {
        "(patched in by the kernel, within the instruction above)"
    } else {
        "(within the instruction above)"
    };
    Instruction {
        address: LinkAddress(code.address.0.wrapping_add(offset)),
        offset,
        flow: Flow::Unseen,
        ..unnamed(Decoded::plain(0, 0, text, String::new()), code)
    }
}

fn link_jumps(instructions: &mut [Instruction]) {
    for index in 0..instructions.len() {
        let Some(destination) = destination_of(&instructions[index], instructions) else {
            continue;
        };
        instructions[destination].is_jump_target = true;
        if let Some(target) = &mut instructions[index].target {
            target.instruction = Some(destination);
        }
    }
}

/// The index of the instruction that `jump` leads to, if it is a jump within the function.
fn destination_of(jump: &Instruction, instructions: &[Instruction]) -> Option<usize> {
    let target = jump.target.as_ref()?;
    if jump.flow != Flow::Jump || target.routine.is_some() {
        return None;
    }
    let offset = target.address?.0.wrapping_sub(instructions[0].address.0);
    index_at(instructions, offset)
}
