//! Samples with branch stacks.

use base::Endian;
use perfdata::sample::Branches;
use perfdata::{BranchSampleType, CpuMode, Sample, SampleType, Words};
use testkit::Recording;
use testkit::recording::{PERIOD, event, word_bytes};

use super::{LEAF, MAIN, WORK, check, sandbox, ten_samples, with_functions};

#[test]
fn branches_in_either_byte_order() {
    for (endian, flags) in [
        (Endian::Little, 1 | 7 << 4),
        (Endian::Big, 1 << 63 | 7 << 44),
    ] {
        let mut recording = with_functions(Recording::new(
            endian,
            vec![event("cycles", 1, SampleType::BRANCH_STACK)],
        ));
        recording.events[0].attr.branch_sample_type = BranchSampleType::ANY;
        let words = word_bytes(&[WORK, LEAF, flags, MAIN, WORK, 0]);
        let branches = Branches {
            hardware_index: 0,
            entries: Words::new(&words, Endian::NATIVE),
        };
        recording.sample_of(
            0,
            Sample {
                mode: CpuMode::Kernel,
                ip: LEAF,
                pid: 10,
                tid: 10,
                period: PERIOD,
                branches,
                ..Sample::default()
            },
        );
        let sandbox = sandbox(&recording);
        check(
            &sandbox,
            "script -F pid,brstack",
            "   10  0xffff2008/0xffff300c/M/-/-/7/  0xffff1004/0xffff2008/-/-/-/0/",
        );
        let rows = "
    50.00%  [k] main       [k] work       N/A
    50.00%  [k] work       [k] leaf       Y";
        check(
            &sandbox,
            "report -q -s symbol_from,symbol_to,mispredict",
            rows,
        );
        check(
            &sandbox,
            "report -q -s sym --no-branch-stack",
            "   100.00%  [k] leaf",
        );
    }
}

#[test]
fn a_branch_history_leads_back_from_the_sample() {
    const START: u64 = 0xffff_4004;
    let mut sampled = event(
        "cycles",
        1,
        SampleType::CALLCHAIN | SampleType::BRANCH_STACK,
    );
    sampled.attr.branch_sample_type = BranchSampleType::ANY;
    let mut recording = with_functions(Recording::new(Endian::NATIVE, vec![sampled]));
    recording.ksymbol(0xffff_4000, 64, "start");
    // main calls work, which turns a loop and calls leaf. The newest branch is first.
    let chain = word_bytes(&[
        perfdata::sample::marker::KERNEL,
        LEAF,
        WORK + 37,
        MAIN + 5,
        START,
    ]);
    for turns in [2, 5] {
        let mut branches = vec![WORK + 32, LEAF - 12, 0];
        branches.extend([WORK + 16, WORK, 0].repeat(turns));
        branches.extend([MAIN, WORK - 8, 0]);
        let entries = word_bytes(&branches);
        let sample = Sample {
            mode: CpuMode::Kernel,
            ip: LEAF,
            pid: 10,
            tid: 10,
            period: PERIOD,
            callchain: Words::new(&chain, Endian::NATIVE),
            branches: Branches {
                hardware_index: 0,
                entries: Words::new(&entries, Endian::NATIVE),
            },
            ..Sample::default()
        };
        recording.sample_of(0, sample);
    }
    let report = sandbox(&recording).ok("report -q --branch-history -g folded,count,function");
    let history = "2 leaf;leaf;work;work;work;work;main;start";
    assert!(report.lines().any(|line| line == history), "{report}");

    let without = sandbox(&ten_samples()).fails(1, "report --branch-history");
    assert!(without.contains("record with -b"), "{without}");
}
