//! Choosing a kcore. It holds the bytes that ran, but only for the boot that it came from.

use std::ops::Range;
use std::path::Path;

use base::LinkAddress;
use base::text::printable;

use super::Kernel;
use super::slot::ListSlot;
use crate::code::Code;
use crate::evidence::Evidence;
use crate::gate::{Log, Offer};
use crate::kernel::facts::{Facts, ModuleMap, PAGE};
use crate::kernel::kcore::KcoreFile;
use crate::kernel::list::List;
use crate::trail::{Candidate, Fault, Need, Refusal, Source, Verdict};

pub(super) struct KcoreSearch {
    found: Option<KcoreFile>,
    tried: Vec<Candidate>,
}

impl Kernel {
    fn kcore_search(&self) -> &KcoreSearch {
        self.kcore.get_or_init(|| {
            let log = Log::default();
            let found = self.find_kcore(&log);
            KcoreSearch {
                found,
                tried: log.candidates(),
            }
        })
    }

    /// The first kcore that lies beside a list of this very boot.
    fn find_kcore(&self, log: &Log) -> Option<KcoreFile> {
        let gate = self.gate(log, Need::Code);
        for slot in self.lists() {
            let path = slot.path.with_file_name("kcore");
            if !slot.is_live() && !self.host().exists(&path) {
                continue;
            }
            if let Some(kcore) = gate.admit(Source::Kcore, &path, self.offer_kcore(slot, &path)) {
                return Some(kcore);
            }
        }
        None
    }

    fn offer_kcore(&self, slot: &ListSlot, path: &Path) -> Result<Offer<KcoreFile>, Refusal> {
        let kcore = KcoreFile::open(self.host(), path)?;
        let list = self.list(slot)?;
        if list.value.slide != 0 {
            return Err(moved(slot, "the kernel has moved"));
        }
        let facts = self.facts().clone();
        for map in &facts.modules {
            if let Some(change) = self.change_of_module(&facts, map, slot, &list.value) {
                return Err(moved(
                    slot,
                    &format!("module {} {change}", printable(&map.name)),
                ));
            }
        }

        let evidence = match kcore.headers.build_id() {
            Some(id) if self.build_id().is_some() => self.check_build_id(Some(id))?,
            _ => Evidence::SamePlacement(list.evidence.confidence()),
        };
        Ok(Offer {
            value: kcore,
            evidence,
        })
    }

    /// What has happened to a module between the recording and the list, in words.
    fn change_of_module(
        &self,
        facts: &Facts,
        map: &ModuleMap,
        slot: &ListSlot,
        list: &List,
    ) -> Option<&'static str> {
        let Some(line) = list.modules.iter().find(|line| line.name == map.name) else {
            return Some("was loaded or unloaded");
        };
        // On s390x a map starts a little after its module.
        let max_lead = if map.range.start.is_multiple_of(PAGE) {
            1
        } else {
            line.size
        };
        if map.range.start.wrapping_sub(line.address) >= max_lead {
            return Some("has moved");
        }
        if let Some(recorded) = facts.build_id_of(map)
            && let Some(listed) = slot.module_build_id(self.host(), &map.name)
            && !recorded.matches(&listed)
        {
            return Some("was replaced");
        }
        None
    }

    /// Recorded address minus link address, as kcore states it.
    pub fn slide_in_kcore(&self) -> Option<u64> {
        self.kcore_search().found.as_ref()?.headers.kernel_offset()
    }

    /// The code at its runtime address. The verdicts go to `log`.
    pub fn code_in_kcore(&self, log: &Log, addresses: &Range<u64>) -> Option<Code> {
        let search = self.kcore_search();
        let bytes = search.found.as_ref().map(|kcore| kcore.read(addresses));
        for mut candidate in search.tried.iter().cloned() {
            if let Some(Err(error)) = &bytes
                && candidate.evidence().is_some()
            {
                candidate.verdict = Verdict::Refused(Refusal::lacking(error.to_string()));
            }
            log.push(candidate);
        }

        let kcore = search.found.as_ref()?;
        Some(Code {
            bytes: bytes?.ok()?.into(),
            address: LinkAddress(addresses.start),
            arch: kcore.headers.arch(),
            endian: kcore.headers.endian(),
            thumb: false,
            source: Source::Kcore,
            path: kcore.path.clone(),
            may_be_patched: false,
            references: Vec::new(),
        })
    }
}

fn moved(slot: &ListSlot, change: &str) -> Refusal {
    let since = if slot.is_live() {
        "the recording was made"
    } else {
        "kcore was saved"
    };
    Refusal::new(Fault::Unplaced, format!("{change} since {since}")).with_remedy(
        "record with --kcore, or run `ferf buildid-cache --kcore /proc/kcore` before rebooting",
    )
}
