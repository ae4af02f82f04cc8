//! `[NAME=]ARGUMENT[:TYPE][@user]`

use std::str::FromStr;

use super::{is_identifier, is_identifier_character, parse_number};
use crate::error::{Error, Result, fail};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    Variable(String),
    ReturnValue,
    /// `$params`
    Parameters,
    /// `$vars`
    Variables,
    /// In the kernel's own syntax, such as `%di` or `+8(%sp)`.
    Raw(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Member(String),
    PointedMember(String),
    Index(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cast {
    /// `s`, `u` or `x`, at the value's own size.
    Style(char),
    /// A type of the kernel's that reads the value itself.
    Value(String),
    /// A string or an array: it reads what a pointer points to.
    Pointed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: Option<String>,
    pub root: Root,
    pub steps: Vec<Step>,
    pub cast: Option<Cast>,
    /// The pointer that is followed last leads into user memory.
    pub in_user_memory: bool,
    /// As it was typed.
    pub text: String,
}

impl Argument {
    pub(crate) fn variable(name: &str) -> Argument {
        let root = Root::Variable(name.into());
        Argument {
            name: None,
            root,
            steps: vec![],
            cast: None,
            in_user_memory: false,
            text: name.into(),
        }
    }

    /// The name of its field in the event. The kernel numbers those that have none.
    pub(crate) fn field_name(&self) -> Option<&str> {
        let member = self.steps.iter().rev().find_map(|step| match step {
            Step::Member(name) | Step::PointedMember(name) if is_identifier(name) => Some(name),
            _ => None,
        });
        // `$vars` takes its names from the file, where one could hold a line for the kernel's list of probes.
        let variable = match &self.root {
            Root::Variable(name) if is_identifier(name) => Some(name),
            _ => None,
        };
        self.name
            .as_ref()
            .or(member)
            .or(variable)
            .map(String::as_str)
    }
}

impl FromStr for Argument {
    type Err = Error;

    fn from_str(text: &str) -> Result<Argument> {
        let (name, rest) = match text
            .split_once('=')
            .filter(|(name, _)| !name.starts_with('\\'))
        {
            Some((name, rest)) if is_identifier(name) => (Some(name.to_owned()), rest),
            Some((name, _)) => {
                return fail!("`{name}` cannot name an argument: use letters, digits and `_`");
            }
            None => (None, text),
        };
        let (rest, in_user_memory) = rest
            .strip_suffix("@user")
            .map_or((rest, false), |rest| (rest, true));
        let (path, cast) = match rest.rsplit_once(':').filter(|_| !rest.ends_with('"')) {
            Some((path, cast)) => (path, Some(parse_cast(cast)?)),
            None => (rest, None),
        };
        let (first, steps) = path
            .strip_prefix("$retval")
            .map_or_else(|| word(path), |steps| ("$retval", steps));
        let (root, steps) = match path {
            "$params" | "$vars" if text != path => {
                return fail!("`{path}` takes no name and no type");
            }
            "$params" => (Root::Parameters, ""),
            "$vars" => (Root::Variables, ""),
            _ if first == "$retval"
                && (!steps.is_empty() || matches!(cast, Some(Cast::Style(_)))) =>
            {
                (Root::ReturnValue, steps)
            }
            _ if path.starts_with(['%', '$', '@', '+', '-', '\\']) => (Root::Raw(path.into()), ""),
            _ if is_identifier(first) => (Root::Variable(first.into()), steps),
            _ => return fail!("`{text}` is neither a variable nor a register"),
        };
        match parse_steps(steps) {
            Some(steps) => Ok(Argument {
                name,
                root,
                steps,
                cast,
                in_user_memory,
                text: text.into(),
            }),
            None => {
                fail!("in `{text}`, only ->MEMBER, .MEMBER and [INDEX] may follow the variable")
            }
        }
    }
}

fn word(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|character| !is_identifier_character(character))
            .unwrap_or(text.len()),
    )
}

fn parse_steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = if let Some(index) = rest.strip_prefix('[') {
            let (index, after) = index.split_once(']')?;
            (
                Step::Index(
                    index
                        .parse()
                        .ok()
                        .or_else(|| parse_number(index)?.try_into().ok())?,
                ),
                after,
            )
        } else {
            let (name, after) = Some(word(rest.strip_prefix("->").or(rest.strip_prefix('.'))?))
                .filter(|it| !it.0.is_empty())?;
            (
                if rest.starts_with('.') {
                    Step::Member(name.into())
                } else {
                    Step::PointedMember(name.into())
                },
                after,
            )
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn parse_cast(text: &str) -> Result<Cast> {
    let (element, len) = text.split_at(text.find('[').unwrap_or(text.len()));
    let is_sized = element
        .strip_prefix(['s', 'u', 'x'])
        .is_some_and(|bits| ["8", "16", "32", "64"].contains(&bits));
    let is_bit_field = element.starts_with('b') && element.contains('@');
    let is_value =
        is_sized || is_bit_field || ["char", "symbol", "symstr", "%pd", "%pD"].contains(&element);
    match (element, len) {
        ("s" | "u" | "x", "") => Ok(Cast::Style(char::from(element.as_bytes()[0]))),
        (_, "") if is_value => Ok(Cast::Value(text.into())),
        _ if is_value || ["string", "ustring"].contains(&element) => Ok(Cast::Pointed(text.into())),
        _ => fail!(
            "`{text}` is not a type: use string, ustring, symbol, or s, u or x with 8, 16, 32 or 64"
        ),
    }
}
