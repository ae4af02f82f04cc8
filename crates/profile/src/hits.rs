//! Which code a recording touched, for those who keep its names or its files.

use std::sync::Arc;

use perfdata::{CpuMode, SampleType, attr};
use symbols::{Object, Position};
use tracefmt::Tracepoints;

use crate::{Detail, Error, Request, Resolver, Session, Summary, Visit, Visitor};

pub struct Hit {
    pub object: Arc<Object>,
    /// The start of the function, where that is known.
    pub position: Position,
    pub time: u64,
}

struct Toucher<'a>(Option<&'a Tracepoints>);

impl Visitor for Toucher<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        resolver.leaf(visit.sample);
        resolver.stack(visit.sample, usize::MAX, |_, _| ());
        for address in visit
            .sample
            .branches
            .iter()
            .flat_map(|branch| [branch.from, branch.to])
        {
            resolver.frame_in_any_space(address);
        }
        let event = &resolver.session.header.events[visit.event].attr;
        if let Some(tracepoint) = self
            .0
            .filter(|_| event.kind == attr::TYPE_TRACEPOINT)
            .and_then(|all| all.get(event.config))
        {
            let mut touch = |address: u64, _: &mut Vec<u8>| {
                resolver.frame(CpuMode::Kernel, address);
                None
            };
            tracepoint.print(visit.sample.raw, &mut touch, &mut Vec::new());
        }
    }
}

/// Every function, or unnamed address, in a sample, a call chain, a branch or a tracepoint's text.
pub fn hits(
    session: &Session,
    progress: &(dyn Fn(u64, Option<u64>) + Sync),
) -> Result<(Vec<Hit>, Summary), Error> {
    let request = Request {
        fields: SampleType::all(),
        detail: Detail {
            merge_unmapped: true,
            ..Detail::default()
        },
        progress: Some(progress),
        ..Request::default()
    };
    let tracepoints = crate::tracepoints(&session.header).ok();
    let (_, summary) = session.run(&request, || {
        Toucher(tracepoints.as_ref().and_then(Option::as_ref))
    })?;
    let catalog = session.catalog();
    let hit = |frame: &crate::Frame| {
        let object = catalog.object(frame.object?).object.clone();
        Some(Hit {
            object,
            position: frame.position,
            time: catalog.symbol_of(frame).map_or(0, |symbol| symbol.time),
        })
    };
    let mut hits: Vec<Hit> = catalog.frames().iter().filter_map(hit).collect();
    hits.sort_by_key(|hit| (hit.object.id(), hit.position, hit.time));
    Ok((hits, summary))
}
