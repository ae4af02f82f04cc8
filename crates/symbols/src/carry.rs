//! What `record` does last, so that its file can be read anywhere: keep the names that were hit, and the files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use base::text::printable;
use base::{BuildId, Diagnostic, MachineId};
use bstr::BString;

use crate::cache::{Cache, EntryKind};
use crate::embedded::{Carried, CarriedFunction, Embedded};
use crate::{
    Confidence, Function, KernelCode, Need, Object, ObjectKind, Position, Source, Symbolizer,
};

/// A row of a recording's table of build ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedBuildId {
    pub machine: MachineId,
    pub path: BString,
    pub id: BuildId,
    pub in_kernel: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Carry {
    /// The content of ferf's feature section.
    pub section: Vec<u8>,
    pub build_ids: Vec<ListedBuildId>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Symbolizer {
    /// Names every hit, an object with a position and a time, and copies the objects' files into the cache.
    pub fn carry<'a>(
        &self,
        hits: impl IntoIterator<Item = (&'a Arc<Object>, Position, u64)>,
        kernel_code: Vec<KernelCode>,
    ) -> Carry {
        let mut objects = BTreeMap::new();
        for (object, position, time) in hits {
            let (_, functions) = objects
                .entry(object.id())
                .or_insert_with(|| (object, BTreeSet::new()));
            functions.extend(
                whole_function(object, position, time)
                    .map(|it| (it.start.0, std::cmp::Reverse(it.size), it.name)),
            );
        }
        let (placement, kept_user_files) = (self.kernels.placement(), self.kept_user_files());
        let mut embedded = Embedded {
            placement,
            objects: Vec::new(),
            kept_user_files,
            kernel_code,
        };
        let mut carry = Carry::default();
        let cache = self.context.options.buildid_dir.clone().map(Cache::new);
        let mut uncached = Vec::new();
        for (object, functions) in objects.into_values() {
            let functions = functions
                .into_iter()
                .map(|(start, size, name)| CarriedFunction {
                    start,
                    size: size.0,
                    name: name.into(),
                });
            embedded
                .objects
                .extend(carried(object, functions.collect()).map(Arc::new));
            let Some(id) = object.build_id().or_else(|| self.build_id_of_file(object)) else {
                continue;
            };
            let (machine, in_kernel) = (object.machine(), object.kind().in_kernel());
            let row = ListedBuildId {
                machine,
                path: object.recorded_path().into(),
                id,
                in_kernel,
            };
            if let Some(Err(cause)) = cache
                .as_ref()
                .map(|cache| self.keep_file(cache, object, &row))
            {
                uncached.push(format!("{}: {cause}", printable(&row.path)));
            }
            if !carry.build_ids.contains(&row) {
                carry.build_ids.push(row);
            }
        }
        if let (Some(cache), [first, rest @ ..]) = (&cache, &uncached[..]) {
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!(", nor {} more", rest.len())
            };
            let message = format!("cannot copy {first} into {}{more}", cache.root().display());
            let remedy = "the recording has its function names, but lines and code need the files as they are now";
            carry
                .diagnostics
                .push(Diagnostic::warning(message).with_remedy(remedy));
        }
        Carry {
            section: embedded.encode(),
            ..carry
        }
    }

    /// A kernel before 5.12 puts no build ids into its maps.
    fn build_id_of_file(&self, object: &Object) -> Option<BuildId> {
        match self.own_vdso(object) {
            Some(vdso) => vdso.build_id(),
            None => {
                crate::cache::build_id_of(&self.context.host.locate(&original_file(object)?)).ok()
            }
        }
    }

    /// This process has the vDSO of every process of its word size.
    fn own_vdso(&self, object: &Object) -> Option<objfile::elf::Elf> {
        let is_own = |candidate: &crate::Candidate| candidate.source == Source::Vdso;
        object
            .trail()
            .accepted(Need::Names)
            .filter(|candidate| is_own(candidate))?;
        objfile::elf::Elf::parse(crate::user::own_vdso(&*self.context.host)?).ok()
    }

    fn keep_file(&self, cache: &Cache, object: &Object, row: &ListedBuildId) -> io::Result<()> {
        let kind = if object.kind() == ObjectKind::Vdso {
            EntryKind::Vdso
        } else {
            EntryKind::Elf
        };
        if let Some(vdso) = self
            .own_vdso(object)
            .filter(|_| cache.find_valid(&row.id, kind).is_none())
        {
            return cache
                .add_bytes(&row.path, &row.id, kind, vdso.bytes())
                .map(drop);
        }
        let Some(path) = original_file(object).filter(|path| !path.starts_with(cache.root()))
        else {
            return Ok(());
        };
        cache
            .add_file(&row.path, &row.id, kind, &self.context.host.open(&path)?)
            .map(drop)
    }
}

/// In the kernel, with the padding and out-of-line code that count for it.
fn whole_function(object: &Object, position: Position, time: u64) -> Option<Function<'_>> {
    let function = object.function_at(position, time)?;
    let end = Position(function.start.0.wrapping_add(function.size));
    let stretched = object
        .kind()
        .in_kernel()
        .then(|| object.function_at(end, time))
        .flatten();
    Some(
        stretched
            .filter(|stretched| stretched.start == function.start)
            .unwrap_or(function),
    )
}

/// The binary or module that was accepted for an object.
fn original_file(object: &Object) -> Option<std::path::PathBuf> {
    let is_original = |source| matches!(source, Source::Binary | Source::ModuleFile);
    let mut candidates = object.trail().candidates.into_iter();
    candidates
        .find(|candidate| is_original(candidate.source) && candidate.confidence().is_some())
        .map(|it| it.path)
}

/// Left out are JIT code, whose files are kept whole, code that its own record names, and the names of a kernel that
/// nothing vouches for, which would otherwise come back as verified.
fn carried(object: &Object, functions: Vec<CarriedFunction>) -> Option<Carried> {
    let origin = object.origin.get()?;
    let in_kernel = object.kind().in_kernel();
    let wanted = match object.kind() {
        ObjectKind::Jit | ObjectKind::Anonymous => false,
        ObjectKind::Bpf | ObjectKind::Trampoline => origin.time == crate::embedded::NO_MAP,
        ObjectKind::Kernel | ObjectKind::Module => {
            let unverified =
                object.trail().accepted(Need::Names)?.confidence() == Some(Confidence::Unverified);
            !unverified || object.build_id().is_none()
        }
        ObjectKind::File | ObjectKind::Vdso => true,
    };
    (wanted && !functions.is_empty()).then(|| Carried {
        machine: object.machine(),
        in_kernel,
        path: if in_kernel {
            object.short_name()
        } else {
            object.path()
        }
        .into(),
        build_id: object.build_id(),
        mapped: origin.mapped.clone(),
        time: origin.time,
        functions,
    })
}
