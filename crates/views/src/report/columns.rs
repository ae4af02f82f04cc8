//! How `-s` and `-F` choose a report's columns, and the order of its rows.

use base::Arch;
use base::text::near_matches;

use super::keys::{KEYS, Key, memory};
use super::totals::Measure;

/// Each with its name and its heading.
const MEASURES: [(Measure, &str, &str); 10] = [
    (Measure::Overhead, "overhead", "Overhead"),
    (Measure::System, "overhead_sys", "sys"),
    (Measure::User, "overhead_us", "usr"),
    (Measure::GuestSystem, "overhead_guest_sys", "guest sys"),
    (Measure::GuestUser, "overhead_guest_us", "guest usr"),
    (Measure::Children, "overhead_children", "Children"),
    (Measure::Samples, "samples", "Samples"),
    (Measure::Period, "period", "Period"),
    (Measure::Latency, "latency", "Latency"),
    (Measure::ChildrenLatency, "latency_children", "Latency"),
];

/// Whether the columns of latency are shown without being named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Latency {
    #[default]
    Hidden,
    /// After those of overhead.
    Beside,
    /// Before those of overhead, so that they order the rows.
    First,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Measure(Measure),
    Key(Key),
}

/// Every column under each of its names, in the order in which a shortened name is tried.
fn named_columns() -> Vec<(&'static str, Column)> {
    let mut named = Vec::new();
    for key in KEYS {
        named.push((key.name, Column::Key(key.clone())));
    }
    for (measure, name, _) in MEASURES {
        named.push((name, Column::Measure(measure)));
    }
    for key in memory::KEYS {
        named.push((key.name, Column::Key(key.clone())));
    }
    for key in KEYS.iter().chain(memory::KEYS) {
        if let Some(alias) = key.alias {
            named.push((alias, Column::Key(key.clone())));
        }
    }
    named
}

impl Column {
    /// `is_field` says whether a word is a field of one of the recording's tracepoints.
    fn parse(word: &str, is_field: &dyn Fn(&str) -> bool) -> Result<Column, String> {
        let named = named_columns();
        let lower = word.to_lowercase();
        if let Some((_, column)) = named.iter().find(|(name, _)| *name == lower) {
            return Ok(column.clone());
        }
        if is_field(word) {
            return Ok(Column::Key(Key::of_field(word)));
        }
        if let Some((_, column)) = named.iter().find(|(name, _)| name.starts_with(&lower)) {
            return Ok(column.clone());
        }

        let names: Vec<&str> = named.iter().map(|(name, _)| *name).collect();
        let advice = match near_matches(word, names.iter().copied(), 1).first() {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the keys are {}", names.join(", ")),
        };
        Err(format!("`{word}` is not a key that ferf has; {advice}"))
    }

    pub fn heading(&self) -> &str {
        match self {
            Column::Key(key) => key.heading(),
            Column::Measure(measure) => {
                let row = MEASURES.iter().find(|(other, ..)| other == measure);
                row.map_or("", |(_, _, heading)| heading)
            }
        }
    }

    pub fn key(&self) -> Option<&Key> {
        match self {
            Column::Key(key) => Some(key),
            Column::Measure(_) => None,
        }
    }

    pub fn measure(&self) -> Option<Measure> {
        match self {
            Column::Measure(measure) => Some(*measure),
            Column::Key(_) => None,
        }
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    let words = list.split([',', ' ', '{', '}']);
    words.filter(|word| !word.is_empty())
}

fn parse_list(list: &str, is_field: &dyn Fn(&str) -> bool) -> Result<Vec<Column>, String> {
    words(list)
        .map(|word| Column::parse(word, is_field))
        .collect()
}

/// Whether the text of `-s` or `-F` names a key. `top` has to know before it opens its events.
pub fn lists_key(list: &str, key: &Key) -> bool {
    words(list.trim_start_matches('+'))
        .filter_map(|word| Column::parse(word, &|_| false).ok())
        .any(|column| column.key() == Some(key))
}

/// The columns as the user asked for them.
#[derive(Clone, Default)]
pub struct Choice<'a> {
    /// The text of `-s`. With a `+` in front, it adds to `default_sort`.
    pub sort: Option<&'a str>,
    /// The text of `-F`. With a `+` in front, it adds to the usual columns.
    pub fields: Option<&'a str>,
    pub default_sort: &'a str,
    pub children: bool,
    pub latency: Latency,
    /// From flags such as `-n`.
    pub extra: Vec<Measure>,
    /// From flags such as `-p`. They come after the others, unless those name them.
    pub extra_keys: Vec<Key>,
}

