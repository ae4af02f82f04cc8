//! `cargo xtask guest`

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use xtask::{Flavour, Guest, Result, Run};

/// Boot a stock Debian kernel, run a shell script in it, and bring back its /out
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = flavour)]
    kernel: Flavour,
    script: PathBuf,
    out: PathBuf,
    /// Put this program into /usr/bin
    #[arg(long, value_name = "PATH")]
    add: Vec<PathBuf>,
    /// Make these modules available to modprobe
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    modules: Vec<String>,
    /// More words for the kernel's command line
    #[arg(long, value_name = "WORDS", default_value = "")]
    append: String,
    /// Put perf into the guest
    #[arg(long)]
    perf: bool,
}

fn flavour(name: &str) -> Result<Flavour> {
    let found = Flavour::ALL
        .into_iter()
        .find(|flavour| flavour.name == name);
    found.with_context(|| {
        format!(
            "choose from {}",
            Flavour::ALL.map(|flavour| flavour.name).join(", ")
        )
    })
}

impl Arguments {
    pub fn run(self) -> Result {
        let script = fs::read_to_string(&self.script)
            .with_context(|| format!("cannot read {}", self.script.display()))?;
        let modules: Vec<&str> = self.modules.iter().map(String::as_str).collect();
        let mut guest = Guest::new(self.kernel)
            .boot_image()
            .modules(&modules)
            .kernel_arguments(&self.append);
        if self.perf {
            guest = guest.perf();
        }
        for program in &self.add {
            guest = guest.program(program);
        }

        let boot = guest.boot(&script)?;
        print!("{}", boot.console);
        Command::new("cp")
            .words("--archive --no-target-directory")
            .arg(boot.root())
            .arg(&self.out)
            .shown()
    }
}
