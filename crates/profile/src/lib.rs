//! Turns records into resolved, aggregated samples.
//!
//! Open a [`Session`], then either [`Profile::collect`] its stacks or [`Session::run`] a [`Visitor`] over it.

mod aggregate;
mod catalog;
mod describe;
mod engine;
pub mod filter;
mod hits;
pub mod inject;
mod resolver;
mod stacks;
mod timeline;
pub mod typed_name;
mod unwind;

pub use aggregate::{Collector, Context, Dimensions, Labeler, Profile, Stack};
pub use catalog::{
    Catalog, Detail, Frame, FrameId, ObjectEntry, ObjectId, SourceLine, Symbol, SymbolId, UNKNOWN,
};
pub use engine::{Error, Order, Request, Session, Summary, Visit, Visitor, recorded};
pub use filter::{Selection, Window};
pub use hits::{Hit, hits};
pub use resolver::Resolver;
pub use stacks::{StackTable, Weight};
pub use timeline::{CommId, ThreadInfo, Timeline};

/// The formats of a recording's tracepoints, where it has any.
pub fn tracepoints(
    header: &perfdata::Header,
) -> Result<Option<tracefmt::Tracepoints>, tracefmt::Error> {
    let data = header
        .features
        .get(perfdata::features::TRACING_DATA)
        .map(tracefmt::TracingData::parse)
        .transpose()?;
    Ok(data.map(|data| tracefmt::Tracepoints::new(&data)))
}
