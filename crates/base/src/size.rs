//! Sizes as people type them: `4096`, `500M`, `1.5g`, `2GiB`. Every unit is a power of 1024.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeError;

impl fmt::Display for SizeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("give a size with B, K, M, G or T, such as 500M or 1.5G")
    }
}

impl std::error::Error for SizeError {}

/// The size in bytes. A number without a unit counts bytes.
pub fn parse(text: &str) -> Result<u64, SizeError> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let shift = match &*text[number.len()..].to_ascii_lowercase() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(SizeError),
    };

    let number: f64 = number.trim_end().parse().map_err(|_| SizeError)?;
    let bytes = number * (1u64 << shift) as f64;
    if !(0.0..u64::MAX as f64).contains(&bytes) {
        return Err(SizeError);
    }
    Ok(bytes as u64)
}

/// As [`parse`], for a flag where a bare number could also mean pages or seconds, and where zero
/// makes no sense.
pub fn parse_with_unit(text: &str) -> Result<u64, SizeError> {
    let bytes = parse(text)?;
    if bytes == 0 || !text.trim_end().ends_with(char::is_alphabetic) {
        return Err(SizeError);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        for text in ["1.5g", "1.5G", "1536M", "1.5 GiB", "1.5gb", "1610612736B"] {
            assert_eq!(parse(text), Ok(3 << 29), "{text}");
            assert_eq!(parse_with_unit(text), Ok(3 << 29), "{text}");
        }
        for text in ["", "G", "-1K", "1X", "1,5G", "inf", "NaN", "1e30", "1KK"] {
            assert_eq!(parse(text), Err(SizeError), "{text}");
        }
    }

    #[test]
    fn a_bare_number_and_zero_are_not_for_every_flag() {
        assert_eq!([parse("10"), parse("0K")], [Ok(10), Ok(0)]);
        assert_eq!(["10", "0K"].map(parse_with_unit), [Err(SizeError); 2]);
    }
}
