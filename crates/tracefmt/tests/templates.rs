//! Templates in the style of the kernel's, on a made-up event.

use base::Endian;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tracefmt::{Layout, NoNames, TemplateError, Tracepoint, Tracepoints, TracingData};

const FIELDS: &str = "name: demo\nID: 7\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

\tfield:short small;\toffset:2;\tsize:2;\tsigned:1;
\tfield:unsigned int bits;\toffset:4;\tsize:4;\tsigned:0;
\tfield:void * site;\toffset:8;\tsize:8;\tsigned:0;
\tfield:char tag[4];\toffset:16;\tsize:4;\tsigned:1;
\tfield:__data_loc char[] path;\toffset:20;\tsize:4;\tsigned:1;
\tfield:__rel_loc u16[] pair;\toffset:24;\tsize:4;\tsigned:0;
\tfield:__u8 peer[sizeof(struct in6_addr)];\toffset:28;\tsize:16;\tsigned:0;

print fmt: ";
const PLAIN: &str =
    "small=-2 bits=21 site=0x1010 tag=abcd path=/tmp pair=ARRAY[01, 00, 00, 01] peer=ARRAY[0a, 00";

fn record(endian: Endian) -> Vec<u8> {
    let parts: [&[u8]; 10] = [
        &endian.u16_bytes(7),
        &endian.u16_bytes(-2_i16 as u16),
        &endian.u32_bytes(0x15),
        &endian.u64_bytes(0x1010),
        b"abcd",
        &endian.u32_bytes(5 << 16 | 44),
        &endian.u32_bytes(4 << 16 | 21),
        &[10, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xbe, 0xef],
        b"/tmp\0",
        &[endian.u16_bytes(1), endian.u16_bytes(256)].concat(),
    ];
    parts.concat()
}

fn tracepoint(template: &str, endian: Endian, long_size: usize) -> std::sync::Arc<Tracepoint> {
    let mut data = TracingData::new(4096, vec![], vec![], b"0x1010 : \"constant\\n\"\n".to_vec());
    data.layout = Layout { endian, long_size };
    data.add(b"test", format!("{FIELDS}{template}\n").into());
    Tracepoints::new(&data).get(7).unwrap().clone()
}

fn names(address: u64, out: &mut Vec<u8>) -> Option<u64> {
    let offset = address.checked_sub(0x1000)?;
    out.extend(b"worker");
    Some(offset)
}

fn text(print: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    print(&mut out);
    String::from_utf8(out).unwrap()
}

#[track_caller]
fn check(template: &str, expected: &str) {
    for endian in [Endian::Little, Endian::Big] {
        let tracepoint = tracepoint(template, endian, 8);
        assert_eq!(tracepoint.template_problem(), None);
        assert_eq!(
            text(|out| tracepoint.print(&record(endian), &mut names, out)),
            expected
        );
    }
}

