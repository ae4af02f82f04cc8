//! What a recording says before its first sample, gathered from a file's header or a pipe's first
//! records.

use std::collections::VecDeque;

use base::Endian;
use base::text::{printable, until_nul};
use bstr::BString;

use super::sample_size::SampleSizes;
use super::{Problem, Remarks};
use crate::features::{self, Feature};
use crate::format::{NAME_UPDATE, PIPE_HEADER_SIZE};
use crate::{
    Chunk, Cursor, Event, EventAttr, Events, Features, Record, RecordKind, Words, event_name,
};

pub(super) const MAX_EVENTS: usize = 1 << 16;
/// Where a file's header has the size of its table of events.
const EVENT_TABLE_SIZE_AT: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// With where the header places the records.
    File {
        data_offset: u64,
        data_size: u64,
    },
    Pipe,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub endian: Endian,
    pub form: Form,
    pub events: Events,
    /// The size in which the events' attributes are stored.
    pub attr_size: usize,
    pub features: Features,
}

impl Header {
    /// The header by which each event of several core types is read as one. `None` if there is no
    /// such event.
    pub fn with_core_types_joined(&self) -> Option<Header> {
        Some(Header {
            events: crate::core_types::join(&self.events)?,
            ..self.clone()
        })
    }
}

/// A header that records can still add to.
pub(super) struct Draft {
    pub form: Form,
    pub features: Features,
    events: Vec<Event>,
    attr_size: usize,
    name_updates: Vec<NameUpdate>,
}

struct NameUpdate {
    /// Any id of the event.
    id: u64,
    name: BString,
}

/// An entry of the section EVENT_DESC.
struct Description {
    event: usize,
    attr: EventAttr,
    name: BString,
}

impl Draft {
    pub fn new(form: Form, endian: Endian) -> Draft {
        Draft {
            form,
            features: Features::new(endian),
            events: Vec::new(),
            attr_size: 0,
            name_updates: Vec::new(),
        }
    }

    pub fn add_event(&mut self, attr: &[u8], ids: &[u8]) {
        let endian = self.features.endian();
        self.attr_size = attr.len();
        self.events.push(Event {
            attr: EventAttr::parse(attr, endian),
            ids: Words::new(ids, endian).iter().collect(),
            ..Event::default()
        });
    }

