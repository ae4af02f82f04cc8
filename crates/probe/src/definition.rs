//! A probe in the kernel's syntax: one line of `kprobe_events` or `uprobe_events`.

use std::fmt;

use sys::tracefs::ProbeKind;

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

    /// Probes can share an event only if they agree on this.
    pub(crate) fn signature(&self) -> impl Eq + use<> {
        let fields: Vec<_> = self
            .fetches
            .iter()
            .map(|fetch| (fetch.name.clone(), fetch.type_name.clone()))
            .collect();
        (self.on_return, fields)
    }

    pub(crate) fn parse(kind: ProbeKind, line: &str) -> Option<Definition> {
        let mut words = line.split_whitespace();
        let (style, name) = words.next()?.split_once(':')?;
        let (group, event) = name.split_once('/')?;
        let place = words.next()?.into();
        let fetch = |word: &str| {
            let (name, rest) = word
                .split_once('=')
                .map_or((None, word), |(name, rest)| (Some(name.into()), rest));
            let (source, type_name) = rest
                .rsplit_once(':')
                .map_or((rest, None), |(source, it)| (source, Some(it.into())));
            Fetch {
                name,
                source: source.into(),
                type_name,
            }
        };
        let (on_return, fetches) = (style.starts_with('r'), words.map(fetch).collect());
        Some(Definition {
            kind,
            on_return,
            group: group.into(),
            event: event.into(),
            place,
            fetches,
        })
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}/{} {}",
            if self.on_return { 'r' } else { 'p' },
            self.group,
            self.event,
            self.place
        )?;
        self.fetches
            .iter()
            .try_for_each(|fetch| write!(f, " {fetch}"))
    }
}

impl fmt::Display for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, "{name}="))?;
        f.write_str(&self.source)?;
        self.type_name
            .iter()
            .try_for_each(|type_name| write!(f, ":{type_name}"))
    }
}
