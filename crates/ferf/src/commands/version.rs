//! `ferf version`

use std::io::{self, Write};

use crate::exit::Outcome;

/// perf's optional features, each with its macro in perf and whether ferf can do what it gives perf.
pub const FEATURES: [(&str, &str, bool); 19] = [
    ("dwarf", "HAVE_DWARF_SUPPORT", true),
    (
        "dwarf_getlocations",
        "HAVE_DWARF_GETLOCATIONS_SUPPORT",
        true,
    ),
    ("dwarf-unwind", "HAVE_DWARF_UNWIND_SUPPORT", true),
    ("libdw-dwarf-unwind", "HAVE_LIBDW_SUPPORT", true),
    ("libelf", "HAVE_LIBELF_SUPPORT", true),
    ("libtraceevent", "HAVE_LIBTRACEEVENT", true),
    ("libcapstone", "HAVE_LIBCAPSTONE_SUPPORT", true),
    ("libslang", "HAVE_SLANG_SUPPORT", true),
    ("debuginfod", "HAVE_DEBUGINFOD_SUPPORT", true),
    ("zlib", "HAVE_ZLIB_SUPPORT", true),
    ("lzma", "HAVE_LZMA_SUPPORT", true),
    ("zstd", "HAVE_ZSTD_SUPPORT", true),
    ("aio", "HAVE_AIO_SUPPORT", false),
    ("auxtrace", "HAVE_AUXTRACE_SUPPORT", false),
    ("bpf", "HAVE_LIBBPF_SUPPORT", false),
    ("bpf_skeletons", "HAVE_BPF_SKEL", false),
    ("libperl", "HAVE_LIBPERL_SUPPORT", false),
    ("libpython", "HAVE_LIBPYTHON_SUPPORT", false),
    ("libpfm4", "HAVE_LIBPFM", false),
];

pub fn feature_line((name, symbol, on): &(&str, &str, bool)) -> String {
    format!(
        "{name:>22}: [ {} ]  # {symbol}",
        if *on { "on " } else { "OFF" }
    )
}

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Say which of perf's optional features ferf has
    #[arg(long)]
    build_options: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Outcome> {
        let mut out = io::stdout().lock();
        writeln!(out, "ferf version {}", env!("CARGO_PKG_VERSION"))?;
        for feature in FEATURES.iter().filter(|_| self.build_options) {
            writeln!(out, "{}", feature_line(feature))?;
        }
        Ok(Outcome::Complete)
    }
}