#[test]
fn integers() {
    check(
        r#""%d %u %hhx %ld %03d|%-4u|%4x|%#x %#o %.3d 100%%", REC->small, REC->small,
        REC->small, REC->small,
        REC->small, REC->bits, REC->bits, REC->bits, REC->bits, (REC)->bits"#,
        "-2 4294967294 fe -2 -02|21  |  15|0x15 025 021 100%",
    );
    check(r#""%*d|%c|%LX", 4, 1, 'x', 0xabcULL"#, "   1|x|ABC");
    let narrow = tracepoint(r#""%lx %llx", -1L, -1LL"#, Endian::Little, 4);
    assert_eq!(
        text(|out| narrow.print(&[], &mut NoNames, out)),
        "ffffffff ffffffffffffffff"
    );
}

#[test]
fn operators_follow_c() {
    check(
        r#""%d %d %d %d", 1 + 2 * 3 << 1 | 1, 7 - 2 - 1, REC->small / 2, REC->small >> 1"#,
        "15 4 -1 -1",
    );
    check(
        r#""%d %d %d %d", REC->small < 0, REC->small < 0U, !REC->bits, ~0 && (0 || REC->bits)"#,
        "1 0 0 1",
    );
    check(
        r#""%llu %d %d", (unsigned long long)(u8)REC->small, (odd_type)(3), (int)sizeof(u16)"#,
        "254 3 2",
    );
    check(
        r#""%d %x", REC->bits == 1 ? 1 : REC->bits == 21 ? 2 : 3, __fswab16(REC->bits)"#,
        "2 1500",
    );
}

#[test]
fn strings_and_arrays() {
    check(
        r#""%s|%.2s|%6s|%s|%s\n", REC->tag, REC->tag, __get_str(path), REC->site,
        REC->bits ? "y" "es" : "no""#,
        "abcd|ab|  /tmp|constant|yes",
    );
    check(
        r#""%u %s %d", REC->peer[15], __print_array(__get_rel_dynamic_array(pair), 9, 2),
        __get_dynamic_array_len(path)"#,
        "239 1 256 5",
    );
    check(
        r#""%s %s", __print_hex(REC->peer, 2), __print_hex_str(REC->tag, 99)"#,
        "0a 00 61626364",
    );
}

#[test]
fn flags_and_symbols() {
    check(
        r#""%s", __print_flags(REC->bits, "|", {(gfp_t)3, "AB"}, {1 << 2, "C"}, {1, "A"})"#,
        "C|A|0x10",
    );
    check(r#""[%s]", __print_flags(0, "|", {1, "A"})"#, "[]");
    check(
        r#""%s %s", __print_symbolic(REC->small, {-2, "ENOENT"}, {}),
        __print_symbolic(0, {UNEXPANDED, "wrong"}, {-1, ((void *)0)})"#,
        "ENOENT 0x0",
    );
}

#[test]
fn pointers() {
    check(
        r#""%pS %ps %pS %p %p", REC->site, (void *)REC->site, 5, REC->site, NULL"#,
        "worker+0x10 worker 0x5 0x1010 (nil)",
    );
    check(
        r#""%pI4 %pI6c %pM %*phD", REC->peer, REC->peer, REC->peer, 2, REC->peer"#,
        "10.0.0.1 a00:1::beef 0a:00:00:01:00:00 0a-00",
    );
    check(
        r#""%pU", REC->peer"#,
        "0a000001-0000-0000-0000-00000000beef",
    );
    check(
        r#""%p", ((struct page *)vmemmap_base) + (REC->bits)"#,
        "0x15",
    );
}

#[test]
fn what_cannot_be_evaluated_prints_its_fields() {
    let deep = |open: &str, close: &str| {
        format!(
            "\"%d\", {}REC->bits{}",
            open.repeat(9999),
            close.repeat(9999)
        )
    };
    for (template, problem) in [
        (
            r#""%s", decode(REC->bits)"#.into(),
            Some(TemplateError::KernelFunction("decode".into())),
        ),
        (
            r#""%lu", jiffies - REC->bits"#.into(),
            Some(TemplateError::KernelName("jiffies".into())),
        ),
        (
            r#""%d", ({ int a = 1; a; })"#.into(),
            Some(TemplateError::Statements),
        ),
        (r#""%d %d", 1"#.into(), Some(TemplateError::CutOff)),
        (r#""%d", 1 / (REC->bits - 21)"#.into(), None),
        (r#""%d", REC->peer[16]"#.into(), None),
        (deep("(", ")"), Some(TemplateError::TooDeep)),
        (deep("1|1^1&1<1+(", ")"), Some(TemplateError::TooDeep)),
        (deep("~", ""), Some(TemplateError::TooDeep)),
        (deep("(int)", ""), Some(TemplateError::TooDeep)),
        (deep("", "+1"), Some(TemplateError::TooDeep)),
        (deep("1?1:", ""), Some(TemplateError::TooDeep)),
        (deep("__print_symbolic(", ")"), Some(TemplateError::TooDeep)),
    ] {
        let tracepoint = tracepoint(&template, Endian::Little, 8);
        assert_eq!(tracepoint.template_problem(), problem.as_ref());
        assert!(
            text(|out| tracepoint.print(&record(Endian::Little), &mut NoNames, out))
                .starts_with(PLAIN)
        );
    }
}

#[test]
fn one_field_is_shown_as_the_template_shows_it() {
    let template =
        r#""at %pS bits=%s%s 0x%hx", REC->site, "R", REC->bits & 1 ? "+" : "", REC->small"#;
    let tracepoint = tracepoint(template, Endian::Little, 8);
    let show = |name: &str| {
        let index = tracepoint.format.field_index(name.as_bytes()).unwrap();
        text(|out| tracepoint.print_field(index, &record(Endian::Little), &mut names, out))
    };
    assert_eq!(
        ["site", "bits", "small", "path"].map(show),
        ["worker+0x10", "R+", "0xfffe", "/tmp"]
    );
}

#[test]
fn fields_are_bounded_in_number_and_in_text() {
    let with_fields = |count| {
        let mut data = TracingData::new(4096, vec![], vec![], vec![]);
        let fields = "field:u8 all[]; offset:0; size:0; signed:0;\n".repeat(count);
        data.add(b"test", format!("name: wide\nID: 7\n{fields}").into());
        Tracepoints::new(&data)
    };
    let printed = text(|out| {
        with_fields(1024)
            .get(7)
            .unwrap()
            .print(&[1; 60_000], &mut NoNames, out)
    });
    assert_eq!(
        printed.strip_suffix(" [cut off]").map(str::len),
        Some(256 << 10)
    );
    assert!(
        with_fields(1025).diagnostics()[0]
            .message
            .ends_with("over 1024 fields")
    );
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_template_or_record_panics(
        format in "(%[-0#]?[0-9*]?(\\.[0-9*])?l?(d|x|s|c|p|pS|pI4|pISpc|pU|ph|pa) ){1,3}",
        words in prop::collection::vec(prop::sample::select(vec![
            ",", ",", "REC->small", "REC->peer", "REC->site", "__get_str(path)", "(", ")", "[",
            "]", "?", ":", "<<", "/", "-", "*", "0", "64", "\"s\"", "(u8)", "sizeof",
            "__print_array(", "__print_flags(", "{", "}",
        ]), 0..8),
        raw in prop::collection::vec(any::<u8>(), 0..60),
    ) {
        let tracepoint = tracepoint(&format!("\"{format}\", {}", words.join(" ")), Endian::Big, 4);
        let mut out = Vec::new();
        tracepoint.print(&raw, &mut names, &mut out);
        prop_assert!(!out.is_empty());
    }
}
