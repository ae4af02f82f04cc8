//! The threads that take snapshots.
//!
//! Each traces one thread at a time. A target that is slow to stop then holds up no other, and no
//! tracer blocks in attaching while another tracee of its own waits to be reaped, which would
//! deadlock with that process's `exec`.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use super::snapshot::{self, Contents, Outcome, Request};
use crate::target::Thread;

/// Beyond this many snapshots at once, threads wait for the next tick.
const MAX_TRACERS: usize = 256;

pub(super) struct Answer {
    pub thread: Thread,
    pub outcome: Outcome,
    tracer: usize,
}

/// Dropping it ends each tracer once that has let its thread go.
pub(super) struct Tracers {
    contents: Contents,
    workload: Option<i32>,
    inboxes: Vec<Sender<Request>>,
    /// Indexes into `inboxes`.
    idle: Vec<usize>,
    outbox: Sender<Answer>,
    answers: Receiver<Answer>,
}

impl Tracers {
    /// `workload` is this process's child.
    pub fn new(contents: Contents, workload: Option<i32>) -> Tracers {
        let (outbox, answers) = mpsc::channel();
        Tracers {
            contents,
            workload,
            inboxes: Vec::new(),
            idle: Vec::new(),
            outbox,
            answers,
        }
    }

    /// Returns whether a tracer took the request, and so will answer it.
    pub fn submit(&mut self, request: Request) -> bool {
        match self.idle.pop().or_else(|| self.add_tracer()) {
            Some(tracer) => self.inboxes[tracer].send(request).is_ok(),
            None => false,
        }
    }

    /// `None` at the deadline.
    pub fn next_answer(&mut self, deadline: Instant) -> Option<Answer> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let answer = self.answers.recv_timeout(patience).ok()?;
        self.idle.push(answer.tracer);
        Some(answer)
    }

    fn add_tracer(&mut self) -> Option<usize> {
        let tracer = self.inboxes.len();
        if tracer == MAX_TRACERS {
            return None;
        }
        let (inbox, requests) = mpsc::channel::<Request>();
        let outbox = self.outbox.clone();
        let contents = self.contents;
        let workload = self.workload;
        let builder = thread::Builder::new().name("ptrace-tracer".into());
        let started = builder.spawn(move || {
            for request in requests {
                _ = outbox.send(Answer {
                    thread: request.thread,
                    outcome: snapshot::take(&request, contents, workload),
                    tracer,
                });
            }
        });
        started.ok()?;
        self.inboxes.push(inbox);
        Some(tracer)
    }
}
