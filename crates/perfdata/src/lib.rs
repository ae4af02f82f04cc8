//! Reads and writes perf.data.
//!
//! A [`Reader`] gives a [`Header`] and then [`Chunk`]s of whole records; a [`Writer`] takes the
//! same back. The recorder writes with it, and the engine reads. It knows nothing of symbols or of
//! this machine: byte order and word size come from the recording, which is not trusted.

pub mod attr;
mod body;
mod bpf;
mod chunk;
mod command_lines;
pub mod core_types;
mod event;
pub mod event_name;
pub mod features;
mod format;
pub mod memory;
pub mod memory_layout;
mod programs;
mod provenance;
mod read;
pub mod record;
pub mod sample;
pub mod series;
pub mod stat;
pub mod topology;
pub mod wall;
mod write;

pub use attr::{AttrFlags, BranchSampleType, EventAttr, ReadFormat, SampleType};
pub use base::bytes::{Cursor, Sink, Words};
pub use body::{Body, BuildIdEntry, Comm, FileIdentity, Ksymbol, Mmap, Switch, Task};
pub use bpf::BpfFunction;
pub use chunk::{Chunk, ChunkSource, ParkedChunk, Spool, Stored};
pub use command_lines::CommandLine;
pub use event::{Event, Events, SampleId};
pub use features::Features;
pub use provenance::Provenance;
pub use read::{Damage, Error, Form, Header, Opened, Problem, Reader, Remarks, is_recording};
pub use record::{CpuMode, Record, RecordKind, Records};
pub use sample::{Sample, SamplePlan};
pub use write::{Compression, TracePiece, Writer};
