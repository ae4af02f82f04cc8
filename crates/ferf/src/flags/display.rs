//! The flags that choose between text and the browser.

/// Whether to open the browser.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct DisplayFlags {
    /// Print text, also on a terminal
    #[arg(long, overrides_with = "tui")]
    pub stdio: bool,
    /// Open the browser on a terminal, even if the configuration says no
    #[arg(long)]
    pub tui: bool,
}

impl DisplayFlags {
    /// `command` is the key in the `[tui]` section.
    pub fn wants_browser(self, command: &str) -> bool {
        !self.stdio
            && (self.tui || crate::config::get().allows_browser(command))
            && browser::is_available()
    }
}
