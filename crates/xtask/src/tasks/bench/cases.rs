//! The table of benchmarks.

use super::inputs::Input::{self, *};

pub struct Case {
    pub name: &'static str,
    pub inputs: &'static [Input],
    /// A shell line in which `$PERF` is the program that is measured.
    pub line: &'static str,
    /// A run counts only if its output has all of these, so that nothing wins by leaving the work
    /// undone.
    pub must_print: &'static [&'static str],
    pub goal: Goal,
}

pub enum Goal {
    /// Against the better perf in each: so many times the speed, and so many times less memory.
    Beats { faster: f64, leaner: Option<f64> },
    /// So many times the speed of the better perf, which needs another line for the same work.
    Replaces { line: &'static str, faster: f64 },
    /// The line reads `stacks.data`, and is held against itself on `tenth.data`.
    Scales,
    /// The line reads `NAME-x10.data`, and is held against itself on `NAME.data`.
    GrowsWithInput,
    /// No more CPU time than either perf, and no more lost samples in the recording that the line
    /// leaves, if any.
    CostsNoMore { recording: Option<&'static str> },
    /// For ferf alone: the line records into `output`, loses nothing, and takes less than this much
    /// of one core and of memory.
    Budget { percent_cpu: f64, megabytes: f64 },
    /// For ferf alone: the line takes less than this much longer than the program `alone`, and
    /// little more memory than `on_tenth`, which runs for a tenth of the time.
    SlowsLittle {
        alone: &'static str,
        on_tenth: &'static str,
        percent: f64,
    },
    /// The line records Python into `output`, with less CPU time for each stack of Python functions
    /// than py-spy needs with these flags.
    CheaperThanPySpy { flags: &'static str },
    /// For ferf alone: the line records into `folder`, and takes commands on its standard input.
    Continuous(Continuous),
}

/// It loses nothing, and does not grow. `must_print` is for the folder's report.
#[derive(Clone, Copy)]
pub struct Continuous {
    pub switches: u32,
    pub seconds_apart: u64,
    /// Of one core, from its start on.
    pub percent_cpu: Option<f64>,
    pub megabytes: f64,
}

const ALWAYS_ON: &str = "exec $PERF record -q -e cpu-clock -F 19 --call-graph auto \
                         --switch-output=1h --control fd:0,1 -o folder/ -- sh tree";

const fn faster(times: f64) -> Goal {
    Goal::Beats {
        faster: times,
        leaner: None,
    }
}

const fn scales(
    name: &'static str,
    line: &'static str,
    must_print: &'static [&'static str],
) -> Case {
    Case {
        name,
        inputs: &[Stacks, Tenth],
        line,
        must_print,
        goal: Goal::Scales,
    }
}

/// A report with call graphs, on a made-up recording and on one of ten times its size.
macro_rules! growth {
    ($shape:literal) => {
        growth!($shape, "")
    };
    ($shape:literal, $flags:literal) => {
        Case {
            name: concat!("growth-", $shape),
            inputs: &[Shape($shape)],
            line: concat!(
                "$PERF report -i shapes/",
                $shape,
                "-x10.data --stdio ",
                $flags
            ),
            must_print: &["[.] f0"],
            goal: Goal::GrowsWithInput,
        }
    };
}

const FASTER_AND_NO_LARGER: Goal = Goal::Beats {
    faster: 5.0,
    leaner: Some(1.0),
};

const FASTER_AND_LEANER: Goal = Goal::Beats {
    faster: 10.0,
    leaner: Some(3.0),
};

pub const CASES: &[Case] = &[
    Case {
        name: "report-graph",
        inputs: &[Stacks, Addr2line],
        line: "$PERF report -i stacks.data --stdio",
        must_print: &["%--", "workload::"],
        goal: FASTER_AND_LEANER,
    },
    Case {
        name: "report-flat",
        inputs: &[Stacks],
        line: "$PERF report -i stacks.data --stdio --no-children -g none",
        must_print: &["workload::"],
        goal: faster(5.0),
    },
    Case {
        name: "report-forks",
        inputs: &[Forks, Addr2line],
        line: "$PERF report -i forks.data --stdio",
        must_print: &["cc1", "%--"],
        goal: FASTER_AND_LEANER,
    },
    Case {
        name: "report-tiny",
        inputs: &[Tiny, Addr2line],
        line: "$PERF report -i tiny.data --stdio",
        must_print: &["[k] ", "workload::"],
        goal: faster(2.0),
    },
    Case {
        name: "report-srcline",
        inputs: &[Dwarf, Addr2line],
        line: "$PERF report -i dwarf.data --stdio --no-children -g none -s srcline",
        must_print: &[".rs:"],
        goal: faster(2.0),
    },
    Case {
        name: "script",
        inputs: &[Stacks],
        line: "$PERF script -i stacks.data --no-inline",
        must_print: &["workload::"],
        goal: faster(4.0),
    },
    Case {
        name: "script-dwarf",
        inputs: &[Dwarf, Addr2line],
        line: "$PERF script -i dwarf.data",
        must_print: &["(inlined)", "thread_start"],
        goal: faster(5.0),
    },
    Case {
        name: "annotate-kernel",
        inputs: &[GuestKernel, Vmlinux],
        line: "$PERF annotate -i kernel.data --stdio -k vmlinux vfs_read",
        must_print: &["call"],
        goal: faster(10.0),
    },
    Case {
        name: "probe",
        inputs: &[Vmlinux],
        line: "$PERF probe -k vmlinux -D fdget_pos",
        must_print: &["p:probe/fdget_pos"],
        goal: faster(3.0),
    },
    Case {
        name: "record-start",
        inputs: &[],
        line: "$PERF record --no-bpf-event -o output -- true",
        must_print: &["PERFILE2", "true"],
        goal: faster(2.0),
    },
    Case {
        name: "record-cost",
        inputs: &[Running],
        line: "$PERF record --no-bpf-event -e cpu-clock -F 20000 -g -p $TARGET \
               -o output -- sleep $DURATION",
        must_print: &["PERFILE2", "workload"],
        goal: Goal::CostsNoMore {
            recording: Some("output"),
        },
    },
    Case {
        name: "record-cost-dwarf",
        inputs: &[Running],
        line: "$PERF record --no-bpf-event -e cpu-clock -F 4000 --call-graph dwarf -p $TARGET \
               -o output -- sleep $DURATION",
        must_print: &["PERFILE2", "workload"],
        goal: Goal::CostsNoMore {
            recording: Some("output"),
        },
    },
    Case {
        name: "record-auto-999hz",
        inputs: &[Running],
        // The workload's first thread is always busy.
        line: "$PERF record --no-bpf-event -e cpu-clock -F 999 --call-graph auto -t $TARGET \
               -o output -- sleep 20",
        must_print: &["PERFILE2", "workload"],
        goal: Goal::Budget {
            percent_cpu: 3.0,
            megabytes: 100.0,
        },
    },
    Case {
        name: "record-auto-99hz",
        inputs: &[Running],
        // The workload's first thread is always busy.
        line: "$PERF record --no-bpf-event -e cpu-clock -F 99 --call-graph auto -t $TARGET \
               -o output -- sleep 20",
        must_print: &["PERFILE2", "workload"],
        goal: Goal::Budget {
            percent_cpu: 1.0,
            megabytes: 100.0,
        },
    },
    Case {
        name: "record-wall",
        inputs: &[Handover],
        line: "$PERF record --wall --wall-level stacks ./handover $(cat steps) 100000 \
               && $PERF report --stdio -g none | grep 'pipe: read'",
        must_print: &["switches a second"],
        goal: Goal::SlowsLittle {
            alone: "./handover $(cat steps) 100000",
            on_tenth: "$PERF record --wall --wall-level stacks ./handover $(cat steps) 10000 \
                       && $PERF report --stdio -g none | grep 'pipe: read'",
            percent: 10.0,
        },
    },
    Case {
        name: "record-python-999hz",
        inputs: &[RunningPython],
        line: "$PERF record --no-bpf-event -e cpu-clock -F 999 --call-graph auto -p $TARGET \
               -o output -- sleep 10",
        must_print: &[],
        goal: Goal::CheaperThanPySpy {
            flags: "--rate 999 --duration 10",
        },
    },
    Case {
        name: "record-python-99hz",
        inputs: &[RunningPython],
        line: "$PERF record --no-bpf-event -e cpu-clock -F 99 --call-graph auto -p $TARGET \
               -o output -- sleep 20",
        must_print: &[],
        goal: Goal::CheaperThanPySpy {
            flags: "--rate 99 --duration 20",
        },
    },
    Case {
        name: "always-on-cost",
        inputs: &[Tree],
        line: ALWAYS_ON,
        must_print: &["workload::", "thread_start"],
        goal: Goal::Continuous(Continuous {
            switches: 1,
            seconds_apart: 60,
            percent_cpu: Some(1.0),
            megabytes: 100.0,
        }),
    },
    Case {
        name: "always-on-growth",
        inputs: &[Tree],
        line: ALWAYS_ON,
        must_print: &["workload::", "thread_start"],
        goal: Goal::Continuous(Continuous {
            switches: 300,
            seconds_apart: 0,
            percent_cpu: None,
            megabytes: 100.0,
        }),
    },
    Case {
        name: "top",
        inputs: &[Running],
        line: "sleep 8 | timeout --foreground 7 $PERF top --stdio --no-bpf-event -d 1 \
               -e cpu-clock -F 4000 -p $TARGET || true",
        must_print: &["PerfTop", "workload::"],
        goal: Goal::CostsNoMore { recording: None },
    },
    Case {
        name: "top-graph",
        inputs: &[Running],
        line: "sleep 8 | timeout --foreground 7 $PERF top --stdio --no-bpf-event -d 1 \
               -e cpu-clock -F 4000 -g -E 40 -p $TARGET || true",
        must_print: &["PerfTop", "workload::"],
        goal: Goal::CostsNoMore { recording: None },
    },
    Case {
        name: "scale-report",
        inputs: &[Stacks, Tenth],
        line: "$PERF report -i stacks.data --stdio",
        must_print: &["%--", "workload::"],
        goal: Goal::Scales,
    },
    Case {
        name: "scale-script",
        inputs: &[Stacks, Tenth],
        line: "$PERF script -i stacks.data --no-inline",
        must_print: &["workload::"],
        goal: Goal::Scales,
    },
    Case {
        name: "shape-remap",
        inputs: &[Shape("remap")],
        line: "$PERF report -i shapes/remap.data --stdio -g none",
        must_print: &["[.] f0"],
        goal: FASTER_AND_NO_LARGER,
    },
    Case {
        name: "shape-chain",
        inputs: &[Shape("chain")],
        line: "$PERF report -i shapes/chain.data --stdio -g none",
        must_print: &["[.] f0"],
        goal: FASTER_AND_NO_LARGER,
    },
    Case {
        name: "shape-events",
        inputs: &[Shape("events")],
        line: "$PERF report -i shapes/events.data --stdio --no-children -g none",
        must_print: &["[.] f1"],
        goal: FASTER_AND_NO_LARGER,
    },
    growth!("cpus"),
    growth!("threads"),
    growth!("procs"),
    growth!("chain"),
    growth!("dsos"),
    growth!("remap"),
    growth!("reload"),
    growth!("maps"),
    growth!("events"),
    growth!("stacks"),
    // The text of a tree grows with the square of its depth, by its indentation.
    growth!("deep", "-g folded"),
    growth!("plain"),
    Case {
        name: "export-svg",
        inputs: &[Stacks, Inferno],
        line: "$PERF export -i stacks.data --no-inline --format svg",
        must_print: &["<svg", "workload::"],
        goal: Goal::Replaces {
            line: "$PERF script -i stacks.data --no-inline | inferno-collapse-perf \
                   | inferno-flamegraph",
            faster: 10.0,
        },
    },
    Case {
        name: "export-firefox",
        inputs: &[Stacks, Samply],
        line: "$PERF export -i stacks.data --no-inline --format firefox | gzip -dcf | tail -c 999999",
        must_print: &["workload"],
        goal: Goal::Replaces {
            line: "samply import --save-only -o imported.json stacks.data && tail -c 999999 imported.json",
            faster: 1.0,
        },
    },
    scales(
        "scale-export-html",
        "$PERF export -i stacks.data --format html",
        &["<!DOCTYPE"],
    ),
    scales(
        "scale-export-svg",
        "$PERF export -i stacks.data --format svg",
        &["workload::"],
    ),
    scales(
        "scale-export-folded",
        "$PERF export -i stacks.data --format folded",
        &["workload::"],
    ),
    scales(
        "scale-export-pprof",
        "$PERF export -i stacks.data --format pprof | gzip -d",
        &["workload::"],
    ),
    scales(
        "scale-export-speedscope",
        "$PERF export -i stacks.data --format speedscope | tail -c 99999",
        &["workload::"],
    ),
    scales(
        "scale-export-json",
        "$PERF export -i stacks.data --format json | tail -n 99",
        &["workload::"],
    ),
    scales(
        "scale-export-parquet",
        "$PERF export -i stacks.data --format parquet",
        &["PAR1"],
    ),
];
