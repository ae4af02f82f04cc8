//! What the other system tests take for granted.

use xtask::{Flavour, Guest, Result};

#[test]
fn a_guest_keeps_files_and_reports_steps() -> Result {
    let guest = Guest::new(Flavour::X86_64_NEWEST)
        .ferf()
        .perf()
        .newest_perf()
        .modules(&["dummy"]);
    let first = guest.boot(
        "step who as_user sh -c 'id -u; echo \"$HOME\"; echo \"two  words\" >&2; exit 7'
         step ferf ferf --version; step perf perf --version; step newest newest-perf --version
         modprobe dummy; step modules cat /proc/modules
         ln -s /out/who.stdout /root/link",
    )?;
    first
        .step("who")?
        .exits(7)?
        .prints("1000\n/home/user\n")?
        .says("two  words")?;
    first.step("ferf")?.ok()?.prints("ferf")?;
    first.step("modules")?.prints("dummy")?;
    assert_eq!(first.step("perf")?.stdout, first.perf("--version")?.stdout);
    assert_eq!(
        first.step("newest")?.stdout,
        first.newest_perf("--version")?.stdout
    );

    let second =
        Guest::new(Flavour::X86_64).reboot(&first, "cat /root/link; false; echo unreached");
    let failure = second.err().expect("the script fails").to_string();
    assert!(
        failure.contains("status 1")
            && failure.contains("/home/user")
            && !failure.contains("unreached"),
        "{failure}"
    );
    Ok(())
}
