//! What to make of a recording's hardware trace.

use profile::trace::{Itrace, Synthesis};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct ItraceFlags {
    /// The samples to make of hardware trace: i[PERIOD] instructions (i100us, i1000i), b branches,
    /// c calls, r returns, e errors, x transactions, p power events, w ptwrites, g[N] call chains, l[N] branch
    /// stacks, q quick decoding, sN skip the first N; for SPE, f m t a M
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, overrides_with = "no_itrace")]
    pub itrace: Option<Option<Synthesis>>,
    /// Leave hardware trace undecoded
    #[arg(long)]
    pub no_itrace: bool,
}

impl ItraceFlags {
    /// For `-D`, which lists the packets and makes no samples of them.
    pub fn packets_only(&mut self) {
        if !self.no_itrace {
            self.itrace = Some(Some(Synthesis::default()));
        }
    }

    /// `usual` is what the command makes unless it is told otherwise.
    pub fn choice(&self, usual: Itrace) -> Option<Itrace> {
        match &self.itrace {
            Some(Some(synthesis)) => Some(Itrace::Chosen(synthesis.clone())),
            _ if self.no_itrace => None,
            _ => Some(usual),
        }
    }
}
