//! The columns of JSON and Parquet that hold a text or null.

use std::borrow::Cow;

use super::stream::Row;

pub const TEXT_COLUMNS: [&str; 6] = ["cgroup", "unit", "container", "state", "reason", "file"];

/// In the order of [`TEXT_COLUMNS`].
pub fn text_columns<'a>(row: &'a Row) -> [Option<Cow<'a, str>>; TEXT_COLUMNS.len()] {
    let cgroup = row.whereabouts.cgroup.as_deref();
    let line = row.whereabouts.line.as_ref();
    [
        cgroup.map(|it| Cow::from(&*it.path)),
        cgroup.and_then(|it| it.unit.as_deref()).map(Cow::from),
        cgroup.and_then(|it| it.container.as_deref()).map(Cow::from),
        None,
        None,
        line.map(|it| Cow::from(&*it.file)),
    ]
}
