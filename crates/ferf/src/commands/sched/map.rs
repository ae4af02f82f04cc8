//! `ferf sched map`

use analysis::sched::map;
use views::sched::map::{Printer, TaskNames};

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
    /// Only the switches to and from the threads of these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    task_name: Vec<String>,
    /// A part of such a name will do
    #[arg(long, requires = "task_name")]
    fuzzy_name: bool,
    #[command(flatten)]
    pub read: ReadFlags,
}

fn lacking() -> [clap::Arg; 2] {
    const ONE_THREAD: &str = "`ferf sched timehist -p PID -V` follows chosen threads";
    [
        refused(
            "color-cpus",
            None,
            "--cpus leaves the other CPUs' switches out",
        ),
        refused("color-pids", None, ONE_THREAD),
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
        let tasks = TaskNames {
            names: self.task_name,
            are_parts: self.fuzzy_name,
        };
        let summary = output::to_stdout(|out| {
            let mut printer = Printer::new(out, &session.header, window, tasks, self.compact);
            Ok(map::follow(&session, self.read.whole(), &mut printer)?)
        })?;
        Ok(self.read.conclude(&session, &summary))
    }
}
