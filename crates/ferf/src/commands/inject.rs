//! `ferf inject`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Context;
use base::text::{counted, printable};
use base::{BuildId, Diagnostic};
use bstr::BString;
use perfdata::{Reader, Remarks};
use profile::inject::{self, BuildIds, Changes, Destination, Plan};
use profile::trace::{Itrace, Synthesis};
use profile::{Input, Summary};
use symbols::{LocalHost, Options, Position};

use crate::console;
use crate::exit::{Outcome, UsageError};
use crate::flags::{SymbolFlags, refused};
use crate::open::{open_input, open_session};
use crate::output::{self, Output, Readers};

#[derive(clap::Args)]
#[command(args(lacking()))]
pub struct Inject {
    /// The recording, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    input: PathBuf,
    /// The new recording, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Put each sampled function of a jitdump into the build-id cache as an ELF file, and map
    /// those
    #[arg(short, long)]
    jit: bool,
    /// Unwind the stack copies of `--call-graph dwarf`, and keep call chains in their place
    #[arg(long)]
    convert_callchain: bool,
    /// Replace hardware trace by these samples of it; the letters are those of `script --itrace`
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true)]
    #[arg(conflicts_with = "convert_callchain")]
    itrace: Option<Option<Synthesis>>,
    /// With --itrace, keep only the new samples and the records that name them
    #[arg(long, requires = "itrace")]
    strip: bool,
    /// Turn each sched_stat_* delay into its thread's last sched_switch, with the delay as the
    /// period
    #[arg(short, long, conflicts_with_all = ["convert_callchain", "itrace"])]
    sched_stat: bool,
    /// Accepted: ferf has one unwinder
    #[arg(long, value_name = "STYLE", hide = true)]
    unwind_style: Option<String>,
    /// List the build ids of the files that samples touched
    #[arg(short, long)]
    build_ids: bool,
    /// List the build ids of all mapped files
    #[arg(long)]
    buildid_all: bool,
    /// Put build ids into the maps of the files that samples touched, and drop the maps of other
    /// files
    #[arg(short = 'B', long)]
    mmap2_buildids: bool,
    /// Put build ids into the maps of all files
    #[arg(long)]
    mmap2_buildid_all: bool,
    /// The build ids to use for these paths
    #[arg(long, value_name = "ID PATH,...", value_delimiter = ',')]
    #[arg(value_parser = known_build_id)]
    known_build_ids: Vec<(BString, BuildId)>,
    /// Name each file that got a build id
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    symbols: SymbolFlags,
}

#[rustfmt::skip]
fn lacking() -> [clap::Arg; 3] {
    [
        refused("aslr", None, "`ferf export` writes names and offsets in place of addresses"),
        refused("guest-data", None, "record host and guest together with `ferf kvm --host --guest`"),
        refused("vm-time-correlation", None, "trace inside the guest, and decode that recording"),
    ]
}

fn known_build_id(text: &str) -> Result<(BString, BuildId), String> {
    let (id, path) = text
        .trim()
        .split_once(' ')
        .ok_or("expected a build id, a space and a path")?;
    Ok((path.trim_start().into(), id.parse()?))
}

