//! The syntax of perf's configuration files, which is git's.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `section.name`, in lower case.
    pub key: String,
    pub value: String,
    /// Counted from 0. A value goes on after a backslash at the end of a line.
    pub lines: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub entries: Vec<Entry>,
    pub mistakes: Vec<Mistake>,
    headings: Vec<Heading>,
}

/// A line that was passed over.
#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub message: &'static str,
}

#[derive(Debug)]
struct Heading {
    section: String,
    line: usize,
}

impl Parsed {
    /// The line after the section's last heading or setting.
    fn end_of(&self, section: &str) -> Option<usize> {
        let heading = self.headings.iter().rfind(|it| it.section == section)?;
        let last = self
            .entries
            .iter()
            .rfind(|entry| split_key(&entry.key).is_some_and(|(known, _)| known == section));
        let end_of_last = last.map_or(0, |entry| entry.lines.end);
        Some(end_of_last.max(heading.line + 1))
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
}

/// The section and the name of a well-formed key.
pub fn split_key(key: &str) -> Option<(&str, &str)> {
    key.rsplit_once('.')
        .filter(|(section, name)| section.split('.').all(is_name) && is_name(name))
}

pub fn parse(text: &str) -> Parsed {
    let mut parser = Parser {
        lines: text.lines(),
        next: 0,
        section: None,
        parsed: Parsed::default(),
    };
    while let Some(line) = parser.next_line() {
        parser.parse_line(line.trim_start());
    }
    parser.parsed
}

struct Parser<'a> {
    lines: std::str::Lines<'a>,
    /// The number of the next line.
    next: usize,
    section: Option<String>,
    parsed: Parsed,
}

impl<'a> Parser<'a> {
    fn next_line(&mut self) -> Option<&'a str> {
        let line = self.lines.next()?;
        self.next += 1;
        Some(line)
    }

    /// A line may have a heading, a setting, or both.
    fn parse_line(&mut self, mut text: &'a str) {
        let line = self.next - 1;
        if let Some(rest) = text.strip_prefix('[') {
            let (heading, rest) = rest.split_once(']').unwrap_or_default();
            self.start_section(heading, line);
            text = rest.trim_start();
        }
        if text.is_empty() || text.starts_with(['#', ';']) {
            return;
        }
        match self.parse_setting(text, line) {
            Ok(entry) => self.parsed.entries.push(entry),
            Err(message) => self.parsed.mistakes.push(Mistake { line, message }),
        }
    }

    fn start_section(&mut self, heading: &str, line: usize) {
        let parts: Vec<&str> = heading
            .split_whitespace()
            .map(|part| part.trim_matches('"'))
            .collect();
        let section = parts.join(".").to_lowercase();
        if section.is_empty() {
            self.section = None;
            let message = "a section is written as [NAME]";
            self.parsed.mistakes.push(Mistake { line, message });
        } else {
            self.section = Some(section.clone());
            self.parsed.headings.push(Heading { section, line });
        }
    }

    fn parse_setting(&mut self, text: &'a str, line: usize) -> Result<Entry, &'static str> {
        let (name, rest) = text.split_at(text.find(['=', '#', ';']).unwrap_or(text.len()));
        // The value is read first, since its further lines belong to it even if it is not used.
        let value = match rest.strip_prefix('=') {
            Some(rest) => parse_value(rest, &mut || self.next_line()),
            None => Ok("true".into()),
        };
        let name = name.trim().to_lowercase();
        if !is_name(&name) {
            return Err("a setting is written as NAME = VALUE");
        }
        let section = self
            .section
            .as_ref()
            .ok_or("the setting is in no [section]")?;
        Ok(Entry {
            key: format!("{section}.{name}"),
            value: value?,
            lines: line..self.next,
        })
    }
}

