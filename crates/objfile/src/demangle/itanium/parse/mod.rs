//! A recursive descent through the ABI's grammar. Each method reads one production from the front
//! of the input, and gives `None` where that is not there.

mod expressions;
mod names;
mod types;

use super::tree::{Id, Tree};
use super::{Form, MAX_NESTING};

/// The tree and its root.
pub(super) fn parse(mangled: &str, form: Form) -> Option<(Tree<'_>, Id)> {
    let encoding = mangled.strip_prefix("_Z")?;
    Parser::new(encoding, false)
        .finish(form)
        .or_else(|| Parser::new(encoding, true).finish(form))
}

struct Parser<'a> {
    rest: &'a str,
    tree: Tree<'a>,
    /// What `S_`, `S0_` and so on refer to.
    substitutions: Vec<Id>,
    /// The last identifier outside template arguments, which is the name of a constructor that
    /// follows.
    class_name: &'a str,
    depth: u32,
    /// In `operator T<int>`, the arguments are the operator's, not those of `T`.
    in_conversion: bool,
    /// Before version 11, g++ put no `E` after the `A` of a dependent name `A::b`. Only a failure
    /// to parse tells that from the ABI's form.
    is_old_gcc: bool,
}

impl<'a> Parser<'a> {
    fn new(rest: &'a str, is_old_gcc: bool) -> Parser<'a> {
        Parser {
            rest,
            tree: Tree::default(),
            substitutions: Vec::new(),
            class_name: "",
            depth: 0,
            in_conversion: false,
            is_old_gcc,
        }
    }

    /// For [`Form::Name`] the parameters are not even read, so a new kind of type among them costs
    /// nothing.
    fn finish(mut self, form: Form) -> Option<(Tree<'a>, Id)> {
        let root = match form {
            _ if self.at_special_name() => self.special_name()?,
            Form::Name => self.name()?.id,
            Form::WithParameters => self.encoding(names::ReturnType::Dropped)?,
        };
        Some((self.tree, root))
    }

    /// Every circle of productions passes through here.
    fn nested<T>(&mut self, production: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth >= MAX_NESTING {
            return None;
        }
        self.depth += 1;
        let parsed = production(self);
        self.depth -= 1;
        parsed
    }

    fn ahead(&self) -> &'a [u8] {
        self.rest.as_bytes()
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(taken)
    }

    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> Option<&'a str> {
        self.take(self.rest.bytes().take_while(is_wanted).count())
    }

    /// Consumes `code` if it comes next.
    fn eat(&mut self, code: &str) -> bool {
        self.expect(code).is_some()
    }

    fn expect(&mut self, code: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(code)?;
        Some(())
    }

    fn number(&mut self) -> Option<usize> {
        let number: u32 = self.take_while(u8::is_ascii_digit)?.parse().ok()?;
        (number <= i32::MAX as u32 / 2).then_some(number as usize)
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self) -> Option<usize> {
        if self.eat("_") {
            return Some(0);
        }
        let number = self.number()?;
        self.expect("_")?;
        Some(number + 1)
    }

    /// Items up to `end`, which is consumed.
    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Makes `id` the next thing that a back reference can name.
    fn remember(&mut self, id: Id) -> Id {
        self.substitutions.push(id);
        id
    }
}
