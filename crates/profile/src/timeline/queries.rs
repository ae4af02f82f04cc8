//! Questions about code that no sample fell into.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::RuntimeAddress;
use symbols::{Object, ObjectKind, Position};

use super::space::SpaceId;
use super::{Moment, SpaceView, Timeline};

impl Timeline {
    /// Everything that was ever mapped, by id.
    pub fn objects(&self) -> Vec<Arc<Object>> {
        let by_id: BTreeMap<_, _> = self
            .spaces
            .values()
            .flat_map(|space| space.layers.objects())
            .map(|object| (object.id(), object))
            .collect();
        by_id.into_values().cloned().collect()
    }

    /// How many address spaces are in memory. Each fork and each `exec` makes one.
    pub fn space_count(&self) -> usize {
        self.spaces.len()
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
        let view = self.view(self.first_space_with(object), moment).value;
        let (neighbour, position) = self.find(view, address, moment, false).mapped()?;
        Some((neighbour.clone(), position))
    }

    /// The file that was mapped closest below `address`, with the last byte of that map. Only the
    /// nearest few maps are looked at.
    pub(crate) fn file_below(
        &self,
        view: SpaceView,
        address: RuntimeAddress,
        moment: Moment,
    ) -> Option<(RuntimeAddress, &Arc<Object>, Position)> {
        const NEAREST: usize = 4;
        let mut ends = Vec::new();
        let mut next = view.space;
        let mut at = moment;
        for _ in 0..NEAREST {
            let Some(space) = next.and_then(|id| self.spaces.get(&id)) else {
                break;
            };
            ends.extend(space.edges_below(address, at, NEAREST));
            let Some(origin) = space.origin.filter(|it| !it.by_exec) else {
                break;
            };
            next = Some(origin.space);
            at = origin.at;
        }
        ends.sort_unstable();

        ends.into_iter().rev().find_map(|end| {
            let last = RuntimeAddress(end.checked_sub(1)?);
            let (object, position) = self.find(view, last, moment, false).mapped()?;
            (object.kind() == ObjectKind::File).then_some((last, object, position))
        })
    }

    fn first_space_with(&self, object: &Object) -> Option<SpaceId> {
        if object.kind().in_kernel() {
            return self.kernels.get(&object.machine()).copied();
        }
        self.spaces
            .iter()
            .filter(|(_, space)| space.layers.objects().any(|it| it.id() == object.id()))
            // Others may be dropped while the recording is read, and no answer may depend on that.
            .min_by_key(|&(&id, space)| (!space.is_first_with_an_object, id))
            .map(|(&id, _)| id)
    }
}
