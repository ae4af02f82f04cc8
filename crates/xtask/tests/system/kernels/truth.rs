//! Holds what `script` printed against what a boot said of itself in /proc/kallsyms.

use std::collections::BTreeMap;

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
        let (before, after) = (self.at(address), self.0.range(address + 1..).next());
        before.zip(after).is_some_and(|(before, (start, after))| {
            before.owner != after.owner
                && !["", "bpf"].contains(&&*after.owner)
                && start >> 12 == address >> 12
        })
    }
}

/// The frames of a `script -F comm,ip,sym`, by how they were named.
pub struct Tally {
    script: Ran,
    /// Counts by owner.
    right: BTreeMap<String, usize>,
    unnamed: BTreeMap<String, usize>,
    user_names: Vec<String>,
}

impl Tally {
    /// Fails on any wrong name. With a `comm`, only the samples of that command count.
    pub fn of(script: Ran, truth: &Kallsyms, comm: Option<&str>) -> Result<Tally> {
        let script = script.ok()?;
        let (mut right, mut unnamed, mut wrong) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut user_names = Vec::new();
        for sample in script.stdout.split_terminator("\n\n") {
            let mut lines = sample.lines();
            if lines
                .next()
                .is_some_and(|heading| comm.is_some_and(|comm| heading.trim() != comm))
            {
                continue;
            }
            // A chain of frame pointers can end in any number, but never leads back into the kernel.
            let mut in_kernel = true;
            for (depth, frame) in lines
                .filter(|frame| !frame.ends_with("(inlined)"))
                .enumerate()
            {
                let (address, name) = frame
                    .trim()
                    .split_once(' ')
                    .with_context(|| format!("no frame: {frame:?}"))?;
                let address = u64::from_str_radix(address, 16)
                    .with_context(|| format!("no frame: {frame:?}"))?;
                in_kernel &= address >= FIRST_KERNEL_ADDRESS;
                let Some(symbol) = truth.at(address).filter(|_| in_kernel) else {
                    user_names.push(name.to_owned());
                    continue;
                };
                // A call that never returns can be a function's last instruction, so either name fits a caller.
                let caller = truth.at(address - 1).filter(|_| depth > 0);
                let fits = [Some(symbol), caller]
                    .into_iter()
                    .flatten()
                    .any(|it| it.aliases.iter().any(|it| it == name));
                let (counts, key) = match name {
                    _ if fits => (&mut right, symbol.owner.clone()),
                    UNKNOWN if truth.is_among_stubs(address) => continue,
                    UNKNOWN => (&mut unnamed, symbol.owner.clone()),
                    _ => (
                        &mut wrong,
                        format!(
                            "{address:x} is {} [{}], not {name}",
                            symbol.aliases[0], symbol.owner
                        ),
                    ),
                };
                *counts.entry(key).or_insert(0) += 1;
            }
        }
        let examples: Vec<_> = wrong.keys().take(4).collect();
        ensure!(
            wrong.is_empty(),
            "{} wrong names from {}, such as {examples:#?}",
            wrong.len(),
            script.command
        );
        Ok(Tally {
            script,
            right,
            unnamed,
            user_names,
        })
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
