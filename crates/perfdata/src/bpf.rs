//! The BPF programs that perf keeps in a recording, with the instructions that the kernel compiled
//! them to.

use base::Endian;

use crate::Cursor;
use crate::features::{BPF_PROG_INFO, Features};

/// Where the kernel's `bpf_prog_info` has the length and the address of an array. In the file, an
/// address is an offset into the data that follows the structure.
struct ArrayField {
    count_at: usize,
    address_at: usize,
    item_size: u64,
}

const CODE: ArrayField = ArrayField {
    count_at: 16,
    address_at: 24,
    item_size: 1,
};
const FUNCTION_STARTS: ArrayField = ArrayField {
    count_at: 104,
    address_at: 112,
    item_size: 8,
};
const FUNCTION_LENGTHS: ArrayField = ArrayField {
    count_at: 108,
    address_at: 120,
    item_size: 4,
};
const FUNCTION_TAGS: ArrayField = ArrayField {
    count_at: 180,
    address_at: 184,
    item_size: 8,
};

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
        let Some(mut cursor) = self.cursor(BPF_PROG_INFO) else {
            return Vec::new();
        };
        let programs = cursor.list(Program::read).unwrap_or_default();
        programs
            .iter()
            .filter_map(Program::functions)
            .flatten()
            .collect()
    }
}

struct Program<'a> {
    info: &'a [u8],
    data: &'a [u8],
    endian: Endian,
}

impl<'a> Program<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Option<Program<'a>> {
        let info_len = cursor.u32()?;
        let data_len = cursor.u32()?;
        let _arrays_present = cursor.u64()?;
        Some(Program {
            info: cursor.bytes(info_len.into())?,
            data: cursor.bytes(data_len.into())?,
            endian: cursor.endian,
        })
    }

    fn array(&self, field: ArrayField) -> Option<Cursor<'a>> {
        let count = self.endian.u32_at(self.info, field.count_at)?;
        let offset = self.endian.u64_at(self.info, field.address_at)?;
        let mut data = Cursor::new(self.data, self.endian);
        data.bytes(offset)?;
        let items = data.bytes(u64::from(count) * field.item_size)?;
        Some(Cursor::new(items, self.endian))
    }

    fn functions(&self) -> Option<impl Iterator<Item = BpfFunction<'a>> + use<'a>> {
        let mut code = self.array(CODE)?;
        let mut starts = self.array(FUNCTION_STARTS)?;
        let mut lengths = self.array(FUNCTION_LENGTHS)?;
        let mut tags = self.array(FUNCTION_TAGS)?;
        Some(std::iter::from_fn(move || {
            Some(BpfFunction {
                start: starts.u64()?,
                tag: tags.bytes(8)?,
                code: code.bytes(lengths.u32()?.into())?,
            })
        }))
    }
}

#[cfg(test)]
mod tests {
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
            for (field, count, place) in arrays {
                info[field.count_at..][..4].copy_from_slice(&endian.u32_bytes(count));
                info[field.address_at..][..8].copy_from_slice(&endian.u64_bytes(place));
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
