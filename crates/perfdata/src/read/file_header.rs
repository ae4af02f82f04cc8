//! The header of the file form: its table of events, and the feature sections at the file's end.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use base::Endian;
use base::text::counted;

use super::header::{Draft, MAX_EVENTS, too_many_events};
use super::{Form, Problem, Remarks};
use crate::EventAttr;
use crate::features::Feature;
use crate::format::{FEATURE_BITMAP_OFFSET, FILE_HEADER_SIZE, SECTION_SIZE};

/// For all event ids and all feature sections together.
const MAX_TABLE_BYTES: u64 = 1 << 30;

const ENTRY_SIZE_AT: usize = 16;
const EVENTS_AT: usize = 24;
const DATA_AT: usize = 40;

/// perf's `perf_file_section`: a part of the file.
#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn new(offset: u64, size: u64) -> Section {
        Section { offset, size }
    }

    fn parse(bytes: &[u8], endian: Endian) -> Section {
        Section {
            offset: endian.u64_at(bytes, 0).unwrap_or(0),
            size: endian.u64_at(bytes, 8).unwrap_or(0),
        }
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

/// What the header says, and the part of the file that holds records.
pub(super) fn read(
    file: &File,
    len: u64,
    endian: Endian,
    remarks: &mut Remarks,
) -> Result<(Draft, Range<u64>), Problem> {
    let mut sections = Sections {
        file,
        len,
        endian,
        total: 0,
    };
    let fixed = sections.read(Section::new(0, FEATURE_BITMAP_OFFSET), "the header")?;
    let data = Section::parse(&fixed[DATA_AT..], endian);
    let form = Form::File {
        data_offset: data.offset,
        data_size: data.size,
    };
    let mut draft = Draft::new(form, endian);
    sections.read_events(&fixed, &mut draft)?;

    if !(FEATURE_BITMAP_OFFSET..=len).contains(&data.offset) {
        let cause = format!(
            "its records cannot start at {}, in {len} bytes",
            data.offset
        );
        return Err(Problem::malformed(DATA_AT as u64, cause));
    }
    let mut present = Vec::new();
    if endian.u64_at(&fixed, 8) >= Some(FILE_HEADER_SIZE) {
        let bitmap = sections.read(Section::new(FEATURE_BITMAP_OFFSET, 32), "the header")?;
        present = feature_bits(&bitmap, endian);
    }

    if data.size == 0 && !sections.has_feature_table(data.end(), present.len()) {
        let cause = "the recorder did not finish this file, so its end and its feature sections \
                     are missing";
        remarks.add_damage(len, cause);
    } else if data.end() > len {
        let cause = format!(
            "the file ends {} before its records do, and has lost its feature sections",
            counted(data.end() - len, "byte")
        );
        remarks.add_damage(len, cause);
    } else {
        sections.read_features(data.end(), &present, &mut draft, remarks)?;
        return Ok((draft, data.offset..data.end()));
    }
    Ok((draft, data.offset..len))
}

/// Reads parts of a file, whose places and sizes are not to be trusted.
struct Sections<'a> {
    file: &'a File,
    len: u64,
    endian: Endian,
    /// The bytes read so far.
    total: u64,
}

