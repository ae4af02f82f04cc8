//! The kernel's extensions of `%p`.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use base::Endian;

use super::expression::Expression;
use super::{Record, Result};
use crate::error::TemplateError;
use crate::field::print_hex;
use crate::integer::IntType;
use crate::names::KernelNames;

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

#[derive(Debug)]
pub(super) enum Pointer {
    Plain,
    Symbol {
        with_offset: bool,
    },
    /// The field holds a physical or DMA address.
    Physical,
    /// Hex bytes with a separator; the width says how many.
    Buffer(&'static str),
    Mac {
        separator: &'static str,
        reversed: bool,
    },
    Ipv4 {
        order: Endian,
        padded: bool,
    },
    Ipv6 {
        separator: &'static str,
        compressed: bool,
    },
    Socket {
        compressed: bool,
        with_port: bool,
    },
    Uuid {
        order: Endian,
        upper_case: bool,
    },
}

impl Pointer {
    /// From the letters and digits after `%p`.
    pub fn parse(suffix: &[u8]) -> Result<Pointer> {
        let modifiers = suffix.get(1..).unwrap_or_default();
        // An upper-case letter asks for the usual punctuation.
        let colon = if matches!(suffix, [b'M' | b'I', ..]) {
            ":"
        } else {
            ""
        };
        Ok(match suffix {
            [] | [b'K' | b'x'] => Pointer::Plain,
            [b'S' | b'F' | b'B', ..] => Pointer::Symbol { with_offset: true },
            [b's' | b'f'] => Pointer::Symbol { with_offset: false },
            [b'a', ..] => Pointer::Physical,
            b"h" => Pointer::Buffer(" "),
            b"hC" => Pointer::Buffer(":"),
            b"hD" => Pointer::Buffer("-"),
            b"hN" => Pointer::Buffer(""),
            [b'M' | b'm', ..] => Pointer::Mac {
                separator: if suffix == b"MF" { "-" } else { colon },
                reversed: modifiers.contains(&b'R'),
            },
            [kind @ (b'I' | b'i'), b'4', ..] => Pointer::Ipv4 {
                order: little_endian_if(modifiers.contains(&b'l')),
                padded: *kind == b'i',
            },
            [b'I' | b'i', b'6', ..] => Pointer::Ipv6 {
                separator: colon,
                compressed: modifiers.contains(&b'c'),
            },
            [b'I', b'S', ..] => Pointer::Socket {
                compressed: modifiers.contains(&b'c'),
                with_port: modifiers.contains(&b'p'),
            },
            [b'U', ..] => Pointer::Uuid {
                order: little_endian_if(modifiers.contains(&b'l') || modifiers.contains(&b'L')),
                upper_case: modifiers.contains(&b'B') || modifiers.contains(&b'L'),
            },
            _ => {
                return Err(TemplateError::PointerConversion(
                    suffix.escape_ascii().to_string(),
                ));
            }
        })
    }

    /// `len` is that of a buffer.
    pub fn print(
        &self,
        value: &Expression,
        len: Option<usize>,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        match *self {
            Pointer::Plain => print_address(address(value, record)?, out),
            Pointer::Symbol { with_offset } => {
                let address = address(value, record)?;
                match names.append_name(address, out) {
                    Some(offset) if with_offset => _ = write!(out, "+{offset:#x}"),
                    Some(_) => {}
                    None => print_address(address, out),
                }
            }
            Pointer::Physical => {
                let bytes = value.bytes(record)?;
                let digits = 2 * bytes.len();
                _ = write!(out, "0x{:0digits$x}", record.layout.integer(bytes)?);
            }
            Pointer::Buffer(separator) => {
                let bytes = value.bytes(record)?.get(..len.unwrap_or(1))?;
                print_hex(bytes, separator, out);
            }
            Pointer::Mac {
                separator,
                reversed,
            } => {
                let mut bytes: [u8; 6] = *value.bytes(record)?.first_chunk()?;
                if reversed {
                    bytes.reverse();
                }
                print_hex(&bytes, separator, out);
            }
            Pointer::Ipv4 { order, padded } => {
                let [a, b, c, d] = order.u32_at(value.bytes(record)?, 0)?.to_be_bytes();
                let width = if padded { 3 } else { 1 };
                _ = write!(out, "{a:0width$}.{b:0width$}.{c:0width$}.{d:0width$}");
            }
            Pointer::Ipv6 {
                separator,
                compressed,
            } => print_ipv6(value.bytes(record)?, separator, compressed, out)?,
            Pointer::Socket {
                compressed,
                with_port,
            } => {
                let bytes = value.bytes(record)?;
                let family = record.layout.endian.u16_at(bytes, 0)?;
                print_socket(family, bytes, compressed, with_port, out)?;
            }
            Pointer::Uuid { order, upper_case } => {
                let start = out.len();
                print_uuid(value.bytes(record)?.get(..16)?, order, out)?;
                if upper_case {
                    out[start..].make_ascii_uppercase();
                }
            }
        }
        Some(())
    }
}

fn little_endian_if(is_little: bool) -> Endian {
    if is_little {
        Endian::Little
    } else {
        Endian::Big
    }
}

fn address(value: &Expression, record: &Record) -> Option<u64> {
    Some(IntType::pointer(record.layout).convert(value.integer(record)?))
}

fn print_address(address: u64, out: &mut Vec<u8>) {
    if address == 0 {
        out.extend(b"(nil)");
    } else {
        _ = write!(out, "{address:#x}");
    }
}

fn print_ipv6(bytes: &[u8], separator: &str, compressed: bool, out: &mut Vec<u8>) -> Option<()> {
    let address = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
    if compressed {
        _ = write!(out, "{address}");
    } else {
        let groups = address.segments().map(|group| format!("{group:04x}"));
        out.extend(groups.join(separator).bytes());
    }
    Some(())
}

/// `bytes` are a `sockaddr_in` or a `sockaddr_in6`.
fn print_socket(
    family: u16,
    bytes: &[u8],
    compressed: bool,
    with_port: bool,
    out: &mut Vec<u8>,
) -> Option<()> {
    match family {
        AF_INET => _ = write!(out, "{}", Ipv4Addr::from(Endian::Big.u32_at(bytes, 4)?)),
        AF_INET6 if with_port => {
            out.push(b'[');
            print_ipv6(bytes.get(8..)?, ":", compressed, out)?;
            out.push(b']');
        }
        AF_INET6 => print_ipv6(bytes.get(8..)?, ":", compressed, out)?,
        _ => return None,
    }
    if with_port {
        _ = write!(out, ":{}", Endian::Big.u16_at(bytes, 2)?);
    }
    Some(())
}

/// `order` is that of the first three groups.
fn print_uuid(bytes: &[u8], order: Endian, out: &mut Vec<u8>) -> Option<()> {
    let first = order.u32_at(bytes, 0)?;
    let second = order.u16_at(bytes, 4)?;
    let third = order.u16_at(bytes, 6)?;
    let fourth = Endian::Big.u16_at(bytes, 8)?;
    _ = write!(out, "{first:08x}-{second:04x}-{third:04x}-{fourth:04x}-");
    print_hex(&bytes[10..], "", out);
    Some(())
}
