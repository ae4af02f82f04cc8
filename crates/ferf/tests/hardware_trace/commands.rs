//! What the commands make of a decoded trace.

use testkit::trace::{Format, Op, Step};

use crate::{Busy, START, addresses, decode, parse_addresses};

fn taken_branches(path: &[Step]) -> Vec<&Step> {
    let steps = path.iter();
    steps.filter(|step| step.next != step.end).collect()
}

#[test]
fn branches_have_their_kind_source_and_target() {
    for format in Format::ALL {
        let busy = Busy::recorded(format, 400);
        let listed = busy
            .sandbox
            .ok("script --itrace=b -F flags,ip,addr --symfs .");
        let lines: Vec<String> = listed
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
            .collect();

        let mut expected = Vec::new();
        for step in busy
            .path
            .iter()
            .filter(|step| step.next != step.end || step.op == Op::Return)
        {
            let kind = match step.op {
                Op::JumpIf(_) => "jcc",
                Op::Jump(_) => "jmp",
                Op::Return => "return",
                _ => "call",
            };
            expected.push(format!("{kind} {:x} => {:x}", step.address, step.next));
        }
        assert!(lines[0].starts_with("tr strt"), "{}", lines[0]);
        let end = if format == Format::IntelPt {
            "tr end async"
        } else {
            "tr end"
        };
        assert!(lines[lines.len() - 1].starts_with(end));
        assert_eq!(lines[1..lines.len() - 1], expected, "{format:?}");
    }
}

#[test]
fn a_report_counts_each_functions_instructions_under_its_callers() {
    for format in Format::ALL {
        let busy = Busy::recorded(format, 5000);
        let inner = busy
            .path
            .iter()
            .find(|step| step.op == Op::Nop)
            .unwrap()
            .address;
        let in_inner = busy
            .path
            .iter()
            .filter(|step| step.address >= inner)
            .count();
        let report = busy
            .sandbox
            .ok("report --stdio --itrace=i1i -F sample,sym --symfs .");
        let row = report.lines().find(|line| line.ends_with("inner")).unwrap();
        assert_eq!(row.split_whitespace().next().unwrap(), in_inner.to_string());

        let ran = busy
            .sandbox
            .run("export --itrace=i1ig --format folded -o - --symfs .");
        let stacks: Vec<&str> = ran
            .stdout
            .lines()
            .map(|line| line.split(' ').next().unwrap())
            .collect();
        let expected = ["outer", "outer;inner", "outer;middle", "outer;middle;inner"];
        assert_eq!(stacks, expected.map(|stack| format!("busy100;{stack}")));
        assert_eq!(ran.stderr, "");
    }
}

#[test]
fn calls_are_indented_and_instructions_disassembled() {
    let busy = Busy::recorded(Format::IntelPt, 400);
    let calls = busy.sandbox.ok("script --call-trace --symfs .");
    assert!(calls.contains(")\t    middle"), "{calls}");
    assert!(calls.contains(")\t        inner"), "{calls}");
    let instructions = busy
        .sandbox
        .ok("script --insn-trace=disasm -F +insnlen --symfs .");
    assert_eq!(instructions.lines().count(), 400);
    let first = instructions.lines().next().unwrap();
    assert!(
        first.contains("ilen: 3") && first.contains("inc"),
        "{first}"
    );
}

#[test]
fn inject_writes_samples_with_branch_stacks_and_strips_the_rest() {
    for format in Format::ALL {
        let busy = Busy::recorded(format, 1000);
        let sandbox = &busy.sandbox;
        sandbox.ok("inject --itrace=i100il4 --strip --symfs . -i perf.data -o made.data");
        assert_eq!(sandbox.ok("evlist -i made.data"), "instructions\n");

        let listed = sandbox.ok("script -i made.data -F ip,sym,brstack --symfs .");
        assert_eq!(listed.lines().count(), 10);
        let last: Vec<&str> = listed.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(parse_addresses(last[0]), [busy.path[999].address]);
        assert_ne!(last[1], "[unknown]");
        let latest_first = taken_branches(&busy.path[..999]).into_iter().rev();
        for (entry, step) in last[2..].iter().zip(latest_first) {
            assert!(entry.starts_with(&format!("{:#x}/{:#x}/", step.address, step.next)));
        }
        assert_eq!(last.len(), 2 + 4);

        sandbox.ok("inject --itrace=i1i --symfs . -i perf.data -o all.data");
        assert_eq!(decode(sandbox, "-i all.data").0, addresses(&busy.path));
        let refusal = sandbox.fails(1, "inject --itrace -i made.data -o again.data");
        assert!(
            refusal.contains("made.data has no hardware trace"),
            "{refusal}"
        );
    }
}

#[test]
fn the_dump_lists_packets_unless_trace_is_left_alone() {
    for (format, packet) in [
        (Format::IntelPt, "TIP.PGE 0x400000"),
        (
            Format::Etm4,
            "ID:10;\tI_ADDR_CTXT : Addr=0x0000000000400000;",
        ),
        (
            Format::Ete,
            "ID:10;\tI_ADDR_CTXT : Addr=0x0000000000400000;",
        ),
    ] {
        let busy = Busy::recorded(format, 50);
        assert!(busy.sandbox.ok("script -D").contains(packet), "{format:?}");
        assert!(!busy.sandbox.ok("script -D --no-itrace").contains(packet));
        let undecoded = busy.sandbox.run("script --no-itrace");
        assert_eq!(undecoded.stdout, "");
        assert!(undecoded.stderr.contains("bytes of hardware trace"));
    }
}

#[test]
fn cycles_power_and_ptwrite_packets_become_fields() {
    const SEVEN_CYCLES: [u8; 1] = [7 << 3 | 3];
    const PTWRITE: [u8; 6] = [0x02, 0x12, 0xef, 0xbe, 0, 0];
    const BUS_RATIO: [u8; 4] = [0x02, 0x03, 20, 0];
    let mut busy = Busy::new(Format::IntelPt, 400);
    let first_return = busy
        .path
        .iter()
        .position(|step| step.op == Op::Return)
        .unwrap();
    let (before, after) = busy.path.split_at(first_return);
    busy.tracer
        .begin(Busy::PID, START, before[0].address)
        .follow(before);
    busy.tracer.packet(&SEVEN_CYCLES).follow(after);
    busy.tracer.packet(&PTWRITE).packet(&BUS_RATIO);
    busy.save();

    let events = busy.sandbox.ok("script --itrace=wp --symfs .");
    assert!(events.contains("payload: 0xbeef"), "{events}");
    assert!(events.contains("cbr: 20 freq: 2000 MHz (200%)"), "{events}");
    let branches = busy.sandbox.ok("script --itrace=b -F +ipc --symfs .");
    assert!(
        branches.contains(&format!("({}/7)", first_return + 1)),
        "{branches}"
    );
}
