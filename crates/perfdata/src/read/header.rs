//! What a recording says before its first sample: in the file form's header, or in a pipe's first records.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use base::Endian;
use base::text::until_nul;
use bstr::BString;

use super::{Problem, Remarks};
use crate::features::{self, Feature};
use crate::{Cursor, Event, EventAttr, Events, Features, Record, RecordKind, event_name};

pub(crate) const FILE_HEADER_SIZE: u64 = 104;
const FEATURE_BITMAP_OFFSET: u64 = 72;
/// The kind of EVENT_UPDATE that gives a name.
pub(crate) const NAME_UPDATE: u64 = 2;
const MAX_EVENTS: usize = 1 << 16;
/// For all event ids together, and for all feature sections together.
const MAX_TABLE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `data` is where the header places the records.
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

/// A header that records can still add to.
pub(super) struct Draft {
    pub form: Form,
    pub features: Features,
    events: Vec<Event>,
    attr_size: usize,
    /// From EVENT_UPDATE records, each with an id of its event.
    names: Vec<(u64, BString)>,
}

struct Sections<'a> {
    file: &'a File,
    len: u64,
    budget: u64,
}

impl Sections<'_> {
    fn read(&mut self, offset: u64, size: u64, what: &str) -> Result<Vec<u8>, Problem> {
        if offset.checked_add(size).is_none_or(|end| end > self.len) {
            let cause = format!(
                "{what} ({size} bytes) reaches past the end of the file, at {}",
                self.len
            );
            return Err(Problem::malformed(offset, cause));
        }
        let over_limit = || {
            Problem::malformed(
                offset,
                format!("{what} takes the header over 1 GiB, or twice the file's size"),
            )
        };
        self.budget = self.budget.checked_sub(size).ok_or_else(over_limit)?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

impl Draft {
    pub fn of_pipe(endian: Endian) -> Draft {
        Draft {
            form: Form::Pipe,
            features: Features::new(endian),
            events: Vec::new(),
            attr_size: 0,
            names: Vec::new(),
        }
    }

    /// Also gives the part of the file that holds records.
    pub fn of_file(
        file: &File,
        len: u64,
        endian: Endian,
        remarks: &mut Remarks,
    ) -> Result<(Draft, Range<u64>), Problem> {
        // Sections do not overlap, but one with a damaged size should not cost the others.
        let mut sections = Sections {
            file,
            len,
            budget: MAX_TABLE_BYTES.min(len.saturating_mul(2)),
        };
        let fixed = sections.read(0, FEATURE_BITMAP_OFFSET, "the header")?;
        let [
            _,
            size,
            entry_size,
            table_offset,
            table_size,
            data_offset,
            data_size,
        ] = std::array::from_fn(|index| endian.u64_at(&fixed, index * 8).unwrap_or(0));
        if entry_size < EventAttr::SMALLEST_SIZE as u64 + 16 || entry_size > 4096 {
            return Err(Problem::malformed(
                16,
                format!("an event cannot take {entry_size} bytes"),
            ));
        }
        if table_size / entry_size > MAX_EVENTS as u64 {
            return Err(too_many_events(32));
        }
        let mut draft = Draft {
            form: Form::File {
                data_offset,
                data_size,
            },
            ..Draft::of_pipe(endian)
        };
        for entry in sections
            .read(table_offset, table_size, "the table of events")?
            .chunks_exact(entry_size as usize)
        {
            let (attr, place) = entry.split_at(entry.len() - 16);
            let [offset, size] = [0, 8].map(|at| endian.u64_at(place, at).unwrap_or(0));
            draft.add_event(
                attr,
                &sections.read(offset, size, "an event's list of ids")?,
            );
        }
        if data_offset > len || data_offset < FEATURE_BITMAP_OFFSET {
            return Err(Problem::malformed(
                40,
                format!("its records cannot start at {data_offset}, in {len} bytes"),
            ));
        }
        let data_end = data_offset.saturating_add(data_size);
        let present = match size {
            FILE_HEADER_SIZE.. => feature_bits(
                &sections.read(FEATURE_BITMAP_OFFSET, 32, "the header")?,
                endian,
            ),
            _ => Vec::new(),
        };
        if data_size == 0 && !draft.has_feature_table(&mut sections, data_end, present.len()) {
            remarks.add_damage(
                len,
                "the recorder did not finish this file, so its end and its feature sections are missing",
            );
            return Ok((draft, data_offset..len));
        }
        if data_end > len {
            let cause = format!(
                "the file ends {} before its records do, and has lost its feature sections",
                base::text::counted(data_end - len, "byte")
            );
            remarks.add_damage(len, cause);
            return Ok((draft, data_offset..len));
        }
        draft.read_features(&mut sections, data_end, &present, remarks)?;
        Ok((draft, data_offset..data_end))
    }

    /// Tells a finished recording without records from one whose recorder was killed.
    fn has_feature_table(&self, sections: &mut Sections, offset: u64, count: usize) -> bool {
        let first = sections
            .read(offset, 8, "")
            .ok()
            .and_then(|entry| self.features.endian().u64_at(&entry, 0));
        first.is_some_and(|first| (offset + 16 * count as u64..=sections.len).contains(&first))
    }

    fn read_features(
        &mut self,
        sections: &mut Sections,
        table: u64,
        present: &[Feature],
        remarks: &mut Remarks,
    ) -> Result<(), Problem> {
        let (mut lost, mut first_lost) = (Vec::new(), None);
        for (&feature, entry) in present.iter().zip((table..).step_by(16)) {
            let section = sections.read(entry, 16, "").and_then(|entry| {
                let [offset, size] =
                    [0, 8].map(|at| self.features.endian().u64_at(&entry, at).unwrap_or(0));
                sections.read(offset, size, "")
            });
            match section {
                Ok(bytes) => self.features.set(feature, bytes),
                Err(Problem::Malformed { offset, .. }) => {
                    first_lost.get_or_insert(offset.min(sections.len));
                    lost.push(
                        feature
                            .name()
                            .map_or_else(|| feature.0.to_string(), str::to_owned),
                    );
                }
                Err(other) => return Err(other),
            }
        }
        if let Some(offset) = first_lost {
            remarks.add_damage(
                offset,
                format!("these feature sections are cut off: {}", lost.join(", ")),
            );
        }
        Ok(())
    }

    fn add_event(&mut self, attr: &[u8], ids: &[u8]) {
        let endian = self.features.endian();
        self.attr_size = attr.len();
        let ids = crate::Words::new(ids, endian).iter().collect();
        self.events.push(Event {
            attr: EventAttr::parse(attr, endian),
            ids,
            ..Event::default()
        });
    }

    /// Takes in a record that describes the recording. `None` where it is malformed.
    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        let mut cursor = Cursor::new(record.payload(), record.endian);
        match record.kind {
            RecordKind::ATTR if self.form == Form::Pipe && self.events.len() <= MAX_EVENTS => {
                let size = record
                    .endian
                    .u32_at(cursor.rest, 4)?
                    .max(EventAttr::SMALLEST_SIZE as u32);
                let attr = cursor.bytes(size.into())?;
                self.add_event(attr, cursor.rest);
            }
            RecordKind::FEATURE => {
                let feature = Feature(u8::try_from(cursor.u64()?).ok()?);
                // An empty section of a number that ferf does not know marks the end of the features.
                if feature.name().is_some() || !cursor.rest.is_empty() {
                    self.features.set(feature, cursor.rest.to_vec());
                }
            }
            RecordKind::EVENT_UPDATE => {
                let (what, id) = (cursor.u64()?, cursor.u64()?);
                self.names
                    .extend((what == NAME_UPDATE).then(|| (id, until_nul(cursor.rest).into())));
            }
            _ => {}
        }
        Some(())
    }

    pub fn finish(mut self) -> Result<Header, Problem> {
        if self.events.is_empty() {
            return Err(Problem::malformed(
                if self.form == Form::Pipe { 16 } else { 32 },
                "it describes no event",
            ));
        }
        if self.events.len() > MAX_EVENTS {
            return Err(too_many_events(16));
        }
        let by_id = Events::new(self.events.clone());
        for (id, name) in std::mem::take(&mut self.names) {
            if let Some(index) = by_id.index_of_id(id) {
                self.events[index].name = name;
            }
        }
        self.apply_descriptions(&by_id);
        self.apply_groups();
        for event in self.events.iter_mut().filter(|event| event.name.is_empty()) {
            event.name = event_name::from_attr(&event.attr).into();
        }
        let Draft {
            form,
            features,
            events,
            attr_size,
            ..
        } = self;
        Ok(Header {
            endian: features.endian(),
            form,
            events: Events::new(events),
            attr_size,
            features,
        })
    }

    fn apply_descriptions(&mut self, by_id: &Events) -> Option<()> {
        let mut cursor = self.features.cursor(features::EVENT_DESC)?;
        let (count, attr_size) = (cursor.u32()?, cursor.u32()?);
        for position in 0..count as usize {
            cursor.bytes(attr_size.into())?;
            let (id_count, name) = (cursor.u32()?, cursor.string()?);
            let first_id = cursor.words(id_count.into())?.get(0);
            let event = self.events.get_mut(
                first_id
                    .and_then(|id| by_id.index_of_id(id))
                    .unwrap_or(position),
            )?;
            if event.name.is_empty() {
                event.name = name.into();
            }
        }
        Some(())
    }

    fn apply_groups(&mut self) -> Option<()> {
        let groups = self
            .features
            .cursor(features::GROUP_DESC)?
            .list(|c| Some((c.string()?, c.u32()?, c.u32()?)))?;
        let mut free_from = 0;
        for (name, leader, size) in groups {
            let (leader, size) = (leader as usize, size as usize);
            let end = leader.checked_add(size).filter(|_| leader >= free_from)?;
            self.events.get_mut(leader..end)?.first_mut()?.group = Some((name.into(), size));
            free_from = end;
        }
        Some(())
    }
}

