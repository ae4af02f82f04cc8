//! `ferf sched map`

use analysis::sched::map;
use views::sched::map::Printer;

use crate::exit::Outcome;
use crate::flags::{FilterFlags, InputFlags, ReadFlags, refused};
use crate::output;

#[derive(clap::Args)]
#[command(args(lacking()))]
pub struct Map {
    #[command(flatten)]
    pub input: InputFlags,
    /// Give columns only to the CPUs that have switches
    #[arg(long)]
    compact: bool,
    /// Only the switches of these CPUs, such as 0,2-5
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
    #[command(flatten)]
    pub read: ReadFlags,
}

fn lacking() -> [clap::Arg; 4] {
    const ONE_THREAD: &str = "`ferf sched timehist -p PID -V` follows chosen threads";
    [
        refused(
            "color-cpus",
            None,
            "--cpus leaves the other CPUs' switches out",
        ),
        refused("color-pids", None, ONE_THREAD),
        refused("task-name", None, ONE_THREAD),
        refused("fuzzy-name", None, ONE_THREAD),
    ]
}

impl Map {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let session = self.read.open(self.input.path())?;
        let filters = FilterFlags {
            cpu: self.cpus,
            ..FilterFlags::default()
        };
        let window = filters.window(&session.header)?;
        let summary = output::to_stdout(|out| {
            let mut printer = Printer::new(out, &session.header, window, self.compact);
            Ok(map::follow(&session, self.read.whole(), &mut printer)?)
        })?;
        Ok(self.read.conclude(&session, &summary))
    }
}
