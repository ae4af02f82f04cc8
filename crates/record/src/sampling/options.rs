//! How events are sampled, and the spellings of those choices.

use base::Arch;
use perfdata::wall::Role;
use perfdata::{AttrFlags, BranchSampleType, SampleType};

use crate::GuestKernel;
use crate::sample_options::{CallGraph, look_up};

#[derive(Clone, Debug)]
pub struct Sampling {
    pub method: Method,
    /// `None`: 4000 Hz, or every hit of a tracepoint or breakpoint.
    pub rate: Option<Rate>,
    /// A frequency above the kernel's limit is an error, instead of being lowered.
    pub strict_frequency: bool,
    pub call_graph: CallGraph,
    pub branches: BranchSampleType,
    /// Fields beyond those that ferf always records.
    pub fields: SampleType,
    pub omitted_fields: SampleType,
    /// Set on every event.
    pub flags: AttrFlags,
    /// Set on the event that reports maps and tasks: `CONTEXT_SWITCH`, `BUILD_ID` and the like.
    pub tracking: AttrFlags,
    /// Only the kernel or only user code, whatever the events' modifiers say.
    pub level: Option<Level>,
    pub user_registers: u64,
    pub interrupt_registers: u64,
    pub clock: Option<i32>,
    /// Values read in a sample come with their enabled and running times.
    pub running_times: bool,
    pub wake_on_every_sample: bool,
    /// A ring for each thread, instead of one for each CPU.
    pub per_thread: bool,
    pub ring_pages: Option<usize>,
    pub trace: TraceOptions,
    /// Whether threads that exist already are described, and whether their maps are.
    pub existing_tasks: bool,
    pub existing_maps: bool,
    pub guests: Vec<GuestKernel>,
    pub wall: Option<Wall>,
}

/// `--wall` or `--off-cpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wall {
    /// [`Role::WallClock`] takes the place of the sampled event, and [`Role::OffCpu`] is added.
    pub role: Role,
    pub level: WallLevel,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WallLevel {
    /// Switch records, and stacks that are read from sleeping threads.
    Switches,
    /// The kernel takes a stack at each switch.
    Stacks,
    /// The wakeups of the whole machine are traced.
    Wakers,
}

/// How hardware trace is kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceOptions {
    /// Of each ring.
    pub pages: Option<usize>,
    /// The rings are overwritten, and copied only when asked.
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The most bytes to take from each ring.
    pub size: Option<usize>,
    /// One is also taken when the recording ends.
    pub at_exit: bool,
}

/// What takes the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    PerfEvents,
    Ptrace,
}

impl Method {
    /// The value of `--sampler`.
    pub fn parse(text: &str) -> Result<Method, String> {
        look_up(
            text,
            "sampler",
            &[("perf", Method::PerfEvents), ("ptrace", Method::Ptrace)],
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    /// As often as the kernel allows.
    Fastest,
    Period(u64),
}

impl Rate {
    /// The value of `-F`.
    pub fn parse_frequency(text: &str) -> Result<Rate, String> {
        match text.parse() {
            Ok(hertz @ 1..) => Ok(Rate::Frequency(hertz)),
            _ if text.eq_ignore_ascii_case("max") => Ok(Rate::Fastest),
            _ => Err("give a number of samples a second, or `max`".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    User,
    Kernel,
}

impl Level {
    pub(crate) fn impose(self, flags: &mut AttrFlags) {
        flags.set(AttrFlags::EXCLUDE_KERNEL, self == Level::User);
        flags.set(AttrFlags::EXCLUDE_USER, self == Level::Kernel);
    }
}

/// The kernel's number for that clock, as [`parse_clock`] gives it.
pub const CLOCK_MONOTONIC: i32 = 1;

/// The value of `-k`: a number, or a name with or without `CLOCK_`.
pub fn parse_clock(text: &str) -> Result<i32, String> {
    #[rustfmt::skip]
    let table = [
        ("realtime", 0), ("real", 0), ("monotonic", 1), ("mono", 1), ("monotonic_raw", 4),
        ("raw", 4), ("boottime", 7), ("boot", 7), ("tai", 11),
    ];
    let name = text.to_lowercase();
    let clock = match text.parse() {
        Ok(number) => number,
        Err(_) => look_up(name.trim_start_matches("clock_"), "clock", &table)?,
    };
    if !table.iter().any(|&(_, usable)| usable == clock) {
        return Err(format!(
            "events cannot use clock {clock}, only 0, 1, 4, 7 and 11"
        ));
    }
    Ok(clock)
}

pub fn local_arch() -> Option<Arch> {
    Arch::from_uname(rustix::system::uname().machine().to_bytes())
}

/// All the registers that a kernel of this architecture can sample.
pub fn register_mask(arch: Arch) -> u64 {
    // DS, ES, FS and GS are not saved in 64-bit mode.
    let unsaved = if arch == Arch::X86_64 { 0xf000 } else { 0 };
    ((1 << arch.traits().registers.len()) - 1) & !unsaved
}

/// The value of `-I` or `--user-regs`. An empty one means all.
pub fn parse_registers(text: &str) -> Result<u64, String> {
    let arch = local_arch().ok_or("ferf does not know the registers of this architecture")?;
    let all = register_mask(arch);
    if text.is_empty() {
        return Ok(all);
    }

    let mut table = Vec::new();
    for (bit, &name) in arch.traits().registers.iter().enumerate() {
        if all & 1 << bit != 0 {
            table.push((name, 1u64 << bit));
        }
    }
    if text == "?" {
        let names: Vec<&str> = table.iter().map(|&(name, _)| name).collect();
        return Err(format!("available registers: {}", names.join(" ")));
    }

    let mut mask = 0;
    for name in text.split(',') {
        mask |= look_up(name, "register", &table)?;
    }
    Ok(mask)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample_options::parse_branch_filter;

    #[test]
    fn register_masks_are_those_of_each_kernel() {
        use Arch::*;
        let masks = [X86_64, I386, Arm64, Arm, Ppc64, S390x, Riscv64].map(register_mask);
        assert_eq!(
            masks,
            [
                0xff0fff,
                0xffff,
                0x1_ffff_ffff,
                0xffff,
                0x1fff_ffff_ffff,
                0x3_ffff_ffff,
                0xffff_ffff
            ]
        );
    }

    #[test]
    fn spellings() {
        assert_eq!(
            "dwarf,1001".parse(),
            Ok(CallGraph::Dwarf { stack_size: 1008 })
        );
        assert!(
            "dwarf,65529".parse::<CallGraph>().is_err() && "lbr,3".parse::<CallGraph>().is_err()
        );
        assert_eq!(
            ["CLOCK_MONOTONIC", "1", "raw"].map(parse_clock),
            [Ok(1), Ok(1), Ok(4)]
        );
        assert_eq!(
            parse_branch_filter("u"),
            Ok(BranchSampleType::USER | BranchSampleType::ANY)
        );
        assert!(
            parse_branch_filter("any_cal")
                .unwrap_err()
                .contains("did you mean `any_call`")
        );
    }
}
