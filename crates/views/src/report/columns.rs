//! What a report can show and sort by, and how `-s` and `-F` choose among it.

use base::text::near_matches;

/// A number that is summed over a row's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Overhead,
    /// The overhead with that of everything called.
    Children,
    System,
    User,
    GuestSystem,
    GuestUser,
    Samples,
    Period,
    /// The share of the time on the clock: a period counts for less the more threads were running.
    Latency,
    ChildrenLatency,
}

/// Whether the columns of latency are shown without being named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Latency {
    #[default]
    Hidden,
    Beside,
    First,
}

/// Which of a sample's frames a key looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Sampled,
    BranchSource,
    BranchTarget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKey {
    Object,
    Symbol,
    SymbolSize,
    Address,
    SourceLine,
    SourceFile,
}

/// Something that tells rows apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Comm,
    /// perf's `pid` is the thread.
    Pid,
    Tid,
    Tgid,
    Cpu,
    Parallelism,
    Time,
    Frame(FrameKey, End),
    Mispredicted,
    Aborted,
    InTransaction,
    Cycles,
    /// A tracepoint's whole text.
    Trace,
    /// `FIELD` or `EVENT.FIELD` of a tracepoint.
    Field(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Measure(Measure),
    Key(Key),
}

const fn frame(key: FrameKey, end: End) -> Column {
    Column::Key(Key::Frame(key, end))
}

/// A name may be cut short; the first that fits is meant.
#[rustfmt::skip]
static NAMED: [(&str, &str, Column); 38] = {
    use {End::*, FrameKey::*};
    [
        ("pid", "    Pid:Command", Column::Key(Key::Pid)),
        ("comm", "Command", Column::Key(Key::Comm)),
        ("dso", "Shared Object", frame(Object, Sampled)),
        ("symbol", "Symbol", frame(Symbol, Sampled)),
        ("cpu", "CPU", Column::Key(Key::Cpu)),
        ("srcline", "Source:Line", frame(SourceLine, Sampled)),
        ("srcfile", "Source File", frame(SourceFile, Sampled)),
        ("trace", "Trace output", Column::Key(Key::Trace)),
        ("symbol_size", "Symbol size", frame(SymbolSize, Sampled)),
        ("time", "Time", Column::Key(Key::Time)),
        ("tid", "    Tid:Command", Column::Key(Key::Tid)),
        ("tgid", "   Tgid:Command", Column::Key(Key::Tgid)),
        ("symoff", "Symbol Offset", frame(Address, Sampled)),
        ("overhead", "Overhead", Column::Measure(Measure::Overhead)),
        ("overhead_sys", "sys", Column::Measure(Measure::System)),
        ("overhead_us", "usr", Column::Measure(Measure::User)),
        ("overhead_guest_sys", "guest sys", Column::Measure(Measure::GuestSystem)),
        ("overhead_guest_us", "guest usr", Column::Measure(Measure::GuestUser)),
        ("overhead_children", "Children", Column::Measure(Measure::Children)),
        ("samples", "Samples", Column::Measure(Measure::Samples)),
        ("period", "Period", Column::Measure(Measure::Period)),
        ("latency", "Latency", Column::Measure(Measure::Latency)),
        ("latency_children", "Latency", Column::Measure(Measure::ChildrenLatency)),
        ("parallelism", "Parallelism", Column::Key(Key::Parallelism)),
        ("dso_from", "Source Shared Object", frame(Object, BranchSource)),
        ("dso_to", "Target Shared Object", frame(Object, BranchTarget)),
        ("symbol_from", "Source Symbol", frame(Symbol, BranchSource)),
        ("symbol_to", "Target Symbol", frame(Symbol, BranchTarget)),
        ("srcline_from", "From Source:Line", frame(SourceLine, BranchSource)),
        ("srcline_to", "To Source:Line", frame(SourceLine, BranchTarget)),
        ("addr_from", "Source Address", frame(Address, BranchSource)),
        ("addr_to", "Target Address", frame(Address, BranchTarget)),
        ("mispredict", "Branch Mispredicted", Column::Key(Key::Mispredicted)),
        ("abort", "Transaction abort", Column::Key(Key::Aborted)),
        ("in_tx", "Branch in transaction", Column::Key(Key::InTransaction)),
        ("cycles", "Basic Block Cycles", Column::Key(Key::Cycles)),
        ("sym_from", "Source Symbol", frame(Symbol, BranchSource)),
        ("sym_to", "Target Symbol", frame(Symbol, BranchTarget)),
    ]
};

