//! Recording hardware trace: completing its events, describing them to a decoder, and copying the
//! trace out of its rings.

mod coresight;
mod events;
mod filter;
mod info;
mod intel_pt;
mod rings;
mod snapshot;
mod symbols;

pub(super) use events::{adjust, complete, ordinary_ring_pages};
pub use filter::parse as parse_address_filters;
pub(super) use rings::{Delivery, Tracer};
