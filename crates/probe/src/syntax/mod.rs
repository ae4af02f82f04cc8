//! What people write on the command line.

mod argument;
mod filter;
mod text;

use std::ops::RangeInclusive;
use std::str::FromStr;

pub use self::argument::{Argument, Cast, Root, Step};
pub use self::filter::Filter;
use self::text::Text;
use crate::error::SyntaxError;

type Result<T> = std::result::Result<T, SyntaxError>;

/// What starts each of `@FILE`, `+OFFSET`, `:LINE` and `%return`.
const SUFFIX_MARKS: &str = "@+:%";
/// The kernel's limit for the name of an event or a group.
pub(crate) const MAX_EVENT_NAME: usize = 63;

/// Where in a function a probe goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    Entry,
    Return,
    Offset(u64),
    /// Counted from the line that declares the function.
    Line(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    Function {
        name: String,
        file: Option<String>,
        within: Within,
    },
    Line {
        file: String,
        line: u64,
    },
    /// An SDT marker; both parts may be patterns.
    Marker {
        provider: String,
        name: String,
    },
}

impl Point {
    pub(crate) fn within(&self) -> Within {
        match self {
            Point::Function { within, .. } => *within,
            Point::Line { .. } | Point::Marker { .. } => Within::Entry,
        }
    }

    /// Whether a probe may go after a function's prologue in place of its first instruction.
    pub(crate) fn may_skip_prologue(&self) -> bool {
        !matches!(self.within(), Within::Offset(_) | Within::Return)
    }
}

/// `[GROUP:][EVENT=]POINT [ARGUMENT]...`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub group: Option<String>,
    pub event: Option<String>,
    pub point: Point,
    /// The point as it was typed.
    pub point_text: String,
    pub arguments: Vec<Argument>,
}

impl Description {
    pub fn is_marker(&self) -> bool {
        matches!(self.point, Point::Marker { .. })
    }

    /// Whether an argument needs DWARF or BTF.
    pub(crate) fn has_variables(&self) -> bool {
        !self.arguments.iter().all(Argument::is_raw)
    }
}

impl FromStr for Description {
    type Err = SyntaxError;

    fn from_str(whole: &str) -> Result<Description> {
        let (mut point, rest) = first_word(whole)?;
        let mut group = None;
        let mut event = None;
        if let Some((mut names, _, after)) = point.split_at_any("=") {
            if let Some((before, _, after)) = names.split_at_any(":") {
                group = Some(event_name(&before)?);
                names = after;
            }
            event = Some(event_name(&names)?);
            point = after;
        } else if let Some((before, ':', after)) = point.split_at_any(SUFFIX_MARKS)
            && is_group(&before.to_string(), &after.to_string())
        {
            group = Some(event_name(&before)?);
            point = after;
        }

        let arguments = rest.split_whitespace().map(str::parse);
        Ok(Description {
            group,
            event,
            arguments: arguments.collect::<Result<_>>()?,
            point: parse_point(&point)?,
            point_text: point.to_string(),
        })
    }
}

/// Whether `before:after` is `GROUP:POINT`, and neither `FUNC:LINE` nor `sdt_PROVIDER:MARKER`.
fn is_group(before: &str, after: &str) -> bool {
    is_identifier(before)
        && !before.starts_with("sdt_")
        && after.starts_with(|first: char| !first.is_ascii_digit())
}

/// A lazy pattern may hold any punctuation, so it is refused before that is read.
fn first_word(whole: &str) -> Result<(Text, &str)> {
    let word = Text::first_word(whole.trim());
    let has_pattern = match &word {
        Ok((word, _)) => word.has_any(";"),
        Err(_) => whole.contains(';'),
    };
    if has_pattern {
        return Err(SyntaxError::LazyPattern);
    }
    word
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(is_identifier_character)
}

pub(crate) fn is_identifier_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn event_name(text: &Text) -> Result<String> {
    let name = text.to_string();
    if !is_identifier(&name) || name.len() > MAX_EVENT_NAME {
        let limit = MAX_EVENT_NAME;
        return Err(SyntaxError::EventName { name, limit });
    }
    Ok(name)
}

pub(crate) fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn parse_line(text: &str) -> Result<u64> {
    parse_number(text).ok_or_else(|| SyntaxError::LineNumber(text.into()))
}

fn parse_offset(text: &str) -> Result<u64> {
    parse_number(text).ok_or_else(|| SyntaxError::Offset(text.into()))
}

