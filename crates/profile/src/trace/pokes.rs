//! What the kernel changed in its code while it was traced, from TEXT_POKE records.

use std::ops::Range;

pub(super) struct Poke {
    pub time: u64,
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Pokes {
    /// By address and then by time, once sorted. Turning on the function tracer makes tens of
    /// thousands.
    by_address: Vec<Poke>,
    times: Vec<u64>,
    longest: usize,
}

impl Pokes {
    pub fn add(&mut self, poke: Poke) {
        self.longest = self.longest.max(poke.old.len()).max(poke.new.len());
        self.times.push(poke.time);
        self.by_address.push(poke);
    }

    /// After the last one.
    pub fn sort(&mut self) {
        self.by_address
            .sort_by_key(|poke| (poke.address, poke.time));
        self.times.sort_unstable();
    }

    pub fn count_until(&self, time: u64) -> usize {
        self.times.partition_point(|it| *it <= time)
    }

    /// Writes what is known of the code at `address` into `buffer`, and gives those parts. A byte
    /// is what the last change until `time` wrote, or else what the first one after it found.
    pub fn apply(&self, address: u64, time: u64, buffer: &mut [u8]) -> Vec<Range<usize>> {
        let earliest = address.saturating_sub(self.longest as u64);
        let end = address.saturating_add(buffer.len() as u64);
        let all = &self.by_address;
        let first = all.partition_point(|poke| poke.address < earliest);
        let last = all.partition_point(|poke| poke.address < end);
        let mut near: Vec<&Poke> = all[first..last].iter().collect();
        near.sort_by_key(|poke| poke.time);

        let (passed, coming) = near.split_at(near.partition_point(|poke| poke.time <= time));
        let found = coming.iter().rev().map(|poke| (poke.address, &poke.old));
        let written = passed.iter().map(|poke| (poke.address, &poke.new));
        let mut known = Vec::new();
        for (start, bytes) in found.chain(written) {
            let skipped = address.saturating_sub(start).min(bytes.len() as u64) as usize;
            let offset = start.saturating_sub(address) as usize;
            let length = (bytes.len() - skipped).min(buffer.len() - offset);
            buffer[offset..offset + length].copy_from_slice(&bytes[skipped..skipped + length]);
            known.push(offset..offset + length);
        }
        known
    }
}
