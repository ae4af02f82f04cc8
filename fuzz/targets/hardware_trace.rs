//! CoreSight, Intel PT and SPE packets. The input is also the code that they are followed through.
#![no_main]

use hwtrace::{BlockCache, Branch, Event, Listener, Run, etm, pt, spe};

struct InputAsCode<'a>(&'a [u8]);

impl Listener for InputAsCode<'_> {
    fn space(&mut self, _: u64) -> u64 {
        0
    }

    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let code = self.0.get(address as usize & 0xfff..).unwrap_or_default();
        let length = code.len().min(buffer.len());
        buffer[..length].copy_from_slice(&code[..length]);
        length
    }

    fn ran(&mut self, run: Run) {
        assert!(run.count > 0 && run.starts.count_ones() == u32::from(run.count));
    }

    fn branched(&mut self, _: Branch) {}

    fn event(&mut self, _: Event) {}
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[format, a, b, c], rest)) = data.split_first_chunk() else {
        return;
    };
    let mut listener = InputAsCode(rest);
    let mut blocks = BlockCache::default();
    match format % 4 {
        0 => {
            let trace = [&[0x02, 0x82].repeat(8), rest].concat();
            let config = pt::Config {
                ratios: pt::Ratios {
                    mtc_shift: a,
                    tsc_numerator: b.into(),
                    tsc_denominator: c.into(),
                    nominal_bus_ratio: format,
                },
                depth: pt::Depth::Full,
            };
            let cut = pt::next_part(&trace, 1).unwrap_or(trace.len());
            for part in [0..cut, cut..trace.len()] {
                pt::decode(&trace, part, &config, &mut blocks, &mut listener);
            }
            for (_, packet) in pt::Packets::new(&trace, 0) {
                _ = packet.to_string();
            }
        }
        1 => {
            let trace = [&etm::ALIGNMENT_SYNC, rest].concat();
            let config = etm::Config {
                is_ete: format & 4 != 0,
                trcconfigr: u32::from(format) << 8,
                trcidr0: u32::from(a) << 24,
                trcidr1: u32::from(a) << 4,
                trcidr2: u32::from(b) * 0x0101_0101,
                trcidr8: (c & 31).into(),
            };
            let cut = etm::next_part(&trace, 1, &config).unwrap_or(trace.len());
            for part in [0..cut, cut..trace.len()] {
                etm::decode(&trace, part, &config, &mut blocks, &mut listener);
            }
            for (_, packet) in etm::Packets::new(&trace, 0, config) {
                _ = packet.to_string();
            }
        }
        2 => {
            let mut splitter = etm::Splitter::default();
            for frames in rest.chunks(16 + 16 * usize::from(a)) {
                splitter.split(frames);
            }
        }
        _ => {
            _ = spe::next_part(rest, 0, a.into());
            _ = spe::records(rest).count();
            for (_, packet) in spe::Packets::new(rest) {
                _ = packet.to_string();
            }
        }
    }
});
