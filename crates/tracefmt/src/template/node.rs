//! Building expressions by C's rules for types, with constants folded.

use super::Result;
use super::expression::{Expression, Operator};
use crate::error::TemplateError;
use crate::integer::IntType;

/// Bounds both the parser's recursion and the height of a tree. The kernel's macros reach about 40.
pub(super) const MAX_DEPTH: usize = 80;

/// An expression with what the parser has to know of it.
pub(super) struct Node {
    pub expression: Expression,
    /// `None` for text and arrays.
    pub integer: Option<IntType>,
    height: usize,
}

impl Node {
    pub fn leaf(expression: Expression, integer: Option<IntType>) -> Node {
        Node {
            expression,
            integer,
            height: 0,
        }
    }

    pub fn constant(value: u64, integer: IntType) -> Node {
        Node::leaf(Expression::Constant(integer.convert(value)), Some(integer))
    }

    pub fn int(value: u64) -> Node {
        Node::constant(value, IntType::INT)
    }

    /// A node over `children`.
    pub fn over<const N: usize>(
        children: [Node; N],
        integer: Option<IntType>,
        build: impl FnOnce([Expression; N]) -> Expression,
    ) -> Result<Node> {
        let height = children
            .iter()
            .map(|child| child.height + 1)
            .max()
            .unwrap_or(0);
        if height > MAX_DEPTH {
            return Err(TemplateError::TooDeep);
        }
        Ok(Node {
            expression: build(children.map(|child| child.expression)),
            integer,
            height,
        })
    }

    pub fn integer(&self) -> Result<IntType> {
        self.integer.ok_or(TemplateError::TextOperand)
    }

    pub fn cast(self, to: IntType) -> Result<Node> {
        match self.expression {
            Expression::Constant(value) => Ok(Node::constant(value, to)),
            _ if self.integer.is_none_or(|from| from == to) => Ok(self),
            _ => Node::over([self], Some(to), |[value]| {
                Expression::Cast(to, value.into())
            }),
        }
    }

    pub fn binary(self, operator: Operator, right: Node) -> Result<Node> {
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
    pub fn truth(self) -> Result<Node> {
        match self.integer {
            Some(_) => self.binary(Operator::Unequal, Node::int(0)),
            None => Ok(Node::int(1)),
        }
    }

    pub fn choose(self, mut yes: Node, mut no: Node) -> Result<Node> {
        let integer = yes.integer.zip(no.integer).map(|(yes, no)| yes.common(no));
        if let Some(to) = integer {
            yes = yes.cast(to)?;
            no = no.cast(to)?;
        }
        let condition = self.truth()?;
        match condition.expression {
            Expression::Constant(value) => Ok(if value != 0 { yes } else { no }),
            _ => Node::over([condition, yes, no], integer, |parts| {
                Expression::Choice(parts.into())
            }),
        }
    }
}
