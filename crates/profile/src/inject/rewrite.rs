//! A pass whose workers rewrite every record, and write their batches to one file in time order.

use std::fs::File;
use std::io;
use std::sync::{Mutex, PoisonError};

use perfdata::{Compression, Event, Features, RecordKind, SampleType, Writer};

use crate::{Error, Order, Request, Session};

/// A writer makes its own header and rounds, so records of those kinds are never copied.
pub(super) fn is_made_by_writer(kind: RecordKind) -> bool {
    matches!(
        kind,
        RecordKind::ATTR | RecordKind::FEATURE | RecordKind::FINISHED_ROUND
    )
}

/// Every record, whole and in the order of time.
pub(super) fn all_records() -> Request<'static> {
    Request {
        order: Order::Time,
        fields: SampleType::all(),
        other_records: true,
        whole_samples: true,
        ..Request::default()
    }
}

/// The new recording, which the workers share.
pub(super) struct SharedWriter(Mutex<Writer>);

impl SharedWriter {
    /// `file` is empty, and gets the byte order of the session's recording.
    pub fn new(session: &Session, file: File, events: Vec<Event>) -> Result<SharedWriter, Error> {
        let writer = Writer::to_file(file, session.header.endian, events, Compression::None);
        Ok(SharedWriter(Mutex::new(writer.map_err(Error::Output)?)))
    }

    /// Writes a worker's batch as one round, and empties it.
    pub fn write_round(&self, records: &mut Vec<u8>) -> io::Result<()> {
        let mut writer = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        writer.write(records)?;
        records.clear();
        writer.finish_round()
    }

    pub fn finish(self, features: &Features) -> Result<(), Error> {
        let mut writer = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        writer.finish_round().map_err(Error::Output)?;
        writer.finish(features).map_err(Error::Output)
    }
}
