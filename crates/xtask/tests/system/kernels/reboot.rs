//! Recordings by ferf and by perf, read in their own boot, after a reboot, and on another machine.

use anyhow::ensure;
use xtask::{Flavour, Result, Run, entries, programs};

use super::{Boots, Checks, NAMES, Tally};

const FIRST_BOOT: &str = r#"
# Linux 5.10 counts BPF programs and a recorder's buffers against the same limit.
ulimit -l unlimited
zram; modprobe brd
work early /sys/fs/bpf/early
ALL='work work /dev/zram0 /dev/ram0 /sys/fs/bpf/early /sys/fs/bpf/late'
step record ferf record -F 997 -g -o ferf.data -- $ALL
cat /proc/kallsyms > truth
step same-boot ferf $NAMES -i ferf.data
step report ferf report -i ferf.data --stdio --no-children -g none
"#;

const SECOND_BOOT: &str = r#"
modprobe dummy; modprobe brd; zram
cat /proc/kallsyms > second.truth
mv /usr/bin/work /usr/bin/gone
step rebooted homeless ferf $NAMES -i ferf.data
step report-rebooted homeless ferf report -i ferf.data --stdio --no-children -g none
mv /usr/bin/gone /usr/bin/work
"#;

const MORE_IN_FIRST_BOOT: &str = r#"
step record-all ferf record -a -F 997 -g -e cycles:k -o all.data -- $ALL
step all ferf $NAMES -i all.data
ferf record -F 997 -g -o - -- $ALL > piped.data
perf record -q -N -F 997 -g -e cpu-clock -o perf.data -- $ALL
step perfs homeless ferf $NAMES -i perf.data

step record-kcore homeless ferf record --kcore -F 997 -g -o kcore.data -- $ALL
save_kcore() {
    step $1 ferf buildid-cache --kcore /proc/kcore
    find /root/.debug -name kcore -type f > $1.copies
}
save_kcore kcore-first
save_kcore kcore-again
step live-kcore homeless ferf $CODE -i perf.data

# A module as small as brd takes the hole that it left, where a larger one did not.
echo 'brd_at() { grep ^brd /proc/modules | cut -d" " -f6; }
brd_away_from() {
    modprobe brd
    [ $(brd_at) != $1 ] || { rmmod brd; modprobe dummy; modprobe brd; rmmod dummy; }
}' > /tmp/brd
. /tmp/brd
first=$(brd_at); rmmod brd; modprobe loop; brd_away_from $first
cat /proc/kallsyms > moved.truth
step module-moved homeless ferf $NAMES -i perf.data
step kcore-module-moved homeless ferf $CODE -i perf.data
save_kcore kcore-moved

rmmod brd loop zram
cat > /tmp/reloads <<'END'
. /tmp/brd
modprobe brd; work one /dev/ram0; cat /proc/kallsyms > one.truth; first=$(brd_at); rmmod brd
zram; brd_away_from $first
work two /dev/ram0 /dev/zram0; cat /proc/kallsyms > two.truth; rmmod brd
END
step record-reloads ferf record -F 997 -g -o reloads.data -- sh -e /tmp/reloads
step reloads ferf $NAMES -i reloads.data
"#;

const MORE_IN_SECOND_BOOT: &str = r#"
step reloads-rebooted homeless ferf $NAMES -i reloads.data
step own-kcore homeless ferf $CODE -i kcore.data
step kcore-rebooted homeless ferf $NAMES -i kcore.data
step stale-kcore homeless ferf $CODE -i perf.data
step saved-kcore ferf $CODE -i perf.data
step kcore-next-boot ferf buildid-cache --kcore /proc/kcore
find /root/.debug -name kcore -type f > kcore-next-boot.copies

step perfs-rebooted homeless ferf $NAMES -i perf.data
step piped-rebooted homeless ferf $NAMES -i piped.data
sysctl -qw kernel.kptr_restrict=2
mkdir /tmp/empty; mount --bind /tmp/empty /lib/modules
step perfs-cached ferf $NAMES -i perf.data
step nothing homeless ferf $NAMES -i perf.data
mkdir -p /boot; mv /tmp/image /boot/vmlinuz-$(uname -r)
step boot-image homeless ferf $NAMES -i perf.data
umount /lib/modules
step stock-package homeless ferf $NAMES -i perf.data
"#;

