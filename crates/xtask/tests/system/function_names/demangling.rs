//! The demangler, held to `c++filt`.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::ensure;
use objfile::demangle::{demangle, demangle_with_parameters};
use xtask::{Result, Run, Scratch};

/// Built without optimization, so that every template leaves its symbols.
const TEMPLATES: &str = "#include <bits/stdc++.h>
#include <coroutine>
#include <ranges>
struct Task { struct promise_type {
    Task get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
}; };
template <class T> Task produce(T) { co_return; }
struct Any { Task run() { co_return; } template <class T> operator T() const { return T(); } };
int main(int count, char **words) {
    std::vector<std::string> names(words, words + count);
    std::ranges::sort(names, [](auto &a, auto &b) { return a < b; });
    std::unordered_map<int, std::shared_ptr<int>> map;
    map[1] = std::make_shared<int>(1);
    std::visit([](auto &&value) { std::cout << value; }, std::variant<int, std::string>(1));
    std::function<int(int)>([&](int value) { return value + count; })(1);
    int numbers[3] = {};
    []<class T, int N>(T (&)[N]) {}(numbers);
    []<class... T>(T...) {}(1, 2.0);
    for (int odd : std::views::iota(0, 9) | std::views::filter([](int n) { return n % 2; }))
        std::swap(odd, count);
    std::apply([](auto...) {}, std::tuple(1, 'c'));
    std::async([] { return 1; }).get();
    produce(1.0);
    Any().run();
    return Any();
}";

/// Debian's node keeps its code in a library.
const LIST_SYMBOLS: &str = "node=$(command -v node)
nm templates $(g++ -print-file-name=libstdc++.a) 2> /dev/null
nm -D $node $(ldd $node | grep -o '/.*libnode[^ ]*')";

/// What `c++filt` makes of each line of the file `names`, with the short names of the standard
/// library that perf uses.
fn filtered(scratch: &Scratch, flags: &str) -> Result<Vec<String>> {
    let names = File::open(scratch.path("names"))?;
    let ran = scratch
        .command("c++filt")
        .arg("--no-verbose")
        .words(flags)
        .stdin(names)
        .ok()?;
    Ok(ran.stdout.lines().map(String::from).collect())
}

/// Leaves out all that is in parentheses.
fn outline(name: &str) -> String {
    let mut outline = String::new();
    let mut depth = 0;
    for character in name.chars() {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            _ if depth == 0 => outline.push(character),
            _ => {}
        }
    }
    outline
}

#[test]
fn libstdcxx_node_and_templates_read_as_cxxfilt_has_them() -> Result {
    let scratch = Scratch::new()?;
    scratch.compile_with("g++", "templates", TEMPLATES, "-std=c++20 -O0 -c")?;
    let listed = scratch.sh(LIST_SYMBOLS)?.stdout;
    let words = listed.split([' ', '\n', '@']);
    let names: BTreeSet<&str> = words.filter(|word| word.starts_with("_Z")).collect();
    ensure!(names.len() > 20_000, "only {} names", names.len());
    scratch.write("names", Vec::from_iter(names.iter().copied()).join("\n"))?;

    let mut other_parameters = 0;
    let theirs = filtered(&scratch, "--no-params")?
        .into_iter()
        .zip(filtered(&scratch, "")?);
    for (name, (their_plain, their_full)) in names.iter().zip(theirs) {
        let plain = String::from_utf8(demangle(name.as_bytes()).into_owned())?;
        let full = String::from_utf8(demangle_with_parameters(name.as_bytes()).into_owned())?;
        // ferf's has no return type and no suffix of a clone.
        let same_full = their_full == *name || their_full.contains(&full) && full != *name;
        if their_plain == *name || (plain == their_plain && same_full) {
            continue;
        }
        // Where a `T&` is shared with another template in the name, c++filt gives it that one's
        // `T`.
        ensure!(
            outline(&plain) == outline(&their_plain) && full != *name,
            "{name}\n  ferf    {full}\n  c++filt {their_full}"
        );
        other_parameters += 1;
    }
    ensure!(
        other_parameters * 1000 < names.len(),
        "{other_parameters} differ in their parameters"
    );
    Ok(())
}
