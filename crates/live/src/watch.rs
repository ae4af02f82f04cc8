//! An analysis of live events, for `trace` and `lock contention`. This thread drains the ring
//! buffers, and another runs the analysis as if on a recording.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use base::Diagnostic;
use profile::Session;
use record::event::Event;
use record::sampling::Sampling;
use record::{Ending, Notice, Plan, Streaming};
use symbols::LocalHost;
use symbols::kernel::Running;

use crate::rounds::Rounds;
use crate::{Error, Unwinding, feed, this_machine};

/// So many rounds wait for an analysis that is slow. After that the kernel counts losses.
const WAITING_ROUNDS: usize = 32;

/// Events that are open and not yet on. Its user calls `enable`, and then `run`.
pub struct Watch<'a> {
    streaming: Streaming<'a>,
    names: symbols::Options,
}

/// What an analysis gave, and how the measurement ended.
pub struct Watched<T> {
    pub result: T,
    pub session: Session,
    pub ending: Ending,
}

impl<'a> Watch<'a> {
    /// Without `names_kernel`, the kernel's addresses have no names, which saves reading them.
    pub fn open(
        events: Vec<Event>,
        sampling: &Sampling,
        plan: &'a mut Plan,
        names: symbols::Options,
        names_kernel: bool,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Watch<'a>, Error> {
        let unwinding = Unwinding::new(names.clone());
        let start_unwinder = |layouts| unwinding.start(layouts);
        let mut streaming = Streaming::open(events, sampling, plan, &start_unwinder, notes)?;
        let mut kernel = None;
        if names_kernel {
            kernel = Some(Running::new(Arc::new(LocalHost), names.clone()));
        }
        streaming.describe(kernel.as_ref(), notes);
        Ok(Watch { streaming, names })
    }

    /// The workload, or the processes that were named; `None` where all are watched.
    pub fn processes(&self) -> Option<&[i32]> {
        self.streaming.sampler().processes()
    }

    pub fn enable(&self) -> Result<(), Error> {
        Ok(self.streaming.enable()?)
    }

    /// `analyse` reads the session once. It may end the measurement early by setting the flag that
    /// it is given, or by returning.
    pub fn run<T: Send>(
        self,
        tell: &mut dyn FnMut(Notice),
        analyse: impl FnOnce(&Session, &AtomicBool) -> T + Send,
    ) -> Result<Watched<T>, Error> {
        let header = feed::header(self.streaming.sampler())?;
        let symbolizer = this_machine::symbolizer(&header, self.names)?;
        let (queue, rounds) = mpsc::sync_channel(WAITING_ROUNDS);
        let source = Box::new(Rounds(rounds));
        let session = Session::new("the live events".into(), header, source, symbolizer);
        let is_done = AtomicBool::new(false);

        let (result, ending) = std::thread::scope(|scope| {
            let analysis = std::thread::Builder::new().spawn_scoped(scope, || {
                let result = analyse(&session, &is_done);
                is_done.store(true, Ordering::Relaxed);
                result
            })?;
            let is_done = &is_done;
            let mut deliver = move |round| {
                if is_done.load(Ordering::Relaxed) || queue.send(round).is_err() {
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            };
            let ending = self.streaming.run(&mut deliver, tell);
            // That closes the queue, which is how the analysis learns of the end.
            drop(deliver);
            let result = analysis
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok::<_, Error>((result, ending?))
        })?;
        Ok(Watched {
            result,
            session,
            ending,
        })
    }
}
