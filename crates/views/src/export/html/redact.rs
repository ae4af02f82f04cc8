//! Keeping the kernel's addresses out of a page, which is made to be handed around.

pub const HIDDEN: &str = "[address]";

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Replaces each hexadecimal number that `is_secret`.
fn hide_numbers(text: &str, is_secret: impl Fn(u64, &str) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for part in text.split_inclusive(|character| !is_word(character)) {
        let word = part.trim_end_matches(|character| !is_word(character));
        let number = u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok();
        let secret = word.len() <= 18 && number.is_some_and(|number| is_secret(number, word));
        shown.extend([if secret { HIDDEN } else { word }, &part[word.len()..]]);
    }
    shown
}

/// For prose, such as the evidence for a symbol table: whatever is written as an address or a
/// distance. Build ids are longer.
pub fn prose(text: &str) -> String {
    hide_numbers(text, |_, word| {
        word.starts_with("0x")
            || word.len() == 16
            || word.len() == 8 && word.contains(char::is_alphabetic)
    })
}

/// For an instruction of the kernel that is shown at `address`. Without KASLR, link addresses are
/// runtime addresses.
///
/// Code that was read from a `running` kernel also builds addresses from 16-bit pieces.
pub fn operands(text: &str, address: u64, running: bool) -> String {
    hide_numbers(text, |number, word| {
        let is_small_negative =
            number > u64::MAX - 0xf_ffff || (0xffff_0000..=0xffff_ffff).contains(&number);
        let is_near =
            number >= 0x1_0000 && address >= 0x1_0000 && number.abs_diff(address) < 1 << 28;
        let is_written_so =
            word.starts_with("0x") || word.len() >= 6 && word.contains(char::is_numeric);
        is_written_so
            && !is_small_negative
            && (is_near || number >= if running { 0x1000 } else { 0x8000_0000 })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_keeps_build_ids_and_loses_addresses() {
        let id = "0123456789abcdef0123456789abcdef01234567";
        let text = format!(
            "_text at ffffffff9a000000, moved by 0x19000000; 120000 symbols, build id {id}"
        );
        assert_eq!(
            prose(&text),
            format!("_text at [address], moved by [address]; 120000 symbols, build id {id}")
        );
    }

    #[test]
    fn instructions_keep_their_constants() {
        let kernel = 0xffff_ffff_8130_0000;
        assert_eq!(
            operands("$0xffffffff82a1b2c0,0x18(%rdi)", kernel, false),
            "$[address],0x18(%rdi)"
        );
        assert_eq!(
            operands("$0xffffffffffffffea,%rax", kernel, false),
            "$0xffffffffffffffea,%rax"
        );
        assert_eq!(
            operands("$0x7ffff000,%edx", kernel, false),
            "$0x7ffff000,%edx"
        );
        assert_eq!(operands("%r1,0x12a4f00", 0x3a_1c40, false), "%r1,[address]");
        assert_eq!(
            operands("x10, #0x8a3c, lsl #16", kernel, true),
            "x10, #[address], lsl #16"
        );
    }
}
