//! A thread for slow work, so that the ring buffers keep being drained.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

type Errand = Box<dyn FnOnce() + Send>;

/// Runs errands in order. The thread starts with the first.
#[derive(Default)]
pub(super) struct Errands(Option<(Sender<Errand>, JoinHandle<()>)>);

impl Errands {
    pub fn run(&mut self, errand: impl FnOnce() + Send + 'static) {
        let (queue, _) = self.0.get_or_insert_with(|| {
            let (queue, errands) = channel::<Errand>();
            (
                queue,
                std::thread::spawn(move || errands.into_iter().for_each(|errand| errand())),
            )
        });
        _ = queue.send(Box::new(errand));
    }

    pub fn finish(&mut self) {
        if let Some((queue, thread)) = self.0.take() {
            drop(queue);
            _ = thread.join();
        }
    }
}
