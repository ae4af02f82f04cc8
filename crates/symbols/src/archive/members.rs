//! What a member of an archive is in a build-id cache, by its name.

use base::BuildId;

use crate::cache::{EntryKind, KALLSYMS_COMPANIONS, KCORES, KERNEL_NAME};

pub(super) enum Member<'a> {
    /// `origin` is where the recorded machine had it.
    Elf {
        origin: &'a [&'a [u8]],
        id: BuildId,
        kind: EntryKind,
    },
    Kallsyms(BuildId),
    KallsymsCompanion {
        id: BuildId,
        name: &'a [u8],
    },
    /// A file of a saved kcore's folder.
    Kcore,
    /// Such as perf's file of probe points.
    Unused,
}

impl<'a> Member<'a> {
    /// `None` for what is no part of a cache.
    pub fn of(parts: &'a [&'a [u8]]) -> Option<Member<'a>> {
        match parts {
            [top, id, _, name] if *top == KCORES.as_bytes() && as_id(id).is_some() => {
                let is_used = is_companion(name) || matches!(*name, b"kallsyms" | b"kcore");
                Some(if is_used {
                    Member::Kcore
                } else {
                    Member::Unused
                })
            }
            [origin @ .., id, name] if as_id(name).is_none() => {
                let id = as_id(id)?;
                Some(match kind_named(name) {
                    Some(EntryKind::Kallsyms) => Member::Kallsyms(id),
                    Some(kind) => Member::Elf { origin, id, kind },
                    None if is_companion(name) => Member::KallsymsCompanion { id, name },
                    None => Member::Unused,
                })
            }
            // Before perf 4.8 an entry was the file itself.
            [kernel, id] if *kernel == KERNEL_NAME.as_bytes() => Some(Member::Kallsyms(as_id(id)?)),
            [origin @ .., id] => Some(Member::Elf {
                origin,
                id: as_id(id)?,
                kind: EntryKind::Elf,
            }),
            [] => None,
        }
    }
}

fn as_id(part: &[u8]) -> Option<BuildId> {
    str::from_utf8(part).ok()?.parse().ok()
}

fn kind_named(name: &[u8]) -> Option<EntryKind> {
    EntryKind::ALL
        .into_iter()
        .find(|kind| kind.file_name().as_bytes() == name)
}

fn is_companion(name: &[u8]) -> bool {
    KALLSYMS_COMPANIONS
        .iter()
        .any(|companion| companion.as_bytes() == name)
}
