//! Holds what `script` printed against what a boot said of itself in /proc/kallsyms.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use xtask::{Ran, Result};

/// On x86-64 and arm64 alike.
const FIRST_KERNEL_ADDRESS: u64 = 0xffff << 48;
const UNKNOWN: &str = "[unknown]";

#[derive(Debug)]
struct Symbol {
    aliases: Vec<String>,
    /// A module's name, `bpf`, or empty for the core kernel.
    owner: String,
}

pub struct Kallsyms(BTreeMap<u64, Symbol>);

impl Kallsyms {
    pub fn parse(text: &str) -> Result<Kallsyms> {
        let mut symbols = BTreeMap::new();
        for line in text.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            // arm64's `$x` and `$d` mark where code and data start, and name nothing.
            if !words[2].starts_with('$') {
                let owner = words
                    .get(3)
                    .map_or("", |owner| owner.trim_matches(['[', ']']))
                    .into();
                let symbol = symbols.entry(u64::from_str_radix(words[0], 16)?);
                symbol
                    .or_insert(Symbol {
                        aliases: Vec::new(),
                        owner,
                    })
                    .aliases
                    .push(words[2].into());
            }
        }
        ensure!(
            symbols.len() > 10_000,
            "a kallsyms of only {} addresses is no truth",
            symbols.len()
        );
        Ok(Kallsyms(symbols))
    }

    pub fn address_of(&self, name: &str) -> Result<u64> {
        let found = self
            .0
            .iter()
            .find(|(_, symbol)| symbol.aliases.iter().any(|alias| alias == name));
        found
            .map(|(address, _)| *address)
            .with_context(|| format!("kallsyms has no {name}"))
    }

    fn at(&self, address: u64) -> Option<&Symbol> {
        self.0
            .range(..=address)
            .next_back()
            .map(|(_, symbol)| symbol)
    }

    /// arm64's loader may put its stubs, which have no names, before a module's first function.
    fn is_among_stubs(&self, address: u64) -> bool {
        let Some(before) = self.at(address) else {
            return false;
        };
        let Some((start, after)) = self.0.range(address + 1..).next() else {
            return false;
        };
        let is_module = !matches!(after.owner.as_str(), "" | "bpf");
        is_module && before.owner != after.owner && start >> 12 == address >> 12
    }

    fn is_called(&self, address: u64, name: &str) -> bool {
        self.at(address)
            .is_some_and(|symbol| symbol.aliases.iter().any(|alias| alias == name))
    }
}

fn parse_frame(line: &str) -> Option<(u64, &str)> {
    let (address, name) = line.trim().split_once(' ')?;
    Some((u64::from_str_radix(address, 16).ok()?, name))
}

/// The frames of a `script -F comm,ip,sym`, by how they were named.
pub struct Tally {
    script: Ran,
    /// Counts by owner.
    right: BTreeMap<String, usize>,
    unnamed: BTreeMap<String, usize>,
    wrong: BTreeSet<String>,
    user_names: Vec<String>,
}

impl Tally {
    /// Fails on any wrong name. With a `comm`, only the samples of that command count.
    pub fn of(script: Ran, truth: &Kallsyms, comm: Option<&str>) -> Result<Tally> {
        let mut script = script.ok()?;
        let text = std::mem::take(&mut script.stdout);
        let mut tally = Tally {
            script,
            right: BTreeMap::new(),
            unnamed: BTreeMap::new(),
            wrong: BTreeSet::new(),
            user_names: Vec::new(),
        };
        for sample in text.split_terminator("\n\n") {
            let (heading, frames) = sample.split_once('\n').unwrap_or((sample, ""));
            if comm.is_none_or(|comm| heading.trim() == comm) {
                tally.add_stack(frames, truth)?;
            }
        }

        let examples: Vec<_> = tally.wrong.iter().take(4).collect();
        ensure!(
            tally.wrong.is_empty(),
            "{} wrong names from {}, such as {examples:#?}",
            tally.wrong.len(),
            tally.script.command
        );
        Ok(tally)
    }

    fn add_stack(&mut self, frames: &str, truth: &Kallsyms) -> Result {
        // A chain of frame pointers can end in any number, but never leads back into the kernel.
        let mut in_kernel = true;
        let frames = frames.lines().filter(|frame| !frame.ends_with("(inlined)"));
        for (depth, frame) in frames.enumerate() {
            let (address, name) =
                parse_frame(frame).with_context(|| format!("no frame: {frame:?}"))?;
            in_kernel &= address >= FIRST_KERNEL_ADDRESS;
            let Symbol { aliases, owner } = match truth.at(address) {
                Some(symbol) if in_kernel => symbol,
                _ => {
                    self.user_names.push(name.to_owned());
                    continue;
                }
            };

            // A call that never returns can be a function's last instruction, so either name fits a
            // caller.
            if truth.is_called(address, name) || (depth > 0 && truth.is_called(address - 1, name)) {
                *self.right.entry(owner.clone()).or_default() += 1;
            } else if name != UNKNOWN {
                self.wrong.insert(format!(
                    "{address:x} is {} [{owner}], not {name}",
                    aliases[0]
                ));
            } else if !truth.is_among_stubs(address) {
                *self.unnamed.entry(owner.clone()).or_default() += 1;
            }
        }
        Ok(())
    }

    fn expect(self, holds: bool, what: &str) -> Result<Tally> {
        let Ran {
            command, stderr, ..
        } = &self.script;
        ensure!(
            holds,
            "expected {what} from {command}; named {:?}, unnamed {:?}\n{stderr}",
            self.right,
            self.unnamed
        );
        Ok(self)
    }

    /// Each of `owners` has frames, all of them named; "" is the core kernel.
    pub fn names(self, owners: &[&str]) -> Result<Tally> {
        let holds = owners
            .iter()
            .all(|owner| self.right.contains_key(*owner) && !self.unnamed.contains_key(*owner));
        self.expect(holds, &format!("names for all of {owners:?}"))
    }

    /// Like [`Tally::names`], and no other kernel frame is unnamed either.
    pub fn names_all(self, owners: &[&str]) -> Result<Tally> {
        let holds = self.unnamed.is_empty();
        self.expect(holds, "a name for every kernel frame")?
            .names(owners)
    }

    pub fn names_user_code(self) -> Result<Tally> {
        let holds = self.user_names.iter().any(|name| name == "in_user_space");
        self.expect(holds, "frames named in_user_space")
    }

    pub fn has_no_kernel_frames(self) -> Result<Tally> {
        let holds = self.right.is_empty() && self.unnamed.is_empty();
        self.expect(holds, "no kernel frames")
    }

    /// There are kernel frames, and if any lacks its name, a warning has one of `reasons` in it.
    pub fn explains_gaps(self, reasons: &[&str]) -> Result<Tally> {
        let warned = self.script.stderr.contains("warning")
            && reasons.iter().any(|it| self.script.stderr.contains(it));
        let holds = if self.unnamed.is_empty() {
            !self.right.is_empty()
        } else {
            warned
        };
        self.expect(
            holds,
            &format!("kernel names, or a warning with one of {reasons:?}"),
        )
    }
}
