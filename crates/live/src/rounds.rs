//! The engine's end of a queue of live rounds.

use std::sync::mpsc::Receiver;

use base::Endian;
use perfdata::{Chunk, ChunkSource};

/// The recording ends when the sender is dropped.
pub(crate) struct Rounds(pub Receiver<Vec<u8>>);

impl ChunkSource for Rounds {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, perfdata::Error> {
        let round = self.0.recv().ok();
        Ok(round.map(|records| Chunk::new(records, Endian::NATIVE, 0)))
    }
}
