//! The copy of tracefs's format files that perf.data carries, as a feature section or in a pipe.

use base::Endian;
use bstr::{BString, ByteSlice};

use crate::{Error, Field};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";
/// The last version without `saved_cmdlines` was 0.5.
const VERSION: &[u8] = b"0.6";
/// The events of this subsystem have a list of their own.
const FTRACE: &[u8] = b"ftrace";
/// A subsystem is a folder of tracefs. Each of its events gets a copy of the name.
const MAX_NAME_LEN: usize = 255;

/// How the recorded kernel lays out integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub endian: Endian,
    pub long_size: usize,
}

impl Layout {
    pub const NATIVE: Layout = Layout {
        endian: Endian::NATIVE,
        long_size: size_of::<usize>(),
    };

    /// The unsigned integer that fills `bytes`; `None` unless they are 1, 2, 4 or 8.
    #[inline]
    pub(crate) fn integer(self, bytes: &[u8]) -> Option<u64> {
        match bytes.len() {
            1 => Some(bytes[0].into()),
            2 => self.endian.u16_at(bytes, 0).map(u64::from),
            4 | 8 => self.endian.word_at(bytes, 0, bytes.len()),
            _ => None,
        }
    }
}

/// Every text is a file of tracefs, unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracingData {
    /// That of the program that recorded; see [`TracingData::kernel_layout`].
    pub layout: Layout,
    pub page_size: u32,
    /// `events/header_page`
    pub header_page: Vec<u8>,
    /// `events/header_event`
    pub header_event: Vec<u8>,
    /// Each subsystem's name with the `format` files of its recorded events.
    pub systems: Vec<(BString, Vec<Vec<u8>>)>,
    /// `printk_formats`: the constant strings that events refer to by address.
    pub printk_formats: Vec<u8>,
}

impl TracingData {
    /// For this machine, with no events yet.
    pub fn new(
        page_size: u32,
        header_page: Vec<u8>,
        header_event: Vec<u8>,
        printk_formats: Vec<u8>,
    ) -> TracingData {
        TracingData {
            layout: Layout::NATIVE,
            page_size,
            header_page,
            header_event,
            systems: vec![],
            printk_formats,
        }
    }

    /// Adds an event's `format` file, unless it is there already.
    pub fn add(&mut self, system: &[u8], format: Vec<u8>) {
        match self.systems.iter_mut().find(|(name, _)| name == system) {
            Some((_, formats)) if formats.contains(&format) => {}
            Some((_, formats)) => formats.push(format),
            None => self.systems.push((system.into(), vec![format])),
        }
    }

    /// A 32-bit program can record a 64-bit kernel, whose word is the size of the page header's `commit`.
    pub fn kernel_layout(&self) -> Layout {
        let commit = self
            .header_page
            .lines()
            .filter_map(Field::parse)
            .find(|field| field.name == "commit");
        let long_size = commit
            .map(|field| field.size)
            .filter(|size| matches!(size, 4 | 8));
        Layout {
            long_size: long_size.unwrap_or(self.layout.long_size),
            ..self.layout
        }
    }

    /// Padding after the end is passed over.
    pub fn parse(bytes: &[u8]) -> Result<TracingData, Error> {
        let mut reader = Reader {
            bytes,
            offset: 0,
            endian: Endian::Little,
        };
        reader.expect(MAGIC, "they do not start with the tracing signature")?;
        reader.name()?;
        reader.endian = if reader.take(1)?[0] == 0 {
            Endian::Little
        } else {
            Endian::Big
        };
        let layout = Layout {
            endian: reader.endian,
            long_size: reader.take(1)?[0].into(),
        };
        if !matches!(layout.long_size, 4 | 8) {
            return Err(reader.error("the word size is neither 4 nor 8"));
        }
        let page_size = reader.integer(4)? as u32;
        reader.expect(b"header_page\0", "`header_page` is missing")?;
        let header_page = reader.file(8)?;
        reader.expect(b"header_event\0", "`header_event` is missing")?;
        let header_event = reader.file(8)?;
        let mut systems = vec![(FTRACE.into(), reader.files()?)];
        systems.retain(|(_, formats)| !formats.is_empty());
        for _ in 0..reader.integer(4)? {
            systems.push((reader.name()?.into(), reader.files()?));
        }
        let _kallsyms = reader.file(4)?;
        let printk_formats = reader.file(4)?;
        Ok(TracingData {
            layout,
            page_size,
            header_page,
            header_event,
            systems,
            printk_formats,
        })
    }

