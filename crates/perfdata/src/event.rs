//! A recording's events, and how a record says which of them it belongs to.

use bstr::BString;
use hashbrown::HashMap;

use crate::record::misc;
use crate::{AttrFlags, Cursor, EventAttr, Record, RecordKind, SampleType, Sink};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub attr: EventAttr,
    /// The kernel's ids for this event: one for each CPU or thread that it was opened on.
    pub ids: Vec<u64>,
    pub name: BString,
    /// On the leader of a group: its name, and its size with the leader. The members follow the
    /// leader.
    pub group: Option<(BString, usize)>,
}

/// The fields that end every record of the kernel but a sample. Absent ones are as in
/// [`crate::Sample`].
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

    /// What it takes at the end of each record.
    pub fn size(attr: &EventAttr) -> usize {
        size_of_fields(Self::fields(attr))
    }

    pub fn parse(record: &Record, attr: &EventAttr) -> Option<SampleId> {
        let fields = Self::fields(attr);
        let payload = record.payload();
        let start = payload.len().checked_sub(size_of_fields(fields))?;
        let mut cursor = Cursor::new(&payload[start..], record.endian);

        let mut id = SampleId::ABSENT;
        if fields.contains(SampleType::TID) {
            id.pid = cursor.i32()?;
            id.tid = cursor.i32()?;
        }
        if fields.contains(SampleType::TIME) {
            id.time = cursor.u64()?;
        }
        if fields.contains(SampleType::ID) {
            id.id = cursor.u64()?;
        }
        if fields.contains(SampleType::STREAM_ID) {
            id.stream_id = cursor.u64()?;
        }
        if fields.contains(SampleType::CPU) {
            id.cpu = cursor.i32()?;
            let _reserved = cursor.u32()?;
        }
        if fields.contains(SampleType::IDENTIFIER) {
            id.id = cursor.u64()?;
        }
        Some(id)
    }

    pub fn encode(&self, sink: &mut Sink, attr: &EventAttr) {
        let fields = Self::fields(attr);
        if fields.contains(SampleType::TID) {
            sink.i32(self.pid).i32(self.tid);
        }
        if fields.contains(SampleType::TIME) {
            sink.u64(self.time);
        }
        if fields.contains(SampleType::ID) {
            sink.u64(self.id);
        }
        if fields.contains(SampleType::STREAM_ID) {
            sink.u64(self.stream_id);
        }
        if fields.contains(SampleType::CPU) {
            sink.i32(self.cpu).u32(0);
        }
        if fields.contains(SampleType::IDENTIFIER) {
            sink.u64(self.id);
        }
    }
}

fn size_of_fields(fields: SampleType) -> usize {
    8 * fields.bits().count_ones() as usize
}

/// The fields of a sample that can come before its time.
const BEFORE_TIME: SampleType = SampleType::IDENTIFIER
    .union(SampleType::IP)
    .union(SampleType::TID);

fn time_offset(event: &Event) -> Option<usize> {
    let fields = event.attr.sample_type;
    if !fields.contains(SampleType::TIME) {
        return None;
    }
    Some(size_of_fields(fields & BEFORE_TIME))
}

/// Where a record's payload has the id of its event. All events of a recording agree on this.
#[derive(Clone, Copy, Debug)]
struct IdPlace {
    in_sample: usize,
    /// In other records; `None` where those have no id.
    from_end: Option<usize>,
}

impl IdPlace {
    /// `None` where records have no id.
    fn of(attr: &EventAttr) -> Option<IdPlace> {
        let fields = attr.sample_type;
        let before_id;
        let from_id_on;
        if fields.contains(SampleType::IDENTIFIER) {
            before_id = SampleType::empty();
            from_id_on = SampleType::IDENTIFIER;
        } else if fields.contains(SampleType::ID) {
            before_id = BEFORE_TIME | SampleType::TIME | SampleType::ADDR;
            from_id_on = SampleType::ID | SampleType::STREAM_ID | SampleType::CPU;
        } else {
            return None;
        }

        let mut place = IdPlace {
            in_sample: size_of_fields(fields & before_id),
            from_end: None,
        };
        if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            place.from_end = Some(size_of_fields(fields & from_id_on));
        }
        Some(place)
    }
}

const DENSE_IDS: u64 = 1 << 14;

