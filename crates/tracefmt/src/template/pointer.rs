//! The kernel's extensions of `%p`.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use base::Endian;

use super::expression::{Expression, print_hex};
use super::{IntType, Record};
use crate::KernelNames;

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
    pub fn parse(suffix: &[u8]) -> Result<Pointer, String> {
        let has = |letter| suffix.iter().skip(1).any(|byte| *byte == letter);
        let colons_if = |wanted| if wanted { ":" } else { "" };
        Ok(match suffix {
            [] | [b'K' | b'x'] => Pointer::Plain,
            [b'S' | b'F' | b'B', ..] => Pointer::Symbol { with_offset: true },
            [b's' | b'f'] => Pointer::Symbol { with_offset: false },
            [b'a', ..] => Pointer::Physical,
            b"h" => Pointer::Buffer(" "),
            b"hD" => Pointer::Buffer("-"),
            b"hC" | b"hN" => Pointer::Buffer(colons_if(has(b'C'))),
            b"MF" => Pointer::Mac {
                separator: "-",
                reversed: false,
            },
            [kind @ (b'M' | b'm'), ..] => Pointer::Mac {
                separator: colons_if(*kind == b'M'),
                reversed: has(b'R'),
            },
            [kind @ (b'I' | b'i'), b'4', ..] => {
                let order = if has(b'l') {
                    Endian::Little
                } else {
                    Endian::Big
                };
                Pointer::Ipv4 {
                    order,
                    padded: *kind == b'i',
                }
            }
            [kind @ (b'I' | b'i'), b'6', ..] => Pointer::Ipv6 {
                separator: colons_if(*kind == b'I'),
                compressed: has(b'c'),
            },
            [b'I', b'S', ..] => Pointer::Socket {
                compressed: has(b'c'),
                with_port: has(b'p'),
            },
            [b'U', ..] => {
                let order = if has(b'l') || has(b'L') {
                    Endian::Little
                } else {
                    Endian::Big
                };
                Pointer::Uuid {
                    order,
                    upper_case: has(b'B') || has(b'L'),
                }
            }
            _ => {
                return Err(format!(
                    "`%p{}` reads the kernel's memory",
                    suffix.escape_ascii()
                ));
            }
        })
    }

    pub fn print(
        &self,
        value: &Expression,
        len: Option<usize>,
        record: &Record,
        names: &mut dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let address = || Some(IntType::pointer(record.layout).convert(value.integer(record)?));
        match *self {
            Pointer::Plain => print_address(address()?, out),
            Pointer::Symbol { with_offset } => match names.append_name(address()?, out) {
                Some(offset) if with_offset => _ = write!(out, "+{offset:#x}"),
                Some(_) => {}
                None => print_address(address()?, out),
            },
            Pointer::Physical => {
                let bytes = value.bytes(record)?;
                _ = write!(
                    out,
                    "0x{:01$x}",
                    record.layout.integer(bytes)?,
                    2 * bytes.len()
                );
            }
            Pointer::Buffer(separator) => print_hex(
                value.bytes(record)?.get(..len.unwrap_or(1))?,
                separator,
                out,
            ),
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
                _ = write!(
                    out,
                    "{a:00$}.{b:00$}.{c:00$}.{d:00$}",
                    if padded { 3 } else { 1 }
                );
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
                match record.layout.endian.u16_at(bytes, 0)? {
                    AF_INET => _ = write!(out, "{}", Ipv4Addr::from(Endian::Big.u32_at(bytes, 4)?)),
                    AF_INET6 => {
                        out.extend(with_port.then_some(b'['));
                        print_ipv6(bytes.get(8..)?, ":", compressed, out)?;
                        out.extend(with_port.then_some(b']'));
                    }
                    _ => return None,
                }
                if with_port {
                    _ = write!(out, ":{}", Endian::Big.u16_at(bytes, 2)?);
                }
            }
            Pointer::Uuid { order, upper_case } => {
                let (bytes, start) = (value.bytes(record)?.get(..16)?, out.len());
                let (first, second, third) = (
                    order.u32_at(bytes, 0)?,
                    order.u16_at(bytes, 4)?,
                    order.u16_at(bytes, 6)?,
                );
                _ = write!(
                    out,
                    "{first:08x}-{second:04x}-{third:04x}-{:04x}-",
                    Endian::Big.u16_at(bytes, 8)?
                );
                print_hex(&bytes[10..], "", out);
                if upper_case {
                    out[start..].make_ascii_uppercase();
                }
            }
        }
        Some(())
    }
}

fn print_address(address: u64, out: &mut Vec<u8>) {
    _ = if address == 0 {
        out.write_all(b"(nil)")
    } else {
        write!(out, "{address:#x}")
    };
}

fn print_ipv6(bytes: &[u8], separator: &str, compressed: bool, out: &mut Vec<u8>) -> Option<()> {
    let address = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
    let groups = || {
        address
            .segments()
            .map(|group| format!("{group:04x}"))
            .join(separator)
    };
    out.extend(
        if compressed {
            address.to_string()
        } else {
            groups()
        }
        .bytes(),
    );
    Some(())
}
