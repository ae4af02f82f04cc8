//! The keys of a wall-clock profile.

use perfdata::Header;
use perfdata::wall::{Role, Waker};
use profile::{Context, Query, wall};

use super::Spec;
use super::cells::{Cell, Cells};
use crate::wall::waker_text;

fn nothing() -> Cell {
    Cell::plain("-")
}

pub(super) fn check_states(header: &Header) -> Result<(), &'static str> {
    if !wall::has_states(header) {
        return Err(
            "a wall-clock profile; record with --wall, or add --wall here if the recording has \
             context switches",
        );
    }
    Ok(())
}

pub(super) fn check_wakers(header: &Header) -> Result<(), &'static str> {
    if !wall::has(header, Role::Wakeups) {
        return Err("wakeups, which `ferf record --wall` traces when root runs it");
    }
    Ok(())
}

pub(super) fn ask_for_sites(query: &mut Query, spec: &Spec) {
    query.rules.finds_sites = true;
    if spec.stack_depth == 0 {
        query.dimensions.stack_depth = usize::MAX;
    }
}

pub(super) fn state(_: &Cells, context: &Context) -> Cell {
    match context.activity {
        Some(activity) => Cell::ordered_by(activity.state as u64, activity.state.name()),
        None => nothing(),
    }
}

pub(super) fn reason(cells: &Cells, context: &Context) -> Cell {
    let reason = context.activity.unwrap_or_default().reason;
    match reason.text(cells.arch) {
        text if text.is_empty() => nothing(),
        text => Cell::plain(text),
    }
}

pub(super) fn waker(cells: &Cells, context: &Context) -> Cell {
    match context.activity.and_then(|activity| activity.waker) {
        Some(Waker::Thread(tid)) => thread(cells, tid),
        Some(waker) => Cell::plain(waker_text(waker, cells.timeline)),
        None => nothing(),
    }
}

pub(super) fn woken(cells: &Cells, context: &Context) -> Cell {
    match context.activity.and_then(|activity| activity.woken) {
        Some(tid) => thread(cells, tid),
        None => nothing(),
    }
}

fn thread(cells: &Cells, tid: i32) -> Cell {
    Cell::plain(cells.comm_name(cells.timeline.last_comm(tid)))
}
