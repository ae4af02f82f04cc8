//! The flags that change every stack.

use profile::Reshaping;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Stacks (each flag may be repeated)")]
pub struct ReshapeFlags {
    /// Keep only the stacks with this function, and start them there
    #[arg(long, value_name = "FUNCTION")]
    pub focus: Vec<String>,
    /// Take this function out of the stacks; its callers get its samples
    #[arg(long, value_name = "FUNCTION")]
    pub hide: Vec<String>,
    /// Show only the function by which a stack enters this library or program
    #[arg(long, value_name = "OBJECT")]
    pub collapse: Vec<String>,
    /// Show a function that calls itself, also through others, only once
    #[arg(long)]
    pub collapse_recursion: bool,
}

impl ReshapeFlags {
    pub fn reshaping(&self) -> Reshaping {
        Reshaping {
            focused: self.focus.clone(),
            hidden: self.hide.clone(),
            collapsed: self.collapse.clone(),
            collapses_recursion: self.collapse_recursion,
        }
    }
}