/// `read.c` is a file, but `read.isra.0` and `main.main` are functions.
fn is_file_name(name: &Text) -> bool {
    const ENDINGS: &str =
        "c h cc hh cpp hpp cxx hxx c++ C H tcc ipp inl inc rs go zig S s m mm d f f90 adb";
    let name = name.to_string();
    name.rsplit_once('.').is_some_and(|(stem, ending)| {
        stem.contains('/') || ENDINGS.split(' ').any(|it| it == ending)
    })
}

fn parse_point(text: &Text) -> Result<Point> {
    let whole = text.to_string();
    if is_marker(&whole) {
        let marker = whole.trim_start_matches('%');
        let (provider, name) = marker.split_once(':').unwrap_or(("*", marker));
        return Ok(Point::Marker {
            provider: provider.trim_start_matches("sdt_").into(),
            name: name.into(),
        });
    }
    if let Some((file, _, line)) = text.split_at_any(":")
        && is_file_name(&file)
        && !file.has_any("@")
    {
        return Ok(Point::Line {
            file: file.to_string(),
            line: parse_line(&line.to_string())?,
        });
    }

    let (name, suffixes) = text.until_any(SUFFIX_MARKS);
    let Suffixes { file, within } = Suffixes::parse(suffixes, &whole)?;
    let within = match within {
        None | Some(Within::Offset(0) | Within::Line(0)) => Within::Entry,
        Some(within) => within,
    };
    if name.is_empty() {
        return match (file, within) {
            (Some(file), Within::Line(line)) => Ok(Point::Line { file, line }),
            _ => Err(SyntaxError::NoFunction(whole)),
        };
    }
    if is_file_name(&name) {
        return Err(SyntaxError::FileWithoutLine(name.to_string()));
    }
    let name = name.to_string();
    Ok(Point::Function { name, file, within })
}

/// `%MARKER` or `sdt_PROVIDER:MARKER`, but not `sdt_init:2` or `sdt_a::b`.
fn is_marker(point: &str) -> bool {
    if point.starts_with('%') {
        return true;
    }
    let Some((provider, name)) = point.split_once(':') else {
        return false;
    };
    provider.starts_with("sdt_") && !name.starts_with(|it: char| it.is_ascii_digit() || it == ':')
}

/// What follows a function's name, in any order.
#[derive(Default)]
struct Suffixes {
    file: Option<String>,
    within: Option<Within>,
}

impl Suffixes {
    fn parse(mut rest: Text, point: &str) -> Result<Suffixes> {
        let mut found = Suffixes::default();
        while let Some((_, mark, after)) = rest.split_at_any(SUFFIX_MARKS) {
            let (value, next) = after.until_any(SUFFIX_MARKS);
            rest = next;
            let value = value.to_string();
            let within = match mark {
                '@' if !value.is_empty() => {
                    set_once(&mut found.file, value, point)?;
                    continue;
                }
                '+' => Within::Offset(parse_offset(&value)?),
                ':' => Within::Line(parse_line(&value)?),
                '%' if value == "return" => Within::Return,
                _ => return Err(SyntaxError::UnknownSuffix(format!("{mark}{value}"))),
            };
            set_once(&mut found.within, within, point)?;
        }
        Ok(found)
    }
}

fn set_once<T>(suffix: &mut Option<T>, value: T, point: &str) -> Result<()> {
    if suffix.is_some() {
        return Err(SyntaxError::RepeatedSuffix(point.into()));
    }
    *suffix = Some(value);
    Ok(())
}

/// `FUNC[@FILE][:FIRST[+COUNT|-LAST]]` or `FILE[:FIRST[+COUNT|-LAST]]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineRange {
    pub function: Option<String>,
    pub file: Option<String>,
    /// With a function, counted from the line that declares it.
    pub lines: RangeInclusive<u64>,
}

impl FromStr for LineRange {
    type Err = SyntaxError;

    fn from_str(whole: &str) -> Result<LineRange> {
        let (text, _) = first_word(whole)?;
        let (subject, range) = text.until_any(":");
        let lines = match range.to_string().strip_prefix(':') {
            Some(range) => parse_lines(range)?,
            None => 0..=u64::MAX,
        };
        if lines.is_empty() {
            return Err(SyntaxError::EmptyRange(whole.into()));
        }

        let mut range = LineRange {
            function: None,
            file: None,
            lines,
        };
        if let Some((function, _, file)) = subject.split_at_any("@") {
            if !function.is_empty() {
                range.function = Some(function.to_string());
            }
            range.file = Some(file.to_string());
        } else if is_file_name(&subject) {
            range.file = Some(subject.to_string());
        } else {
            range.function = Some(subject.to_string());
        }
        Ok(range)
    }
}

