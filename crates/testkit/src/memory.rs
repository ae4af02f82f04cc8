//! Made-up loads and stores, as Intel's PEBS and Arm's SPE report them.

use std::path::Path;

use base::Endian;
use objfile::elf::{Elf, PT_LOAD};
use perfdata::{Body, CpuMode, FileIdentity, Mmap, Sample, SampleType, features};

use crate::Recording;
use crate::recording::event;

/// Values of `perf_mem_data_src` that Linux makes of a Skylake server's reports.
pub mod source {
    const TLB_HIT: u64 = 0x1a << 26;
    const LOAD_HIT: u64 = 2 | 2 << 5 | TLB_HIT;
    const NO_SNOOP: u64 = 2 << 19;
    const CLEAN: u64 = 4 << 19;
    const MODIFIED: u64 = 16 << 19;
    const REMOTE: u64 = 1 << 37;
    const IN_L3: u64 = 0x40 << 5 | 3 << 33;

    pub const L1: u64 = LOAD_HIT | 8 << 5 | 1 << 33 | NO_SNOOP;
    pub const FILL_BUFFER: u64 = LOAD_HIT | 0x10 << 5 | 12 << 33 | NO_SNOOP;
    pub const L2: u64 = LOAD_HIT | 0x20 << 5 | 2 << 33 | NO_SNOOP;
    pub const L3: u64 = LOAD_HIT | IN_L3 | NO_SNOOP;
    pub const LOCAL_HITM: u64 = LOAD_HIT | IN_L3 | MODIFIED;
    pub const REMOTE_HITM: u64 = LOAD_HIT | 3 << 33 | REMOTE | MODIFIED;
    pub const LOCAL_RAM: u64 = LOAD_HIT | 0x80 << 5 | 13 << 33 | CLEAN;
    pub const REMOTE_RAM: u64 = LOAD_HIT | 0x100 << 5 | 13 << 33 | REMOTE | 8 << 19;
    pub const STORE_HIT: u64 = 4 | 0xa << 5 | 1 << 33 | 1 << 19 | TLB_HIT;
    pub const STORE_MISS: u64 = 4 | 0xc << 5 | 1 << 33 | 1 << 19 | TLB_HIT;
    /// To be added to one of those.
    pub const LOCKED: u64 = 2 << 24;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    pub ip: u64,
    pub address: u64,
    pub source: u64,
    pub cycles: u64,
}

/// A binary, and where it is loaded.
pub struct Image {
    elf: Elf,
    path: String,
    base: u64,
}

impl Image {
    /// `base` is 0 for an executable with fixed addresses.
    pub fn at(path: &Path, base: u64) -> Image {
        Image {
            elf: Elf::parse(std::fs::read(path).unwrap().into()).unwrap(),
            path: path.display().to_string(),
            base,
        }
    }

    /// Of the symbol that has this name, or this name and a suffix after a dot.
    pub fn address(&self, name: &str) -> u64 {
        let table = self.elf.symtab().unwrap().unwrap();
        let is_meant = |own: &[u8]| own.split(|&byte| byte == b'.').next() == Some(name.as_bytes());
        let symbol = table
            .iter()
            .find(|it| it.is_code_or_data() && is_meant(table.name(it)));
        self.base
            + self
                .elf
                .symbol_address(&symbol.unwrap_or_else(|| panic!("no {name}")))
    }
}

impl Recording {
    /// Of loads and stores on two nodes, with CPUs 0 and 1 and the first gigabyte on the first. A
    /// physical address is the low 31 bits of the virtual one.
    pub fn of_memory(more: SampleType) -> Recording {
        let fields = SampleType::ADDR
            | SampleType::CPU
            | SampleType::DATA_SRC
            | SampleType::WEIGHT_STRUCT
            | SampleType::PHYS_ADDR
            | more;
        let events = vec![event("loads", 1, fields), event("stores", 2, fields)];
        let mut recording = Recording::new(Endian::Little, events);
        let all = &mut recording.features;
        all.set_cpu_counts(4, 4);
        all.build(features::NUMA_TOPOLOGY, |sink| {
            sink.u32(2);
            sink.u32(0).words([1 << 20, 0]).string(b"0-1");
            sink.u32(1).words([1 << 20, 0]).string(b"2-3");
        });
        all.build(features::MEM_TOPOLOGY, |sink| {
            sink.words([1, 1 << 30, 2])
                .words([0, 2, 2, 1])
                .words([1, 2, 2, 2]);
        });
        recording
    }

