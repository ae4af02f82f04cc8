//! `[NAME=]ARGUMENT[:TYPE][@user]`

use std::str::FromStr;

use super::{Result, is_identifier, is_identifier_character, parse_number};
use crate::error::SyntaxError;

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

    /// Whether the kernel takes it as it is, with no help from DWARF or BTF.
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.root, Root::Raw(_))
    }

    /// The name of its field in the event. The kernel numbers those that have none.
    pub(crate) fn field_name(&self) -> Option<&str> {
        let member = self.steps.iter().rev().find_map(|step| match step {
            Step::Member(name) | Step::PointedMember(name) if is_identifier(name) => Some(name),
            _ => None,
        });
        // `$vars` takes its names from the file, where one could hold a line for the kernel's list
        // of probes.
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
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Argument> {
        let mut path = text;
        let mut name = None;
        // A constant string, `\"a=b"`, may hold `=` and `:`.
        if let Some((before, after)) = path.split_once('=')
            && !before.starts_with('\\')
        {
            if !is_identifier(before) {
                return Err(SyntaxError::ArgumentName(before.into()));
            }
            name = Some(before.to_owned());
            path = after;
        }
        let in_user_memory = path.ends_with("@user");
        path = path.strip_suffix("@user").unwrap_or(path);
        let mut cast = None;
        if let Some((before, after)) = path.rsplit_once(':')
            && !path.ends_with('"')
        {
            cast = Some(parse_cast(after)?);
            path = before;
        }

        if matches!(path, "$params" | "$vars") && text != path {
            return Err(SyntaxError::DecoratedList(path.into()));
        }
        let Some((root, steps)) = split_root(path, cast.as_ref()) else {
            return Err(SyntaxError::Argument(text.into()));
        };
        Ok(Argument {
            name,
            root,
            steps: parse_steps(steps).ok_or_else(|| SyntaxError::Steps(text.into()))?,
            cast,
            in_user_memory,
            text: text.into(),
        })
    }
}

/// The root, and the text of the steps that follow it.
fn split_root<'a>(path: &'a str, cast: Option<&Cast>) -> Option<(Root, &'a str)> {
    // A bare `$retval` needs no type, and so is left to the kernel.
    if let Some(steps) = path.strip_prefix("$retval")
        && (!steps.is_empty() || matches!(cast, Some(Cast::Style(_))))
    {
        return Some((Root::ReturnValue, steps));
    }
    let (first, steps) = split_word(path);
    match path {
        "$params" => Some((Root::Parameters, "")),
        "$vars" => Some((Root::Variables, "")),
        _ if path.starts_with(['%', '$', '@', '+', '-', '\\']) => {
            Some((Root::Raw(path.into()), ""))
        }
        _ if is_identifier(first) => Some((Root::Variable(first.into()), steps)),
        _ => None,
    }
}

fn split_word(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(is_identifier_character);
    text.split_at(text.len() - rest.len())
}

fn parse_steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix('[') {
            let (index, after) = after.split_once(']')?;
            steps.push(Step::Index(parse_index(index)?));
            rest = after;
        } else if let Some(after) = rest.strip_prefix("->") {
            rest = after;
            steps.push(Step::PointedMember(take_member(&mut rest)?));
        } else {
            rest = rest.strip_prefix('.')?;
            steps.push(Step::Member(take_member(&mut rest)?));
        }
    }
    Some(steps)
}

/// It may be negative, or in hex.
fn parse_index(text: &str) -> Option<i64> {
    match text.parse() {
        Ok(index) => Some(index),
        Err(_) => parse_number(text)?.try_into().ok(),
    }
}

fn take_member(rest: &mut &str) -> Option<String> {
    let (name, after) = split_word(rest);
    if name.is_empty() {
        return None;
    }
    *rest = after;
    Some(name.into())
}

fn parse_cast(text: &str) -> Result<Cast> {
    if let [style @ (b's' | b'u' | b'x')] = text.as_bytes() {
        return Ok(Cast::Style(char::from(*style)));
    }
    let element = text.split('[').next().unwrap_or(text);
    let is_array = element != text;
    let bits = element.strip_prefix(['s', 'u', 'x']);
    let is_value = matches!(bits, Some("8" | "16" | "32" | "64"))
        || (element.starts_with('b') && element.contains('@'))
        || matches!(element, "char" | "symbol" | "symstr" | "%pd" | "%pD");
    if is_value && !is_array {
        Ok(Cast::Value(text.into()))
    } else if is_value || matches!(element, "string" | "ustring") {
        Ok(Cast::Pointed(text.into()))
    } else {
        Err(SyntaxError::Type(text.into()))
    }
}