impl Column {
    /// `is_field` says whether a word is a field of one of the recording's tracepoints.
    fn parse(word: &str, is_field: &dyn Fn(&str) -> bool) -> Result<Column, String> {
        let lower = word.to_lowercase();
        let named = |fits: &dyn Fn(&str) -> bool| {
            NAMED
                .iter()
                .find(|(name, ..)| fits(name))
                .map(|(.., column)| column.clone())
        };
        let field = || is_field(word).then(|| Column::Key(Key::Field(word.into())));
        named(&|name| name == lower)
            .or_else(field)
            .or_else(|| named(&|name| name.starts_with(&lower)))
            .ok_or_else(|| {
                let names = || NAMED.iter().map(|(name, ..)| *name);
                match near_matches(word, names().chain(["sym"]), 1).first() {
                    Some(near) => {
                        format!("`{word}` is not a key that ferf has; did you mean `{near}`?")
                    }
                    None => format!(
                        "`{word}` is not a key that ferf has; the keys are {}",
                        names().collect::<Vec<_>>().join(", ")
                    ),
                }
            })
    }

    pub fn heading(&self) -> &str {
        match self {
            Column::Key(Key::Field(name)) => name.rsplit('.').next().unwrap_or(name),
            _ => NAMED
                .iter()
                .find(|(.., column)| column == self)
                .map_or("", |(_, heading, _)| heading),
        }
    }

    pub fn key(&self) -> Option<&Key> {
        if let Column::Key(key) = self {
            Some(key)
        } else {
            None
        }
    }
}

impl Key {
    pub const OBJECT: Key = Key::Frame(FrameKey::Object, End::Sampled);
    pub const SYMBOL: Key = Key::Frame(FrameKey::Symbol, End::Sampled);

    pub fn needs_branches(&self) -> bool {
        let of_a_branch = matches!(
            self,
            Key::Mispredicted | Key::Aborted | Key::InTransaction | Key::Cycles
        );
        of_a_branch || matches!(self, Key::Frame(_, End::BranchSource | End::BranchTarget))
    }
}

/// The columns as the user asked for them.
#[derive(Clone, Default)]
pub struct Choice<'a> {
    pub sort: Option<&'a str>,
    pub fields: Option<&'a str>,
    pub default_sort: &'a str,
    pub children: bool,
    pub latency: Latency,
    /// From flags such as `-n`.
    pub extra: Vec<Measure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    pub shown: Vec<Column>,
    /// Rows are ordered by these in turn: measures downward, keys upward.
    pub order: Vec<Column>,
    /// A row has one cell for each of these.
    pub keys: Vec<Key>,
    /// How many keys each level of a hierarchy has.
    pub levels: Vec<usize>,
}

impl Columns {
    pub const DEFAULT_SORT: &'static str = "comm,dso,symbol";
    pub const BRANCH_SORT: &'static str = "comm,dso_from,symbol_from,symbol_to,cycles";

