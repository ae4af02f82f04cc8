//! The packets of a buffer of trace, for `-D`.

use std::fmt::Display;
use std::io::{self, Write};

use hwtrace::{etm, pt, spe};
use perfdata::Stored;

use super::format::{Format, TraceUnit};

/// A row has room for this many bytes, and as in perf takes in this much padding.
const BYTES_IN_A_ROW: usize = 16;
const PT_PADS_IN_A_ROW: usize = 8;

/// In perf's layout. It holds one buffer in memory, which is no larger than the ring was.
pub fn list_packets(out: &mut dyn Write, format: &Format, trace: &Stored) -> io::Result<()> {
    let mut bytes = Vec::new();
    trace.append_to(&mut bytes)?;
    let size = bytes.len();
    match format {
        Format::IntelPt(_) => {
            writeln!(
                out,
                ".\n. ... Intel Processor Trace data: size {size} bytes"
            )?;
            list_pt(out, &bytes)
        }
        Format::Spe => {
            writeln!(out, ".\n. ... ARM SPE data: size {size:#x} bytes")?;
            list_spe(out, &bytes)
        }
        Format::CoreSight(units) => list_coresight(out, &bytes, units),
        Format::Unsupported(name) => writeln!(out, ".\n. ... ferf does not decode {name}"),
    }
}

fn write_row(
    out: &mut dyn Write,
    offset: usize,
    bytes: &[u8],
    packet: impl Display,
) -> io::Result<()> {
    write!(out, ".  {offset:08x}: ")?;
    for byte in bytes.iter().take(BYTES_IN_A_ROW) {
        write!(out, " {byte:02x}")?;
    }
    let room = 3 * BYTES_IN_A_ROW.saturating_sub(bytes.len());
    writeln!(out, "{:room$} {packet}", "")
}

fn list_pt(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    let mut packets = pt::Packets::new(bytes, 0).peekable();
    while let Some((offset, packet)) = packets.next() {
        let is_padding = |(next, packet): &(usize, pt::Packet)| {
            *packet == pt::Packet::Pad && next - offset < PT_PADS_IN_A_ROW
        };
        while packets.next_if(is_padding).is_some() {}
        let end = packets.peek().map_or(bytes.len(), |(next, _)| *next);
        write_row(out, offset, &bytes[offset..end], packet)?;
    }
    Ok(())
}

fn list_spe(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    let mut packets = spe::Packets::new(bytes).peekable();
    while let Some((offset, packet)) = packets.next() {
        let is_padding = |(next, other): &(usize, spe::Packet)| {
            packet == spe::Packet::Pad && *other == packet && next - offset < BYTES_IN_A_ROW
        };
        while packets.next_if(is_padding).is_some() {}
        let end = packets.peek().map_or(bytes.len(), |(next, _)| *next);
        write_row(out, offset, &bytes[offset..end], packet)?;
    }
    Ok(())
}

/// Whether a buffer is formatted is said only by other records, but it shows: frames break up a
/// run of zeros as long as that of a point of synchronization.
fn list_coresight(out: &mut dyn Write, bytes: &[u8], units: &[TraceUnit]) -> io::Result<()> {
    let config = units.iter().find_map(|unit| unit.config);
    let name = match config {
        Some(config) if config.is_ete => "ETE",
        Some(_) => "ETMV4I",
        None => "ETMV3",
    };
    writeln!(
        out,
        "\n. ... CoreSight {name} Trace data: size {:#x} bytes",
        bytes.len()
    )?;
    let Some(config) = config else {
        return writeln!(out, ". ... ferf does not decode ETMv3 or PTM");
    };

    let mut streams = etm::Splitter::default().split(bytes);
    let is_synchronized = |bytes: &[u8]| {
        etm::Packets::new(bytes, 0, config)
            .any(|(_, it)| matches!(it, etm::Packet::TraceInfo { .. }))
    };
    let starts_unformatted = bytes.starts_with(&etm::ALIGNMENT_SYNC);
    if starts_unformatted || !streams.iter().any(|stream| is_synchronized(&stream.bytes)) {
        streams = vec![etm::StreamPart {
            number: 0,
            trace_id: units[0].trace_id,
            bytes: bytes.to_vec(),
        }];
    }
    for stream in streams {
        let id = stream.trace_id;
        let unit = units.iter().find(|unit| unit.trace_id == id);
        let config = unit.and_then(|unit| unit.config).unwrap_or(config);
        for (offset, packet) in etm::Packets::new(&stream.bytes, 0, config) {
            writeln!(out, "\tIdx:{offset}; ID:{id:x};\t{packet}")?;
        }
    }
    Ok(())
}
