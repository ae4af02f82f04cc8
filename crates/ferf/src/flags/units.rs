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

pub fn parse_size(text: &str) -> Result<u64, String> {
    let units = [('B', 1), ('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30)];
    scaled(text, &units).ok_or_else(|| "give a number with B, K, M or G".into())
}
