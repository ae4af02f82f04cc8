//! What recordings and file systems call the kernel and its modules.

use bstr::{BString, ByteSlice};

use crate::map::base_name;

pub(super) const MODULE_SUFFIXES: [&str; 5] = [".ko", ".ko.xz", ".ko.zst", ".ko.gz", ".ko.debug"];

/// Whether an entry of a recording's build ids, of those in the kernel, is the core kernel's. perf
/// files it under the path of a vmlinux where it found one.
pub fn is_core_kernel(path: &[u8]) -> bool {
    let is_vmlinux = path.contains(&b'/') || path.contains_str("vmlinu");
    reference_symbol(path).is_some() || (is_vmlinux && module_name(path).is_none())
}

/// The `_text` of `[kernel.kallsyms]_text`, which may be empty. `None` for other paths.
pub(super) fn reference_symbol(path: &[u8]) -> Option<&[u8]> {
    if !path.starts_with(b"[kernel.k") && !path.starts_with(b"[guest.kernel.k") {
        return None;
    }
    Some(
        path.split_once_str("]")
            .map_or(&[], |(_, reference)| reference),
    )
}

pub(super) fn without_module_suffix(path: &[u8]) -> Option<&[u8]> {
    MODULE_SUFFIXES
        .iter()
        .find_map(|suffix| path.strip_suffix(suffix.as_bytes()))
}

pub(super) fn in_brackets(name: &[u8]) -> BString {
    [b"[", name, b"]"].concat().into()
}

pub(super) fn without_brackets(name: &[u8]) -> Option<&[u8]> {
    name.strip_prefix(b"[")?.strip_suffix(b"]")
}

/// The kernel's name for the module that a recording calls `[name]` or `/path/name.ko`.
pub fn module_name(path: &[u8]) -> Option<BString> {
    let name = match without_module_suffix(base_name(path)) {
        Some(stem) => stem,
        None => without_brackets(path).filter(|name| !name.contains_str("kernel.k"))?,
    };
    Some(name.replace("-", "_").into())
}
