use std::io::Write;

use super::*;

fn text() -> Vec<u8> {
    b"kernel ".repeat(1000)
}

fn read_all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn pack(format: Format, text: &[u8]) -> Vec<u8> {
    let packed = match format {
        Format::Gzip => read_all(flate2::bufread::GzEncoder::new(text, Default::default())),
        Format::Zlib => read_all(flate2::bufread::ZlibEncoder::new(text, Default::default())),
        Format::Bzip2 => read_all(bzip2::bufread::BzEncoder::new(text, Default::default())),
        Format::Zstd => zstd::encode_all(text, 1),
        Format::Xz => {
            let options = lzma_rust2::XzOptions::with_preset(0);
            let mut writer = lzma_rust2::XzWriter::new(Vec::new(), options).unwrap();
            writer.write_all(text).unwrap();
            writer.finish()
        }
        Format::Lz4Frame => {
            let mut writer = lz4_flex::frame::FrameEncoder::new(Vec::new());
            writer.write_all(text).unwrap();
            Ok(writer.finish().unwrap())
        }
        Format::Lz4Legacy => {
            let mut packed = b"\x02\x21\x4c\x18".to_vec();
            for block in text.chunks(8 << 20).map(lz4_flex::block::compress) {
                packed.extend((block.len() as u32).to_le_bytes());
                packed.extend(block);
            }
            Ok(packed)
        }
    };
    packed.unwrap()
}

fn through_stream(packed: &[u8]) -> io::Result<Vec<u8>> {
    read_all(Decompressed::new(io::Cursor::new(packed.to_vec()))?)
}

#[test]
fn what_follows_a_stream_is_ignored_and_the_limit_holds() {
    let formats = Format::MAGICS.map(|(format, _)| format);
    for format in formats.into_iter().chain([Format::Zlib]) {
        let packed = pack(format, &text());
        let with_trailer = [&packed, &b"trailer"[..]].concat();
        assert_eq!(format.unpack(&with_trailer, 7000), Ok(text()));

        let error = format.unpack(&packed, 6999).unwrap_err();
        assert_eq!(error.fault, Fault::TooLarge(6999));
        assert!(!error.to_string().contains("damaged"), "{error}");
    }
}

#[test]
fn files_and_streams_know_the_same_formats() {
    for (format, _) in Format::MAGICS {
        let twice = pack(format, &text()).repeat(2);
        assert_eq!(through_stream(&twice).unwrap(), text().repeat(2));
        assert_eq!(*unpack_file(twice.into()).unwrap(), text().repeat(2));
    }
}

#[test]
fn every_cut_is_noticed() {
    for (format, magic) in Format::MAGICS {
        let packed = pack(format, &text());
        for len in magic.len()..packed.len() {
            let cut = &packed[..len];
            assert!(format.unpack(cut, 7000).is_err(), "{format:?} at {len}");
            assert!(through_stream(cut).is_err(), "{format:?} at {len}");
        }
    }
}

#[test]
fn legacy_lz4_may_end_in_a_full_block_and_its_size() {
    let text = vec![7; 16 << 20];
    let mut packed = pack(Format::Lz4Legacy, &text);
    packed.extend((text.len() as u32).to_le_bytes());
    assert!(Format::Lz4Legacy.unpack(&packed, MAX_UNPACKED) == Ok(text));
}

#[test]
fn a_window_over_the_limit_is_no_damage() {
    let two_gib_window = b"\x28\xb5\x2f\xfd\x00\xa8\x09\0\0x";
    let error = Format::Zstd.unpack(two_gib_window, 100).unwrap_err();
    assert!(matches!(error.fault, Fault::Memory(_)), "{error}");
}
