//! Puts bytes, names, samples and source together.

use std::path::PathBuf;
use std::sync::Arc;

use base::text::{counted, printable};
use base::{Diagnostic, LinkAddress, RuntimeAddress};
use hashbrown::HashMap;
use symbols::{Code, Object, Position, Symbolizer};

use crate::decode::{Decoded, Machine, decode};
use crate::source::Sources;
use crate::targets::{Namer, Tables};
use crate::{Annotation, Error, Flow, Hits, Instruction, Origin, Routine, Row, explain, objdump};

/// Over ten times the largest functions that compilers make.
const MAX_FUNCTION_SIZE: u64 = 4 << 20;

/// Only x86 has two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Att,
    Intel,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub syntax: Syntax,
    /// The rows have source lines between the instructions.
    pub source: bool,
    /// Instructions know their lines even without `source`. With neither, no debug information is read.
    pub lines: bool,
    /// A folder to put before the paths of source files, once `prefix_strip` parts have been taken off them.
    pub prefix: Option<PathBuf>,
    pub prefix_strip: usize,
    /// Source files are looked for here first.
    pub symfs: Option<PathBuf>,
    /// A program to disassemble with.
    pub objdump: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Options {
        let (prefix, symfs, objdump) = Default::default();
        Options {
            syntax: Syntax::Att,
            source: true,
            lines: false,
            prefix,
            prefix_strip: 0,
            symfs,
            objdump,
        }
    }
}

/// The rest of the address space in which a function ran.
pub trait Neighbours {
    /// What lay at `address`, beside `object`.
    fn beside(
        &self,
        object: &Object,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<(Arc<Object>, Position)>;

    /// Where to look for the functions that a module imports: its kernel, and other modules.
    fn providers(&self, module: &Object) -> Vec<Arc<Object>>;
}

/// Keeps the tables and source files that it has read, for the next function of the same recording.
pub struct Annotator<'a> {
    symbolizer: &'a Symbolizer,
    options: Options,
    tables: HashMap<u32, Tables>,
    sources: Sources,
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
        let (code, machine, decoded) = self.read(routine).map_err(|reason| Error {
            function: name.clone(),
            reason,
        })?;
        let mut instructions = self.name_targets(routine, &code, machine, decoded, neighbours);
        place_hits(&mut instructions, hits, &code);
        link_jumps(&mut instructions);

        let mut diagnostics = Vec::from_iter(self.undecoded(&name, &instructions));
        if self.options.source || self.options.lines {
            self.sources
                .add_frames(self.symbolizer, routine, &mut instructions);
        }
        let (missing_sources, rows) = if self.options.source {
            let missing =
                self.sources
                    .load(&self.options, routine, &instructions, &mut diagnostics);
            (missing, self.sources.interleave(routine, &instructions))
        } else {
            (
                Vec::new(),
                (0..instructions.len()).map(Row::Instruction).collect(),
            )
        };
        let path = printable(code.path.as_os_str().as_encoded_bytes()).into_owned();
        Ok(Annotation {
            routine: routine.clone(),
            name,
            address: code.address,
            origin: Origin {
                source: code.source,
                path,
                may_be_patched: code.may_be_patched,
            },
            instructions,
            rows,
            diagnostics,
            missing_sources,
            hits: hits.clone(),
            word_size: machine.word_size(),
        })
    }

    fn read(&self, routine: &Routine) -> Result<(Code, Machine, Vec<Decoded>), String> {
        if routine.size == 0 {
            return Err("its symbol has no size".into());
        }
        if routine.size > MAX_FUNCTION_SIZE {
            return Err(format!(
                "its symbol claims more than {} MiB of code",
                MAX_FUNCTION_SIZE >> 20
            ));
        }
        let range = routine.start..Position(routine.start.0.saturating_add(routine.size));
        let code = routine
            .object
            .code(range, routine.time)
            .filter(|code| !code.bytes.is_empty());
        let code = code.ok_or_else(|| explain::why_no_code(&routine.object))?;
        let arch = code
            .arch
            .ok_or("ferf has no disassembler for its architecture")?;
        let (
            machine,
            Options {
                syntax, objdump, ..
            },
        ) = (Machine::new(arch, code.endian, code.thumb), &self.options);
        let mut decoded = decode(machine, *syntax, &code.bytes, code.address.0)?;
        if let Some(program) = objdump {
            decoded = objdump::disassemble(
                program,
                machine,
                *syntax,
                &code.bytes,
                code.address.0,
                &decoded,
            )?;
        }
        Ok((code, machine, decoded))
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
        let (symbolizer, tables) = (self.symbolizer, &self.tables[&object.id()]);
        let providers = providers
            .iter()
            .map(|provider| (provider, &self.tables[&provider.id()]))
            .collect();
        let namer = Namer {
            symbolizer,
            neighbours,
            routine,
            code,
            machine,
            tables,
            providers,
        };
        let previous = [None].into_iter().chain(decoded.iter().map(Some));
        let targets: Vec<_> = decoded
            .iter()
            .zip(previous)
            .map(|(one, previous)| namer.name(one, previous))
            .collect();
        let build = |(decoded, (target, reference))| Instruction {
            target,
            reference,
            ..unnamed(decoded, code)
        };
        decoded.into_iter().zip(targets).map(build).collect()
    }

    fn undecoded(&self, name: &str, instructions: &[Instruction]) -> Option<Diagnostic> {
        let hot = instructions
            .iter()
            .filter(|it| it.flow == Flow::Unknown && !it.counts.is_empty())
            .count() as u64;
        let note = Diagnostic::note(format!(
            "cannot decode {} of {name}",
            counted(hot, "sampled instruction")
        ));
        (hot > 0)
            .then(|| note.with_remedy("a recent objdump may know more: pass --objdump objdump"))
    }
}

