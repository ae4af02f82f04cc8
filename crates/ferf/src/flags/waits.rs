//! The flags for recording the time in which threads wait.

use base::Diagnostic;
use perfdata::wall::Role;
use record::event::{Catalog, Event};
use record::sampling::{CallGraph, Rate, Sampling, Wall, WallLevel};

use crate::exit::UsageError;
use crate::flags::EventFlags;

/// The switches give the totals, so samples only have to share them out.
const WALL_FREQUENCY: u64 = 999;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Waiting")]
#[command(group(clap::ArgGroup::new("waiting").args(["wall", "off_cpu"])))]
pub struct WaitFlags {
    /// Account for each thread's whole life, running or waiting, with stacks and reasons
    #[arg(long)]
    pub wall: bool,
    /// Add the event offcpu-time: where threads slept, weighted by how long
    #[arg(long)]
    pub off_cpu: bool,
    /// How waits are found: switches, stacks or wakers [default: the best that is allowed]
    #[arg(long, value_name = "LEVEL", value_parser = WallLevel::parse, requires = "waiting")]
    pub wall_level: Option<WallLevel>,
    /// Accepted: every wait is a sample with its own time
    #[arg(long, value_name = "MS", hide = true)]
    off_cpu_thresh: Option<u64>,
}

impl WaitFlags {
    /// The events of `-e`, or the default one.
    pub fn events(&self, flags: &EventFlags, catalog: &Catalog) -> anyhow::Result<Vec<Event>> {
        if !self.wall {
            return Ok(flags.events(catalog, || catalog.default_event())?);
        }
        let events = flags.events(catalog, || catalog.parse("cpu-clock"))?;
        if !matches!(&events[..], [only] if only.is_clock()) {
            let message = "--wall samples cpu-clock; to record waits beside other events, use \
                           --off-cpu";
            return Err(UsageError(message.into()).into());
        }
        Ok(events)
    }

    /// Gives what the user should know of the choices that it made.
    pub fn apply(
        &self,
        sampling: &mut Sampling,
        catalog: &Catalog,
    ) -> anyhow::Result<Vec<Diagnostic>> {
        let role = if self.wall {
            Role::WallClock
        } else if self.off_cpu {
            Role::OffCpu
        } else {
            return Ok(Vec::new());
        };
        let (wall, note) = Wall::choose(role, self.wall_level, catalog)?;
        sampling.wall = Some(wall);
        let mut notes = vec![note];

        if self.wall {
            if matches!(
                sampling.call_graph,
                CallGraph::Dwarf { .. } | CallGraph::Lbr
            ) {
                notes.push(Diagnostic::note("--wall always uses `--call-graph auto`"));
            }
            sampling.call_graph = CallGraph::Auto;
            sampling.rate.get_or_insert(Rate::Frequency(WALL_FREQUENCY));
        }
        Ok(notes)
    }
}