impl Inject {
    pub fn run(self) -> anyhow::Result<Outcome> {
        if output::is_terminal(&self.output) {
            return Err(UsageError(
                "a recording is not for a terminal; name a file with -o".into(),
            )
            .into());
        }
        if self.input == Path::new("-") && io::stdin().is_terminal() {
            return Err(UsageError("no recording is piped in; name a file with -i".into()).into());
        }
        output::refuse_to_replace(&[&self.input], &self.output)?;
        let options = self.symbols.options();
        let changes = self.changes(&options)?;
        let input = open_input(&self.input, options)?;
        if self.convert_callchain {
            return Ok(conclude(
                &input.name.clone(),
                &self.unwind(input, &changes)?,
            ));
        }
        if self.sched_stat {
            let name = input.name.clone();
            return Ok(conclude(&name, &self.merge_delays(input, &changes)?));
        }
        if let Some(letters) = &self.itrace {
            let itrace = letters.clone().map_or(Itrace::ForTotals, Itrace::Chosen);
            let name = input.name.clone();
            return Ok(conclude(&name, &self.decode(input, &itrace, &changes)?));
        }
        let Input {
            reader,
            path: recording,
            name,
            options,
            host: _unpacked,
            ..
        } = input;
        let remarks = if changes.is_empty() {
            self.write(reader, &Plan::default())?
        } else if reader.path().is_file() && recording != Path::new("-") {
            self.write(reader, &self.plan(&recording, options, &changes)?)?
        } else {
            // A pipe can be read only once, and a plan needs all of it.
            let spool = new_spool()?;
            let destination = Destination::File(spool.as_file().try_clone()?);
            let mut remarks = copy(reader, &Plan::default(), destination, "a temporary file")?;
            remarks.merge(self.write(
                Reader::open(spool.path())?,
                &self.plan(spool.path(), options, &changes)?,
            )?);
            remarks
        };
        Ok(conclude(&name, &remarks))
    }

    fn changes(&self, options: &Options) -> anyhow::Result<Changes> {
        let all = self.buildid_all || self.mmap2_buildid_all;
        let in_maps = self.mmap2_buildids || self.mmap2_buildid_all;
        let mut build_ids = None;
        if self.build_ids || all || in_maps {
            build_ids = Some(BuildIds { all, in_maps });
        }
        if build_ids.is_none() && !self.known_build_ids.is_empty() {
            return Err(UsageError(
                "--known-build-ids needs -b, -B, --buildid-all or --mmap2-buildid-all".into(),
            )
            .into());
        }

        let mut jit = None;
        if self.jit {
            // Without HOME, this is where perf has its cache.
            let cache = options
                .buildid_dir
                .as_deref()
                .unwrap_or(Path::new(".debug"));
            jit = Some(std::path::absolute(cache)?);
        }
        Ok(Changes {
            build_ids,
            known_build_ids: self.known_build_ids.clone(),
            jit,
        })
    }

    fn unwind(&self, input: Input, changes: &Changes) -> anyhow::Result<Remarks> {
        let options = input.options.clone();
        let session = input.into_session()?;
        let name = self.input.display();
        let has_copies = session.header.events.iter().any(inject::has_stack_copies);
        anyhow::ensure!(
            has_copies,
            "{name} has no stack copies to unwind; record with --call-graph dwarf"
        );
        let spool = new_spool()?;
        let summary = inject::unwind_into(&session, spool.as_file().try_clone()?)?;
        console::tell_all(&summary.stack_diagnostics(self.verbose > 0));
        self.write_converted(spool.path(), summary, options, changes)
    }

    fn merge_delays(&self, input: Input, changes: &Changes) -> anyhow::Result<Remarks> {
        let options = input.options.clone();
        let session = input.into_session()?;
        let name = session.path.display();
        let merger = inject::SchedStat::new(&session.header).map_err(|missing| {
            anyhow::anyhow!(
                "{name} {missing}; record with -g -e \
                 sched:sched_stat_sleep,sched:sched_switch,sched:sched_process_exit, or use `ferf \
                 record --off-cpu`"
            )
        })?;
        let spool = new_spool()?;
        let (delays, summary) = merger.merge_into(&session, spool.as_file().try_clone()?)?;
        if delays.dropped > 0 {
            console::tell(&Diagnostic::note(format!(
                "left out {}, whose threads were not seen to leave a CPU",
                counted(delays.dropped, "delay")
            )));
        } else if delays.merged == 0 {
            let warning = Diagnostic::warning(format!("{name} has no delays"));
            let remedy = "the kernel reports them after `sysctl kernel.sched_schedstats=1`";
            console::tell(&warning.with_remedy(remedy));
        }
        self.write_converted(spool.path(), summary, options, changes)
    }

