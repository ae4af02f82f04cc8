//! From tokens to typed expressions.

use super::Result;
use super::expression::{Expression, Operator, Table};
use super::lexer::Token;
use super::node::{MAX_DEPTH, Node};
use crate::error::TemplateError;
use crate::field::Shape;
use crate::format::Format;
use crate::integer::{IntType, Layout};

/// What stands between two operands.
#[derive(Clone, Copy)]
enum Infix {
    Either,
    Both,
    Arithmetic(Operator),
}

impl Infix {
    /// With its precedence; the highest binds tightest.
    fn parse(mark: &str) -> Option<(Infix, usize)> {
        let (operator, precedence) = match mark {
            "||" => return Some((Infix::Either, 0)),
            "&&" => return Some((Infix::Both, 1)),
            "|" => (Operator::Or, 2),
            "^" => (Operator::Xor, 3),
            "&" => (Operator::And, 4),
            "==" => (Operator::Equal, 5),
            "!=" => (Operator::Unequal, 5),
            "<" => (Operator::Less, 6),
            "<=" => (Operator::LessOrEqual, 6),
            ">" => (Operator::Greater, 6),
            ">=" => (Operator::GreaterOrEqual, 6),
            "<<" => (Operator::ShiftLeft, 7),
            ">>" => (Operator::ShiftRight, 7),
            "+" => (Operator::Add, 8),
            "-" => (Operator::Subtract, 8),
            "*" => (Operator::Multiply, 9),
            "/" => (Operator::Divide, 9),
            "%" => (Operator::Remainder, 9),
            _ => return None,
        };
        Some((Infix::Arithmetic(operator), precedence))
    }
}

pub(super) struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: usize,
    format: &'a Format,
    layout: Layout,
    /// The first kernel variable or constant in the argument being read. It stands for 0.
    unknown_name: Option<&'a str>,
}

