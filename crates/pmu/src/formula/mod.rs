//! The arithmetic of metrics, in perf's syntax.
//!
//! A formula is parsed with names as its leaves. [`Formula::bind`] replaces those with whatever
//! the caller counts, and [`Formula::evaluate`] gives the value.

mod parse;

pub use parse::SyntaxError;
pub(crate) use parse::number_len;

#[derive(Clone, Debug, PartialEq)]
pub enum Formula<L> {
    Number(f64),
    Leaf(L),
    Binary(Operator, Box<[Formula<L>; 2]>),
    /// The condition, the value where that is not zero, and the value where it is.
    Choice(Box<[Formula<L>; 3]>),
}

/// What a formula refers to. Escapes are undone, and each `@` has become a `/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    /// An event, or another metric.
    Plain(String),
    /// A fact about the machine, such as `#smt_on`: in lower case, and without the `#`.
    Literal(String),
    Query(Query, String),
}

/// A function of a name, not of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    HasEvent,
    /// How many PMUs count the event.
    SourceCount,
    /// How many counters are summed up in its value.
    CounterCount,
    IsCpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    Xor,
    And,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Min,
    Max,
    /// A division that gives 0 where the divisor is 0.
    Ratio,
}

impl Operator {
    /// NaN stands for "no value" and always survives, so that `max(0, 1 / 0)` is not a plausible 0.
    fn apply(self, left: f64, right: f64) -> f64 {
        if left.is_nan() || right.is_nan() {
            return f64::NAN;
        }
        match self {
            Operator::Or => (left as i64 | right as i64) as f64,
            Operator::Xor => (left as i64 ^ right as i64) as f64,
            Operator::And => (left as i64 & right as i64) as f64,
            Operator::Less => f64::from(left < right),
            Operator::LessOrEqual => f64::from(left <= right),
            Operator::Greater => f64::from(left > right),
            Operator::GreaterOrEqual => f64::from(left >= right),
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide if right == 0.0 => f64::NAN,
            Operator::Ratio if right == 0.0 => 0.0,
            Operator::Divide | Operator::Ratio => left / right,
            Operator::Remainder => left.trunc() % right.trunc(),
            Operator::Min => left.min(right),
            Operator::Max => left.max(right),
        }
    }
}

impl<L> Formula<L> {
    /// Folds constants.
    pub fn binary(operator: Operator, left: Formula<L>, right: Formula<L>) -> Formula<L> {
        match (left, right) {
            (Formula::Number(left), Formula::Number(right)) => {
                Formula::Number(operator.apply(left, right))
            }
            (left, right) => Formula::Binary(operator, Box::new([left, right])),
        }
    }

    /// Replaces each leaf with a formula. Where that settles a condition, the leaves of the other
    /// branch are never asked for, so their events need not exist.
    pub fn bind<M, E>(
        &self,
        replace: &mut impl FnMut(&L) -> Result<Formula<M>, E>,
    ) -> Result<Formula<M>, E> {
        match self {
            Formula::Number(number) => Ok(Formula::Number(*number)),
            Formula::Leaf(leaf) => replace(leaf),
            Formula::Binary(operator, sides) => {
                let left = sides[0].bind(replace)?;
                let right = sides[1].bind(replace)?;
                Ok(Formula::binary(*operator, left, right))
            }
            Formula::Choice(parts) => match parts[0].bind(replace)? {
                Formula::Number(0.0) => parts[2].bind(replace),
                Formula::Number(number) if !number.is_nan() => parts[1].bind(replace),
                condition => {
                    let then = parts[1].bind(replace)?;
                    let otherwise = parts[2].bind(replace)?;
                    Ok(Formula::Choice(Box::new([condition, then, otherwise])))
                }
            },
        }
    }

    /// NaN where it divides by zero, or needs a leaf whose value is NaN.
    pub fn evaluate(&self, value_of: &mut impl FnMut(&L) -> f64) -> f64 {
        match self {
            Formula::Number(number) => *number,
            Formula::Leaf(leaf) => value_of(leaf),
            Formula::Binary(operator, sides) => {
                let left = sides[0].evaluate(value_of);
                operator.apply(left, sides[1].evaluate(value_of))
            }
            Formula::Choice(parts) => match parts[0].evaluate(value_of) {
                0.0 => parts[2].evaluate(value_of),
                condition if condition.is_nan() => condition,
                _ => parts[1].evaluate(value_of),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each leaf has the length of its name as its value.
    fn value(text: &str) -> f64 {
        let formula = Formula::parse(text).unwrap();
        formula.evaluate(&mut |name| match name {
            Name::Plain(name) | Name::Literal(name) | Name::Query(_, name) => name.len() as f64,
        })
    }

    #[test]
    fn operators_bind_as_in_perf() {
        for (text, expected) in [
            ("1 + 2 * 3 - 4 / 2", 5.0),
            ("8 - 2 - 1", 5.0),
            ("-aa * -3", 6.0),
            ("7 % 4 + .5 + 1. + 2e1 + 5e-1", 25.0),
            ("1 | 1 ^ 1", 1.0),
            ("1 ^ 1 & 0", 1.0),
            ("1 < 2 & 3 > = 3 & !0", 1.0),
            ("1 + 1 if 0 else 3 if a > 1 else 4", 4.0),
            ("max(a, min(bbb, 2)) + d_ratio(1, 0)", 2.0),
            ("#SMT_on + source_count(ab) + 2x.y", 12.0),
        ] {
            assert_eq!(value(text), expected, "{text}");
        }
    }

    #[test]
    fn a_division_by_zero_never_becomes_a_number() {
        for text in ["a / 0", "max(0, a / 0)", "1 if a / 0 > 1 else 2", "a % 0"] {
            assert!(value(text).is_nan(), "{text}");
        }
    }

    #[test]
    fn names_are_unescaped() {
        for (text, expected) in [
            (r"topdown\-fe\-bound", "topdown-fe-bound"),
            (r"cpu@A.B\,cmask\=1@k", "cpu/A.B,cmask=1/k"),
            ("cpu@event=0x3c,umask=1@", "cpu/event=0x3c,umask=1/"),
            ("INST_RETIRED.ANY:u", "INST_RETIRED.ANY:u"),
        ] {
            let expected = Formula::Leaf(Name::Plain(expected.into()));
            assert_eq!(Formula::parse(text), Ok(expected));
        }
    }

    #[test]
    fn a_settled_condition_drops_the_other_branch() {
        let formula = Formula::parse("absent if #smt_on else 2 * present").unwrap();
        let bound = formula.bind(&mut |name| match name {
            Name::Literal(_) => Ok(Formula::Number(0.0)),
            Name::Plain(name) if name == "present" => Ok(Formula::Leaf(())),
            _ => Err("asked for"),
        });
        assert_eq!(bound.unwrap().evaluate(&mut |()| 4.0), 8.0);
    }

    #[test]
    fn mistakes_are_placed_and_depth_is_limited() {
        let problem = |text: &str| Formula::parse(text).unwrap_err().to_string();
        assert_eq!(problem("a + * b"), "a value is expected at `* b`");
        assert_eq!(problem("min(a b)"), "`,` is expected at `b)`");
        assert_eq!(problem("a if b"), "`else` is expected at the end");
        assert_eq!(
            problem("sqrt(a)"),
            "a known function is expected at `sqrt(a)`"
        );
        for deep in ["(", "-", "a+", "a if b else ", "min(a,"] {
            assert!(
                problem(&deep.repeat(100_000)).contains("too deeply"),
                "{deep}"
            );
        }
    }
}
