//! The events that this machine has.

use base::Diagnostic;
use perfdata::event_name::{HARDWARE, SOFTWARE};

use super::trace::TraceFormat;
use super::{Catalog, VendorEvent, generic};
use crate::open::is_supported;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Hardware,
    Software,
    Tool,
    Cache,
    Pmu,
    Tracepoint,
}

impl Family {
    pub const ALL: [Family; 6] = [
        Family::Hardware,
        Family::Software,
        Family::Tool,
        Family::Cache,
        Family::Pmu,
        Family::Tracepoint,
    ];
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    /// Each of them works with `-e`.
    pub spellings: Vec<String>,
    /// What a PMU's event stands for.
    pub encoding: Option<String>,
}

impl Catalog {
    /// Sorted. A hardware or cache event is there only if the kernel accepts it.
    pub fn list(&self, family: Family) -> Result<Vec<Listed>, Diagnostic> {
        let mut listed: Vec<Listed> = match family {
            Family::Hardware => HARDWARE.into_iter().map(with_synonyms).collect(),
            Family::Software => SOFTWARE.into_iter().map(with_synonyms).collect(),
            Family::Tool => {
                return Ok(generic::TOOLS.iter().map(|(name, _)| plain(name)).collect());
            }
            Family::Cache => generic::cache_names().map(plain).collect(),
            Family::Pmu => self.pmus.iter().flat_map(pmu_events).collect(),
            Family::Tracepoint => {
                let names = self.tracefs().and_then(|tracefs| tracefs.events("*", "*"));
                let names = names.map_err(|error| {
                    Diagnostic::note(format!("tracepoints are not listed: {error}"))
                })?;
                names.iter().map(plain).collect()
            }
        };
        if matches!(family, Family::Hardware | Family::Cache) {
            listed.retain(|listed| self.kernel_accepts(&listed.spellings[0]));
        }
        listed.sort();
        Ok(listed)
    }

    /// Those of the vendors' tables for which this machine has a PMU.
    pub fn vendor_events(&self) -> Vec<VendorEvent<'_>> {
        self.vendor.events()
    }

    /// A warning for each file of events or metrics that cannot be used.
    pub fn table_warnings(&self) -> Vec<Diagnostic> {
        let errors = self
            .core_tables()
            .iter()
            .flat_map(|table| &table.loaded.errors);
        let mut warnings: Vec<_> = errors
            .map(|error| Diagnostic::warning(error.to_string()))
            .collect();
        warnings.sort();
        warnings.dedup();
        warnings
    }

    fn kernel_accepts(&self, name: &str) -> bool {
        self.parse(name)
            .is_ok_and(|events| events.iter().any(is_supported))
    }
}

fn plain(name: impl ToString) -> Listed {
    Listed {
        spellings: vec![name.to_string()],
        encoding: None,
    }
}

/// The longest spelling comes first.
fn with_synonyms(usual: &str) -> Listed {
    let mut listed = plain(usual);
    for (synonym, of) in generic::SYNONYMS {
        if of == usual {
            listed.spellings.push(synonym.into());
        }
    }
    listed
        .spellings
        .sort_by_key(|name| std::cmp::Reverse(name.len()));
    listed
}

fn pmu_events(pmu: &sys::sysfs::Pmu) -> impl Iterator<Item = Listed> {
    // These name no events, since each is one. Scripts look for them here before they record.
    let is_event = TraceFormat::of(pmu).is_some() || pmu.name.starts_with("ibs_");
    let itself = is_event.then(|| plain(format!("{}//", pmu.name)));
    let named = pmu.alias_names().into_iter().map(|name| {
        let encoding = pmu
            .alias(&name)
            .map(|alias| format!("{}/{}/", pmu.name, alias.terms));
        let qualified = format!("{}/{name}/", pmu.name);
        Listed {
            spellings: if pmu.is_core() {
                vec![name, qualified]
            } else {
                vec![qualified]
            },
            encoding,
        }
    });
    itself.into_iter().chain(named)
}
