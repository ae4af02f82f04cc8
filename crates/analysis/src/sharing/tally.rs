//! Loads and stores, counted by what served them.

use std::ops::{AddAssign, Index};

use perfdata::memory::{Blocks, DataSource, Levels, Locks, Operations, Snoops};

/// What is counted. One access counts for several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Records,
    Locked,
    BlockedByData,
    BlockedByAddress,
    /// Neither a load nor a store.
    Unparsed,
    /// The code or the data lies in no map.
    Unmapped,

    Loads,
    LoadsWithoutAddress,
    UncachedLoads,
    IoLoads,
    LoadMisses,
    FillBuffer,
    L1,
    L2,
    /// Without the loads that count as [`Count::LocalHitm`].
    LastLevel,
    LocalHitm,
    RemoteHitm,
    LocalPeer,
    RemotePeer,
    RemoteHit,
    LocalDram,
    /// As perf has it, so with [`Count::RemoteCacheAsDram`].
    RemoteDram,
    /// Loads that Intel marks as remote and that a cache served. perf counts them for memory too.
    RemoteCacheAsDram,
    Exclusive,
    Shared,

    Stores,
    StoresWithoutAddress,
    UncachedStores,
    StoreL1Hit,
    StoreL1Miss,
    StoreUnknown,
}

const COUNTS: usize = Count::StoreUnknown as usize + 1;

/// Which loads show that a line is contended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    AllHitms,
    LocalHitms,
    RemoteHitms,
    Peers,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally([u64; COUNTS]);

impl Index<Count> for Tally {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl AddAssign<&Tally> for Tally {
    fn add_assign(&mut self, other: &Tally) {
        for (sum, more) in self.0.iter_mut().zip(other.0) {
            *sum += more;
        }
    }
}

impl Tally {
    /// Of `times` accesses that are alike.
    pub(super) fn of(source: DataSource, has_address: bool, times: u64) -> Tally {
        let mut tally = Tally::default();
        tally.set(Count::Records, true);
        tally.set(Count::Locked, source.locks().contains(Locks::LOCKED));
        tally.set(Count::BlockedByData, source.blocks().contains(Blocks::DATA));
        tally.set(
            Count::BlockedByAddress,
            source.blocks().contains(Blocks::ADDRESS),
        );

        if source.operations().contains(Operations::LOAD) {
            tally.set(Count::Loads, true);
            tally.set(Count::LoadsWithoutAddress, !has_address);
            if has_address {
                tally.set_load(source);
            }
        } else if source.operations().contains(Operations::STORE) {
            tally.set(Count::Stores, true);
            tally.set(Count::StoresWithoutAddress, !has_address);
            if has_address {
                tally.set_store(source.all_levels());
            }
        } else {
            tally.set(Count::Unparsed, true);
        }
        Tally(tally.0.map(|count| count * times))
    }

    pub(super) fn set(&mut self, count: Count, applies: bool) {
        self.0[count as usize] = applies.into();
    }

    fn set_load(&mut self, source: DataSource) {
        let levels = source.all_levels();
        let snoops = source.snoops();
        let was_clean = snoops.contains(Snoops::HIT);
        let was_modified = snoops.contains(Snoops::HIT_MODIFIED);
        let is_from_peer = snoops.contains(Snoops::PEER);
        // With a number of hops, "remote" may mean another core of the same node.
        let is_remote = source.is_remote() && source.hops() == 0;

        self.set(Count::LoadMisses, levels.contains(Levels::MISS));
        if is_remote || levels.intersects(Levels::REMOTE_CACHE) {
            self.set(Count::RemoteHitm, was_modified && !was_clean);
            self.set(
                Count::RemotePeer,
                is_from_peer && !was_modified && !was_clean,
            );
            self.set(Count::RemoteHit, was_clean || self[Count::RemotePeer] > 0);
        }
        if !levels.contains(Levels::HIT) {
            return;
        }

        let is_in_shared_cache = levels.intersects(Levels::L2 | Levels::L3);
        self.set(Count::UncachedLoads, levels.contains(Levels::UNCACHED));
        self.set(Count::IoLoads, levels.contains(Levels::IO));
        self.set(Count::FillBuffer, levels.contains(Levels::FILL_BUFFER));
        self.set(Count::L1, levels.contains(Levels::L1));
        self.set(Count::L2, levels.contains(Levels::L2) && !was_modified);
        self.set(
            Count::LastLevel,
            levels.contains(Levels::L3) && !was_modified,
        );
        self.set(Count::LocalHitm, is_in_shared_cache && was_modified);
        self.set(Count::LocalPeer, is_in_shared_cache && is_from_peer);

        let is_remote_memory = levels.intersects(Levels::REMOTE_RAM) || is_remote && !is_from_peer;
        let is_memory = is_remote_memory || levels.contains(Levels::LOCAL_RAM);
        self.set(Count::LocalDram, levels.contains(Levels::LOCAL_RAM));
        self.set(Count::RemoteDram, is_remote_memory);
        self.set(
            Count::RemoteCacheAsDram,
            is_remote_memory && is_remote && (was_clean || was_modified),
        );
        self.set(Count::Shared, is_memory && was_clean);
        self.set(Count::Exclusive, is_memory && !was_clean);
    }

    fn set_store(&mut self, levels: Levels) {
        self.set(
            Count::UncachedStores,
            levels.contains(Levels::HIT | Levels::UNCACHED),
        );
        self.set(Count::StoreL1Hit, levels.contains(Levels::HIT | Levels::L1));
        // IBS and SPE also say how much further a store had to go.
        let further =
            Levels::L2 | Levels::L3 | Levels::LOCAL_RAM | Levels::REMOTE_RAM | Levels::REMOTE_CACHE;
        self.set(
            Count::StoreL1Miss,
            levels.contains(Levels::MISS | Levels::L1) || levels.intersects(further),
        );
        self.set(Count::StoreUnknown, levels.contains(Levels::UNKNOWN));
    }

    pub fn sum(&self, counts: &[Count]) -> u64 {
        counts.iter().map(|&count| self[count]).sum()
    }

    pub fn contended(&self, evidence: Evidence) -> u64 {
        self.sum(match evidence {
            Evidence::AllHitms => &[Count::LocalHitm, Count::RemoteHitm],
            Evidence::LocalHitms => &[Count::LocalHitm],
            Evidence::RemoteHitms => &[Count::RemoteHitm],
            Evidence::Peers => &[Count::LocalPeer, Count::RemotePeer],
        })
    }

    /// Whether any load got its line from another core.
    pub(super) fn shows_sharing(&self) -> bool {
        self.contended(Evidence::AllHitms) + self.contended(Evidence::Peers) > 0
    }

    pub fn last_level_misses(&self) -> u64 {
        self.sum(&[
            Count::LocalDram,
            Count::RemoteDram,
            Count::RemoteHit,
            Count::RemoteHitm,
        ])
    }

    /// What perf's tables call the total of loads: the sum of their columns.
    pub fn loads_by_level(&self) -> u64 {
        let hits = [
            Count::FillBuffer,
            Count::L1,
            Count::L2,
            Count::LastLevel,
            Count::LocalHitm,
        ];
        self.last_level_misses() + self.sum(&hits)
    }

    /// The same with the stores.
    pub fn accesses_by_level(&self) -> u64 {
        self.loads_by_level()
            + self.sum(&[Count::StoreL1Hit, Count::StoreL1Miss, Count::StoreUnknown])
    }
}