    /// Takes in a record that describes the recording. `None` where it is malformed.
    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        let mut cursor = Cursor::new(record.payload(), record.endian);
        match record.kind {
            RecordKind::ATTR if self.form == Form::Pipe && self.events.len() <= MAX_EVENTS => {
                let size = record.endian.u32_at(cursor.rest, 4)?;
                let attr = cursor.bytes(size.max(EventAttr::SMALLEST_SIZE as u32).into())?;
                self.add_event(attr, cursor.rest);
            }
            RecordKind::FEATURE => {
                let feature = Feature(u8::try_from(cursor.u64()?).ok()?);
                // An empty section of a number that ferf does not know ends the features.
                if feature.name().is_some() || !cursor.rest.is_empty() {
                    self.features.set(feature, cursor.rest.to_vec());
                }
            }
            RecordKind::EVENT_UPDATE => {
                let subject = cursor.u64()?;
                let id = cursor.u64()?;
                if subject == NAME_UPDATE {
                    let name = until_nul(cursor.rest).into();
                    self.name_updates.push(NameUpdate { id, name });
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `first_chunks` hold the first samples, if there are any.
    pub fn finish(
        mut self,
        first_chunks: &VecDeque<Chunk>,
        remarks: &mut Remarks,
    ) -> Result<Header, Problem> {
        if self.events.is_empty() {
            let offset = match self.form {
                Form::Pipe => PIPE_HEADER_SIZE,
                Form::File { .. } => EVENT_TABLE_SIZE_AT,
            };
            return Err(Problem::malformed(offset, "it describes no event"));
        }
        if self.events.len() > MAX_EVENTS {
            return Err(too_many_events());
        }

        let by_id = Events::new(self.events.clone());
        let mut descriptions = Vec::new();
        self.read_descriptions(&by_id, &mut descriptions);
        self.name_events(&by_id, &descriptions);
        self.apply_groups();
        // `perf inject` can change a pipe's events and pass their old descriptions on.
        if self.form != Form::Pipe {
            self.compare_sample_types(&descriptions, first_chunks, remarks);
        }

        Ok(Header {
            endian: self.features.endian(),
            form: self.form,
            events: Events::new(self.events),
            attr_size: self.attr_size,
            features: self.features,
        })
    }

    /// Adds the entries up to the first that is malformed.
    fn read_descriptions(&self, by_id: &Events, found: &mut Vec<Description>) -> Option<()> {
        let mut cursor = self.features.cursor(features::EVENT_DESC)?;
        let count = cursor.u32()? as usize;
        let attr_size = cursor.u32()?;
        for position in 0..count.min(MAX_EVENTS) {
            let attr = EventAttr::parse(cursor.bytes(attr_size.into())?, cursor.endian);
            let id_count = cursor.u32()?;
            let name = cursor.string()?.into();
            let first_id = cursor.words(id_count.into())?.get(0);

            let event = first_id.and_then(|id| by_id.index_of_id(id));
            let event = event.unwrap_or(position);
            self.events.get(event)?;
            found.push(Description { event, attr, name });
        }
        Some(())
    }

    /// The last update wins, then the description. Without either, the attribute gives a name.
    fn name_events(&mut self, by_id: &Events, descriptions: &[Description]) {
        for update in std::mem::take(&mut self.name_updates) {
            if let Some(index) = by_id.index_of_id(update.id) {
                self.events[index].name = update.name;
            }
        }
        for description in descriptions {
            let event = &mut self.events[description.event];
            if event.name.is_empty() {
                event.name = description.name.clone();
            }
        }
        for event in &mut self.events {
            if event.name.is_empty() {
                event.name = event_name::from_attr(&event.attr).into();
            }
        }
    }

    /// Applies the groups up to the first that is malformed.
    fn apply_groups(&mut self) -> Option<()> {
        let mut cursor = self.features.cursor(features::GROUP_DESC)?;
        let mut first_free = 0;
        for _ in 0..cursor.u32()? {
            let name = cursor.string()?;
            let leader = cursor.u32()? as usize;
            let size = cursor.u32()? as usize;
            if leader < first_free {
                return None;
            }
            first_free = leader.checked_add(size)?;
            let members = self.events.get_mut(leader..first_free)?;
            members.first_mut()?.group = Some((name.into(), size));
        }
        Some(())
    }

    /// A file has each attribute twice, so a damaged `sample_type` shows even where it gives
    /// samples of the right size. The copy that fits more of the first samples is used.
    fn compare_sample_types(
        &mut self,
        descriptions: &[Description],
        first_chunks: &VecDeque<Chunk>,
        remarks: &mut Remarks,
    ) {
        let mut as_described = self.events.clone();
        for description in descriptions {
            as_described[description.event].attr.sample_type = description.attr.sample_type;
        }
        let mut pairs = self.events.iter().zip(&as_described);
        let Some((stored, described)) = pairs.find(|(stored, described)| stored != described)
        else {
            return;
        };

        let stored_misfits = count_misfits(&self.events, first_chunks);
        let described_misfits = count_misfits(&as_described, first_chunks);
        let choice = match stored_misfits.cmp(&described_misfits) {
            std::cmp::Ordering::Less => "the first fits its samples, and is used",
            std::cmp::Ordering::Equal => "the first is used, so its samples may be misread",
            std::cmp::Ordering::Greater => "the second fits its samples, and is used",
        };
        let cause = format!(
            "the sample_type of {} is {:#x} in the table of events, but {:#x} in its description; \
             {choice}",
            printable(&stored.name),
            stored.attr.sample_type.bits(),
            described.attr.sample_type.bits(),
        );
        remarks.add_damage(EVENT_TABLE_SIZE_AT, cause);
        if described_misfits < stored_misfits {
            self.events = as_described;
        }
    }
}

fn count_misfits(events: &[Event], chunks: &VecDeque<Chunk>) -> usize {
    let sizes = SampleSizes::new(Events::new(events.to_vec()));
    chunks.iter().map(|chunk| sizes.count_misfits(chunk)).sum()
}

pub(super) fn too_many_events() -> Problem {
    Problem::Limit(format!("it has over {MAX_EVENTS} events"))
}
