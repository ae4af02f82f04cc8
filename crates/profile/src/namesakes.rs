//! Functions that share a name: C++ overloads, and inlined functions of different source files.
//!
//! Names are shown as perf shows them, without parameters. Only where that would make two functions
//! look like one does a name get what tells them apart.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;

/// Where an inlined function is declared. It has no address, and C gives it no linkage name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Declaration {
    /// Without its directory, which each compilation unit may spell in its own way.
    pub file_name: Arc<str>,
    pub line: u32,
    pub column: u32,
}

impl Declaration {
    /// What is put after a name: ` [list.c:12]`, or ` [list.c:12:40]`.
    pub(crate) fn suffix(&self, has_column: bool) -> String {
        let Declaration {
            file_name,
            line,
            column,
        } = self;
        if has_column {
            format!(" [{file_name}:{line}:{column}]")
        } else {
            format!(" [{file_name}:{line}]")
        }
    }

    fn is_on_line_of(&self, other: &Declaration) -> bool {
        self.file_name == other.file_name && self.line == other.line
    }
}

/// All that a function is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FullName<'a> {
    pub name: &'a str,
    /// The name with its parameters, where the language has overloads.
    pub signature: Option<&'a str>,
    pub declared: Option<&'a Declaration>,
}

/// The functions that a view has met so far.
#[derive(Clone, Default)]
pub struct Namesakes {
    by_name: HashMap<String, Group>,
}

/// The functions of one name.
#[derive(Clone, Default)]
struct Group {
    by_signature: HashMap<String, Declarations>,
    without_signature: Declarations,
}

type Declarations = BTreeSet<Declaration>;

impl Namesakes {
    pub fn add(&mut self, function: FullName) {
        if function.signature.is_none() && function.declared.is_none() {
            return;
        }
        let group = self.by_name.entry_ref(function.name).or_default();
        let known = match function.signature {
            Some(signature) => group.by_signature.entry_ref(signature).or_default(),
            None => &mut group.without_signature,
        };
        known.extend(function.declared.cloned());
    }

    /// If not, every function of this name is shown under it alone.
    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The shortest text that no other function has: `push`, `push(int)` or `push [list.c:12]`.
    pub fn distinct_name<'a>(&self, function: FullName<'a>) -> Cow<'a, str> {
        let Some(group) = self.by_name.get(function.name) else {
            return function.name.into();
        };
        let text = match function.signature {
            Some(signature) if group.by_signature.len() > 1 => signature,
            _ => function.name,
        };
        let declarations = match function.signature {
            Some(signature) => group.by_signature.get(signature),
            None => Some(&group.without_signature),
        };
        match (function.declared, declarations) {
            (Some(own), Some(all)) if all.len() > 1 => {
                let neighbours = [all.range(..own).next_back(), all.range(own..).nth(1)];
                let shares_line = neighbours.iter().flatten().any(|it| it.is_on_line_of(own));
                format!("{text}{}", own.suffix(shares_line)).into()
            }
            _ => text.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function is its signature and its line, where it has them. All are called `f`.
    fn check(functions: &[(Option<&str>, Option<u32>)], expected: &[&str]) {
        let mut declarations = Vec::new();
        for (_, line) in functions {
            declarations.push(line.map(|line| Declaration {
                file_name: "a.c".into(),
                line,
                column: 0,
            }));
        }
        let mut namesakes = Namesakes::default();
        let mut names = Vec::new();
        for (&(signature, _), declared) in functions.iter().zip(&declarations) {
            let function = FullName {
                name: "f",
                signature,
                declared: declared.as_ref(),
            };
            namesakes.add(function);
            names.push(function);
        }
        let shown: Vec<_> = names
            .iter()
            .map(|it| namesakes.distinct_name(*it))
            .collect();
        assert_eq!(shown, expected);
    }

    #[test]
    fn one_function_keeps_its_plain_name() {
        check(
            &[(Some("f(int)"), None), (Some("f(int)"), Some(3))],
            &["f", "f"],
        );
        check(
            &[(None, None), (None, Some(3)), (None, Some(3))],
            &["f", "f", "f"],
        );
    }

    #[test]
    fn namesakes_get_only_what_tells_them_apart() {
        check(
            &[(Some("f(int)"), Some(3)), (Some("f()"), Some(9))],
            &["f(int)", "f()"],
        );
        check(
            &[(None, Some(3)), (None, Some(9))],
            &["f [a.c:3]", "f [a.c:9]"],
        );
        check(
            &[
                (Some("f()"), Some(3)),
                (Some("f()"), Some(9)),
                (Some("f(int)"), Some(5)),
            ],
            &["f() [a.c:3]", "f() [a.c:9]", "f(int)"],
        );
    }
}
