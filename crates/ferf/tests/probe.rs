//! The parts of `ferf probe` that leave the kernel alone.

use testkit::Sandbox;

const SOURCE: &str =
    "int twice(int n) {\n\t/* \x1b */\n\treturn 2 * n;\n}\nint main(void) { return twice(0); }\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_ferf"));
    sandbox.write("demo.c", SOURCE);
    sandbox.prepare("cc -Wall -Wextra -Werror -g demo.c -o demo");
    sandbox
}

#[test]
fn queries_print_in_perfs_layout() {
    let sandbox = sandbox();
    let root = sandbox.root().canonicalize().unwrap().display().to_string();
    assert_eq!(
        sandbox.ok("probe -x demo -F tw* --filter ma?n"),
        "main\ntwice\n"
    );
    let lines =
        format!("<twice@{root}/demo.c:1>\n         \t/* \\x1b */\n      2  \treturn 2 * n;\n");
    assert_eq!(sandbox.ok("probe -x demo -L twice:1+2"), lines);
    let variables = sandbox.ok("probe -x demo -V twice:2");
    assert!(
        variables.starts_with("Available variables at twice:2\n\t@<twice+")
            && variables.ends_with(">\n\t\tint\tn\n")
    );
    assert!(
        sandbox
            .ok("probe -x demo -D twice%return")
            .starts_with(&format!("r:probe_demo/twice__return {root}/demo:0x"))
    );

    let dry = sandbox.run(&format!("probe -n {root}/demo ferf_test:e=twice n"));
    assert_eq!(
        dry.stderr,
        format!("Would add new event:\n  ferf_test:e          (on twice in {root}/demo with n)\n")
    );
}

#[test]
fn wrong_usage_and_failure_have_their_statuses() {
    let sandbox = sandbox();
    for line in [
        "probe",
        "probe -D f+x",
        "probe -D f n",
        "probe -l -F",
        "probe -x a -x b -F",
        "probe --cache -l",
    ] {
        sandbox.fails(2, line);
    }
    assert!(
        sandbox
            .fails(1, "probe -x demo -D twise")
            .contains("did you mean `twice`")
    );
    assert!(
        sandbox
            .fails(1, "probe -x missing -F")
            .contains("cannot read missing")
    );
    assert!(
        sandbox
            .fails(1, "probe -k demo.c -F")
            .contains("cannot read demo.c")
    );
    assert!(
        sandbox
            .fails(1, "probe -k demo twice")
            .contains("running kernel")
    );
}
