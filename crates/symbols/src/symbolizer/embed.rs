//! What `record` does last, so that its file can be read anywhere: it embeds the names that were
//! hit, and copies their files into the cache.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use base::text::printable;
use base::{BuildId, Diagnostic, MachineId};
use bstr::BString;
use objfile::elf::Elf;

use super::Symbolizer;
use crate::cache::{self, Cache, EntryKind};
use crate::captured::temporary_file_of;
use crate::code::{Function, KernelCode, Position};
use crate::embedded::{Embedded, EmbeddedFunction, EmbeddedObject};
use crate::evidence::Confidence;
use crate::object::{Object, ObjectKind};
use crate::trail::{Need, Source};
use crate::user::own_vdso;

/// A row of a recording's table of build ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedBuildId {
    pub machine: MachineId,
    pub path: BString,
    pub id: BuildId,
    pub in_kernel: bool,
}

/// What is to be added to a recording's header.
#[derive(Clone, Debug, Default)]
pub struct Embedding {
    /// The content of ferf's feature section.
    pub section: Vec<u8>,
    pub build_ids: Vec<ListedBuildId>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Ordered so that a function comes before those that lie in it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HitFunction<'a> {
    start: Position,
    size: Reverse<u64>,
    name: &'a [u8],
}

struct HitObject<'a> {
    object: &'a Object,
    functions: BTreeSet<HitFunction<'a>>,
}

impl Symbolizer {
    /// Names every hit, an object with a position and a time, and copies the objects' files into
    /// the cache.
    pub fn embed<'a>(
        &self,
        hits: impl IntoIterator<Item = (&'a Arc<Object>, Position, u64)>,
        kernel_code: Vec<KernelCode>,
    ) -> Embedding {
        let hit_objects = group_by_object(hits);
        let embedded = Embedded {
            placement: self.kernels.placement(),
            objects: hit_objects
                .iter()
                .filter_map(HitObject::to_embedded)
                .collect(),
            user_files: self.user.files_to_embed(),
            kernel_code,
        };

        let cache = self.context.own_cache();
        let mut build_ids = Vec::new();
        let mut failures = Vec::new();
        for HitObject { object, .. } in hit_objects {
            let Some(row) = self.build_id_row(object) else {
                continue;
            };
            if let Some(cache) = &cache
                && let Err(cause) = self.copy_to_cache(cache, object, &row)
            {
                failures.push(format!("{}: {cause}", printable(&row.path)));
            }
            if !build_ids.contains(&row) {
                build_ids.push(row);
            }
        }

        let warning = cache.and_then(|cache| copy_warning(&cache, &failures));
        Embedding {
            section: embedded.encode(),
            build_ids,
            diagnostics: warning.into_iter().collect(),
        }
    }

    fn build_id_row(&self, object: &Object) -> Option<ListedBuildId> {
        Some(ListedBuildId {
            machine: object.machine(),
            path: object.recorded_path().into(),
            id: object
                .build_id()
                .or_else(|| self.build_id_of_file(object))?,
            in_kernel: object.kind().in_kernel(),
        })
    }

    /// A kernel before 5.12 puts no build ids into its maps.
    fn build_id_of_file(&self, object: &Object) -> Option<BuildId> {
        if let Some(vdso) = self.running_vdso(object) {
            return vdso.build_id();
        }
        if !object.kind().in_kernel() {
            return object.contents.original()?.build_id;
        }
        cache::build_id_of(&self.context.host.locate(&module_file(object)?)).ok()
    }

    /// This process's vDSO, if that is what named `object`.
    fn running_vdso(&self, object: &Object) -> Option<Elf> {
        if object.trail().accepted(Need::Names)?.source != Source::Vdso {
            return None;
        }
        Elf::parse(own_vdso(&*self.context.host)?).ok()
    }