/// `FIRST[+COUNT|-LAST]`
fn parse_lines(text: &str) -> Result<RangeInclusive<u64>> {
    let (first, rest) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let first = parse_line(first)?;
    if let Some(last) = rest.strip_prefix('-') {
        return Ok(first..=parse_line(last)?);
    }
    if let Some(count) = rest.strip_prefix('+') {
        return Ok(first..=first.saturating_add(parse_line(count)?).saturating_sub(1));
    }
    Ok(first..=u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(name: &str, file: Option<&str>, within: Within) -> Point {
        Point::Function {
            name: name.into(),
            file: file.map(Into::into),
            within,
        }
    }

    #[test]
    fn points() {
        let line = |file: &str| Point::Line {
            file: file.into(),
            line: 7,
        };
        let marker = |provider: &str| Point::Marker {
            provider: provider.into(),
            name: "go".into(),
        };
        for (text, point) in [
            ("f", function("f", None, Within::Entry)),
            (
                "f@a/b.c+0x10",
                function("f", Some("a/b.c"), Within::Offset(16)),
            ),
            ("f:3@b.c x", function("f", Some("b.c"), Within::Line(3))),
            ("f@b.c:3", function("f", Some("b.c"), Within::Line(3))),
            (
                "e=f.isra.0%return",
                function("f.isra.0", None, Within::Return),
            ),
            ("sdt_init:2", function("sdt_init", None, Within::Line(2))),
            ("a::B::c:2", function("a::B::c", None, Within::Line(2))),
            (
                "<a::B as c::D>::e%return x",
                function("<a::B as c::D>::e", None, Within::Return),
            ),
            (
                "a::f(int, char*) const x",
                function("a::f(int, char*) const", None, Within::Entry),
            ),
            (
                "A::operator+=+4",
                function("A::operator+=", None, Within::Offset(4)),
            ),
            (
                "A::operator<%return",
                function("A::operator<", None, Within::Return),
            ),
            (
                "operator new size",
                function("operator new", None, Within::Entry),
            ),
            ("f\\@V2", function("f@V2", None, Within::Entry)),
            ("lib/a+b.c:7", line("lib/a+b.c")),
            ("@odd:7", line("odd")),
            ("%sdt_app:go", marker("app")),
            ("sdt_app:go", marker("app")),
            ("%go", marker("*")),
        ] {
            assert_eq!(
                text.parse::<Description>().map(|it| it.point),
                Ok(point),
                "{text}"
            );
        }
    }

    #[test]
    fn groups_and_events() {
        let names = |text: &str| {
            text.parse::<Description>()
                .map(|it| format!("{:?} {:?}", it.group, it.event))
                .unwrap()
        };
        assert_eq!(names("g:e=a::f x=y"), r#"Some("g") Some("e")"#);
        assert_eq!(names("g:f:3"), r#"Some("g") None"#);
        assert_eq!(names("a::f:3 x=y"), "None None");
    }

    #[test]
    fn mistakes() {
        for text in [
            "", "f+x", "f+1:2", "f%ret", "a-b=f", "=f", "a.c", "a.c:x", "f;x=*", "f<int", "f@",
            "f a-b", "f a:u7",
        ] {
            assert!(text.parse::<Description>().is_err(), "{text}");
        }
    }

    #[test]
    fn patterns_are_refused_by_name() {
        for text in ["f;rq=*", "e=f;rq=*", "a.c;g(*", "f@a.c;x"] {
            assert_eq!(text.parse::<Description>(), Err(SyntaxError::LazyPattern));
            assert_eq!(text.parse::<LineRange>(), Err(SyntaxError::LazyPattern));
        }
    }

    #[test]
    fn line_ranges() {
        let range = |text: &str| {
            text.parse::<LineRange>()
                .map(|it| (it.function.is_some(), it.file.is_some(), it.lines))
        };
        assert_eq!(range("a::f"), Ok((true, false, 0..=u64::MAX)));
        assert_eq!(range("f@a.c:2+3"), Ok((true, true, 2..=4)));
        assert_eq!(range("a-b.c:2-3"), Ok((false, true, 2..=3)));
        assert!(range("f:3-2").is_err());
    }
}
