//! kcore, live or saved. It holds the bytes that ran, but only for the boot that it came from.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use base::LinkAddress;
use base::text::printable;
use objfile::kcore::{HEADER_LEN, Kcore};

use super::PAGE;
use super::machine::{Kernel, ListSlot};
use crate::gate::{Log, Offer, Proof};
use crate::{Code, Fault, Host, Need, Refusal, Source};

/// More than the code of any kernel.
const MAX_READ: u64 = 256 << 20;

pub(super) struct ValidKcore {
    pub headers: Kcore,
    file: File,
    path: PathBuf,
}

impl ValidKcore {
    pub fn open(host: &dyn Host, path: &Path) -> Result<ValidKcore, Refusal> {
        let file = host.open(path)?;
        let mut start = Vec::new();
        (&file).take(HEADER_LEN as u64).read_to_end(&mut start)?;
        Ok(ValidKcore {
            headers: Kcore::parse(start)?,
            file,
            path: path.to_owned(),
        })
    }

    pub fn kernel_offset(&self) -> Option<u64> {
        self.headers.kernel_offset()
    }

    pub fn read(&self, addresses: &Range<u64>) -> io::Result<Vec<u8>> {
        let len = addresses
            .end
            .checked_sub(addresses.start)
            .filter(|&len| len <= MAX_READ);
        let (offset, len) = self.headers.offset_of(addresses).zip(len).ok_or_else(|| {
            io::Error::other(format!(
                "it does not hold {:#x} to {:#x}",
                addresses.start, addresses.end
            ))
        })?;
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

impl Kernel {
    /// The first kcore that lies beside a list of this very boot, and the verdicts on all that were tried.
    pub fn valid_kcore(&self) -> &(Option<ValidKcore>, Log) {
        self.kcore.get_or_init(|| {
            let log = Log::default();
            let gate = self.gate(&log, Need::Code);
            let beside = self
                .lists()
                .iter()
                .map(|slot| (slot, slot.path.with_file_name("kcore")));
            let mut present = beside
                .filter(|(slot, path)| slot.is_live() || self.context.host.metadata(path).is_ok());
            let kcore = present.find_map(|(slot, path)| {
                gate.admit(Source::Kcore, &path, self.offer_kcore(slot, &path))
            });
            (kcore, log)
        })
    }

    fn offer_kcore(&self, slot: &ListSlot, path: &Path) -> Result<Offer<ValidKcore>, Refusal> {
        let kcore = ValidKcore::open(&*self.context.host, path)?;
        let judged = self.list(slot).as_ref().map_err(Refusal::clone)?;
        let since = if slot.is_live() {
            "since the recording was made"
        } else {
            "since kcore was saved"
        };
        let moved = |what: &str| {
            let remedy = "record with --kcore, or run `ferf buildid-cache --kcore /proc/kcore` before rebooting";
            Err(Refusal::new(Fault::Unplaced, format!("{what} {since}")).with_remedy(remedy))
        };
        if judged.value.slide != 0 {
            return moved("the kernel has moved");
        }
        let facts = self.facts().clone();
        for map in &facts.modules {
            let name = printable(&map.name);
            let Some(line) = judged
                .value
                .modules
                .iter()
                .find(|line| line.name == map.name)
            else {
                return moved(&format!("module {name} was loaded or unloaded"));
            };
            // On s390x a map starts a little after its module.
            let lead = if map.range.start.is_multiple_of(PAGE) {
                1
            } else {
                line.size
            };
            if map.range.start.wrapping_sub(line.address) >= lead {
                return moved(&format!("module {name} has moved"));
            }
            let recorded = map
                .build_id
                .or_else(|| Some(facts.listed_modules.get(&map.name)?.1));
            let own = recorded.and_then(|_| slot.build_id_of(&*self.context.host, Some(&map.name)));
            if recorded
                .zip(own)
                .is_some_and(|(recorded, own)| !recorded.matches(&own))
            {
                return moved(&format!("module {name} was replaced"));
            }
        }
        let proof = match kcore.headers.build_id() {
            Some(id) if self.build_id().is_some() => Proof::BuildId(Some(id)),
            _ => Proof::Other(
                judged.confidence,
                "the kernel and its modules lie at their recorded addresses".into(),
            ),
        };
        Ok(Offer {
            value: kcore,
            proof,
        })
    }

    /// The code at its runtime address. The verdicts go to `log`.
    pub fn code_in_kcore(&self, log: &Log, addresses: &Range<u64>) -> Option<Code> {
        let (kcore, tried) = self.valid_kcore();
        let read = kcore.as_ref().map(|kcore| (kcore, kcore.read(addresses)));
        for mut candidate in tried.trail(None).candidates {
            if let Some((_, Err(error))) =
                read.as_ref().filter(|_| candidate.confidence().is_some())
            {
                candidate.verdict =
                    crate::Verdict::Refused(Refusal::new(Fault::Lacking, error.to_string()));
            }
            log.push(candidate);
        }
        let (kcore, bytes) = read?;
        Some(Code {
            bytes: bytes.ok()?.into(),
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
