//! The operators, by their codes of two letters.

/// What follows an operator's code in an expression.
#[derive(Clone, Copy)]
pub(super) enum Operands {
    Prefix,
    /// One, which it follows unless `_` comes first.
    Increment,
    OfType,
    Binary,
    /// An object, and the name of a member.
    Member,
    /// A type and a value.
    Cast,
    /// A grammar of its own.
    Other,
}

pub(super) struct Operator {
    code: &'static str,
    /// A word ends with the blank that it needs before an operand.
    pub text: &'static str,
    pub operands: Operands,
}

impl Operator {
    const fn new(code: &'static str, text: &'static str, operands: Operands) -> Operator {
        Operator {
            code,
            text,
            operands,
        }
    }

    pub fn with_code(code: &str) -> Option<&'static Operator> {
        OPERATORS.iter().find(|operator| operator.code == code)
    }
}

const OPERATORS: &[Operator] = &[
    Operator::new("aN", "&=", Operands::Binary),
    Operator::new("aS", "=", Operands::Binary),
    Operator::new("aa", "&&", Operands::Binary),
    Operator::new("ad", "&", Operands::Prefix),
    Operator::new("an", "&", Operands::Binary),
    Operator::new("at", "alignof ", Operands::OfType),
    Operator::new("aw", "co_await ", Operands::Prefix),
    Operator::new("az", "alignof ", Operands::Prefix),
    Operator::new("cc", "const_cast", Operands::Cast),
    Operator::new("cl", "()", Operands::Other),
    Operator::new("cm", ",", Operands::Binary),
    Operator::new("co", "~", Operands::Prefix),
    Operator::new("dV", "/=", Operands::Binary),
    Operator::new("da", "delete[] ", Operands::Prefix),
    Operator::new("dc", "dynamic_cast", Operands::Cast),
    Operator::new("de", "*", Operands::Prefix),
    Operator::new("dl", "delete ", Operands::Prefix),
    Operator::new("ds", ".*", Operands::Binary),
    Operator::new("dt", ".", Operands::Member),
    Operator::new("dv", "/", Operands::Binary),
    Operator::new("eO", "^=", Operands::Binary),
    Operator::new("eo", "^", Operands::Binary),
    Operator::new("eq", "==", Operands::Binary),
    Operator::new("ge", ">=", Operands::Binary),
    Operator::new("gt", ">", Operands::Binary),
    Operator::new("ix", "[]", Operands::Other),
    Operator::new("lS", "<<=", Operands::Binary),
    Operator::new("le", "<=", Operands::Binary),
    Operator::new("ls", "<<", Operands::Binary),
    Operator::new("lt", "<", Operands::Binary),
    Operator::new("mI", "-=", Operands::Binary),
    Operator::new("mL", "*=", Operands::Binary),
    Operator::new("mi", "-", Operands::Binary),
    Operator::new("ml", "*", Operands::Binary),
    Operator::new("mm", "--", Operands::Increment),
    Operator::new("na", "new[]", Operands::Other),
    Operator::new("ne", "!=", Operands::Binary),
    Operator::new("ng", "-", Operands::Prefix),
    Operator::new("nt", "!", Operands::Prefix),
    Operator::new("nw", "new", Operands::Other),
    Operator::new("oR", "|=", Operands::Binary),
    Operator::new("oo", "||", Operands::Binary),
    Operator::new("or", "|", Operands::Binary),
    Operator::new("pL", "+=", Operands::Binary),
    Operator::new("pl", "+", Operands::Binary),
    Operator::new("pm", "->*", Operands::Binary),
    Operator::new("pp", "++", Operands::Increment),
    Operator::new("ps", "+", Operands::Prefix),
    Operator::new("pt", "->", Operands::Member),
    Operator::new("qu", "?", Operands::Other),
    Operator::new("rM", "%=", Operands::Binary),
    Operator::new("rS", ">>=", Operands::Binary),
    Operator::new("rc", "reinterpret_cast", Operands::Cast),
    Operator::new("rm", "%", Operands::Binary),
    Operator::new("rs", ">>", Operands::Binary),
    Operator::new("sc", "static_cast", Operands::Cast),
    Operator::new("ss", "<=>", Operands::Binary),
    Operator::new("st", "sizeof ", Operands::OfType),
    Operator::new("sz", "sizeof ", Operands::Prefix),
    Operator::new("te", "typeid ", Operands::Prefix),
    Operator::new("ti", "typeid ", Operands::OfType),
    Operator::new("tw", "throw ", Operands::Prefix),
];