const OWNERS: [&str; 4] = ["", "zram", "brd", "bpf"];

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Record, report, reboot, report.
    Short,
    Full,
}

pub fn check(flavour: Flavour, extent: Extent) -> Result {
    let script = |body, more| format!("{body}{}", if extent == Extent::Full { more } else { "" });
    let image = flavour.kernel()?.image()?;
    let boots = Boots::new(
        flavour,
        |guest| {
            if extent == Extent::Full {
                guest.perf().file(&image, "/tmp/image")
            } else {
                guest
            }
        },
        &script(FIRST_BOOT, MORE_IN_FIRST_BOOT),
        &script(SECOND_BOOT, MORE_IN_SECOND_BOOT),
    )?;
    let mut checks = Checks::default();
    own_recording(&boots, &mut checks)?;
    if extent == Extent::Full {
        other_recordings(flavour, &boots, &mut checks)?;
        modules(&boots, &mut checks)?;
        kcore(&boots, &mut checks);
    }
    checks.finish()
}

fn own_recording(boots: &Boots, checks: &mut Checks) -> Result {
    let truth = boots.truth("truth")?;
    let whole = |script| {
        Tally::of(script, &truth, None)?
            .names_all(&OWNERS)?
            .names_user_code()
    };
    checks.run("record", || boots.step("record")?.ok());
    checks.run("names in the same boot", || whole(boots.step("same-boot")?));
    checks.run("names after a reboot, with no cache and no binary", || {
        whole(boots.step("rebooted")?)
    });
    checks.run("names on another machine", || {
        whole(boots.second.ferf(&format!("{NAMES} -f -i ferf.data"))?)
    });
    checks.run("the report does not change with a reboot", || {
        let before = boots
            .step("report")?
            .ok()?
            .prints("[.] in_user_space")?
            .prints("[k] LZ4_compress")?;
        let before = before.prints("_early")?.prints("_late")?;
        let after = boots.step("report-rebooted")?.ok()?;
        ensure!(before.stdout == after.stdout, "{before}{after}");
        Ok(())
    });
    checks.run(
        "perf finds the same frames, and the same names with that boot's kallsyms",
        || {
            let mut perf = boots.second.command(programs::perf()?);
            let perfs = perf
                .words(NAMES)
                .words("-f -i ferf.data --kallsyms truth")
                .ok()?;
            let frames = |script: &str| {
                script
                    .lines()
                    .filter(|line| line.trim_start().starts_with("ffff"))
                    .count()
            };
            let counts = [
                frames(&perfs.stdout),
                frames(&boots.step("same-boot")?.stdout),
            ];
            ensure!(
                counts[0] == counts[1],
                "perf and ferf print {counts:?} kernel frames"
            );
            Tally::of(perfs, &truth, None)?.names(&[""])
        },
    );
    Ok(())
}

