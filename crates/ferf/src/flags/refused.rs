//! Flags of perf that ferf lacks.

use std::ffi::OsStr;

use clap::Arg;
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

/// The heading by which such flags are known. It is never shown, since they are hidden.
pub const REFUSED: &str = "Refused";

/// A flag of perf that ferf lacks, with what to do instead.
pub fn refused(long: &'static str, short: Option<char>, advice: &'static str) -> Arg {
    let flag = Arg::new(long).long(long).short(short).hide(true);
    flag.help_heading(REFUSED)
        .num_args(0..=1)
        .default_missing_value("")
        .value_parser(Refusal { long, advice })
}

/// Those that `perf report` and `perf script` both have.
#[rustfmt::skip]
pub fn lacking_in_report_and_script() -> [Arg; 5] {
    const SWITCHING: &str = "find the moments with `ferf script`, and give them to --time";
    [
        refused("addr2line", None, "it reads debug information by itself, so leave this out"),
        refused("stitch-lbr", None, "record with --call-graph fp or dwarf for deep stacks"),
        refused("switch-on", None, SWITCHING),
        refused("switch-off", None, SWITCHING),
        refused("show-on-off-events", None, SWITCHING),
    ]
}

#[derive(Clone)]
struct Refusal {
    long: &'static str,
    advice: &'static str,
}

impl TypedValueParser for Refusal {
    type Value = bool;

    fn parse_ref(
        &self,
        _: &clap::Command,
        flag: Option<&Arg>,
        _: &OsStr,
    ) -> Result<bool, clap::Error> {
        let short = flag
            .and_then(Arg::get_short)
            .map(|letter| format!(" (-{letter})"))
            .unwrap_or_default();
        let message = format!(
            "ferf does not support perf's --{}{short}: {}\n",
            self.long, self.advice
        );
        Err(clap::Error::raw(ErrorKind::UnknownArgument, message))
    }
}