fn unnamed(decoded: Decoded, code: &Code) -> Instruction {
    let Decoded {
        offset,
        len,
        mnemonic,
        operands,
        flow,
        ..
    } = decoded;
    Instruction {
        address: LinkAddress(code.address.0.wrapping_add(offset as u64)),
        offset: offset as u64,
        bytes: code
            .bytes
            .get(offset..offset + len)
            .unwrap_or_default()
            .into(),
        mnemonic,
        operands,
        flow,
        target: None,
        reference: None,
        is_jump_target: false,
        frames: Vec::new(),
        counts: Vec::new(),
    }
}

/// A sample at which no instruction starts gets a row of its own: to move it to a neighbour would blame the wrong one.
fn place_hits(instructions: &mut Vec<Instruction>, hits: &Hits, code: &Code) {
    let mut unseen = Vec::new();
    for (&offset, counts) in &hits.by_offset {
        let text = match instructions
            .binary_search_by_key(&offset, |instruction| instruction.offset)
        {
            Ok(index) => {
                instructions[index].counts.clone_from(counts);
                continue;
            }
            Err(_) if offset >= code.bytes.len() as u64 => "(past the end of the function's bytes)",
            Err(_) if code.may_be_patched => {
                "(patched in by the kernel, within the instruction above)"
            }
            Err(_) => "(within the instruction above)",
        };
        let row = unnamed(
            Decoded {
                flow: Flow::Unseen,
                ..Decoded::plain(0, 0, text, String::new())
            },
            code,
        );
        let address = LinkAddress(code.address.0.wrapping_add(offset));
        unseen.push(Instruction {
            address,
            offset,
            counts: counts.clone(),
            ..row
        });
    }
    instructions.append(&mut unseen);
    instructions.sort_by_key(|instruction| instruction.offset);
}

fn link_jumps(instructions: &mut [Instruction]) {
    for index in 0..instructions.len() {
        let Instruction { flow, target, .. } = &instructions[index];
        let within = target
            .as_ref()
            .filter(|target| *flow == Flow::Jump && target.routine.is_none());
        let offset = within
            .and_then(|target| Some(target.address?.0.wrapping_sub(instructions[0].address.0)));
        if let Some(Ok(found)) =
            offset.map(|offset| instructions.binary_search_by_key(&offset, |it| it.offset))
        {
            instructions[found].is_jump_target = true;
            instructions[index]
                .target
                .iter_mut()
                .for_each(|target| target.instruction = Some(found));
        }
    }
}
