//! The draining thread's end: copies records out of the rings, and bounds what waits for the
//! unwinding thread.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use base::Endian;
use perfdata::{Events, Record, RecordKind, Records, SamplePlan, Sink};
use record::sampling::{Layouts, Pulse, Unwinder};

use super::batch::{Batch, Entry, plans};
use super::worker::Worker;

/// When this much waits, samples lose their stack copies. They stay, with their kernel frames and
/// the sampled user address, and are marked as cut.
const MAX_WAITING_STACKS: usize = 24 << 20;
/// When even those take this much, draining stops, and the kernel counts what it loses.
const MAX_WAITING: usize = 32 << 20;
/// Buffers that are larger, or more, are not kept for reuse.
const MAX_SPARE_SIZE: usize = 4 << 20;
const MAX_SPARES: usize = 2;

pub(super) struct Queue {
    /// As the kernel writes their samples.
    events: Events,
    /// By event; `None` for one whose samples pass unchanged.
    plans: Vec<Option<SamplePlan>>,
    to_worker: Sender<Batch>,
    from_worker: Receiver<Batch>,
    current: Batch,
    spares: Vec<Batch>,
    /// The batches that the worker has, and the bytes of their input.
    waiting_batches: usize,
    waiting_bytes: usize,
    finished: Vec<u8>,
    patience: Option<Duration>,
}

impl Queue {
    pub fn start(layouts: Layouts, mut worker: Worker) -> io::Result<Queue> {
        let (to_worker, inbox) = mpsc::channel::<Batch>();
        let (outbox, from_worker) = mpsc::channel();
        std::thread::Builder::new()
            .name("unwind".into())
            .spawn(move || {
                for mut batch in inbox {
                    worker.convert(&mut batch);
                    if outbox.send(batch).is_err() {
                        break;
                    }
                }
            })?;
        Ok(Queue::new(layouts, to_worker, from_worker))
    }

    fn new(layouts: Layouts, to_worker: Sender<Batch>, from_worker: Receiver<Batch>) -> Queue {
        Queue {
            plans: plans(&layouts),
            events: layouts.sampled,
            to_worker,
            from_worker,
            current: Batch::default(),
            spares: Vec::new(),
            waiting_batches: 0,
            waiting_bytes: 0,
            finished: Vec::new(),
            patience: None,
        }
    }

    fn push_record(&mut self, record: &Record) {
        let batch = &mut self.current;
        let mut entry = Entry {
            time: 0,
            offset: batch.input.len(),
            lacks_stack: false,
        };
        if record.kind != RecordKind::SAMPLE {
            entry.time = self.events.sample_id(record).time;
            batch.input.extend_from_slice(record.bytes);
        } else if let Some(event) = self.events.index_of(record)
            && let Some(plan) = &self.plans[event]
            && let Some(mut sample) = plan.decode(record)
        {
            entry.time = sample.time;
            // No cgroup has this id. Some kernels put it one word too late where the copy is empty.
            if sample.cgroup == 0 && sample.user_stack.is_empty() {
                sample.cgroup = sample.data_page_size;
            }
            if self.waiting_bytes + batch.input.len() > MAX_WAITING_STACKS {
                entry.lacks_stack = true;
                sample.user_stack = &[];
            }
            // This leaves out the unfilled rest of the copy, which is most of it.
            let mut sink = Sink::new(&mut batch.input, Endian::NATIVE);
            sample.encode(&mut sink, &self.events[event].attr);
        } else {
            entry.time = self.events.sample_time(record);
            batch.input.extend_from_slice(record.bytes);
        }
        batch.entries.push(entry);
    }

    fn collect_finished(&mut self) {
        while let Ok(batch) = self.from_worker.try_recv() {
            self.accept(batch);
        }
    }

    fn wait_for_one(&mut self) {
        let batch = self.from_worker.recv();
        self.accept(batch.expect("the unwinding thread ends only after its queue"));
    }

