//! `-b`, `-B` and their `all` forms: which build each mapped file was.

use std::path::Path;
use std::sync::Arc;

use base::text::printable;
use base::{BuildId, Diagnostic};
use hashbrown::HashSet;
use perfdata::{Mmap, features};
use symbols::{Host, MapInfo, Need, Object, ObjectKind};

use super::{Changes, FileKey, Listed, Plan, file_key};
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
        let mut touched = HashSet::new();
        let mut touched_in_kernel = HashSet::new();
        for Hit { object, .. } in hits {
            touched.insert(object.id());
            if object.kind().in_kernel() {
                touched_in_kernel.insert(object.short_name());
            }
        }

        let is_running = has_setting(session, features::OSRELEASE, host, "osrelease")
            && has_setting(session, features::HOSTNAME, host, "hostname");
        Files {
            session,
            changes,
            running: if is_running { Some(host) } else { None },
            touched,
            touched_in_kernel,
            seen: HashSet::new(),
        }
    }

    pub fn add(&mut self, map: &Mmap, info: &MapInfo, plan: &mut Plan) {
        let Some(wanted) = self.changes.build_ids else {
            return;
        };
        if !map.executable {
            return;
        }
        let key = file_key(info);
        let is_new = self.seen.insert(key.clone());
        if !is_new {
            return;
        }
        let Some(object) = self.object_of(map, info) else {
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
            let is_needed = object.kind() == ObjectKind::Kernel || symbols::is_jitdump(map.path);
            if wanted.in_maps && !is_needed {
                plan.rewritten.insert(key, None);
            }
            return;
        }

        let Some(id) = self.build_id_of(map, &object) else {
            if is_touched {
                plan.diagnostics.extend(why_unidentified(map, &object));
            }
            return;
        };
        let path = if object.kind() == ObjectKind::Kernel {
            object.short_name()
        } else {
            map.path
        };
        plan.listed.push(Listed {
            mode: map.mode,
            machine: info.machine,
            path: path.into(),
            id,
        });
        if wanted.in_maps {
            plan.rewritten.insert(key, Some(id));
        }
        if !map.mode.is_kernel() {
            plan.identified.push(object);
        }
    }

    fn object_of(&self, map: &Mmap, info: &MapInfo) -> Option<Arc<Object>> {
        let symbolizer = &self.session.symbolizer;
        if map.mode.is_kernel() {
            Some(symbolizer.kernel_map(info)?.object)
        } else {
            Some(symbolizer.user_map(info).object)
        }
    }

    /// What the user gave comes first, then the recording, then this machine.
    fn build_id_of(&self, map: &Mmap, object: &Object) -> Option<BuildId> {
        for (path, id) in &self.changes.known_build_ids {
            if path == map.path {
                return Some(*id);
            }
        }
        object.build_id().or_else(|| self.read_build_id(object))
    }

    fn read_build_id(&self, object: &Object) -> Option<BuildId> {
        let path = match (object.kind(), object.short_name()) {
            (ObjectKind::Kernel, _) => "/sys/kernel/notes".into(),
            (ObjectKind::Module, [b'[', name @ .., b']']) if !name.contains(&b'/') => {
                format!("/sys/module/{}/notes/.note.gnu.build-id", printable(name))
            }
            _ => return object.elf()?.build_id(),
        };
        if !object.machine().is_host() {
            return None;
        }
        let notes = self.running?.bytes(Path::new(&path)).ok()?;
        objfile::elf::build_id_in_notes(&notes, base::Endian::NATIVE)
    }
}

/// Whether a feature of the recording equals this machine's `/proc/sys/kernel/SETTING`.
fn has_setting(
    session: &Session,
    feature: features::Feature,
    host: &dyn Host,
    setting: &str,
) -> bool {
    let path = Path::new("/proc/sys/kernel").join(setting);
    let own = host.bytes(&path).unwrap_or_default();
    session.header.features.string(feature) == Some(own.trim_ascii_end())
}

/// `None` for a file that was found, and simply has no build id.
fn why_unidentified(map: &Mmap, object: &Object) -> Option<Diagnostic> {
    if object.elf().is_some() {
        return None;
    }
    let trail = object.trail();
    let (candidate, _) = trail.main_refusal(Need::Code)?;
    let path = printable(map.path);
    Some(Diagnostic::warning(format!(
        "no build id for {path}: {candidate}"
    )))
}
