//! Records for what exists before the first sample, which the kernel never reports.

use base::Diagnostic;
use perfdata::AttrFlags;
use symbols::kernel::Running;

use super::Sampler;
use crate::synthesize::{self, Stream};

impl Sampler {
    /// Records for the watched threads that exist already, and their maps.
    pub fn describe_tasks(&mut self, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        let processes = self
            .processes
            .clone()
            .unwrap_or_else(sys::procfs::processes);
        self.describe_processes(&processes, notes)
    }

    /// What a file has to start with for its hardware trace to be decoded.
    pub(crate) fn describe_trace(&self) -> Vec<u8> {
        match &self.tracer {
            Some(tracer) => tracer.describe(&self.opened),
            None => Vec::new(),
        }
    }

    /// Records for hardware trace, the kernel, its modules and BPF programs, guests and cgroups.
    pub fn describe_kernel(&mut self, kernel: &Running, notes: &mut Vec<Diagnostic>) -> Vec<u8> {
        let tracking = self.tracking();
        let mut stream = Stream::new(&self.events[0].attr, tracking);
        stream.records = self.describe_trace();
        if let Some(modules) = &mut self.modules {
            if synthesize::kernel(&mut stream, kernel, notes) {
                modules.describe(&mut stream);
            }
            if tracking.contains(AttrFlags::BPF_EVENT) {
                synthesize::bpf_programs(&mut stream);
            }
        }
        for guest in &self.sampling.guests {
            guest.describe(&mut stream);
        }
        if tracking.contains(AttrFlags::CGROUP) {
            synthesize::cgroups(&mut stream);
        }
        stream.records
    }

    pub fn describe_processes(
        &mut self,
        processes: &[i32],
        notes: &mut Vec<Diagnostic>,
    ) -> Vec<u8> {
        let mut stream = Stream::new(&self.events[0].attr, self.tracking());
        if self.sampling.existing_tasks {
            synthesize::processes(&mut stream, processes, self.sampling.existing_maps, notes);
        }
        if let Some(unwinding) = &mut self.unwinding {
            unwinding.unwinder.describe(&stream.records);
        }
        stream.records
    }
}
