//! Simulated machines, made from the descriptions in `crates/testkit/machines`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use base::Endian;
use perfdata::EventAttr;

const DESCRIPTIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/machines");

/// A folder for `FERF_MACHINE`. Its user is root until [`Machine::become_user`].
pub struct Machine {
    folder: tempfile::TempDir,
}

/// One `perf_event_open`.
#[derive(Clone, Debug)]
pub struct Call {
    pub attr: EventAttr,
    pub cpu: Option<u32>,
    /// Whether it named a group's leader.
    pub leader: bool,
    /// 0 if the event was accepted.
    pub errno: i32,
    /// The hardware that took it.
    pub pmu: Option<String>,
}

impl Machine {
    /// The names of all the machines, sorted.
    pub fn names() -> Vec<String> {
        let mut names = Vec::new();
        for entry in fs::read_dir(DESCRIPTIONS).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            names.extend(name.strip_suffix(".txt").map(str::to_owned));
        }
        names.sort();
        names
    }

    pub fn named(name: &str) -> Machine {
        let machine = Machine {
            folder: tempfile::tempdir().unwrap(),
        };
        machine.apply(&format!("{name}.txt"), &mut String::new());
        machine.set("calls", "");
        machine
    }

    /// `section` is the folder that the lines are about, and lasts beyond an included part.
    fn apply(&self, file: &str, section: &mut String) {
        let text = fs::read_to_string(Path::new(DESCRIPTIONS).join(file))
            .unwrap_or_else(|error| panic!("{DESCRIPTIONS}/{file}: {error}"));
        for line in text.lines() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Some(part) = line.strip_prefix("include ") {
                self.apply(&format!("parts/{part}.txt"), section);
            } else if let Some(name) = line.strip_prefix("[pmu ") {
                *section = self.add_pmu(name.trim_end_matches(']'));
            } else if let Some(folder) = line.strip_prefix('[') {
                *section = folder.trim_end_matches(']').to_owned();
            } else {
                let (name, value) = line
                    .split_once(" =")
                    .unwrap_or_else(|| panic!("{file}: {line}"));
                let value = value.trim().replace("\\n", "\n").replace("\\t", "\t");
                self.set(&format!("{section}/{name}"), &value);
            }
        }
    }

    /// Returns its folder.
    fn add_pmu(&self, name: &str) -> String {
        let devices = self.root().join("sys/bus/event_source/devices");
        fs::create_dir_all(&devices).unwrap();
        if !devices.join(name).is_symlink() {
            let target = format!("../../../devices/{name}");
            std::os::unix::fs::symlink(target, devices.join(name)).unwrap();
        }
        format!("sys/devices/{name}")
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// Gives a file such as `proc/sys/kernel/nmi_watchdog` one line, or none.
    pub fn set(&self, name: &str, value: &str) {
        let end = if value.is_empty() { "" } else { "\n" };
        self.write(name, format!("{value}{end}"));
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn become_user(&self) {
        self.set("capabilities", "");
    }

    /// `event` is a generic name, `rCONFIG` or `rCONFIG-CONFIG1`, in hexadecimal.
    pub fn set_count(&self, pmu: &str, event: &str, count: u64) {
        let name = format!("sys/devices/{pmu}/simulated/counts/{event}");
        self.set(&name, &count.to_string());
    }

    /// The trace that a PMU writes on a CPU. Each burst gets one AUX record. Returns a file that
    /// appears once the last has been played.
    pub fn set_trace<'a>(
        &self,
        pmu: &str,
        cpu: u32,
        bursts: impl IntoIterator<Item = &'a [u8]>,
    ) -> PathBuf {
        let folder = format!("sys/devices/{pmu}/simulated/trace/{cpu}");
        let done = self.root().join(&folder).with_extension("done");
        _ = fs::remove_dir_all(self.root().join(&folder));
        _ = fs::remove_file(&done);
        for (index, burst) in bursts.into_iter().enumerate() {
            self.write(&format!("{folder}/{index:06}"), burst);
        }
        done
    }

    /// The variables that put ferf on this machine. With them perf sees its sysfs and its CPU's
    /// identity, but the real kernel.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let id = fs::read_to_string(self.root().join("cpuid")).unwrap();
        vec![
            ("FERF_MACHINE", self.root().into()),
            ("SYSFS_PATH", self.root().join("sys").into()),
            ("PERF_CPUID", id.trim().into()),
        ]
    }

    /// Those since the last time that this was asked.
    pub fn calls(&self) -> Vec<Call> {
        let log = fs::read_to_string(self.root().join("calls")).unwrap();
        self.set("calls", "");
        log.lines().map(parse_call).collect()
    }
}

fn parse_call(line: &str) -> Call {
    let [attr, cpu, leader, errno, pmu] = line.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{line}");
    };
    let bytes: Vec<u8> = (0..attr.len())
        .step_by(2)
        .map(|start| u8::from_str_radix(&attr[start..start + 2], 16).unwrap())
        .collect();
    Call {
        attr: EventAttr::parse(&bytes, Endian::NATIVE),
        cpu: cpu.parse().ok(),
        leader: leader == "1",
        errno: errno.parse().unwrap(),
        pmu: (pmu != "-").then(|| pmu.to_owned()),
    }
}
