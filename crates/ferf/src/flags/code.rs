//! The flags that say how a function's code is shown.

use std::path::PathBuf;

use annotate::Syntax;
use browser::CodeStyle;
use views::annotation::{Figure, PercentType};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Annotation")]
pub struct CodeFlags {
    /// Show source lines between the instructions (the default)
    #[arg(long, overrides_with = "no_source")]
    source: bool,
    /// Show only instructions
    #[arg(long)]
    no_source: bool,
    /// Show the bytes of each instruction
    #[arg(long, overrides_with = "no_asm_raw")]
    asm_raw: bool,
    #[arg(long, hide = true)]
    no_asm_raw: bool,
    /// The syntax of x86 instructions
    #[arg(short = 'M', long, value_name = "SYNTAX", value_parser = ["att", "intel"])]
    disassembler_style: Option<String>,
    /// Disassemble with this program, such as objdump or llvm-objdump
    #[arg(long, value_name = "PROGRAM")]
    objdump: Option<PathBuf>,
    /// Look for source files under this directory
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Take this many leading components off their paths first
    #[arg(long, value_name = "N", requires = "prefix")]
    prefix_strip: Option<usize>,
}

impl CodeFlags {
    /// The `[annotate]` section fills in what no flag has said.
    pub fn style(&self, symfs: Option<PathBuf>) -> CodeStyle {
        let settings = &crate::config::get().annotate;
        let is_intel = self
            .disassembler_style
            .as_ref()
            .map_or(settings.intel_syntax, |name| name == "intel");
        CodeStyle {
            options: annotate::Options {
                syntax: if is_intel { Syntax::Intel } else { Syntax::Att },
                source: self.source || !self.no_source && !settings.hide_source,
                prefix: self.prefix.clone(),
                prefix_strip: self.prefix_strip.unwrap_or(0),
                objdump: self.objdump.clone().or_else(|| settings.objdump.clone()),
                symfs,
                ..annotate::Options::default()
            },
            figure: Figure::chosen(settings.show_period, settings.show_samples).unwrap_or_default(),
            percent_type: PercentType::default(),
            addresses: settings.full_addresses,
            arrows: !settings.hide_arrows,
            line_numbers: !settings.hide_line_numbers,
            encoding: self.asm_raw,
        }
    }
}
