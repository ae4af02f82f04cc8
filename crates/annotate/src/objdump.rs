//! `--objdump`: another program's text for the same bytes, wherever they came from.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use base::Arch;
use base::text::printable;
use objfile::Binding;
use objfile::elf::ET_EXEC;
use objfile::elf::write::{ElfWriter, NewSection};

use crate::decode::{Decoded, Machine};
use crate::{Flow, Syntax};

/// `own` is ferf's reading of `bytes`. It supplies the targets wherever both find the same instruction.
pub(crate) fn disassemble(
    program: &Path,
    machine: Machine,
    syntax: Syntax,
    bytes: &[u8],
    address: u64,
    own: &[Decoded],
) -> Result<Vec<Decoded>, String> {
    let name = program.display();
    let write = || {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&wrap(machine, bytes, address, own))
            .map(|()| file)
    };
    let file =
        write().map_err(|error| format!("cannot write a temporary file for {name}: {error}"))?;
    let mut command = Command::new(program);
    command.args(["-d", "-z", "--no-show-raw-insn"]);
    if syntax == Syntax::Intel && matches!(machine.arch, Arch::X86_64 | Arch::I386) {
        command.args(["-M", "intel"]);
    }
    let output = command.arg(file.path()).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {name}: {error}"))?;
    let listed = parse(
        &String::from_utf8_lossy(&output.stdout),
        address,
        bytes.len(),
    );
    if !output.status.success() || listed.first().is_none_or(|first| first.offset != 0) {
        let said = printable(
            output
                .stderr
                .trim_ascii()
                .split(|byte| *byte == b'\n')
                .next()
                .unwrap_or_default(),
        );
        return Err(format!(
            "{name} gave no instructions for {} ({}) {said}",
            machine.arch, output.status
        )
        .trim()
        .into());
    }
    Ok(listed
        .into_iter()
        .map(|theirs| with_targets(theirs, own))
        .collect())
}

/// An ELF file that holds nothing but the function.
fn wrap(machine: Machine, bytes: &[u8], address: u64, own: &[Decoded]) -> Vec<u8> {
    let mut elf = ElfWriter::new(ET_EXEC, machine.arch, machine.endian);
    let text = elf.section(NewSection::code(".text", address, bytes.into()));
    elf.symbol(
        text,
        address | u64::from(machine.thumb),
        bytes.len() as u64,
        Binding::Global,
        b"f",
    );
    if machine.arch == Arch::Arm {
        for run in own.chunk_by(|one, next| (one.flow == Flow::Data) == (next.flow == Flow::Data)) {
            let mark = match run[0].flow {
                Flow::Data => b"$d",
                _ if machine.thumb => b"$t",
                _ => b"$a",
            };
            elf.symbol(
                text,
                address.wrapping_add(run[0].offset as u64),
                0,
                Binding::Local,
                mark,
            );
        }
    }
    elf.finish()
}

fn parse(listing: &str, address: u64, len: usize) -> Vec<Decoded> {
    let mut all = Vec::<Decoded>::new();
    for (place, text) in listing.lines().filter_map(|line| line.split_once(':')) {
        let Ok(place) = u64::from_str_radix(place.trim(), 16) else {
            continue;
        };
        let offset = usize::try_from(place.wrapping_sub(address)).unwrap_or(usize::MAX);
        if offset >= len || all.last().is_some_and(|last| last.offset >= offset) {
            continue;
        }
        all.last_mut()
            .into_iter()
            .for_each(|last| last.len = offset - last.offset);
        // Its comments and names describe the temporary file.
        let words = text
            .split_whitespace()
            .take_while(|it| !["#", "//", "@", ";"].contains(it) && !it.starts_with("<f"));
        let mut words = words.map(|word| printable(word.as_bytes()).into_owned());
        let mnemonic = words.next().unwrap_or_default();
        all.push(Decoded::plain(
            offset,
            len - offset,
            &mnemonic,
            words.collect::<Vec<_>>().join(" "),
        ));
    }
    all
}

fn with_targets(mut theirs: Decoded, own: &[Decoded]) -> Decoded {
    let same = own
        .binary_search_by_key(&theirs.offset, |it| it.offset)
        .ok()
        .map(|index| &own[index]);
    if let Some(own) = same.filter(|own| own.len == theirs.len && own.flow != Flow::Unknown) {
        (theirs.flow, theirs.reference) = (own.flow, own.reference);
        if let Some(target) = own.target {
            // After a prefix, as in `cs call 1030`, the mnemonic is among the operands.
            if let Some((mnemonic, _)) = theirs
                .operands
                .rsplit_once(' ')
                .filter(|_| !theirs.operands.contains(','))
            {
                theirs.mnemonic = format!("{} {mnemonic}", theirs.mnemonic);
            }
            theirs.branch_to(target);
        }
    }
    theirs
}