    fn copy_to_cache(&self, cache: &Cache, object: &Object, row: &ListedBuildId) -> io::Result<()> {
        let kind = match object.kind() {
            ObjectKind::Vdso => EntryKind::Vdso,
            _ => EntryKind::Elf,
        };
        if let Some(vdso) = self.running_vdso(object) {
            if cache.find_valid(&row.id, kind).is_none() {
                cache.add_bytes(&row.path, &row.id, kind, vdso.bytes())?;
            }
        } else if let Some(original) = object.contents.original() {
            if original.source == Source::Binary {
                let file = self.context.host.open(&original.path);
                let file = file.or_else(|_| temporary_file_of(&original.bytes))?;
                cache.add_file(&row.path, &row.id, kind, &file)?;
            }
        } else if let Some(path) = module_file(object)
            && !path.starts_with(cache.root())
        {
            cache.add_file(&row.path, &row.id, kind, &self.context.host.open(&path)?)?;
        }
        Ok(())
    }
}

/// In the order of the objects' ids.
fn group_by_object<'a>(
    hits: impl IntoIterator<Item = (&'a Arc<Object>, Position, u64)>,
) -> Vec<HitObject<'a>> {
    let mut objects = BTreeMap::new();
    for (object, position, time) in hits {
        let hit = objects.entry(object.id()).or_insert_with(|| HitObject {
            object,
            functions: BTreeSet::new(),
        });
        if let Some(Function { start, size, name }) = whole_function(object, position, time) {
            hit.functions.insert(HitFunction {
                start,
                size: Reverse(size),
                name,
            });
        }
    }
    objects.into_values().collect()
}

/// In the kernel, with the padding and out-of-line code that count for it.
fn whole_function(object: &Object, position: Position, time: u64) -> Option<Function<'_>> {
    let function = object.function_at(position, time)?;
    let end = Position(function.start.0.wrapping_add(function.size));
    if object.kind().in_kernel()
        && let Some(stretched) = object.function_at(end, time)
        && stretched.start == function.start
    {
        return Some(stretched);
    }
    Some(function)
}

/// The file that was accepted for a module.
fn module_file(object: &Object) -> Option<PathBuf> {
    let mut candidates = object.trail().candidates.into_iter();
    let original = candidates.find(|it| it.is_original() && it.evidence().is_some())?;
    Some(original.path)
}

fn copy_warning(cache: &Cache, failures: &[String]) -> Option<Diagnostic> {
    let (first, rest) = failures.split_first()?;
    let mut message = format!("cannot copy {first} into {}", cache.root().display());
    if !rest.is_empty() {
        message += &format!(", nor {} more", rest.len());
    }
    let remedy =
        "the recording has its function names, but lines and code need the files as they are now";
    Some(Diagnostic::warning(message).with_remedy(remedy))
}

impl HitObject<'_> {
    fn wants_embedding(&self) -> bool {
        let object = self.object;
        match object.kind() {
            ObjectKind::File | ObjectKind::Vdso => true,
            // The files of JIT code are embedded whole.
            ObjectKind::Jit | ObjectKind::Runtime | ObjectKind::Anonymous => false,
            // A record of such code names it.
            ObjectKind::Bpf | ObjectKind::Trampoline => !object.first_map.is_recorded(),
            // Names that nothing vouches for would come back as verified.
            ObjectKind::Kernel | ObjectKind::Module => {
                let trail = object.trail();
                match trail
                    .accepted(Need::Names)
                    .and_then(|used| used.confidence())
                {
                    Some(Confidence::Unverified) => object.build_id().is_none(),
                    Some(_) => true,
                    None => false,
                }
            }
        }
    }

    fn to_embedded(&self) -> Option<Arc<EmbeddedObject>> {
        if self.functions.is_empty() || !self.wants_embedding() {
            return None;
        }
        let object = self.object;
        let in_kernel = object.kind().in_kernel();
        let path = if in_kernel {
            object.short_name()
        } else {
            object.path()
        };
        let functions = self.functions.iter().map(|function| EmbeddedFunction {
            start: function.start.0,
            size: function.size.0,
            name: function.name.into(),
        });
        Some(Arc::new(EmbeddedObject {
            machine: object.machine(),
            in_kernel,
            path: path.into(),
            build_id: object.build_id(),
            first_map: object.first_map.clone(),
            functions: functions.collect(),
        }))
    }
}
