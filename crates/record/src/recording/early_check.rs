//! Has the first call chains of `-g` judged while the recording goes on, so that its user learns
//! within seconds that they break, and not after the load has ended.

use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use base::Diagnostic;
use perfdata::{AttrFlags, Events, SampleType};

/// A program's start says little about its work.
const FIRST_CHECK: Duration = Duration::from_secs(1);
/// Records after these are not looked at.
const MAX_RECORDS_SIZE: usize = 4 << 20;

pub enum ChainVerdict {
    /// There are too few user stacks to tell.
    Undecided,
    Sound,
    MostlyBroken(Diagnostic),
}

/// Judges the frame-pointer chains among the first records of a recording.
pub type JudgeChains<'a> = dyn Fn(&Events, &[u8]) -> ChainVerdict + Sync + 'a;

pub(super) struct EarlyCheck<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// `None` once there is a verdict, or if none is wanted.
    judge: Option<&'env JudgeChains<'env>>,
    events: Events,
    records: Vec<u8>,
    max_size: usize,
    /// How many samples had come at the last check.
    judged_samples: u64,
    first_sample: Option<Instant>,
    running: Option<ScopedJoinHandle<'scope, ChainVerdict>>,
}

impl<'scope, 'env> EarlyCheck<'scope, 'env> {
    /// `existing` describes the processes that ran before the recording.
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        judge: Option<&'env JudgeChains<'env>>,
        events: &Events,
        existing: Vec<u8>,
    ) -> Self {
        let mut check = EarlyCheck {
            scope,
            judge,
            events: events.clone(),
            judged_samples: 0,
            max_size: existing.len() + MAX_RECORDS_SIZE,
            records: existing,
            first_sample: None,
            running: None,
        };
        if !events.iter().any(follows_frame_pointers) {
            check.stop();
        }
        check
    }

    pub fn add(&mut self, records: &[u8]) {
        if self.judge.is_some() && self.records.len() < self.max_size {
            self.records.extend_from_slice(records);
        }
    }

    /// Starts a check if one is due, and gives the warning of one that has ended.
    pub fn poll(&mut self, samples: u64) -> Option<Diagnostic> {
        let judge = self.judge?;
        if let Some(running) = &self.running {
            return if running.is_finished() {
                self.finish()
            } else {
                None
            };
        }
        if samples == 0
            || self.first_sample.get_or_insert_with(Instant::now).elapsed() < FIRST_CHECK
        {
            return None;
        }

        // Each check has twice the samples of the one before, which bounds their number.
        if samples >= 2 * self.judged_samples {
            self.judged_samples = samples;
            let events = self.events.clone();
            let records = self.records.clone();
            self.running = Some(self.scope.spawn(move || judge(&events, &records)));
        }
        None
    }

    /// Waits for a check that is running.
    pub fn finish(&mut self) -> Option<Diagnostic> {
        let warning = match self.running.take()?.join().ok()? {
            ChainVerdict::Undecided if self.records.len() < self.max_size => return None,
            ChainVerdict::Undecided | ChainVerdict::Sound => None,
            ChainVerdict::MostlyBroken(warning) => Some(warning),
        };
        self.stop();
        warning
    }

    fn stop(&mut self) {
        self.judge = None;
        self.records = Vec::new();
    }
}

fn follows_frame_pointers(perfdata::Event { attr, .. }: &perfdata::Event) -> bool {
    attr.sample_type.contains(SampleType::CALLCHAIN)
        && !attr.sample_type.contains(SampleType::BRANCH_STACK)
        && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER)
        && !attr.has_unwound_chains()
        && !attr.is_dummy()
}