    /// Without padding, which the record in a pipe adds.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer {
            bytes: [MAGIC, VERSION, b"\0"].concat(),
            endian: self.layout.endian,
        };
        writer.bytes.extend([
            u8::from(self.layout.endian == Endian::Big),
            self.layout.long_size as u8,
        ]);
        writer.count(self.page_size as usize);
        writer.bytes.extend(b"header_page\0");
        writer.file(&self.header_page);
        writer.bytes.extend(b"header_event\0");
        writer.file(&self.header_event);
        let (ftrace, others): (Vec<_>, Vec<_>) =
            self.systems.iter().partition(|(name, _)| name == FTRACE);
        writer.files(ftrace.first().map_or(&[], |(_, formats)| formats));
        writer.count(others.len());
        for (name, formats) in others {
            writer.bytes.extend(name.iter().chain(b"\0"));
            writer.files(formats);
        }
        // kallsyms and, below, saved_cmdlines stay empty: names and comms have their own places in perf.data.
        writer.count(0);
        writer.count(self.printk_formats.len());
        writer.bytes.extend(&self.printk_formats);
        writer.file(b"");
        writer.bytes
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    offset: usize,
    endian: Endian,
}

impl<'a> Reader<'a> {
    fn error(&self, cause: &'static str) -> Error {
        Error::TracingData {
            offset: self.offset,
            cause,
        }
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Error> {
        let taken = usize::try_from(len)
            .ok()
            .and_then(|len| self.bytes[self.offset..].get(..len));
        let taken = taken.ok_or_else(|| self.error("they end too early"))?;
        self.offset += taken.len();
        Ok(taken)
    }

    fn expect(&mut self, text: &[u8], cause: &'static str) -> Result<(), Error> {
        let error = self.error(cause);
        if self.take(text.len() as u64) == Ok(text) {
            Ok(())
        } else {
            Err(error)
        }
    }

    fn integer(&mut self, size: usize) -> Result<u64, Error> {
        let bytes = self.take(size as u64)?;
        Ok(self.endian.word_at(bytes, 0, size).unwrap_or_default())
    }

    fn name(&mut self) -> Result<&'a [u8], Error> {
        let name = base::text::until_nul(&self.bytes[self.offset..]);
        if name.len() > MAX_NAME_LEN {
            return Err(self.error("a name is longer than that of any file"));
        }
        self.take(name.len() as u64 + 1)?;
        Ok(name)
    }

    fn file(&mut self, length_size: usize) -> Result<Vec<u8>, Error> {
        let len = self.integer(length_size)?;
        Ok(self.take(len)?.to_vec())
    }

    fn files(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        (0..self.integer(4)?).map(|_| self.file(8)).collect()
    }
}

struct Writer {
    bytes: Vec<u8>,
    endian: Endian,
}

impl Writer {
    fn count(&mut self, count: usize) {
        self.bytes.extend(self.endian.u32_bytes(count as u32));
    }

    fn file(&mut self, text: &[u8]) {
        self.bytes.extend(self.endian.u64_bytes(text.len() as u64));
        self.bytes.extend(text);
    }

    fn files(&mut self, texts: &[Vec<u8>]) {
        self.count(texts.len());
        texts.iter().for_each(|text| self.file(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(layout: Layout) -> TracingData {
        let page = b"\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n".to_vec();
        let mut data = TracingData {
            layout,
            ..TracingData::new(4096, page, b"e".to_vec(), b"p".to_vec())
        };
        for (system, format) in [
            ("ftrace", "f"),
            ("a", "one"),
            ("b", "two"),
            ("a", "three"),
            ("a", "one"),
        ] {
            data.add(system.as_bytes(), format.into());
        }
        data
    }

    #[test]
    fn every_layout_is_read_back_and_every_cut_is_an_error() {
        for (endian, long_size) in [
            (Endian::Little, 8),
            (Endian::Little, 4),
            (Endian::Big, 8),
            (Endian::Big, 4),
        ] {
            let data = example(Layout { endian, long_size });
            assert_eq!(data.systems[1].1.len(), 2);
            assert_eq!(
                data.kernel_layout(),
                Layout {
                    endian,
                    long_size: 8
                }
            );
            let bytes = data.to_bytes();
            assert_eq!(TracingData::parse(&bytes).as_ref(), Ok(&data));
            let version_0_5 = bytes.len() - 8;
            assert_eq!(TracingData::parse(&bytes[..version_0_5]), Ok(data));
            assert!((0..version_0_5).all(|len| TracingData::parse(&bytes[..len]).is_err()));
        }
    }

    #[test]
    fn the_header_is_perfs() {
        let bytes = example(Layout {
            endian: Endian::Big,
            long_size: 4,
        })
        .to_bytes();
        assert!(bytes.starts_with(b"\x17\x08Dtracing0.6\0\x01\x04\0\0\x10\0header_page\0"));
    }

    #[test]
    fn the_name_of_a_subsystem_is_that_of_a_folder() {
        let is_read = |len| {
            let mut data = example(Layout::NATIVE);
            data.add(&vec![b'x'; len], b"format".into());
            TracingData::parse(&data.to_bytes()).is_ok()
        };
        assert_eq!([255, 256].map(is_read), [true, false]);
    }
}