    fn decode(&self, input: Input, itrace: &Itrace, changes: &Changes) -> anyhow::Result<Remarks> {
        let options = input.options.clone();
        let kcore_dir = input.path.join("kcore_dir");
        let session = input.into_session_decoding(itrace)?;
        let Some(plan) = &session.trace else {
            let name = self.input.display();
            anyhow::bail!(
                "{name} has no hardware trace; record with -e intel_pt//, cs_etm// or arm_spe//"
            );
        };
        let spool = new_spool()?;
        let file = spool.as_file().try_clone()?;
        let summary = inject::synthesize_into(&session, plan, self.strip, file)?;
        console::tell_all(&summary.diagnostics(self.verbose > 0));
        if kcore_dir.is_dir() {
            let note = Diagnostic::note("the output does not hold the copy of the kernel");
            let remedy = format!("read it with --kallsyms {}/kallsyms", kcore_dir.display());
            console::tell(&note.with_remedy(remedy));
        }
        self.write_converted(spool.path(), summary, options, changes)
    }

    /// Makes the other changes to a recording whose samples have been converted.
    fn write_converted(
        &self,
        converted: &Path,
        mut summary: Summary,
        options: Options,
        changes: &Changes,
    ) -> anyhow::Result<Remarks> {
        let plan = if changes.is_empty() {
            Plan::default()
        } else {
            self.plan(converted, options, changes)?
        };
        summary
            .remarks
            .merge(self.write(Reader::open(converted)?, &plan)?);
        Ok(summary.remarks)
    }

    fn plan(&self, recording: &Path, options: Options, changes: &Changes) -> anyhow::Result<Plan> {
        let session = open_session(recording, options)?;
        let plan = Plan::new(&session, Reader::open(recording)?, &LocalHost, changes)?;
        console::tell_all(&plan.diagnostics);
        if self.verbose > 0 {
            for (path, id) in plan.build_ids() {
                console::line(&format!("{id} {}", printable(path)));
            }
        }
        // As with `record`, a file's build ids come with copies in the cache, and a pipe's do not.
        if self.output != Path::new("-") && !plan.identified.is_empty() {
            let files = plan
                .identified
                .iter()
                .map(|object| (object, Position(0), 0));
            let embedded = session.symbolizer.embed(files, Vec::new());
            console::tell_all(&embedded.diagnostics);
        }
        Ok(plan)
    }

    fn write(&self, reader: Reader, plan: &Plan) -> anyhow::Result<Remarks> {
        let output = Output::open(&self.output, Readers::Owner)?;
        let file = output.file.try_clone()?;
        let destination = if output.is_file() {
            Destination::File(file)
        } else {
            Destination::Pipe(Box::new(file))
        };
        let remarks = copy(reader, plan, destination, &output.name)?;
        output.finish()?;
        Ok(remarks)
    }
}

fn conclude(input: &Path, remarks: &Remarks) -> Outcome {
    let name = input.display();
    for damage in &remarks.damage {
        console::error(&format!("{name} {} {damage}", damage.verdict()));
    }
    if remarks.damaged_places == 0 {
        return Outcome::Complete;
    }
    let places = counted(remarks.damaged_places, "place");
    console::line(&format!(
        "ferf: {name} is incomplete in {places}; the output has every whole record"
    ));
    Outcome::Partial
}

/// `name` is the destination's.
fn copy(
    reader: Reader,
    plan: &Plan,
    destination: Destination,
    name: &str,
) -> anyhow::Result<Remarks> {
    let (remarks, losses) =
        inject::copy(reader, plan, destination).map_err(|error| match error {
            profile::Error::Output(cause) => {
                anyhow::Error::new(cause).context(format!("cannot write {name}"))
            }
            other => other.into(),
        })?;
    console::tell_all(&losses);
    Ok(remarks)
}

/// A file for the recording between two passes.
fn new_spool() -> anyhow::Result<tempfile::NamedTempFile> {
    tempfile::NamedTempFile::new().context("cannot create a temporary file")
}
