//! JIT code that does not lie in anonymous memory: in a file, in a program's data, or where
//! `mremap` moved it, of which no record tells. Only the process's perf map or jitdump knows of it,
//! so these are asked about every user address that its map does not name.

use std::sync::Arc;

use perfdata::CpuMode;
use symbols::{Object, Position};

use super::cache::Answer;
use super::{Resolver, Scope};
use crate::describe::{Place, Role};
use crate::timeline::Located;

impl Resolver<'_> {
    /// For an address that lies in no map, in no function, or in memory that is only taken for a
    /// copy of a file.
    pub(super) fn lookup_without_name(
        &mut self,
        scope: &Scope,
        address: u64,
        role: Role,
    ) -> Answer {
        let mut is_lasting = true;
        if let Some(jit) = self.jit_object(scope) {
            if jit.function_at(Position(address), self.time).is_some() {
                return self.answer_in(&jit, Position(address), scope, role);
            }
            let comes_later = jit.function_at(Position(address), u64::MAX).is_some();
            is_lasting = !comes_later && !self.session.symbolizer.is_live();
        }

        let answer = match self.locate(scope, address) {
            Located::In(object, position) => self.answer_in(object, position, scope, role),
            Located::InCopy(object, position) => {
                object.note_assumed_copy();
                self.answer_in(object, position, scope, role)
            }
            Located::Unloaded | Located::Nowhere => {
                self.cache.unmapped(self.session, scope.mode, address)
            }
        };
        if is_lasting {
            self.cache
                .remember_address(address, scope.tag | role as u32, answer);
        }
        answer
    }

    /// Whether a name is only that of the variable that a compiler has put its code into.
    pub(super) fn is_jit_code_in_data(
        &mut self,
        scope: &Scope,
        address: u64,
        object: &Object,
        position: Position,
    ) -> bool {
        let Some(jit) = self.jit_object(scope) else {
            return false;
        };
        jit.function_at(Position(address), u64::MAX).is_some() && object.is_data_at(position)
    }

    /// Whether the frame of an address is the JIT object's.
    pub(super) fn is_in_perf_map(&mut self, scope: &Scope, address: u64) -> bool {
        let Some(jit) = self.jit_object(scope) else {
            return false;
        };
        if jit.function_at(Position(address), self.time).is_none() {
            return false;
        }
        match self.locate(scope, address) {
            Located::In(object, position) => {
                object.function_at(position, self.time).is_none() || object.is_data_at(position)
            }
            _ => true,
        }
    }

    fn answer_in(
        &mut self,
        object: &Arc<Object>,
        position: Position,
        scope: &Scope,
        role: Role,
    ) -> Answer {
        let place = Place {
            object,
            position,
            mode: scope.mode,
            role,
            time: self.time,
        };
        self.cache.place(self.session, place)
    }

    /// `None` for a process that describes no code.
    fn jit_object(&mut self, scope: &Scope) -> Option<Arc<Object>> {
        if scope.mode != CpuMode::User {
            return None;
        }
        let symbolizer = &self.session.symbolizer;
        let known = self.cache.jit_objects.entry((self.pid, scope.view.epoch));
        known
            .or_insert_with(|| {
                symbolizer.described_jit(self.pid, self.timeline.started(scope.view))
            })
            .clone()
    }
}
