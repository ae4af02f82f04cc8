//! The engine: turns records into resolved, aggregated samples.
//!
//! Open a recording as an [`Input`] and make a [`Session`] of it. Say in a [`Query`] what is
//! wanted of it. Then read it once, in one of three ways:
//!
//! - [`Profile::collect`] folds its samples into distinct stacks, for tables, trees and pictures.
//! - [`Session::run`] shows each sample to one of several [`Visitor`]s, which share no state.
//! - [`Session::run_ordered`] feeds one [`OrderedAnalysis`], which keeps state in time order.
//!
//! The crate makes no system calls of its own, knows no output format and prints nothing. It looks
//! at the analysing machine only through the [`symbols::Host`] that it is given.

mod aggregate;
mod catalog;
mod describe;
mod engine;
pub mod filter;
mod hits;
pub mod inject;
mod input;
mod live_unwinder;
mod namesakes;
mod query;
mod reshape;
mod resolver;
mod session;
mod sleeping_thread;
mod stacks;
mod timeline;
pub mod trace;
pub mod typed_name;
mod unwind;
pub mod wall;

pub use aggregate::{Collector, Context, Profile, Stack};
pub use catalog::{
    Catalog, Detail, Frame, FrameId, FunctionKey, ObjectEntry, ObjectId, SourceLine, Symbol,
    SymbolId, UNKNOWN, unnamed_label,
};
pub use engine::{
    Batch, Error, Extractor, Order, OrderedAnalysis, Progress, Request, Summary, Visit, Visitor,
};
pub use filter::{CgroupFilter, Selection, Window};
pub use hits::{Hit, hits};
pub use input::{
    ArchiveError, FOLDED_OBJECT, FoldedError, Input, OpenError, folded_to_recording, recorded,
    tracepoints,
};
pub use live_unwinder::{GeneratedCode, LiveUnwinder, UserFrame, UserStack};
pub use namesakes::{Declaration, FullName, Namesakes};
pub use query::{Dimensions, Labeler, ParentRule, Query, Regex, StackRules};
pub use reshape::{Reshaper, Reshaping};
pub use resolver::{DataPlace, Resolver, Variable};
pub use session::Session;
pub use session::series::{self, Series};
pub use sleeping_thread::{Footing, SleepingThread};
pub use stacks::{StackId, StackTable, Weight};
pub use timeline::{Cgroup, CgroupId, CommId, ThreadInfo, Timeline};
pub use unwind::{FramePointerStacks, GeneratedStepError};
