//! `kptr_restrict` and `perf_event_paranoid`, as root and as a user.

use anyhow::ensure;
use xtask::Result;

use super::{Boots, Checks, Tally};

const FIRST_BOOT: &str = r#"
cat /proc/kallsyms > truth
# attempt WHO KPTR_RESTRICT PARANOID [FLAG]
attempt() {
    name=$1-$2-$3$4 as=env
    [ $1 = root ] || as=as_user
    sysctl -qw kernel.kptr_restrict=$2 kernel.perf_event_paranoid=$3
    step $name.record $as ferf record -F 997 -g $4 -o $name.data -- work work
    [ ! -e $name.data ] || step $name $as ferf $NAMES -i $name.data
    rm -rf /root/.debug /home/user/.debug
}
for restrict in 0 1 2; do
    attempt root $restrict 3
    attempt user $restrict 1
done
attempt user 0 2
attempt user 2 2
attempt user 0 3
attempt user 0 1 -a
attempt user 0 0 -a
sysctl -qw kernel.kptr_restrict=2 kernel.perf_event_paranoid=2
step doctor as_user ferf doctor
step build-id ferf buildid-list -k
step stored-build-ids ferf buildid-list -i root-2-3.data
sysctl -qw kernel.kptr_restrict=0
step lifted ferf $NAMES -i root-2-3.data
"#;

const SECOND_BOOT: &str = r#"
cat /proc/kallsyms > second.truth
step rebooted-root ferf $NAMES -i root-2-3.data
step rebooted-user ferf $NAMES -i user-1-1.data
"#;

pub fn check(flavour: xtask::Flavour) -> Result {
    let boots = Boots::new(flavour, |guest| guest, FIRST_BOOT, SECOND_BOOT)?;
    let truth = boots.truth("truth")?;
    let names = |step: &str| Tally::of(boots.step(step)?, &truth, Some("work"));
    let record = |name: &str| boots.step(&format!("{name}.record"));
    let mut checks = Checks::default();

    for name in ["root-0-3", "root-1-3", "user-0-1", "user-0-0-a"] {
        checks.run(
            &format!("{name} can read addresses, and gets every name"),
            || {
                let record = record(name)?.ok()?;
                ensure!(
                    !record.stderr.contains("kptr_restrict"),
                    "a needless warning: {record}"
                );
                names(name)?.names_all(&[""])?.names_user_code()
            },
        );
    }
    for name in ["root-2-3", "user-1-1", "user-2-1"] {
        checks.run(
            &format!("{name} samples a kernel whose addresses are hidden, and is told"),
            || {
                record(name)?.ok()?.says("warning")?.says("kptr_restrict")?;
                names(name)?
                    .explains_gaps(&["kptr_restrict"])?
                    .names_user_code()
            },
        );
    }
    for name in ["user-0-2", "user-2-2"] {
        checks.run(
            &format!("{name} gets user space alone, and is told"),
            || {
                record(name)?.ok()?.says("perf_event_paranoid")?;
                names(name)?.has_no_kernel_frames()?.names_user_code()
            },
        );
    }
    for (name, value) in [("user-0-3", "3"), ("user-0-1-a", "1")] {
        checks.run(
            &format!("{name} is refused with the setting, its value and the fix"),
            || {
                ensure!(
                    !boots.second.path(&format!("{name}.data")).exists(),
                    "a refusal left a recording"
                );
                record(name)?
                    .exits(1)?
                    .says("perf_event_paranoid")?
                    .says(value)?
                    .says("sysctl")
            },
        );
    }
    checks.run("doctor names both settings", || {
        boots
            .step("doctor")?
            .prints("kptr_restrict")?
            .prints("perf_event_paranoid")
    });
    checks.run("hidden addresses do not cost the build id", || {
        let build_id = boots.step("build-id")?.ok()?.stdout;
        ensure!(build_id.trim().len() == 40, "no build id: {build_id:?}");
        boots
            .step("stored-build-ids")?
            .ok()?
            .prints(build_id.trim())
    });
    for step in ["lifted", "rebooted-root", "rebooted-user"] {
        checks.run(
            &format!("{step}: no placement is made up for a recording that has none"),
            || names(step)?.explains_gaps(&["kptr_restrict"]),
        );
    }
    checks.finish()
}
