//! What procfs says about tasks, modules and the kernel's settings. A task that has gone gives
//! `None` or nothing.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bstr::{BString, ByteSlice};

use crate::seam;
use crate::sysfs::{names_in, value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskStatus {
    pub name: BString,
    pub pid: i32,
    pub parent: i32,
    /// The effective user.
    pub uid: u32,
    /// The pid that the process itself sees, which differs inside a pid namespace.
    pub inner_pid: i32,
}

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
    pub path: BString,
}

/// One line of `/proc/modules`. The address is zero for a reader who may not see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

/// A setting under `/proc/sys/kernel`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    value(&seam::path(format!("proc/sys/kernel/{name}")))
}

pub fn processes() -> Vec<i32> {
    numbers_in("/proc")
}

pub fn threads(pid: i32) -> Vec<i32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

fn numbers_in(folder: &str) -> Vec<i32> {
    let mut numbers: Vec<i32> = names_in(Path::new(folder))
        .iter()
        .filter_map(|name| name.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers
}

/// What each descriptor of a process stands for: a path, or such as `socket:[123]`.
pub fn open_files(pid: i32) -> std::collections::BTreeMap<u32, Vec<u8>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd"));
    let files = entries.into_iter().flatten().flatten().filter_map(|entry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        let target = std::fs::read_link(entry.path()).ok()?;
        Some((number, target.into_os_string().into_encoded_bytes()))
    });
    files.collect()
}

pub fn status(tid: i32) -> Option<TaskStatus> {
    let mut status = parse_status(&fs::read(format!("/proc/{tid}/status")).ok()?)?;
    // `status` escapes some characters of a name.
    if status.name.contains(&b'\\') {
        status.name = thread_name(tid)?;
    }
    Some(status)
}

pub fn thread_name(tid: i32) -> Option<BString> {
    let line = fs::read(format!("/proc/{tid}/comm")).ok()?;
    Some(line.strip_suffix(b"\n").unwrap_or(&line).into())
}

/// The thread that traces `tid`, if one does.
pub fn tracer(tid: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    numbers(&status, "TracerPid").find(|&tracer| tracer != 0)
}

/// The id that was last given to a process or thread.
pub fn newest_pid() -> Option<i32> {
    let text = fs::read_to_string("/proc/loadavg").ok()?;
    text.split_whitespace().last()?.parse().ok()
}

/// At most `limit` bytes of a process's arguments, each followed by a NUL. Empty for a kernel
/// thread, for a zombie, and in the middle of an `exec`.
pub fn command_line(pid: i32, limit: u64) -> Option<Vec<u8>> {
    let file = fs::File::open(format!("/proc/{pid}/cmdline")).ok()?;
    let mut arguments = Vec::new();
    io::Read::read_to_end(&mut io::Read::take(file, limit), &mut arguments).ok()?;
    Some(arguments)
}

/// The CPU time of all of a process's threads so far, in clock ticks.
pub fn cpu_ticks(pid: i32) -> Option<u64> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields may hold anything, also brackets.
    let (_, from_state) = line.rsplit_once_str(")")?;
    let mut times = from_state.to_str().ok()?.split_whitespace().skip(11);
    let user: u64 = times.next()?.parse().ok()?;
    let system: u64 = times.next()?.parse().ok()?;
    Some(user + system)
}

/// How long ago a process was forked, to a clock tick.
pub fn age(pid: i32) -> Option<Duration> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let (_, from_state) = line.rsplit_once_str(")")?;
    let ticks: u64 = from_state
        .to_str()
        .ok()?
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()?;
    let per_second = rustix::param::clock_ticks_per_second();
    let since_boot = Duration::from_secs(ticks) / u32::try_from(per_second).ok()?;
    let now = crate::process::read_clock(libc::CLOCK_BOOTTIME).ok()?.now;
    now.checked_sub(since_boot)
}

/// False for a zombie too.
pub fn is_running(tid: i32) -> bool {
    let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    field(&status, "State").is_some_and(|state| !matches!(state.first(), Some(b'Z' | b'X')))
}

