//! Unbroken stretches of one source's trace, and their cutting into pieces that can be decoded side
//! by side.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use hwtrace::{etm, pt};
use perfdata::Stored;

use super::format::{Format, TraceUnit};

/// Small enough for its decoded steps, up to 200 times as large, to stay in the processor's cache.
const PIECE_SIZE: usize = 4 << 10;
/// A piece without a point of synchronization is cut here, and its decoder goes on at the next.
const LARGEST_PIECE: usize = 64 << 20;
/// What a decoder reads past the end of its piece is far less.
const OVERLAP: usize = 1024;

/// What is known of a stretch without decoding it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// -1 where it is not known.
    pub cpu: i32,
    /// The thread that was traced, or -1 where whole CPUs were.
    pub tid: i32,
    /// When the kernel handed it over, or 0.
    pub time: u64,
    pub reference: u64,
    pub is_per_cpu: bool,
    pub unit: Option<TraceUnit>,
}

pub(super) struct Stretch {
    origin: Origin,
    pub parts: VecDeque<Stored>,
    /// Read from the parts, and not yet in a piece. It starts with the last byte that is.
    window: Vec<u8>,
    /// Of the window, in the stretch.
    offset: u64,
}

pub(super) struct Piece {
    pub origin: Origin,
    pub bytes: Arc<[u8]>,
    /// The part of `bytes` to decode. It starts at 0 only at the start of its stretch.
    pub part: std::ops::Range<usize>,
    /// Of `bytes`, in the stretch.
    pub offset: u64,
}

impl Stretch {
    pub fn new(origin: Origin, parts: VecDeque<Stored>) -> Stretch {
        Stretch {
            origin,
            parts,
            window: Vec::new(),
            offset: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.parts.iter().map(Stored::size).sum()
    }

    pub fn has_ended(&self) -> bool {
        self.parts.is_empty() && self.window.is_empty()
    }

    pub fn next_piece(&mut self, format: &Format) -> io::Result<Piece> {
        let start = usize::from(!self.window.is_empty());
        let mut wanted = PIECE_SIZE + PIECE_SIZE / 2;
        let cut = loop {
            self.fill(wanted)?;
            let cut = self.find_cut(format);
            if self.parts.is_empty() {
                break cut;
            }
            if cut.is_some_and(|cut| cut + OVERLAP <= self.window.len()) {
                break cut;
            }
            if wanted >= LARGEST_PIECE {
                break Some(self.window.len());
            }
            wanted *= 2;
        };

        let end = cut.unwrap_or(self.window.len());
        let bytes = self.window[..self.window.len().min(end + OVERLAP)].into();
        let piece = Piece {
            origin: self.origin,
            bytes,
            part: start..end,
            offset: self.offset,
        };
        let used = if cut.is_some() { end - 1 } else { end };
        self.window.drain(..used);
        self.offset += used as u64;
        Ok(piece)
    }

    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.window.len() < wanted
            && let Some(part) = self.parts.pop_front()
        {
            let missing = (wanted - self.window.len()) as u64;
            part.part(0..missing).append_to(&mut self.window)?;
            if part.size() > missing {
                self.parts.push_front(part.part(missing..u64::MAX));
            }
        }
        Ok(())
    }

    fn find_cut(&self, format: &Format) -> Option<usize> {
        match format {
            Format::IntelPt(_) => pt::next_part(&self.window, PIECE_SIZE),
            Format::CoreSight(_) => {
                etm::next_part(&self.window, PIECE_SIZE, &self.origin.unit?.config?)
            }
            Format::Spe => {
                hwtrace::spe::next_part(&self.window, usize::from(self.offset > 0), PIECE_SIZE)
            }
            Format::Unsupported(_) => None,
        }
    }
}
