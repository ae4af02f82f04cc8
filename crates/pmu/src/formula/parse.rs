//! From text to a formula.

use super::{Formula, Name, Operator, Query};

/// Formulas are walked by recursion. Those of Intel's files are at most about 60 deep.
const MAX_DEPTH: usize = 150;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("{expected} is expected at {place}")]
    Expected { expected: String, place: String },
    #[error("it is nested too deeply: over {MAX_DEPTH} operations")]
    TooDeep,
}

/// With how tightly each binds. One that starts another comes after it. Intel writes `> =`.
const OPERATORS: [(&str, Operator, u8); 14] = [
    ("|", Operator::Or, 1),
    ("^", Operator::Xor, 2),
    ("&", Operator::And, 3),
    ("<=", Operator::LessOrEqual, 4),
    ("< =", Operator::LessOrEqual, 4),
    ("<", Operator::Less, 4),
    (">=", Operator::GreaterOrEqual, 4),
    ("> =", Operator::GreaterOrEqual, 4),
    (">", Operator::Greater, 4),
    ("+", Operator::Add, 5),
    ("-", Operator::Subtract, 5),
    ("*", Operator::Multiply, 6),
    ("/", Operator::Divide, 6),
    ("%", Operator::Remainder, 6),
];

impl Formula<Name> {
    pub fn parse(text: &str) -> Result<Formula<Name>, SyntaxError> {
        let mut parser = Parser {
            rest: text.trim_start(),
            nesting: 0,
        };
        let parsed = parser.choice()?;
        if !parser.rest.is_empty() {
            return Err(parser.expected("an operator"));
        }
        Ok(parsed.formula)
    }
}

struct Parsed {
    formula: Formula<Name>,
    depth: usize,
}

type Outcome = Result<Parsed, SyntaxError>;

impl Parsed {
    fn new(formula: Formula<Name>, depth: usize) -> Outcome {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        Ok(Parsed { formula, depth })
    }

    fn number(number: f64) -> Outcome {
        Parsed::new(Formula::Number(number), 0)
    }

    fn join(self, operator: Operator, right: Parsed) -> Outcome {
        let depth = 1 + self.depth.max(right.depth);
        Parsed::new(
            Formula::binary(operator, self.formula, right.formula),
            depth,
        )
    }

    fn choose(self, then: Parsed, otherwise: Parsed) -> Outcome {
        let depth = 1 + self.depth.max(then.depth).max(otherwise.depth);
        let parts = [self.formula, then.formula, otherwise.formula];
        Parsed::new(Formula::Choice(Box::new(parts)), depth)
    }
}

