//! ferf's section that places a recording among others: its clock in UTC, and its labels.
//!
//! It is a version, and 1 or 0 for whether the offset is known, each in 32 bits. The offset follows
//! in 64 bits, then a count in 32 bits. Each label has a key and a value, each after its length in
//! 64 bits.

use std::collections::BTreeMap;

use base::text::printable;

use crate::{Cursor, Features, features};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Provenance {
    /// Added to a sample's time, it gives nanoseconds since 1970.
    pub utc_offset: Option<i64>,
    /// From `record --label`, and safe to print.
    pub labels: BTreeMap<String, String>,
}

impl Provenance {
    /// A sample's time in nanoseconds since 1970. `None` also for a sample without a time.
    #[inline]
    pub fn utc(&self, time: u64) -> Option<i64> {
        if time == 0 {
            return None;
        }
        self.utc_offset?.checked_add_unsigned(time)
    }

    fn parse(mut cursor: Cursor) -> Option<Provenance> {
        if cursor.u32()? != VERSION {
            return None;
        }
        let is_known = cursor.u32()? != 0;
        let offset = cursor.u64()? as i64;
        let labels = cursor.list(|cursor| Some((text(cursor)?, text(cursor)?)))?;
        Some(Provenance {
            utc_offset: is_known.then_some(offset),
            labels: labels.into_iter().collect(),
        })
    }
}

fn text(cursor: &mut Cursor) -> Option<String> {
    Some(printable(cursor.counted()?).into())
}

impl Features {
    /// Without ferf's section, the offset is the one that `perf record -k` stores, if any.
    pub fn provenance(&self) -> Provenance {
        let own = self.cursor(features::FERF_PROVENANCE);
        let mut provenance = own.and_then(Provenance::parse).unwrap_or_default();
        if provenance.utc_offset.is_none() {
            provenance.utc_offset = self.offset_of_clock_data();
        }
        provenance
    }

    fn offset_of_clock_data(&self) -> Option<i64> {
        let mut cursor = self.cursor(features::CLOCK_DATA)?;
        let _version = cursor.u32()?;
        let _clock = cursor.u32()?;
        let wall = cursor.u64()?;
        wall.checked_signed_diff(cursor.u64()?)
    }

    pub fn set_provenance(&mut self, provenance: &Provenance) {
        self.build(features::FERF_PROVENANCE, |sink| {
            sink.u32(VERSION);
            sink.u32(provenance.utc_offset.is_some().into());
            sink.u64(provenance.utc_offset.unwrap_or(0) as u64);
            sink.u32(provenance.labels.len() as u32);
            for (key, value) in &provenance.labels {
                sink.counted(key.as_bytes());
                sink.counted(value.as_bytes());
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use base::Endian;

    use super::*;

    /// Later releases have to read these very bytes.
    const VERSION_1: &[u8] = b"\x01\0\0\0\x01\0\0\0\x10\0\0\0\0\0\0\0\x01\0\0\0\
        \x03\0\0\0\0\0\0\0env\x04\0\0\0\0\0\0\0prod";

    #[test]
    fn version_1_is_read_and_written_and_a_cut_one_says_nothing() {
        let provenance = Provenance {
            utc_offset: Some(16),
            labels: [("env".into(), "prod".into())].into(),
        };
        let mut all = Features::new(Endian::Little);
        all.set_provenance(&provenance);
        assert_eq!(all.get(features::FERF_PROVENANCE), Some(VERSION_1));
        assert_eq!(all.provenance(), provenance);

        for length in 0..VERSION_1.len() {
            all.set(features::FERF_PROVENANCE, VERSION_1[..length].to_vec());
            assert_eq!(all.provenance(), Provenance::default());
        }
    }

    #[test]
    fn perfs_reference_time_gives_the_offset() {
        let mut all = Features::new(Endian::Big);
        all.build(features::CLOCK_DATA, |sink| {
            sink.u32(1).u32(1).u64(5000).u64(1000);
        });
        assert_eq!(all.provenance().utc(1500), Some(5500));
    }
}
