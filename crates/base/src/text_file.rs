//! Text files as people save them: symbol lists, configuration, lists of names and perf maps.
//!
//! An editor may add a byte-order mark, and PowerShell redirects output as UTF-16. Both become
//! plain UTF-8. All other bytes pass unchanged, so a stray Latin-1 letter costs nothing.

use std::io::Read;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

fn decoder(file: &[u8]) -> DecodeReaderBytes<&[u8], Vec<u8>> {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file)
}

/// Appends up to `most` bytes of text, and returns how many.
fn append(decoder: &mut impl Read, most: u64, text: &mut Vec<u8>) -> usize {
    decoder
        .take(most)
        .read_to_end(text)
        .expect("decoding from memory cannot fail")
}

/// The text of a file.
pub fn decode(file: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(file.len());
    append(&mut decoder(file), u64::MAX, &mut text);
    text
}

/// The text of a large file in blocks of whole lines, which spares a copy of all of it.
pub struct Blocks<'a> {
    decoder: DecodeReaderBytes<&'a [u8], Vec<u8>>,
    buffer: Vec<u8>,
    /// How much of the buffer the last block was.
    handed_out: usize,
}

impl<'a> Blocks<'a> {
    /// Small enough to stay in the processor's cache.
    const SIZE: u64 = 32 << 10;

    pub fn new(file: &'a [u8]) -> Blocks<'a> {
        Blocks {
            decoder: decoder(file),
            buffer: Vec::new(),
            handed_out: 0,
        }
    }

    /// Each block ends in `\n` or `\r`, but for a last line that has no end.
    pub fn next_block(&mut self) -> Option<&[u8]> {
        self.buffer.drain(..self.handed_out);
        self.handed_out = loop {
            let searched = self.buffer.len();
            if append(&mut self.decoder, Self::SIZE, &mut self.buffer) == 0 {
                break searched;
            }
            let added = &self.buffer[searched..];
            if let Some(end) = added.iter().rposition(|byte| b"\r\n".contains(byte)) {
                break searched + end + 1;
            }
        };
        if self.handed_out == 0 {
            return None;
        }
        Some(&self.buffer[..self.handed_out])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        let marked = format!("\u{feff}{text}");
        marked.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let text = "größe 𝄞\r\n".repeat(10_000) + "no end";
        for file in [
            text.clone().into_bytes(),
            format!("\u{feff}{text}").into_bytes(),
            utf16(&text, u16::to_le_bytes),
            utf16(&text, u16::to_be_bytes),
        ] {
            assert!(decode(&file) == text.as_bytes());

            let mut blocks = Blocks::new(&file);
            let mut joined = Vec::new();
            while let Some(block) = blocks.next_block() {
                assert!(matches!(block, [.., b'\n' | b'\r'] | b"no end"));
                joined.extend_from_slice(block);
            }
            assert!(joined == text.as_bytes());
        }
    }

    #[test]
    fn other_bytes_pass_unchanged() {
        assert_eq!(decode(b"r\xe9glages"), b"r\xe9glages");
        assert_eq!(decode(b"\xef\xbb\xbfr\xe9glages"), b"r\xe9glages");
        assert_eq!(decode(b"a"), b"a");
        assert_eq!(decode(b""), b"");
    }
}
