//! Numbers as text, without the cost of `format!`: `script` writes several for each sample.

use compact_str::CompactString;

const SPACES: [u8; 32] = [b' '; 32];

#[inline]
pub fn pad(out: &mut Vec<u8>, mut count: usize) {
    while count > 0 {
        let now = count.min(SPACES.len());
        out.extend_from_slice(&SPACES[..now]);
        count -= now;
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
    // A copy of a fixed size, which is then cut, is far cheaper than one of the right size.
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

/// `index` counts the sixteen digits from the left.
#[inline]
fn hex_digit(value: u64, index: usize) -> u8 {
    b"0123456789abcdef"[(value >> (60 - 4 * index) & 15) as usize]
}

/// `width` is at most 16.
#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64, width: usize) {
    let count = (value | 1).ilog2() as usize / 4 + 1;
    let text: [u8; 16] = std::array::from_fn(|index| {
        if index + count < 16 {
            b' '
        } else {
            hex_digit(value, index)
        }
    });
    out.extend_from_slice(&text[16 - count.max(width)..]);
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
    for (index, byte) in text[2..].iter_mut().enumerate() {
        *byte = hex_digit(address, index);
    }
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
