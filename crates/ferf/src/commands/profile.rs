//! `ferf profile`: `record`, then `report`.

pub mod demo;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use ::record::sampling::CallGraph;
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
    /// Write an HTML page instead of the report; implies -g
    #[arg(long, value_name = "FILE", conflicts_with = "stdio")]
    html: Option<PathBuf>,
    /// With --wall: leave out the threads that only wait for work
    #[arg(long, requires = "wall")]
    hide_idle: bool,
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
        self.check_usage()?;
        if let Some(page) = &self.html {
            crate::output::check_path(page)?;
        }
        self.record.is_reported_next = true;
        if self.wants_whole_stacks() {
            self.record
                .sampling
                .call_graph
                .get_or_insert(CallGraph::Auto);
        }
        self.record.falls_back_to_ptrace = true;
        if self.demo {
            return self.demonstrate();
        }

        let Some(summary) = self.record.record()? else {
            return Ok(Outcome::Complete);
        };
        let Some(path) = summary.written.path else {
            return Err(UsageError("`profile` cannot read a pipe or a device back".into()).into());
        };
        let reported = self.report(&path, &[])?;

        // Ctrl-C is how one asks for the report.
        if summary.ending.signal.is_some() {
            return Ok(reported);
        }
        match crate::recorder::workload_outcome(summary.ending, self.record.output.quiet) {
            Outcome::Status(0) | Outcome::Complete => Ok(reported),
            failed => Ok(failed),
        }
    }

    /// A page and the browser are made for exploring, which takes stacks. Branch records have views
    /// of their own.
    fn wants_whole_stacks(&self) -> bool {
        let sampling = &self.record.sampling;
        let records_branches = sampling.branch_any || sampling.branch_filter.is_some();
        let is_browsed = !self.stdio && io::stdout().is_terminal() && !records_branches;
        sampling.call_chains || self.html.is_some() || is_browsed
    }

    fn check_usage(&self) -> Result<(), UsageError> {
        let record::Args {
            output,
            target,
            events,
            command,
            ..
        } = &self.record;
        if output.output.as_deref() == Some(Path::new("-")) || output.switch_output.is_some() {
            return Err(UsageError(
                "`profile` reads one file back, so it takes neither `-o -` nor --switch-output"
                    .into(),
            ));
        }
        let has_target = target.names_cpus() || target.names_tasks() || events.has_cgroups();
        if !self.demo && !has_target && command.is_empty() {
            return Err(UsageError(
                "give a command to profile, a target such as -p or -a, or --demo".into(),
            ));
        }
        Ok(())
    }

    fn demonstrate(mut self) -> anyhow::Result<Outcome> {
        const BRIEFLY: [&str; 2] = ["--percent-limit", "0.5"];
        let folder = tempfile::tempdir()?;
        let scratch = folder.path().join("demo.data");
        self.record.command = vec![std::env::current_exe()?.into(), "demo-workload".into()];
        self.record.output.no_buildid_cache = true;
        self.record.output.output.get_or_insert(scratch.clone());

        let path = match self.record.record() {
            Ok(summary) => summary.and_then(|summary| summary.written.path),
            Err(error) => {
                let Some(::record::Error::Forbidden(reason)) = error.downcast_ref() else {
                    return Err(error);
                };
                console::tell(&Diagnostic::warning(reason));
                console::tell(&Diagnostic::note(
                    "showing a recording of the same workload from another machine",
                ));
                std::fs::write(&scratch, demo::RECORDING)?;
                Some(scratch)
            }
        };
        match path {
            Some(path) => self.report(&path, &BRIEFLY),
            None => Ok(Outcome::Complete),
        }
    }

    /// `flags` are for the report, not for a page.
    fn report(&self, path: &Path, flags: &[&str]) -> anyhow::Result<Outcome> {
        let mut line: Vec<OsString> = vec!["ferf".into()];
        if let Some(page) = &self.html {
            line.extend([
                "export".into(),
                "--format=html".into(),
                path_flag("--output", page),
            ]);
        } else {
            line.push("report".into());
            line.extend(flags.iter().map(Into::into));
        }
        if self.stdio {
            line.push("--stdio".into());
        }
        if self.hide_idle {
            line.push("--hide-idle".into());
        }
        line.push(path_flag("--input", path));
        if let Some(cache) = &self.record.output.buildid_dir {
            line.push(path_flag("--buildid-dir", cache));
        }

        match Viewer::try_parse_from(line)? {
            Viewer::Report(report) => report.run(),
            Viewer::Export(export) => export.run(),
        }
    }
}

fn path_flag(flag: &str, path: &Path) -> OsString {
    OsString::from_iter([flag.as_ref(), "=".as_ref(), path.as_os_str()])
}
