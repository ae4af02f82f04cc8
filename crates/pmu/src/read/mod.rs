//! Files of events and metrics, in the JSON formats of Intel, Arm and perf.

mod arm;
mod event;
mod intel;
mod perf;

use std::collections::BTreeMap;

use base::text::printable;
use serde_json::{Map, Value};

use crate::table::Table;

/// The largest file that a vendor publishes has under 4 MB.
pub const MAX_FILE_SIZE: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it has over {} MiB, which no table has", MAX_FILE_SIZE >> 20)]
    TooLarge,
    #[error("it is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it has no events or metrics in the format of Intel, Arm or perf")]
    Foreign,
    #[error("`{entry}` has no valid {field}")]
    Field { entry: String, field: &'static str },
    #[error("no mapfile.csv says which processor it is for; put Intel's beside it")]
    Unmapped,
    #[error("it is for another processor")]
    OtherCpu,
}

/// Whose format a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Intel,
    /// With the implementer and part number that it is for.
    Arm(Option<u64>),
    Perf,
}

/// A file that is JSON, and not yet more.
pub struct Document {
    root: Value,
    pub format: Format,
}

/// Entries of perf's format that others refer to with `ArchStdEvent`, by name in lower case.
#[derive(Default)]
pub struct Standard(BTreeMap<String, Map<String, Value>>);

impl Document {
    pub fn parse(file: &[u8]) -> Result<Document, Problem> {
        if file.len() as u64 > MAX_FILE_SIZE {
            return Err(Problem::TooLarge);
        }
        let text = base::text_file::decode(file);
        let root: Value = serde_json::from_str(&String::from_utf8_lossy(&text))?;
        let has = |key| root.get(key).is_some();
        let format = if root.is_array() || has("MetricName") || has("EventName") {
            Format::Perf
        } else if has("Events") || has("Metrics") {
            Format::Intel
        } else if has("events") || has("metrics") {
            Format::Arm(arm::part(&root))
        } else {
            return Err(Problem::Foreign);
        };
        Ok(Document { root, format })
    }

    /// `topic` is for events that state none.
    pub fn table(&self, topic: &str, standard: &Standard) -> Result<Table, Problem> {
        let topic = printable(topic.as_bytes());
        match self.format {
            Format::Intel => intel::read(&self.root),
            Format::Arm(_) => arm::read(&self.root),
            Format::Perf => perf::read(&self.root, &topic, standard),
        }
    }
}

impl Standard {
    pub(crate) fn add(&mut self, document: &Document) {
        for entry in Entry::all(&document.root) {
            if let Some(name) = entry.text("EventName").or_else(|| entry.text("MetricName")) {
                self.0.insert(name.to_lowercase(), entry.0.clone());
            }
        }
    }
}

/// An object of a file.
#[derive(Clone, Copy)]
struct Entry<'a>(&'a Map<String, Value>);

impl<'a> Entry<'a> {
    /// The objects of an array, or the one object.
    fn all(value: &'a Value) -> impl Iterator<Item = Entry<'a>> {
        let values = match value {
            Value::Array(values) => values.as_slice(),
            _ => std::slice::from_ref(value),
        };
        values.iter().filter_map(Value::as_object).map(Entry)
    }

    fn list(self, key: &str) -> impl Iterator<Item = Entry<'a>> {
        self.0.get(key).into_iter().flat_map(Entry::all)
    }

    /// On one line, and safe to print. `None` where it is empty.
    fn text(self, key: &str) -> Option<String> {
        let text = match self.0.get(key)? {
            Value::String(text) => text.trim().replace(['\n', '\r', '\t'], " "),
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        (!text.is_empty()).then(|| printable(text.as_bytes()).into_owned())
    }

    /// The first, where there is a list of them.
    fn number(self, key: &'static str) -> Result<Option<u64>, Problem> {
        let Some(text) = self.text(key) else {
            return Ok(None);
        };
        let first = text.split(',').next().and_then(parse_number);
        first.map(Some).ok_or_else(|| self.invalid(key))
    }

    fn required(self, key: &'static str) -> Result<String, Problem> {
        self.text(key).ok_or_else(|| self.invalid(key))
    }

    fn invalid(self, field: &'static str) -> Problem {
        let mut keys = ["EventName", "MetricName", "ArchStdEvent", "name", "title"].into_iter();
        let name = keys.find_map(|key| self.text(key));
        Problem::Field {
            entry: name.unwrap_or_else(|| "an entry".into()),
            field,
        }
    }

    /// A list that is separated by semicolons.
    fn words(self, key: &str) -> Vec<String> {
        let text = self.text(key).unwrap_or_default();
        let words = text
            .split(';')
            .map(str::trim)
            .filter(|word| !word.is_empty());
        words.map(str::to_owned).collect()
    }
}

fn parse_number(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Splits off the first sentence. The second part is the whole text, unless that says no more.
fn short_and_long(text: String) -> (String, String) {
    match text.split_once(". ") {
        Some((first, _)) => (first.to_owned(), text),
        None => (text.trim_end_matches('.').to_owned(), String::new()),
    }
}
