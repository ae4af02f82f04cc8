//! How events are sampled, and the spellings of those choices.

use std::str::FromStr;

use base::Arch;
use perfdata::{AttrFlags, BranchSampleType, SampleType};

use crate::GuestKernel;
use crate::error::suggestion;

#[derive(Clone, Debug)]
pub struct Sampling {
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
    /// Set on the event that reports maps and tasks: `CONTEXT_SWITCH`, `BPF_EVENT`, `BUILD_ID` and the like.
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
    /// Whether threads that exist already are described, and whether their maps are.
    pub existing_tasks: bool,
    pub existing_maps: bool,
    pub guests: Vec<GuestKernel>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    None,
    /// A `max_stack` of 0 stands for the kernel's limit.
    FramePointer {
        max_stack: u16,
    },
    Dwarf {
        stack_size: u32,
    },
    Lbr,
}

impl FromStr for CallGraph {
    type Err = String;

    fn from_str(text: &str) -> Result<CallGraph, String> {
        let (mode, size) = text
            .split_once(',')
            .map_or((text, None), |(mode, size)| (mode, Some(size)));
        match (mode, size) {
            ("no" | "none", None) => Ok(CallGraph::None),
            ("lbr", None) => Ok(CallGraph::Lbr),
            ("dwarf", _) => Ok(CallGraph::Dwarf {
                stack_size: size.map_or(Ok(8192), parse_stack_size)?,
            }),
            ("fp", _) => match size.map_or(Ok(0), str::parse) {
                Ok(max_stack) => Ok(CallGraph::FramePointer { max_stack }),
                Err(_) => Err("`fp,` takes a number of frames".into()),
            },
            _ => Err(format!(
                "`{text}` is none of fp[,FRAMES], dwarf[,BYTES] and lbr"
            )),
        }
    }
}

pub(crate) fn parse_stack_size(text: &str) -> Result<u32, String> {
    match text.parse::<u32>() {
        Ok(size @ 1..=65528) => Ok(size.next_multiple_of(8)),
        _ => Err(format!(
            "the stack size `{text}` is not between 1 and 65528 bytes"
        )),
    }
}

/// Looks each word of a comma-separated list up in `table`, whatever its case.
fn look_up<T: Copy>(list: &str, what: &str, table: &[(&str, T)]) -> Result<Vec<T>, String> {
    let value = |word: &str| {
        table
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word))
            .map(|(_, value)| *value)
            .ok_or_else(|| {
                let names: Vec<&str> = table.iter().map(|(name, _)| *name).collect();
                let advice = suggestion(word, &names)
                    .unwrap_or_else(|| format!("there are {}", names.join(", ")));
                format!("there is no {what} `{word}`; {advice}")
            })
    };
    list.split(',').map(value).collect()
}

/// The value of `-j`.
pub fn parse_branch_filter(text: &str) -> Result<BranchSampleType, String> {
    use BranchSampleType as B;
    #[rustfmt::skip]
    let table = [
        ("u", B::USER), ("k", B::KERNEL), ("hv", B::HV), ("any", B::ANY), ("any_call", B::ANY_CALL),
        ("any_ret", B::ANY_RETURN), ("ind_call", B::IND_CALL), ("abort_tx", B::ABORT_TX), ("in_tx", B::IN_TX),
        ("no_tx", B::NO_TX), ("cond", B::COND), ("ind_jmp", B::IND_JUMP), ("call", B::CALL), ("no_flags", B::NO_FLAGS),
        ("no_cycles", B::NO_CYCLES), ("save_type", B::TYPE_SAVE), ("stack", B::CALL_STACK), ("hw_index", B::HW_INDEX),
        ("priv", B::PRIV_SAVE), ("counter", B::COUNTERS),
    ];
    let filter: B = look_up(text, "branch filter", &table)?
        .into_iter()
        .collect();
    let only_levels = (B::USER | B::KERNEL | B::HV).contains(filter);
    Ok(if only_levels { filter | B::ANY } else { filter })
}

/// The value of `-k`: a number, or a name with or without `CLOCK_`.
pub fn parse_clock(text: &str) -> Result<i32, String> {
    #[rustfmt::skip]
    let table = [
        ("realtime", 0), ("real", 0), ("monotonic", 1), ("mono", 1), ("monotonic_raw", 4), ("raw", 4), ("boottime", 7),
        ("boot", 7), ("tai", 11),
    ];
    let name = text.to_lowercase();
    let clock = text.parse().or_else(|_| {
        look_up(name.trim_start_matches("clock_"), "clock", &table).map(|all| all[0])
    })?;
    let is_usable = table.iter().any(|(_, usable)| *usable == clock);
    is_usable
        .then_some(clock)
        .ok_or_else(|| format!("events cannot use clock {clock}, only 0, 1, 4, 7 and 11"))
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
    let table: Vec<_> = arch
        .traits()
        .registers
        .iter()
        .zip(0..)
        .map(|(name, bit)| (*name, all & 1 << bit))
        .collect();
    let table: Vec<_> = table.into_iter().filter(|(_, bit)| *bit != 0).collect();
    match text {
        "" => Ok(all),
        "?" => Err(format!(
            "available registers: {}",
            table.iter().map(|row| row.0).collect::<Vec<_>>().join(" ")
        )),
        _ => Ok(look_up(text, "register", &table)?
            .into_iter()
            .fold(0, |mask, bit| mask | bit)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
