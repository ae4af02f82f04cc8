//! Questions about code that no sample fell into.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::RuntimeAddress;
use symbols::{Object, Position};

use super::space::Space;
use super::{Located, Moment, Timeline};

impl Timeline {
    /// Everything that was ever mapped, by id.
    pub fn objects(&self) -> Vec<Arc<Object>> {
        let by_id: BTreeMap<_, _> = self
            .spaces
            .values()
            .flat_map(Space::objects)
            .map(|it| (it.id(), it))
            .collect();
        by_id.into_values().cloned().collect()
    }

    /// What lay at `address` in the first address space that mapped `object`.
    pub fn beside(
        &self,
        object: &Object,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<(Arc<Object>, Position)> {
        let holders = self
            .spaces
            .iter()
            .filter(|(_, space)| space.objects().any(|it| it.id() == object.id()));
        let in_kernel = object.kind().in_kernel();
        let space = if in_kernel {
            self.kernels.get(&object.machine())
        } else {
            holders.map(|(id, _)| id).min()
        };
        let moment = Moment {
            time,
            order: u64::MAX,
        };
        match self.find(self.view(space.copied(), moment), address, moment, false) {
            Located::In(object, position) => Some((object.clone(), position)),
            Located::Unloaded | Located::Nowhere => None,
        }
    }
}
