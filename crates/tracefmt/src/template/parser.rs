//! From tokens to typed expressions, with constants folded.

use super::IntType;
use super::expression::{Expression, Operator, Table};
use super::lexer::Token;
use crate::{Format, Layout, Shape};

/// Bounds both the parser's recursion and the height of a tree. The kernel's macros reach about 40.
const MAX_DEPTH: usize = 80;

/// Binary operators, the loosest first. `||` and `&&` have no `Operator`, since they become choices.
const LEVELS: [&[(&str, Option<Operator>)]; 10] = {
    use Operator::*;
    [
        &[("||", None)],
        &[("&&", None)],
        &[("|", Some(Or))],
        &[("^", Some(Xor))],
        &[("&", Some(And))],
        &[("==", Some(Equal)), ("!=", Some(Unequal))],
        &[
            ("<", Some(Less)),
            ("<=", Some(LessOrEqual)),
            (">", Some(Greater)),
            (">=", Some(GreaterOrEqual)),
        ],
        &[("<<", Some(ShiftLeft)), (">>", Some(ShiftRight))],
        &[("+", Some(Add)), ("-", Some(Subtract))],
        &[
            ("*", Some(Multiply)),
            ("/", Some(Divide)),
            ("%", Some(Remainder)),
        ],
    ]
};

struct Node {
    expression: Expression,
    /// `None` for text and arrays.
    integer: Option<IntType>,
    height: usize,
}

impl Node {
    fn leaf(expression: Expression, integer: Option<IntType>) -> Node {
        Node {
            expression,
            integer,
            height: 0,
        }
    }

    fn constant(value: u64, integer: IntType) -> Node {
        Node::leaf(Expression::Constant(integer.convert(value)), Some(integer))
    }

    /// A node over `children`.
    fn over<const N: usize>(
        children: [Node; N],
        integer: Option<IntType>,
        build: impl FnOnce([Expression; N]) -> Expression,
    ) -> Parsed {
        let height = children
            .iter()
            .map(|child| child.height + 1)
            .max()
            .unwrap_or(0);
        let node = Node {
            expression: build(children.map(|child| child.expression)),
            integer,
            height,
        };
        if height > MAX_DEPTH {
            Err("it nests too deeply".into())
        } else {
            Ok(node)
        }
    }

    fn integer(&self) -> Result<IntType, String> {
        self.integer.ok_or_else(|| "it computes with text".into())
    }

    fn cast(self, to: IntType) -> Parsed {
        match self.expression {
            Expression::Constant(value) => Ok(Node::constant(value, to)),
            _ if self.integer.is_none_or(|from| from == to) => Ok(self),
            _ => Node::over([self], Some(to), |[value]| {
                Expression::Cast(to, value.into())
            }),
        }
    }

    fn binary(self, operator: Operator, right: Node) -> Parsed {
        use Operator::*;
        let operands = match (operator, self.integer()?, right.integer()?) {
            (ShiftLeft | ShiftRight, left, _) => left.promoted(),
            (_, left, right) => left.common(right),
        };
        let compares = matches!(
            operator,
            Less | LessOrEqual | Greater | GreaterOrEqual | Equal | Unequal
        );
        let result = if compares { IntType::INT } else { operands };
        if let (Expression::Constant(left), Expression::Constant(right)) =
            (&self.expression, &right.expression)
            && let Some(value) = operator.apply(operands, *left, *right)
        {
            return Ok(Node::constant(value, result));
        }
        Node::over([self, right], Some(result), |sides| {
            Expression::Binary(operator, operands, sides.into())
        })
    }

    /// 1 or 0. An array's address is never null.
    fn truth(self) -> Parsed {
        match self.integer {
            Some(_) => self.binary(Operator::Unequal, Node::constant(0, IntType::INT)),
            None => Ok(Node::constant(1, IntType::INT)),
        }
    }

    fn choose(self, yes: Node, no: Node) -> Parsed {
        let integer = yes.integer.zip(no.integer).map(|(yes, no)| yes.common(no));
        let (yes, no) = if let Some(to) = integer {
            (yes.cast(to)?, no.cast(to)?)
        } else {
            (yes, no)
        };
        let condition = self.truth()?;
        match condition.expression {
            Expression::Constant(value) => Ok(if value != 0 { yes } else { no }),
            _ => Node::over([condition, yes, no], integer, |parts| {
                Expression::Choice(parts.into())
            }),
        }
    }
}

