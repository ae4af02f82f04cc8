//! What a kernel's probes can do, by the README of its tracefs.

use bstr::ByteSlice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Features {
    /// Since Linux 4.12.
    pub return_offsets: bool,
    /// One event can have many probes. Since 5.4, as are constants.
    pub shared_events: bool,
    pub constants: bool,
    /// Return probes can read `$argN`. Since 6.9.
    pub parameters_on_return: bool,
}

impl Features {
    /// For a kernel that cannot be asked.
    pub const ASSUMED: Features = Features {
        return_offsets: true,
        shared_events: true,
        constants: true,
        parameters_on_return: false,
    };

    pub fn from_readme(text: &[u8]) -> Features {
        Features {
            return_offsets: text.contains_str("place (kretprobe): "),
            shared_events: text.contains_str("Create/append/"),
            constants: text.contains_str("\\imm-value"),
            parameters_on_return: text.contains_str("return probes support: $retval, $arg<N>"),
        }
    }
}
