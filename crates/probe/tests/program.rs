//! A program that the C compiler builds for this machine. Guests check that the fetched values are
//! right.

mod common;

use std::process::Command;

use common::{define, refuses};
use probe::{ListedLine, Subject, Target};
use tempfile::TempDir;

const SOURCE: &str = "\
struct item { int id; unsigned bits : 3; short grid[2][3]; const char *label; };
volatile int total;
static inline __attribute__((always_inline)) void add(int amount) {
    total += amount;
}
__attribute__((noinline)) int visit(struct item *item, int turn) {
    int sum = item->id + turn;
    /* no code */
    add(sum);
    for (int i = 0; i < turn; i++)
        add(i);
    return sum;
}
int main(int count, char **words) {
    struct item item = { .id = count, .label = words[0] };
    return visit(&item, count);
}
";

fn build(flags: &str) -> (TempDir, Target) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("demo.c"), SOURCE).unwrap();
    let line = format!("-Wall -Wextra -Werror {flags} demo.c -o demo.bin");
    assert!(
        Command::new("cc")
            .args(line.split(' '))
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let target = Target::open(
        &Subject::Program(folder.path().join("demo.bin")),
        common::settings(),
    )
    .unwrap();
    (folder, target)
}

/// What follows the place in each definition.
fn fetches(target: &Target, text: &str) -> Vec<String> {
    let fetches = |line: &str| {
        assert!(line.starts_with("p:probe_demo/"), "{text}: {line}");
        line.split(' ').skip(2).collect::<Vec<_>>().join(" ")
    };
    define(target, text).lines().map(fetches).collect()
}

#[test]
fn functions_lines_and_variables_in_every_form_of_dwarf() {
    for flags in [
        "-O0 -g",
        "-O1 -g",
        "-O1 -gdwarf-4 -fdebug-types-section",
        "-O1 -gdwarf-2",
        "-O1 -g -gsplit-dwarf",
        "-O1 -g -flto",
    ] {
        let (_folder, program) = build(flags);
        assert_eq!(fetches(&program, "add").len(), 2, "{flags}");
        assert_eq!(fetches(&program, "add@demo.c:1").len(), 2, "{flags}");
        assert_eq!(fetches(&program, "demo.c:10").len(), 1, "{flags}");
        assert_eq!(
            define(&program, "visit:3"),
            define(&program, "visit_L3=demo.c:9"),
            "{flags}"
        );
        refuses(&program, "visit:2", "try line 1 or 3");
        refuses(&program, "add%return", "only inlined, at 2 places");
        refuses(&program, "visit%return total", "cannot read `total`");
        refuses(&program, "visit@other.c", "no file called other.c");
        if !flags.contains("lto") {
            let [fetched] = &fetches(
                &program,
                "visit item->id item->bits item->grid[1][2] item->label:string total",
            )[..] else {
                panic!("{flags}: more than one site");
            };
            for part in [
                "id=+0(",
                "bits=+4(",
                "):b3@",
                "grid=+16(",
                "):s16 label=+0(+",
                "):string total=+",
            ] {
                assert!(fetched.contains(part), "{flags}: {fetched}");
            }
        }
    }
}

#[test]
fn unoptimized_parameters_are_read_after_the_prologue() {
    let (_folder, program) = build("-O0 -g");
    let place = |text| define(&program, text).split(' ').nth(1).unwrap().to_owned();
    assert_eq!(place("visit turn"), place("visit:1"));
    assert_ne!(place("visit turn"), place("visit"));
}

