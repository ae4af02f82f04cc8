//! Turns a probe's description, such as `vfs_read:3 file->f_flags`, into lines for the kernel's
//! `kprobe_events` or `uprobe_events`, and installs them.
//!
//! `ferf probe` is the only caller. It parses a [`Description`], opens a [`Target`], asks that for
//! a [`Target::plan`], and hands the plan to [`add`]. Only [`add`] and [`remove`] change the
//! machine. Nothing is printed: warnings are pushed onto the caller's list of diagnostics.
//!
//! Inside, `syntax` reads the description, `sites` finds its addresses in an `image`, `arguments`
//! says how to fetch each `value` there, and `plan` puts the definitions together.

mod arguments;
mod definition;
mod dwarf;
mod error;
mod features;
mod image;
mod install;
mod listing;
mod markers;
mod name;
mod paths;
mod plan;
mod queries;
mod registers;
mod sites;
mod source;
mod summary;
mod syntax;
mod target;
mod value;

pub use arguments::Visible;
pub use definition::{Definition, Fetch};
pub use error::{Error, FetchError, Result, SyntaxError};
pub use install::{add, installed, remove};
pub use listing::{ListedLine, Listing};
pub use markers::marker_events;
pub use paths::PathProbes;
pub use plan::Probe;
pub use queries::VisibleAt;
pub use summary::summarize;
pub use syntax::{Description, Filter, LineRange};
pub use target::{Settings, Subject, Target};
