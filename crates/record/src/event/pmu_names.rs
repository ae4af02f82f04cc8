//! The names by which a PMU can be meant.

use base::glob;
use sys::sysfs::Pmu;

/// `imc` and `uncore_imc` both name `uncore_imc_0` and `uncore_imc_1`.
pub(super) fn is_named(pmu: &Pmu, pattern: &str) -> bool {
    let unnumbered = match pmu.name.rsplit_once('_') {
        Some((stem, number)) if is_instance_number(number) => stem,
        _ => &pmu.name,
    };
    [&pmu.name, unnumbered]
        .into_iter()
        .flat_map(|name| [name, name.trim_start_matches("uncore_")])
        .any(|name| glob::matches(pattern.as_bytes(), name.as_bytes()))
}

/// A count, or an address as in `smmuv3_pmcg_ff88840`. The end of `cpum_cf` is too short for one.
fn is_instance_number(text: &str) -> bool {
    text.bytes().all(|digit| digit.is_ascii_digit())
        || text.len() > 2 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
