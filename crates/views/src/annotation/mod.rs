//! Annotated functions: their samples by instruction, finding them by name, and their text.

mod columns;
mod find;
mod samples;
mod text;

use std::sync::Arc;

use annotate::Neighbours;
use base::RuntimeAddress;
pub use columns::{Columns, PercentType};
pub use find::{NotFound, find};
use profile::Session;
pub use samples::{Sampled, Samples, routine_of};
use symbols::{Object, ObjectKind, Position};
pub use text::{Figure, Layout, Page, Style};

/// A recording's address spaces, for naming the targets that lie in another object.
pub struct Spaces<'a>(pub &'a Session);

impl Neighbours for Spaces<'_> {
    fn beside(&self, object: &Object, address: RuntimeAddress, time: u64) -> Option<(Arc<Object>, Position)> {
        self.0.timeline().beside(object, address, time)
    }

    fn kernel_of(&self, module: &Object) -> Option<Arc<Object>> {
        let is_it = |object: &Arc<Object>| object.kind() == ObjectKind::Kernel && object.machine() == module.machine();
        self.0.timeline().objects().into_iter().find(is_it)
    }
}
