//! A Parquet table with one row for each sample, written a row group at a time.

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use perfdata::Provenance;
use profile::UNKNOWN;

use super::columns::{TEXT_COLUMNS, text_columns};
use super::stream::{Legend, Row, Sink};
use super::{Output, saturating_i64};

const VERSION: &str = "1";
const SCHEMA: &str = "message sample {
    required binary host (STRING);
    required int64 time;
    required binary event (STRING);
    required int64 period;
    required binary comm (STRING);
    optional int32 pid;
    optional int32 tid;
    optional int32 cpu;
    required group stack (LIST) {
        repeated group list {
            required group element {
                required binary function (STRING);
                required binary object (STRING);
                optional binary build_id (STRING);
                required boolean inlined;
            }
        }
    }
    required group labels (MAP) {
        repeated group key_value {
            required binary key (STRING);
            required binary value (STRING);
        }
    }
    optional int64 utc (TIMESTAMP(MICROS, true));
    optional binary cgroup (STRING);
    optional binary unit (STRING);
    optional binary container (STRING);
    optional binary state (STRING);
    optional binary reason (STRING);
    optional binary waker (STRING);
    optional binary file (STRING);
    optional int32 line;
}";

/// A row group ends when its rows take about this much memory.
const GROUP_BYTES: usize = 4 << 20;
/// A column's values are made for this many rows at a time.
const BATCH_ROWS: usize = 256;

/// A row that waits for the end of its group.
struct PendingRow {
    host: u32,
    event: u32,
    comm: u32,
    depth: u32,
    time: i64,
    period: i64,
    /// The pid, tid and CPU, each -1 where it was not recorded.
    ids: [i32; 3],
    /// In microseconds, which is the finest that Spark reads.
    utc: Option<i64>,
    /// By [`TEXT_COLUMNS`]: an index into the group's words.
    words: [Option<u32>; TEXT_COLUMNS.len()],
    line: Option<u32>,
}

/// A function's values, which are cheap to clone.
struct Texts {
    name: ByteArray,
    object: ByteArray,
    build_id: Option<ByteArray>,
    inlined: bool,
}

pub struct Table<'a> {
    writer: SerializedFileWriter<Output<'a>>,
    rows: Vec<PendingRow>,
    /// The stacks of the rows, one after another.
    frames: Vec<u32>,
    texts: Vec<Texts>,
    /// The values of this group's [`TEXT_COLUMNS`], each with its index.
    words: HashMap<String, u32>,
}

/// A failed write keeps its kind, so that a closed pipe ends quietly.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause
            .downcast()
            .map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

impl<'a> Table<'a> {
    pub fn new(out: Output<'a>) -> io::Result<Table<'a>> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_key_value_metadata(Some(vec![KeyValue::new(
                "ferf.version".into(),
                VERSION.to_owned(),
            )]))
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        for column in ["time", "utc"] {
            properties = properties
                .set_column_dictionary_enabled(column.into(), false)
                .set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
        }
        for column in ["host", "time", "utc", "event"] {
            properties =
                properties.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
        }
        let schema = Arc::new(parse_message_type(SCHEMA).map_err(io_error)?);
        let writer = SerializedFileWriter::new(out, schema, Arc::new(properties.build()))
            .map_err(io_error)?;
        Ok(Table {
            writer,
            rows: Vec::new(),
            frames: Vec::new(),
            texts: Vec::new(),
            words: HashMap::new(),
        })
    }

    fn write_group(&mut self, legend: &Legend) -> Result<()> {
        for function in legend.names.iter().skip(self.texts.len()) {
            self.texts.push(Texts {
                name: function.name.unwrap_or(UNKNOWN).into(),
                object: function.path().into(),
                build_id: function.build_id().map(|id| id.as_str().into()),
                inlined: function.inlined,
            });
        }
        let hosts: Vec<ByteArray> = legend
            .hosts
            .iter()
            .map(|host| host.as_str().into())
            .collect();
        let events: Vec<ByteArray> = legend
            .events
            .iter()
            .map(|event| event.name.as_str().into())
            .collect();
        let texts = &self.texts;
        let mut group = Group {
            writer: self.writer.next_row_group()?,
            rows: &self.rows,
            frames: &self.frames,
            texts,
        };
        group.of_rows::<ByteArrayType>(|row| Some(hosts[row.host as usize].clone()))?;
        group.of_rows::<Int64Type>(|row| Some(row.time))?;
        group.of_rows::<ByteArrayType>(|row| Some(events[row.event as usize].clone()))?;
        group.of_rows::<Int64Type>(|row| Some(row.period))?;
        group.of_rows::<ByteArrayType>(|row| Some(texts[row.comm as usize].name.clone()))?;
        for id in 0..3 {
            group.of_rows::<Int32Type>(|row| Some(row.ids[id]).filter(|id| *id >= 0))?;
        }
        group.of_frames::<ByteArrayType>(|function| Some(function.name.clone()))?;
        group.of_frames::<ByteArrayType>(|function| Some(function.object.clone()))?;
        group.of_frames::<ByteArrayType>(|function| function.build_id.clone())?;
        group.of_frames::<BoolType>(|function| Some(function.inlined))?;

        let mut keys = Vec::new();
        let mut values = Vec::new();
        for Provenance { labels, .. } in &legend.provenances {
            keys.push(labels.keys().map(|key| key.as_str().into()).collect());
            values.push(labels.values().map(|value| value.as_str().into()).collect());
        }
        group.of_labels(&keys)?;
        group.of_labels(&values)?;
        group.of_rows::<Int64Type>(|row| row.utc)?;

        let mut words = vec![ByteArray::new(); self.words.len()];
        for (word, index) in self.words.drain() {
            words[index as usize] = word.into_bytes().into();
        }
        for column in 0..TEXT_COLUMNS.len() {
            group
                .of_rows::<ByteArrayType>(|row| Some(words[row.words[column]? as usize].clone()))?;
        }
        group.of_rows::<Int32Type>(|row| row.line?.try_into().ok())?;
        group.writer.close().map(drop)
    }
}

