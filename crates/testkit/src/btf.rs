//! Made-up BTF.

use base::Endian;
use base::bytes::Sink;

pub struct BtfBuilder {
    endian: Endian,
    types: Vec<u32>,
    strings: Vec<u8>,
    first_string: u32,
    next_id: u32,
}

impl BtfBuilder {
    pub fn new(endian: Endian) -> BtfBuilder {
        BtfBuilder {
            endian,
            types: Vec::new(),
            strings: vec![0],
            first_string: 0,
            next_id: 1,
        }
    }

    /// For a module of this kernel.
    pub fn split(&self) -> BtfBuilder {
        BtfBuilder {
            types: Vec::new(),
            strings: Vec::new(),
            first_string: self.strings.len() as u32,
            ..*self
        }
    }

    fn string(&mut self, text: &str) -> u32 {
        let offset = self.first_string + self.strings.len() as u32;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    /// Returns the new type's id, as do the others.
    fn add(&mut self, name: &str, kind: u32, count: usize, rest: &[u32]) -> u32 {
        let head = [self.string(name), kind << 24 | count as u32];
        self.types.extend(head.iter().chain(rest));
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn integer(&mut self, name: &str, size: u32, signed: bool) -> u32 {
        self.add(name, 1, 0, &[size, u32::from(signed) << 24 | (8 * size)])
    }

    pub fn pointer(&mut self, to: u32) -> u32 {
        self.add("", 2, 0, &[to])
    }

    pub fn array(&mut self, element: u32, len: u32) -> u32 {
        self.add("", 3, 0, &[0, element, 0, len])
    }

    pub fn typedef(&mut self, name: &str, of: u32) -> u32 {
        self.add(name, 8, 0, &[of])
    }

    /// Each member is a name, a type, an offset in bits, and a bit field's width or 0.
    pub fn structure(&mut self, name: &str, size: u32, members: &[(&str, u32, u32, u32)]) -> u32 {
        let mut rest = vec![size];
        for &(name, of, offset, width) in members {
            rest.extend([self.string(name), of, width << 24 | offset]);
        }
        self.add(name, 0x80 | 4, members.len(), &rest)
    }

    pub fn function(&mut self, name: &str, returns: u32, parameters: &[(&str, u32)]) -> u32 {
        let mut rest = vec![returns];
        for &(name, of) in parameters {
            rest.extend([self.string(name), of]);
        }
        let prototype = self.add("", 13, parameters.len(), &rest);
        self.add(name, 12, 0, &[prototype])
    }

    pub fn bytes(&self) -> Vec<u8> {
        let types_len = 4 * self.types.len() as u32;
        let header = [24, 0, types_len, types_len, self.strings.len() as u32];

        let mut bytes = Vec::new();
        let mut sink = Sink::new(&mut bytes, self.endian);
        sink.u16(0xeb9f).u8(1).u8(0);
        for &word in header.iter().chain(&self.types) {
            sink.u32(word);
        }
        sink.bytes(&self.strings);
        bytes
    }
}
