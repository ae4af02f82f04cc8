//! Splits the text of `-e` into groups, events, terms and modifiers. It looks nothing up.

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Item<'a> {
    Single(Spec<'a>),
    Group {
        name: &'a str,
        members: Vec<Spec<'a>>,
        modifiers: &'a str,
    },
}

/// `head[/terms/][[:]modifiers]`
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Spec<'a> {
    pub text: &'a str,
    /// A name, a PMU, `SUBSYSTEM:NAME`, or a whole breakpoint.
    pub head: &'a str,
    pub terms: Option<Vec<Term<'a>>>,
    pub modifiers: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Term<'a> {
    pub name: &'a str,
    pub value: Option<&'a str>,
}

/// `is_event` tells `cycles:u`, an event with a modifier, from the tracepoint `u` of a subsystem
/// `cycles`.
pub(super) fn parse<'a>(
    text: &'a str,
    is_event: &dyn Fn(&str) -> bool,
) -> Result<Vec<Item<'a>>, String> {
    split_list(text)?
        .into_iter()
        .map(|text| item(text, is_event))
        .collect()
}

fn item<'a>(text: &'a str, is_event: &dyn Fn(&str) -> bool) -> Result<Item<'a>, String> {
    let (name, rest) = match text.split_once('{') {
        Some((name, rest)) if !name.contains('/') => (name, rest),
        _ => return Ok(Item::Single(spec(text, is_event)?)),
    };
    let (inside, after) = rest.rsplit_once('}').ok_or("a `}` is missing")?;
    let modifiers = match after.strip_prefix(':') {
        Some(letters) => letters,
        None if after.is_empty() => "",
        None => {
            return Err(format!(
                "`{after}` follows a group; modifiers start with `:`"
            ));
        }
    };

    let mut members = Vec::new();
    for member in split_list(inside)? {
        members.push(spec(member, is_event)?);
    }
    Ok(Item::Group {
        name,
        members,
        modifiers,
    })
}

/// Splits at the commas that lie outside braces, slashes and quotes.
fn split_list(text: &str) -> Result<Vec<&str>, String> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut in_group = false;
    let mut in_terms = false;
    let mut in_quotes = false;
    for (index, character) in text.char_indices() {
        match character {
            '\'' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '/' if in_terms || !is_breakpoint_length(text, index) => in_terms = !in_terms,
            _ if in_terms => {}
            '{' if in_group => return Err("groups do not nest".into()),
            '}' if !in_group => return Err("a `{` is missing".into()),
            '{' | '}' => in_group = !in_group,
            ',' if !in_group => {
                parts.push(text[start..index].trim());
                start = index + 1;
            }
            _ => {}
        }
    }
    parts.push(text[start..].trim());

    for (is_open, closer) in [(in_quotes, '\''), (in_terms, '/'), (in_group, '}')] {
        if is_open {
            return Err(format!("a `{closer}` is missing"));
        }
    }
    Ok(parts)
}

/// Whether the slash at this index is that of `mem:ADDRESS/LENGTH`.
fn is_breakpoint_length(text: &str, slash: usize) -> bool {
    let before = &text[..slash];
    let after = &text[slash + 1..];
    let event = before.rsplit([',', '{']).next().unwrap_or_default();
    event.trim_start().starts_with("mem:") && after.starts_with(|next: char| next.is_ascii_digit())
}

fn spec<'a>(text: &'a str, is_event: &dyn Fn(&str) -> bool) -> Result<Spec<'a>, String> {
    if text.is_empty() {
        return Err("an event's name is missing".into());
    }
    let mut slashes = text.match_indices('/').map(|(index, _)| index);
    if let Some(slash) = slashes.find(|&slash| !is_breakpoint_length(text, slash)) {
        let (inside, after) = text[slash + 1..]
            .rsplit_once('/')
            .ok_or("a `/` is missing")?;
        let modifiers = after.strip_prefix(':').unwrap_or(after);
        return Ok(Spec {
            text,
            head: &text[..slash],
            terms: Some(parse_terms(inside)),
            modifiers,
        });
    }
    let parts: Vec<&str> = text.split(':').collect();
    let head_parts = match parts[..] {
        ["mem", _, access, ..] if access.chars().all(|letter| "rwx".contains(letter)) => 3,
        [name, ..] if is_event(name) => 1,
        _ => 2,
    };
    Ok(match text.match_indices(':').nth(head_parts - 1) {
        Some((colon, _)) => Spec {
            text,
            head: &text[..colon],
            terms: None,
            modifiers: &text[colon + 1..],
        },
        None => Spec {
            text,
            head: text,
            terms: None,
            modifiers: "",
        },
    })
}

/// Splits at the commas that lie outside quotes.
pub(super) fn parse_terms(text: &str) -> Vec<Term<'_>> {
    let mut terms = Vec::new();
    let mut start = 0;
    let mut in_quotes = false;
    for (index, character) in text.char_indices() {
        if character == '\'' {
            in_quotes = !in_quotes;
        } else if character == ',' && !in_quotes {
            terms.extend(term(&text[start..index]));
            start = index + 1;
        }
    }
    terms.extend(term(&text[start..]));
    terms
}

/// `None` for an empty one.
fn term(text: &str) -> Option<Term<'_>> {
    let text = text.trim();
    match text.split_once('=') {
        Some((name, value)) => Some(Term {
            name: name.trim(),
            value: Some(value.trim().trim_matches('\'')),
        }),
        None if text.is_empty() => None,
        None => Some(Term {
            name: text,
            value: None,
        }),
    }
}
