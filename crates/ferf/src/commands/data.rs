//! `ferf data`

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base::text::counted;
use profile::trace::Itrace;

use crate::exit::Outcome;
use crate::flags::{FilterFlags, InputFlags, ReadFlags, refused};
use crate::{console, output};

#[derive(clap::Subcommand)]
pub enum Data {
    /// Write a recording in perf's JSON form; `ferf export` has other forms
    Convert(Box<Convert>),
}

#[derive(clap::Args)]
#[command(args(lacking()))]
#[command(mut_arg("force", |arg| arg.help("Replace the output if it exists")))]
pub struct Convert {
    #[command(flatten)]
    input: InputFlags,
    /// The file to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    to_json: PathBuf,
    /// Only the samples of this span, as in `report --time`
    #[arg(long, value_name = "START,STOP")]
    time: Option<String>,
    #[command(flatten)]
    read: ReadFlags,
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 3] {
    [
        refused("to-ctf", None, "`ferf export --format perfetto` writes a timeline"),
        refused("all", None, "`ferf script -D` shows every record"),
        refused("tod", None, "`ferf export --format json` gives each sample's time in UTC"),
    ]
}

impl Data {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let Data::Convert(convert) = self;
        convert.run()
    }
}

impl Convert {
    fn run(self) -> anyhow::Result<Outcome> {
        let input = self.input.path();
        let json = &self.to_json;
        output::refuse_to_replace(&[input], json)?;
        anyhow::ensure!(
            self.input.force || json == Path::new("-") || !json.is_file(),
            "{} exists; give --force to replace it",
            json.display()
        );
        let session = self.read.open_decoding(input, Some(Itrace::ForTotals))?;
        let filters = FilterFlags {
            time: self.time.clone(),
            ..FilterFlags::default()
        };
        let request = self.read.request(&session, &filters)?;
        // What comes through a pipe is being made now.
        let modified = session.path.metadata().and_then(|it| it.modified());
        let captured = modified.unwrap_or_else(|_| SystemTime::now());

        let (samples, summary) = output::to_path(json, |out| {
            Ok(self.read.with_progress(request, |request| {
                views::perf_json::write(out, &session, captured, request)
            })?)
        })?;
        if !self.read.quiet && json != Path::new("-") {
            console::line(&format!(
                "[ ferf data convert: Converted {} into {} ({}) ]",
                session.path.display(),
                json.display(),
                counted(samples, "sample")
            ));
        }
        Ok(self.read.conclude(&session, &summary))
    }
}
