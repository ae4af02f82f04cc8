//! The registers of a trace unit, which say how its packets are to be read.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// ETE, and not ETMv4.
    pub is_ete: bool,
    pub trcconfigr: u32,
    pub trcidr0: u32,
    pub trcidr1: u32,
    pub trcidr2: u32,
    pub trcidr8: u32,
}

impl Config {
    pub(super) fn has_return_stack(&self) -> bool {
        self.trcconfigr >> 12 & 1 == 1
    }

    /// How many elements may wait to be committed. Real units stay under 256.
    #[inline]
    pub(super) fn speculation_depth(&self) -> u32 {
        self.trcidr8.min(4096)
    }

    pub(super) fn cycle_counts_commit(&self) -> bool {
        self.trcidr0 >> 29 & 1 == 0
    }

    /// Whether the start of a transaction has to be committed, as a branch has.
    pub(super) fn commits_transaction_starts(&self) -> bool {
        self.trcidr0 >> 30 & 1 == 0
    }

    pub(super) fn traces_waits(&self) -> bool {
        let minor_version = self.trcidr1 >> 4 & 15;
        (self.is_ete || minor_version >= 3) && self.trcidr2 >> 31 == 1
    }

    /// In bytes.
    pub(super) fn context_id_size(&self) -> usize {
        (self.trcidr2 >> 5 & 31).min(4) as usize
    }

    /// In bytes.
    pub(super) fn vm_id_size(&self) -> usize {
        (self.trcidr2 >> 10 & 31).min(4) as usize
    }
}
