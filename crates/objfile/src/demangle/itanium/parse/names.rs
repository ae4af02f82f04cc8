//! The names of functions, variables and classes.

use super::super::operators::Operator;
use super::super::tree::{Id, Lambda, Name, Node, Signature, ThisQualifiers};
use super::Parser;

/// Whether a function template's return type is shown. It is not for a function that is a scope.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReturnType {
    Kept,
    Dropped,
}

/// The qualifiers of a method are mangled with its name, but shown after its parameters.
pub(super) struct ParsedName {
    pub id: Id,
    this: ThisQualifiers,
}

impl ParsedName {
    fn plain(id: Id) -> ParsedName {
        ParsedName {
            id,
            this: ThisQualifiers::default(),
        }
    }
}

/// A part of the standard library that has a code of its own.
struct Abbreviation {
    short: &'static str,
    /// For the scope of its constructors and its destructor.
    full: &'static str,
    class_name: &'static str,
}

impl Abbreviation {
    fn with_code(code: &str) -> Option<Abbreviation> {
        let (short, full, class_name) = match code {
            "a" => ("std::allocator", "std::allocator", "allocator"),
            "b" => ("std::basic_string", "std::basic_string", "basic_string"),
            "s" => (
                "std::string",
                "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
                "basic_string",
            ),
            "i" => (
                "std::istream",
                "std::basic_istream<char, std::char_traits<char> >",
                "basic_istream",
            ),
            "o" => (
                "std::ostream",
                "std::basic_ostream<char, std::char_traits<char> >",
                "basic_ostream",
            ),
            "d" => (
                "std::iostream",
                "std::basic_iostream<char, std::char_traits<char> >",
                "basic_iostream",
            ),
            _ => return None,
        };
        Some(Abbreviation {
            short,
            full,
            class_name,
        })
    }
}

impl<'a> Parser<'a> {
    /// A name, and for a function its type.
    pub(super) fn encoding(&mut self, return_type: ReturnType) -> Option<Id> {
        if self.at_special_name() {
            return self.nested(Self::special_name);
        }
        let ParsedName { id: name, this } = self.name()?;
        if matches!(self.ahead(), [] | [b'E' | b'.', ..]) {
            return Some(name);
        }

        let mut signature = Signature {
            this,
            ..Signature::default()
        };
        if self.has_return_type(name) {
            let returns = self.any_type()?;
            if return_type == ReturnType::Kept {
                signature.returns = Some(returns);
            }
        }
        signature.parameters = self.parameters()?;
        self.skip_requires_clause()?;
        Some(self.tree.add(Name::Function { name, signature }))
    }

    /// Only that of a template is mangled.
    fn has_return_type(&self, name: Id) -> bool {
        let Node::Name(Name::Template { name, .. }) = self.tree.last_part(name) else {
            return false;
        };
        !matches!(
            self.tree.last_part(*name),
            Node::Name(Name::Constructor(_) | Name::Destructor(_) | Name::Conversion(_))
        )
    }

    pub(super) fn at_special_name(&self) -> bool {
        self.rest.starts_with(['T', 'G'])
    }

    /// What the compiler makes for a class, a function or a variable.
    pub(super) fn special_name(&mut self) -> Option<Id> {
        let (prefix, subject) = match self.take(2)? {
            "TV" => ("vtable for ", self.any_type()?),
            "TT" => ("VTT for ", self.any_type()?),
            "TI" => ("typeinfo for ", self.any_type()?),
            "TS" => ("typeinfo name for ", self.any_type()?),
            "TH" => ("TLS init function for ", self.name()?.id),
            "TW" => ("TLS wrapper function for ", self.name()?.id),
            "TA" => ("template parameter object for ", self.template_argument()?),
            "GV" => ("guard variable for ", self.name()?.id),
            "GA" => ("hidden alias for ", self.encoding(ReturnType::Kept)?),
            "GI" => ("initializer for module ", self.module(None)?),
            "Th" => ("non-virtual thunk to ", self.thunk_target("h")?),
            "Tv" => ("virtual thunk to ", self.thunk_target("v")?),
            "Tc" => {
                let of_this = self.take(1)?;
                self.skip_adjustment(of_this)?;
                let of_result = self.take(1)?;
                ("covariant return thunk to ", self.thunk_target(of_result)?)
            }
            "GT" => {
                let prefix = match self.take(1)? {
                    "n" => "non-transaction clone for ",
                    _ => "transaction clone for ",
                };
                (prefix, self.encoding(ReturnType::Kept)?)
            }
            "TC" => {
                let derived = self.any_type()?;
                self.index()?;
                let base = self.any_type()?;
                return Some(self.tree.add(Name::ConstructionVtable { base, derived }));
            }
            "GR" => {
                let variable = self.name()?.id;
                let number = self.number().unwrap_or(0);
                return Some(self.tree.add(Name::ReferenceTemporary { variable, number }));
            }
            _ => return None,
        };
        Some(self.tree.add(Name::Special { prefix, subject }))
    }

