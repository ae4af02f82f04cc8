//! Why the kernel cannot fetch a value at a probe. "It" is the argument.

use base::Arch;

use super::hints::{MissingDwarf, Suggestion};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    // Finding the variable.
    #[error("there is no such variable{0}")]
    NoVariable(Suggestion),
    #[error("it is not a parameter, and {0}")]
    NoParameter(MissingDwarf),
    #[error("{0} has no single symbol for it")]
    NoSingleSymbol(String),
    #[error("it has no name of its own by which the kernel could find it")]
    AmbiguousSymbol,

    // Its place.
    #[error("it is optimized out here")]
    OptimizedOut,
    #[error("it is not stored here, and the kernel cannot compute it")]
    Computed,
    #[error("it has no value yet on entry; probe a later line")]
    NotInitialized,
    #[error("it lies in a floating-point or vector register, which probes cannot read")]
    VectorRegister,
    #[error("it lies in several registers; name one of its members")]
    SeveralRegisters,
    #[error("it shares a register with other members")]
    SharedRegister,
    #[error("it is thread-local, which probes cannot read")]
    ThreadLocal,
    #[error("each CPU has its own, which probes cannot read")]
    PerCpu,
    #[error("it lies on the stack, and no unwind table says where the frame is")]
    NoFrameAddress,
    #[error("BTF does not say where it lies, since the function takes a large value by copy")]
    AfterLargeParameter,
    #[error("probes on {0} cannot find a program's static data")]
    StaticDataOnArch(Arch),
    #[error("the kernel cannot fetch `{0}`")]
    MarkerOperand(String),

    // Return probes.
    #[error("a return probe cannot find a program's static data; probe the last line")]
    StaticDataOnReturn,
    #[error("it is gone when the function returns; read it with a probe on the entry")]
    GoneOnReturn,
    #[error("the function returns nothing that fits a register")]
    NoReturnValue,
    #[error("`$retval` needs `%return`")]
    NotAReturnProbe,

    // Its type, whose name the variants hold.
    #[error("the size of `{0}` is not known")]
    UnknownSize(String),
    #[error("the members of `{0}` are not known")]
    UnknownMembers(String),
    #[error("`{0}` has no elements")]
    NoElements(String),
    #[error("`{0}` has no members")]
    NoMembers(String),
    #[error("`{of}` has no member `{member}`{suggestion}")]
    NoMember {
        of: String,
        member: String,
        suggestion: Suggestion,
    },
    #[error("`{of}` is not a pointer: write `.{member}`")]
    NotAPointer { of: String, member: String },
    #[error("`:{cast}` needs a pointer or an array, not `{of}`")]
    CastNeedsPointer { cast: String, of: String },
    #[error(
        "`:{cast}` needs a pointer or an array, not `{of}`; if it is an address, write \
         `{raw}:{cast}`"
    )]
    CastOfWord {
        cast: String,
        of: String,
        raw: String,
    },
    #[error("`{0}` does not fit a register; name one of its members")]
    TooLarge(String),
    #[error("the bit field spans two words")]
    SplitBitField,
    #[error("the array has only {0} elements")]
    IndexOutOfRange(u64),
    #[error("name one of its elements, or give a type such as `:x8[16]`")]
    WholeArray,
    #[error("the array is not in memory; name an element")]
    ArrayInRegisters,
}
