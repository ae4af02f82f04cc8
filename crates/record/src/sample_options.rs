//! The choices that can be made for all events with a flag, or for one with a term.

use std::str::FromStr;

use perfdata::BranchSampleType;

use crate::error::suggestion;

/// The most of a stack that the kernel copies.
pub(crate) const MAX_STACK_SIZE: u32 = 65528;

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
    /// The stack is copied as for `Dwarf`, and unwound while recording.
    Auto,
}

impl FromStr for CallGraph {
    type Err = String;

    fn from_str(text: &str) -> Result<CallGraph, String> {
        let (mode, size) = match text.split_once(',') {
            Some((mode, size)) => (mode, Some(size)),
            None => (text, None),
        };
        match (mode, size) {
            ("no" | "none", None) => Ok(CallGraph::None),
            ("auto", None) => Ok(CallGraph::Auto),
            ("lbr", None) => Ok(CallGraph::Lbr),
            ("dwarf", _) => Ok(CallGraph::Dwarf {
                stack_size: size.map_or(Ok(8192), parse_stack_size)?,
            }),
            ("fp", _) => match size.map_or(Ok(0), str::parse) {
                Ok(max_stack) => Ok(CallGraph::FramePointer { max_stack }),
                Err(_) => Err("`fp,` takes a number of frames".into()),
            },
            _ => Err(format!(
                "`{text}` is none of auto, fp[,FRAMES], dwarf[,BYTES] and lbr"
            )),
        }
    }
}

pub(crate) fn parse_stack_size(text: &str) -> Result<u32, String> {
    match text.parse::<u32>() {
        Ok(size @ 1..=MAX_STACK_SIZE) => Ok(size.next_multiple_of(8)),
        _ => Err(format!(
            "the stack size `{text}` is not between 1 and {MAX_STACK_SIZE} bytes"
        )),
    }
}

/// Finds `word` in `table`, whatever its case. `what` is the noun for the error.
pub(crate) fn look_up<T: Copy>(word: &str, what: &str, table: &[(&str, T)]) -> Result<T, String> {
    if let Some(&(_, value)) = table
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word))
    {
        return Ok(value);
    }
    let names: Vec<&str> = table.iter().map(|&(name, _)| name).collect();
    let advice =
        suggestion(word, &names).unwrap_or_else(|| format!("there are {}", names.join(", ")));
    Err(format!("there is no {what} `{word}`; {advice}"))
}

/// The value of `-j`.
pub fn parse_branch_filter(text: &str) -> Result<BranchSampleType, String> {
    use BranchSampleType as B;
    #[rustfmt::skip]
    let table = [
        ("u", B::USER), ("k", B::KERNEL), ("hv", B::HV), ("any", B::ANY), ("any_call", B::ANY_CALL),
        ("any_ret", B::ANY_RETURN), ("ind_call", B::IND_CALL), ("abort_tx", B::ABORT_TX),
        ("in_tx", B::IN_TX), ("no_tx", B::NO_TX), ("cond", B::COND), ("ind_jmp", B::IND_JUMP),
        ("call", B::CALL), ("no_flags", B::NO_FLAGS), ("no_cycles", B::NO_CYCLES),
        ("save_type", B::TYPE_SAVE), ("stack", B::CALL_STACK), ("hw_index", B::HW_INDEX),
        ("priv", B::PRIV_SAVE), ("counter", B::COUNTERS),
    ];
    let mut filter = B::empty();
    for word in text.split(',') {
        filter |= look_up(word, "branch filter", &table)?;
    }

    let names_only_levels = (B::USER | B::KERNEL | B::HV).contains(filter);
    if names_only_levels {
        filter |= B::ANY;
    }
    Ok(filter)
}
