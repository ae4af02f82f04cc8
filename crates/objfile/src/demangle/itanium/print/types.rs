//! Types. Each has a head and a tail, between which C puts the name that is declared.

use super::super::tree::{Exceptions, Id, Node, Qualifiers, Reference, Signature, Type};
use super::{Printer, Scope};

impl Reference {
    fn text(self) -> &'static str {
        match self {
            Reference::Lvalue => "&",
            Reference::Rvalue => "&&",
        }
    }
}

/// What a reference refers to, once references to references have collapsed.
struct Referent<'s> {
    id: Id,
    scope: Scope<'s>,
    kind: Reference,
}

impl<'t> Printer<'t> {
    pub(super) fn type_head(&mut self, of: &Type, scope: Scope) -> Option<()> {
        match of {
            Type::Builtin(name) => self.text(name),
            Type::Float { bits, suffix } => self.text(&format!("_Float{bits}{suffix}")),
            Type::Qualified { inner, qualifiers } => {
                self.qualified_head(*inner, *qualifiers, scope)
            }
            Type::Suffixed { inner, suffix } => {
                self.print_head(*inner, scope)?;
                self.enclosed(" ", &[*suffix], "", scope)
            }
            Type::Pointer(target) => {
                self.target_head(*target, scope)?;
                self.text("*")
            }
            Type::Reference(target, kind) => {
                let referent = self.referent(*target, *kind, scope)?;
                self.target_head(referent.id, referent.scope)?;
                self.text(referent.kind.text())
            }
            Type::MemberPointer { class, member } => {
                self.target_head(*member, scope)?;
                let blank = if self.out.ends_with('(') { "" } else { " " };
                self.enclosed(blank, &[*class], "::*", scope)
            }
            Type::Function(signature) => self.signature_head(signature, scope),
            Type::Array { element, .. } => self.print_head(*element, scope),
            Type::Vector { element, len } => {
                self.print(*element, scope)?;
                self.enclosed(" __vector(", &[*len], ")", scope)
            }
            Type::Decltype(expression) => self.enclosed("decltype (", &[*expression], ")", scope),
            Type::Trait { name, arguments } => {
                self.text(name)?;
                self.enclosed("(", arguments, ")", scope)
            }
        }
    }

    pub(super) fn type_tail(&mut self, of: &Type, scope: Scope) -> Option<()> {
        match of {
            Type::Qualified { inner, .. } | Type::Suffixed { inner, .. } => {
                self.print_tail(*inner, scope)
            }
            Type::Pointer(target) | Type::MemberPointer { member: target, .. } => {
                self.target_tail(*target, scope)
            }
            Type::Reference(target, kind) => {
                let referent = self.referent(*target, *kind, scope)?;
                self.target_tail(referent.id, referent.scope)
            }
            Type::Function(signature) => self.signature_tail(signature, scope),
            Type::Array { element, len } => {
                let open = if self.out.ends_with(']') { "[" } else { " [" };
                self.enclosed(open, len.as_slice(), "]", scope)?;
                self.print_tail(*element, scope)
            }
            _ => Some(()),
        }
    }

    /// `const T`, where `T` is `const` already, says so once.
    fn qualified_head(&mut self, inner: Id, outer: Qualifiers, scope: Scope) -> Option<()> {
        let (inner, scope) = self.resolve(inner, scope)?;
        if let Node::Type(Type::Qualified { inner, qualifiers }) = self.tree[inner] {
            let others = Qualifiers {
                is_const: qualifiers.is_const && !outer.is_const,
                is_volatile: qualifiers.is_volatile && !outer.is_volatile,
                is_restrict: qualifiers.is_restrict && !outer.is_restrict,
            };
            self.nested(|printer| printer.qualified_head(inner, others, scope))?;
        } else {
            self.print_head(inner, scope)?;
        }
        self.qualifiers(outer)
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) -> Option<()> {
        if qualifiers.is_const {
            self.text(" const")?;
        }
        if qualifiers.is_volatile {
            self.text(" volatile")?;
        }
        if qualifiers.is_restrict {
            self.text(" restrict")?;
        }
        Some(())
    }

    /// `T&&`, where `T` is `int&`, is `int&`.
    fn referent<'s>(&self, target: Id, kind: Reference, scope: Scope<'s>) -> Option<Referent<'s>> {
        let (id, scope) = self.resolve(target, scope)?;
        Some(match self.tree[id] {
            Node::Type(Type::Reference(id, Reference::Rvalue)) => Referent { id, scope, kind },
            Node::Type(Type::Reference(id, kind)) => Referent { id, scope, kind },
            _ => Referent { id, scope, kind },
        })
    }

    /// `None` for a class, and for whatever else is only a name.
    fn unqualified(&mut self, id: Id, scope: Scope) -> Option<&'t Type<'t>> {
        let (id, scope) = self.resolve(id, scope)?;
        match &self.tree[id] {
            Node::Type(Type::Qualified { inner, .. }) => {
                self.nested(|printer| printer.unqualified(*inner, scope))
            }
            Node::Type(of) => Some(of),
            _ => None,
        }
    }

    /// A pointer or reference to a function or an array stands in parentheses.
    fn target_head(&mut self, target: Id, scope: Scope) -> Option<()> {
        self.print_head(target, scope)?;
        match self.unqualified(target, scope) {
            Some(Type::Function(_)) if self.out.ends_with([' ', '*']) => self.text("("),
            Some(Type::Function(_) | Type::Array { .. }) => self.text(" ("),
            _ => Some(()),
        }
    }

    fn target_tail(&mut self, target: Id, scope: Scope) -> Option<()> {
        if let Some(Type::Function(_) | Type::Array { .. }) = self.unqualified(target, scope) {
            self.text(")")?;
        }
        self.print_tail(target, scope)
    }

    pub(super) fn signature_head(&mut self, signature: &Signature, scope: Scope) -> Option<()> {
        let Some(returns) = signature.returns else {
            return Some(());
        };
        self.print_head(returns, scope)?;
        // No blank follows a head that leaves a parenthesis open: `int (*name(char))(long)`.
        let end_of_head = self.out.len();
        self.print_tail(returns, scope)?;
        let has_tail = self.out.len() > end_of_head;
        self.out.truncate(end_of_head);
        self.text(if has_tail { "" } else { " " })
    }

    pub(super) fn signature_tail(&mut self, signature: &Signature, scope: Scope) -> Option<()> {
        self.enclosed("(", &signature.parameters, ")", scope)?;
        match &signature.exceptions {
            Some(Exceptions::Noexcept) => self.text(" noexcept")?,
            Some(Exceptions::NoexceptIf(condition)) => {
                self.enclosed(" noexcept(", &[*condition], ")", scope)?
            }
            Some(Exceptions::Throws(types)) => self.enclosed(" throw(", types, ")", scope)?,
            None => {}
        }
        self.qualifiers(signature.this.qualifiers)?;
        if let Some(reference) = signature.this.reference {
            self.text(" ")?;
            self.text(reference.text())?;
        }
        match signature.returns {
            Some(returns) => self.print_tail(returns, scope),
            None => Some(()),
        }
    }
}
