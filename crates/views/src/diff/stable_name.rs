//! A function's name without what a compiler, a loader or a runtime makes up anew each time.

use std::borrow::Cow;

/// What GCC and LLVM append to the name of a function's clone, mostly before a number.
const CLONE_MARKS: [&str; 8] = [
    ".isra.",
    ".constprop.",
    ".part.",
    ".llvm.",
    ".lto_priv.",
    ".__uniq.",
    ".specialized.",
    ".cold",
];

/// The JVM appends a counter to these in the name of each class that it generates, in the order
/// in which its threads happen to need them.
const COUNTED_CLASSES: [&str; 6] = [
    "$$Lambda",
    "LambdaForm$MH",
    "LambdaForm$DMH",
    "$Proxy",
    "GeneratedMethodAccessor",
    "GeneratedConstructorAccessor",
];

/// A shorter number is more likely the programmer's own.
const LEAST_ADDRESS_DIGITS: usize = 8;

/// `name` is demangled.
pub fn stable_name(name: &str) -> Cow<'_, str> {
    if let Some(own) = without_bpf_tag(name) {
        return format!("bpf_prog_{own}").into();
    }
    let mut name = Cow::Borrowed(without_rust_hash(without_clone_mark(name)));
    if name.contains("0x") {
        name = without_addresses(&name).into();
    }
    for class in COUNTED_CLASSES {
        if name.contains(class) {
            name = without_counters(&name, class).into();
        }
    }
    name
}

fn is_hash(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn without_bpf_tag(name: &str) -> Option<&str> {
    match name.strip_prefix("bpf_prog_")?.split_once('_') {
        Some((tag, own)) if is_hash(tag) => Some(own),
        _ => None,
    }
}

fn without_rust_hash(name: &str) -> &str {
    match name.rsplit_once("::h") {
        Some((path, hash)) if is_hash(hash) => path,
        _ => name,
    }
}

fn without_clone_mark(name: &str) -> &str {
    let mut shortest = name;
    for mark in CLONE_MARKS {
        // In Go's `main.coldStart`, the mark is only the start of a word.
        if let Some((before, after)) = name.split_once(mark)
            && !after.starts_with(|next: char| next != '.' && !next.is_ascii_digit())
            && before.len() < shortest.len()
        {
            shortest = before;
        }
    }
    shortest
}

/// The JVM names a hidden class after its address: `App$$Lambda/0x00007f3c4c000a00`. Its versions
/// and agents differ in the sign before that.
fn without_addresses(name: &str) -> String {
    let mut kept = String::new();
    let mut rest = name;
    while let Some((before, after)) = rest.split_once("0x") {
        rest = after.trim_start_matches(|digit: char| digit.is_ascii_hexdigit());
        let digits = &after[..after.len() - rest.len()];
        match before.strip_suffix(['/', '.', '+', '_', '@']) {
            Some(before) if digits.len() >= LEAST_ADDRESS_DIGITS => kept += before,
            _ => kept.extend([before, "0x", digits]),
        }
    }
    kept + rest
}

/// Leaves out what follows `class`: `12`, `$12`, or with Java 8's hash code `$12/1791741888`.
fn without_counters(name: &str, class: &str) -> String {
    let mut kept = String::new();
    let mut rest = name;
    while let Some((before, after)) = rest.split_once(class) {
        kept.extend([before, class]);
        rest = after;
        for sign in ["", "$", "/", "."] {
            if let Some(number) = rest.strip_prefix(sign)
                && number.starts_with(|digit: char| digit.is_ascii_digit())
            {
                rest = number.trim_start_matches(|digit: char| digit.is_ascii_digit());
            }
        }
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_changes_with_each_build_is_left_off() {
        for (name, stable) in [
            ("finish_task_switch.isra.0", "finish_task_switch"),
            ("parse.constprop.3.isra.1", "parse"),
            ("parse.cold", "parse"),
            ("step.llvm.8812734", "step"),
            ("app::run::h0123456789abcdef", "app::run"),
            ("bpf_prog_6deef7357e7b4530_filter", "bpf_prog_filter"),
            ("app::hash", "app::hash"),
            ("main.coldStart", "main.coldStart"),
            ("pkg.part.Split", "pkg.part.Split"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }

    #[test]
    fn what_changes_with_each_run_of_a_jvm_is_left_off() {
        for (name, stable) in [
            (
                "long L$$Lambda$1/0x00007f3c4c000a00.apply(long)",
                "long L$$Lambda.apply(long)",
            ),
            ("L$$Lambda/0x000078ab00000a00.run()", "L$$Lambda.run()"),
            ("LL$$Lambda$7.0x0000000800c01000;run", "LL$$Lambda;run"),
            ("L$$Lambda$12/1791741888::run", "L$$Lambda::run"),
            (
                "LambdaForm$MH/0x00007f3c4c004400.invoke(A$$Lambda$3/0x00007f3c4c000a00)",
                "LambdaForm$MH.invoke(A$$Lambda)",
            ),
            ("jdk.proxy1.$Proxy27.find()", "jdk.proxy1.$Proxy.find()"),
            ("long L.lambda$main$1(long)", "long L.lambda$main$1(long)"),
            ("Outer$1.run()", "Outer$1.run()"),
            ("table_0x10", "table_0x10"),
            ("mask<0xffffffff>", "mask<0xffffffff>"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }
}