impl Sections<'_> {
    fn check_bounds(&self, section: Section, what: &str) -> Result<(), Problem> {
        if section.end() <= self.len {
            return Ok(());
        }
        let cause = format!(
            "{what} ({} bytes) reaches past the end of the file, at {}",
            section.size, self.len
        );
        Err(Problem::malformed(section.offset, cause))
    }

    fn read(&mut self, section: Section, what: &str) -> Result<Vec<u8>, Problem> {
        self.check_bounds(section, what)?;
        let total = self.total + section.size;
        // Sections do not overlap, but one with a damaged size should not cost the others.
        if total / 2 > self.len {
            let cause = format!("{what} takes the header over twice the file's size");
            return Err(Problem::malformed(section.offset, cause));
        }
        if total > MAX_TABLE_BYTES {
            return Err(Problem::Limit(format!(
                "{what} takes its header over 1 GiB"
            )));
        }
        self.total = total;

        let mut bytes = Vec::new();
        if bytes.try_reserve_exact(section.size as usize).is_err() {
            return Err(Problem::Memory(format!("{what} of {} bytes", section.size)));
        }
        bytes.resize(section.size as usize, 0);
        self.file.read_exact_at(&mut bytes, section.offset)?;
        Ok(bytes)
    }

    /// Each entry of the table is an attribute and the place of its event's ids.
    fn read_events(&mut self, fixed: &[u8], draft: &mut Draft) -> Result<(), Problem> {
        let entry_size = self.endian.u64_at(fixed, ENTRY_SIZE_AT).unwrap_or(0);
        if !(EventAttr::SMALLEST_SIZE as u64 + SECTION_SIZE..=4096).contains(&entry_size) {
            let cause = format!("an event cannot take {entry_size} bytes");
            return Err(Problem::malformed(ENTRY_SIZE_AT as u64, cause));
        }
        let table = Section::parse(&fixed[EVENTS_AT..], self.endian);
        self.check_bounds(table, "the table of events")?;
        if table.size / entry_size > MAX_EVENTS as u64 {
            return Err(too_many_events());
        }

        let table = self.read(table, "the table of events")?;
        for entry in table.chunks_exact(entry_size as usize) {
            let (attr, ids) = entry.split_at(entry.len() - SECTION_SIZE as usize);
            let ids = self.read(Section::parse(ids, self.endian), "an event's list of ids")?;
            draft.add_event(attr, &ids);
        }
        Ok(())
    }

    fn read_table_entry(&mut self, offset: u64) -> Result<Section, Problem> {
        let entry = self.read(Section::new(offset, SECTION_SIZE), "the table of features")?;
        Ok(Section::parse(&entry, self.endian))
    }

    /// Tells a finished recording without records from one whose recorder was killed.
    fn has_feature_table(&mut self, table: u64, count: usize) -> bool {
        let after_table = table + SECTION_SIZE * count as u64..=self.len;
        self.read_table_entry(table)
            .is_ok_and(|first| after_table.contains(&first.offset))
    }

    fn read_feature(&mut self, entry: u64) -> Result<Vec<u8>, Problem> {
        let section = self.read_table_entry(entry)?;
        self.read(section, "a feature section")
    }

    fn read_features(
        &mut self,
        table: u64,
        present: &[Feature],
        draft: &mut Draft,
        remarks: &mut Remarks,
    ) -> Result<(), Problem> {
        let mut lost = Vec::new();
        let mut first_lost_at = None;
        for (index, &feature) in present.iter().enumerate() {
            let entry = table + SECTION_SIZE * index as u64;
            match self.read_feature(entry) {
                Ok(bytes) => draft.features.set(feature, bytes),
                Err(Problem::Malformed { offset, .. }) => {
                    first_lost_at.get_or_insert(offset.min(self.len));
                    lost.push(name_of(feature));
                }
                Err(problem @ (Problem::Limit(_) | Problem::Memory(_))) => {
                    let name = name_of(feature);
                    remarks.add_limit(entry, format!("section {name} is left out: {problem}"));
                }
                Err(other) => return Err(other),
            }
        }
        if let Some(offset) = first_lost_at {
            let cause = format!("these feature sections are cut off: {}", lost.join(", "));
            remarks.add_damage(offset, cause);
        }
        Ok(())
    }
}

fn name_of(feature: Feature) -> String {
    match feature.name() {
        Some(name) => name.to_owned(),
        None => feature.0.to_string(),
    }
}

/// The bitmap is an array of the writer's `long`s, and nothing says how wide those are. That
/// matters only in big-endian order, where every writer sets a bit among the first 32.
fn feature_bits(bitmap: &[u8], endian: Endian) -> Vec<Feature> {
    let first = endian.u64_at(bitmap, 0).unwrap_or(0);
    let long_size = if first as u32 == 0 { 4 } else { 8 };
    let long_bits = 8 * long_size;

    let mut present = Vec::new();
    for number in 1..=u8::MAX {
        let bit = usize::from(number);
        let long = endian.word_at(bitmap, bit / long_bits * long_size, long_size);
        if long.unwrap_or(0) & (1 << (bit % long_bits)) != 0 {
            present.push(Feature(number));
        }
    }
    present
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features;

    #[test]
    fn big_endian_bitmaps_of_either_word_size() {
        for [hostname_byte, ferf_byte] in [[7, 30], [3, 26]] {
            let mut bitmap = [0; 32];
            bitmap[hostname_byte] = 1 << 3;
            bitmap[ferf_byte] = 1;
            assert_eq!(
                feature_bits(&bitmap, Endian::Big),
                [features::HOSTNAME, features::FERF]
            );
        }
    }
}
