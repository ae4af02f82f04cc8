//! Patterns joined by `!`, `&`, `|` and parentheses.

use std::str::FromStr;

use base::glob;

use super::Result;
use crate::error::SyntaxError;

const MAX_NESTING: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Pattern(String),
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

impl Filter {
    pub fn everything() -> Filter {
        Filter::All(Vec::new())
    }

    pub fn accepts(&self, name: &str) -> bool {
        self.holds(&|pattern| glob::matches(pattern.as_bytes(), name.as_bytes()))
    }

    /// A pattern without a colon is for the event's name, in any group.
    pub fn accepts_event(&self, group: &str, event: &str) -> bool {
        self.holds(&|pattern| {
            let (groups, events) = pattern.split_once(':').unwrap_or(("*", pattern));
            glob::matches(groups.as_bytes(), group.as_bytes())
                && glob::matches(events.as_bytes(), event.as_bytes())
        })
    }

    fn holds(&self, matches: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Filter::Pattern(pattern) => matches(pattern),
            Filter::Not(inner) => !inner.holds(matches),
            Filter::All(parts) => parts.iter().all(|part| part.holds(matches)),
            Filter::Any(parts) => parts.iter().any(|part| part.holds(matches)),
        }
    }
}

impl FromStr for Filter {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Filter> {
        let mut rest = text;
        match alternatives(&mut rest, 0) {
            Some(filter) if rest.is_empty() => Ok(filter),
            _ => Err(SyntaxError::Filter(text.into())),
        }
    }
}

fn eat(rest: &mut &str, mark: char) -> bool {
    *rest = rest.trim_start();
    let Some(after) = rest.strip_prefix(mark) else {
        return false;
    };
    *rest = after;
    true
}

fn alternatives(rest: &mut &str, depth: usize) -> Option<Filter> {
    let mut any = Vec::new();
    let mut all = Vec::new();
    loop {
        all.push(operand(rest, depth)?);
        if !eat(rest, '&') {
            any.push(Filter::All(std::mem::take(&mut all)));
            if !eat(rest, '|') {
                return Some(Filter::Any(any));
            }
        }
    }
}

fn operand(rest: &mut &str, depth: usize) -> Option<Filter> {
    if depth > MAX_NESTING {
        return None;
    }
    if eat(rest, '!') {
        return Some(Filter::Not(operand(rest, depth + 1)?.into()));
    }
    if eat(rest, '(') {
        let inner = alternatives(rest, depth + 1)?;
        if !eat(rest, ')') {
            return None;
        }
        return Some(inner);
    }
    let end = rest.find(['&', '|', '(', ')']).unwrap_or(rest.len());
    let (pattern, after) = rest.split_at(end);
    if pattern.is_empty() {
        return None;
    }
    *rest = after;
    Some(Filter::Pattern(pattern.trim_end().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn and_binds_tighter_than_or() {
        let filter: Filter = "a* & !(*x | *y) | b".parse().unwrap();
        assert_eq!(
            ["az", "ax", "ay", "b", "c"].map(|name| filter.accepts(name)),
            [true, false, false, true, false]
        );
        for text in ["", "a &", "(a", "a)", &"(".repeat(99_999)] {
            assert!(text.parse::<Filter>().is_err());
        }
    }

    #[test]
    fn events_match_whole() {
        let accepts = |filter: &str| {
            filter
                .parse::<Filter>()
                .unwrap()
                .accepts_event("probe", "read_1")
        };
        assert_eq!(
            ["read", "read*", "probe:*", "other:*", "probe*"].map(accepts),
            [false, true, true, false, false]
        );
    }
}