/// Events by their ids from the lowest on, as far as [`DENSE_IDS`] reaches. Events are numbered one
/// after the other, so this has nearly all of them.
#[derive(Clone, Debug, Default)]
struct NearbyIds {
    lowest: u64,
    events: Vec<Option<u32>>,
}

impl NearbyIds {
    /// Of the events from `first` on.
    fn new(by_id: &HashMap<u64, usize>, first: usize) -> NearbyIds {
        let wanted = || by_id.iter().filter(|(_, index)| **index >= first);
        let lowest = wanted().map(|(&id, _)| id).min().unwrap_or(0);
        let mut events = Vec::new();
        for (&id, &index) in wanted() {
            if id - lowest < DENSE_IDS {
                let place = (id - lowest) as usize;
                events.resize(events.len().max(place + 1), None);
                events[place] = Some(index as u32);
            }
        }
        NearbyIds { lowest, events }
    }

    #[inline]
    fn get(&self, id: u64) -> Option<usize> {
        let place = usize::try_from(id.wrapping_sub(self.lowest)).ok()?;
        Some((*self.events.get(place)?)? as usize)
    }
}

/// The events of a recording, with an index by id.
#[derive(Clone, Debug, Default)]
pub struct Events {
    list: Vec<Event>,
    by_id: HashMap<u64, usize>,
    nearby: NearbyIds,
    nearby_synthesized: NearbyIds,
    /// `None` where every record counts as the first event's.
    id_place: Option<IdPlace>,
    /// By event: where its samples have their time.
    time_offsets: Vec<Option<usize>>,
    has_synthesized: bool,
}

impl Events {
    pub fn new(list: Vec<Event>) -> Events {
        let mut by_id = HashMap::new();
        for (index, event) in list.iter().enumerate() {
            by_id.extend(event.ids.iter().map(|&id| (id, index)));
        }
        let id_place = match &list[..] {
            [first, _, ..] => IdPlace::of(&first.attr),
            _ => None,
        };
        Events {
            nearby: NearbyIds::new(&by_id, 0),
            nearby_synthesized: NearbyIds::default(),
            by_id,
            id_place,
            time_offsets: list.iter().map(time_offset).collect(),
            list,
            has_synthesized: false,
        }
    }

    /// Adds events whose samples a reader makes. Those carry [`misc::SYNTHESIZED`] and start with
    /// their id, wherever the recording's own records have theirs.
    pub fn with_synthesized(&self, made: impl IntoIterator<Item = Event>) -> Events {
        let all = Events::new(self.list.iter().cloned().chain(made).collect());
        Events {
            id_place: self.id_place,
            has_synthesized: true,
            nearby_synthesized: NearbyIds::new(&all.by_id, self.list.len()),
            ..all
        }
    }

    #[inline]
    pub fn index_of_id(&self, id: u64) -> Option<usize> {
        self.nearby
            .get(id)
            .or_else(|| self.nearby_synthesized.get(id))
            .or_else(|| self.index_of_distant_id(id))
    }

    fn index_of_distant_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The event of one of the kernel's records. `None` where its id is no event's.
    #[inline]
    pub fn index_of(&self, record: &Record) -> Option<usize> {
        let payload = record.payload();
        let offset = match self.id_place {
            _ if self.has_synthesized && record.misc & misc::SYNTHESIZED != 0 => 0,
            Some(place) if record.kind == RecordKind::SAMPLE => place.in_sample,
            Some(IdPlace {
                from_end: Some(from_end),
                ..
            }) => payload.len().checked_sub(from_end)?,
            _ if self.list.is_empty() => return None,
            _ => return Some(0),
        };
        match record.endian.u64_at(payload, offset)? {
            // Synthesized records carry no id.
            0 => Some(0),
            id => self.index_of_id(id),
        }
    }

    /// Whether the samples of some event have this field.
    pub fn any_samples(&self, field: SampleType) -> bool {
        let mut fields = self.list.iter().map(|event| event.attr.sample_type);
        fields.any(|it| it.contains(field))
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
        if !record.kind.is_from_kernel() {
            return SampleId::ABSENT;
        }
        let event = self.list.get(self.index_of(record).unwrap_or(0));
        event
            .and_then(|event| SampleId::parse(record, &event.attr))
            .unwrap_or(SampleId::ABSENT)
    }
}

impl std::ops::Deref for Events {
    type Target = [Event];

    #[inline]
    fn deref(&self) -> &[Event] {
        &self.list
    }
}
