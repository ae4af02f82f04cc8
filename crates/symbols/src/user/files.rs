//! The objects of mapped files. Maps share one if they are of the same version of the same file.

use std::sync::Arc;
use std::time::SystemTime;

use base::{BuildId, MachineId};
use bstr::BString;
use hashbrown::HashMap;

use super::file::FileObject;
use super::versions::MappedVersion;
use crate::context::Context;
use crate::embedded::{BinaryKey, EmbeddedBinary, FirstMap, UserFiles};
use crate::identity::{CodeMap, Version};
use crate::map::{MapInfo, base_name};
use crate::object::{Object, ObjectKind};

/// What tells one mapped file from another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct FileKey {
    machine: MachineId,
    path: BString,
    build_id: Option<BuildId>,
    /// Only where there is no build id.
    inode: Option<u64>,
    version: Version,
    modified: Option<SystemTime>,
    /// The offset of its code, if an earlier file with this key had the same code elsewhere.
    moved_to: Option<u64>,
}

#[derive(Clone)]
struct Entry {
    object: Arc<Object>,
    contents: Arc<FileObject>,
}

impl Entry {
    fn is_contradicted_by(&self, map: &MapInfo) -> bool {
        let is_shifted = |first: &CodeMap| CodeMap::of(map).is_shifted_from(first);
        self.object.kind == ObjectKind::File
            && map.executable
            && self.contents.code_map().is_some_and(is_shifted)
    }
}

/// The objects that the maps with one key have had.
#[derive(Default)]
struct Succession {
    /// Each with the time of its first map. The ids are those of [`Files::entries`].
    objects: Vec<(u64, u32)>,
    /// Later maps are of the last object too, before this time and under this build id.
    until: u64,
    build_id: Option<BuildId>,
}

#[derive(Default)]
pub(super) struct Files {
    /// By the id of the object.
    entries: HashMap<u32, Entry>,
    ids: HashMap<FileKey, u32>,
    successions: HashMap<(MachineId, BinaryKey), Succession>,
}

impl Files {
    pub fn object(
        &mut self,
        context: &Arc<Context>,
        map: &MapInfo,
        kind: ObjectKind,
        path: &[u8],
    ) -> Arc<Object> {
        let build_id = map
            .build_id
            .or_else(|| context.listed_build_id(map.machine, path));
        let key = (map.machine, BinaryKey::of(path, map));
        if let Some(entry) = self.current(&key, build_id, map) {
            entry.contents.see_map(map);
            return entry.object.clone();
        }

        let mapped = match kind {
            ObjectKind::Anonymous => MappedVersion::lasting(Version::Unchecked),
            _ => MappedVersion::of(context, &key.1, map),
        };
        let until = mapped.until;
        let mut file_key = FileKey {
            machine: map.machine,
            path: path.into(),
            build_id,
            inode: key.1.inode.filter(|_| build_id.is_none()),
            version: mapped.version,
            modified: mapped.modified,
            moved_to: None,
        };
        if self
            .entry(&file_key)
            .is_some_and(|known| known.is_contradicted_by(map))
        {
            file_key.moved_to = Some(map.offset);
        }
        let entry = match self.entry(&file_key) {
            Some(known) => known.clone(),
            None => self.add(context, file_key, map, kind, mapped),
        };
        entry.contents.see_map(map);

        let succession = self.successions.entry(key).or_default();
        succession.until = until;
        succession.build_id = build_id;
        if succession
            .objects
            .last()
            .is_none_or(|&(_, last)| last != entry.object.id)
        {
            succession.objects.push((map.time, entry.object.id));
        }
        entry.object
    }

    /// The object of the last map with this key, if this map is sure to have it too.
    fn current(
        &self,
        key: &(MachineId, BinaryKey),
        build_id: Option<BuildId>,
        map: &MapInfo,
    ) -> Option<&Entry> {
        let succession = self.successions.get(key)?;
        let (since, id) = succession.objects.last()?;
        let entry = self.entries.get(id)?;
        let is_valid =
            (*since..succession.until).contains(&map.time) && succession.build_id == build_id;
        (is_valid && !entry.is_contradicted_by(map)).then_some(entry)
    }

    fn entry(&self, key: &FileKey) -> Option<&Entry> {
        self.entries.get(self.ids.get(key)?)
    }

    fn add(
        &mut self,
        context: &Arc<Context>,
        key: FileKey,
        map: &MapInfo,
        kind: ObjectKind,
        mapped: MappedVersion,
    ) -> Entry {
        let first_map = FirstMap::of(map);
        let embedded = match &mapped.names_at {
            Some(names_at) => context.embedded.find_version(&key.path, names_at),
            None if key.moved_to.is_some() || key.version == Version::Overwritten => None,
            None => context
                .embedded
                .find(key.machine, &key.path, key.build_id, &first_map),
        };
        let contents = FileObject::new(context.clone(), kind, &key.path, map);
        let contents = Arc::new(contents.of_version(mapped, embedded.clone()));
        let object = Arc::new(Object {
            id: context.next_object_id(),
            machine: key.machine,
            kind,
            path: key.path.clone(),
            short_name: base_name(&key.path).into(),
            embedded,
            first_map,
            contents: contents.clone(),
        });
        let entry = Entry { object, contents };
        self.ids.insert(key, entry.object.id);
        self.entries.insert(entry.object.id, entry.clone());
        entry
    }

    pub fn forget_unused(&mut self) {
        self.entries
            .retain(|_, entry| Arc::strong_count(&entry.object) > 1);
        self.ids.retain(|_, id| self.entries.contains_key(id));
        self.successions.retain(|_, succession| {
            // Only a recording that is whole embeds the earlier ones.
            let last = succession.objects.pop();
            succession.objects =
                Vec::from_iter(last.filter(|(_, id)| self.entries.contains_key(id)));
            !succession.objects.is_empty()
        });
    }

    /// Notes which version each of the host's maps is of.
    pub fn embed(&self, embedded: &mut UserFiles) {
        let mut versions = HashMap::new();
        for ((machine, key), succession) in &self.successions {
            if !machine.is_host() {
                continue;
            }
            for (since, id) in &succession.objects {
                let Some(Entry { object, contents }) = self.entries.get(id) else {
                    continue;
                };
                let version = *versions
                    .entry(id)
                    .or_insert_with(|| contents.version_to_embed());
                if version == Version::Unchecked && succession.objects.len() == 1 {
                    continue;
                }
                let names_at = object
                    .embedded
                    .as_ref()
                    .map_or(&object.first_map, |it| &it.first_map);
                let names_at = Some(names_at.clone());
                embedded.add_binary(
                    key.clone(),
                    EmbeddedBinary {
                        since: *since,
                        version,
                        names_at,
                    },
                );
            }
        }
    }
}
