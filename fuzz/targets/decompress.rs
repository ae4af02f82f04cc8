//! Every format of compression, as a stream and as a whole file.
#![no_main]

use std::io::{self, Read};

use base::decompress::{Decompressed, Format};

const LIMIT: usize = 16 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let format = Format::of(data).unwrap_or(Format::Zlib);
    if let Ok(unpacked) = format.unpack(data, LIMIT) {
        assert!(unpacked.len() <= LIMIT);
    }
    if let Ok(stream) = Decompressed::new(io::Cursor::new(data.to_vec())) {
        _ = io::copy(&mut stream.take(LIMIT as u64), &mut io::sink());
    }
});
