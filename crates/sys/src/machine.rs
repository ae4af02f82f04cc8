//! Which processor and which kernel this is.

use base::Arch;

use crate::procfs::CpuInfo;
use crate::seam;
use crate::sysfs::{Sysfs, value};

/// The processor's architecture, which decides what its counters are like.
pub fn arch() -> Option<Arch> {
    if seam::simulation().is_some() {
        let name: String = value(&seam::path("proc/sys/kernel/arch"))?;
        return Arch::from_uname(name.as_bytes());
    }
    Arch::from_uname(&crate::process::machine_name())
}

/// The first two numbers of the kernel's release.
pub fn kernel_version() -> Option<(u32, u32)> {
    let release: String = value(&seam::path("proc/sys/kernel/osrelease"))?;
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// The name by which perf looks up a CPU's table of events, such as `GenuineIntel-6-8F-8`, Arm's
/// `0x00000000413fd0c1` or POWER's `0x004e1202`. `PERF_CPUID` overrides it, as in perf.
pub fn cpu_id(cpu: u32) -> Option<String> {
    if let Ok(id) = std::env::var("PERF_CPUID")
        && !id.is_empty()
    {
        return Some(id);
    }
    if let Some(register) = Sysfs::local().cpu_model_register(cpu) {
        return Some(register);
    }
    let info = CpuInfo::read();
    x86_id(&info)
        .or_else(|| power_id(&info))
        .or_else(|| s390_id(&info))
}

/// The ticks per second of x86's time-stamp counter. The kernel derives its BogoMIPS from them.
pub fn tsc_frequency() -> Option<f64> {
    let file = std::fs::File::open(seam::path("proc/cpuinfo")).ok()?;
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(file)).map_while(Result::ok);
    let line = lines.find(|line| line.starts_with("bogomips"))?;
    let bogomips: f64 = line.split_once(':')?.1.trim().parse().ok()?;
    Some(bogomips / 2.0 * 1e6)
}

fn x86_id(info: &CpuInfo) -> Option<String> {
    let number = |key| info.get(key)?.parse::<u32>().ok();
    Some(format!(
        "{}-{}-{:X}-{:X}",
        info.get("vendor_id")?,
        number("cpu family")?,
        number("model")?,
        number("stepping")?
    ))
}

/// From `revision : 2.2 (pvr 004e 1202)`.
fn power_id(info: &CpuInfo) -> Option<String> {
    let (_, register) = info.get("revision")?.split_once("(pvr ")?;
    Some(format!("0x{}", register.replace([' ', ')'], "")))
}

/// From `processor 0: version = FF,  identification = 0133E8,  machine = 8561`.
fn s390_id(info: &CpuInfo) -> Option<String> {
    let (_, machine) = info.get("processor 0")?.rsplit_once("machine = ")?;
    Some(format!("IBM,{machine}"))
}