    fn accept(&mut self, mut batch: Batch) {
        self.waiting_batches -= 1;
        self.waiting_bytes -= batch.input.len();
        self.finished.extend_from_slice(&batch.output);
        self.patience = batch.patience;
        if self.spares.len() < MAX_SPARES && batch.input.capacity() <= MAX_SPARE_SIZE {
            batch.clear();
            self.spares.push(batch);
        }
    }
}

impl Unwinder for Queue {
    fn describe(&mut self, records: &[u8]) {
        self.submit();
        self.push(records);
        self.current.is_description = !records.is_empty();
        self.submit();
    }

    fn push(&mut self, records: &[u8]) {
        self.collect_finished();
        for (_, record) in Records::new(records, Endian::NATIVE) {
            self.push_record(&record);
        }
    }

    fn pulse(&mut self, pulse: Pulse) {
        self.current.pulse = Some(pulse);
    }

    fn submit(&mut self) {
        self.collect_finished();
        if self.current.entries.is_empty() && self.current.pulse.is_none() {
            return;
        }
        let next = self.spares.pop().unwrap_or_default();
        let batch = std::mem::replace(&mut self.current, next);
        self.waiting_batches += 1;
        self.waiting_bytes += batch.input.len();
        // If the thread has ended, the next wait finds out.
        _ = self.to_worker.send(batch);

        while self.waiting_bytes > MAX_WAITING {
            self.wait_for_one();
        }
    }

    fn flush(&mut self) {
        while self.is_busy() {
            self.wait_for_one();
        }
    }

    fn take(&mut self) -> Vec<u8> {
        self.collect_finished();
        std::mem::take(&mut self.finished)
    }

    fn is_busy(&self) -> bool {
        self.waiting_batches > 0
    }

    fn patience(&self) -> Option<Duration> {
        self.patience
    }
}

#[cfg(test)]
mod tests {
    use perfdata::{Event, EventAttr, Sample, SampleType};

    use super::*;

    const STACK_SIZE: usize = 60_000;

    fn layouts() -> Layouts {
        let mut event = Event {
            attr: EventAttr {
                sample_type: SampleType::TIME | SampleType::STACK_USER,
                sample_stack_user: STACK_SIZE as u32,
                ..EventAttr::default()
            },
            ..Event::default()
        };
        let sampled = Events::new(vec![event.clone()]);
        event.attr.sample_type -= SampleType::STACK_USER;
        let delivered = Events::new(vec![event]);
        Layouts {
            sampled,
            delivered,
            wall: None,
        }
    }

    #[test]
    fn behind_a_stalled_worker_samples_lose_their_stacks_but_are_all_kept() {
        let layouts = layouts();
        let mut record = Vec::new();
        let sample = Sample {
            user_stack: &[7; STACK_SIZE],
            ..Sample::default()
        };
        sample.encode(
            &mut Sink::new(&mut record, Endian::NATIVE),
            &layouts.sampled[0].attr,
        );
        let (to_worker, inbox) = mpsc::channel();
        let (outbox, from_worker) = mpsc::channel();
        let mut queue = Queue::new(layouts, to_worker, from_worker);

        for _ in 0..1000 {
            queue.push(&record);
            queue.submit();
        }
        let batches: Vec<Batch> = inbox.try_iter().collect();
        let held: usize = batches.iter().map(|batch| batch.input.len()).sum();
        let with_stacks = batches.iter().filter(|batch| !batch.entries[0].lacks_stack);
        assert_eq!(batches.len(), 1000);
        assert_eq!(
            with_stacks.count(),
            MAX_WAITING_STACKS.div_ceil(record.len())
        );
        assert!(held < MAX_WAITING);

        // Once the worker has caught up, stacks are kept again.
        for batch in batches {
            outbox.send(batch).unwrap();
        }
        queue.push(&record);
        queue.submit();
        assert!(!inbox.recv().unwrap().entries[0].lacks_stack);
    }
}
