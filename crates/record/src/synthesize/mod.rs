//! Records for what the kernel does not report: all that existed before the events were opened,
//! and modules at any time.

mod bpf;
mod kernel;
mod kernel_map;
mod modules;
mod tasks;

use base::Endian;
use perfdata::{AttrFlags, Body, EventAttr, SampleId, Sink};

pub(crate) use bpf::{PROGRAM_LOADED, bpf_programs};
pub use kernel::GuestKernel;
pub(crate) use kernel::kernel;
pub(crate) use modules::Modules;
pub(crate) use tasks::{BuildIds, cgroups, map, map_record, namespaces, processes};

/// The protection of a map of code.
pub(crate) const READ_AND_EXECUTE: u32 = 5;

/// Collects records in the layout of the recording's first event.
pub(crate) struct Stream<'a> {
    attr: &'a EventAttr,
    /// What the kernel has been asked to report, which these records follow.
    tracking: AttrFlags,
    pub records: Vec<u8>,
}

impl<'a> Stream<'a> {
    pub fn new(attr: &'a EventAttr, tracking: AttrFlags) -> Stream<'a> {
        Stream {
            attr,
            tracking,
            records: Vec::new(),
        }
    }

    /// With time 0, which is before everything.
    pub fn push(&mut self, body: &Body) {
        self.push_with(body, SampleId::default());
    }

    pub fn push_with(&mut self, body: &Body, id: SampleId) {
        body.encode(
            &mut Sink::new(&mut self.records, Endian::NATIVE),
            self.attr,
            &id,
        );
    }
}
