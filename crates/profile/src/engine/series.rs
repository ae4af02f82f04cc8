//! One pass over the files of a continuous recording, each in its turn.

use std::sync::{Mutex, PoisonError};

use base::Diagnostic;
use base::text::counted;
use perfdata::series::Member;
use perfdata::{Events, Header, Provenance, Remarks};

use super::{Error, Request, Summary, Visitor};
use crate::session::Session;
use crate::session::series::{NEVER, Part, Series, times_within};

impl Series {
    /// [`Session::run`] for `whole`, the session of this series.
    pub(crate) fn run<V: Visitor>(
        &self,
        whole: &Session,
        request: &Request,
        new_visitor: impl Fn() -> V + Sync,
    ) -> Result<(Vec<V>, Summary), Error> {
        let visitors = Mutex::new(Vec::new());
        let idle = || visitors.lock().unwrap_or_else(PoisonError::into_inner);
        let mut summary = Summary::default();
        let mut with_other_events = Vec::new();
        let mut progress = Progress::of(&self.members, request);

        for member in &self.members {
            progress.begin(member);
            let (mut part, is_unfinished) = match self.open(member) {
                Part::Open {
                    session,
                    is_unfinished,
                } => (session, is_unfinished),
                Part::Gone => continue,
                Part::Unreadable(cause) => {
                    summary.remarks.merge(damage_of(member, cause));
                    continue;
                }
            };
            if !has_same_events(&part.header, &whole.header.events) {
                with_other_events.push(member);
                continue;
            }
            let Some(offset) = part.provenance.utc_offset else {
                let cause = "it does not say when it was recorded; read it by itself";
                summary.remarks.merge(damage_of(member, cause.into()));
                continue;
            };

            part.join(whole, offset);
            let request = request_of_part(request, &part.provenance);
            let reuse = || idle().pop().unwrap_or_else(&new_visitor);
            let (used, mut own) = part.run_alone(&request, &reuse)?;
            idle().extend(used);
            whole.symbolizer.continue_after(&part.symbolizer);

            if is_unfinished {
                own.remarks = Remarks::default();
            }
            name_damage(&mut own.remarks, member);
            summary.merge(own);
        }
        summary.notes.extend(left_out(&with_other_events));
        Ok((std::mem::take(&mut *idle()), summary))
    }
}

/// A visitor knows an event by its index. One that only tracks maps has no samples, and may differ.
fn has_same_events(part: &Header, whole: &Events) -> bool {
    part.events.iter().enumerate().all(|(index, event)| {
        event.attr.is_dummy() || whole.get(index).is_some_and(|it| it.name == event.name)
    })
}

fn request_of_part<'a>(whole: &Request<'a>, provenance: &Provenance) -> Request<'a> {
    let mut request = whole.clone();
    request.progress = None;
    for times in &mut request.window.times {
        let start = i64::try_from(*times.start()).unwrap_or(i64::MAX);
        let end = i64::try_from(*times.end()).map_or(i64::MAX, |last| last.saturating_add(1));
        *times = times_within(provenance, &(start..end)).unwrap_or(NEVER);
    }
    request
}

fn damage_of(member: &Member, cause: String) -> Remarks {
    let mut remarks = Remarks::default();
    remarks.add_damage(0, cause);
    name_damage(&mut remarks, member);
    remarks
}

fn name_damage(remarks: &mut Remarks, member: &Member) {
    for damage in &mut remarks.damage {
        damage.file = member.path.file_name().map(Into::into);
    }
}

fn left_out(members: &[&Member]) -> Option<Diagnostic> {
    let last = members.last()?.path.display();
    let files = counted(members.len() as u64, "file");
    let message = format!("left out {files} with other events than the newest has, up to {last}");
    Some(Diagnostic::warning(message).with_remedy("choose their time with --until"))
}

/// Counts the bytes of whole files.
struct Progress<'a> {
    tell: Option<super::Progress<'a>>,
    done: u64,
    total: u64,
}

impl<'a> Progress<'a> {
    fn of(members: &[Member], request: &Request<'a>) -> Progress<'a> {
        Progress {
            tell: request.progress,
            done: 0,
            total: members.iter().map(size_of_file).sum(),
        }
    }

    fn begin(&mut self, member: &Member) {
        if let Some(tell) = self.tell {
            tell(self.done.min(self.total), Some(self.total));
            self.done += size_of_file(member);
        }
    }
}

fn size_of_file(member: &Member) -> u64 {
    member.path.metadata().map_or(0, |found| found.len())
}
