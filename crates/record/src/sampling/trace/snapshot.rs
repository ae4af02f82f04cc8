//! What is new in a ring that is overwritten.
//!
//! CoreSight's head counts all bytes, but that of Intel PT and SPE is only a place in the ring. So
//! whether the hardware has gone all the way round is told from the bytes.

use sys::TraceRing;

/// How many bytes are compared.
const WITNESS: usize = 32 << 10;

/// What the last snapshot saw of one ring.
#[derive(Default)]
pub struct Seen {
    /// Where it ended, in all that was ever written.
    end: u64,
    /// The bytes before that. Until the first snapshot, they are the zeros of a new ring.
    witness: Vec<u8>,
}

impl Seen {
    /// Where the trace now ends, and how much of it in the ring is new.
    pub fn advance(&mut self, ring: &TraceRing, head_counts_all: bool) -> (u64, usize) {
        let capacity = ring.capacity() as u64;
        let head = ring.head();
        let mut new = head.wrapping_sub(self.end);
        if !head_counts_all {
            new %= capacity;
            let len = WITNESS.min(ring.capacity() / 4);
            self.witness.resize(len, 0);
            let mut now = Vec::new();
            ring.copy(self.end, len, &mut now);
            // The end of the new bytes may reach into the witness without passing it.
            let reached = (new as usize + len).saturating_sub(ring.capacity());
            if now[reached..] != self.witness[reached..] {
                new += capacity;
            }
            self.witness.clear();
            ring.copy(head, len, &mut self.witness);
        }
        self.end = self.end.wrapping_add(new);
        (self.end, new.min(capacity) as usize)
    }
}
