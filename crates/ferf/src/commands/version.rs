//! `ferf version`

use std::io::{self, Write};

use crate::exit::Outcome;

/// An optional feature of perf.
pub struct Feature {
    pub name: &'static str,
    pub macro_name: &'static str,
    /// ferf can do what it gives perf.
    pub is_on: bool,
}

pub const FEATURES: &[Feature] = &[
    Feature::on("dwarf", "HAVE_DWARF_SUPPORT"),
    Feature::on("dwarf_getlocations", "HAVE_DWARF_GETLOCATIONS_SUPPORT"),
    Feature::on("dwarf-unwind", "HAVE_DWARF_UNWIND_SUPPORT"),
    Feature::on("libdw-dwarf-unwind", "HAVE_LIBDW_SUPPORT"),
    Feature::on("libelf", "HAVE_LIBELF_SUPPORT"),
    Feature::on("libtraceevent", "HAVE_LIBTRACEEVENT"),
    Feature::on("libcapstone", "HAVE_LIBCAPSTONE_SUPPORT"),
    Feature::on("libslang", "HAVE_SLANG_SUPPORT"),
    Feature::on("debuginfod", "HAVE_DEBUGINFOD_SUPPORT"),
    Feature::on("zlib", "HAVE_ZLIB_SUPPORT"),
    Feature::on("lzma", "HAVE_LZMA_SUPPORT"),
    Feature::on("zstd", "HAVE_ZSTD_SUPPORT"),
    // The names and code of BPF programs, and `trace --bpf-summary`.
    Feature::on("bpf", "HAVE_LIBBPF_SUPPORT"),
    Feature::on("auxtrace", "HAVE_AUXTRACE_SUPPORT"),
    Feature::off("aio", "HAVE_AIO_SUPPORT"),
    Feature::off("bpf_skeletons", "HAVE_BPF_SKEL"),
    Feature::off("libperl", "HAVE_LIBPERL_SUPPORT"),
    Feature::off("libpython", "HAVE_LIBPYTHON_SUPPORT"),
    Feature::off("libpfm4", "HAVE_LIBPFM"),
];

impl Feature {
    const fn on(name: &'static str, macro_name: &'static str) -> Feature {
        Feature {
            name,
            macro_name,
            is_on: true,
        }
    }

    const fn off(name: &'static str, macro_name: &'static str) -> Feature {
        Feature {
            name,
            macro_name,
            is_on: false,
        }
    }

    /// As `perf version --build-options` has it.
    pub fn line(&self) -> String {
        let state = if self.is_on { "on " } else { "OFF" };
        format!("{:>22}: [ {state} ]  # {}", self.name, self.macro_name)
    }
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
        if self.build_options {
            for feature in FEATURES {
                writeln!(out, "{}", feature.line())?;
            }
        }
        Ok(Outcome::Complete)
    }
}
