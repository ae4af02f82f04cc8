//! The three kinds of address. Only a placement converts between them.

use std::fmt;

macro_rules! address_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, f)
            }
        }
    };
}

address_type!(
    /// Where code lay in one boot or one process.
    RuntimeAddress
);
address_type!(
    /// Where the linker put code, as symbol tables and DWARF give it.
    LinkAddress
);
address_type!(
    /// Where code lies in its file.
    FileOffset
);

/// The host, or a guest by the pid of the process that runs it. perf.data uses the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MachineId(pub i32);

impl MachineId {
    pub const HOST: MachineId = MachineId(-1);
    /// The guest of a recording that does not tell its guests apart.
    pub const DEFAULT_GUEST: MachineId = MachineId(0);

    pub fn is_host(self) -> bool {
        self == Self::HOST
    }
}
