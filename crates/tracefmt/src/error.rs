//! What can be wrong with formats, and what keeps a template from being used.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the tracepoint formats are damaged at their byte {offset}: {cause}")]
    TracingData {
        offset: usize,
        cause: TracingDataFault,
    },
    #[error("line {line} of a tracepoint's format: {cause}")]
    Format { line: usize, cause: FormatFault },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TracingDataFault {
    #[error("they do not start with the tracing signature")]
    NoSignature,
    #[error("they end too early")]
    CutOff,
    #[error("the word size is neither 4 nor 8")]
    WordSize,
    #[error("`{0}` is missing")]
    MissingFile(&'static str),
    #[error("a name is longer than that of any file")]
    LongName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatFault {
    #[error("the name is missing")]
    NoName,
    #[error("the id is missing")]
    NoId,
    #[error("the id is not a number")]
    BadId,
    #[error("it has over {0} fields")]
    TooManyFields(usize),
    #[error("a field lacks its name, offset or size")]
    BadField,
}

impl FormatFault {
    pub(crate) fn at(self, line: usize) -> Error {
        Error::Format { line, cause: self }
    }
}

/// Why a print template cannot be evaluated outside the kernel. "It" is the template.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("it calls the kernel's `{0}`")]
    KernelFunction(String),
    #[error("it needs the kernel's `{0}`")]
    KernelName(String),
    #[error("it needs the size of a kernel type")]
    KernelType,
    #[error("it reads the kernel's memory")]
    KernelMemory,
    #[error("`%p{0}` reads the kernel's memory")]
    PointerConversion(String),
    #[error("it holds statements")]
    Statements,
    #[error("it computes with text")]
    TextOperand,
    #[error("the event has no field `{0}`")]
    NoField(String),
    #[error("it is too long")]
    TooLong,
    #[error("it nests too deeply")]
    TooDeep,
    #[error("it ends too early")]
    CutOff,
    #[error("it ends in `%`")]
    TrailingPercent,
    #[error("`%{}` is not a conversion", .0.escape_ascii())]
    Conversion(u8),
    #[error("a quotation has no end")]
    OpenQuotation,
    #[error("it is not C")]
    NotC,
    #[error("`{0}` is not a number")]
    Number(String),
    #[error("`{0}` is not understood there")]
    UnexpectedToken(String),
    #[error("a literal is not understood there")]
    UnexpectedLiteral,
}
