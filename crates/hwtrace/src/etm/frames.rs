//! The frames in which a CoreSight sink interleaves the trace of several sources.

const FRAME_SIZE: usize = 16;
/// Linux writes a frame of these where it has lost data.
const FRAME_SYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];
/// The others are padding, or reserved.
const SOURCE_IDS: std::ops::Range<u8> = 1..0x70;

/// Some of a stream, which is an unbroken piece of one source's trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamPart {
    /// Streams count from 0, in the order in which they start.
    pub number: usize,
    pub trace_id: u8,
    pub bytes: Vec<u8>,
}

/// Parts formatted trace by source.
#[derive(Default)]
pub struct Splitter {
    streams: Vec<StreamPart>,
    /// The streams before this one have ended.
    first_open: usize,
    current: Option<usize>,
    started: usize,
}

impl Splitter {
    /// Goes on with the next whole frames, and gives what they add to each stream.
    pub fn split(&mut self, formatted: &[u8]) -> Vec<StreamPart> {
        let (frames, _) = formatted.as_chunks::<FRAME_SIZE>();
        for frame in frames {
            if frame.starts_with(&FRAME_SYNC) {
                self.first_open = self.streams.len();
                self.current = None;
            } else {
                self.add_frame(frame);
            }
        }

        let mut parts: Vec<StreamPart> = self.streams.drain(..self.first_open).collect();
        self.current = self.current.map(|index| index - self.first_open);
        self.first_open = 0;
        for open in &mut self.streams {
            parts.push(StreamPart {
                bytes: std::mem::take(&mut open.bytes),
                ..*open
            });
        }
        parts
    }

    /// A byte at an even place is an id if its lowest bit is set. The last byte has one more bit
    /// for each: the lowest bit of data, or that the id takes effect one byte later.
    fn add_frame(&mut self, frame: &[u8; FRAME_SIZE]) {
        let extra_bits = frame[FRAME_SIZE - 1];
        let has_id = frame.iter().step_by(2).any(|byte| byte & 1 != 0);
        if !has_id {
            let mut data = *frame;
            for index in 0..FRAME_SIZE / 2 {
                data[2 * index] |= extra_bits >> index & 1;
            }
            return self.push(&data[..FRAME_SIZE - 1]);
        }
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
                self.streams.push(StreamPart {
                    number: self.started,
                    trace_id,
                    bytes: Vec::new(),
                });
                self.started += 1;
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
        let part = |number, trace_id, bytes: &[u8]| StreamPart {
            number,
            trace_id,
            bytes: bytes.to_vec(),
        };
        let first = [1, 3, 3, 4, 5, 9];
        let mut splitter = Splitter::default();
        assert_eq!(
            splitter.split(&formatted),
            [
                part(0, 0x10, &first),
                part(1, 0x11, &[6, 7]),
                part(2, 0x10, &first),
                part(3, 0x11, &[6, 7])
            ]
        );
        assert_eq!(
            splitter.split(&[2; 16])[0],
            part(2, 0x10, &[2, 2, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2])
        );
    }
}