    /// `kind` says how the thunk adjusts `this`.
    fn thunk_target(&mut self, kind: &str) -> Option<Id> {
        self.skip_adjustment(kind)?;
        self.encoding(ReturnType::Kept)
    }

    /// One signed number for `h`, and two for `v`.
    fn skip_adjustment(&mut self, kind: &str) -> Option<()> {
        let count = if kind == "v" { 2 } else { 1 };
        for _ in 0..count {
            self.eat("n");
            self.index()?;
        }
        Some(())
    }

    pub(super) fn name(&mut self) -> Option<ParsedName> {
        self.nested(|parser| match parser.ahead() {
            [b'N', ..] => parser.nested_name(),
            [b'Z', ..] => parser.local_name(),
            _ => parser.unscoped_name().map(ParsedName::plain),
        })
    }

    /// One at the top, or straight in `std`.
    fn unscoped_name(&mut self) -> Option<Id> {
        let mut scope = None;
        if self.eat("St") {
            scope = Some(self.tree.add(Name::Identifier("std")));
        }
        let mut module = None;
        if self.rest.starts_with('S') {
            let earlier = self.substitution()?;
            if !self.is_module(earlier) {
                return self.with_template_arguments(earlier);
            }
            module = Some(earlier);
        }

        let name = self.unqualified_name(module)?;
        let name = self.qualify(scope, name);
        if self.rest.starts_with('I') {
            self.remember(name);
        }
        self.with_template_arguments(name)
    }

    fn nested_name(&mut self) -> Option<ParsedName> {
        self.expect("N")?;
        // The mark of an explicit `this`, which is then among the parameters.
        self.eat("H");
        let this = ThisQualifiers {
            qualifiers: self.qualifiers(),
            reference: self.reference_qualifier(),
        };

        let mut scope = None;
        let mut module = None;
        while !self.eat("E") {
            // It follows the variable in whose initializer a lambda is.
            if self.eat("M") {
                continue;
            }
            if self.eat("St") {
                scope = Some(self.tree.add(Name::Identifier("std")));
            } else if self.rest.starts_with('S') {
                let earlier = self.substitution()?;
                if self.is_module(earlier) {
                    module = Some(earlier);
                } else {
                    scope = Some(earlier);
                }
            } else {
                let longer = self.extend_scope(scope, module.take())?;
                if !self.rest.starts_with('E') {
                    self.remember(longer);
                }
                scope = Some(longer);
            }
        }
        Some(ParsedName { id: scope?, this })
    }

    /// Adds one part of a nested name to those before it.
    pub(super) fn extend_scope(&mut self, scope: Option<Id>, module: Option<Id>) -> Option<Id> {
        match self.ahead() {
            [b'I', ..] => self.with_template_arguments(scope?),
            [b'T', ..] => self.template_parameter(),
            [b'D', b't' | b'T', ..] => self.decltype(),
            _ => {
                let name = self.unqualified_name(module)?;
                Some(self.qualify(scope, name))
            }
        }
    }

    pub(super) fn qualify(&mut self, scope: Option<Id>, name: Id) -> Id {
        match scope {
            Some(scope) => self.tree.add(Name::Qualified { scope, name }),
            None => name,
        }
    }

    fn local_name(&mut self) -> Option<ParsedName> {
        self.expect("Z")?;
        let function = self.encoding(ReturnType::Dropped)?;
        self.expect("E")?;

        let entity = if self.eat("s") {
            ParsedName::plain(self.tree.add(Name::Identifier("string literal")))
        } else if self.eat("d") {
            let number = self.index()? + 1;
            let scope = self.tree.add(Name::Numbered {
                what: "default arg",
                number,
            });
            let entity = self.name()?;
            ParsedName {
                id: self.qualify(Some(scope), entity.id),
                ..entity
            }
        } else {
            self.name()?
        };
        self.skip_discriminator();
        let id = self.tree.add(Name::Local {
            function,
            name: entity.id,
        });
        Some(ParsedName { id, ..entity })
    }

