//! Which processor a table is for.

use std::fmt;

/// One kind of core of a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Core {
    pub id: CpuId,
    /// The name of its PMU. The core types of an Intel hybrid differ in nothing else.
    pub pmu: String,
}

/// As perf writes it: `GenuineIntel-6-8F-8`, or Arm's `MIDR_EL1`, such as `0x00000000410fd0c0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuId(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Intel,
    Amd,
    Arm,
    Other,
}

/// The variant and revision in a `MIDR_EL1`, such as r1p2.
const REVISION: u64 = 0x00f0_000f;

impl CpuId {
    pub(crate) fn vendor(&self) -> Vendor {
        match self.0.split('-').next() {
            Some("GenuineIntel") => Vendor::Intel,
            Some("AuthenticAMD") => Vendor::Amd,
            _ if self.midr().is_some() => Vendor::Arm,
            _ => Vendor::Other,
        }
    }

    fn midr(&self) -> Option<u64> {
        parse_midr(&self.0)
    }

    /// Implementer and part number, as Arm's tables write them: `0x41d0c`.
    pub(crate) fn arm_part(&self) -> Option<u64> {
        let midr = self.midr()?;
        Some((midr >> 24 & 0xff) << 12 | midr >> 4 & 0xfff)
    }

    /// `pattern` is a regular expression, which may leave the stepping out, or a `MIDR_EL1`, which
    /// also stands for later revisions of its part.
    pub fn matches(&self, pattern: &str) -> bool {
        if let (Some(own), Some(wanted)) = (self.midr(), parse_midr(pattern)) {
            return own & !REVISION == wanted & !REVISION && own & REVISION >= wanted & REVISION;
        }
        let Ok(pattern) = regex_lite::Regex::new(&format!("(?i)^(?:{pattern})$")) else {
            return false;
        };
        if pattern.is_match(&self.0) {
            return true;
        }
        match self.0.rsplit_once('-') {
            Some((model, _stepping)) if model.matches('-').count() == 2 => pattern.is_match(model),
            _ => false,
        }
    }
}

fn parse_midr(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_str() {
            "" => f.write_str("of unknown make"),
            text => f.write_str(&base::text::printable(text.as_bytes())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_ids_and_later_revisions() {
        for (id, pattern, expected) in [
            ("GenuineIntel-6-8F-8", "GenuineIntel-6-8F", true),
            ("GenuineIntel-6-8F-8", "GenuineIntel-6-8", false),
            ("GenuineIntel-6-8F", "GenuineIntel-6", false),
            ("GenuineIntel-6-55-4", "GenuineIntel-6-55-[01234]", true),
            ("GenuineIntel-6-55-7", "GenuineIntel-6-55-[01234]", false),
            (
                "AuthenticAMD-25-11-1",
                "AuthenticAMD-25-[[:xdigit:]]+",
                true,
            ),
            ("0x00000000413fd0c1", "0x00000000410fd0c0", true),
            ("0x00000000410fd492", "0x410fd493", false),
            ("0x00000000410fd4f0", "0x410fd490", false),
        ] {
            assert_eq!(
                CpuId(id.into()).matches(pattern),
                expected,
                "{id} {pattern}"
            );
        }
    }
}
