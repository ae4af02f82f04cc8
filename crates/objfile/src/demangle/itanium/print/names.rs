//! Names, templates and lambdas.

use super::super::tree::{Declaration, Id, Lambda, Name, Node, Signature};
use super::{Printer, Scope};

impl Printer<'_> {
    pub(super) fn name(&mut self, name: &Name, scope: Scope) -> Option<()> {
        match name {
            Name::Identifier(text) | Name::Constructor(text) => self.text(text),
            Name::Destructor(class) => self.text(&format!("~{class}")),
            Name::Qualified { scope: outer, name }
            | Name::Local {
                function: outer,
                name,
            } => self.joined(*outer, "::", *name, scope),
            Name::Template { name, arguments } => self.template(*name, arguments, scope),
            Name::Tagged { name, tag } => {
                self.print(*name, scope)?;
                self.text(&format!("[abi:{tag}]"))
            }
            Name::Module {
                outer,
                is_partition,
                name,
            } => {
                if let Some(outer) = outer {
                    self.print(*outer, scope)?;
                    self.text(if *is_partition { ":" } else { "." })?;
                }
                self.text(name)
            }
            Name::Attached { name, module } => self.joined(*name, "@", *module, scope),
            Name::Operator(operator) => {
                let is_word = operator.text.starts_with(char::is_alphabetic);
                self.text(if is_word { "operator " } else { "operator" })?;
                self.text(operator.text.trim_end())
            }
            Name::Conversion(target) => {
                self.text("operator ")?;
                match scope.following_arguments {
                    Some(arguments) => self.print(*target, scope.inner(arguments)),
                    None => self.print(*target, scope),
                }
            }
            Name::LiteralOperator(suffix) => self.text(&format!("operator\"\" {suffix}")),
            Name::Lambda(lambda) => self.lambda(lambda, scope),
            Name::Numbered { what, number } => self.text(&format!("{{{what}#{number}}}")),
            Name::Binding(names) => self.enclosed("[", names, "]", scope),
            Name::Function { name, signature } => self.function(*name, signature, scope),
            Name::Special { prefix, subject } => {
                self.text(prefix)?;
                self.print(*subject, scope)
            }
            Name::ConstructionVtable { base, derived } => {
                self.text("construction vtable for ")?;
                self.joined(*base, "-in-", *derived, scope)
            }
            Name::ReferenceTemporary { variable, number } => {
                self.text(&format!("reference temporary #{number} for "))?;
                self.print(*variable, scope)
            }
        }
    }

    fn joined(&mut self, first: Id, separator: &str, second: Id, scope: Scope) -> Option<()> {
        self.print(first, scope)?;
        self.text(separator)?;
        self.print(second, scope)
    }

    fn template(&mut self, name: Id, arguments: &[Id], scope: Scope) -> Option<()> {
        self.print(
            name,
            Scope {
                following_arguments: Some(arguments),
                ..scope
            },
        )?;
        // Blanks keep `operator< <int>` and `A<B<int> >` from reading as shifts. `c++filt` leaves
        // out the latter after an empty pack.
        self.text(if self.out.ends_with('<') { " <" } else { "<" })?;
        self.list(arguments, scope)?;
        let after_empty_pack = self.dropped_comma == Some(self.out.len());
        let close = if self.out.ends_with('>') && !after_empty_pack {
            " >"
        } else {
            ">"
        };
        self.text(close)
    }

    fn function(&mut self, name: Id, signature: &Signature, outer: Scope) -> Option<()> {
        let scope = match self.tree.last_part(name) {
            Node::Name(Name::Template { arguments, .. }) => outer.inner(arguments),
            _ => outer,
        };
        self.signature_head(signature, scope)?;
        self.print(name, outer)?;
        self.signature_tail(signature, scope)
    }

    fn lambda(&mut self, lambda: &Lambda, outer: Scope) -> Option<()> {
        let declarations = &lambda.template_parameters[..];
        let scope = Scope {
            lambda: Some(declarations),
            ..outer
        };
        self.text("{lambda")?;
        for (index, declaration) in declarations.iter().enumerate() {
            self.text(if index == 0 { "<" } else { ", " })?;
            self.declaration(declaration, scope)?;
            self.text(" ")?;
            self.lambda_parameter(index, declarations)?;
        }
        if !declarations.is_empty() {
            self.text(">")?;
        }
        self.enclosed("(", &lambda.parameters, ")#", scope)?;
        self.number(lambda.number)?;
        self.text("}")
    }

    fn declaration(&mut self, declaration: &Declaration, scope: Scope) -> Option<()> {
        match declaration {
            Declaration::Type => self.text("typename"),
            Declaration::Value(of) => self.print(*of, scope),
            Declaration::Template(parameters) => {
                self.text("template<")?;
                for (index, parameter) in parameters.iter().enumerate() {
                    if index > 0 {
                        self.text(", ")?;
                    }
                    self.nested(|printer| printer.declaration(parameter, scope))?;
                }
                self.text("> class")
            }
            Declaration::Pack(element) => {
                self.nested(|printer| printer.declaration(element, scope))?;
                self.text("...")
            }
        }
    }

    /// Their own names are not mangled, so they are called `$T0`, `$N1`, or if undeclared `auto:1`.
    pub(super) fn lambda_parameter(
        &mut self,
        index: usize,
        declarations: &[Declaration],
    ) -> Option<()> {
        let Some(mut declaration) = declarations.get(index) else {
            self.text("auto:")?;
            return self.number(index + 1);
        };
        if let Declaration::Pack(element) = declaration {
            declaration = element;
        }
        self.text(match declaration {
            Declaration::Value(_) => "$N",
            Declaration::Template(_) => "$TT",
            _ => "$T",
        })?;
        self.number(index)
    }
}
