//! Hardware trace as a source of ordinary samples, on which every view works.
//!
//! ```text
//! buffers -> stretches of one source -> pieces -> steps -> samples in chunks -> the backlog
//!            (stretches)                (decode,   (synthesize, in time order)
//!                                        parallel)
//! ```
//!
//! The recording is read first, so that the timeline knows every map when decoding starts.

mod buffers;
mod calls;
mod code;
mod decode;
mod decoders;
mod events;
mod format;
mod listing;
mod losses;
mod operations;
mod options;
mod output;
mod plan;
mod pokes;
mod reader;
mod side_band;
mod stretches;
mod synthesize;

pub(crate) use decoders::Decoders;
pub use events::{BranchFlags, TraceDetails, TraceEvent};
pub use format::{Format, PtInfo, TraceClock, TraceInfo, TraceUnit};
pub use listing::list_packets;
pub(crate) use losses::Losses;
pub use losses::{GAP_REASONS, GapReason};
pub use options::{Itrace, ItraceError, Period, Synthesis};
pub(crate) use output::Synthesized;
pub use plan::Plan;
pub(crate) use reader::TraceReader;
