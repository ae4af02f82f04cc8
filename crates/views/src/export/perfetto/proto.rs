//! The parts of Perfetto's `perfetto_trace.proto` that ferf writes.

use prost::Message;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

pub const SLICE_BEGIN: i32 = 1;
pub const SLICE_END: i32 = 2;
pub const INSTANT: i32 = 3;

pub const MODE_KERNEL: i32 = 1;
pub const MODE_USER: i32 = 2;

/// Encoded messages add up when they are joined, so a trace is written one packet at a time.
#[derive(Message)]
pub struct Trace {
    #[prost(message, optional, tag = "1")]
    pub packet: Option<Packet>,
}

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, tag = "59")]
    pub defaults: Option<Defaults>,
    #[prost(message, optional, tag = "60")]
    pub track: Option<Track>,
    #[prost(message, optional, tag = "66")]
    pub sample: Option<Sample>,
}

#[derive(Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
}

#[derive(Message)]
pub struct Process {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub struct Thread {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(int32, required, tag = "2")]
    pub tid: i32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(uint64, repeated, packed = "false", tag = "3")]
    pub categories: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    pub arguments: Vec<Argument>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "10")]
    pub name: u64,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub starting_flows: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    pub ending_flows: Vec<u64>,
}

#[derive(Message)]
pub struct Argument {
    #[prost(string, tag = "6")]
    pub text: String,
    #[prost(string, tag = "10")]
    pub name: String,
    /// In place of `text`.
    #[prost(uint64, tag = "17")]
    pub interned_text: u64,
}

#[derive(Message)]
pub struct Defaults {
    #[prost(message, optional, tag = "12")]
    pub samples: Option<SampleDefaults>,
}

#[derive(Message)]
pub struct SampleDefaults {
    #[prost(message, optional, tag = "1")]
    pub timebase: Option<Timebase>,
}

#[derive(Message)]
pub struct Timebase {
    #[prost(string, tag = "10")]
    pub name: String,
}

#[derive(Message)]
pub struct Sample {
    #[prost(uint32, required, tag = "1")]
    pub cpu: u32,
    #[prost(uint32, required, tag = "2")]
    pub pid: u32,
    #[prost(uint32, required, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub stack: u64,
    #[prost(int32, tag = "5")]
    pub mode: i32,
    /// Of the event on this CPU, since the start.
    #[prost(uint64, tag = "6")]
    pub count: u64,
}

/// What the packets of one sequence refer to by number, from 1.
#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Text>,
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<Text>,
    #[prost(message, repeated, tag = "5")]
    pub function_names: Vec<Text>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub stacks: Vec<Stack>,
    #[prost(message, repeated, tag = "17")]
    pub path_parts: Vec<Text>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "29")]
    pub argument_texts: Vec<Text>,
}

#[derive(Message)]
pub struct Text {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, required, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "3")]
    pub mapping: u64,
}

#[derive(Message)]
pub struct Stack {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// From the root.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frames: Vec<u64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, repeated, packed = "false", tag = "7")]
    pub path: Vec<u64>,
}
