//! The unwinding thread: puts a batch in time order, and writes its samples with their chains.

use std::sync::{Arc, Mutex, PoisonError};

use base::{Arch, Endian};
use perfdata::sample::marker;
use perfdata::{Body, CpuMode, Events, Record, RecordKind, Sample, SamplePlan, Sink, Words};
use record::sampling::Layouts;
use symbols::user::RuntimeFunction;

use super::batch::{Batch, Entry, plans};
use super::span_cgroups::SpanCgroups;
use super::stacks::Stacks;
use super::wall::Accounting;

pub(super) struct Worker {
    /// As they are written.
    events: Events,
    /// By event; `None` for one whose samples pass unchanged.
    plans: Vec<Option<SamplePlan>>,
    stacks: Arc<Mutex<Stacks>>,
    /// Where waits are recorded.
    accounting: Option<Accounting>,
    span_cgroups: Option<SpanCgroups>,
    /// Both are kept only to save allocations.
    user_chain: Vec<u64>,
    encoded_chain: Vec<u8>,
}

impl Worker {
    pub fn new(layouts: Layouts, stacks: Arc<Mutex<Stacks>>, arch: Option<Arch>) -> Worker {
        Worker {
            plans: plans(&layouts),
            span_cgroups: SpanCgroups::new(&layouts),
            accounting: layouts
                .wall
                .map(|wall| Accounting::new(wall, layouts.delivered.clone(), arch)),
            events: layouts.delivered,
            stacks,
            user_chain: Vec::new(),
            encoded_chain: Vec::new(),
        }
    }

    pub fn convert(&mut self, batch: &mut Batch) {
        let stacks = self.stacks.clone();
        let stacks = &mut *stacks.lock().unwrap_or_else(PoisonError::into_inner);

        // A library may be mapped on one CPU and run on another, whose ring was drained first.
        batch.entries.sort_by_key(|entry| entry.time);
        for &entry in &batch.entries {
            if let Some(record) = Record::first_of(&batch.input[entry.offset..], Endian::NATIVE) {
                self.convert_record(&record, entry, stacks, &mut batch.output);
            }
        }
        if batch.is_description {
            batch.output.clear();
            stacks.runtimes.start_new_file();
        }

        if let Some(cgroups) = &mut self.span_cgroups {
            cgroups.see(&batch.output);
        }
        match &mut self.accounting {
            Some(accounting) if batch.is_description => accounting.start_new_file(),
            Some(accounting) => accounting.convert(&mut batch.output, batch.pulse, stacks),
            None => {}
        }
        if let Some(cgroups) = &mut self.span_cgroups {
            cgroups.add_to_spans(&mut batch.output);
        }

        stacks.end_batch();
        batch.patience = stacks.patience();
    }

    fn convert_record(
        &mut self,
        record: &Record,
        entry: Entry,
        stacks: &mut Stacks,
        output: &mut Vec<u8>,
    ) {
        if record.kind != RecordKind::SAMPLE {
            if let Some(body) = Body::parse(record) {
                stacks.apply(&body, entry.time);
            }
            output.extend_from_slice(record.bytes);
        } else if let Some(event) = self.events.index_of(record)
            && let Some(plan) = &self.plans[event]
            && let Some(sample) = plan.decode(record)
        {
            self.user_chain.clear();
            if entry.lacks_stack {
                stacks.skip(&sample, &mut self.user_chain);
            } else {
                let copy_size = self.events[event].attr.sample_stack_user as usize;
                stacks.user_chain(&sample, copy_size, &mut self.user_chain);
            }
            for function in stacks.runtimes.take_new_functions() {
                function.write(&self.events[event].attr, &sample.sample_id(), output);
            }
            self.write_sample(sample, event, output);
        } else {
            output.extend_from_slice(record.bytes);
        }
    }

    /// Writes it with `user_chain` after the kernel's frames.
    fn write_sample(&mut self, mut sample: Sample, event: usize, output: &mut Vec<u8>) {
        // A Python or Java function has taken the place of the sampled instruction.
        if sample.mode == CpuMode::User
            && let Some(&innermost) = self.user_chain.first()
            && RuntimeFunction::has_address(innermost)
        {
            sample.ip = innermost;
        }
        self.encoded_chain.clear();
        let mut chain = Sink::new(&mut self.encoded_chain, Endian::NATIVE);
        chain.words(sample.callchain.iter());
        if !self.user_chain.is_empty() {
            chain
                .u64(marker::USER)
                .words(self.user_chain.iter().copied());
        }

        let attr = &self.events[event].attr;
        let mut sink = Sink::new(output, Endian::NATIVE);
        let with_chain = Sample {
            callchain: Words::new(&self.encoded_chain, Endian::NATIVE),
            ..sample.clone()
        };
        // Only a sample with very much raw data has no room for its chain.
        if !with_chain.encode(&mut sink, attr) {
            sample.encode(&mut sink, attr);
        }
    }
}
