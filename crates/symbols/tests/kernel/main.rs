//! Kernel names are right, or absent with a reason: the rules, on made-up kernels and a made-up machine.

mod cache;
mod code;
mod modules;
mod proper;

use std::path::PathBuf;
use std::sync::Arc;

use base::{Arch, BuildId, Endian, MachineId, RuntimeAddress};
use symbols::{
    Confidence, MapInfo, Need, Object, ObjectUsage, Options, Position, Recorded, Source, Symbolizer,
};
use testkit::FakeHost;
use testkit::kernel::{MadeUpKernel, MadeUpModule, RELEASE, build_id, notes};

/// Of the recorded boot, and of the one after it.
const SLIDE: u64 = 0x1e00_0000;
const REBOOTED: u64 = 0x0400_0000;
const BASE: u64 = 0xffff_ffff_c040_0000;

fn wheel() -> MadeUpModule {
    MadeUpModule {
        name: "wheel",
        id: build_id(3),
    }
}

fn map(path: &[u8], start: u64, len: u64, offset: u64, build_id: Option<BuildId>) -> MapInfo<'_> {
    let (machine, start) = (MachineId::HOST, RuntimeAddress(start));
    MapInfo {
        machine,
        pid: -1,
        start,
        len,
        offset,
        path,
        build_id,
        inode: None,
        executable: true,
        time: 0,
    }
}

/// A recording of a made-up kernel, and the machine that reads it.
struct Scene {
    host: Arc<FakeHost>,
    kernel: MadeUpKernel,
    options: Options,
    recorded: Recorded,
    recorded_id: Option<BuildId>,
}

impl Scene {
    fn new() -> Scene {
        let (host, kernel) = (Arc::new(FakeHost::empty()), MadeUpKernel::new(Arch::X86_64));
        let options = Options {
            buildid_dir: Some(host.root().join("cache")),
            ..Options::default()
        };
        let recorded = Recorded {
            arch: Some(Arch::X86_64),
            release: Some(RELEASE.into()),
            ..Recorded::default()
        };
        Scene {
            host,
            recorded_id: Some(kernel.id),
            kernel,
            options,
            recorded,
        }
    }

    /// The machine now runs `kernel`, and the module `wheel` at `base`.
    fn boot(&self, kernel: &MadeUpKernel, slide: u64, base: u64) {
        self.host.write(
            "/proc/kallsyms",
            kernel.kallsyms(slide) + &wheel().kallsyms(base),
        );
        self.host.write("/proc/modules", wheel().proc_modules(base));
        self.host.write("/proc/kcore", kernel.kcore(slide, &[base]));
        self.host.write("/proc/sys/kernel/osrelease", RELEASE);
        self.host
            .write("/sys/kernel/notes", notes(kernel.id, Endian::Little));
        self.host.write(
            "/sys/module/wheel/notes/.note.gnu.build-id",
            notes(wheel().id, Endian::Little),
        );
    }

    fn give_kallsyms(&mut self, text: impl AsRef<[u8]>) -> PathBuf {
        self.options
            .kallsyms
            .insert(self.host.write("/given/kallsyms", text))
            .clone()
    }

    fn symbolizer(&self) -> Symbolizer {
        Symbolizer::new(
            self.host.clone(),
            self.options.clone(),
            self.recorded.clone(),
        )
        .unwrap()
    }

    fn open(&self) -> Opened {
        let (symbolizer, text) = (self.symbolizer(), self.kernel.text + SLIDE);
        let kernel = map(
            b"[kernel.kallsyms]_text",
            text,
            self.kernel.size(),
            text,
            self.recorded_id,
        );
        Opened {
            object: symbolizer.kernel_map(&kernel).unwrap().object,
            symbolizer,
        }
    }

    fn open_module(&self, path: &str, id: Option<BuildId>) -> Opened {
        let Opened { symbolizer, .. } = self.open();
        let object = symbolizer
            .kernel_map(&map(path.as_bytes(), BASE, MadeUpModule::SIZE, 0, id))
            .unwrap()
            .object;
        Opened { symbolizer, object }
    }

    /// A recorded address a little way into a function.
    fn inside(&self, function: &str) -> u64 {
        self.kernel.address(function) + SLIDE + 5
    }
}

struct Opened {
    symbolizer: Symbolizer,
    object: Arc<Object>,
}

impl Opened {
    fn name(&self, address: u64) -> Option<String> {
        let function = self.object.function_at(Position(address), 0)?;
        Some(String::from_utf8(self.symbolizer.display_name(function.name).into_owned()).unwrap())
    }

    #[track_caller]
    fn names(&self, address: u64, name: &str, source: Source, confidence: Confidence) {
        let (found, trail) = (self.name(address), self.object.trail());
        let used = trail
            .accepted(Need::Names)
            .map(|used| (used.source, used.confidence().unwrap()));
        assert_eq!(
            (found.as_deref(), used),
            (Some(name), Some((source, confidence))),
            "{trail:#?}"
        );
    }

    fn said(&self, unnamed: u64) -> Vec<String> {
        let usage = ObjectUsage {
            object: Some(self.object.clone()),
            samples: 10,
            unnamed,
        };
        self.symbolizer
            .diagnostics(&[usage], false)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    /// The address has no name, and the one warning gives this reason.
    #[track_caller]
    fn refuses(&self, address: u64, reason: &str) {
        assert_eq!(self.name(address), None);
        let warnings: Vec<String> = self
            .said(4)
            .into_iter()
            .filter(|line| !line.contains("cannot be verified"))
            .collect();
        let [warning] = &warnings[..] else {
            panic!("{warnings:#?}")
        };
        assert!(
            warning.starts_with("4 samples (40.0%) have no name") && warning.contains(reason),
            "{warning}"
        );
    }
}
