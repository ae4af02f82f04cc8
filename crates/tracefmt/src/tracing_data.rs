//! The copy of tracefs's format files that perf.data carries, as a feature section or in a pipe.

use base::Endian;
use base::bytes::{Cursor, Sink};
use bstr::{BString, ByteSlice};

use crate::error::{Error, TracingDataFault as Fault};
use crate::field::Field;
use crate::integer::Layout;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";
/// The last version without `saved_cmdlines` was 0.5.
const VERSION: &[u8] = b"0.6";
/// The events of this subsystem have a list of their own.
const FTRACE: &[u8] = b"ftrace";
/// A subsystem is a directory of tracefs. Each of its events gets a copy of the name.
const MAX_NAME_LEN: usize = 255;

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

    /// A 32-bit program can record a 64-bit kernel, whose word is the size of the page header's
    /// `commit`.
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
        let mut cursor = Cursor::new(bytes, Endian::Little);
        TracingData::read(&mut cursor).map_err(|cause| Error::TracingData {
            offset: bytes.len() - cursor.rest.len(),
            cause,
        })
    }

    fn read(cursor: &mut Cursor) -> Result<TracingData, Fault> {
        expect(cursor, MAGIC, Fault::NoSignature)?;
        let _version = read_name(cursor)?;
        if cursor.u8().ok_or(Fault::CutOff)? != 0 {
            cursor.endian = Endian::Big;
        }
        let layout = Layout {
            endian: cursor.endian,
            long_size: cursor.u8().ok_or(Fault::CutOff)?.into(),
        };
        if !matches!(layout.long_size, 4 | 8) {
            return Err(Fault::WordSize);
        }
        let page_size = cursor.u32().ok_or(Fault::CutOff)?;

        expect(cursor, b"header_page\0", Fault::MissingFile("header_page"))?;
        let header_page = cursor.counted().ok_or(Fault::CutOff)?.to_vec();
        expect(
            cursor,
            b"header_event\0",
            Fault::MissingFile("header_event"),
        )?;
        let header_event = cursor.counted().ok_or(Fault::CutOff)?.to_vec();

        let mut systems = vec![(FTRACE.into(), read_formats(cursor)?)];
        systems.retain(|(_, formats)| !formats.is_empty());
        for _ in 0..cursor.u32().ok_or(Fault::CutOff)? {
            systems.push((read_name(cursor)?.into(), read_formats(cursor)?));
        }

        let _kallsyms = read_table(cursor)?;
        let printk_formats = read_table(cursor)?.to_vec();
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
        let mut bytes = [MAGIC, VERSION, b"\0"].concat();
        let mut sink = Sink::new(&mut bytes, self.layout.endian);
        sink.u8((self.layout.endian == Endian::Big).into())
            .u8(self.layout.long_size as u8)
            .u32(self.page_size);
        sink.bytes(b"header_page\0").counted(&self.header_page);
        sink.bytes(b"header_event\0").counted(&self.header_event);

        let (ftrace, others): (Vec<_>, Vec<_>) =
            self.systems.iter().partition(|(name, _)| name == FTRACE);
        write_formats(
            &mut sink,
            ftrace.first().map_or(&[], |(_, formats)| formats),
        );
        sink.u32(others.len() as u32);
        for (name, formats) in others {
            sink.bytes(name).u8(0);
            write_formats(&mut sink, formats);
        }

        // kallsyms and, below, saved_cmdlines stay empty: names and comms have their own places in
        // perf.data.
        sink.u32(0);
        sink.u32(self.printk_formats.len() as u32)
            .bytes(&self.printk_formats);
        sink.counted(b"");
        bytes
    }
}

fn expect(cursor: &mut Cursor, text: &[u8], cause: Fault) -> Result<(), Fault> {
    cursor.rest = cursor.rest.strip_prefix(text).ok_or(cause)?;
    Ok(())
}

fn read_name<'a>(cursor: &mut Cursor<'a>) -> Result<&'a [u8], Fault> {
    let name = cursor.terminated().ok_or(Fault::CutOff)?;
    if name.len() > MAX_NAME_LEN {
        return Err(Fault::LongName);
    }
    Ok(name)
}

/// kallsyms or `printk_formats`, whose length has only 32 bits.
fn read_table<'a>(cursor: &mut Cursor<'a>) -> Result<&'a [u8], Fault> {
    let len = cursor.u32().ok_or(Fault::CutOff)?;
    cursor.bytes(len.into()).ok_or(Fault::CutOff)
}

fn read_formats(cursor: &mut Cursor) -> Result<Vec<Vec<u8>>, Fault> {
    let formats = cursor.list(|cursor| Some(cursor.counted()?.to_vec()));
    formats.ok_or(Fault::CutOff)
}

fn write_formats(sink: &mut Sink, formats: &[Vec<u8>]) {
    sink.u32(formats.len() as u32);
    for format in formats {
        sink.counted(format);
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
