//! `ferf inject`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base::BuildId;
use base::text::counted;
use bstr::BString;
use perfdata::{Reader, Remarks};
use profile::inject::{self, BuildIds, Changes, Destination, Plan};
use symbols::{LocalHost, Options, Position};

use crate::commands::names::{SymbolFlags, locate, open_session};
use crate::console;
use crate::exit::{Outcome, UsageError};

#[derive(clap::Args)]
pub struct Inject {
    /// The recording, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    input: PathBuf,
    /// The new recording, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Make an ELF file of each sampled function of a jitdump, and map those
    #[arg(short, long)]
    jit: bool,
    /// Unwind the stack copies of `--call-graph dwarf`, and keep call chains in their place
    #[arg(long)]
    convert_callchain: bool,
    /// List the build ids of the files that samples touched
    #[arg(short, long)]
    build_ids: bool,
    /// List the build ids of all mapped files
    #[arg(long)]
    buildid_all: bool,
    /// Put build ids into the maps of the files that samples touched, and drop the maps of other files
    #[arg(short = 'B', long)]
    mmap2_buildids: bool,
    /// Put build ids into the maps of all files
    #[arg(long)]
    mmap2_buildid_all: bool,
    /// The build ids to use for these paths
    #[arg(long, value_name = "ID PATH,...", value_delimiter = ',', value_parser = known_build_id)]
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

fn known_build_id(text: &str) -> Result<(BString, BuildId), String> {
    let (id, path) = text.trim().split_once(' ').ok_or("expected a build id, a blank and a path")?;
    Ok((path.trim_start().into(), id.parse()?))
}

impl Inject {
    pub fn run(self) -> anyhow::Result<Outcome> {
        if self.output == Path::new("-") && io::stdout().is_terminal() {
            return Err(UsageError("a recording is not for a terminal; name a file with -o".into()).into());
        }
        if self.input == Path::new("-") && io::stdin().is_terminal() {
            return Err(UsageError("no recording is piped in; name a file with -i".into()).into());
        }
        let mut options = self.symbols.options();
        let changes = self.changes(&options)?;
        let (recording, _unpacked) = locate(&self.input, &mut options)?;
        if self.convert_callchain {
            return Ok(conclude(&self.input, &self.unwind(&recording, options, &changes)?));
        }
        let reader = Reader::open(&recording)?;
        let name = if recording == self.input { reader.path() } else { &self.input }.to_owned();
        let remarks = if changes.is_empty() {
            self.write(reader, &Plan::default())?
        } else if reader.path().is_file() && self.input != Path::new("-") {
            self.write(reader, &self.plan(&recording, options, &changes)?)?
        } else {
            // A pipe can be read only once, and a plan needs all of it.
            let spool = tempfile::NamedTempFile::new().context("cannot create a temporary file")?;
            let mut remarks = copy(reader, &Plan::default(), Destination::File(spool.as_file().try_clone()?))?;
            remarks.merge(self.write(Reader::open(spool.path())?, &self.plan(spool.path(), options, &changes)?)?);
            remarks
        };
        Ok(conclude(&name, &remarks))
    }

    fn changes(&self, options: &Options) -> anyhow::Result<Changes> {
        let (all, in_maps) =
            (self.buildid_all || self.mmap2_buildid_all, self.mmap2_buildids || self.mmap2_buildid_all);
        let build_ids = (self.build_ids || all || in_maps).then_some(BuildIds { all, in_maps });
        if build_ids.is_none() && !self.known_build_ids.is_empty() {
            return Err(
                UsageError("--known-build-ids needs -b, -B, --buildid-all or --mmap2-buildid-all".into()).into()
            );
        }
        let spare_folder = || std::path::absolute(options.buildid_dir.clone().unwrap_or_default().join("jit"));
        Ok(Changes {
            build_ids,
            known_build_ids: self.known_build_ids.clone(),
            jit: self.jit.then(spare_folder).transpose()?,
        })
    }

    fn unwind(&self, recording: &Path, options: Options, changes: &Changes) -> anyhow::Result<Remarks> {
        let (session, name) = (open_session(recording, options.clone())?, self.input.display());
        let has_copies = session.header.events.iter().any(inject::has_stack_copies);
        anyhow::ensure!(has_copies, "{name} has no stack copies to unwind; record with --call-graph dwarf");
        let spool = tempfile::NamedTempFile::new().context("cannot create a temporary file")?;
        let mut summary = inject::unwind_into(&session, spool.as_file().try_clone()?)?;
        summary.stack_diagnostics(self.verbose > 0).iter().for_each(console::tell);
        let plan = if changes.is_empty() { Plan::default() } else { self.plan(spool.path(), options, changes)? };
        summary.remarks.merge(self.write(Reader::open(spool.path())?, &plan)?);
        Ok(summary.remarks)
    }

    fn plan(&self, recording: &Path, options: Options, changes: &Changes) -> anyhow::Result<Plan> {
        let session = open_session(recording, options)?;
        let plan = Plan::new(&session, Reader::open(recording)?, &LocalHost, changes)?;
        plan.diagnostics.iter().for_each(console::tell);
        for (path, id) in plan.build_ids().filter(|_| self.verbose > 0) {
            console::line(&format!("{id} {path}"));
        }
        // As with `record`, a file's build ids come with copies in the cache, and a pipe's do not.
        if self.output != Path::new("-") && !plan.identified.is_empty() {
            let files = plan.identified.iter().map(|object| (object, Position(0), 0));
            session.symbolizer.carry(files, Vec::new()).diagnostics.iter().for_each(console::tell);
        }
        Ok(plan)
    }

    fn write(&self, reader: Reader, plan: &Plan) -> anyhow::Result<Remarks> {
        let path = &self.output;
        let cannot_create = || format!("cannot create {}", path.display());
        if path == Path::new("-") {
            let pipe = File::from(io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?);
            return copy(reader, plan, Destination::Pipe(Box::new(pipe)));
        }
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let pipe = File::options().write(true).open(path).with_context(cannot_create)?;
            return copy(reader, plan, Destination::Pipe(Box::new(pipe)));
        }
        // The draft is private to its owner, as a recording should be.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = tempfile::Builder::new().prefix(".ferf-").tempfile_in(target.parent().unwrap_or(&target));
        let draft = draft.map_err(|error| io::Error::from(error.kind())).with_context(cannot_create)?;
        let remarks = copy(reader, plan, Destination::File(draft.as_file().try_clone()?))?;
        draft.persist(&target).map_err(|failure| failure.error).with_context(cannot_create)?;
        Ok(remarks)
    }
}

fn conclude(input: &Path, remarks: &Remarks) -> Outcome {
    let name = input.display();
    remarks.damage.iter().for_each(|damage| console::error(&format!("{name} is damaged {damage}")));
    if remarks.damaged_places == 0 {
        return Outcome::Complete;
    }
    let places = counted(remarks.damaged_places, "place");
    console::line(&format!("ferf: {name} is damaged in {places}; the output has every whole record"));
    Outcome::Partial
}

fn copy(reader: Reader, plan: &Plan, destination: Destination) -> anyhow::Result<Remarks> {
    let (remarks, losses) = inject::copy(reader, plan, destination)?;
    losses.iter().for_each(console::tell);
    Ok(remarks)
}
