//! Expressions, as they stand in template arguments and in `decltype`.

use super::super::operators::{Operands, Operator};
use super::super::tree::{Expression, Id, Name, Node};
use super::Parser;
use super::names::ReturnType;

impl<'a> Parser<'a> {
    pub(super) fn expression(&mut self) -> Option<Id> {
        self.nested(|parser| match parser.ahead() {
            [b'L', ..] => parser.literal(),
            [b'T', ..] => {
                let parameter = parser.template_parameter()?;
                parser.with_template_arguments(parameter)
            }
            [b'0'..=b'9', ..] | [b'o' | b'd', b'n', ..] | [b's', b'r', ..] => {
                parser.unresolved_name()
            }
            [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] => parser.function_parameter(),
            [b'u', b'0'..=b'9', ..] => parser.builtin_call(),
            _ => {
                let operation = parser.operation()?;
                Some(parser.tree.add(operation))
            }
        })
    }

    fn expressions(&mut self, end: &str) -> Option<Vec<Id>> {
        self.list(end, Self::expression)
    }

    /// Those up to an `E`, as one.
    fn expression_list(&mut self) -> Option<Id> {
        let list = Expression::List(self.expressions("E")?);
        Some(self.tree.add(list))
    }

    /// A number, or the name of a function or a variable.
    fn literal(&mut self) -> Option<Id> {
        self.expect("L")?;
        let literal = if self.eat("_Z") || self.eat("Z") {
            self.encoding(ReturnType::Kept)?
        } else {
            let of = self.any_type()?;
            match self.take_while(|byte| *byte != b'E')? {
                "" => of,
                digits => self.tree.add(Expression::Literal { of, digits }),
            }
        };
        self.expect("E")?;
        Some(literal)
    }

    fn function_parameter(&mut self) -> Option<Id> {
        if self.eat("fpT") {
            return Some(self.tree.add(Name::Identifier("this")));
        }
        // That of an enclosing function has its level first.
        if self.take(2)? == "fL" {
            self.number()?;
            self.expect("p")?;
        }
        self.qualifiers();
        let number = self.index()? + 1;
        Some(self.tree.add(Expression::Argument(number)))
    }

    /// Such as `__is_same(A, B)`.
    fn builtin_call(&mut self) -> Option<Id> {
        self.expect("u")?;
        let name = Name::Identifier(self.identifier()?);
        let function = self.tree.add(name);
        let arguments = self.list("E", Self::template_argument)?;
        Some(self.tree.add(Expression::Call {
            function,
            arguments,
        }))
    }

    /// A name that depends on a template parameter.
    fn unresolved_name(&mut self) -> Option<Id> {
        let mut scope = None;
        if self.eat("sr") {
            scope = Some(self.unresolved_scope()?);
        }
        let name = if self.eat("dn") {
            let operand = self.any_type()?;
            self.tree.add(Expression::Destructor(operand))
        } else {
            self.eat("on");
            self.unqualified_name(None)?
        };
        let name = self.qualify(scope, name);
        self.with_template_arguments(name)
    }

    fn unresolved_scope(&mut self) -> Option<Id> {
        if self.is_old_gcc || !self.ahead().first()?.is_ascii_digit() {
            return self.any_type();
        }
        let mut scope = None;
        while !self.eat("E") {
            scope = Some(self.extend_scope(scope, None)?);
        }
        scope
    }

