//! Which code a recording touched, for those who keep its names or its files.

use std::sync::Arc;

use perfdata::{CpuMode, SampleType, attr};
use symbols::{Object, Position};
use tracefmt::Tracepoints;

use crate::catalog::Detail;
use crate::engine::{Error, Progress, Request, Summary, Visit, Visitor};
use crate::input::tracepoints;
use crate::resolver::Resolver;
use crate::session::Session;

pub struct Hit {
    pub object: Arc<Object>,
    /// The start of the function, where that is known.
    pub position: Position,
    pub time: u64,
    /// Those that were taken there, and not in something that it called.
    pub samples: u64,
}

/// Resolves every address of a sample, which leaves its frame in the catalog.
struct ResolveAll<'a> {
    tracepoints: Option<&'a Tracepoints>,
    /// By frame id.
    samples: Vec<u64>,
}

impl Visitor for ResolveAll<'_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        let leaf = resolver.leaf(sample).0 as usize;
        if self.samples.len() <= leaf {
            self.samples.resize(leaf + 1, 0);
        }
        self.samples[leaf] += 1;
        resolver.recorded_stack(sample, usize::MAX, |_, _| ());
        for branch in sample.branches.iter() {
            resolver.frame_in_any_space(branch.from);
            resolver.frame_in_any_space(branch.to);
        }

        // Only its template says which of a tracepoint's fields are shown as functions.
        let event = &resolver.session.header.events[visit.event].attr;
        if event.kind == attr::TYPE_TRACEPOINT
            && let Some(tracepoints) = self.tracepoints
            && let Some(tracepoint) = tracepoints.get(event.config)
        {
            let mut names = |address: u64, _: &mut Vec<u8>| {
                resolver.frame(CpuMode::Kernel, address);
                None
            };
            tracepoint.print(sample.raw, &mut names, &mut Vec::new());
        }
    }
}

/// Every function, or unnamed address, in a sample, a call chain, a branch or a tracepoint's text.
pub fn hits(session: &Session, progress: Progress) -> Result<(Vec<Hit>, Summary), Error> {
    let request = Request {
        fields: SampleType::all(),
        detail: Detail {
            merge_unmapped: true,
            ..Detail::default()
        },
        progress: Some(progress),
        ..Request::default()
    };
    let tracepoints = tracepoints(&session.header).ok().flatten();
    let (visitors, summary) = session.run(&request, || ResolveAll {
        tracepoints: tracepoints.as_ref(),
        samples: Vec::new(),
    })?;

    let catalog = session.catalog();
    let mut hits = Vec::new();
    for (id, frame) in catalog.frames().iter().enumerate() {
        if let Some(object) = catalog.object_of(frame) {
            hits.push(Hit {
                object: object.clone(),
                position: frame.position,
                time: catalog.symbol_of(frame).map_or(0, |symbol| symbol.time),
                samples: visitors.iter().filter_map(|it| it.samples.get(id)).sum(),
            });
        }
    }
    hits.sort_by_key(|hit| (hit.object.id(), hit.position, hit.time));
    Ok((hits, summary))
}
