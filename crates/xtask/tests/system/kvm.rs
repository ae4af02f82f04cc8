//! `kvm` on real virtual machines, and `top` on a whole machine, both inside an emulated guest.

use anyhow::{Context, ensure};
use xtask::{Boot, Flavour, Guest, Ran, Result, Scratch};

/// `watch NAME COMMAND...` starts a top, and waits for a refresh that has the kernel too. `end
/// PATTERN` waits up to a minute for a row, since reading symbols can take long here, and then for
/// two more refreshes.
const WATCHING: &str = r#"
    watch() {
        name=$1; shift
        rm -f /tmp/keys; mkfifo /tmp/keys; : > $name.stdout
        # Opened both ways it does not block, so another child's end cannot interrupt the shell.
        exec 3<> /tmp/keys
        step $name "$@" --stdio -d 1 -E 5000 < /tmp/keys 3>&- &
        top=$!
        refreshes 1
    }
    refreshes() {
        wanted=$(($(grep -c 'PerfTop.*)$' $name.stdout || true) + $1))
        until [ $(grep -c 'PerfTop.*)$' $name.stdout) -ge $wanted ] || [ -e $name.status ]; do
            sleep 0.5
        done
    }
    end() {
        for try in $(seq 60); do grep -q "$1" $name.stdout && break; refreshes 1; done
        refreshes 2; echo q >&3; exec 3>&-; wait $top
    }
"#;

/// Two guests lie at different addresses under different names. A third lies where this kernel's
/// functions do.
const GUESTS: &str = r#"
    modprobe kvm-amd
    guest() {
        vm $1100 $1200 0 1000000 &
        mkdir -p mount/$!/proc
        printf '%s T %s\n' $1000 _text $1100 $2 $1200 $3 $1300 _etext \
            > mount/$!/proc/kallsyms
    }
    guest ffffffff81000 _ZN5north4spinEv _ZN5north4restEv; north=$!
    guest ffffffff9a400 _ZN5south4spinEv _ZN5south4restEv; south=$!
    echo $north $south > pids
    step two ferf kvm --guestmount mount record -e cpu-clock -F 500 -p $north,$south -- sleep 3
    kill $south
    cp mount/$north/proc/kallsyms north.kallsyms
    watch top ferf kvm --guestkallsyms north.kallsyms top -F 500 -p $north; end north::rest
    kill $north

    cp /proc/kallsyms real.kallsyms
    address() { grep " T $1\$" real.kallsyms | cut -d' ' -f1; }
    step real ferf kvm --host --guest --guestkallsyms real.kallsyms record -B \
        -e cpu-clock -F 500 -- vm $(address vfs_read) $(address vfs_write) 300 1000000

    step exits ferf kvm -o exits.data stat record \
        -- vm ffffffff81000100 ffffffff81000200 300 10
"#;

/// The rows of a table by their last word, with their percentages.
fn share(table: &str, name: &str) -> Result<f64> {
    let row = table
        .lines()
        .rfind(|line| line.split_whitespace().last() == Some(name));
    let figure = row.and_then(|row| row.trim().split('%').next()?.parse().ok());
    figure.with_context(|| format!("no row of {name} in\n{table}"))
}

fn is_three_to_one(table: &str, hot: &str, cold: &str) -> Result {
    let ratio = share(table, hot)? / share(table, cold)?;
    ensure!(
        (1.5..8.0).contains(&ratio),
        "{hot} has {ratio:.1} times the samples of {cold} in\n{table}"
    );
    Ok(())
}

/// The words of each row. perf writes them to standard error.
fn exit_rows(ran: &Ran) -> Vec<Vec<String>> {
    let rows = ran
        .stdout
        .lines()
        .chain(ran.stderr.lines())
        .filter(|line| line.contains("us ( +-"));
    let mut rows: Vec<Vec<String>> = rows
        .map(|row| row.split_whitespace().map(String::from).collect())
        .collect();
    rows.sort();
    rows
}

#[test]
fn virtual_machines_are_profiled_from_their_host() -> Result {
    let build = Scratch::new()?;
    let vm = build.compile("vm", include_str!("kvm/vm.c"), "-O1 -static")?;
    let boot = Guest::new(Flavour::X86_64_KVM)
        .ferf()
        .program(vm)
        .modules(&["kvm-amd"])
        .boot(&[WATCHING, GUESTS].concat())?;
    for step in ["two", "real", "exits"] {
        boot.step(step)?.ok()?;
    }
    check_two_guests(&boot)?;
    check_guest_beside_host(&boot)?;
    check_exits(&boot)
}

