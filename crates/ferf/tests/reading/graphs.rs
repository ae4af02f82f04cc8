//! `report`'s call graphs, and the flags that change stacks.

use base::Endian;
use perfdata::SampleType;
use testkit::Recording;
use testkit::recording::event;
use testkit::text::single_spaced;

use super::{LEAF, MAIN, WORK, check, sandbox, ten_samples, with_functions};

#[test]
fn children_and_their_graphs() {
    let expected = "
   100.00%    10.00%  [k] main
            |
            ---main
               |
               |--80.00%--work
               |          |
               |           --60.00%--leaf
               |
                --10.00%--leaf
    80.00%    20.00%  [k] work
            |
            |--60.00%--work
            |          leaf
            |
             --20.00%--main
                       work
    70.00%    70.00%  [k] leaf
            |
            ---main
               |
               |--60.00%--work
               |          leaf
               |
                --10.00%--leaf";
    check(
        &sandbox(&ten_samples()),
        "report -q -F overhead_children,overhead,sym",
        expected,
    );
}

#[test]
fn graph_styles_and_thresholds() {
    let sandbox = sandbox(&ten_samples());
    let report = |flags, expected| {
        check(
            &sandbox,
            &format!("report -q -s sym -S leaf {flags}"),
            expected,
        )
    };
    report(
        "--no-children -g folded,count",
        "    70.00%  [k] leaf\n6 leaf;work;main\n1 leaf;main",
    );
    report(
        "--no-children -g folded,20,caller",
        "    70.00%  [k] leaf\n60.00% main;work;leaf",
    );
    report(
        "--no-children -g folded,period --max-stack 1",
        "    70.00%  [k] leaf\n7000 leaf",
    );
    report(
        "--no-children -g none --percentage relative -n",
        "   100.00%             7  [k] leaf",
    );
    report("--percent-limit 71", "");
}

#[test]
fn recursion_counts_once() {
    let mut recording = with_functions(Recording::with_chains());
    recording
        .sample(10, 10, &[LEAF, WORK, WORK, WORK, MAIN], &[])
        .sample(10, 10, &[MAIN], &[]);
    check(
        &sandbox(&recording),
        "report -q -s sym -g none -S work",
        "    50.00%     0.00%  [k] work",
    );
}

#[test]
fn parents_and_ignored_callees() {
    let sandbox = sandbox(&ten_samples());
    for (flags, expected) in [
        (
            "-s parent -p ^(work|leaf) --no-children",
            "70.00% leaf 20.00% work 10.00% [other]",
        ),
        (
            "-F overhead,parent -p ^(work|leaf)",
            "80.00% work 10.00% leaf 10.00% [other]",
        ),
        (
            "-s sym -p ork -x --no-children",
            "60.00% [k] leaf work 20.00% [k] work work",
        ),
        ("-s sym -p ork -x -S main", "80.00% 0.00% [k] main work"),
        ("-s parent --no-children", "100.00% [other]"),
        (
            "-s sym --ignore-callees work",
            "100.00% 10.00% [k] main 80.00% 80.00% [k] work 10.00% 10.00% [k] leaf",
        ),
        (
            "-s sym --ignore-callees work|main --no-children -g folded,count",
            "100.00% [k] main 10 main",
        ),
    ] {
        let table = sandbox.ok(&format!("report -q -g none {flags}"));
        assert_eq!(single_spaced(&table), expected, "{flags}");
    }
    assert!(sandbox.fails(2, "report -p (").contains("--parent"));

    let flat = Recording::new(Endian::Little, vec![event("e", 1, SampleType::empty())]);
    flat.save(sandbox.root());
    assert!(sandbox.fails(1, "report -x").contains("record with -g"));
}

#[test]
fn unresolved_samples_and_frames_can_be_left_out() {
    const STRAY: u64 = 0xffff_9000;
    let mut recording = with_functions(Recording::with_chains());
    recording.sample(10, 10, &[LEAF, STRAY, MAIN], &[]);
    recording.sample(10, 10, &[STRAY, MAIN], &[]);
    check(
        &sandbox(&recording),
        "report -q -U -s sym --no-children -g folded,count",
        "   100.00%  [k] leaf\n1 leaf;main",
    );
}
