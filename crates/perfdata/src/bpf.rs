//! The BPF programs that perf keeps in a recording, with the instructions that the kernel compiled them to.

use crate::Cursor;
use crate::features::{BPF_PROG_INFO, Features};

/// Where the kernel's `bpf_prog_info` has the length and the address of an array. In the file, an address is an offset
/// into the data that follows the structure.
const CODE: (usize, usize) = (16, 24);
const FUNCTION_STARTS: (usize, usize) = (104, 112);
const FUNCTION_LENGTHS: (usize, usize) = (108, 120);
const FUNCTION_TAGS: (usize, usize) = (180, 184);

/// A program, or one of its subprograms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BpfFunction<'a> {
    pub start: u64,
    /// The hash that follows `bpf_prog_` in its name.
    pub tag: &'a [u8],
    pub code: &'a [u8],
}

impl Features {
    /// A program whose instructions or addresses the recorder was not allowed to read is left out.
    pub fn bpf_functions(&self) -> Vec<BpfFunction<'_>> {
        let program = |cursor: &mut _| {
            let (info_len, data_len, _present) =
                (Cursor::u32(cursor)?, cursor.u32()?, cursor.u64()?);
            Some((
                cursor.bytes(info_len.into())?,
                cursor.bytes(data_len.into())?,
            ))
        };
        let programs = self
            .cursor(BPF_PROG_INFO)
            .and_then(|mut cursor| cursor.list(program))
            .unwrap_or_default();
        programs
            .into_iter()
            .filter_map(|(info, data)| self.functions_of(info, data))
            .flatten()
            .collect()
    }

    fn functions_of<'a>(&self, info: &[u8], data: &'a [u8]) -> Option<Vec<BpfFunction<'a>>> {
        let endian = self.endian();
        let array = |(count, place): (usize, usize), item_size: u64| {
            let mut data = Cursor::new(data, endian);
            data.bytes(endian.u64_at(info, place)?)?;
            Some(Cursor::new(
                data.bytes(u64::from(endian.u32_at(info, count)?) * item_size)?,
                endian,
            ))
        };
        let (mut code, mut starts) = (array(CODE, 1)?, array(FUNCTION_STARTS, 8)?);
        let (mut lengths, mut tags) = (array(FUNCTION_LENGTHS, 4)?, array(FUNCTION_TAGS, 8)?);
        let next = || {
            Some(BpfFunction {
                start: starts.u64()?,
                tag: tags.bytes(8)?,
                code: code.bytes(lengths.u32()?.into())?,
            })
        };
        Some(std::iter::from_fn(next).collect())
    }
}

#[cfg(test)]
mod tests {
    use base::Endian;

    use super::*;

    #[test]
    fn subprograms_share_one_array_of_code() {
        for endian in [Endian::Little, Endian::Big] {
            let mut info = vec![0; 232];
            let arrays = [
                (CODE, 5, 0),
                (FUNCTION_STARTS, 2, 5),
                (FUNCTION_LENGTHS, 2, 21),
                (FUNCTION_TAGS, 2, 29),
            ];
            for ((count_at, place_at), count, place) in arrays {
                info[count_at..][..4].copy_from_slice(&endian.u32_bytes(count));
                info[place_at..][..8].copy_from_slice(&endian.u64_bytes(place));
            }
            let mut features = Features::new(endian);
            features.build(BPF_PROG_INFO, |sink| {
                sink.u32(1).u32(232).u32(45).u64(0).bytes(&info);
                sink.bytes(b"abcde")
                    .u64(0x1000)
                    .u64(0x2000)
                    .u32(2)
                    .u32(3)
                    .bytes(b"1111111122222222");
            });
            let first = BpfFunction {
                start: 0x1000,
                tag: b"11111111",
                code: b"ab",
            };
            assert_eq!(
                features.bpf_functions(),
                [
                    first,
                    BpfFunction {
                        start: 0x2000,
                        tag: b"22222222",
                        code: b"cde"
                    }
                ]
            );

            let whole = features.remove(BPF_PROG_INFO).unwrap();
            for len in 0..whole.len() {
                features.set(BPF_PROG_INFO, whole[..len].into());
                assert_eq!(features.bpf_functions(), []);
            }
        }
    }
}
