//! The map record of a kernel or a module.

use base::{BuildId, MachineId};
use perfdata::{Body, CpuMode, FileIdentity, Mmap, SampleId};

use super::{READ_AND_EXECUTE, Stream};

pub(super) struct KernelMap<'a> {
    pub machine: MachineId,
    pub path: &'a str,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub build_id: Option<BuildId>,
}

impl KernelMap<'_> {
    pub fn describe(&self, stream: &mut Stream, time: u64) {
        let map = Mmap {
            mode: mode_of(self.machine),
            pid: self.machine.0,
            tid: 0,
            start: self.start,
            len: self.end.saturating_sub(self.start),
            offset: self.offset,
            identity: self.build_id.map(|id| FileIdentity::BuildId(Some(id))),
            executable: true,
            protection: READ_AND_EXECUTE,
            flags: 0,
            path: self.path.as_bytes(),
        };
        stream.push_with(
            &Body::Mmap(map),
            SampleId {
                time,
                ..SampleId::default()
            },
        );
    }
}

fn mode_of(machine: MachineId) -> CpuMode {
    if machine == MachineId::HOST {
        CpuMode::Kernel
    } else {
        CpuMode::GuestKernel
    }
}
