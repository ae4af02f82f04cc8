//! What `report`, `export` and `diff` read besides a recording: the folder of a continuous one, and
//! folded stacks.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use perfdata::series;
use profile::trace::Itrace;
use profile::{Input, Series, Session};
use symbols::LocalHost;

use crate::flags::times::{self, Period};
use crate::flags::{FilterFlags, ReadFlags, WallFlags};

type Prepare = dyn Fn(Session) -> anyhow::Result<Session> + Send + Sync;

#[derive(Clone)]
pub struct Opener {
    read: ReadFlags,
    itrace: Option<Itrace>,
    wall: WallFlags,
    prepare: Arc<Prepare>,
}

impl Opener {
    /// `prepare` does what flags do to a session before it is read. In a folder, each file has one.
    pub fn new(
        read: &ReadFlags,
        itrace: Option<Itrace>,
        wall: &WallFlags,
        prepare: impl Fn(Session) -> anyhow::Result<Session> + Send + Sync + 'static,
    ) -> Opener {
        Opener {
            read: read.clone(),
            itrace,
            wall: wall.clone(),
            prepare: Arc::new(prepare),
        }
    }

    /// One session for all that `path` has of the time that the filters ask for.
    pub fn open(&self, path: &Path, filters: &FilterFlags) -> anyhow::Result<Session> {
        let period = filters.period()?;
        if let Some(series) = self.find_series(path, &period)? {
            return series.into_session(&period).map_err(anyhow::Error::msg);
        }
        if self.wall.are_given() {
            return self.open_member(path);
        }
        let input = Input::open_or_fold(path, Arc::new(LocalHost), self.read.symbols.options())?;
        for diagnostic in &input.diagnostics {
            crate::console::tell(diagnostic);
        }
        (self.prepare)(self.read.session_of(input, self.itrace.clone())?)
    }

    fn open_member(&self, path: &Path) -> anyhow::Result<Session> {
        (self.prepare)(self.wall.open(&self.read, path, self.itrace.clone())?)
    }

    /// `None` if `path` is no folder of a continuous recording. It fails if that has no file of the
    /// period.
    pub fn find_series(&self, path: &Path, period: &Period) -> anyhow::Result<Option<Series>> {
        let opener = self.clone();
        let open = move |member: &Path| opener.open_member(member).map_err(|it| format!("{it:#}"));
        let name = path.display();
        let found = Series::find(path, period, Box::new(open));
        let Some(series) = found.with_context(|| format!("cannot list {name}"))? else {
            let is_emptied =
                path.join(series::CACHE).is_dir() && perfdata::Opened::at(path).is_err();
            anyhow::ensure!(!is_emptied, "{name} holds no recording");
            return Ok(None);
        };
        if series.members.is_empty() {
            let first = times::local(series.span.start);
            let last = times::local(series.span.end);
            anyhow::bail!(
                "{name} has nothing {}; its files lie between {first} and {last}",
                times::describe(period)
            );
        }
        Ok(Some(series))
    }
}
