//! From a tree to text. A method gives `None` where a template parameter stands for nothing, or a
//! limit is reached.

mod expressions;
mod names;
mod types;

use super::MAX_NESTING;
use super::tree::{Declaration, Id, Node, Tree};
use crate::demangle::MAX_DEMANGLED;

/// Empty packs take time without making text.
const MAX_STEPS: usize = 4 * MAX_DEMANGLED;

pub(super) fn print(tree: &Tree, root: Id) -> Option<String> {
    let mut printer = Printer {
        tree,
        out: String::new(),
        dropped_comma: None,
        depth: 0,
        steps: 0,
    };
    printer.print(root, Scope::default())?;
    Some(printer.out)
}

/// What template parameters stand for at one place in the tree.
#[derive(Clone, Copy, Default)]
struct Scope<'s> {
    /// Those of the innermost function template.
    arguments: &'s [Id],
    /// The scope in which `arguments` are themselves to be read.
    outer: Option<&'s Scope<'s>>,
    /// Within an expansion, the element of the packs that is being printed.
    pack_index: Option<usize>,
    /// Within the signature of a lambda, a parameter is the lambda's own: one of these, or an
    /// `auto`.
    lambda: Option<&'s [Declaration]>,
    /// The arguments after the name that is being printed, which the type of a conversion operator
    /// refers to.
    following_arguments: Option<&'s [Id]>,
}

impl<'s> Scope<'s> {
    fn inner(&'s self, arguments: &'s [Id]) -> Scope<'s> {
        Scope {
            arguments,
            outer: Some(self),
            ..Scope::default()
        }
    }
}

struct Printer<'t> {
    tree: &'t Tree<'t>,
    out: String,
    /// Where in `out` a comma was last taken back.
    dropped_comma: Option<usize>,
    depth: u32,
    steps: usize,
}

impl<'t> Printer<'t> {
    fn print(&mut self, id: Id, scope: Scope) -> Option<()> {
        self.print_head(id, scope)?;
        self.print_tail(id, scope)
    }

    /// All of a node, but for what follows the name in a declaration: the `)(char)` of `int
    /// (*name)(char)`.
    fn print_head(&mut self, id: Id, scope: Scope) -> Option<()> {
        let (id, scope) = self.resolve(id, scope)?;
        self.nested(|printer| match &printer.tree[id] {
            Node::Name(name) => printer.name(name, scope),
            Node::Type(of) => printer.type_head(of, scope),
            Node::Expression(expression) => printer.expression(expression, scope),
            Node::Parameter(index) => printer.lambda_parameter(*index, scope.lambda?),
            Node::Pack(elements) => printer.list(elements, scope),
            Node::Expansion(pattern) => printer.expansion(*pattern, scope),
        })
    }

    fn print_tail(&mut self, id: Id, scope: Scope) -> Option<()> {
        let (id, scope) = self.resolve(id, scope)?;
        match &self.tree[id] {
            Node::Type(of) => self.nested(|printer| printer.type_tail(of, scope)),
            _ => Some(()),
        }
    }

    /// Every step down the tree passes through here.
    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.steps += 1;
        if self.depth >= MAX_NESTING || self.steps > MAX_STEPS {
            return None;
        }
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    fn text(&mut self, text: &str) -> Option<()> {
        self.out.push_str(text);
        (self.out.len() <= MAX_DEMANGLED).then_some(())
    }

    fn number(&mut self, number: usize) -> Option<()> {
        self.text(&number.to_string())
    }

    fn enclosed(&mut self, open: &str, items: &[Id], close: &str, scope: Scope) -> Option<()> {
        self.text(open)?;
        self.list(items, scope)?;
        self.text(close)
    }

    /// Like `c++filt`, it drops only the commas before empty packs at its end: `f<int, , 0>`.
    fn list(&mut self, items: &[Id], scope: Scope) -> Option<()> {
        let mut end = self.out.len();
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text(", ")?;
            }
            let start = self.out.len();
            self.print(*item, scope)?;
            if self.out.len() > start {
                end = self.out.len();
            }
        }
        if end < self.out.len() {
            self.out.truncate(end);
            self.dropped_comma = Some(end);
        }
        Some(())
    }

    /// The argument that a template parameter stands for, with its scope. Any other node is itself.
    fn resolve<'s>(&self, mut id: Id, mut scope: Scope<'s>) -> Option<(Id, Scope<'s>)> {
        while let Node::Parameter(index) = self.tree[id]
            && scope.lambda.is_none()
        {
            id = *scope.arguments.get(index)?;
            if let Node::Pack(elements) = &self.tree[id]
                && let Some(element) = scope.pack_index
            {
                id = *elements.get(element)?;
            }
            scope = *scope.outer?;
        }
        Some((id, scope))
    }

    fn expansion(&mut self, pattern: Id, scope: Scope) -> Option<()> {
        let Some(len) = self.pack_len(pattern, scope) else {
            self.operand(pattern, scope)?;
            return self.text("...");
        };
        for index in 0..len {
            if index > 0 {
                self.text(", ")?;
            }
            self.print(
                pattern,
                Scope {
                    pack_index: Some(index),
                    ..scope
                },
            )?;
        }
        Some(())
    }

    /// The length of the first pack that a template parameter in `pattern` stands for.
    fn pack_len(&mut self, pattern: Id, scope: Scope) -> Option<usize> {
        let tree = self.tree;
        match &tree[pattern] {
            Node::Parameter(_) if scope.lambda.is_some() => None,
            Node::Parameter(index) => match &tree[*scope.arguments.get(*index)?] {
                Node::Pack(elements) => Some(elements.len()),
                _ => None,
            },
            Node::Expansion(_) => None,
            node => self.nested(|printer| {
                node.children()
                    .into_iter()
                    .find_map(|child| printer.pack_len(child, scope))
            }),
        }
    }
}