fn too_many_events(offset: u64) -> Problem {
    Problem::malformed(offset, format!("it has over {MAX_EVENTS} events"))
}

/// The bitmap is an array of the writer's `long`s, and nothing says how wide those are. That matters only in
/// big-endian order, where every writer sets a bit among the first 32.
fn feature_bits(bitmap: &[u8], endian: Endian) -> Vec<Feature> {
    let narrow = endian
        .u64_at(bitmap, 0)
        .is_some_and(|first| first as u32 == 0);
    let width = if narrow { 4 } else { 8 };
    let is_set = |bit: usize| {
        endian
            .word_at(bitmap, bit / (8 * width) * width, width)
            .unwrap_or(0)
            >> (bit % (8 * width))
            & 1
            == 1
    };
    (1..=u8::MAX)
        .filter(|&bit| is_set(bit.into()))
        .map(Feature)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn big_endian_bitmaps_of_either_word_size() {
        let (mut wide, mut narrow) = ([0; 32], [0; 32]);
        (wide[7], wide[30]) = (1 << 3, 1);
        (narrow[3], narrow[26]) = (1 << 3, 1);
        for bitmap in [wide, narrow] {
            assert_eq!(
                feature_bits(&bitmap, Endian::Big),
                [features::HOSTNAME, features::FERF]
            );
        }
    }
}
