//! The functions at which a whole stack ends, by their names.

use symbols::Object;

/// Where Go starts a goroutine or a thread, and where it changes to a thread's system stack.
const GO_BASES: [&str; 8] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.systemstack",
    "runtime.asmcgocall",
];

/// Whether nothing calls a function of this name.
pub(super) fn starts_thread(name: &[u8]) -> bool {
    let name = name.strip_prefix(b"__GI_").unwrap_or(name);
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    match &name[underscores..] {
        b"clone" | b"clone3" | b"runtime.goexit" | b"runtime.goexit.abi0" => true,
        b"start" | b"dl_start_user" => underscores == 1,
        b"thread_start" | b"start_context" => underscores > 0,
        _ => false,
    }
}

/// Whether a stack that ends in this function holds all that was on it. More may follow, where
/// frame pointers lead on to a goroutine's stack.
pub(super) fn is_base_of_go_stack(name: &[u8]) -> bool {
    let name = name.strip_suffix(b".abi0").unwrap_or(name);
    GO_BASES.iter().any(|base| name == base.as_bytes())
}

/// Whether a chain that reaches this function lacks only the C library's start-up, which seldom
/// keeps frame pointers.
pub(crate) fn is_near_start(name: &[u8]) -> bool {
    const PREFIXES: [&str; 6] = [
        "start_thread",
        "__libc_start_",
        "libc_start_main",
        "_dl_start",
        "_dl_sysdep_start",
        "_dl_init",
    ];
    let has_prefix = PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()));
    name == b"main" || has_prefix || starts_thread(name) || is_base_of_go_stack(name)
}

pub(super) fn is_c_library(object: &Object) -> bool {
    ["libc.", "libc-", "libpthread", "ld-"]
        .iter()
        .any(|prefix| object.short_name().starts_with(prefix.as_bytes()))
}

/// Go's compiler always keeps frame pointers, and knows none of a C compiler's flags.
pub(super) fn is_go_program(object: &Object) -> bool {
    object.elf().is_some_and(objfile::go::is_go)
}
