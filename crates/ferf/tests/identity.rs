//! One function is one thing in every view, and two functions are two, whatever they are called.

use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use perfdata::Compression;
use testkit::{Ran, Recording, Sandbox};

const PID: i32 = 7;
const MAPPED_AT: u64 = 0x40_0000;

fn sandbox() -> Sandbox {
    Sandbox::new(env!("CARGO_BIN_EXE_ferf"))
}

/// The lines of a command's output, with single spaces.
fn lines(sandbox: &Sandbox, command: &str) -> Vec<String> {
    testkit::text::lines(&sandbox.ok(command))
}

#[track_caller]
fn check_shows(sandbox: &Sandbox, command: &str, texts: &[&str]) {
    let output = sandbox.ok(command);
    for text in texts {
        assert!(output.contains(text), "{command} lacks {text}:\n{output}");
    }
}

/// Each function is given by its mangled name and its number of samples.
fn save_functions(sandbox: &Sandbox, file: &str, functions: &[(&str, usize)]) {
    let mut recording = Recording::with_chains();
    recording.comm(PID, PID, "app");
    for (&(name, samples), index) in functions.iter().zip(0..) {
        let start = 0xffff_0000 + 0x100 * index;
        recording.ksymbol(start, 0x100, name);
        for _ in 0..samples {
            recording.sample(PID, PID, &[start + 8], &[]);
        }
    }
    sandbox.write(file, recording.file_bytes(Compression::None));
}

const HOT_INT: &str = "_ZN2ns3hotEi";
const HOT_DOUBLE: &str = "_ZN2ns3hotEd";
const ALONE: &str = "_ZN2ns5aloneEi";

