//! `ferf profile`: `record`, then `report`.

pub mod demo;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base::Diagnostic;
use clap::Parser;

use super::{export, record, report};
use crate::console;
use crate::exit::{Outcome, UsageError};

#[derive(clap::Args, Clone, Debug)]
#[group(id = "profile")]
pub struct Args {
    /// Profile a built-in workload
    #[arg(long, conflicts_with_all = ["command", "pid", "tid", "uid"])]
    demo: bool,
    /// Print the report as text
    #[arg(long)]
    stdio: bool,
    /// Write a page instead of the report, with call chains
    #[arg(long, value_name = "FILE", conflicts_with = "stdio")]
    html: Option<PathBuf>,
    #[command(flatten)]
    record: record::Args,
}

/// The commands that show the recording.
#[derive(Parser)]
enum Viewer {
    Report(Box<report::Report>),
    Export(Box<export::Export>),
}

impl Args {
    pub fn run(mut self) -> anyhow::Result<Outcome> {
        self.record.sampling.call_chains |= self.html.is_some();
        let (output, target) = (&self.record.output, &self.record.target);
        if output.output.as_deref() == Some(Path::new("-")) || output.switch_output.is_some() {
            return Err(UsageError(
                "`profile` reads one file back, so it takes neither `-o -` nor --switch-output"
                    .into(),
            )
            .into());
        }
        let has_target = target.all_cpus
            || target.cpu.is_some()
            || target.uid.is_some()
            || self.record.events.has_cgroups();
        if !self.demo
            && !has_target
            && self.record.command.is_empty()
            && target.pid.is_empty()
            && target.tid.is_empty()
        {
            return Err(UsageError(
                "give a command to profile, a target such as -p or -a, or --demo".into(),
            )
            .into());
        }
        self.html
            .as_deref()
            .map(crate::output::check_path)
            .transpose()?;
        if self.demo {
            return self.demonstrate();
        }
        let Some(summary) = self.record.record()? else {
            return Ok(Outcome::Complete);
        };
        let path = summary
            .written
            .path
            .ok_or_else(|| UsageError("`profile` cannot read a pipe or a device back".into()))?;
        let reported = self.report(&path, &[])?;
        // Ctrl-C is how one asks for the report.
        Ok(
            match summary.ending.signal.map_or_else(
                || crate::recorder::workload_outcome(summary.ending, output.quiet),
                |_| reported,
            ) {
                Outcome::Status(0) | Outcome::Complete => reported,
                failed => failed,
            },
        )
    }

    fn demonstrate(mut self) -> anyhow::Result<Outcome> {
        const BRIEFLY: [&str; 2] = ["--percent-limit", "0.5"];
        let folder = tempfile::tempdir()?;
        let scratch = folder.path().join("demo.data");
        self.record.command = vec![std::env::current_exe()?.into(), "demo-workload".into()];
        self.record.output.no_buildid_cache = true;
        self.record.output.output.get_or_insert(scratch.clone());
        match self.record.record() {
            Ok(summary) => summary
                .and_then(|done| done.written.path)
                .map_or(Ok(Outcome::Complete), |path| self.report(&path, &BRIEFLY)),
            Err(error) => match error.downcast_ref() {
                Some(::record::Error::Forbidden(reason)) => {
                    console::tell(&Diagnostic::warning(reason));
                    console::tell(&Diagnostic::note(
                        "showing a recording of the same workload from another machine",
                    ));
                    std::fs::write(&scratch, demo::RECORDING)?;
                    self.report(&scratch, &BRIEFLY)
                }
                _ => Err(error),
            },
        }
    }

    fn report(&self, path: &Path, flags: &[&str]) -> anyhow::Result<Outcome> {
        let (command, flags) = if self.html.is_some() {
            ("export", &["--format=html"][..])
        } else {
            ("report", flags)
        };
        let mut line: Vec<OsString> = ["ferf", command]
            .iter()
            .chain(flags)
            .map(Into::into)
            .collect();
        line.extend(self.stdio.then(|| "--stdio".into()));
        for (flag, value) in [
            ("--input=", Some(path)),
            ("--output=", self.html.as_deref()),
            ("--buildid-dir=", self.record.output.buildid_dir.as_deref()),
        ] {
            line.extend(value.map(|value| OsString::from_iter([flag.as_ref(), value.as_os_str()])));
        }
        match Viewer::try_parse_from(line)? {
            Viewer::Report(report) => report.run(),
            Viewer::Export(export) => export.run(),
        }
    }
}
