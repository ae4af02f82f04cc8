//! The pass that writes: every record that perf can read goes to the output, changed as the plan
//! says.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};

use base::text::counted;
use base::{BuildId, Diagnostic, MachineId};
use bstr::BString;
use perfdata::{
    Body, BuildIdEntry, ChunkSource, Compression, CpuMode, Features, FileIdentity, Header, Mmap,
    Reader, Record, RecordKind, Remarks, Sample, SampleId, SamplePlan, SampleType, Sink, Writer,
    features,
};

use super::{Listed, Plan, describe, file_key};
use crate::Error;

pub(super) const READ_AND_RUN: u32 = 5;
pub(super) const PRIVATE: u32 = 2;

pub enum Destination {
    /// An empty regular file.
    File(File),
    Pipe(Box<dyn Write + Send>),
}

struct Copier<'a> {
    header: &'a Header,
    plan: &'a Plan,
    layouts: Vec<SamplePlan>,
    writer: Writer,
    is_pipe: bool,
    has_rounds: bool,
    build_ids: BTreeMap<(MachineId, BString), (CpuMode, BuildId)>,
    jit_maps_written: usize,
    unknown_records: u64,
    remarks: Remarks,
}

/// Returns the damage that was left out, and what else the output lacks.
pub fn copy(
    mut reader: Reader,
    plan: &Plan,
    destination: Destination,
) -> Result<(Remarks, Vec<Diagnostic>), Error> {
    let header = reader.header().clone();
    let mut build_ids = BTreeMap::new();
    for entry in header.features.build_ids() {
        if let Some(id) = entry.id {
            build_ids.insert((entry.machine, entry.path.into()), (entry.mode, id));
        }
    }
    for Listed {
        mode,
        machine,
        path,
        id,
    } in plan.listed.iter().cloned()
    {
        build_ids.insert((machine, path), (mode, id));
    }

    let events = header.events.to_vec();
    let is_pipe = matches!(destination, Destination::Pipe(_));
    let writer = match destination {
        Destination::File(file) => Writer::to_file(file, header.endian, events, Compression::None),
        Destination::Pipe(pipe) => Writer::to_pipe(
            pipe,
            events,
            &with_build_ids(&header, &build_ids),
            Compression::None,
        ),
    };
    let mut copier = Copier {
        header: &header,
        plan,
        layouts: header
            .events
            .iter()
            .map(|event| SamplePlan::new(&event.attr, SampleType::all()))
            .collect(),
        writer: writer.map_err(Error::Output)?,
        is_pipe,
        has_rounds: reader.has_rounds(),
        build_ids,
        jit_maps_written: 0,
        unknown_records: 0,
        remarks: Remarks::default(),
    };
    while let Some(chunk) = reader.next_chunk()? {
        for (offset, record) in chunk.records() {
            let offset = chunk.offset + offset as u64;
            copier.take(&record, offset).map_err(Error::Output)?;
        }
        if reader.is_live() {
            copier.writer.flush().map_err(Error::Output)?;
        }
    }
    copier.finish().map_err(Error::Output)?;

    let mut remarks = reader.remarks();
    let losses = copier.losses(remarks.hardware_trace_bytes);
    remarks.merge(copier.remarks);
    remarks.damage.sort();
    Ok((remarks, losses))
}

fn with_build_ids(
    header: &Header,
    build_ids: &BTreeMap<(MachineId, BString), (CpuMode, BuildId)>,
) -> Features {
    let mut features = header.features.clone();
    // It is an index of the hardware trace, by offset.
    features.remove(features::AUXTRACE);
    features.remove(features::BUILD_ID);
    if !build_ids.is_empty() {
        let entries = build_ids.iter();
        features.set_build_ids(
            entries.map(|(&(machine, ref path), &(mode, id))| BuildIdEntry {
                mode,
                machine,
                id: Some(id),
                path,
            }),
        );
    }
    features
}

