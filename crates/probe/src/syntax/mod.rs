//! What people write on the command line.

mod argument;
mod filter;
mod text;

use std::ops::RangeInclusive;
use std::str::FromStr;

pub use self::argument::{Argument, Cast, Root, Step};
pub use self::filter::Filter;
use self::text::Text;
use crate::error::{Error, Result, fail};

/// The kernel's limit for the name of an event or a group.
pub(crate) const MAX_EVENT_NAME: usize = 63;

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

impl FromStr for Description {
    type Err = Error;

    fn from_str(whole: &str) -> Result<Description> {
        let (first, rest) = first_word(whole)?;
        let (mut group, mut event, mut point) = (None, None, first.clone());
        if let Some((names, _, after)) = first.split_at_any("=") {
            point = after;
            (group, event) = match names.split_at_any(":") {
                Some((group, _, event)) => (Some(event_name(&group)?), Some(event_name(&event)?)),
                None => (None, Some(event_name(&names)?)),
            };
        } else if let Some((before, ':', after)) = first.split_at_any(":@+%")
            && !before.is_empty()
            && !before.to_string().starts_with("sdt_")
            && after
                .to_string()
                .starts_with(|first: char| !first.is_ascii_digit())
            && is_identifier(&before.to_string())
        {
            (group, point) = (Some(event_name(&before)?), after);
        }
        let arguments = rest
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_>>()?;
        Ok(Description {
            group,
            event,
            point: parse_point(&point)?,
            point_text: point.to_string(),
            arguments,
        })
    }
}

/// A pattern may hold any punctuation, so it is refused before that is read.
fn first_word(whole: &str) -> Result<(Text, &str)> {
    let word = Text::first_word(whole.trim());
    if word.as_ref().map_or(whole.contains(';'), |(word, _)| {
        word.split_at_any(";").is_some()
    }) {
        return fail!(
            "`FUNC;PATTERN` and `FILE;PATTERN` are not supported; `ferf probe -L FUNC` shows line numbers"
        );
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
    match text.to_string() {
        name if is_identifier(&name) && name.len() <= MAX_EVENT_NAME => Ok(name),
        name => fail!(
            "`{name}` cannot name an event or a group: use up to {MAX_EVENT_NAME} letters, digits and `_`"
        ),
    }
}

pub(crate) fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn number(text: &str, meaning: &str) -> Result<u64> {
    parse_number(text).map_or_else(|| fail!("`{text}` is not {meaning}"), Ok)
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
    let is_marker = |(_, name): (&str, &str)| {
        whole.starts_with("sdt_") && !name.starts_with(|it| matches!(it, '0'..=':'))
    };
    if whole.starts_with('%') || whole.split_once(':').is_some_and(is_marker) {
        let marker = whole.trim_start_matches('%');
        let (provider, name) = marker.split_once(':').unwrap_or(("*", marker));
        return Ok(Point::Marker {
            provider: provider.trim_start_matches("sdt_").into(),
            name: name.into(),
        });
    }
    if let Some((file, _, line)) = text
        .split_at_any(":")
        .filter(|(it, ..)| is_file_name(it) && it.split_at_any("@").is_none())
    {
        return Ok(Point::Line {
            file: file.to_string(),
            line: number(&line.to_string(), "a line number")?,
        });
    }
    let (name, mut rest) = text.until_any("@+:%");
    let (mut file, mut within) = (None, None);
    while let Some((_, mark, after)) = rest.split_at_any("@+:%") {
        let value;
        (value, rest) = after.until_any("@+:%");
        let repeated = match (mark, value.to_string()) {
            ('@', value) if !value.is_empty() => file.replace(value).is_some(),
            ('+', value) => within
                .replace(Within::Offset(number(&value, "an offset")?))
                .is_some(),
            (':', value) => within
                .replace(Within::Line(number(&value, "a line number")?))
                .is_some(),
            ('%', value) if value == "return" => within.replace(Within::Return).is_some(),
            (_, value) => {
                return fail!("`{mark}{value}` is none of @FILE, +OFFSET, :LINE and %return");
            }
        };
        if repeated {
            return fail!("`{whole}` may have one @FILE, and one of +OFFSET, :LINE and %return");
        }
    }
    let within = within
        .filter(|within| !matches!(within, Within::Offset(0) | Within::Line(0)))
        .unwrap_or(Within::Entry);
    match (name.is_empty(), file, within) {
        (true, Some(file), Within::Line(line)) => Ok(Point::Line { file, line }),
        (true, ..) => fail!("`{whole}` names no function"),
        _ if is_file_name(&name) => fail!("`{name}` is a file, and needs a line: {name}:LINE"),
        (_, file, within) => Ok(Point::Function {
            name: name.to_string(),
            file,
            within,
        }),
    }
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
    type Err = Error;

    fn from_str(whole: &str) -> Result<LineRange> {
        let (text, _) = first_word(whole)?;
        let (subject, range) = text.until_any(":");
        let range = range.to_string();
        let line = |text| number(text, "a line number");
        let lines = match range
            .strip_prefix(':')
            .map(|range| range.split_at(range.find(['+', '-']).unwrap_or(range.len())))
        {
            None => 0..=u64::MAX,
            Some((first, "")) => line(first)?..=u64::MAX,
            Some((first, last)) if last.starts_with('-') => line(first)?..=line(&last[1..])?,
            Some((first, count)) => {
                line(first)?
                    ..=line(first)?
                        .saturating_add(line(&count[1..])?)
                        .saturating_sub(1)
            }
        };
        let (function, file) = match subject.split_at_any("@") {
            Some((function, _, file)) => (
                Some(function.to_string()).filter(|it| !it.is_empty()),
                Some(file.to_string()),
            ),
            None if is_file_name(&subject) => (None, Some(subject.to_string())),
            None => (Some(subject.to_string()), None),
        };
        if lines.is_empty() {
            fail!("`{whole}` ends before it starts")
        } else {
            Ok(LineRange {
                function,
                file,
                lines,
            })
        }
    }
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
            assert!(
                text.parse::<Description>()
                    .unwrap_err()
                    .0
                    .contains("FUNC;PATTERN"),
                "{text}"
            );
            assert!(
                text.parse::<LineRange>()
                    .unwrap_err()
                    .0
                    .contains("FUNC;PATTERN"),
                "{text}"
            );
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
