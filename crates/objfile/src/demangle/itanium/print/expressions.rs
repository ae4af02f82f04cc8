//! Expressions. As in `c++filt`, precedence is not considered: any operand but a plain name gets
//! parentheses.

use super::super::tree::{Expression, Id, Name, Node, ThisQualifiers, Type};
use super::{Printer, Scope};

impl Printer<'_> {
    pub(super) fn expression(&mut self, expression: &Expression, scope: Scope) -> Option<()> {
        match *expression {
            Expression::Literal { of, digits } => self.literal(of, digits, scope),
            Expression::Argument(number) => self.text(&format!("{{parm#{number}}}")),
            Expression::Global(inner) => self.enclosed("::", &[inner], "", scope),
            Expression::Destructor(class) => self.enclosed("~", &[class], "", scope),
            Expression::Prefix { operator, operand } => {
                self.text(operator)?;
                self.operand(self.without_plain_signature(operand), scope)
            }
            Expression::Postfix { operator, operand } => {
                self.operand(operand, scope)?;
                self.text(operator)
            }
            Expression::Keyword { keyword, operand } => {
                self.text(keyword)?;
                self.enclosed("(", &[operand], ")", scope)
            }
            // It would end a list of template arguments.
            Expression::Binary {
                operator: ">",
                left,
                right,
            } => {
                self.text("(")?;
                self.binary(left, ">", right, scope)?;
                self.text(")")
            }
            Expression::Binary {
                operator,
                left,
                right,
            } => self.binary(left, operator, right, scope),
            Expression::Index { array, index } => {
                self.operand(array, scope)?;
                self.enclosed("[", &[index], "]", scope)
            }
            Expression::Conditional {
                condition,
                then,
                otherwise,
            } => {
                self.binary(condition, "?", then, scope)?;
                self.text(" : ")?;
                self.operand(otherwise, scope)
            }
            Expression::Call {
                function,
                ref arguments,
            } => {
                match self.tree[function] {
                    Node::Name(Name::Function { name, .. }) => self.operand(name, scope)?,
                    _ => self.operand(function, scope)?,
                }
                self.enclosed("(", arguments, ")", scope)
            }
            Expression::Cast { to, operand } => {
                self.enclosed("(", &[to], ")", scope)?;
                self.operand(operand, scope)
            }
            Expression::NamedCast {
                keyword,
                to,
                operand,
            } => {
                self.text(keyword)?;
                self.enclosed("<", &[to], ">", scope)?;
                self.enclosed("(", &[operand], ")", scope)
            }
            Expression::New {
                ref placement,
                of,
                initializer,
            } => {
                self.text("new ")?;
                if !placement.is_empty() {
                    self.enclosed("(", placement, ") ", scope)?;
                }
                self.print(of, scope)?;
                initializer.map_or(Some(()), |initializer| self.operand(initializer, scope))
            }
            Expression::List(ref elements) => self.list(elements, scope),
            Expression::Braced { of, ref elements } => {
                self.list(of.as_slice(), scope)?;
                self.enclosed("{", elements, "}", scope)
            }
            Expression::Designated { field, value } => {
                self.enclosed(".", &[field], "=", scope)?;
                self.operand(value, scope)
            }
            Expression::Fold {
                operator,
                left,
                right,
            } => self.fold(left, operator, right, scope),
            Expression::PackSize(pack) => {
                let size = self.pack_size(pack, scope);
                self.number(size)
            }
        }
    }

    pub(super) fn operand(&mut self, id: Id, scope: Scope) -> Option<()> {
        match self.tree[id] {
            Node::Name(Name::Identifier(_) | Name::Qualified { .. })
            | Node::Expression(Expression::Argument(_) | Expression::Braced { .. }) => {
                self.print(id, scope)
            }
            _ => self.enclosed("(", &[id], ")", scope),
        }
    }

    fn binary(&mut self, left: Id, operator: &str, right: Id, scope: Scope) -> Option<()> {
        self.operand(left, scope)?;
        self.text(operator)?;
        self.operand(right, scope)
    }

    /// The address of a method is `&A::f`, unless it has qualifiers or is a template.
    fn without_plain_signature(&self, id: Id) -> Id {
        if let Node::Name(Name::Function { name, signature }) = &self.tree[id]
            && let Node::Name(Name::Qualified { .. }) = self.tree[*name]
            && signature.this == ThisQualifiers::default()
        {
            return *name;
        }
        id
    }

    fn fold(
        &mut self,
        left: Option<Id>,
        operator: &str,
        right: Option<Id>,
        outer: Scope,
    ) -> Option<()> {
        let scope = Scope {
            pack_index: None,
            ..outer
        };
        self.text("(")?;
        if let Some(left) = left {
            self.operand(left, scope)?;
            self.text(operator)?;
        }
        self.text("...")?;
        if let Some(right) = right {
            self.text(operator)?;
            self.operand(right, scope)?;
        }
        self.text(")")
    }

    fn pack_size(&mut self, pack: Id, scope: Scope) -> usize {
        let tree = self.tree;
        let Node::Pack(elements) = &tree[pack] else {
            return self.pack_len(pack, scope).unwrap_or(0);
        };
        let mut size = 0;
        for element in elements {
            size += match tree[*element] {
                Node::Expansion(pattern) => self.pack_len(pattern, scope).unwrap_or(0),
                _ => 1,
            };
        }
        size
    }

    fn literal(&mut self, of: Id, digits: &str, scope: Scope) -> Option<()> {
        let value = match digits.strip_prefix('n') {
            Some(magnitude) => format!("-{magnitude}"),
            None => digits.to_owned(),
        };
        let builtin = match self.tree[of] {
            Node::Type(Type::Builtin(name)) => name,
            _ => "",
        };
        let suffix = match builtin {
            "bool" if value == "0" => return self.text("false"),
            "bool" if value == "1" => return self.text("true"),
            // Its bytes, in hexadecimal.
            "float" | "double" | "long double" => {
                return self.text(&format!("({builtin})[{value}]"));
            }
            "int" => "",
            "unsigned int" => "u",
            "long" => "l",
            "unsigned long" => "ul",
            "long long" => "ll",
            "unsigned long long" => "ull",
            _ => {
                self.enclosed("(", &[of], ")", scope)?;
                ""
            }
        };
        self.text(&value)?;
        self.text(suffix)
    }
}