    /// Maps each segment, and the rest of `.bss` as anonymous memory, as Linux does.
    pub fn load(&mut self, pid: i32, image: &Image) -> &mut Self {
        const PAGE: u64 = 4096;
        for segment in image.elf.segments.iter().filter(|it| it.kind == PT_LOAD) {
            let address = image.base + segment.address;
            let start = address - address % PAGE;
            let file_end = (address + segment.file_size).next_multiple_of(PAGE);
            let end = (address + segment.memory_size).next_multiple_of(PAGE);
            let offset = segment.offset - address % PAGE;
            if segment.is_code() {
                self.mmap(pid, start, file_end - start, offset, &image.path);
            } else {
                self.data_map(pid, start, file_end - start, offset, &image.path);
            }
            if end > file_end {
                self.data_map(pid, file_end, end - file_end, file_end, "//anon");
            }
        }
        self
    }

    /// Memory that is not executable.
    pub fn data_map(
        &mut self,
        pid: i32,
        start: u64,
        len: u64,
        offset: u64,
        path: &str,
    ) -> &mut Self {
        let map = Mmap {
            mode: CpuMode::User,
            pid,
            tid: pid,
            start,
            len,
            offset,
            identity: Some(FileIdentity::Inode {
                major: 0,
                minor: 0,
                inode: 0,
                generation: 0,
            }),
            executable: false,
            protection: 3,
            flags: 2,
            path: path.as_bytes(),
        };
        self.body(pid, pid, &Body::Mmap(map))
    }

    /// For [`Recording::of_memory`].
    pub fn access(&mut self, times: usize, access: Access) -> &mut Self {
        let is_store = access.source & 4 != 0;
        for _ in 0..times {
            self.sample_of(is_store.into(), access.sample());
        }
        self
    }
}

impl Access {
    pub fn sample(&self) -> Sample<'static> {
        Sample {
            mode: CpuMode::User,
            ip: self.ip,
            pid: self.pid,
            tid: self.tid,
            cpu: self.cpu,
            addr: self.address,
            physical_addr: self.address & 0x7fff_ffff,
            period: 1000,
            weight: self.cycles,
            data_source: self.source,
            ..Sample::default()
        }
    }
}

/// Where a Neoverse core says that an access was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    FromL1 = 0,
    FromPeerCore = 9,
    FromOtherSocket = 13,
    /// A store, which has no source.
    Stored = -1,
}

/// The record of SPE for an access in user space. Its `source` is not used.
pub fn spe_record(access: &Access, served: Served, time: u64) -> Vec<u8> {
    const NOT_SECURE: u64 = 1 << 63;
    const RETIRED_WITH_L1_AND_TLB: u8 = 0b1_0110;
    let mut bytes = vec![0xb0];
    bytes.extend((access.ip | NOT_SECURE).to_le_bytes());
    bytes.push(0x64);
    bytes.extend(access.tid.to_le_bytes());
    bytes.extend([0x49, u8::from(served == Served::Stored)]);
    bytes.extend([0x52, RETIRED_WITH_L1_AND_TLB, 0, 0x98]);
    bytes.extend((access.cycles as u16).to_le_bytes());
    bytes.push(0xb2);
    bytes.extend(access.address.to_le_bytes());
    if served != Served::Stored {
        bytes.extend([0x43, served as u8]);
    }
    bytes.push(0x71);
    bytes.extend(time.to_le_bytes());
    bytes
}
