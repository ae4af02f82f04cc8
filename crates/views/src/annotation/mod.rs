//! Annotated functions: their samples by instruction, finding them by name, and their text.

mod columns;
mod find;
mod samples;
mod text;

use std::sync::Arc;

use annotate::Neighbours;
use base::RuntimeAddress;
pub use columns::{Columns, PercentType};
pub use find::{NotFound, find, overloaded};
use hashbrown::HashSet;
use profile::Session;
pub use samples::{Sampled, Samples, routine_of};
use symbols::{Object, ObjectKind, Position};
pub use text::{Figure, HOT, Layout, Page, Style, WARM};

/// A recording's address spaces, for naming the targets that lie in another object.
pub struct Spaces<'a>(pub &'a Session);

impl Neighbours for Spaces<'_> {
    fn beside(
        &self,
        object: &Object,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<(Arc<Object>, Position)> {
        self.0.timeline().beside(object, address, time)
    }

    /// Of the modules only those with samples, since the others' files would have to be found and
    /// unpacked.
    fn providers(&self, module: &Object) -> Vec<Arc<Object>> {
        let mut objects = sampled_objects(self.0);
        objects.retain(|it| {
            matches!(it.kind(), ObjectKind::Kernel | ObjectKind::Module)
                && it.machine() == module.machine()
        });
        objects
    }
}

/// With every kernel, whether it has samples or not.
fn sampled_objects(session: &Session) -> Vec<Arc<Object>> {
    let mut objects = session.timeline().objects();
    let catalog = session.catalog();
    let sampled: HashSet<u32> = catalog
        .frames()
        .iter()
        .filter_map(|it| Some(catalog.object(it.object?).object.id()))
        .collect();
    objects.retain(|object| sampled.contains(&object.id()) || object.kind() == ObjectKind::Kernel);
    objects
}