    pub fn choose(choice: &Choice, is_field: &dyn Fn(&str) -> bool) -> Result<Columns, String> {
        let parse = |list: &str| -> Result<Vec<Column>, String> {
            list.split([',', ' ', '{', '}'])
                .filter(|word| !word.is_empty())
                .map(|word| Column::parse(word, is_field))
                .collect()
        };
        let only_fields = choice.fields.is_some_and(|fields| !fields.starts_with('+'));
        let sort_text = match choice.sort {
            Some(more) if more.starts_with('+') => {
                format!("{},{}", choice.default_sort, &more[1..])
            }
            Some(sort) => sort.to_owned(),
            None if only_fields => String::new(),
            None => choice.default_sort.to_owned(),
        };
        let (sort, fields) = (
            parse(&sort_text)?,
            parse(choice.fields.unwrap_or("").trim_start_matches('+'))?,
        );
        let is_sorted_by = |measure| sort.contains(&Column::Measure(measure));
        let pairs = [
            [Measure::Children, Measure::ChildrenLatency],
            [Measure::Overhead, Measure::Latency],
        ];
        let usual = pairs
            .into_iter()
            .skip(usize::from(!choice.children))
            .flat_map(|[overhead, latency]| match choice.latency {
                _ if only_fields => vec![],
                _ if is_sorted_by(Measure::Latency) && !is_sorted_by(Measure::Overhead) => {
                    vec![latency]
                }
                Latency::Hidden => vec![overhead],
                Latency::Beside => vec![overhead, latency],
                Latency::First => vec![latency, overhead],
            });
        let usual = usual.map(Column::Measure);
        let extra = choice
            .extra
            .iter()
            .filter(|_| !only_fields)
            .copied()
            .map(Column::Measure);
        let shown = distinct(usual.clone().chain(extra).chain(fields).chain(sort.clone()));
        let order = distinct(
            usual
                .filter(|column| !sort.contains(column))
                .chain(sort.clone())
                .chain(shown.clone()),
        );
        let keys: Vec<Key> = order.iter().filter_map(Column::key).cloned().collect();
        if shown.is_empty() {
            return Err("-F names no column".into());
        }
        let mut levels = Vec::new();
        for (index, part) in sort_text.split(['{', '}']).enumerate() {
            let count = parse(part)?.iter().filter_map(Column::key).count();
            levels.extend(if index % 2 == 1 {
                vec![count]
            } else {
                vec![1; count]
            });
        }
        levels.retain(|&count| count > 0);
        let in_levels: usize = levels.iter().sum();
        if in_levels > keys.len() {
            levels.clear();
        }
        levels.resize(levels.len() + keys.len() - levels.iter().sum::<usize>(), 1);
        Ok(Columns {
            shown,
            order,
            keys,
            levels,
        })
    }

    pub fn has_children(&self) -> bool {
        self.shown.iter().any(|column| {
            matches!(
                column,
                Column::Measure(Measure::Children | Measure::ChildrenLatency)
            )
        })
    }

    pub fn needs_parallelism(&self) -> bool {
        self.shown.iter().any(|column| {
            matches!(
                column,
                Column::Measure(Measure::Latency | Measure::ChildrenLatency)
                    | Column::Key(Key::Parallelism)
            )
        })
    }

    pub fn index_of(&self, key: &Key) -> Option<usize> {
        self.keys.iter().position(|it| it == key)
    }

    pub fn heading<'a>(&self, column: &'a Column) -> &'a str {
        if *column == Column::Measure(Measure::Overhead) && self.has_children() {
            "Self"
        } else {
            column.heading()
        }
    }
}

fn distinct(columns: impl Iterator<Item = Column>) -> Vec<Column> {
    columns.fold(Vec::new(), |mut list, column| {
        list.extend((!list.contains(&column)).then_some(column));
        list
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headings(sort: Option<&str>, fields: Option<&str>) -> Result<(String, String), String> {
        let choice = Choice {
            sort,
            fields,
            default_sort: Columns::DEFAULT_SORT,
            ..Choice::default()
        };
        let columns = Columns::choose(&choice, &|_| false)?;
        let list = |list: &[Column]| {
            list.iter()
                .map(|column| column.heading().trim())
                .collect::<Vec<_>>()
                .join(",")
        };
        Ok((list(&columns.shown), list(&columns.order)))
    }

    #[test]
    fn overhead_is_shown_first_wherever_it_sorts() {
        assert_eq!(
            headings(Some("sym,overhead"), None).unwrap(),
            ("Overhead,Symbol".into(), "Symbol,Overhead".into())
        );
        assert_eq!(
            headings(Some("+cpu"), None).unwrap().0,
            "Overhead,Command,Shared Object,Symbol,CPU"
        );
    }

    #[test]
    fn fields_replace_the_defaults() {
        assert_eq!(
            headings(None, Some("sym,sample")).unwrap(),
            ("Symbol,Samples".into(), "Symbol,Samples".into())
        );
        assert_eq!(
            headings(Some("dso"), Some("period")).unwrap().1,
            "Shared Object,Period"
        );
    }

    #[test]
    fn a_misspelt_key_gets_a_suggestion() {
        assert!(
            headings(Some("sybmol"), None)
                .unwrap_err()
                .contains("did you mean `symbol`")
        );
    }
}
