//! The flags for reading wall-clock profiles.

use std::path::Path;

use base::Diagnostic;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use perfdata::wall::{Role, State};
use profile::trace::Itrace;
use profile::wall::{self, Converted};
use profile::{Input, Session};

use crate::flags::ReadFlags;
use crate::open::open_input;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct WallFlags {
    /// Weigh stacks by wall-clock time, in any recording that has context switches (the default
    /// after `record --wall`)
    #[arg(long)]
    pub wall: bool,
    /// Leave out the threads that only wait for work
    #[arg(long)]
    pub hide_idle: bool,
    /// Only the time in these states
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = state_parser())]
    pub state: Vec<State>,
}

fn state_parser() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.map(State::name)).try_map(|name| {
        let mut states = State::ALL.into_iter();
        states.find(|state| state.name() == name).ok_or("unknown")
    })
}

impl WallFlags {
    pub fn are_given(&self) -> bool {
        self.wall || self.hide_idle || !self.state.is_empty()
    }

    /// As [`ReadFlags::open_decoding`], with these flags applied to the session.
    pub fn open(
        &self,
        read: &ReadFlags,
        path: &Path,
        itrace: Option<Itrace>,
    ) -> anyhow::Result<Session> {
        let input = open_input(path, read.symbols.options())?;
        self.session_of(read, input, path, itrace)
    }

    /// The same, where `path` has been opened as `input`.
    pub fn session_of(
        &self,
        read: &ReadFlags,
        input: Input,
        path: &Path,
        itrace: Option<Itrace>,
    ) -> anyhow::Result<Session> {
        if !self.are_given() {
            return read.session_of(input, itrace);
        }

        let header = input.reader.header();
        let is_ready = if self.wall || self.hide_idle {
            wall::has(header, Role::WallClock)
        } else {
            wall::has_states(header)
        };
        let mut converted = None;
        let mut session = if is_ready {
            input.into_session()?
        } else {
            let made =
                read.with_progress(read.whole(), |request| Converted::new(input, &request))?;
            read.tell(&made.diagnostics());
            converted.insert(made).session()?
        };

        if self.hide_idle {
            anyhow::ensure!(
                converted.is_some() || path.is_file() || path.is_dir(),
                "--hide-idle reads the recording twice, so it takes no pipe; save it to a file"
            );
            let idle = wall::idle_threads(&session, &read.whole())?;
            session = match &converted {
                Some(converted) => converted.session()?,
                None => read.open(path)?,
            };
            if idle.are_all {
                let message = format!("every thread of {} only waited for work", path.display());
                read.tell(&[Diagnostic::warning(message).with_remedy("leave out --hide-idle")]);
            }
            session.wall_filter.hidden_threads = idle.tids;
        }
        session.wall_filter.states.clone_from(&self.state);
        Ok(session)
    }
}