fn other_recordings(flavour: Flavour, boots: &Boots, checks: &mut Checks) -> Result {
    let truth = boots.truth("truth")?;
    let names = |step: &str| Tally::of(boots.step(step)?, &truth, None);
    checks.run(
        "-a -e cycles:k samples only the kernel, by a clock where it says so",
        || {
            let recorded = boots.step("record-all")?.ok()?;
            if flavour.suite.arch == "arm64" {
                // QEMU emulates this one's cycle counter, whose interrupts also arrive in user
                // space.
                boots
                    .second
                    .ferf("evlist -v -f -i all.data")?
                    .prints("cycles:k")?
                    .prints("exclude_user: 1")?;
            } else {
                recorded.says("cpu-clock")?;
                let addresses = boots.second.ferf("script -f -i all.data -G -F ip")?;
                ensure!(
                    addresses
                        .stdout
                        .lines()
                        .all(|address| address.trim().starts_with("ffff")),
                    "{addresses}"
                );
            }
            names("all")?.names_all(&OWNERS)
        },
    );
    for (what, step) in [
        ("perf's recording in its own boot", "perfs"),
        (
            "perf's recording after a reboot, by the kallsyms of the moved kernel",
            "perfs-rebooted",
        ),
        ("a piped recording after a reboot", "piped-rebooted"),
        (
            "perf's recording by the cache that ferf filled in that boot",
            "perfs-cached",
        ),
        (
            "perf's recording by the boot image and the module files",
            "stock-package",
        ),
        ("a recording with --kcore after a reboot", "kcore-rebooted"),
    ] {
        checks.run(what, || names(step)?.names_all(&OWNERS));
    }
    checks.run("the boot image alone", || {
        names("boot-image")?
            .names(&["", "bpf"])?
            .explains_gaps(&["zram", "lz4", "brd"])
    });
    checks.run("no source at all", || {
        names("nothing")?
            .names(&["bpf"])?
            .explains_gaps(&["kallsyms", "vmlinu"])
    });
    Ok(())
}

fn modules(boots: &Boots, checks: &mut Checks) -> Result {
    let truth = boots.truth("truth")?;
    let moved = boots.truth("moved.truth")?;
    let one = boots.truth("one.truth")?;
    let two = boots.truth("two.truth")?;
    checks.run("a module that was loaded again elsewhere", || {
        ensure!(
            truth.address_of("brd_submit_bio")? != moved.address_of("brd_submit_bio")?,
            "it did not move"
        );
        Tally::of(boots.step("module-moved")?, &truth, None)?.names_all(&OWNERS)
    });
    for step in ["reloads", "reloads-rebooted"] {
        checks.run(
            &format!("{step}: modules that come, go and move during a recording"),
            || {
                boots.step("record-reloads")?.ok()?;
                ensure!(
                    one.address_of("brd_submit_bio")? != two.address_of("brd_submit_bio")?,
                    "brd did not move"
                );
                Tally::of(boots.step(step)?, &one, Some("one"))?.names_all(&["", "brd"])?;
                Tally::of(boots.step(step)?, &two, Some("two"))?.names_all(&["", "brd", "zram"])
            },
        );
    }
    Ok(())
}

fn kcore(boots: &Boots, checks: &mut Checks) {
    for (step, copies) in [
        ("kcore-first", 1),
        ("kcore-again", 1),
        ("kcore-moved", 2),
        ("kcore-next-boot", 3),
    ] {
        checks.run(
            &format!("{step}: one copy of kcore for each placement"),
            || {
                boots.step(step)?.ok()?;
                let listing = boots.second.text(&format!("{step}.copies"))?;
                ensure!(
                    listing.lines().count() == copies,
                    "expected {copies} copies:\n{listing}"
                );
                Ok(())
            },
        );
    }
    for (step, file) in [
        ("live-kcore", "/proc/kcore"),
        ("saved-kcore", "/.debug/"),
        ("own-kcore", "kcore_dir/kcore"),
    ] {
        checks.run(
            &format!("{step}: code comes from a kcore of the recording's boot"),
            || {
                boots
                    .step(step)?
                    .ok()?
                    .prints(file)?
                    .prints("kcore")?
                    .prints("mov")
            },
        );
    }
    for (step, reason) in [
        ("kcore-module-moved", "brd has moved"),
        ("stale-kcore", "kernel has moved"),
    ] {
        checks.run(&format!("{step}: the live kcore is refused"), || {
            let refusal = boots.step(step)?.exits(1)?.says(reason)?;
            ensure!(!refusal.stdout.contains("mov"), "{refusal}");
            Ok(())
        });
    }
    checks.run("record --kcore keeps a compact copy", || {
        boots.step("record-kcore")?.ok()?;
        let folder = boots.second.path("kcore.data/kcore_dir");
        let megabytes = folder.join("kcore").metadata()?.len() >> 20;
        ensure!(
            (5..64).contains(&megabytes),
            "{megabytes} MB in {:?}",
            entries(&folder)?
        );
        Ok(())
    });
}