#[test]
fn overloads_are_told_apart_in_every_view() {
    let sandbox = sandbox();
    let functions = [(HOT_INT, 5), (HOT_DOUBLE, 3), (ALONE, 2)];
    save_functions(&sandbox, "perf.data", &functions);

    assert_eq!(
        lines(
            &sandbox,
            "report -q --no-children -F sample,sym -g folded,count"
        ),
        [
            "5 [k] ns::hot(int)",
            "5 ns::hot(int)",
            "3 [k] ns::hot(double)",
            "3 ns::hot(double)",
            "2 [k] ns::alone",
            "2 ns::alone",
        ]
    );
    assert_eq!(
        lines(&sandbox, "export --format folded"),
        [
            "app;ns::alone 2",
            "app;ns::hot(double) 3",
            "app;ns::hot(int) 5"
        ]
    );
    let both = ["ns::hot(int)", "ns::hot(double)"];
    for command in [
        "report -s symoff -g none",
        "export --format svg",
        "export --format html",
        "export --format speedscope",
        "export --format json --show-parameters",
        "script --show-parameters",
        "script -v",
    ] {
        check_shows(&sandbox, command, &both);
    }
    // These write a name when they first meet it.
    for command in ["export --format json", "export --format firefox"] {
        check_shows(&sandbox, command, &[r#""ns::hot""#, r#""ns::hot(double)""#]);
    }
    assert!(!sandbox.ok("script").contains("(int)"), "perf's text");
}

#[test]
fn clones_of_one_function_are_no_overloads() {
    let sandbox = sandbox();
    let constructors = [("_ZN1AC1Ei", 2), ("_ZN1AC2Ei", 1), ("_ZN1AC2Ei.cold", 1)];
    save_functions(&sandbox, "perf.data", &constructors);
    assert_eq!(lines(&sandbox, "export --format folded"), ["app;A::A 4"]);
}

#[test]
fn overloads_stay_apart_across_recordings() {
    let sandbox = sandbox();
    save_functions(&sandbox, "both", &[(HOT_INT, 100), (HOT_DOUBLE, 300)]);
    save_functions(&sandbox, "swapped", &[(HOT_INT, 300), (HOT_DOUBLE, 100)]);
    save_functions(&sandbox, "int", &[(HOT_INT, 100)]);
    save_functions(&sandbox, "double", &[(HOT_DOUBLE, 100)]);

    let said = sandbox.fails(4, "diff both swapped -s sym --fail-above 10");
    assert!(said.contains("ns::hot(int) grew by 50.00%"), "{said}");
    check_shows(
        &sandbox,
        "diff both swapped --svg -",
        &["ns::hot(int) (300 samples, 100 before"],
    );
    assert_eq!(
        lines(&sandbox, "diff -q -s sym both int"),
        [
            "25.00% +75.00% [k] ns::hot(int)",
            "75.00% [k] ns::hot(double)"
        ]
    );
    // From one build to the next, this is a function whose parameters changed.
    assert_eq!(
        lines(&sandbox, "diff -q -s sym int double"),
        ["100.00% +0.00% [k] ns::hot"]
    );
    assert_eq!(
        lines(&sandbox, "export -i int -i double --format folded"),
        ["app;ns::hot(double) 100", "app;ns::hot(int) 100"]
    );
}

/// Prints the offsets in its file of `where`, `first` and `second`, and of three return addresses
/// in each of the last two: in its own `step`, in the header's `common`, and in its own body.
const MAIN: &str = r#"
#include <stdio.h>
extern char __executable_start;
void first(void), second(void);
static void print(void *code) { printf("%ld\n", (long)((char *)code - &__executable_start)); }
__attribute__((noinline)) void where(void) { print(__builtin_return_address(0)); }
int main(void) { print(where); print(first); print(second); first(); second(); }
"#;
const HEADER: &str = "#define INLINE static inline __attribute__((always_inline))
void where(void);
INLINE void common(void) { where(); }
";

struct Program {
    name: &'static str,
    where_start: u64,
    /// For `first` and `second`.
    starts: [u64; 2],
    returns: [[u64; 3]; 2],
}

fn compile(sandbox: &Sandbox, name: &'static str, flags: &str) -> Program {
    sandbox.write("main.c", MAIN);
    sandbox.write("common.h", HEADER);
    for (function, header) in [("first", "common.h"), ("second", "./common.h")] {
        let source = format!(
            "#include \"{header}\"\nINLINE void step(void) {{ where(); }}\n\
             void {function}(void) {{ step(); common(); where(); }}\n"
        );
        sandbox.write(&format!("{function}.c"), source);
    }
    sandbox.prepare(&format!("cc -O0 main.c first.c second.c -o {name} {flags}"));

    let printed = Ran::of(&mut Command::new(sandbox.root().join(name))).stdout;
    let offsets: Vec<u64> = printed.lines().map(|it| it.parse().unwrap()).collect();
    Program {
        name,
        where_start: offsets[0],
        starts: [offsets[1], offsets[2]],
        returns: [&offsets[3..6], &offsets[6..9]].map(|it| it.try_into().unwrap()),
    }
}

/// Each stack is a number of samples, and offsets from the leaf outward.
fn save_stacks(sandbox: &Sandbox, file: &str, program: &Program, stacks: &[(usize, Vec<u64>)]) {
    let path = sandbox.root().join(program.name);
    let mut recording = Recording::with_chains();
    recording.exec(PID, "app");
    recording.mmap(PID, MAPPED_AT, 1 << 20, 0, path.as_os_str().as_bytes());
    for (samples, offsets) in stacks {
        let addresses: Vec<u64> = offsets.iter().map(|it| MAPPED_AT + it).collect();
        for _ in 0..*samples {
            recording.sample(PID, PID, &[], &addresses);
        }
    }
    sandbox.write(file, recording.file_bytes(Compression::None));
}

#[test]
fn inlined_namesakes_are_two_functions_and_a_headers_function_is_one() {
    let sandbox = sandbox();
    let program = compile(&sandbox, "app", "-g");
    let [first, second] = program.returns;
    let calls = [(4, first[0]), (3, second[0]), (2, first[1]), (1, second[1])];
    let stacks = calls.map(|(samples, call)| (samples, vec![program.where_start, call]));
    save_stacks(&sandbox, "perf.data", &program, &stacks);

    let mut rows = lines(&sandbox, "report -q -g none -s sym -S step,common");
    rows.sort();
    assert_eq!(
        rows,
        [
            "30.00% 0.00% [.] common (inlined)",
            "30.00% 0.00% [.] step [second.c:2] (inlined)",
            "40.00% 0.00% [.] step [first.c:2] (inlined)",
        ]
    );
    let texts = ["step [first.c:2]", "step [second.c:2]", "common"];
    for format in ["folded", "svg", "html", "speedscope"] {
        check_shows(&sandbox, &format!("export --format {format}"), &texts);
    }
    check_shows(&sandbox, "diff perf.data perf.data --svg -", &texts);
    check_shows(&sandbox, "export --format firefox", &texts[1..]);
}

/// So many samples in `first` and in `second`, each at two places.
fn save_leaves(sandbox: &Sandbox, file: &str, program: &Program, samples: [usize; 2]) {
    let mut stacks = Vec::new();
    for (returns, samples) in program.returns.iter().zip(samples) {
        stacks.push((samples / 2, vec![returns[0]]));
        stacks.push((samples / 2, vec![returns[1]]));
    }
    save_stacks(sandbox, file, program, &stacks);
}

#[test]
fn a_stripped_function_is_the_same_in_tables_pictures_and_diff() {
    for flags in ["-s -fPIE -pie", "-s -no-pie -Wl,--build-id=none"] {
        let sandbox = sandbox();
        let program = compile(&sandbox, "app", flags);
        let [first, second] = program.starts;
        save_leaves(&sandbox, "perf.data", &program, [300, 100]);
        save_leaves(&sandbox, "swapped", &program, [100, 300]);

        assert_eq!(
            lines(
                &sandbox,
                "report -q --no-children -F sample,sym -g folded,count"
            ),
            [
                format!("300 [.] {first:#018x}"),
                format!("300 {first:#x}"),
                format!("100 [.] {second:#018x}"),
                format!("100 {second:#x}"),
            ]
        );
        let by_place = format!("report -q -g none -F sample,sym,symoff -S {first:#x}");
        let rows = lines(&sandbox, &by_place);
        let row_start = format!("150 [.] {first:#018x} ");
        assert_eq!(rows.len(), 2);
        assert!(
            rows.iter().all(|row| row.starts_with(&row_start)),
            "{rows:?}"
        );

        let labels = [first, second].map(|start| format!("[app+{start:#x}]"));
        assert_eq!(
            lines(&sandbox, "export --format folded"),
            [
                format!("app;{} 300", labels[0]),
                format!("app;{} 100", labels[1])
            ]
        );
        for command in [
            "export --format svg",
            "export --format html",
            "export --format firefox",
            "export --format speedscope",
            "diff perf.data swapped --svg -",
            "diff perf.data swapped --html -",
        ] {
            check_shows(&sandbox, command, &[&labels[0], &labels[1]]);
        }
        assert_eq!(
            sandbox.ok("export --format html").matches("[app+").count(),
            2
        );

        let said = sandbox.fails(4, "diff perf.data swapped --fail-above 10");
        assert!(
            said.contains(&format!("{second:#018x} grew by 50.00%")),
            "{said}"
        );
    }
}

#[test]
fn positions_are_not_compared_between_different_builds() {
    for build_id in ["sha1", "none"] {
        let sandbox = sandbox();
        let flags = format!("-s -Wl,--build-id={build_id}");
        let mut programs = Vec::new();
        for (name, more) in [("old/app", ""), ("new/app", " -fstack-protector-all")] {
            std::fs::create_dir(sandbox.root().join(&name[..3])).unwrap();
            programs.push(compile(&sandbox, name, &format!("{flags}{more}")));
        }
        save_leaves(&sandbox, "a", &programs[0], [300, 100]);
        save_leaves(&sandbox, "b", &programs[1], [300, 100]);

        assert_eq!(
            lines(&sandbox, "diff -q a b --fail-above 0"),
            ["100.00% +0.00% app [.] [unknown]"]
        );
        let said = sandbox.fails(0, "diff a b");
        assert!(
            said.contains("app differs between the recordings"),
            "{said}"
        );
    }
}
