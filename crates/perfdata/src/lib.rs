//! Reads and writes perf.data.

pub mod attr;

pub use attr::{AttrFlags, BranchSampleType, EventAttr, ReadFormat, SampleType};
