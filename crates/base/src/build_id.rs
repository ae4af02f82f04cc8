//! The identity of a binary: which code it is, not where it lay.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId {
    bytes: [u8; Self::MAX_LEN],
    len: u8,
}

impl BuildId {
    /// perf.data and the cache keep no more than this, so a longer id is cut.
    pub const MAX_LEN: usize = 20;

    /// `None` for an empty or all-zero id, which writers use for "unknown".
    pub fn new(id: &[u8]) -> Option<BuildId> {
        let id = &id[..id.len().min(Self::MAX_LEN)];
        let mut bytes = [0; Self::MAX_LEN];
        bytes[..id.len()].copy_from_slice(id);
        if bytes == [0; Self::MAX_LEN] {
            return None;
        }
        Some(BuildId {
            bytes,
            len: id.len() as u8,
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    /// The id filled up with zeros, as perf.data holds it.
    pub fn padded(&self) -> [u8; Self::MAX_LEN] {
        self.bytes
    }

    /// Whether both name the same build. perf before 5.11 stored no length, so padding does not
    /// count.
    pub fn matches(&self, other: &BuildId) -> bool {
        self.bytes == other.bytes
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.as_bytes().iter().map(|byte| format!("{byte:02x}"));
        f.pad(&digits.collect::<String>())
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}

impl FromStr for BuildId {
    type Err = String;

    fn from_str(text: &str) -> Result<BuildId, String> {
        let bytes: Option<Vec<u8>> = text.as_bytes().chunks(2).map(parse_byte).collect();
        bytes
            .as_deref()
            .and_then(BuildId::new)
            .ok_or_else(|| format!("`{text}` is not a build id (pairs of hex digits)"))
    }
}

fn parse_byte(digits: &[u8]) -> Option<u8> {
    let &[high, low] = digits else {
        return None;
    };
    let high = char::from(high).to_digit(16)?;
    let low = char::from(low).to_digit(16)?;
    Some((16 * high + low) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_matches_but_is_not_printed() {
        let short: BuildId = "0123456789abcdef".parse().unwrap();
        let padded = BuildId::new(&short.padded()).unwrap();
        assert!(short.matches(&padded));
        assert_eq!(short.to_string(), "0123456789abcdef");
        assert!(!short.matches(&"0123456789abcdee".parse().unwrap()));
    }

    #[test]
    fn zeros_and_bad_text_are_no_id() {
        assert_eq!(BuildId::new(&[0; 20]), None);
        for text in ["", "abc", "zz", "0000"] {
            assert!(text.parse::<BuildId>().is_err(), "{text}");
        }
    }
}
