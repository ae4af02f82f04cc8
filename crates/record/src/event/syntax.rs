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

/// `is_event` tells `cycles:u`, an event with a modifier, from the tracepoint `u` of a subsystem `cycles`.
pub(super) fn parse<'a>(
    text: &'a str,
    is_event: &dyn Fn(&str) -> bool,
) -> Result<Vec<Item<'a>>, String> {
    let item = |text: &'a str| {
        let Some((name, rest)) = text.split_once('{').filter(|(name, _)| !name.contains('/'))
        else {
            return Ok(Item::Single(spec(text, is_event)?));
        };
        let (inside, after) = rest.rsplit_once('}').ok_or("a `}` is missing")?;
        let modifiers = after.strip_prefix(':').or(after.is_empty().then_some(""));
        let modifiers = modifiers
            .ok_or_else(|| format!("`{after}` follows a group; modifiers start with `:`"))?;
        let members = split_list(inside)?
            .into_iter()
            .map(|member| spec(member, is_event));
        Ok(Item::Group {
            name,
            members: members.collect::<Result<_, _>>()?,
            modifiers,
        })
    };
    split_list(text)?.into_iter().map(item).collect()
}

/// Splits at the commas that lie outside braces, slashes and quotes.
fn split_list(text: &str) -> Result<Vec<&str>, String> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let (mut in_group, mut in_terms, mut in_quotes) = (false, false, false);
    for (index, character) in text.char_indices() {
        match character {
            '\'' => in_quotes = !in_quotes,
            _ if in_quotes => {}
            '/' if in_terms || !is_breakpoint_length(&text[..index], &text[index + 1..]) => {
                in_terms = !in_terms
            }
            _ if in_terms => {}
            '{' if in_group => return Err("groups do not nest".into()),
            '}' if !in_group => return Err("a `{` is missing".into()),
            '{' | '}' => in_group = !in_group,
            ',' if !in_group => {
                parts.push(text[std::mem::replace(&mut start, index + 1)..index].trim())
            }
            _ => {}
        }
    }
    parts.push(text[start..].trim());
    match [(in_quotes, '\''), (in_terms, '/'), (in_group, '}')]
        .into_iter()
        .find(|(open, _)| *open)
    {
        Some((_, closer)) => Err(format!("a `{closer}` is missing")),
        None => Ok(parts),
    }
}

/// Whether the slash between these is that of `mem:ADDRESS/LENGTH`.
fn is_breakpoint_length(before: &str, after: &str) -> bool {
    let event = before.rsplit([',', '{']).next().unwrap_or_default();
    event.trim_start().starts_with("mem:") && after.starts_with(|next: char| next.is_ascii_digit())
}

fn spec<'a>(text: &'a str, is_event: &dyn Fn(&str) -> bool) -> Result<Spec<'a>, String> {
    if text.is_empty() {
        return Err("an event's name is missing".into());
    }
    let opens_terms =
        |(index, _): &(usize, &str)| !is_breakpoint_length(&text[..*index], &text[index + 1..]);
    if let Some((slash, _)) = text.match_indices('/').find(opens_terms) {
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

pub(super) fn parse_terms(text: &str) -> Vec<Term<'_>> {
    let mut in_quotes = false;
    let separates = |character| {
        in_quotes ^= character == '\'';
        character == ',' && !in_quotes
    };
    let terms = text
        .split(separates)
        .map(str::trim)
        .filter(|term| !term.is_empty());
    let terms = terms.map(|term| match term.split_once('=') {
        Some((name, value)) => Term {
            name: name.trim(),
            value: Some(value.trim().trim_matches('\'')),
        },
        None => Term {
            name: term,
            value: None,
        },
    });
    terms.collect()
}
