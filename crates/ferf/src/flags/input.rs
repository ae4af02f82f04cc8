//! Opening a recording, and saying at the end how the reading went.

use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use base::Diagnostic;
use profile::trace::Itrace;
use profile::{Input, Request, Session, Summary};

use crate::console;
use crate::exit::Outcome;
use crate::flags::{FilterFlags, SymbolFlags};
use crate::open::{open_input, open_session, tell_damage};
use crate::progress::with_progress;

/// Which recording.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct InputFlags {
    /// The recording: a file, a folder, an archive, or - for standard input [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Accepted: ferf reads a recording whoever owns it
    #[arg(short, long)]
    pub force: bool,
}

impl InputFlags {
    /// Without `-i`, a pipe on standard input comes before perf.data, as in perf.
    pub fn path(&self) -> &Path {
        match &self.input {
            Some(path) => path,
            None if stdin_is_pipe() && has_input() => Path::new("-"),
            None => Path::new("perf.data"),
        }
    }
}

fn stdin_is_pipe() -> bool {
    let stdin = Path::new("/proc/self/fd/0").metadata();
    stdin.is_ok_and(|stdin| stdin.file_type().is_fifo())
}

/// A pipe that was closed with nothing in it is only how some programs start their children.
fn has_input() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdin = std::io::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())).is_err()
        || watched[0].revents() != PollFlags::HUP
}

/// How to name what is in a recording, and how much to say about it.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct ReadFlags {
    /// List each candidate source of names with its verdict
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Print no warnings and no comment lines
    #[arg(short, long)]
    pub quiet: bool,
    /// The number of threads to use [default: one for each CPU]
    #[arg(long, value_name = "N", env = "FERF_THREADS")]
    pub workers: Option<std::num::NonZero<usize>>,
    #[command(flatten)]
    pub symbols: SymbolFlags,
}

impl ReadFlags {
    pub fn open(&self, path: &Path) -> anyhow::Result<Session> {
        open_session(path, self.symbols.options())
    }

    /// The same, where hardware trace is decoded unless `itrace` is `None`.
    pub fn open_decoding(&self, path: &Path, itrace: Option<Itrace>) -> anyhow::Result<Session> {
        self.session_of(open_input(path, self.symbols.options())?, itrace)
    }

    pub fn session_of(&self, input: Input, itrace: Option<Itrace>) -> anyhow::Result<Session> {
        match itrace {
            Some(itrace) => Ok(input.into_session_decoding(&itrace)?),
            None => Ok(input.into_session()?),
        }
    }

    /// Which part of a recording is read, and by how many threads. A view's query adds the rest.
    pub fn request(
        &self,
        session: &Session,
        filters: &FilterFlags,
    ) -> anyhow::Result<Request<'static>> {
        Ok(Request {
            window: filters.window(&session.header)?,
            workers: self.workers,
            ..Request::default()
        })
    }

    /// For an analysis that has to see every event, whatever it shows.
    pub fn whole(&self) -> Request<'static> {
        Request {
            workers: self.workers,
            ..Request::default()
        }
    }

    /// Runs a pass, with its progress on the terminal unless `-q` was given.
    pub fn with_progress<T>(&self, request: Request, pass: impl FnOnce(Request) -> T) -> T {
        with_progress(!self.quiet, |progress| {
            pass(Request {
                progress: Some(progress),
                ..request
            })
        })
    }

    /// Prints these, unless `-q` was given.
    pub fn tell(&self, diagnostics: &[Diagnostic]) {
        if !self.quiet {
            for diagnostic in diagnostics {
                console::tell(diagnostic);
            }
        }
    }

    /// Prints what the user should know, after the result so that it stays in sight. It is the
    /// last thing that a command does.
    pub fn conclude(&self, session: &Session, summary: &Summary) -> Outcome {
        session.leak();
        self.tell(&self.diagnostics(session, summary));
        tell_damage(&session.path, &summary.remarks)
    }

    /// All but damage. There are none with `-q`.
    pub fn diagnostics(&self, session: &Session, summary: &Summary) -> Vec<Diagnostic> {
        if self.quiet {
            return Vec::new();
        }
        let verbose = self.verbose > 0;
        let mut all = summary.diagnostics(verbose);
        all.extend(summary.stack_diagnostics(verbose));
        all.extend(session.symbolizer.diagnostics(&summary.usage, verbose));
        all
    }
}

/// `--header` and its kin.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct HeaderFlags {
    /// Start with what the recording says about its machine and its making
    #[arg(long)]
    pub header: bool,
    /// Show only that
    #[arg(long)]
    pub header_only: bool,
    /// Include the machine's topology there
    #[arg(short = 'I', long)]
    pub show_info: bool,
}

impl HeaderFlags {
    pub fn write(&self, out: &mut dyn Write, session: &Session) -> std::io::Result<()> {
        if self.header || self.header_only {
            let modified = session
                .path
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok();
            views::header_text::write(out, &session.header, modified, self.show_info)?;
        }
        Ok(())
    }
}
