//! `--filter` for hardware trace: which code is traced.
//!
//! `filter|start|stop|tracestop START [/ SIZE|END] [@ FILE]`, as in perf. The kernel takes only
//! numbers: addresses in the kernel, or offsets in a file.

use std::path::Path;

use super::symbols::{Choice, Symbols};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressFilter<'a> {
    action: &'a str,
    start: Bound<'a>,
    /// A number is a size, and a symbol is the last one inside.
    end: Option<Bound<'a>>,
    file: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bound<'a> {
    Number(u64),
    Symbol(&'a str, Choice),
}

const ACTIONS: [&str; 4] = ["filter", "start", "stop", "tracestop"];
const SEPARATORS: [char; 4] = [' ', ',', '\t', '\n'];

struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// Passes over `sign`, if that comes next.
    fn take(&mut self, sign: char) -> bool {
        let after = self.0.trim_start().strip_prefix(sign);
        self.0 = after.unwrap_or(self.0);
        after.is_some()
    }

    /// Up to a separator or one of `signs`.
    fn word(&mut self, signs: &[char]) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|letter| SEPARATORS.contains(&letter) || signs.contains(&letter));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn bound(&mut self) -> Result<Bound<'a>, String> {
        let word = self.word(&['/', '@', '#']);
        if word.is_empty() {
            return Err("an address, a size or a symbol is missing".into());
        }
        if word.starts_with(|first: char| first.is_ascii_digit()) {
            let number = match word.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16),
                None => word.parse(),
            };
            return number
                .map(Bound::Number)
                .map_err(|_| format!("`{word}` is not a number"));
        }
        if !self.take('#') {
            return Ok(Bound::Symbol(word, Choice::Only));
        }
        let choice = match self.word(&['/', '@']) {
            "0" | "g" | "G" => Choice::Global,
            number => Choice::Nth(number.parse().map_err(|_| "`#` takes a number, or `g`")?),
        };
        Ok(Bound::Symbol(word, choice))
    }
}

/// It looks nothing up.
pub fn parse(text: &str) -> Result<Vec<AddressFilter<'_>>, String> {
    let mut scanner = Scanner(text);
    let mut filters = Vec::new();
    loop {
        scanner.0 = scanner.0.trim_start_matches(SEPARATORS);
        if scanner.0.is_empty() && !filters.is_empty() {
            return Ok(filters);
        }
        let action = scanner.word(&[]);
        if !ACTIONS.contains(&action) {
            return Err(format!(
                "a filter starts with filter, start, stop or tracestop, not `{action}`; for \
                 example `filter main @ ./program`"
            ));
        }
        let mut filter = AddressFilter {
            action,
            start: scanner.bound()?,
            end: None,
            file: None,
        };
        if scanner.take('/') {
            filter.end = Some(scanner.bound()?);
        }
        if scanner.take('@') {
            let file = Some(scanner.word(&[])).filter(|file| !file.is_empty());
            filter.file = Some(file.ok_or("a file is missing after `@`")?);
        }
        filters.push(filter);
    }
}

/// `most` is how many the hardware has. Only a target of tasks can have filters in files.
pub fn for_kernel(text: &str, most: usize, has_tasks: bool) -> Result<String, String> {
    let filters = parse(text)?;
    if filters.len() > most {
        return Err(format!(
            "the hardware has {most} address filters, and --filter needs {}",
            filters.len()
        ));
    }
    if !has_tasks && filters.iter().any(|filter| filter.file.is_some()) {
        return Err("a filter in a file needs a command, -p or -t, and excludes -a and -C".into());
    }
    let resolved: Result<Vec<String>, String> =
        filters.iter().map(AddressFilter::resolve).collect();
    Ok(resolved?.join(","))
}

impl AddressFilter<'_> {
    fn resolve(&self) -> Result<String, String> {
        let mut path = None;
        if let Some(file) = self.file {
            let found = Path::new(file).canonicalize();
            path = Some(found.map_err(|error| format!("cannot open {file}: {error}"))?);
        }
        let find = |name, choice| Symbols::of(path.as_deref())?.find(name, choice);

        let (start, own_size) = match self.start {
            Bound::Number(number) => (number, 0),
            Bound::Symbol(name, choice) => {
                let range = find(name, choice)?;
                (range.start, range.end - range.start)
            }
        };
        let size = match self.end {
            None => own_size,
            Some(Bound::Number(size)) => size,
            Some(Bound::Symbol(name, choice)) => {
                let range = find(name, choice)?;
                if range.start < start {
                    return Err(format!("`{name}` lies before the start of its filter"));
                }
                range.end - start
            }
        };

        let action = self.action.trim_start_matches("trace");
        let mut text = format!("{action} {start:#x}");
        if matches!(self.action, "filter" | "tracestop") {
            if size == 0 {
                return Err(format!("`{}` needs a size: add `/ BYTES`", self.action));
            }
            text += &format!("/{size:#x}");
        } else if self.end.is_some() {
            return Err(format!("`{action}` takes one address, and no size"));
        }
        if let Some(path) = path {
            match path.to_str().filter(|path| !path.contains(SEPARATORS)) {
                Some(path) => text += &format!("@{path}"),
                None => {
                    return Err(format!(
                        "the kernel takes no filter in {}, for a space, a comma or a byte that is \
                         not text; give a hard link to it",
                        path.display()
                    ));
                }
            }
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_around_signs_do_not_matter() {
        let tight = parse("filter a#2/b@/bin/x,start 0x10 tracestop 16/8").unwrap();
        let loose = parse(" filter a #2 / b @ /bin/x start 0x10, tracestop 16 / 8 ").unwrap();
        assert_eq!(tight, loose);
        assert_eq!(tight[0].start, Bound::Symbol("a", Choice::Nth(2)));
        assert_eq!(tight[0].file, Some("/bin/x"));
        assert_eq!(
            for_kernel("start 0x10 tracestop 16/8", 2, false).unwrap(),
            "start 0x10,stop 0x10/0x8"
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, problem) in [
            ("", "starts with filter"),
            ("main", "not `main`"),
            ("filter", "is missing"),
            ("filter 0x1g/2", "`0x1g` is not a number"),
            ("filter 16", "needs a size"),
            ("start 16/2", "no size"),
            ("filter a#x", "takes a number"),
            ("filter a @", "a file is missing"),
            ("start 1 start 2 start 3", "has 2 address filters"),
            ("filter * @ /nowhere", "cannot open /nowhere"),
        ] {
            let said = for_kernel(text, 2, true).unwrap_err();
            assert!(said.contains(problem), "{text}: {said}");
        }
    }
}