fn check_two_guests(boot: &Boot) -> Result {
    // The names are embedded in the recording, so the directory is not needed again.
    for flags in ["--guestmount mount", ""] {
        let table = boot
            .ferf(&format!("kvm {flags} report --stdio -s dso,sym"))?
            .stdout;
        for (pid, name) in boot
            .text("pids")?
            .split_whitespace()
            .zip(["north", "south"])
        {
            let own: Vec<&str> = table
                .lines()
                .filter(|row| row.contains(&format!("kallsyms.{pid}]")))
                .collect();
            ensure!(
                own.iter().all(|row| row.contains(&format!("[g] {name}::"))),
                "guest {pid} is {name}:\n{table}"
            );
            is_three_to_one(
                &own.join("\n"),
                &format!("{name}::spin"),
                &format!("{name}::rest"),
            )?;
        }
        ensure!(
            !table.contains("[k]") && !table.contains("[.]"),
            "the host is not left out:\n{table}"
        );
    }
    boot.ferf("kvm --host report -i perf.data.guest --stdio")?
        .prints("[k] ")?
        .prints("[g] ")?;
    boot.ferf("kvm buildid-list")?.prints("[kernel.kallsyms]")?;
    let diff = boot
        .ferf("kvm diff perf.data.guest perf.data.kvm")?
        .prints("north::spin")?;
    ensure!(
        !diff.stdout.contains("[k]"),
        "the host is not left out: {diff}"
    );

    let top = boot.step("top")?.ok()?.prints("guest kernel:")?;
    is_three_to_one(&top.stdout, "north::spin", "north::rest")
}

fn check_guest_beside_host(boot: &Boot) -> Result {
    let image = boot.kernel.image()?;
    let relocated = boot.ferf(&format!(
        "kvm --guestvmlinux {} report -i perf.data.kvm --stdio",
        image.display()
    ))?;
    is_three_to_one(&relocated.stdout, "vfs_read", "vfs_write")?;
    let nameless = boot
        .ferf("kvm report -i perf.data.kvm --stdio")?
        .says("--guest")?;
    ensure!(
        !nameless.stdout.contains("vfs_"),
        "the guest has the names of its host: {nameless}"
    );
    Ok(())
}

fn check_exits(boot: &Boot) -> Result {
    for (event, counted) in [
        ("vmexit", &["io"][..]),
        ("ioport", &["0x42:POUT"]),
        ("mmio", &["0x400000:R", "0x400000:W"]),
    ] {
        let line = format!("kvm -i exits.data stat report -f --event {event}");
        let rows = exit_rows(&boot.ferf(&line)?);
        for reason in counted {
            ensure!(
                rows.iter().any(|row| row[..2] == [reason, "300"]),
                "expected 300 of {reason} in {rows:?}"
            );
        }
        assert_eq!(rows, exit_rows(&boot.perf(&line)?));
    }
    boot.ferf("kvm -i exits.data stat report --vcpu 1")?
        .prints("VCPU 1:")?
        .prints("Total Samples:0,")?;
    Ok(())
}

const MACHINE: &str = r#"
    mount -t bpf bpf /sys/fs/bpf
    watch all ferf top -F 1000 -s comm,dso,sym
    modprobe brd rd_nr=1
    for round in 1 2 3; do work newcomer /dev/ram0 /sys/fs/bpf/latecomer; done
    end _latecomer

    as_user sh -c 'while :; do work theirs; done' &
    until pidof work > /dev/null; do sleep 0.1; done
    watch user ferf top -F 500 -u user -K -s comm,sym; end in_user_space
    watch cpu ferf top -F 500 -C 0 -U -s cpu,sym; end '000  .k'
    watch traced ferf top -a -e syscalls:sys_enter_read -c 50 -s comm,count; end theirs
"#;

fn has_row(ran: &Ran, parts: &[&str]) -> Result {
    let mut rows = ran.stdout.lines();
    let is_there = rows.any(|row| parts.iter().all(|part| row.contains(part)));
    ensure!(is_there, "no row with {parts:?}: {ran}");
    Ok(())
}

#[test]
#[ignore = "takes a minute under emulation"]
fn top_watches_a_whole_machine_and_names_what_is_new() -> Result {
    let build = Scratch::new()?;
    let work = build.compile("work", include_str!("kernels/work.c"), "-O1 -static")?;
    let boot = Guest::new(Flavour::X86_64)
        .ferf()
        .program(work)
        .modules(&["brd"])
        .boot(&[WATCHING, MACHINE].concat())?;

    let all = boot
        .step("all")?
        .ok()?
        .prints("(all, ")?
        .prints("lost: 0/0")?;
    has_row(&all, &["newcomer", " work ", "[.] in_user_space"])?;
    has_row(&all, &["newcomer", "[brd]", "[k] brd_"])?;
    has_row(&all, &["newcomer", "[k] bpf_prog_", "_latecomer"])?;

    let user = boot.step("user")?.ok()?.prints("(uid: 1000)")?;
    has_row(&user, &["theirs", "in_user_space"])?;
    ensure!(
        !user.stdout.contains("[k]") && !user.stdout.contains(" ferf "),
        "more than the user's code: {user}"
    );
    let cpu = boot
        .step("cpu")?
        .ok()?
        .prints("CPU: 0)")?
        .prints("000  [k] ")?;
    ensure!(
        !cpu.stdout.contains("[.]") && !cpu.stdout.contains(" 001  "),
        "more than one CPU's kernel: {cpu}"
    );
    has_row(&boot.step("traced")?.ok()?, &["theirs", "0x00000040"])
}
