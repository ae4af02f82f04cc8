//! `--call-graph auto`: unwinds each sample's copy of the stack while the recording runs.
//!
//! ```text
//! rings -> queue (draining thread) -> batch -> worker (unwinding thread) -> queue -> sink
//! ```
//!
//! `Stacks::user_chain` is where one sample's user stack becomes a chain.

mod batch;
mod queue;
mod runtimes;
mod span_cgroups;
mod stacks;
mod wall;
mod worker;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use base::Diagnostic;
use profile::LiveUnwinder;
use record::sampling::{Layouts, Unwinder};

use self::queue::Queue;
use self::stacks::Stacks;
use self::worker::Worker;
use crate::this_machine;

/// Starts the unwinder of one recording or feed, and tells afterwards how it went.
pub struct Unwinding {
    names: symbols::Options,
    /// The unwinding thread locks it for each batch.
    stacks: OnceLock<Arc<Mutex<Stacks>>>,
}

impl Unwinding {
    /// `names` says where debug files are, for binaries whose unwind tables are only there.
    pub fn new(names: symbols::Options) -> Unwinding {
        let names = symbols::Options {
            // Samples cannot wait for a download.
            debuginfod: None,
            ..names
        };
        Unwinding {
            names,
            stacks: OnceLock::new(),
        }
    }

    /// Its thread ends when the unwinder is dropped.
    pub fn start(&self, layouts: Layouts) -> record::Result<Box<dyn Unwinder>> {
        let header = this_machine::bare_header(&layouts.sampled);
        let symbolizer = this_machine::symbolizer(&header, self.names.clone())
            .map_err(|error| record::Error::Failed(error.to_string()))?;
        let stacks = Arc::new(Mutex::new(Stacks::new(LiveUnwinder::new(
            &header, symbolizer,
        ))));
        _ = self.stacks.set(stacks.clone());

        let worker = Worker::new(layouts.clone(), stacks, header.features.arch());
        match Queue::start(layouts, worker) {
            Ok(queue) => Ok(Box::new(queue)),
            Err(cause) => Err(record::Error::Io {
                what: "cannot start a thread for unwinding".into(),
                cause,
            }),
        }
    }

    /// For a recording of waits whose threads could not all be read.
    pub fn warning_about_sleepers(&self) -> Option<Diagnostic> {
        let stacks = self.stacks.get()?;
        let stacks = stacks.lock().unwrap_or_else(PoisonError::into_inner);
        if stacks.forbidden_looks == 0 {
            return None;
        }
        let warning = "some waits have no stack, since this user may not read their threads";
        let remedy = "start the program under ferf, run ferf as root, or set \
                      kernel.yama.ptrace_scope to 0";
        Some(Diagnostic::warning(warning).with_remedy(remedy))
    }

    /// How many stacks ended early so far, and why. Without `verbose`, rare causes are left out.
    pub fn diagnostics(&self, verbose: bool) -> Vec<Diagnostic> {
        let Some(stacks) = self.stacks.get() else {
            return Vec::new();
        };
        let stacks = stacks.lock().unwrap_or_else(PoisonError::into_inner);
        stacks.diagnostics(verbose)
    }
}
