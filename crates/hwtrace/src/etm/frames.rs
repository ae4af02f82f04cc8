//! The frames in which a CoreSight sink interleaves the trace of several sources.

const FRAME_SIZE: usize = 16;
/// Linux writes a frame of these where it has lost data.
const FRAME_SYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
/// The others are padding, or reserved.
const SOURCE_IDS: std::ops::Range<u8> = 1..0x70;

/// An unbroken piece of one source's trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub trace_id: u8,
    pub bytes: Vec<u8>,
}

/// Parts formatted trace by source. Streams of one source are in order.
pub fn split_frames(formatted: &[u8]) -> Vec<Stream> {
    let mut splitter = Splitter::default();
    let (frames, _) = formatted.as_chunks::<FRAME_SIZE>();
    for frame in frames {
        if frame.starts_with(&FRAME_SYNC) {
            splitter.first_open = splitter.streams.len();
            splitter.current = None;
        } else {
            splitter.add_frame(frame);
        }
    }
    splitter.streams
}

#[derive(Default)]
struct Splitter {
    streams: Vec<Stream>,
    /// The streams before this one have ended.
    first_open: usize,
    current: Option<usize>,
}

impl Splitter {
    /// A byte at an even place is an id if its lowest bit is set. The last byte has one more bit
    /// for each: the lowest bit of data, or that the id takes effect one byte later.
    fn add_frame(&mut self, frame: &[u8; FRAME_SIZE]) {
        let extra_bits = frame[FRAME_SIZE - 1];
        for (index, pair) in frame[..FRAME_SIZE - 1].chunks(2).enumerate() {
            let extra = extra_bits >> index & 1;
            let next = &pair[1..];
            if pair[0] & 1 == 0 {
                self.push(&[pair[0] | extra]);
                self.push(next);
            } else if extra == 1 {
                self.push(next);
                self.select(pair[0] >> 1);
            } else {
                self.select(pair[0] >> 1);
                self.push(next);
            }
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        if let Some(current) = self.current {
            self.streams[current].bytes.extend_from_slice(bytes);
        }
    }

    fn select(&mut self, trace_id: u8) {
        if !SOURCE_IDS.contains(&trace_id) {
            self.current = None;
            return;
        }
        let open = &self.streams[self.first_open..];
        self.current = match open.iter().position(|stream| stream.trace_id == trace_id) {
            Some(index) => Some(self.first_open + index),
            None => {
                self.streams.push(Stream {
                    trace_id,
                    bytes: Vec::new(),
                });
                Some(self.streams.len() - 1)
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_take_effect_at_once_or_after_a_byte_and_lost_data_ends_the_streams() {
        let frame = [
            0x21,
            1,
            2,
            3,
            0x23,
            4,
            6,
            7,
            0x01,
            9,
            0,
            0,
            0x21,
            5,
            8,
            0b1000_0110,
        ];
        let formatted = [&frame[..], &FRAME_SYNC.repeat(4), &frame].concat();
        let first = Stream {
            trace_id: 0x10,
            bytes: vec![1, 3, 3, 4, 5, 9],
        };
        let second = Stream {
            trace_id: 0x11,
            bytes: vec![6, 7],
        };
        assert_eq!(
            split_frames(&formatted),
            [first.clone(), second.clone(), first, second]
        );
    }
}
