//! The columns of JSON and Parquet that hold a text or null.

use std::borrow::Cow;

use super::stream::{Legend, Row};
use super::timed::states::WokenBy;

pub const TEXT_COLUMNS: [&str; 7] = [
    "cgroup",
    "unit",
    "container",
    "state",
    "reason",
    "waker",
    "file",
];

/// In the order of [`TEXT_COLUMNS`].
pub fn text_columns<'a>(
    row: &'a Row,
    legend: &'a Legend,
) -> [Option<Cow<'a, str>>; TEXT_COLUMNS.len()] {
    let cgroup = row.whereabouts.cgroup.as_deref();
    let line = row.whereabouts.line.as_ref();
    // The time in a row of wakeups is in the woken thread's rows already.
    let spent = row.spent();
    let reason = spent.map(|it| it.reason.text(legend.arch));
    let waker = spent.and(row.woken_by).map(|waker| match waker {
        WokenBy::Thread(thread) => legend.names.get(thread.comm).label(),
        WokenBy::Interrupt => "[interrupt]".into(),
        WokenBy::SoftInterrupt => "[softirq]".into(),
    });
    [
        cgroup.map(|it| Cow::from(&*it.path)),
        cgroup.and_then(|it| it.unit.as_deref()).map(Cow::from),
        cgroup.and_then(|it| it.container.as_deref()).map(Cow::from),
        spent.map(|it| it.state.name().into()),
        reason.filter(|text| !text.is_empty()).map(Cow::from),
        waker,
        line.map(|it| Cow::from(&*it.file)),
    ]
}
