//! A probe in the kernel's syntax: one line of `kprobe_events` or `uprobe_events`.

use std::fmt;

use sys::tracefs::ProbeKind;

/// One value that a probe records: `[NAME=]SOURCE[:TYPE]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    pub name: Option<String>,
    pub source: String,
    pub type_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub kind: ProbeKind,
    pub on_return: bool,
    pub group: String,
    pub event: String,
    /// `[MODULE:]SYMBOL[+OFFSET]`, an address, or `PATH:OFFSET[(SEMAPHORE)]`.
    pub place: String,
    pub fetches: Vec<Fetch>,
}

impl Definition {
    /// `GROUP:EVENT`
    pub fn name(&self) -> String {
        format!("{}:{}", self.group, self.event)
    }

    /// Whether both record the same fields, as the probes of one event must.
    pub(crate) fn can_share_event(&self, other: &Definition) -> bool {
        let mut pairs = self.fetches.iter().zip(&other.fetches);
        self.on_return == other.on_return
            && self.fetches.len() == other.fetches.len()
            && pairs.all(|(a, b)| a.name == b.name && a.type_name == b.type_name)
    }

    /// Whether a name or path in it would end a word, the line, or start a comment.
    pub(crate) fn has_separator(&self) -> bool {
        let sources = self.fetches.iter().map(|fetch| &fetch.source);
        let mut characters = sources.chain([&self.place]).flat_map(|word| word.chars());
        characters.any(|it| it.is_whitespace() || it.is_control() || it == '#')
    }

    pub(crate) fn parse(kind: ProbeKind, line: &str) -> Option<Definition> {
        let mut words = line.split_whitespace();
        let (style, name) = words.next()?.split_once(':')?;
        let (group, event) = name.split_once('/')?;
        Some(Definition {
            kind,
            on_return: style.starts_with('r'),
            group: group.into(),
            event: event.into(),
            place: words.next()?.into(),
            fetches: words.map(Fetch::parse).collect(),
        })
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let style = if self.on_return { 'r' } else { 'p' };
        write!(f, "{style}:{}/{} {}", self.group, self.event, self.place)?;
        for fetch in &self.fetches {
            write!(f, " {fetch}")?;
        }
        Ok(())
    }
}

impl Fetch {
    fn parse(word: &str) -> Fetch {
        let mut source = word;
        let mut name = None;
        let mut type_name = None;
        if let Some((before, after)) = source.split_once('=') {
            name = Some(before.into());
            source = after;
        }
        if let Some((before, after)) = source.rsplit_once(':') {
            source = before;
            type_name = Some(after.into());
        }
        Fetch {
            name,
            source: source.into(),
            type_name,
        }
    }

    /// Not a string, an array or a file's name.
    pub(crate) fn is_number(&self) -> bool {
        let type_name = self.type_name.as_deref().unwrap_or_default();
        !type_name.contains("str") && !type_name.contains(['[', '%'])
    }
}

impl fmt::Display for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{name}=")?;
        }
        f.write_str(&self.source)?;
        if let Some(type_name) = &self.type_name {
            write!(f, ":{type_name}")?;
        }
        Ok(())
    }
}
