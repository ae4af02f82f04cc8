//! Source lines, from programs that this machine's compiler builds.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use objfile::elf::Elf;
use testkit::Sandbox;
use testkit::text::assert_has;

use super::{sampled, sandbox};

const SOURCE: &str = "\
static inline __attribute__((always_inline)) long mix(volatile long *x)
{
\treturn *x * 977;
}

long work(volatile long *x)
{
\tx[1] = mix(x);
\treturn x[2];
}
";

/// Compiles `file` to a library, and samples the first instruction of `work`. The source stays in
/// the first sandbox.
fn built(file: &str, text: &str, flags: &str) -> (Sandbox, Sandbox) {
    let build = sandbox();
    build.write(file, text);
    build.prepare(&format!(
        "cc -Wall -Wextra -Werror -shared -nostdlib -o library {flags} {file}"
    ));
    let bytes = fs::read(build.root().join("library")).unwrap();
    let start = Elf::parse(bytes.clone().into())
        .unwrap()
        .symbol_table()
        .unwrap()
        .named(b"work")
        .unwrap()
        .start;
    (build, sampled(bytes, &[start]))
}

fn postdate(sandbox: &Sandbox, file: &str) {
    let file = File::options()
        .write(true)
        .open(sandbox.root().join(file))
        .unwrap();
    file.set_modified(SystemTime::now() + Duration::from_secs(60))
        .unwrap();
}

#[test]
fn lines_have_their_numbers_and_inlined_calls_are_marked() {
    let (_build, sandbox) = built("work.c", SOURCE, "-O0 -g");
    let ran = sandbox.run("annotate work -l");
    for part in [
        "\n\n  100.00 work.c:7\n",
        ": 6    long work(volatile long *x)\n         : 7    {\n  100.00 :",
        " // work.c:7\n",
        ":      mix(): work.c, inlined at work.c:8\n         : 3    return *x * 977;\n",
        ": 9    return x[2];\n",
    ] {
        assert_has(&ran.stdout, part);
    }
    assert_eq!(ran.stderr, "");
    assert!(!sandbox.ok("annotate work --no-source").contains("return"));
    assert_has(
        &sandbox.ok("annotate work --no-source --source --stdio2"),
        "9    return x[2];",
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn calls_through_the_offset_table_are_named() {
    let text =
        "int far(void);\nint near(void) { return 1; }\nint work(void) { return far() + near(); }\n";
    let (_build, sandbox) = built("work.c", text, "-O0 -fPIC -fno-plt");
    let listing = sandbox.ok("annotate work");
    for part in ["<far@got>\n", "<near@got>\n"].iter() {
        assert_has(&listing, part);
    }
}

#[test]
fn a_changed_file_is_flagged_and_a_moved_one_is_found_by_prefix() {
    let (build, sandbox) = built("work.c", SOURCE, "-O0 -g");
    let path = build.root().canonicalize().unwrap().join("work.c");
    build.write("work.c", SOURCE.replace("977", "1"));
    postdate(&build, "work.c");
    let stderr = sandbox.run("annotate work").stderr;
    assert_has(
        &stderr,
        &format!("warning: source file {} ", path.display()),
    );
    assert_has(&stderr, "changed since the build");

    fs::remove_file(&path).unwrap();
    let ran = sandbox.run("annotate work");
    assert_has(
        &ran.stderr,
        &format!("source file {} is missing", path.display()),
    );
    assert_has(&ran.stdout, ": 9    [work.c:9]\n");

    let folder = build.root().file_name().unwrap().to_str().unwrap();
    fs::create_dir_all(sandbox.root().join("moved").join(folder)).unwrap();
    sandbox.write(&format!("moved/{folder}/work.c"), SOURCE);
    let line = format!(
        "annotate work --prefix moved --prefix-strip {}",
        path.components().count() - 3
    );
    assert_has(&sandbox.ok(&line), ": 9    return x[2];\n");
}

/// clang writes such checksums; gcc leaves them out.
#[test]
fn a_checksum_outweighs_the_time_of_a_file() {
    let assembly = r#"
.file 0 "/" "abc.txt" md5 0x900150983cd24fb0d6963f7d28e17f72
.file 1 "abc.txt" md5 0x900150983cd24fb0d6963f7d28e17f72
.globl work
.type work, %function
work:
.loc 1 1
nop
.size work, . - work
.section .note.GNU-stack, "", %progbits
"#;
    let (_build, sandbox) = built("work.s", assembly, "-gdwarf-5");
    sandbox.write("abc.txt", "abc");
    postdate(&sandbox, "abc.txt");
    let ran = sandbox.run("annotate work --prefix . --prefix-strip 99");
    assert_has(&ran.stdout, ": 1    abc\n");
    assert_eq!(ran.stderr, "");
    sandbox.write("abc.txt", "abd");
    assert_has(
        &sandbox
            .run("annotate work --prefix . --prefix-strip 99")
            .stderr,
        "its checksum differs",
    );
}

#[test]
fn an_inlined_function_leads_to_its_callers() {
    let (build, _) = built("work.c", SOURCE, "-O0 -g");
    let bytes = fs::read(build.root().join("library")).unwrap();
    let elf = Elf::parse(bytes.clone().into()).unwrap();
    let (start, size) = elf
        .symbol_table()
        .unwrap()
        .named(b"work")
        .map(|it| (it.start, it.size))
        .unwrap();
    let sandbox = sampled(bytes, &Vec::from_iter(start..start + size));
    assert_has(
        &sandbox.fails(1, "annotate mix"),
        "within its callers; name one of them: work",
    );
}
