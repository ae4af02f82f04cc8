//! Numbers as text, without the cost of `format!`: `script` writes several for each sample.

use compact_str::CompactString;

const SPACES: [u8; 32] = [b' '; 32];
const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

/// Appends the first `len` of `bytes`. A copy of a fixed size, which is then cut, is far cheaper
/// than one of the right size.
#[inline(always)]
pub fn append_start<const SIZE: usize>(out: &mut Vec<u8>, bytes: &[u8; SIZE], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

#[inline]
pub fn pad(out: &mut Vec<u8>, count: usize) {
    if count <= SPACES.len() {
        append_start(out, &SPACES, count);
    } else {
        out.resize(out.len() + count, b' ');
    }
}

#[inline]
pub fn right_aligned(out: &mut Vec<u8>, text: &[u8], width: usize) {
    pad(out, width.saturating_sub(text.len()));
    out.extend_from_slice(text);
}

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: impl itoa::Integer, width: usize) {
    right_aligned(out, itoa::Buffer::new().format(value).as_bytes(), width);
}

#[inline]
pub fn zero_padded(out: &mut Vec<u8>, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// `value` with its last `DECIMALS` digits after a point. `width` is that of the part before the
/// point, and at most 20.
#[inline]
pub fn fixed_point<const DECIMALS: usize>(out: &mut Vec<u8>, mut value: u64, width: usize) {
    const SIZE: usize = 32;
    let whole_digits = ((value / 10u64.pow(DECIMALS as u32)) | 1).ilog10() as usize + 1;
    let point = width.max(whole_digits);
    let start = out.len();
    out.extend_from_slice(&[b' '; SIZE]);
    let text = &mut out[start..];
    for place in (point + 1..=point + DECIMALS).rev() {
        text[place] = b'0' + (value % 10) as u8;
        value /= 10;
    }
    text[point] = b'.';
    for place in (point - whole_digits..point).rev() {
        text[place] = b'0' + (value % 10) as u8;
        value /= 10;
    }
    out.truncate(start + point + 1 + DECIMALS);
}

/// The eight digits of `value`, the first in the highest byte. All are worked out at once.
#[inline(always)]
fn hex_digits(value: u32) -> u64 {
    let mut digits = u64::from(value);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | digits << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    let is_letter = (digits + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    digits + u64::from(b'0') * EACH_BYTE + is_letter * u64::from(b'a' - b'0' - 10)
}

/// `width` is at most 16.
#[inline(always)]
pub fn hex(out: &mut Vec<u8>, value: u64, width: usize) {
    let count = (value | 1).ilog2() as usize / 4 + 1;
    let digits =
        u128::from(hex_digits((value >> 32) as u32)) << 64 | u128::from(hex_digits(value as u32));
    // A zero is a space with one more bit.
    let zeros_to_blank = u128::from_ne_bytes([b'0' ^ b' '; 16]) << 8 << (8 * (count - 1));
    let len = count.max(width);
    let text = (digits ^ zeros_to_blank) << (8 * (16 - len));
    append_start(out, &text.to_be_bytes(), len);
}

/// `width` is that of the whole seconds.
#[inline]
pub fn time(out: &mut Vec<u8>, time: u64, width: usize, nanoseconds: bool) {
    decimal(out, time / 1_000_000_000, width);
    out.push(b'.');
    if nanoseconds {
        zero_padded(out, time % 1_000_000_000, 9)
    } else {
        zero_padded(out, time % 1_000_000_000 / 1000, 6)
    }
}

pub fn seconds(value: u64, nanoseconds: bool) -> String {
    let mut out = Vec::new();
    time(&mut out, value, 0, nanoseconds);
    out.into_iter().map(char::from).collect()
}

/// Such as `16.64 ms`. Every unit takes two columns, so that the numbers stand under each other.
pub fn with_time_unit(nanoseconds: u64) -> String {
    for (scale, unit) in [
        (3.6e12, "h "),
        (6e10, "m "),
        (1e9, "s "),
        (1e6, "ms"),
        (1e3, "us"),
    ] {
        if nanoseconds as f64 >= scale {
            return format!("{:.2} {unit}", nanoseconds as f64 / scale);
        }
    }
    format!("{nanoseconds} ns")
}

/// `0x` and sixteen digits.
pub fn full_address(address: u64) -> CompactString {
    let mut text = *b"0x0000000000000000";
    text[2..10].copy_from_slice(&hex_digits((address >> 32) as u32).to_be_bytes());
    text[10..].copy_from_slice(&hex_digits(address as u32).to_be_bytes());
    CompactString::from_utf8(text).unwrap_or_default()
}

/// As `{:width$.2}`, which is ten times slower.
pub fn two_decimals(out: &mut Vec<u8>, value: f64, width: usize) {
    let hundredths = value * 100.0;
    // Only the standard library rounds a tie as it should.
    let is_tie = (hundredths.fract() - 0.5).abs() < 1e-6;
    if is_tie || !(0.0..1e9).contains(&hundredths) {
        return right_aligned(out, format!("{value:.2}").as_bytes(), width);
    }
    let hundredths = (hundredths + 0.5) as u64;
    decimal(out, hundredths / 100, width.saturating_sub(3));
    out.push(b'.');
    zero_padded(out, hundredths % 100, 2);
}

pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 {
        0.0
    } else {
        100.0 * part as f64 / whole as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_library() {
        for value in [0, 1, 15, 16, 999_999_999, 0x7f12_3456_789a, u64::MAX] {
            let mut out = Vec::new();
            hex(&mut out, value, 16);
            hex(&mut out, value, 0);
            decimal(&mut out, value, 10);
            zero_padded(&mut out, value, 3);
            assert_eq!(
                out,
                format!("{value:16x}{value:x}{value:10}{value:03}").as_bytes()
            );
        }
        for value in (0..=800)
            .map(|eighths| f64::from(eighths) / 8.0)
            .chain([99.995, 0.004999, 33.333])
        {
            let mut out = Vec::new();
            two_decimals(&mut out, value, 8);
            assert_eq!(out, format!("{value:8.2}").as_bytes());
        }
        assert_eq!(seconds(12_000_345_678, false), "12.000345");
    }
}
