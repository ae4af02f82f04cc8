//! `--objdump`: another program's text for the same bytes, wherever they came from.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use base::Arch;
use base::text::printable;
use objfile::Binding;
use objfile::elf::ET_EXEC;
use objfile::elf::write::{ElfWriter, NewSection};
use tempfile::NamedTempFile;

use crate::decode::{Decoded, Machine};
use crate::{Flow, Reason, Syntax};

/// `own` is ferf's reading of `bytes`. It supplies the targets wherever both find the same
/// instruction.
pub(crate) fn disassemble(
    program: &Path,
    machine: Machine,
    syntax: Syntax,
    bytes: &[u8],
    address: u64,
    own: &[Decoded],
) -> Result<Vec<Decoded>, Reason> {
    let file = temporary_file(&wrap(machine, bytes, address, own)).map_err(|error| {
        Reason::NoTemporaryFile {
            program: program.into(),
            cause: error.to_string(),
        }
    })?;

    let mut command = Command::new(program);
    command.args(["-d", "-z", "--no-show-raw-insn"]);
    if syntax == Syntax::Intel && matches!(machine.arch, Arch::X86_64 | Arch::I386) {
        command.args(["-M", "intel"]);
    }
    command.arg(file.path()).stdin(Stdio::null());
    let output = command.output().map_err(|error| Reason::CannotRun {
        program: program.into(),
        cause: error.to_string(),
    })?;

    let listing = String::from_utf8_lossy(&output.stdout);
    let listed = parse(&listing, address, bytes.len());
    if !output.status.success() || listed.first().is_none_or(|first| first.offset != 0) {
        let first_line = output
            .stderr
            .trim_ascii()
            .split(|byte| *byte == b'\n')
            .next();
        return Err(Reason::NoListing {
            program: program.into(),
            arch: machine.arch,
            status: output.status,
            complaint: printable(first_line.unwrap_or_default()).into_owned(),
        });
    }
    Ok(listed
        .into_iter()
        .map(|theirs| with_targets(theirs, own))
        .collect())
}

fn temporary_file(content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(content)?;
    Ok(file)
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
        if let Some(last) = all.last_mut() {
            last.len = offset - last.offset;
        }

        let mut words = text
            .split_whitespace()
            .take_while(|word| !starts_remark(word))
            .map(|word| printable(word.as_bytes()).into_owned());
        let mnemonic = words.next().unwrap_or_default();
        let operands = words.collect::<Vec<_>>().join(" ");
        all.push(Decoded::plain(offset, len - offset, &mnemonic, operands));
    }
    all
}

/// objdump's comments and names describe the temporary file, so they are left out.
fn starts_remark(word: &str) -> bool {
    ["#", "//", "@", ";"].contains(&word) || word.starts_with("<f")
}

fn with_targets(mut theirs: Decoded, own: &[Decoded]) -> Decoded {
    let Ok(index) = own.binary_search_by_key(&theirs.offset, |decoded| decoded.offset) else {
        return theirs;
    };
    let own = &own[index];
    if own.len != theirs.len || own.flow == Flow::Unknown {
        return theirs;
    }

    theirs.flow = own.flow;
    theirs.reference = own.reference;
    if let Some(target) = own.target {
        // After a prefix, as in `cs call 1030`, the mnemonic is among the operands.
        if !theirs.operands.contains(',')
            && let Some((mnemonic, _)) = theirs.operands.rsplit_once(' ')
        {
            theirs.mnemonic = format!("{} {mnemonic}", theirs.mnemonic);
        }
        theirs.branch_to(target);
    }
    theirs
}