    /// It tells apart namesakes within one function: `_1`, or from ten on `__10_`.
    fn skip_discriminator(&mut self) {
        if self.eat("__") {
            self.index();
        } else if matches!(self.ahead(), [b'_', b'0'..=b'9', ..]) {
            self.take(2);
        }
    }

    /// `module` is one that a back reference has just named.
    pub(super) fn unqualified_name(&mut self, mut module: Option<Id>) -> Option<Id> {
        if self.rest.starts_with('W') {
            module = Some(self.module(module)?);
        }
        // The marks of a constrained friend, and of internal linkage.
        self.eat("F");
        let is_internal = self.eat("L");

        let name = self.bare_name()?;
        let mut name = self.tree.add(name);
        if is_internal {
            self.skip_discriminator();
        }
        if let Some(module) = module {
            name = self.tree.add(Name::Attached { name, module });
        }
        self.with_abi_tags(name)
    }

    fn bare_name(&mut self) -> Option<Name<'a>> {
        if self.ahead().first()?.is_ascii_digit() {
            self.class_name = match self.identifier()? {
                name if name.starts_with("_GLOBAL__N") => "(anonymous namespace)",
                name => name,
            };
            return Some(Name::Identifier(self.class_name));
        }
        Some(match self.take(2)? {
            "C1" | "C2" | "C3" | "C4" | "C5" => Name::Constructor(self.class_name),
            "D0" | "D1" | "D2" | "D4" | "D5" => Name::Destructor(self.class_name),
            // An inherited constructor, with the class that it comes from.
            "CI" => {
                self.take(1)?;
                self.any_type()?;
                Name::Constructor(self.class_name)
            }
            "DC" => Name::Binding(self.list("E", |parser| {
                parser.nested(|parser| parser.unqualified_name(None))
            })?),
            "Ut" => Name::Numbered {
                what: "unnamed type",
                number: self.index()? + 1,
            },
            "Ul" => Name::Lambda(self.lambda()?),
            "li" => Name::LiteralOperator(self.identifier()?),
            "cv" => {
                let outer = std::mem::replace(&mut self.in_conversion, true);
                let target = self.any_type()?;
                self.in_conversion = outer;
                Name::Conversion(target)
            }
            code => Name::Operator(Operator::with_code(code)?),
        })
    }

    /// A length, and that many bytes.
    pub(super) fn identifier(&mut self) -> Option<&'a str> {
        match self.number()? {
            0 => None,
            len => self.take(len),
        }
    }

    fn with_abi_tags(&mut self, mut name: Id) -> Option<Id> {
        while self.eat("B") {
            let tag = self.identifier()?;
            name = self.tree.add(Name::Tagged { name, tag });
        }
        Some(name)
    }

    fn lambda(&mut self) -> Option<Lambda> {
        let mut template_parameters = Vec::new();
        while self.at_declaration() {
            template_parameters.push(self.declaration()?);
        }
        self.skip_requires_clause()?;
        let parameters = self.parameters()?;
        self.skip_requires_clause()?;
        self.expect("E")?;
        Some(Lambda {
            template_parameters,
            parameters,
            number: self.index()? + 1,
        })
    }

    fn module(&mut self, mut outer: Option<Id>) -> Option<Id> {
        while self.eat("W") {
            let is_partition = self.eat("P");
            let name = self.identifier()?;
            let module = self.tree.add(Name::Module {
                outer,
                is_partition,
                name,
            });
            outer = Some(self.remember(module));
        }
        outer
    }

    pub(super) fn is_module(&self, id: Id) -> bool {
        matches!(self.tree[id], Node::Name(Name::Module { .. }))
    }

    /// A back reference, or an abbreviation other than `St`.
    pub(super) fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        if self.ahead().first()?.is_ascii_lowercase() {
            return self.abbreviation();
        }
        let index = match self.take_while(u8::is_ascii_alphanumeric)? {
            "" => 0,
            digits => usize::from_str_radix(digits, 36).ok()?.checked_add(1)?,
        };
        self.expect("_")?;
        self.substitutions.get(index).copied()
    }

    fn abbreviation(&mut self) -> Option<Id> {
        let known = Abbreviation::with_code(self.take(1)?)?;
        self.class_name = known.class_name;
        let before_constructor = matches!(self.ahead(), [b'C' | b'D', b'0'..=b'9', ..]);
        let text = if before_constructor {
            known.full
        } else {
            known.short
        };
        let name = self.tree.add(Name::Identifier(text));
        if !self.rest.starts_with('B') {
            return Some(name);
        }
        let tagged = self.with_abi_tags(name)?;
        Some(self.remember(tagged))
    }
}
