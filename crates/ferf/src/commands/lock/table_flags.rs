//! The flags that `lock contention` and `lock report` share.

use std::path::PathBuf;

use analysis::locks::Contention;
use base::Diagnostic;
use base::text::counted;
use profile::{Session, Summary};
use views::locks::{Figure, Layout};

use crate::exit::Outcome;
use crate::flags::{InputFlags, ReadFlags};
use crate::output;

#[derive(clap::Args)]
#[command(mut_arg("vmlinux", |flag| flag.short(None)))]
pub struct LockTableFlags {
    #[command(flatten)]
    pub input: InputFlags,
    /// Write the table to this file, and not to standard error
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Sort by acquired, contended, avg_wait, wait_total, wait_max or wait_min
    #[arg(short, long, value_name = "KEY")]
    key: Option<Figure>,
    /// The columns, of the same names
    #[arg(short = 'F', long, value_name = "KEYS", value_delimiter = ',')]
    field: Vec<Figure>,
    /// Show only the first N rows
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<usize>,
    #[command(flatten)]
    pub read: ReadFlags,
}

impl LockTableFlags {
    pub fn open(&self) -> anyhow::Result<Session> {
        let path = self.input.path();
        if let Some(output) = &self.output {
            output::refuse_to_replace(&[path], output)?;
        }
        self.read.open(path)
    }

    pub fn layout(&self, usual_figures: &[Figure], usual_sort: Figure) -> Layout {
        Layout {
            figures: if self.field.is_empty() {
                usual_figures.to_vec()
            } else {
                self.field.clone()
            },
            sort: self.key.unwrap_or(usual_sort),
            most_rows: self.entries,
            separator: None,
            quiet: self.read.quiet,
        }
    }

    pub fn conclude(
        &self,
        session: &Session,
        contention: &Contention,
        summary: &Summary,
    ) -> Outcome {
        let mut notes = Vec::new();
        if !contention.doubtful_names.is_empty() {
            let names = contention.doubtful_names.join(" or ");
            let message = format!(
                "no wait was for a lock named {names}, but some were for locks without a name"
            );
            let remedy = "only global variables have one, which takes --kallsyms or --vmlinux; \
                          choose other locks by a caller (-S), or by an address that -l shows";
            notes.push(Diagnostic::warning(message).with_remedy(remedy));
        } else if contention.rows.is_empty() {
            notes.push(
                Diagnostic::note("no thread waited for such a lock of the kernel").with_remedy(
                    "a program's own locks are futexes, which `ferf trace -s -e futex` times",
                ),
            );
        }
        if contention.unknown > 0 {
            let waits = counted(contention.unknown, "wait");
            let message = format!("the times lack {waits} during which events were lost");
            notes.push(Diagnostic::warning(message).with_remedy("use larger buffers (-m)"));
        }
        if contention.without_caller > 0 {
            let waits = counted(contention.without_caller, "wait");
            let message =
                format!("the caller of {waits} is not known: the frames before it have no names");
            let remedy = "give --kallsyms or --vmlinux; `ferf doctor -i FILE` says what is missing";
            notes.push(Diagnostic::warning(message).with_remedy(remedy));
        }
        self.read.tell(&notes);
        self.read.conclude(session, summary)
    }
}
