//! Questions about code that no sample fell into.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::RuntimeAddress;
use symbols::{Object, Position};

use super::space::{Space, SpaceId};
use super::{Moment, Timeline};

impl Timeline {
    /// Everything that was ever mapped, by id.
    pub fn objects(&self) -> Vec<Arc<Object>> {
        let by_id: BTreeMap<_, _> = self
            .spaces
            .values()
            .flat_map(Space::objects)
            .map(|object| (object.id(), object))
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
        let moment = Moment {
            time,
            order: u64::MAX,
        };
        let view = self.view(self.first_space_with(object), moment);
        let (neighbour, position) = self.find(view, address, moment, false).mapped()?;
        Some((neighbour.clone(), position))
    }

    fn first_space_with(&self, object: &Object) -> Option<SpaceId> {
        if object.kind().in_kernel() {
            return self.kernels.get(&object.machine()).copied();
        }
        self.spaces
            .iter()
            .filter(|(_, space)| space.objects().any(|mapped| mapped.id() == object.id()))
            .map(|(&id, _)| id)
            .min()
    }
}