#[test]
fn lines_and_variables_are_listed() {
    let (folder, program) = build("-O0 -g");
    let visible = program
        .variables(&"visit:5".parse().unwrap(), true, &mut Vec::new())
        .unwrap();
    let names: Vec<String> = visible[0]
        .variables
        .iter()
        .map(|it| format!("{} {}", it.type_name, it.name))
        .collect();
    assert_eq!(
        names,
        [
            "int i",
            "int sum",
            "int total",
            "int turn",
            "struct item* item"
        ]
    );

    let lines = |text: &str, folder| program.lines(&text.parse().unwrap(), folder, &mut Vec::new());
    let takes_probe = |text| {
        lines(text, None).unwrap()[0]
            .lines
            .iter()
            .map(|line| u8::from(line.takes_probe))
            .collect::<Vec<_>>()
    };
    assert_eq!(takes_probe("visit"), [1, 1, 0, 1, 1, 1, 1, 1]);
    assert_eq!(takes_probe("demo.c:7+2"), [1, 0]);
    let moved = folder.path().join("moved");
    std::fs::create_dir(&moved).unwrap();
    std::fs::rename(folder.path().join("demo.c"), moved.join("demo.c")).unwrap();
    assert!(
        lines("visit", None)
            .unwrap_err()
            .to_string()
            .contains("with -s")
    );
    assert_eq!(
        lines("visit:2-2", Some(&moved)).unwrap()[0].lines,
        [ListedLine {
            text: "    /* no code */".into(),
            takes_probe: false
        }]
    );
}

#[test]
fn without_dwarf_only_symbols_are_known() {
    let (_folder, program) = build("-O1");
    assert!(define(&program, "visit%return $retval").starts_with("r:probe_demo/visit__return /"));
    refuses(&program, "visit turn", "build it with -g");
    refuses(&program, "add", "may be inlined");
    refuses(&program, "%app:go", "no SDT marker");
}

#[test]
fn damaged_debug_information_never_panics() {
    let (folder, _) = build("-O1 -g");
    let path = folder.path().join("damaged");
    let mut refused = 0;
    let whole = std::fs::read(folder.path().join("demo.bin")).unwrap();
    let elf = objfile::elf::Elf::parse(whole.clone().into()).unwrap();
    let sections = elf
        .sections
        .iter()
        .filter(|it| it.name.starts_with(b".debug_") || *it.name == *b".symtab");
    for at in sections
        .flat_map(|section| section.offset..section.offset + section.size)
        .step_by(5)
    {
        let mut bytes = whole.clone();
        bytes[at as usize] = [0, 0xff, 0x7f, 0x21][at as usize % 4];
        std::fs::write(&path, bytes).unwrap();
        let Ok(program) = Target::open(&Subject::Program(path.clone()), common::settings()) else {
            continue;
        };
        for text in [
            "add $vars",
            "visit:3 item->grid[1] item->bits total",
            "demo.c:11",
        ] {
            refused += usize::from(define(&program, text).starts_with("error"));
        }
        refused += usize::from(
            program
                .lines(&"visit".parse().unwrap(), None, &mut Vec::new())
                .is_err(),
        );
    }
    assert!(refused > 0);
}

#[test]
fn a_stripped_program_is_probed_by_address() {
    let offset = |point: &str| {
        let defined = define(&build("-O0 -g -fasynchronous-unwind-tables").1, point);
        u64::from_str_radix(defined.rsplit_once(":0x").unwrap().1, 16).unwrap()
    };
    let entry = offset("visit");
    let line = offset("visit:1");
    let (_folder, stripped) = build("-O0 -s -fasynchronous-unwind-tables");
    let defined = define(&stripped, &format!("{line:#x}"));
    assert!(
        defined.starts_with(&format!("p:probe_demo/abs_{line:x} /")),
        "{defined}"
    );
    assert!(defined.ends_with(&format!(":{line:#x}")), "{defined}");
    assert!(define(&stripped, &format!("{entry:#x}%return")).starts_with("r:probe_demo/abs_"));
    refuses(&stripped, &format!("{line:#x}%return"), "needs the entry");
    refuses(
        &stripped,
        &format!("{:#x}", line + 1),
        "inside an instruction",
    );
    refuses(&stripped, "0x10", "no code at 0x10");
}
