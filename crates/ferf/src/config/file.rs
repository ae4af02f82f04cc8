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
    /// Lines that were passed over, each with what is wrong with it.
    pub mistakes: Vec<(usize, &'static str)>,
    sections: Vec<(String, usize)>,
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
    let mut parsed = Parsed::default();
    let lines: Vec<&str> = text.lines().collect();
    let (mut section, mut next) = (None, 0);
    while let Some(line) = lines.get(next) {
        let (number, mut line) = (next, line.trim_start());
        next += 1;
        if let Some(rest) = line.strip_prefix('[') {
            let (heading, rest) = rest.split_once(']').unwrap_or_default();
            let parts: Vec<&str> = heading
                .split_whitespace()
                .map(|part| part.trim_matches('"'))
                .collect();
            (section, line) = (
                Some(parts.join(".").to_lowercase()).filter(|it| !it.is_empty()),
                rest.trim_start(),
            );
            match &section {
                Some(name) => parsed.sections.push((name.clone(), number)),
                None => parsed
                    .mistakes
                    .push((number, "a section is written as [NAME]")),
            }
        }
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let (name, rest) = line.split_at(line.find(['=', '#', ';']).unwrap_or(line.len()));
        let mut more = || lines.get(next).copied().inspect(|_| next += 1);
        let value = rest
            .strip_prefix('=')
            .map_or(Ok("true".into()), |rest| parse_value(rest, &mut more));
        match (&section, value) {
            _ if !is_name(name.trim()) => parsed
                .mistakes
                .push((number, "a setting is written as NAME = VALUE")),
            (None, _) => parsed
                .mistakes
                .push((number, "the setting is in no [section]")),
            (_, Err(mistake)) => parsed.mistakes.push((number, mistake)),
            (Some(section), Ok(value)) => {
                let key = format!("{section}.{}", name.trim().to_lowercase());
                parsed.entries.push(Entry {
                    key,
                    value,
                    lines: number..next,
                });
            }
        }
    }
    parsed
}

fn parse_value<'a>(
    text: &'a str,
    next_line: &mut dyn FnMut() -> Option<&'a str>,
) -> Result<String, &'static str> {
    let (mut value, mut characters) = (String::new(), text.chars());
    let (mut quoted, mut space_is_due) = (false, false);
    while let Some(character) = characters.next() {
        if !quoted && character.is_whitespace() {
            space_is_due = !value.is_empty();
            continue;
        }
        if !quoted && "#;".contains(character) {
            break;
        }
        value.extend(std::mem::take(&mut space_is_due).then_some(' '));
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
    let heading = parsed
        .sections
        .iter()
        .rfind(|(known, _)| known == section)
        .map(|(_, line)| *line);
    let place = match (
        parsed.entries.iter().rfind(|entry| entry.key == key),
        heading,
    ) {
        (Some(entry), _) => {
            // A setting may share its line with its heading.
            if parsed
                .sections
                .iter()
                .any(|(_, line)| *line == entry.lines.start)
            {
                new.insert(0, format!("[{section}]"));
            }
            entry.lines.clone()
        }
        (None, Some(heading)) => {
            let is_below =
                |entry: &&Entry| split_key(&entry.key).is_some_and(|(known, _)| known == section);
            let end = parsed
                .entries
                .iter()
                .rfind(is_below)
                .map_or(0, |entry| entry.lines.end)
                .max(heading + 1);
            end..end
        }
        (None, None) => {
            new.insert(0, format!("[{section}]"));
            lines.len()..lines.len()
        }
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
                .map(|(line, _)| *line)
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