/// The value of the first line of the form `key: value`.
fn field<'a>(text: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let value = text.lines().find_map(|line| {
        line.strip_prefix(key.as_bytes())?
            .trim_ascii_start()
            .strip_prefix(b":")
    })?;
    Some(value.strip_prefix(b"\t").unwrap_or(value.trim_ascii()))
}

/// The numbers on the line of `key`.
fn numbers<T: FromStr>(text: &[u8], key: &str) -> impl Iterator<Item = T> {
    let words = field(text, key)
        .unwrap_or_default()
        .fields_with(char::is_whitespace);
    words.filter_map(|word| word.to_str().ok()?.parse().ok())
}

fn parse_status(text: &[u8]) -> Option<TaskStatus> {
    let pid = numbers(text, "Tgid").next()?;
    Some(TaskStatus {
        name: field(text, "Name")?.into(),
        pid,
        parent: numbers(text, "PPid").next()?,
        uid: numbers(text, "Uid").nth(1)?,
        inner_pid: numbers(text, "NStgid").last().unwrap_or(pid),
    })
}

pub fn mappings(pid: i32) -> io::Result<Vec<Mapping>> {
    let mut text = fs::read(format!("/proc/{pid}/maps"))?;
    // A main thread that has ended shows no maps, though the other threads go on.
    if text.is_empty() {
        let others = threads(pid).into_iter().filter(|&tid| tid != pid);
        text = others
            .filter_map(|tid| fs::read(format!("/proc/{tid}/maps")).ok())
            .next()
            .unwrap_or_default();
    }
    Ok(text.lines().filter_map(parse_mapping).collect())
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = fields.next()?.split_once_str("-")?;
    let access = fields.next()?;
    let offset = fields.next()?;
    let (major, minor) = fields.next()?.split_once_str(":")?;
    let inode = fields.next()?.to_str().ok()?;
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        readable: access.contains(&b'r'),
        writable: access.contains(&b'w'),
        executable: access.contains(&b'x'),
        shared: access.contains(&b's'),
        offset: hex(offset)?,
        major: hex(major)? as u32,
        minor: hex(minor)? as u32,
        inode: inode.parse().ok()?,
        path: fields.next().unwrap_or_default().trim_ascii_start().into(),
    })
}

fn hex(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(digits.to_str().ok()?, 16).ok()
}

/// None on a kernel without module support.
pub fn modules() -> Option<Vec<Module>> {
    Some(parse_modules(&fs::read("/proc/modules").ok()?))
}

pub fn parse_modules(text: &[u8]) -> Vec<Module> {
    text.lines().filter_map(parse_module).collect()
}

fn parse_module(line: &[u8]) -> Option<Module> {
    let words: Vec<&str> = line.to_str().ok()?.split_whitespace().collect();
    let [name, size, _, _, _, address, ..] = words[..] else {
        return None;
    };
    Some(Module {
        name: name.to_owned(),
        address: hex(address.strip_prefix("0x")?.as_bytes())?,
        size: size.parse().ok()?,
    })
}

/// The address and the name on each line of a `/proc/kallsyms`.
pub fn parse_kallsyms(text: &[u8]) -> impl Iterator<Item = (u64, &str)> {
    text.lines().filter_map(|line| {
        let mut words = line.to_str().ok()?.split_ascii_whitespace();
        Some((u64::from_str_radix(words.next()?, 16).ok()?, words.nth(1)?))
    })
}

/// The first CPU's part of `/proc/cpuinfo`.
pub struct CpuInfo(Vec<u8>);

impl CpuInfo {
    /// Only the start is read, since the kernel asks every CPU that it lists for its frequency.
    pub fn read() -> CpuInfo {
        let mut text = vec![0; 2048];
        let len = fs::File::open(seam::path("proc/cpuinfo"))
            .and_then(|mut file| io::Read::read(&mut file, &mut text));
        text.truncate(len.unwrap_or(0));
        CpuInfo(text)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        field(&self.0, key)?.to_str().ok()
    }
}