impl Choice<'_> {
    fn fields_replace_defaults(&self) -> bool {
        self.fields.is_some_and(|fields| !fields.starts_with('+'))
    }

    fn sort_text(&self) -> String {
        match self.sort {
            Some(sort) => match sort.strip_prefix('+') {
                Some(more) => format!("{},{more}", self.default_sort),
                None => sort.to_owned(),
            },
            None if self.fields_replace_defaults() => String::new(),
            None => self.default_sort.to_owned(),
        }
    }

    /// The percentages that lead each row unless `-F` replaces them.
    fn usual_columns(&self, sort: &[Column]) -> Vec<Column> {
        if self.fields_replace_defaults() {
            return Vec::new();
        }
        let only_latency = sort.contains(&Column::Measure(Measure::Latency))
            && !sort.contains(&Column::Measure(Measure::Overhead));

        let mut pairs = vec![(Measure::Overhead, Measure::Latency)];
        if self.children {
            pairs.insert(0, (Measure::Children, Measure::ChildrenLatency));
        }
        let mut measures = Vec::new();
        for (overhead, latency) in pairs {
            match self.latency {
                _ if only_latency => measures.push(latency),
                Latency::Hidden => measures.push(overhead),
                Latency::Beside => measures.extend([overhead, latency]),
                Latency::First => measures.extend([latency, overhead]),
            }
        }
        measures.into_iter().map(Column::Measure).collect()
    }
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
    /// The sort keys as they were typed, or the usual ones.
    pub sort_text: String,
    /// The recording's, on which one heading depends.
    pub arch: Option<Arch>,
}

impl Columns {
    pub const DEFAULT_SORT: &'static str = "comm,dso,symbol";
    pub const WALL_SORT: &'static str = "comm,state,reason,site";
    /// A site has no callers' rows.
    pub const WALL_SORT_WITH_CHILDREN: &'static str = "comm,state,reason,symbol";
    pub const MEMORY_SORT: &'static str = "local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,\
                                           locked,blocked,local_ins_lat,local_p_stage_cyc";
    pub const BRANCH_SORT: &'static str = "comm,dso_from,symbol_from,symbol_to,cycles";

    /// `is_field` says whether a word is a field of one of the recording's tracepoints.
    pub fn choose(choice: &Choice, is_field: &dyn Fn(&str) -> bool) -> Result<Columns, String> {
        let sort_text = choice.sort_text();
        let sort = parse_list(&sort_text, is_field)?;
        let fields = choice.fields.unwrap_or("").trim_start_matches('+');
        let fields = parse_list(fields, is_field)?;
        let mut usual = choice.usual_columns(&sort);

        let mut shown = usual.clone();
        if !choice.fields_replace_defaults() {
            let extra = choice.extra.iter().copied().map(Column::Measure);
            add_new(&mut shown, extra);
        }
        add_new(&mut shown, fields);
        add_new(&mut shown, sort.clone());
        add_new(
            &mut shown,
            choice.extra_keys.iter().cloned().map(Column::Key),
        );
        if shown.is_empty() {
            return Err("-F names no column".into());
        }

        usual.retain(|column| !sort.contains(column));
        let mut order = usual;
        add_new(&mut order, sort);
        add_new(&mut order, shown.clone());

        let keys: Vec<Key> = order.iter().filter_map(Column::key).cloned().collect();
        Ok(Columns {
            levels: levels(&sort_text, keys.len(), is_field)?,
            shown,
            order,
            keys,
            sort_text,
            arch: None,
        })
    }

    fn measures(&self) -> impl Iterator<Item = Measure> {
        self.shown.iter().filter_map(Column::measure)
    }

    pub fn has_children(&self) -> bool {
        self.measures().any(Measure::includes_children)
    }

    pub(super) fn has_latency(&self) -> bool {
        self.measures().any(Measure::is_latency)
    }

    pub fn index_of(&self, key: &Key) -> Option<usize> {
        self.keys.iter().position(|it| it == key)
    }

    pub fn heading<'a>(&self, column: &'a Column) -> &'a str {
        let is_pipeline_stage = column
            .key()
            .is_some_and(|key| key.name() == "local_p_stage_cyc");
        if column.measure() == Some(Measure::Overhead) && self.has_children() {
            "Self"
        } else if is_pipeline_stage && self.arch == Some(Arch::X86_64) {
            "Local Retire Latency"
        } else {
            column.heading()
        }
    }
}

fn add_new(list: &mut Vec<Column>, more: impl IntoIterator<Item = Column>) {
    for column in more {
        if !list.contains(&column) {
            list.push(column);
        }
    }
}

/// Keys in braces share a level of the hierarchy. Every other key has one to itself.
fn levels(
    sort_text: &str,
    key_count: usize,
    is_field: &dyn Fn(&str) -> bool,
) -> Result<Vec<usize>, String> {
    let mut levels = Vec::new();
    for (index, part) in sort_text.split(['{', '}']).enumerate() {
        let columns = parse_list(part, is_field)?;
        let count = columns.iter().filter_map(Column::key).count();
        let in_braces = index % 2 == 1;
        if !in_braces {
            levels.resize(levels.len() + count, 1);
        } else if count > 0 {
            levels.push(count);
        }
    }

    let Some(unplaced) = key_count.checked_sub(levels.iter().sum()) else {
        // A key was named twice, so the braces no longer fit.
        return Ok(vec![1; key_count]);
    };
    levels.resize(levels.len() + unplaced, 1);
    Ok(levels)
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
    fn a_key_is_listed_by_its_name_and_not_by_a_part_of_another() {
        assert!(lists_key("+CPU", &Key::CPU));
        assert!(lists_key("comm,{sym,cp}", &Key::CPU));
        assert!(!lists_key("comm,target_cpu,cpu_id", &Key::CPU));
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