    fn operation(&mut self) -> Option<Node<'a>> {
        let expression = match self.take(2)? {
            "sp" => return Some(Node::Expansion(self.expression()?)),
            "tr" => return Some(Name::Identifier("throw").into()),
            "rq" => return self.requirements(),
            "rQ" => {
                self.list("_", Self::any_type)?;
                return self.requirements();
            }
            "gs" => Expression::Global(self.expression()?),
            "sZ" => Expression::PackSize(self.expression()?),
            "sP" => {
                let pack = Node::Pack(self.list("E", Self::template_argument)?);
                Expression::PackSize(self.tree.add(pack))
            }
            "nx" => Expression::Keyword {
                keyword: "noexcept ",
                operand: self.expression()?,
            },
            "cl" => Expression::Call {
                function: self.expression()?,
                arguments: self.expressions("E")?,
            },
            "ix" => Expression::Index {
                array: self.expression()?,
                index: self.expression()?,
            },
            "qu" => Expression::Conditional {
                condition: self.expression()?,
                then: self.expression()?,
                otherwise: self.expression()?,
            },
            "cv" => {
                let to = self.any_type()?;
                let operand = if self.eat("_") {
                    self.expression_list()?
                } else {
                    self.expression()?
                };
                Expression::Cast { to, operand }
            }
            "il" => Expression::Braced {
                of: None,
                elements: self.expressions("E")?,
            },
            "tl" => Expression::Braced {
                of: Some(self.any_type()?),
                elements: self.expressions("E")?,
            },
            "di" => Expression::Designated {
                field: self.unqualified_name(None)?,
                value: self.expression()?,
            },
            "nw" | "na" => self.new_expression()?,
            code @ ("fl" | "fr" | "fL" | "fR") => self.fold(code)?,
            code => self.operands_of(Operator::with_code(code)?)?,
        };
        Some(expression.into())
    }

    fn operands_of(&mut self, operator: &'static Operator) -> Option<Expression<'a>> {
        let text = operator.text;
        Some(match operator.operands {
            Operands::Prefix => Expression::Prefix {
                operator: text,
                operand: self.expression()?,
            },
            Operands::Increment => {
                let is_prefix = self.eat("_");
                let operand = self.expression()?;
                if is_prefix {
                    Expression::Prefix {
                        operator: text,
                        operand,
                    }
                } else {
                    Expression::Postfix {
                        operator: text,
                        operand,
                    }
                }
            }
            Operands::OfType => Expression::Keyword {
                keyword: text,
                operand: self.any_type()?,
            },
            Operands::Binary => Expression::Binary {
                operator: text,
                left: self.expression()?,
                right: self.expression()?,
            },
            Operands::Member => Expression::Binary {
                operator: text,
                left: self.expression()?,
                right: self.member_name()?,
            },
            Operands::Cast => Expression::NamedCast {
                keyword: text,
                to: self.any_type()?,
                operand: self.expression()?,
            },
            Operands::Other => return None,
        })
    }

    fn member_name(&mut self) -> Option<Id> {
        if self.rest.starts_with("gs") || self.rest.starts_with("L_Z") {
            self.expression()
        } else {
            self.unresolved_name()
        }
    }

    fn new_expression(&mut self) -> Option<Expression<'a>> {
        let placement = self.expressions("_")?;
        let of = self.any_type()?;
        let initializer = if self.eat("E") {
            None
        } else if self.eat("pi") {
            Some(self.expression_list()?)
        } else {
            Some(self.expression()?)
        };
        Some(Expression::New {
            placement,
            of,
            initializer,
        })
    }

    fn fold(&mut self, code: &str) -> Option<Expression<'a>> {
        let operator = Operator::with_code(self.take(2)?)?.text;
        let first = Some(self.expression()?);
        let (left, right) = match code {
            "fl" => (None, first),
            "fr" => (first, None),
            _ => (first, Some(self.expression()?)),
        };
        Some(Expression::Fold {
            operator,
            left,
            right,
        })
    }

    /// Constraints are not shown, but the types in them count for back references.
    pub(super) fn skip_requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    /// The body of a `requires` expression.
    fn requirements(&mut self) -> Option<Node<'a>> {
        self.list("E", Self::requirement)?;
        Some(Name::Identifier("requires{...}").into())
    }

    fn requirement(&mut self) -> Option<Id> {
        match self.take(1)? {
            "T" => self.any_type(),
            "Q" => self.expression(),
            "X" => {
                let expression = self.expression()?;
                // `noexcept`, and a concept that the result meets.
                self.eat("N");
                if self.eat("R") {
                    self.name()?;
                }
                Some(expression)
            }
            _ => None,
        }
    }
}
