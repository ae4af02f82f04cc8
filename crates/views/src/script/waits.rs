//! The fields `state`, `reason` and `waker`, in the manner of a tracepoint's.

use std::io::Write;

use base::Arch;
use perfdata::wall::{Activity, Waker};
use profile::Resolver;

use super::fields::Fields;
use crate::wall::waker_text;

/// A field that has nothing to say is left out.
pub(super) fn write(
    out: &mut Vec<u8>,
    activity: &Activity,
    fields: Fields,
    arch: Option<Arch>,
    resolver: &mut Resolver,
) {
    if fields.contains(Fields::STATE) {
        _ = write!(out, "state={} ", activity.state.name());
    }
    let reason = activity.reason.text(arch);
    if fields.contains(Fields::REASON) && !reason.is_empty() {
        _ = write!(out, "reason=\"{reason}\" ");
    }
    if !fields.contains(Fields::WAKER) {
        return;
    }
    match (activity.woken, activity.waker) {
        (Some(tid), _) => write_thread(out, "woken", tid, resolver),
        (None, Some(Waker::Thread(tid))) => write_thread(out, "waker", tid, resolver),
        (None, Some(waker)) => _ = write!(out, "waker={} ", waker_text(waker, resolver.timeline)),
        (None, None) => {}
    }
}

fn write_thread(out: &mut Vec<u8>, field: &str, tid: i32, resolver: &mut Resolver) {
    let comm = resolver.comm_of(tid);
    _ = write!(out, "{field}={}:{tid} ", resolver.timeline.comm_name(comm));
}