/// Where the cgroup hierarchy that events can be tied to is mounted.
pub fn cgroup_mount() -> Option<PathBuf> {
    parse_cgroup_mount(&fs::read_to_string("/proc/mounts").ok()?)
}

/// A thread's cgroup, relative to [`cgroup_mount`].
pub fn cgroup_of(tid: i32) -> Option<PathBuf> {
    let text = fs::read_to_string(format!("/proc/{tid}/cgroup")).ok()?;
    let mut version_2 = None;
    for line in text.lines() {
        let (_, rest) = line.split_once(':')?;
        let (controllers, path) = rest.split_once(":/")?;
        if controllers.split(',').any(|name| name == "perf_event") {
            return Some(path.into());
        }
        if controllers.is_empty() {
            version_2 = Some(path.into());
        }
    }
    version_2
}

/// A version 1 hierarchy that has the controller takes it away from version 2.
fn parse_cgroup_mount(mounts: &str) -> Option<PathBuf> {
    let mounts = parse_mounts(mounts);
    let version_1 = mounts.iter().find(|mount| {
        mount.kind == "cgroup"
            && mount
                .options
                .split(',')
                .any(|option| option == "perf_event")
    });
    let version_2 = mounts.iter().find(|mount| mount.kind == "cgroup2");
    Some(version_1.or(version_2)?.place.clone())
}

/// One line of `/proc/mounts`.
pub(crate) struct Mount<'a> {
    pub place: PathBuf,
    pub kind: &'a str,
    options: &'a str,
}

pub(crate) fn parse_mounts(text: &str) -> Vec<Mount<'_>> {
    let mut mounts = Vec::new();
    for line in text.lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        if let [_, place, kind, options, ..] = fields[..] {
            let place = place.replace("\\040", " ").into();
            mounts.push(Mount {
                place,
                kind,
                options,
            });
        }
    }
    mounts
}

/// A path that leads to the file for as long as it is open, even if it has no name.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let map =
            parse_mapping(b"7f00-7f80 r-xp 00002000 fe:01 42          /a b (deleted)").unwrap();
        assert_eq!(
            (map.start, map.end, map.offset, map.major, map.inode),
            (0x7f00, 0x7f80, 0x2000, 0xfe, 42)
        );
        assert!(map.executable && !map.shared);
        assert_eq!(map.path, "/a b (deleted)");
        assert_eq!(
            parse_mapping(b"1000-2000 rwxp 00000000 00:00 0 ")
                .unwrap()
                .path,
            ""
        );
    }

    #[test]
    fn the_inner_pid_is_the_last() {
        let text = b"Name:\t a: b\nTgid:\t900\nPPid:\t1\nUid:\t5\t6\t7\t8\nNStgid:\t900\t31\t2\n";
        let expected = TaskStatus {
            name: " a: b".into(),
            pid: 900,
            parent: 1,
            uid: 6,
            inner_pid: 2,
        };
        assert_eq!(parse_status(text), Some(expected));
    }

    #[test]
    fn modules_may_have_taint_marks() {
        let modules = parse_modules(b"brd 20480 0 - Live 0xffffffffc0400000 (OE)\nnonsense\n");
        assert_eq!(
            modules,
            [Module {
                name: "brd".into(),
                address: 0xffff_ffff_c040_0000,
                size: 20480
            }]
        );
    }

    #[test]
    fn a_version_1_controller_wins() {
        let unified = "cgroup2 /cg/unified cgroup2 rw 0 0\ncgroup /cg/cpu cgroup rw,cpu 0 0\n";
        assert_eq!(parse_cgroup_mount(unified), Some("/cg/unified".into()));
        let both = format!("{unified}cgroup /cg/perf cgroup rw,perf_event 0 0\n");
        assert_eq!(parse_cgroup_mount(&both), Some("/cg/perf".into()));
    }
}
