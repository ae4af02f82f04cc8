//! A recording's events, and how a record says which of them it belongs to.

use bstr::BString;
use hashbrown::HashMap;

use crate::{AttrFlags, Cursor, EventAttr, Record, RecordKind, SampleType, Sink};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub attr: EventAttr,
    /// The kernel's ids for this event: one for each CPU or thread that it was opened on.
    pub ids: Vec<u64>,
    pub name: BString,
    /// On the leader of a group: its name, and its size with the leader. The members follow the leader.
    pub group: Option<(BString, usize)>,
}

/// The fields that end every record of the kernel but a sample. Absent ones are as in [`crate::Sample`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleId {
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub id: u64,
    pub stream_id: u64,
    pub cpu: i32,
}

impl SampleId {
    pub const ABSENT: SampleId = SampleId {
        pid: -1,
        tid: -1,
        time: 0,
        id: 0,
        stream_id: 0,
        cpu: -1,
    };

    const FIELDS: SampleType = SampleType::TID
        .union(SampleType::TIME)
        .union(SampleType::ID)
        .union(SampleType::STREAM_ID)
        .union(SampleType::CPU)
        .union(SampleType::IDENTIFIER);

    fn fields(attr: &EventAttr) -> SampleType {
        if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            attr.sample_type & Self::FIELDS
        } else {
            SampleType::empty()
        }
    }

    pub fn parse(record: &Record, attr: &EventAttr) -> Option<SampleId> {
        let (fields, payload) = (Self::fields(attr), record.payload());
        let mut c = Cursor::new(
            &payload[payload.len().checked_sub(size_of_fields(fields))?..],
            record.endian,
        );
        let mut id = SampleId::ABSENT;
        if fields.contains(SampleType::TID) {
            (id.pid, id.tid) = (c.i32()?, c.i32()?);
        }
        let words = [
            (SampleType::TIME, &mut id.time),
            (SampleType::ID, &mut id.id),
            (SampleType::STREAM_ID, &mut id.stream_id),
        ];
        for (_, value) in words
            .into_iter()
            .filter(|(field, _)| fields.contains(*field))
        {
            *value = c.u64()?;
        }
        if fields.contains(SampleType::CPU) {
            (id.cpu, _) = (c.i32()?, c.u32()?);
        }
        if fields.contains(SampleType::IDENTIFIER) {
            id.id = c.u64()?;
        }
        Some(id)
    }

    pub fn encode(&self, sink: &mut Sink, attr: &EventAttr) {
        let fields = Self::fields(attr);
        let when = |field, value| fields.contains(field).then_some(value);
        if fields.contains(SampleType::TID) {
            sink.i32(self.pid).i32(self.tid);
        }
        sink.words(when(SampleType::TIME, self.time));
        sink.words(when(SampleType::ID, self.id));
        sink.words(when(SampleType::STREAM_ID, self.stream_id));
        if fields.contains(SampleType::CPU) {
            sink.i32(self.cpu).u32(0);
        }
        sink.words(when(SampleType::IDENTIFIER, self.id));
    }
}

fn size_of_fields(fields: SampleType) -> usize {
    8 * fields.bits().count_ones() as usize
}

/// The events of a recording, with an index by id.
#[derive(Clone, Debug, Default)]
pub struct Events {
    list: Vec<Event>,
    by_id: HashMap<u64, usize>,
    /// Where the id lies in a sample, and how far from the end of any other record. All events agree on this.
    id_offsets: Option<(usize, Option<usize>)>,
    time_offsets: Vec<Option<usize>>,
}

impl Events {
    pub fn new(list: Vec<Event>) -> Events {
        let by_id = list
            .iter()
            .enumerate()
            .flat_map(|(index, event)| event.ids.iter().map(move |&id| (id, index)));
        let before_time = SampleType::IDENTIFIER | SampleType::IP | SampleType::TID;
        let id_offsets = list.first().filter(|_| list.len() > 1).and_then(|first| {
            let fields = first.attr.sample_type;
            let (before, from_id_on) = if fields.contains(SampleType::IDENTIFIER) {
                (SampleType::empty(), SampleType::IDENTIFIER)
            } else if fields.contains(SampleType::ID) {
                (
                    before_time | SampleType::TIME | SampleType::ADDR,
                    SampleType::ID | SampleType::STREAM_ID | SampleType::CPU,
                )
            } else {
                return None;
            };
            let in_all = first.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL);
            Some((
                size_of_fields(fields & before),
                in_all.then(|| size_of_fields(fields & from_id_on)),
            ))
        });
        let time_offset = |fields: SampleType| {
            fields
                .contains(SampleType::TIME)
                .then(|| size_of_fields(fields & before_time))
        };
        let time_offsets = list
            .iter()
            .map(|event| time_offset(event.attr.sample_type))
            .collect();
        Events {
            by_id: by_id.collect(),
            id_offsets,
            time_offsets,
            list,
        }
    }

    pub fn index_of_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The event of one of the kernel's records. `None` where its id is no event's.
    #[inline]
    pub fn index_of(&self, record: &Record) -> Option<usize> {
        let payload = record.payload();
        let offset = match self.id_offsets {
            Some((in_sample, _)) if record.kind == RecordKind::SAMPLE => in_sample,
            Some((_, Some(from_end))) => payload.len().checked_sub(from_end)?,
            _ => return (!self.list.is_empty()).then_some(0),
        };
        match record.endian.u64_at(payload, offset)? {
            // Synthesized records carry no id.
            0 => Some(0),
            id => self.index_of_id(id),
        }
    }

    /// The time of a sample, or 0 where it has none.
    #[inline]
    pub fn sample_time(&self, record: &Record) -> u64 {
        let offset = self
            .index_of(record)
            .and_then(|index| self.time_offsets[index]);
        offset
            .and_then(|offset| record.endian.u64_at(record.payload(), offset))
            .unwrap_or(0)
    }

    /// The end of a record that is not a sample.
    pub fn sample_id(&self, record: &Record) -> SampleId {
        let event = self
            .list
            .get(self.index_of(record).unwrap_or(0))
            .filter(|_| record.kind.is_from_kernel());
        event
            .and_then(|event| SampleId::parse(record, &event.attr))
            .unwrap_or(SampleId::ABSENT)
    }
}

impl std::ops::Deref for Events {
    type Target = [Event];

    fn deref(&self) -> &[Event] {
        &self.list
    }
}
