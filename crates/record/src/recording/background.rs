//! A thread for slow work, so that the ring buffers keep being drained.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order. The thread starts with the first.
#[derive(Default)]
pub(super) struct BackgroundQueue(Option<Worker>);

struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

impl BackgroundQueue {
    pub fn run(&mut self, job: impl FnOnce() + Send + 'static) {
        let worker = self.0.get_or_insert_with(Worker::start);
        _ = worker.jobs.send(Box::new(job));
    }

    /// Waits for all jobs.
    pub fn finish(&mut self) {
        if let Some(Worker { jobs, thread }) = self.0.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}

impl Worker {
    fn start() -> Worker {
        let (jobs, queue) = channel::<Job>();
        let thread = std::thread::spawn(move || {
            for job in queue {
                job();
            }
        });
        Worker { jobs, thread }
    }
}
