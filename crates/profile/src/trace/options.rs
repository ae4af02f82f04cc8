//! What `--itrace` asks to be made of hardware trace.

use std::str::FromStr;

/// perf's, in nanoseconds or in instructions.
const DEFAULT_PERIOD: u64 = 100_000;
const DEFAULT_CHAIN: usize = 16;
const DEFAULT_BRANCH_STACK: usize = 64;
const LONGEST_LIST: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Itrace {
    /// perf's choice for a view of totals, which depends on the format.
    ForTotals,
    /// The same for `script`.
    ForListing,
    /// The choice for totals, and besides what it takes to follow every call.
    ForCalls,
    /// Enough instructions, with their callers, to draw a flame graph. perf's period leaves a
    /// handful of samples of a short trace.
    ForPicture {
        with_calls: bool,
    },
    Chosen(Synthesis),
}

impl Itrace {
    /// One sample for each load and store of SPE.
    pub fn of_memory() -> Itrace {
        Itrace::Chosen(Synthesis {
            memory: true,
            ..Synthesis::default()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

/// The samples to make, with perf's letter for each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Synthesis {
    /// `i`
    pub instructions: Option<Period>,
    /// `b`
    pub all_branches: bool,
    /// `c`
    pub calls: bool,
    /// `r`
    pub returns: bool,
    /// `e`
    pub errors: bool,
    /// `e-o`
    pub hides_overflows: bool,
    /// `x`
    pub transactions: bool,
    /// `T`: CoreSight's timestamps count the kernel's clock, though the recording does not say so.
    pub trusts_timestamps: bool,
    /// `p`
    pub power: bool,
    /// `w`
    pub ptwrites: bool,
    /// `g`: the most frames of an instruction sample's call chain.
    pub chain_depth: usize,
    /// `l`: the most entries of its branch stack.
    pub branch_stack: usize,
    /// `q`: how often it was given.
    pub quickness: u8,
    /// `s`: samples to leave out at the start.
    pub skip: u64,
    /// `f`
    pub first_level_cache: bool,
    /// `m`
    pub last_level_cache: bool,
    /// `t`
    pub tlb: bool,
    /// `a`
    pub remote_accesses: bool,
    /// `M`
    pub memory: bool,
}

impl Synthesis {
    pub fn has_branches(&self) -> bool {
        self.all_branches || self.calls || self.returns
    }

    pub(super) fn every_period() -> Synthesis {
        Synthesis {
            instructions: Some(Period::Nanoseconds(DEFAULT_PERIOD)),
            ..Synthesis::default()
        }
    }

    pub(super) fn with_call_chains(self) -> Synthesis {
        Synthesis {
            chain_depth: DEFAULT_CHAIN,
            ..self
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ItraceError {
    #[error("ferf does not support the letter {0}; it has i b c r e x p w g l q s f m t a M A T Z")]
    Letter(char),
    #[error("a period is a number with one of the units i, t, ns, us and ms, as in i100us")]
    Period,
    #[error("the number after {0} must be from 1 to {LONGEST_LIST}")]
    Length(char),
}

impl FromStr for Synthesis {
    type Err = ItraceError;

    fn from_str(text: &str) -> Result<Synthesis, ItraceError> {
        let mut synthesis = Synthesis::default();
        let mut rest = text;
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            match letter {
                'i' => synthesis.instructions = Some(period(&mut rest)?),
                'b' => synthesis.all_branches = true,
                'c' => synthesis.calls = true,
                'r' => synthesis.returns = true,
                'e' => {
                    synthesis.errors = true;
                    // Lost data makes no samples, so there is nothing for `-l` to hide.
                    while let Some(flag) = ["-o", "-l"].iter().find(|it| rest.starts_with(*it)) {
                        synthesis.hides_overflows |= *flag == "-o";
                        rest = &rest[flag.len()..];
                    }
                }
                'x' => synthesis.transactions = true,
                'T' => synthesis.trusts_timestamps = true,
                // perf needs to be told to do without timestamps, and to give the IPC at each count
                // of cycles. ferf does both by itself.
                'Z' | 'A' => {}
                'p' => synthesis.power = true,
                'w' => synthesis.ptwrites = true,
                'g' => synthesis.chain_depth = length(&mut rest, letter, DEFAULT_CHAIN)?,
                'l' => synthesis.branch_stack = length(&mut rest, letter, DEFAULT_BRANCH_STACK)?,
                'q' => synthesis.quickness = synthesis.quickness.saturating_add(1),
                's' => synthesis.skip = number(&mut rest).unwrap_or(0),
                'f' => synthesis.first_level_cache = true,
                'm' => synthesis.last_level_cache = true,
                't' => synthesis.tlb = true,
                'a' => synthesis.remote_accesses = true,
                'M' => synthesis.memory = true,
                ' ' | ',' => {}
                other => return Err(ItraceError::Letter(other)),
            }
        }
        Ok(synthesis)
    }
}

/// Takes the digits at the start of `rest`. One that is too large is the largest.
fn number(rest: &mut &str) -> Option<u64> {
    let after = rest.trim_start_matches(|character: char| character.is_ascii_digit());
    let digits = &rest[..rest.len() - after.len()];
    *rest = after;
    if digits.is_empty() {
        None
    } else {
        Some(digits.parse().unwrap_or(u64::MAX))
    }
}

fn length(rest: &mut &str, letter: char, default: usize) -> Result<usize, ItraceError> {
    match number(rest).map(usize::try_from) {
        None => Ok(default),
        Some(Ok(length @ 1..=LONGEST_LIST)) => Ok(length),
        Some(_) => Err(ItraceError::Length(letter)),
    }
}

fn period(rest: &mut &str) -> Result<Period, ItraceError> {
    let Some(count) = number(rest) else {
        return Ok(Period::Nanoseconds(DEFAULT_PERIOD));
    };
    let units = [
        ("i", Period::Instructions(count)),
        ("t", Period::Ticks(count)),
        ("ns", Period::Nanoseconds(count)),
        ("us", Period::Nanoseconds(count.saturating_mul(1_000))),
        ("ms", Period::Nanoseconds(count.saturating_mul(1_000_000))),
    ];
    let mut period = Period::Nanoseconds(count);
    if let Some((unit, with_unit)) = units.iter().find(|(unit, _)| rest.starts_with(unit)) {
        *rest = &rest[unit.len()..];
        period = *with_unit;
    } else if rest.starts_with(['n', 'u']) {
        return Err(ItraceError::Period);
    }
    // perf's way to ask for every instruction is `i0ns`.
    Ok(if count == 0 {
        Period::Instructions(1)
    } else {
        period
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_take_their_numbers() {
        let expected = Synthesis {
            instructions: Some(Period::Instructions(5000)),
            chain_depth: 16,
            branch_stack: 8,
            quickness: 2,
            calls: true,
            ..Synthesis::default()
        };
        assert_eq!("i5000igl8qqc".parse(), Ok(expected));

        for (text, period) in [
            ("i", Period::Nanoseconds(100_000)),
            ("i2ms", Period::Nanoseconds(2_000_000)),
            ("i7t", Period::Ticks(7)),
            ("i0ns", Period::Instructions(1)),
        ] {
            assert_eq!(
                text.parse::<Synthesis>().unwrap().instructions,
                Some(period),
                "{text}"
            );
        }
        assert_eq!("i5u".parse::<Synthesis>(), Err(ItraceError::Period));
        assert_eq!("g2000".parse::<Synthesis>(), Err(ItraceError::Length('g')));
        assert_eq!("bK".parse::<Synthesis>(), Err(ItraceError::Letter('K')));
    }
}
