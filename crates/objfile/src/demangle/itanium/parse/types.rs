//! Types, and the arguments and parameters of templates.

use super::super::tree::{
    Declaration, Exceptions, Id, Name, Node, Qualifiers, Reference, Signature, ThisQualifiers, Type,
};
use super::Parser;

/// A type of the language, and the length of its code.
fn builtin(input: &[u8]) -> Option<(&'static str, usize)> {
    if let [b'D', second, ..] = input {
        let name = match second {
            b'a' => "auto",
            b'c' => "decltype(auto)",
            b'd' => "decimal64",
            b'e' => "decimal128",
            b'f' => "decimal32",
            b'h' => "half",
            b'i' => "char32_t",
            b'n' => "decltype(nullptr)",
            b's' => "char16_t",
            b'u' => "char8_t",
            _ => return None,
        };
        return Some((name, 2));
    }
    let name = match input.first()? {
        b'a' => "signed char",
        b'b' => "bool",
        b'c' => "char",
        b'd' => "double",
        b'e' => "long double",
        b'f' => "float",
        b'g' => "__float128",
        b'h' => "unsigned char",
        b'i' => "int",
        b'j' => "unsigned int",
        b'l' => "long",
        b'm' => "unsigned long",
        b'n' => "__int128",
        b'o' => "unsigned __int128",
        b's' => "short",
        b't' => "unsigned short",
        b'v' => "void",
        b'w' => "wchar_t",
        b'x' => "long long",
        b'y' => "unsigned long long",
        b'z' => "...",
        _ => return None,
    };
    Some((name, 1))
}

impl<'a> Parser<'a> {
    pub(super) fn any_type(&mut self) -> Option<Id> {
        if let Some((name, len)) = builtin(self.ahead()) {
            self.take(len)?;
            return Some(self.tree.add(Type::Builtin(name)));
        }
        if self.eat("DF") {
            return self.sized_float();
        }
        self.nested(|parser| match parser.ahead() {
            [b'S', second, ..] if *second != b't' => parser.substituted_type(),
            _ => {
                let new = parser.new_type()?;
                Some(parser.remember(new))
            }
        })
    }

    fn sized_float(&mut self) -> Option<Id> {
        let float = match (self.number()?, self.take(1)?) {
            (16, "b") => Type::Builtin("std::bfloat16_t"),
            (bits, "_") => Type::Float { bits, suffix: "" },
            (bits, "x") => Type::Float { bits, suffix: "x" },
            _ => return None,
        };
        Some(self.tree.add(float))
    }

    /// One that starts with a back reference. It is a new type only if more follows.
    fn substituted_type(&mut self) -> Option<Id> {
        let start = self.rest;
        let earlier = self.substitution()?;
        let new = if self.is_module(earlier) {
            self.rest = start;
            self.name()?.id
        } else if self.rest.starts_with('I') {
            self.with_template_arguments(earlier)?
        } else {
            return Some(earlier);
        };
        Some(self.remember(new))
    }

    /// One that later back references can name.
    fn new_type(&mut self) -> Option<Id> {
        match self.ahead() {
            [b'r' | b'V' | b'K' | b'F', ..] | [b'D', b'o' | b'O' | b'w' | b'x', ..] => {
                self.qualified_or_function()
            }
            [
                b'P' | b'R' | b'O' | b'C' | b'G' | b'M' | b'A' | b'U' | b'u',
                ..,
            ] => {
                let compound = self.compound_type()?;
                Some(self.tree.add(compound))
            }
            // `struct`, `union` or `enum` before a dependent name.
            [b'T', b's' | b'u' | b'e', ..] => {
                self.take(2)?;
                Some(self.name()?.id)
            }
            [b'T', ..] => self.parameter_type(),
            [b'D', b't' | b'T', ..] => self.decltype(),
            [b'D', b'p', ..] => {
                self.take(2)?;
                let pattern = self.any_type()?;
                Some(self.tree.add(Node::Expansion(pattern)))
            }
            [b'D', b'v', ..] => self.vector(),
            // A concept before `auto`.
            [b'D', b'k' | b'K', ..] => {
                self.take(2)?;
                let inner = self.name()?.id;
                let suffix = self.tree.add(Name::Identifier("auto"));
                Some(self.tree.add(Type::Suffixed { inner, suffix }))
            }
            [b'0'..=b'9' | b'N' | b'Z' | b'S' | b'W' | b'L', ..] => Some(self.name()?.id),
            _ => None,
        }
    }

