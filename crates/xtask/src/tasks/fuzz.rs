//! `cargo xtask fuzz`

use std::fs;
use std::path::Path;

use anyhow::ensure;
use xtask::{Flavour, Guest, Result, Run, Scratch, cache, entries, programs, workspace};

use super::Subject;

/// Real files for the fuzzer to start from, made in a guest, in a folder for each target.
const SEEDS: &str = r#"
mkdir archive boot_image btf decompress demangle elf event_syntax folded go_table jit kallsyms perf_data probe_syntax template zip
modprobe dummy
work='dd if=/dev/zero of=/dev/null count=5000'
ferf record -q -g -F 500 -o perf_data/embedded $work
ferf record -q --call-graph dwarf,256 -F 200 -z -o perf_data/compressed $work
perf record -q -F 500 -e '{cpu-clock,page-faults}:S' -d -o - $work > perf_data/pipe
perf record -q -e sched:sched_process_exec -o perf_data/tracepoint true
ferf record -q -e cpu-clock:u -o /tmp/small.data sample
ferf archive /tmp/small.data -o archive/ferf
tar cf archive/perf -C /root/.debug .build-id usr/bin/sample
(head -n 60 /proc/kallsyms; grep -w _etext /proc/kallsyms; tail -n 30 /proc/kallsyms) \
    > kallsyms/kallsyms
cat /proc/modules > kallsyms/modules
cp /usr/bin/sample $(find /lib/modules -name 'dummy.ko*') elf
head -c 16384 /proc/kcore > elf/kcore
head -c 32768 /boot/vmlinuz-* > boot_image/start
gzip < /usr/bin/sample > boot_image/gzip
cp /tmp/types btf
head -c 2048 /dev/zero > go_table/unchanged
printf '_ZZ1fvENKUlTyTniRAT0__T_E_clIcLi3EEEDaS1_' > demangle/lambda
printf '_Z1fIJRicEEDTcl1gspfp_EEDpOT_M1AKFivE' > demangle/expression
printf '_RNvNtCs1234_6engine5wheel4turn | camlStdlib__$5e_139' > demangle/folded
(printf 'PK\5\6'; head -c 18 /dev/zero) > zip/empty
for packer in gzip bzip2; do $packer < /proc/modules > decompress/$packer; done
for event in sched/sched_switch kmem/kmalloc block/block_rq_issue irq/softirq_entry \
    raw_syscalls/sys_enter; do
    (cat /sys/kernel/tracing/events/$event/format; head -c 1 /dev/zero; head -c 127 /dev/urandom) \
        > template/${event#*/}
done
mkdir counts vendor_tables
ferf stat record --quiet -a --per-core -e cs,task-clock,duration_time -o counts/ferf true
perf stat record -a -I 20 -e cs,cycles -o - sleep 0.05 > counts/pipe
printf '%s' 'max(a, 1e3) / cpu@b\,cmask\=1@k if #smt_on & has_event(c) else d_ratio(-d\-e, 2)' \
    > vendor_tables/formula
printf 'Family-model\nGenuineIntel-6-8[EF],V1,/a/b.json,core,,,\n' > vendor_tables/mapfile
printf '%s' '{"Events": [{"EventName": "A.B", "EventCode": "0x2A", "MSRIndex": "0x1a6", "Counter": "0-3"}],
    "Metrics": [{"MetricName": "M", "Formula": "a[0] / b", "Events": [{"Name": "A.B:c1:SUP", "Alias": "a"}],
    "Constants": [{"Name": "SOCKET_COUNT", "Alias": "b"}]}]}' > vendor_tables/intel
printf '%s' '{"cpuid": "0x41d4f", "events": {"A": {"code": "0x1"}}, "metrics": {"m": {"formula": "A / 2"}}}' \
    > vendor_tables/arm
printf '%s' '[{"EventName": "a", "UMask": "1", "ScaleUnit": "1e-3MB"}, {"MetricName": "m", "MetricExpr": "a"}]' \
    > vendor_tables/perf
mkdir hardware_trace runtimes
head -c 4096 /dev/zero > runtimes/zeros
for format in 0 1 2 3; do (printf "\\$format"; head -c 511 /usr/bin/sample) > hardware_trace/$format; done
printf '7f0000 40 LazyCompile:*work a.js:1\n7f0040 8 stub\n' > jit/map
zeros() { head -c $1 /dev/zero; }
(printf 'DTiJ\1\0\0\0\50\0\0\0\76\0\0\0'; zeros 28; printf '\100\0\0\0'; zeros 40
 printf '\4'; zeros 15; printf 'jit\0code') > jit/dump