fn parse_value<'a>(
    text: &'a str,
    next_line: &mut dyn FnMut() -> Option<&'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    let mut characters = text.chars();
    let mut quoted = false;
    let mut space_is_due = false;
    while let Some(character) = characters.next() {
        if !quoted && character.is_whitespace() {
            space_is_due = !value.is_empty();
            continue;
        }
        if !quoted && "#;".contains(character) {
            break;
        }
        if space_is_due {
            value.push(' ');
            space_is_due = false;
        }
        match character {
            '"' => quoted = !quoted,
            '\\' => match characters.next() {
                None => characters = next_line().unwrap_or_default().chars(),
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some('b') => value.push('\x08'),
                Some(literal @ ('\\' | '"')) => value.push(literal),
                Some(_) => return Err("a backslash is written twice"),
            },
            _ => value.push(character),
        }
    }
    if quoted {
        Err("a quote is not closed")
    } else {
        Ok(value)
    }
}

fn quoted(value: &str) -> String {
    let escaped = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    if parse_value(&escaped, &mut || None).is_ok_and(|read| read == value) {
        escaped
    } else {
        format!("\"{escaped}\"")
    }
}

/// `text` with one setting changed or added. Everything else stays, comments included.
pub fn with_setting(text: &[u8], section: &str, name: &str, value: &str) -> Vec<u8> {
    let parsed = parse(&String::from_utf8_lossy(text));
    let key = format!("{section}.{name}");
    let mut lines: Vec<&[u8]> = bstr::ByteSlice::lines(text).collect();
    let mut new = vec![format!("\t{name} = {}", quoted(value))];

    let place = if let Some(entry) = parsed.entries.iter().rfind(|entry| entry.key == key) {
        // A setting may share its line with its heading.
        if parsed
            .headings
            .iter()
            .any(|it| it.line == entry.lines.start)
        {
            new.insert(0, format!("[{section}]"));
        }
        entry.lines.clone()
    } else if let Some(end) = parsed.end_of(section) {
        end..end
    } else {
        new.insert(0, format!("[{section}]"));
        lines.len()..lines.len()
    };

    lines.splice(place, new.iter().map(String::as_bytes));
    lines.push(b"");
    lines.join(&b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> Vec<String> {
        parse(text)
            .entries
            .iter()
            .map(|entry| format!("{}={}", entry.key, entry.value))
            .collect()
    }

    #[test]
    fn values_have_quotes_comments_and_continuations() {
        let text = "# top\n[TUI]\n\tReport = off ; why\r\n\tbare\n[a \"b\"] c = \"x  #\" y\\\nz\n";
        assert_eq!(
            settings(text),
            ["tui.report=off", "tui.bare=true", "a.b.c=x  # yz"]
        );
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let parsed = parse("early = 1\n[tui]\nwhat is this\nopen = \"x\nreport = off\n[oops\n");
        assert_eq!(
            parsed
                .mistakes
                .iter()
                .map(|mistake| mistake.line)
                .collect::<Vec<_>>(),
            [0, 2, 3, 5]
        );
        assert_eq!(parsed.entries.len(), 1);
    }

    fn with_setting(text: &str, section: &str, name: &str, value: &str) -> String {
        String::from_utf8(super::with_setting(text.as_bytes(), section, name, value)).unwrap()
    }

    #[test]
    fn a_change_keeps_the_rest_of_the_file() {
        let text = "# mine\n[tui]\n\treport = on\n[report] children = no\n";
        assert_eq!(
            with_setting(text, "tui", "report", "off"),
            text.replace("= on", "= off")
        );
        assert_eq!(
            with_setting(text, "tui", "top", "off"),
            text.replace("on\n", "on\n\ttop = off\n")
        );
        assert_eq!(
            settings(&with_setting(text, "report", "children", "1")),
            ["tui.report=on", "report.children=1"]
        );
        for value in [" a # b ", "C:\\\"x\"\n", ""] {
            assert_eq!(
                settings(&with_setting("", "a", "b", value)),
                [format!("a.b={value}")]
            );
        }
    }
}
