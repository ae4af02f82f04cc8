//! One file for each subcommand: its flags, and what it calls. `cli` lists and starts them.

pub mod annotate;
pub mod archive;
pub mod buildid_cache;
pub mod buildid_list;
pub mod check;
pub mod config;
pub mod diff;
pub mod doctor;
pub mod evlist;
pub mod export;
pub mod generate;
pub mod inject;
pub mod kallsyms;
pub mod kvm;
pub mod list;
pub mod probe;
pub mod profile;
pub mod record;
pub mod report;
pub mod sched;
pub mod script;
pub mod stat;
pub mod test;
pub mod top;
pub mod version;