type Parsed = Result<Node, String>;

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
    pub fn format_string(&mut self) -> Result<Vec<u8>, String> {
        let mut text = None;
        while let Some(Token::Text(part)) = self.tokens.get(self.next) {
            text.get_or_insert_with(Vec::new).extend(part);
            self.next += 1;
        }
        text.ok_or_else(|| self.unexpected())
    }

    /// The next argument. With `any_base`, a kernel variable counts as 0, so an address is relative to it.
    pub fn argument(&mut self, any_base: bool) -> Result<Expression, String> {
        let node = self.after_comma()?;
        if !matches!(self.tokens.get(self.next), None | Some(Token::Mark(","))) {
            return Err(self.unexpected());
        }
        match self.unknown_name.take() {
            Some(name) if !any_base => Err(format!("it needs the kernel's `{name}`")),
            _ => Ok(node.expression),
        }
    }

    fn unexpected(&self) -> String {
        match self.tokens.get(self.next) {
            Some(Token::Mark("{")) => "it holds statements".into(),
            Some(Token::Word(text) | Token::Mark(text)) => {
                format!("`{text}` is not understood there")
            }
            Some(_) => "a literal is not understood there".into(),
            None => "it ends too early".into(),
        }
    }

    fn eat(&mut self, mark: &str) -> bool {
        let found = self.tokens.get(self.next) == Some(&Token::Mark(mark));
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, mark: &str) -> Result<(), String> {
        if self.eat(mark) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH {
            Err("it nests too deeply".into())
        } else {
            parse(self)
        };
        self.depth -= 1;
        parsed
    }

    fn after_comma(&mut self) -> Parsed {
        self.expect(",")?;
        self.expression()
    }

    fn expression(&mut self) -> Parsed {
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

    fn binary(&mut self, loosest: usize) -> Parsed {
        let mut left = self.unary()?;
        while let Some(&Token::Mark(mark)) = self.tokens.get(self.next)
            && let Some((level, operator)) = (loosest..LEVELS.len()).find_map(|level| {
                Some((
                    level,
                    LEVELS[level].iter().find(|(known, _)| *known == mark)?.1,
                ))
            })
        {
            self.next += 1;
            self.depth += 1;
            let right = self.binary(level + 1)?;
            self.depth -= 1;
            left = match operator {
                Some(operator) => left.binary(operator, right)?,
                None if mark == "||" => {
                    left.choose(Node::constant(1, IntType::INT), right.truth()?)?
                }
                None => left.choose(right.truth()?, Node::constant(0, IntType::INT))?,
            };
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        if let Some(&Token::Mark(mark @ ("-" | "+" | "~" | "!" | "&" | "*"))) =
            self.tokens.get(self.next)
        {
            self.next += 1;
            let operand = self.nested(Self::unary)?;
            let int = |value| Node::constant(value, IntType::INT);
            return match mark {
                "-" => int(0).binary(Operator::Subtract, operand),
                "~" => int(u64::MAX).binary(Operator::Xor, operand),
                "!" => int(1).binary(Operator::Xor, operand.truth()?),
                "*" => self.element(operand, int(0)),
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
        rest.get(words.len())?;
        let follows = rest.get(words.len() + 1).unwrap_or(&Token::Mark(","));
        let before_operand =
            !matches!(follows, Token::Mark(mark) if !matches!(*mark, "(" | "~" | "!"));
        let is_known = words.len() > 1
            || name.ends_with("_t")
            || IntType::named(name.as_bytes(), self.layout).is_some();
        (name != "REC" && (is_known || before_operand)).then(|| {
            self.next += words.len() + 2;
            name
        })
    }

    fn element(&self, array: Node, index: Node) -> Parsed {
        let (Expression::Field(field), None) = (array.expression, array.integer) else {
            return Err("it reads the kernel's memory".into());
        };
        let declared = &self.format.fields[field];
        let element = IntType {
            size: declared.element_size(self.layout),
            signed: declared.signed,
        };
        Node::over([index], Some(element), |[index]| Expression::Element {
            field,
            element,
            index: index.into(),
        })
    }

    fn primary(&mut self) -> Parsed {
        use Token::{Mark, Word};
        let (node, len) = match self.tokens[self.next..] {
            [Word("REC"), Mark("->"), Word(name), ..] => (self.field(name)?, 3),
            [
                Mark("("),
                Word("REC"),
                Mark(")"),
                Mark("->"),
                Word(name),
                ..,
            ] => (self.field(name)?, 5),
            [Token::Text(_), ..] => (
                Node::leaf(Expression::Literal(self.format_string()?), None),
                0,
            ),
            [
                Token::Number {
                    value,
                    decimal,
                    unsigned,
                    longs,
                },
                ..,
            ] => (
                Node::constant(
                    value,
                    IntType::of_literal(value, decimal, unsigned, longs, self.layout),
                ),
                1,
            ),
            [Word("sizeof"), ..] => {
                self.next += 1;
                let named = self
                    .type_in_parentheses()
                    .and_then(|name| IntType::named(name.as_bytes(), self.layout));
                let size = match named {
                    Some(named) => named.size,
                    None => match self.nested(Self::unary)?.expression {
                        Expression::Field(field) => self.format.fields[field].size,
                        Expression::Element { element, .. } => element.size,
                        _ => return Err("it needs the size of a kernel type".into()),
                    },
                };
                (
                    Node::constant(size as u64, IntType::pointer(self.layout)),
                    0,
                )
            }
            [Word(function), Mark("("), ..] => {
                self.next += 2;
                let node = self.call(function)?;
                self.expect(")")?;
                (node, 0)
            }
            [Word(name @ ("true" | "false" | "NULL")), ..] => {
                (Node::constant((name == "true").into(), IntType::INT), 1)
            }
            [Word(name), ..] => {
                self.unknown_name.get_or_insert(name);
                (Node::constant(0, IntType::INT), 1)
            }
            _ => {
                self.expect("(")?;
                let node = self.expression()?;
                self.expect(")")?;
                (node, 0)
            }
        };
        self.next += len;
        Ok(node)
    }

    fn field_index(&self, name: &str) -> Result<usize, String> {
        self.format
            .field_index(name.as_bytes())
            .ok_or_else(|| format!("the event has no field `{name}`"))
    }

    fn field(&self, name: &str) -> Parsed {
        let index = self.field_index(name)?;
        let field = &self.format.fields[index];
        let is_integer = field.shape == Shape::Scalar && matches!(field.size, 1 | 2 | 4 | 8);
        Ok(Node::leaf(
            Expression::Field(index),
            is_integer.then_some(IntType {
                size: field.size,
                signed: field.signed,
            }),
        ))
    }

    fn bare_field(&mut self) -> Result<usize, String> {
        let Some(&Token::Word(name)) = self.tokens.get(self.next) else {
            return Err(self.unexpected());
        };
        self.next += 1;
        self.field_index(name)
    }

    /// Reads the arguments of a function.
    fn call(&mut self, function: &str) -> Parsed {
        let long = IntType::pointer(self.layout);
        match &function.replace("_rel_", "_")[..] {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => {
                Ok(Node::leaf(Expression::Field(self.bare_field()?), None))
            }
            "__get_dynamic_array_len" => Ok(Node::leaf(
                Expression::Length(self.bare_field()?),
                Some(IntType::INT),
            )),
            "__get_bitmask" | "__get_cpumask" => {
                Ok(Node::leaf(Expression::Bitmask(self.bare_field()?), None))
            }
            "__print_flags" | "__print_flags_u64" | "__print_symbolic" | "__print_symbolic_u64" => {
                let key = if function.ends_with("u64") {
                    IntType {
                        size: 8,
                        signed: false,
                    }
                } else {
                    long
                };
                let value = self.expression()?.cast(key)?;
                let delimiter = function
                    .contains("flags")
                    .then(|| self.expect(",").and_then(|()| self.format_string()));
                let (delimiter, table) = (delimiter.transpose()?, self.table(key)?);
                Node::over([value], None, |[value]| match delimiter {
                    Some(delimiter) => Expression::Flags {
                        value: value.into(),
                        delimiter,
                        table,
                    },
                    None => Expression::Symbolic {
                        value: value.into(),
                        table,
                    },
                })
            }
            "__print_hex" | "__print_hex_str" => {
                let separator = if function.ends_with("str") { "" } else { " " };
                Node::over(
                    [self.expression()?, self.after_comma()?],
                    None,
                    |[data, len]| Expression::Hex {
                        data: data.into(),
                        len: len.into(),
                        separator,
                    },
                )
            }
            "__print_array" => Node::over(
                [self.expression()?, self.after_comma()?, self.after_comma()?],
                None,
                |[data, count, size]| Expression::Array {
                    data: data.into(),
                    count: count.into(),
                    element_size: size.into(),
                },
            ),
            "__print_dynamic_array" => {
                let data = Node::leaf(Expression::Field(self.bare_field()?), None);
                Node::over([data, self.after_comma()?], None, |[data, size]| {
                    Expression::Array {
                        data: data.into(),
                        count: Expression::Constant(u64::MAX).into(),
                        element_size: size.into(),
                    }
                })
            }
            "__builtin_expect" => self
                .expression()
                .and_then(|value| self.after_comma().map(|_| value)),
            "__builtin_constant_p" => self.expression().map(|_| Node::constant(0, IntType::INT)),
            "__fswab16" | "__fswab32" | "__fswab64" | "__builtin_bswap16" | "__builtin_bswap32"
            | "__builtin_bswap64" => {
                let bits: usize = function[function.len() - 2..].parse().unwrap_or(64);
                let of = IntType {
                    size: bits / 8,
                    signed: false,
                };
                Node::over([self.expression()?], Some(of), |[value]| {
                    Expression::SwapBytes(of, value.into())
                })
            }
            _ => Err(format!("it calls the kernel's `{function}`")),
        }
    }

    /// Reads `, { VALUE, "NAME" }` as often as it comes. A row whose value is an unexpanded enumerator is left out.
    fn table(&mut self, key: IntType) -> Result<Table, String> {
        let outer_unknown = self.unknown_name.take();
        let (mut table, mut ended) = (Table::new(), false);
        while self.eat(",") && self.eat("{") {
            if self.eat("}") {
                continue;
            }
            let (value, name) = (self.expression()?.cast(key)?, self.after_comma()?);
            self.expect("}")?;
            match (value.expression, name.expression, self.unknown_name.take()) {
                (Expression::Constant(value), Expression::Literal(name), None) if !ended => {
                    table.push((value, name))
                }
                (_, Expression::Constant(0), None) => ended = true,
                _ => {}
            }
        }
        self.unknown_name = outer_unknown;
        Ok(table)
    }
}
