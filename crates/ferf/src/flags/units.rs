//! Values with a unit.

/// A number with one of the suffixes in `units`, times that unit.
pub fn scaled(text: &str, units: &[(char, u64)]) -> Option<u64> {
    let in_unit = |&(suffix, unit): &(char, u64)| {
        text.strip_suffix(suffix)?
            .parse::<u64>()
            .ok()?
            .checked_mul(unit)
    };
    units.iter().find_map(in_unit).filter(|&value| value > 0)
}
