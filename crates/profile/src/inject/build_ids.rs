//! `-b`, `-B` and their `all` forms: which build each mapped file was.

use std::path::Path;
use std::sync::Arc;

use base::text::printable;
use base::{BuildId, Diagnostic};
use hashbrown::HashSet;
use perfdata::{Mmap, features};
use symbols::{Host, MapInfo, Need, Object, ObjectKind};

use super::{Changes, FileKey, Plan, file_key};
use crate::{Hit, Session};

pub(super) struct Files<'a> {
    session: &'a Session,
    changes: &'a Changes,
    /// Set if the recorded kernel is the running one, as in a pipeline.
    running: Option<&'a dyn Host>,
    touched: HashSet<u32>,
    /// Each placement of a kernel or a module is an object of its own.
    touched_in_kernel: HashSet<&'a [u8]>,
    seen: HashSet<FileKey>,
}

impl<'a> Files<'a> {
    pub fn new(
        session: &'a Session,
        host: &'a dyn Host,
        hits: &'a [Hit],
        changes: &'a Changes,
    ) -> Files<'a> {
        let is_same = |feature, setting: &str| {
            let own = host
                .bytes(&Path::new("/proc/sys/kernel").join(setting))
                .unwrap_or_default();
            session.header.features.string(feature) == Some(own.trim_ascii_end())
        };
        let objects = || hits.iter().map(|hit| &hit.object);
        Files {
            session,
            changes,
            running: (is_same(features::OSRELEASE, "osrelease")
                && is_same(features::HOSTNAME, "hostname"))
            .then_some(host),
            touched: objects().map(|object| object.id()).collect(),
            touched_in_kernel: objects()
                .filter(|it| it.kind().in_kernel())
                .map(|it| it.short_name())
                .collect(),
            seen: HashSet::new(),
        }
    }

    pub fn add(&mut self, map: &Mmap, info: &MapInfo, plan: &mut Plan) {
        let (key, symbolizer) = (file_key(info), &self.session.symbolizer);
        let Some(wanted) = self
            .changes
            .build_ids
            .filter(|_| map.executable && self.seen.insert(key.clone()))
        else {
            return;
        };
        let placed = if map.mode.is_kernel() {
            symbolizer.kernel_map(info)
        } else {
            Some(symbolizer.user_map(info))
        };
        let Some(object) = placed.map(|placed| placed.object) else {
            return;
        };
        let is_touched = match object.kind() {
            ObjectKind::File | ObjectKind::Vdso => self.touched.contains(&object.id()),
            ObjectKind::Kernel | ObjectKind::Module => {
                self.touched_in_kernel.contains(object.short_name())
            }
            _ => return,
        };
        if !is_touched && !wanted.all {
            // The kernel's own map places all its code, and a jitdump's is how its file is found.
            if wanted.in_maps
                && object.kind() != ObjectKind::Kernel
                && !symbols::is_jitdump(map.path)
            {
                plan.rewritten.insert(key, None);
            }
            return;
        }
        let known = self
            .changes
            .known_build_ids
            .iter()
            .find(|(path, _)| path == map.path)
            .map(|(_, id)| *id);
        let Some(id) = known
            .or(object.build_id())
            .or_else(|| self.read_build_id(&object))
        else {
            let trail = object.trail();
            if let Some((candidate, _)) = trail
                .main_refusal(Need::Code)
                .filter(|_| is_touched && object.elf().is_none())
            {
                plan.diagnostics.push(Diagnostic::warning(format!(
                    "no build id for {}: {candidate}",
                    printable(map.path)
                )));
            }
            return;
        };
        let path = if object.kind() == ObjectKind::Kernel {
            object.short_name()
        } else {
            map.path
        };
        plan.listed.push((map.mode, info.machine, path.into(), id));
        plan.rewritten
            .extend(wanted.in_maps.then_some((key, Some(id))));
        plan.identified
            .extend((!map.mode.is_kernel()).then_some(object));
    }

    fn read_build_id(&self, object: &Arc<Object>) -> Option<BuildId> {
        let notes = match (object.kind(), object.short_name()) {
            (ObjectKind::Kernel, _) => "/sys/kernel/notes".into(),
            (ObjectKind::Module, [b'[', name @ .., b']']) if !name.contains(&b'/') => {
                format!("/sys/module/{}/notes/.note.gnu.build-id", printable(name))
            }
            _ => return object.elf()?.build_id(),
        };
        let notes = self
            .running
            .filter(|_| object.machine().is_host())?
            .bytes(Path::new(&notes))
            .ok()?;
        objfile::elf::build_id_in_notes(&notes, base::Endian::NATIVE)
    }
}
