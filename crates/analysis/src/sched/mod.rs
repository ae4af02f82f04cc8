//! What the scheduler's tracepoints say: `sched latency`, `timehist` and `map`.

mod events;
pub mod latency;
pub mod map;
pub mod timehist;
pub mod transitions;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] profile::Error),
    #[error(
        "the recording has no sched:sched_switch events with their times, CPUs and fields; make \
         one with `ferf sched record`"
    )]
    NoSwitches,
}
