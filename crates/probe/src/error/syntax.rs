//! Mistakes in what was typed.

/// Each variant holds the text that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("`{0}` has an open quotation")]
    OpenQuotation(String),
    #[error("`{0}` has an open bracket")]
    OpenBracket(String),
    #[error(
        "`FUNC;PATTERN` and `FILE;PATTERN` are not supported; `ferf probe -L FUNC` shows line \
         numbers"
    )]
    LazyPattern,
    #[error("`{name}` cannot name an event or a group: use up to {limit} letters, digits and `_`")]
    EventName { name: String, limit: usize },
    #[error("`{0}` is not a line number")]
    LineNumber(String),
    #[error("`{0}` is not an offset")]
    Offset(String),
    #[error("`{0}` is none of @FILE, +OFFSET, :LINE and %return")]
    UnknownSuffix(String),
    #[error("`{0}` may have one @FILE, and one of +OFFSET, :LINE and %return")]
    RepeatedSuffix(String),
    #[error("`{0}` names no function")]
    NoFunction(String),
    #[error("`{0}` is a file, and needs a line: {0}:LINE")]
    FileWithoutLine(String),
    #[error("`{0}` ends before it starts")]
    EmptyRange(String),
    #[error("`{0}` cannot name an argument: use letters, digits and `_`")]
    ArgumentName(String),
    #[error("`{0}` takes no name and no type")]
    DecoratedList(String),
    #[error("`{0}` is neither a variable nor a register")]
    Argument(String),
    #[error("in `{0}`, only ->MEMBER, .MEMBER and [INDEX] may follow the variable")]
    Steps(String),
    #[error("`{0}` is not a type: use string, ustring, symbol, or s, u or x with 8, 16, 32 or 64")]
    Type(String),
    #[error("`{0}` is not a filter: join patterns with `!`, `&`, `|` and parentheses")]
    Filter(String),
}
