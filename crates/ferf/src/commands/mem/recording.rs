//! What `mem record` and `c2c record` share.

use base::Diagnostic;
use record::event::{Accesses, Catalog, MemoryRequest, MemorySampler, may_see_physical_addresses};

use crate::commands::record as recording;
use crate::exit::{Outcome, UsageError};
use crate::{console, output};

/// Those of all processors. Each stands for its like on another.
const NAMES: [(&str, Accesses); 6] = [
    ("ldlat-loads", Accesses::Loads),
    ("ldlat-stores", Accesses::Stores),
    ("mem-ldst", Accesses::Both),
    ("spe-load", Accesses::Loads),
    ("spe-store", Accesses::Stores),
    ("spe-ldst", Accesses::Both),
];

pub const EVENT_HELP: &str =
    "Memory events in place of the usual ones, which `-e list` shows; or any other events";

pub fn parse_accesses(text: &str) -> Result<Accesses, &'static str> {
    match text {
        "load" => Ok(Accesses::Loads),
        "store" => Ok(Accesses::Stores),
        "load,store" | "store,load" => Ok(Accesses::Both),
        _ => Err("give load, store or load,store"),
    }
}

pub struct MemoryRecording {
    pub record: recording::Args,
    /// Where no `-e` says otherwise.
    pub accesses: Accesses,
    pub least_latency: Option<u32>,
    /// They are recorded where that is permitted, though no flag asks for them.
    pub wants_physical_addresses: bool,
}

impl MemoryRecording {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        let catalog = Catalog::local();
        if self.record.events.lists_mut().any(|text| text == "list") {
            return self.list(&catalog.memory_sampler()?);
        }
        let mut notes = Vec::new();
        self.choose_events(&catalog, &mut notes)?;

        let sampling = &mut self.record.sampling;
        sampling.data = true;
        sampling.weight = true;
        sampling.sample_cpu = true;
        if self.wants_physical_addresses && may_see_physical_addresses() {
            sampling.phys_data = true;
        } else if self.wants_physical_addresses {
            let note = Diagnostic::note(
                "physical addresses are left out, so the report cannot say on which node a line lies",
            );
            notes.push(note.with_remedy("run ferf as root to include them"));
        }
        if !self.record.output.quiet {
            for note in &notes {
                console::tell(note);
            }
        }
        self.record.run()
    }

    fn request(&self) -> MemoryRequest {
        MemoryRequest {
            least_latency: self.least_latency,
            is_of_one_level: self.record.target.level().is_some(),
        }
    }

    fn choose_events(
        &mut self,
        catalog: &Catalog,
        notes: &mut Vec<Diagnostic>,
    ) -> anyhow::Result<()> {
        let request = self.request();
        let events = &mut self.record.events;
        if events.lists_mut().next().is_none() {
            events.add(
                &catalog
                    .memory_sampler()?
                    .events(self.accesses, request, notes)?,
            );
            return Ok(());
        }

        let mut has_memory_events = false;
        for text in events.lists_mut() {
            if let Some(accesses) = named_accesses(text) {
                *text = catalog.memory_sampler()?.events(accesses, request, notes)?;
                has_memory_events = true;
            }
        }
        if !has_memory_events && request.least_latency.is_some() {
            let message = "--ldlat is for the events of `-e list`; give any other its own term";
            return Err(UsageError(message.into()).into());
        }
        Ok(())
    }

    fn list(&self, sampler: &MemorySampler) -> anyhow::Result<Outcome> {
        output::to_stdout(|out| {
            for &(name, accesses) in sampler.names() {
                write!(out, "{name:13}")?;
                if self.record.output.verbose > 0 {
                    write!(
                        out,
                        "{:25} ",
                        sampler.events(accesses, self.request(), &mut Vec::new())?
                    )?;
                }
                writeln!(out, ": available")?;
            }
            Ok(Outcome::Complete)
        })
    }
}

/// `None` unless every word of the list is one of [`NAMES`].
fn named_accesses(list: &str) -> Option<Accesses> {
    let mut all = None;
    for word in list.split(',') {
        let &(_, accesses) = NAMES.iter().find(|(name, _)| *name == word)?;
        all = match all {
            Some(earlier) if earlier != accesses => Some(Accesses::Both),
            _ => Some(accesses),
        };
    }
    all
}
