//! `--control`: commands from another program, over descriptors or FIFOs.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;

use crate::error::IoContext;
use crate::{Error, Result};

/// perf sends the NUL too, and its users read five bytes.
const ACKNOWLEDGEMENT: &[u8] = b"ack\n\0";

pub struct Control {
    /// `None` once the other side has closed it.
    commands: Option<File>,
    acknowledgements: Option<File>,
}

impl Control {
    /// `fd:COMMANDS[,ACKS]` or `fifo:COMMANDS[,ACKS]`.
    pub fn open(spec: &str) -> Result<Control> {
        let (kind, names) = spec.split_once(':').ok_or_else(|| malformed(spec))?;
        let (commands, acknowledgements) = names.split_once(',').unwrap_or((names, ""));
        let acknowledgements = match acknowledgements {
            "" => None,
            name => Some(open_channel(kind, name, spec)?),
        };
        Ok(Control {
            commands: Some(open_channel(kind, commands, spec)?),
            acknowledgements,
        })
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(File::as_fd)
    }

    /// Call it when the descriptor is readable. As in perf, the last command needs no newline.
    pub(crate) fn read_commands(&mut self) -> Vec<String> {
        let Some(file) = &mut self.commands else {
            return Vec::new();
        };
        let mut bytes = vec![0; 1 << 16];
        let len = file.read(&mut bytes).unwrap_or(0);
        if len == 0 {
            self.commands = None;
        }
        let text = String::from_utf8_lossy(&bytes[..len]);
        text.split(['\n', '\0'])
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn acknowledge(&mut self) {
        let Some(file) = &mut self.acknowledgements else {
            return;
        };
        if file.write_all(ACKNOWLEDGEMENT).is_err() {
            self.acknowledgements = None;
        }
    }
}

fn malformed(spec: &str) -> Error {
    Error::Usage(format!(
        "`--control {spec}` is neither fd:CTL[,ACK] nor fifo:CTL[,ACK]"
    ))
}

fn open_channel(kind: &str, name: &str, spec: &str) -> Result<File> {
    match kind {
        "fd" => {
            let fd = name.parse().map_err(|_| malformed(spec))?;
            sys::process::inherited_file(fd)
                .context(|| format!("cannot use descriptor {name} for --control"))
        }
        "fifo" => open_fifo(name).context(|| format!("cannot use {name} for --control")),
        _ => Err(malformed(spec)),
    }
}

/// Opens it for both directions, so that opening does not wait for the other side, and that side
/// may come and go.
fn open_fifo(path: &str) -> std::io::Result<File> {
    if !std::fs::metadata(path)?.file_type().is_fifo() {
        return Err(std::io::Error::other("not a FIFO; make one with mkfifo"));
    }
    File::options().read(true).write(true).open(path)
}