impl Copier<'_> {
    fn losses(&self, trace_bytes: u64) -> Vec<Diagnostic> {
        let mut lost = Vec::new();
        if self.unknown_records > 0 {
            let records = counted(self.unknown_records, "record");
            lost.push(format!("{records} of unknown type"));
        }
        if trace_bytes > 0 {
            let bytes = counted(trace_bytes, "byte");
            lost.push(format!("{bytes} of hardware trace"));
        }
        let sections = &self.header.features;
        if self.is_pipe && sections.get(features::FERF).is_some() {
            lost.push("the names that the recording carries, since a pipe cannot".into());
        }
        if self.is_pipe && sections.get(features::FERF_COMMAND_LINES).is_some() {
            lost.push("the processes' command lines, since a pipe cannot carry them".into());
        }
        lost.iter()
            .map(|what| Diagnostic::warning(format!("the output lacks {what}")))
            .collect()
    }

    fn take(&mut self, record: &Record, offset: u64) -> io::Result<()> {
        let events = &self.header.events;
        if record.kind == RecordKind::SAMPLE {
            let mut sample = Sample::default();
            let layout = events.index_of(record).map(|event| &self.layouts[event]);
            let decoded = layout.and_then(|layout| layout.decode_into(record, &mut sample));
            if decoded.is_none() {
                self.remarks
                    .add_damage(offset, "a sample fits none of the recording's events");
                return Ok(());
            }
            self.write_jit_maps(sample.time)?;
            return self.writer.write(record.bytes);
        }
        if record.kind.is_from_kernel() && self.jit_maps_written < self.plan.jit_maps.len() {
            self.write_jit_maps(events.sample_id(record).time)?;
        }
        match (record.kind, Body::parse(record)) {
            // The writer makes its own header.
            (
                RecordKind::ATTR
                | RecordKind::EVENT_TYPE
                | RecordKind::FEATURE
                | RecordKind::AUXTRACE_INFO,
                _,
            ) => {}
            (RecordKind::FINISHED_ROUND, _) if !self.has_rounds => {}
            (kind, _) if kind.name().is_none() => self.unknown_records += 1,
            (_, None) => self
                .remarks
                .add_damage(offset, "a record is too short for its fields"),
            (_, Some(Body::BuildId(entry))) if !self.is_pipe => {
                if let Some(id) = entry.id {
                    self.build_ids
                        .entry((entry.machine, entry.path.into()))
                        .or_insert((entry.mode, id));
                }
            }
            (_, Some(Body::Mmap(map))) => return self.take_map(record, map),
            _ => return self.writer.write(record.bytes),
        }
        Ok(())
    }

    fn take_map(&mut self, record: &Record, mut map: Mmap) -> io::Result<()> {
        // A later anonymous map would cover the files of the functions in it.
        let is_generated =
            map.executable && symbols::is_jit_memory(map.path) || symbols::is_jitdump(map.path);
        if is_generated && self.plan.jit_processes.contains(&map.pid) {
            return Ok(());
        }
        if self.plan.rewritten.is_empty() {
            return self.writer.write(record.bytes);
        }
        match self.plan.rewritten.get(&file_key(&describe(&map, 0))) {
            Some(Some(id)) => {
                // The old form of the record, without an identity, has no protection either.
                if map.identity.is_none() && map.executable {
                    map.protection = READ_AND_RUN;
                    map.flags = PRIVATE;
                }
                map.identity = Some(FileIdentity::BuildId(Some(*id)));
                let events = &self.header.events;
                let event = events.index_of(record).unwrap_or(0);
                self.write_map(map, event, &events.sample_id(record))
            }
            Some(None) if map.executable => Ok(()),
            _ => self.writer.write(record.bytes),
        }
    }

    /// Each goes before the first record that is not older, so the recording's rounds still hold.
    fn write_jit_maps(&mut self, until: u64) -> io::Result<()> {
        let plan = self.plan;
        while let Some(map) = plan.jit_maps.get(self.jit_maps_written)
            && map.time <= until
        {
            let id = self.header.events[0].ids.first().copied().unwrap_or(0);
            let id = SampleId {
                pid: map.pid,
                tid: map.pid,
                time: map.time,
                id,
                stream_id: id,
                cpu: 0,
            };
            self.write_map(map.record(), 0, &id)?;
            self.jit_maps_written += 1;
        }
        Ok(())
    }

    fn write_map(&mut self, map: Mmap, event: usize, id: &SampleId) -> io::Result<()> {
        let mut bytes = Vec::new();
        Body::Mmap(map).encode(
            &mut Sink::new(&mut bytes, self.header.endian),
            &self.header.events[event].attr,
            id,
        );
        self.writer.write(&bytes)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.write_jit_maps(u64::MAX)?;
        // perf takes a file without records for one that was never finished.
        if self.writer.data_size() == 0 {
            self.writer.finish_round()?;
        }
        self.writer
            .finish(&with_build_ids(self.header, &self.build_ids))
    }
}