/// Writes the columns of a row group, in the order of the schema.
struct Group<'a, 'b> {
    writer: SerializedRowGroupWriter<'a, Output<'b>>,
    rows: &'a [PendingRow],
    frames: &'a [u32],
    texts: &'a [Texts],
}

impl Group<'_, '_> {
    fn of_rows<T: DataType>(&mut self, value: impl Fn(&PendingRow) -> Option<T::T>) -> Result<()> {
        self.column::<T, _>(|row, _| std::iter::once(value(row)))
    }

    /// An empty map is one entry that is absent.
    fn of_labels(&mut self, by_recording: &[Vec<ByteArray>]) -> Result<()> {
        self.column::<ByteArrayType, _>(|row, _| {
            let texts = &by_recording[row.host as usize];
            (0..texts.len().max(1)).map(|index| texts.get(index).cloned())
        })
    }

    fn of_frames<T: DataType>(&mut self, value: impl Fn(&Texts) -> Option<T::T>) -> Result<()> {
        let Group { texts, frames, .. } = *self;
        self.column::<T, _>(|row, start| {
            frames[start..][..row.depth as usize]
                .iter()
                .map(|&id| value(&texts[id as usize]))
        })
    }

    /// `values_of` is also told where the row's stack starts.
    fn column<T: DataType, I: Iterator<Item = Option<T::T>>>(
        &mut self,
        values_of: impl Fn(&PendingRow, usize) -> I,
    ) -> Result<()> {
        let mut column = self
            .writer
            .next_column()?
            .expect("the schema has this column");
        let present = column.typed::<T>().get_descriptor().max_def_level();
        let mut values = Vec::new();
        let mut definitions = Vec::new();
        let mut repetitions = Vec::new();
        let mut start = 0;
        for rows in self.rows.chunks(BATCH_ROWS) {
            for row in rows {
                for (index, value) in values_of(row, start).enumerate() {
                    definitions.push(present - i16::from(value.is_none()));
                    repetitions.push(i16::from(index > 0));
                    values.extend(value);
                }
                start += row.depth as usize;
            }
            column
                .typed::<T>()
                .write_batch(&values, Some(&definitions), Some(&repetitions))?;
            values.clear();
            definitions.clear();
            repetitions.clear();
        }
        column.close()
    }
}

impl Sink for Table<'_> {
    fn row(&mut self, row: &Row, legend: &Legend) -> io::Result<()> {
        self.frames.extend_from_slice(row.stack);
        let words = text_columns(row, legend).map(|text| {
            let next = self.words.len() as u32;
            Some(*self.words.entry_ref(&*text?).or_insert(next))
        });
        let utc = legend.provenances[legend.hosts.len() - 1].utc(row.time);
        self.rows.push(PendingRow {
            utc: utc.map(|time| time.div_euclid(1000)),
            words,
            line: row.whereabouts.line.as_ref().map(|line| line.number),
            host: legend.hosts.len() as u32 - 1,
            event: row.event as u32,
            comm: row.comm,
            depth: row.stack.len() as u32,
            time: saturating_i64(row.time),
            period: saturating_i64(row.period),
            ids: [row.pid, row.tid, row.cpu],
        });
        if size_of_val(&self.rows[..]) + size_of_val(&self.frames[..]) >= GROUP_BYTES {
            self.write_group(legend).map_err(io_error)?;
            self.rows.clear();
            self.frames.clear();
        }
        Ok(())
    }

    fn wants_whereabouts(&self) -> bool {
        true
    }

    fn finish(&mut self, legend: &Legend) -> io::Result<()> {
        if !self.rows.is_empty() {
            self.write_group(legend).map_err(io_error)?;
        }
        self.writer.finish().map(drop).map_err(io_error)
    }
}