    fn compound_type(&mut self) -> Option<Type<'a>> {
        Some(match self.take(1)? {
            "P" => Type::Pointer(self.any_type()?),
            "R" => Type::Reference(self.any_type()?, Reference::Lvalue),
            "O" => Type::Reference(self.any_type()?, Reference::Rvalue),
            "M" => Type::MemberPointer {
                class: self.any_type()?,
                member: self.any_type()?,
            },
            "A" => {
                let len = if self.eat("_") {
                    None
                } else {
                    Some(self.dimension()?)
                };
                Type::Array {
                    len,
                    element: self.any_type()?,
                }
            }
            "C" => self.suffixed("_Complex")?,
            "G" => self.suffixed("_Imaginary")?,
            "U" => {
                let word = self.identifier()?;
                self.suffixed(word)?
            }
            // A compiler's own type, or one of its traits, such as `__decay`.
            _ => {
                let name = self.identifier()?;
                if self.eat("I") {
                    Type::Trait {
                        name,
                        arguments: self.list("E", Self::template_argument)?,
                    }
                } else {
                    Type::Builtin(name)
                }
            }
        })
    }

    fn suffixed(&mut self, word: &'a str) -> Option<Type<'a>> {
        let word = self.tree.add(Name::Identifier(word));
        let suffix = self.with_template_arguments(word)?;
        Some(Type::Suffixed {
            inner: self.any_type()?,
            suffix,
        })
    }

    /// A number or an expression, and a `_`.
    fn dimension(&mut self) -> Option<Id> {
        let len = match self.take_while(u8::is_ascii_digit)? {
            "" => self.expression()?,
            digits => self.tree.add(Name::Identifier(digits)),
        };
        self.expect("_")?;
        Some(len)
    }

    fn vector(&mut self) -> Option<Id> {
        self.expect("Dv")?;
        self.eat("_");
        let len = self.dimension()?;
        let element = self.any_type()?;
        Some(self.tree.add(Type::Vector { element, len }))
    }

    pub(super) fn decltype(&mut self) -> Option<Id> {
        self.take(2)?;
        let expression = self.expression()?;
        self.expect("E")?;
        Some(self.tree.add(Type::Decltype(expression)))
    }

    pub(super) fn qualifiers(&mut self) -> Qualifiers {
        let is_restrict = self.eat("r");
        let is_volatile = self.eat("V");
        let is_const = self.eat("K");
        Qualifiers {
            is_const,
            is_volatile,
            is_restrict,
        }
    }

    pub(super) fn reference_qualifier(&mut self) -> Option<Reference> {
        if self.eat("R") {
            Some(Reference::Lvalue)
        } else if self.eat("O") {
            Some(Reference::Rvalue)
        } else {
            None
        }
    }

    /// The qualifiers of a function are part of it, so the function without them is not remembered.
    fn qualified_or_function(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        let exceptions = if self.eat("Do") {
            Some(Exceptions::Noexcept)
        } else if self.eat("DO") {
            let condition = self.expression()?;
            self.expect("E")?;
            Some(Exceptions::NoexceptIf(condition))
        } else if self.eat("Dw") {
            Some(Exceptions::Throws(self.list("E", Self::any_type)?))
        } else {
            None
        };
        // `transaction_safe`
        self.eat("Dx");
        if !self.eat("F") {
            let inner = self.any_type()?;
            return Some(self.tree.add(Type::Qualified { inner, qualifiers }));
        }

        // `extern "C"`
        self.eat("Y");
        let returns = Some(self.any_type()?);
        let parameters = self.parameters()?;
        let this = ThisQualifiers {
            qualifiers,
            reference: self.reference_qualifier(),
        };
        self.expect("E")?;
        Some(self.tree.add(Type::Function(Signature {
            returns,
            parameters,
            exceptions,
            this,
        })))
    }

    /// The types of a function's parameters, up to whatever ends them.
    pub(super) fn parameters(&mut self) -> Option<Vec<Id>> {
        let mut parameters = Vec::new();
        while !matches!(
            self.ahead(),
            [] | [b'E' | b'.' | b'Q', ..] | [b'R' | b'O', b'E', ..]
        ) {
            parameters.push(self.any_type()?);
        }
        match parameters[..] {
            [] => None,
            [only] if matches!(self.tree[only], Node::Type(Type::Builtin("void"))) => {
                Some(Vec::new())
            }
            _ => Some(parameters),
        }
    }

    pub(super) fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        // How many templates enclose its own. Constraints give it, and they are not shown.
        if self.eat("L") {
            self.index()?;
        }
        let index = self.index()?;
        Some(self.tree.add(Node::Parameter(index)))
    }

    /// A template parameter as a type. It may be a template itself.
    fn parameter_type(&mut self) -> Option<Id> {
        let parameter = self.template_parameter()?;
        if self.in_conversion || !self.rest.starts_with('I') {
            return Some(parameter);
        }
        self.remember(parameter);
        self.with_template_arguments(parameter)
    }

    /// `name` itself if no arguments follow.
    pub(super) fn with_template_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        let class_name = self.class_name;
        let in_conversion = std::mem::replace(&mut self.in_conversion, false);
        let mut arguments = Vec::new();
        while !self.eat("E") {
            arguments.push(self.template_argument()?);
            self.skip_requires_clause()?;
        }
        self.class_name = class_name;
        self.in_conversion = in_conversion;
        Some(self.tree.add(Name::Template { name, arguments }))
    }

    pub(super) fn template_argument(&mut self) -> Option<Id> {
        // clang declares the parameter first, where the argument does not imply it.
        while self.at_declaration() {
            self.declaration()?;
        }
        match self.ahead() {
            [b'X', ..] => {
                self.take(1)?;
                let expression = self.expression()?;
                self.expect("E")?;
                Some(expression)
            }
            [b'L', ..] => self.expression(),
            [b'J' | b'I', ..] => {
                self.take(1)?;
                let elements = self.nested(|parser| parser.list("E", Self::template_argument))?;
                Some(self.tree.add(Node::Pack(elements)))
            }
            _ => self.any_type(),
        }
    }

    pub(super) fn at_declaration(&self) -> bool {
        matches!(self.ahead(), [b'T', b'y' | b'k' | b'n' | b't' | b'p', ..])
    }

    pub(super) fn declaration(&mut self) -> Option<Declaration> {
        self.nested(|parser| {
            Some(match parser.take(2)? {
                "Ty" => Declaration::Type,
                // With a concept that it meets.
                "Tk" => {
                    parser.name()?;
                    Declaration::Type
                }
                "Tn" => Declaration::Value(parser.any_type()?),
                "Tt" => Declaration::Template(parser.list("E", Self::declaration)?),
                "Tp" => Declaration::Pack(Box::new(parser.declaration()?)),
                _ => return None,
            })
        })
    }
}