struct Parser<'a> {
    /// Starts with no white space.
    rest: &'a str,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn advance(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest.trim_start();
        taken
    }

    fn take(&mut self, token: &str) -> bool {
        let is_word = token.starts_with(char::is_alphabetic);
        if !self.rest.starts_with(token) || is_word && name_len(self.rest) != token.len() {
            return false;
        }
        self.advance(token.len());
        true
    }

    fn require(&mut self, token: &str) -> Result<(), SyntaxError> {
        if self.take(token) {
            return Ok(());
        }
        Err(self.expected(&format!("`{token}`")))
    }

    fn expected(&self, what: &str) -> SyntaxError {
        let start: String = self.rest.chars().take(30).collect();
        let place = match start.as_str() {
            "" => "the end".into(),
            _ => format!("`{}`", base::text::printable(start.as_bytes())),
        };
        SyntaxError::Expected {
            expected: what.into(),
            place,
        }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Outcome) -> Outcome {
        if self.nesting == MAX_DEPTH {
            return Err(SyntaxError::TooDeep);
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    /// `VALUE if CONDITION else VALUE`, or less.
    fn choice(&mut self) -> Outcome {
        let then = self.operations(1)?;
        if !self.take("if") {
            return Ok(then);
        }
        let condition = self.operations(1)?;
        self.require("else")?;
        condition.choose(then, self.nested(Self::choice)?)
    }

    /// Operands with operators between them that bind at least so tightly.
    fn operations(&mut self, tightness: u8) -> Outcome {
        let mut left = self.operand()?;
        loop {
            let next = OPERATORS.iter().find(|row| self.rest.starts_with(row.0));
            match next {
                Some(&(token, operator, own)) if own >= tightness => {
                    self.advance(token.len());
                    left = left.join(operator, self.operations(own + 1)?)?;
                }
                _ => return Ok(left),
            }
        }
    }

    fn operand(&mut self) -> Outcome {
        if self.take("-") {
            return Parsed::number(0.0)?.join(Operator::Subtract, self.nested(Self::operand)?);
        }
        if self.take("!") {
            let negated = self.nested(Self::operand)?;
            return negated.choose(Parsed::number(0.0)?, Parsed::number(1.0)?);
        }
        if self.take("(") {
            let inside = self.nested(Self::choice)?;
            self.require(")")?;
            return Ok(inside);
        }
        if self.take("#") {
            let literal = Name::Literal(self.name()?.to_ascii_lowercase());
            return Parsed::new(Formula::Leaf(literal), 0);
        }

        // A name may start with a digit.
        let digits = number_len(self.rest);
        let letters = name_len(self.rest);
        if digits > 0 && digits >= letters {
            return Parsed::number(self.advance(digits).parse().unwrap_or(f64::NAN));
        }
        if letters > 0 && self.rest[letters..].trim_start().starts_with('(') {
            return self.call();
        }
        Parsed::new(Formula::Leaf(Name::Plain(self.name()?)), 0)
    }

    fn call(&mut self) -> Outcome {
        match &self.rest[..name_len(self.rest)] {
            "min" => self.call_with_values(Operator::Min),
            "max" => self.call_with_values(Operator::Max),
            "d_ratio" => self.call_with_values(Operator::Ratio),
            "has_event" => self.call_with_name(Query::HasEvent),
            "source_count" => self.call_with_name(Query::SourceCount),
            "aggr_nr" => self.call_with_name(Query::CounterCount),
            "strcmp_cpuid_str" => self.call_with_name(Query::IsCpu),
            _ => Err(self.expected("a known function")),
        }
    }

    fn call_with_values(&mut self, operator: Operator) -> Outcome {
        self.name()?;
        self.require("(")?;
        let left = self.nested(Self::choice)?;
        self.require(",")?;
        let right = self.nested(Self::choice)?;
        self.require(")")?;
        left.join(operator, right)
    }

    fn call_with_name(&mut self, query: Query) -> Outcome {
        self.name()?;
        self.require("(")?;
        let name = self.name()?;
        self.require(")")?;
        Parsed::new(Formula::Leaf(Name::Query(query, name)), 0)
    }

    fn name(&mut self) -> Result<String, SyntaxError> {
        let len = name_len(self.rest);
        if len == 0 {
            return Err(self.expected("a value"));
        }
        Ok(self.advance(len).replace('\\', "").replace('@', "/"))
    }
}

/// The length of the name that `text` starts with. Between two `@`, nothing needs a backslash.
fn name_len(text: &str) -> usize {
    let mut is_escaped = false;
    let mut in_terms = false;
    for (index, character) in text.char_indices() {
        let is_plain = character.is_ascii_alphanumeric() || "_.:?@\\".contains(character);
        let is_term = in_terms && ",=-".contains(character);
        if !is_plain && !is_term && !is_escaped {
            return index;
        }
        in_terms ^= character == '@';
        is_escaped = character == '\\' && !is_escaped;
    }
    text.len()
}

/// The length of the decimal number that `text` starts with.
pub(crate) fn number_len(text: &str) -> usize {
    let after_digits = |start: usize| {
        let digits = text.bytes().skip(start).take_while(u8::is_ascii_digit);
        start + digits.count()
    };
    let mut end = after_digits(0);
    if text[end..].starts_with('.') {
        end = after_digits(end + 1);
    }
    if matches!(&text[..end], "" | ".") {
        return 0;
    }
    if let Some(exponent) = text[end..].strip_prefix(['e', 'E']) {
        let start = end + 1 + usize::from(exponent.starts_with(['-', '+']));
        if after_digits(start) > start {
            return after_digits(start);
        }
    }
    end
}
