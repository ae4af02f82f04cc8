//! A sequence of packets, which sends each name and stack once and then refers to it by number.

use std::io;

use hashbrown::{HashMap, HashSet};
use profile::{StackTable, UNKNOWN};
use prost::Message;

use super::proto::{
    Frame, Interned, Mapping, NEEDS_STATE, Packet, STATE_CLEARED, Stack, Text, Trace,
};
use crate::export::Output;
use crate::export::names::Names;

/// The numbers of one kind of text.
#[derive(Default)]
struct Texts(HashMap<String, u64>);

impl Texts {
    /// A new one is added to `unsent`.
    fn id(&mut self, text: &str, unsent: &mut Vec<Text>) -> u64 {
        if let Some(&id) = self.0.get(text) {
            return id;
        }
        let id = self.0.len() as u64 + 1;
        self.0.insert(text.into(), id);
        unsent.push(Text {
            id,
            text: text.into(),
        });
        id
    }
}

#[derive(Default)]
pub struct Sequence {
    id: u32,
    has_started: bool,
    categories: Texts,
    event_names: Texts,
    argument_texts: Texts,
    function_names: Texts,
    path_parts: Texts,
    /// By path.
    mappings: HashMap<String, u64>,
    functions: HashSet<u32>,
    stacks: StackTable,
    /// Goes with the next packet.
    unsent: Option<Interned>,
}

impl Sequence {
    pub fn new(id: u32) -> Sequence {
        Sequence {
            id,
            ..Sequence::default()
        }
    }

    pub fn write(&mut self, out: Output, mut packet: Packet) -> io::Result<()> {
        packet.sequence = self.id;
        packet.sequence_flags = NEEDS_STATE;
        if !self.has_started {
            self.has_started = true;
            packet.sequence_flags |= STATE_CLEARED;
        }
        packet.interned = self.unsent.take().filter(|it| it.encoded_len() > 0);
        let packet = Some(packet);
        out.write_all(&Trace { packet }.encode_to_vec())
    }

    pub fn category(&mut self, name: &str) -> u64 {
        let unsent = self.unsent.get_or_insert_default();
        self.categories.id(name, &mut unsent.categories)
    }

    pub fn event_name(&mut self, name: &str) -> u64 {
        let unsent = self.unsent.get_or_insert_default();
        self.event_names.id(name, &mut unsent.event_names)
    }

    pub fn argument_text(&mut self, text: &str) -> u64 {
        let unsent = self.unsent.get_or_insert_default();
        self.argument_texts.id(text, &mut unsent.argument_texts)
    }

    /// `functions` is from the leaf outward.
    pub fn stack(&mut self, functions: &[u32], names: &Names) -> u64 {
        let count = self.stacks.len();
        let id = u64::from(self.stacks.intern(functions).0) + 1;
        if self.stacks.len() > count {
            let inward = functions.iter().rev();
            let frames = inward.map(|&it| self.frame(it, names)).collect();
            let unsent = self.unsent.get_or_insert_default();
            unsent.stacks.push(Stack { id, frames });
        }
        id
    }

    fn frame(&mut self, function: u32, names: &Names) -> u64 {
        let id = u64::from(function) + 1;
        if self.functions.insert(function) {
            let named = names.get(function);
            let mapping = self.mapping(named.binary.map_or(UNKNOWN, |it| &it.path));
            let unsent = self.unsent.get_or_insert_default();
            let name = self
                .function_names
                .id(&named.label(), &mut unsent.function_names);
            unsent.frames.push(Frame { id, name, mapping });
        }
        id
    }

    fn mapping(&mut self, path: &str) -> u64 {
        if let Some(&id) = self.mappings.get(path) {
            return id;
        }
        let id = self.mappings.len() as u64 + 1;
        self.mappings.insert(path.into(), id);
        let unsent = self.unsent.get_or_insert_default();
        let parts = path.split('/').filter(|part| !part.is_empty());
        let path = parts
            .map(|part| self.path_parts.id(part, &mut unsent.path_parts))
            .collect();
        unsent.mappings.push(Mapping { id, path });
        id
    }
}