impl<'a> Parser<'a> {
    pub fn new(tokens: Vec<Token<'a>>, format: &'a Format, layout: Layout) -> Parser<'a> {
        Parser {
            tokens,
            next: 0,
            depth: 0,
            format,
            layout,
            unknown_name: None,
        }
    }

    /// Adjacent string literals, joined.
    pub fn format_string(&mut self) -> Result<Vec<u8>> {
        if !matches!(self.peek(), Some(Token::Text(_))) {
            return Err(self.unexpected());
        }
        let mut text = Vec::new();
        while let Some(Token::Text(part)) = self.peek() {
            text.extend(part);
            self.next += 1;
        }
        Ok(text)
    }

    /// The next argument.
    pub fn argument(&mut self) -> Result<Expression> {
        let argument = self.whole_argument()?;
        match self.unknown_name.take() {
            Some(name) => Err(TemplateError::KernelName(name.into())),
            None => Ok(argument),
        }
    }

    /// The next argument, in which a kernel variable counts as 0. kmem's `page=%p` is
    /// `vmemmap_base + pfn`, and only the running kernel knows that base.
    pub fn relative_argument(&mut self) -> Result<Expression> {
        let argument = self.whole_argument()?;
        self.unknown_name = None;
        Ok(argument)
    }

    fn whole_argument(&mut self) -> Result<Expression> {
        let node = self.after_comma()?;
        match self.peek() {
            None | Some(Token::Mark(",")) => Ok(node.expression),
            Some(_) => Err(self.unexpected()),
        }
    }

    fn peek(&self) -> Option<&Token<'a>> {
        self.tokens.get(self.next)
    }

    fn unexpected(&self) -> TemplateError {
        match self.peek() {
            Some(Token::Mark("{")) => TemplateError::Statements,
            Some(&Token::Word(text) | &Token::Mark(text)) => {
                TemplateError::UnexpectedToken(text.into())
            }
            Some(_) => TemplateError::UnexpectedLiteral,
            None => TemplateError::CutOff,
        }
    }

    /// Passes over `mark` if it comes next.
    fn eat(&mut self, mark: &str) -> bool {
        let found = self.peek() == Some(&Token::Mark(mark));
        if found {
            self.next += 1;
        }
        found
    }

    fn expect(&mut self, mark: &str) -> Result<()> {
        if !self.eat(mark) {
            return Err(self.unexpected());
        }
        Ok(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Node>) -> Result<Node> {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH {
            Err(TemplateError::TooDeep)
        } else {
            parse(self)
        };
        self.depth -= 1;
        parsed
    }

    fn after_comma(&mut self) -> Result<Node> {
        self.expect(",")?;
        self.expression()
    }

    fn expression(&mut self) -> Result<Node> {
        self.nested(|parser| {
            let condition = parser.binary(0)?;
            if !parser.eat("?") {
                return Ok(condition);
            }
            let yes = parser.expression()?;
            parser.expect(":")?;
            condition.choose(yes, parser.expression()?)
        })
    }

    fn binary(&mut self, loosest: usize) -> Result<Node> {
        let mut left = self.unary()?;
        while let Some(&Token::Mark(mark)) = self.peek()
            && let Some((infix, precedence)) = Infix::parse(mark)
            && precedence >= loosest
        {
            self.next += 1;
            self.depth += 1;
            let right = self.binary(precedence + 1)?;
            self.depth -= 1;
            left = match infix {
                Infix::Arithmetic(operator) => left.binary(operator, right)?,
                Infix::Either => left.choose(Node::int(1), right.truth()?)?,
                Infix::Both => left.choose(right.truth()?, Node::int(0))?,
            };
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Node> {
        if let Some(&Token::Mark(mark @ ("-" | "+" | "~" | "!" | "&" | "*"))) =
            self.tokens.get(self.next)
        {
            self.next += 1;
            let operand = self.nested(Self::unary)?;
            return match mark {
                "-" => Node::int(0).binary(Operator::Subtract, operand),
                "~" => Node::int(u64::MAX).binary(Operator::Xor, operand),
                "!" => Node::int(1).binary(Operator::Xor, operand.truth()?),
                "*" => self.element(operand, Node::int(0)),
                // The conversions that take an address read the field's bytes.
                _ => Ok(operand),
            };
        }
        if let Some(type_name) = self.type_in_parentheses() {
            let operand = self.nested(Self::unary)?;
            return match IntType::named(type_name.as_bytes(), self.layout) {
                Some(_) if type_name == "bool" => operand.truth(),
                Some(to) => operand.cast(to),
                None => Ok(operand),
            };
        }
        let mut node = self.primary()?;
        while self.eat("[") {
            let index = self.expression()?;
            self.expect("]")?;
            node = self.element(node, index)?;
        }
        Ok(node)
    }

    /// Reads `(TYPE)`. A lone unknown word is taken for a type when an operand follows it.
    fn type_in_parentheses(&mut self) -> Option<String> {
        let [Token::Mark("("), rest @ ..] = &self.tokens[self.next..] else {
            return None;
        };
        let mut words = Vec::new();
        for token in rest {
            match token {
                Token::Word(word) if words.last() != Some(&"*") || *word == "const" => {
                    words.push(*word)
                }
                Token::Mark("*") if !words.is_empty() => words.push("*"),
                Token::Mark(")") if !words.is_empty() => break,
                _ => return None,
            }
        }
        let name = words.join(" ");
        let _closing_parenthesis = rest.get(words.len())?;
        let follows = rest.get(words.len() + 1).unwrap_or(&Token::Mark(","));
        let before_operand = match follows {
            Token::Mark(mark) => matches!(*mark, "(" | "~" | "!"),
            _ => true,
        };
        let is_known = words.len() > 1
            || name.ends_with("_t")
            || IntType::named(name.as_bytes(), self.layout).is_some();
        if name == "REC" || !(is_known || before_operand) {
            return None;
        }
        self.next += words.len() + 2;
        Some(name)
    }

    fn element(&self, array: Node, index: Node) -> Result<Node> {
        let field = match array.expression {
            Expression::Field(field) if array.integer.is_none() => field,
            _ => return Err(TemplateError::KernelMemory),
        };
        let element = self.format.fields[field].element_type(self.layout);
        Node::over([index], Some(element), |[index]| Expression::Element {
            field,
            element,
            index: index.into(),
        })
    }

    fn primary(&mut self) -> Result<Node> {
        use Token::{Mark, Word};
        match self.tokens[self.next..] {
            [Word("REC"), Mark("->"), ..] => {
                self.next += 2;
                self.field()
            }
            [Mark("("), Word("REC"), Mark(")"), Mark("->"), ..] => {
                self.next += 4;
                self.field()
            }
            [Token::Text(_), ..] => {
                Ok(Node::leaf(Expression::Literal(self.format_string()?), None))
            }
            [Token::Number(literal), ..] => {
                self.next += 1;
                let of = IntType::of_literal(literal, self.layout);
                Ok(Node::constant(literal.value, of))
            }
            [Word("sizeof"), ..] => {
                self.next += 1;
                let size = self.size_of_operand()?;
                Ok(Node::constant(size as u64, IntType::pointer(self.layout)))
            }
            [Word(function), Mark("("), ..] => {
                self.next += 2;
                let node = self.call(function)?;
                self.expect(")")?;
                Ok(node)
            }
            [Word(name), ..] => {
                self.next += 1;
                if !matches!(name, "true" | "false" | "NULL") {
                    self.unknown_name.get_or_insert(name);
                }
                Ok(Node::int(u64::from(name == "true")))
            }
            _ => {
                self.expect("(")?;
                let node = self.expression()?;
                self.expect(")")?;
                Ok(node)
            }
        }
    }

    fn size_of_operand(&mut self) -> Result<usize> {
        if let Some(name) = self.type_in_parentheses()
            && let Some(named) = IntType::named(name.as_bytes(), self.layout)
        {
            return Ok(named.size);
        }
        match self.nested(Self::unary)?.expression {
            Expression::Field(field) => Ok(self.format.fields[field].size),
            Expression::Element { element, .. } => Ok(element.size),
            _ => Err(TemplateError::KernelType),
        }
    }

    /// Reads the name of a field, and gives its index.
    fn field_name(&mut self) -> Result<usize> {
        let Some(&Token::Word(name)) = self.peek() else {
            return Err(self.unexpected());
        };
        self.next += 1;
        let index = self.format.field_index(name.as_bytes());
        index.ok_or_else(|| TemplateError::NoField(name.into()))
    }

    fn field(&mut self) -> Result<Node> {
        let index = self.field_name()?;
        let field = &self.format.fields[index];
        let integer = match (field.shape, field.size) {
            (Shape::Scalar, 1 | 2 | 4 | 8) => Some(field.int_type()),
            _ => None,
        };
        Ok(Node::leaf(Expression::Field(index), integer))
    }

    fn field_data(&mut self) -> Result<Node> {
        Ok(Node::leaf(Expression::Field(self.field_name()?), None))
    }

    /// Reads the arguments of a function.
    fn call(&mut self, function: &str) -> Result<Node> {
        let long = IntType::pointer(self.layout);
        match function.replace("_rel_", "_").as_str() {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => self.field_data(),
            "__get_dynamic_array_len" => {
                let length = Expression::Length(self.field_name()?);
                Ok(Node::leaf(length, Some(IntType::INT)))
            }
            "__get_bitmask" | "__get_cpumask" => {
                Ok(Node::leaf(Expression::Bitmask(self.field_name()?), None))
            }
            "__print_flags" => self.flags(long),
            "__print_flags_u64" => self.flags(IntType::unsigned(8)),
            "__print_symbolic" => self.symbolic(long),
            "__print_symbolic_u64" => self.symbolic(IntType::unsigned(8)),
            "__print_hex" => self.hex(" "),
            "__print_hex_str" => self.hex(""),
            "__print_array" => {
                let data = self.expression()?;
                let count = self.after_comma()?;
                self.array(data, count)
            }
            "__print_dynamic_array" => {
                let data = self.field_data()?;
                self.array(data, Node::constant(u64::MAX, long))
            }
            "__builtin_expect" => {
                let value = self.expression()?;
                let _expected = self.after_comma()?;
                Ok(value)
            }
            "__builtin_constant_p" => {
                self.expression()?;
                Ok(Node::int(0))
            }
            "__fswab16" | "__builtin_bswap16" => self.swap_bytes(2),
            "__fswab32" | "__builtin_bswap32" => self.swap_bytes(4),
            "__fswab64" | "__builtin_bswap64" => self.swap_bytes(8),
            _ => Err(TemplateError::KernelFunction(function.into())),
        }
    }

    fn flags(&mut self, key: IntType) -> Result<Node> {
        let value = self.expression()?.cast(key)?;
        self.expect(",")?;
        let delimiter = self.format_string()?;
        let table = self.table(key)?;
        Node::over([value], None, |[value]| Expression::Flags {
            value: value.into(),
            delimiter,
            table,
        })
    }

    fn symbolic(&mut self, key: IntType) -> Result<Node> {
        let value = self.expression()?.cast(key)?;
        let table = self.table(key)?;
        Node::over([value], None, |[value]| Expression::Symbolic {
            value: value.into(),
            table,
        })
    }

    fn hex(&mut self, separator: &'static str) -> Result<Node> {
        let data = self.expression()?;
        let len = self.after_comma()?;
        Node::over([data, len], None, |[data, len]| Expression::Hex {
            data: data.into(),
            len: len.into(),
            separator,
        })
    }

    /// Reads the size of an element, which is the last argument.
    fn array(&mut self, data: Node, count: Node) -> Result<Node> {
        let size = self.after_comma()?;
        Node::over([data, count, size], None, |[data, count, size]| {
            Expression::Array {
                data: data.into(),
                count: count.into(),
                element_size: size.into(),
            }
        })
    }

    fn swap_bytes(&mut self, size: usize) -> Result<Node> {
        let of = IntType::unsigned(size);
        let value = self.expression()?;
        Node::over([value], Some(of), |[value]| {
            Expression::SwapBytes(of, value.into())
        })
    }

    /// Reads `, { VALUE, "NAME" }` as often as it comes. A row whose value is an unexpanded
    /// enumerator is left out, and a null name ends the table.
    fn table(&mut self, key: IntType) -> Result<Table> {
        let outer_unknown = self.unknown_name.take();
        let mut table = Table::new();
        let mut ended = false;
        while self.eat(",") && self.eat("{") {
            if self.eat("}") {
                continue;
            }
            let value = self.expression()?.cast(key)?;
            let name = self.after_comma()?;
            self.expect("}")?;
            let unknown = self.unknown_name.take();
            if ended || unknown.is_some() {
                continue;
            }
            match (value.expression, name.expression) {
                (Expression::Constant(value), Expression::Literal(name)) => {
                    table.push((value, name))
                }
                (_, Expression::Constant(0)) => ended = true,
                _ => {}
            }
        }
        self.unknown_name = outer_unknown;
        Ok(table)
    }
}