printf '{cycles:upp,cpu-clock/period=9,name=a/}:S,L1-dcache-load-misses,r1a8,%s' \
    'mem:0x10/8:rw,sched:*' > event_syntax/all
printf 'g:e=f@a.c+4 x=a->b.c[2]:u64 %%ax $params' > probe_syntax/entry
printf 'f%%return $retval' > probe_syntax/return
printf 'stack,count\n"a;b",3\nmain;c 1.5\n' > folded/csv
printf '20261224T031000.120Z-open.data' > folded/name
printf 'a.c:10-20' > probe_syntax/lines
printf '!(a* | b?) & c' > probe_syntax/filter
"#;

const SAMPLE: &str = "
#include <unistd.h>
struct pair { int bits : 3; long words[2]; union { char *text; enum { A, B } kind; }; } pair;
static inline void add(volatile long *sum, int step) { *sum += step; }
int main(void) { for (int i = 0; i < 3000000; i++) add(pair.words, i); return getpid() < 0; }
";

/// Fuzz the project's parsers with cargo-fuzz; findings land in fuzz/artifacts
#[derive(clap::Args)]
pub struct Arguments {
    /// Files of fuzz/targets without their extension; all by default
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The ferf that makes some of the first inputs
    #[command(flatten)]
    subject: Subject,
}

impl Arguments {
    pub fn run(mut self) -> Result {
        let seeds = cache::once("fuzz-seeds-2", |folder| {
            make_seeds(folder, &self.subject.build()?)
        })?;
        if self.targets.is_empty() {
            let files = entries(&workspace().join("fuzz/targets"))?;
            self.targets.extend(
                files
                    .iter()
                    .filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned())),
            );
        }
        let mut failed = Vec::new();
        for target in &self.targets {
            let corpus = workspace().join("fuzz/corpus").join(target);
            fs::create_dir_all(&corpus)?;
            let mut cargo = programs::cargo();
            // The parsers are safe Rust, so a sanitizer would only cost time and a nightly
            // compiler.
            cargo
                .words("fuzz run --sanitizer none --codegen-units 16 --features engine")
                .arg(target)
                .arg(corpus)
                .arg(seeds.join(target));
            cargo.words(&format!(
                "-- -max_total_time={} -timeout=10 -rss_limit_mb=4096",
                self.seconds
            ));
            if cargo.shown().is_err() {
                failed.push(target);
            }
        }
        ensure!(
            failed.is_empty(),
            "these targets failed, or `cargo install --locked cargo-fuzz` is needed: {failed:?}"
        );
        Ok(())
    }
}

fn make_seeds(folder: &Path, ferf: &Path) -> Result {
    let here = Scratch::new()?;
    let sample = here.compile("sample", SAMPLE, "-O2 -g")?;
    here.compile("types.o", SAMPLE, "-c -gbtf")?;
    here.command("objcopy")
        .words("--dump-section .BTF=types types.o")
        .ok()?;
    fs::copy(ferf, here.path("ferf"))?;
    let guest = Guest::new(Flavour::X86_64)
        .perf()
        .boot_image()
        .modules(&["dummy"])
        .program(here.path("ferf"))
        .program(sample);
    let boot = guest.file(here.path("types"), "/tmp/types").boot(SEEDS)?;
    boot.write("boot_image/table", small_boot_image())?;
    here.command("cp")
        .words("--recursive --no-target-directory")
        .arg(boot.root())
        .arg(folder)
        .ok()
        .map(drop)
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A 32-bit kernel's built-in symbol table. A real one is too large to mutate well.
fn small_boot_image() -> Vec<u8> {
    const COUNT: u32 = 260;
    let mut names = String::from("\x07T_stext");
    for index in 1..COUNT {
        names += &format!("\x07tf{index:05}");
    }
    [
        words(&[COUNT]),
        names.into_bytes(),
        words(&[0, 256 * 8]),
        // Each token stands for the letter of its own number.
        (0..=u8::MAX).flat_map(|token| [token.max(1), 0]).collect(),
        (0..256u16)
            .flat_map(|token| (2 * token).to_le_bytes())
            .collect(),
        words(&(0..COUNT).map(|index| 8 * index).collect::<Vec<_>>()),
        words(&[0xc000_8000]),
    ]
    .concat()
}
