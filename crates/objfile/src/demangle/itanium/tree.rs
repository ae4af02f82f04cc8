//! A parsed name. Each node refers only to nodes that were added before it.

use std::ops::Index;

use super::operators::Operator;

#[derive(Clone, Copy)]
pub(super) struct Id(usize);

#[derive(Default)]
pub(super) struct Tree<'a> {
    nodes: Vec<Node<'a>>,
}

impl<'a> Tree<'a> {
    pub fn add(&mut self, node: impl Into<Node<'a>>) -> Id {
        self.nodes.push(node.into());
        Id(self.nodes.len() - 1)
    }

    /// A name without its scopes and tags. A template counts as one part, with all before its
    /// arguments.
    pub fn last_part(&self, mut id: Id) -> &Node<'a> {
        loop {
            match &self[id] {
                Node::Name(
                    Name::Qualified { name, .. }
                    | Name::Local { name, .. }
                    | Name::Tagged { name, .. },
                ) => id = *name,
                other => return other,
            }
        }
    }
}

impl<'a> Index<Id> for Tree<'a> {
    type Output = Node<'a>;

    fn index(&self, Id(index): Id) -> &Node<'a> {
        &self.nodes[index]
    }
}

pub(super) enum Node<'a> {
    Name(Name<'a>),
    Type(Type<'a>),
    Expression(Expression<'a>),
    /// A template parameter, by its index. What it stands for depends on where it is printed.
    Parameter(usize),
    /// The arguments of a variadic template.
    Pack(Vec<Id>),
    /// A pattern that is repeated for each element of the pack in it.
    Expansion(Id),
}

pub(super) enum Name<'a> {
    Identifier(&'a str),
    Qualified {
        scope: Id,
        name: Id,
    },
    /// Declared inside a function.
    Local {
        function: Id,
        name: Id,
    },
    Template {
        name: Id,
        arguments: Vec<Id>,
    },
    /// `name[abi:tag]`
    Tagged {
        name: Id,
        tag: &'a str,
    },
    /// A C++20 module or partition.
    Module {
        outer: Option<Id>,
        is_partition: bool,
        name: &'a str,
    },
    /// `name@module`
    Attached {
        name: Id,
        module: Id,
    },
    /// With the name of the class.
    Constructor(&'a str),
    Destructor(&'a str),
    Operator(&'static Operator),
    /// `operator int`
    Conversion(Id),
    /// `operator"" _km`
    LiteralOperator(&'a str),
    Lambda(Lambda),
    /// Such as `{unnamed type#1}`.
    Numbered {
        what: &'static str,
        number: usize,
    },
    /// `[a, b]`
    Binding(Vec<Id>),
    /// A name with its type.
    Function {
        name: Id,
        signature: Signature,
    },
    /// Such as `vtable for A`.
    Special {
        prefix: &'static str,
        subject: Id,
    },
    ConstructionVtable {
        base: Id,
        derived: Id,
    },
    ReferenceTemporary {
        variable: Id,
        number: usize,
    },
}

pub(super) struct Lambda {
    pub template_parameters: Vec<Declaration>,
    pub parameters: Vec<Id>,
    /// Counts from 1.
    pub number: usize,
}

/// Of a template parameter.
pub(super) enum Declaration {
    Type,
    /// With its type.
    Value(Id),
    Template(Vec<Declaration>),
    Pack(Box<Declaration>),
}

#[derive(Default)]
pub(super) struct Signature {
    pub returns: Option<Id>,
    pub parameters: Vec<Id>,
    pub exceptions: Option<Exceptions>,
    pub this: ThisQualifiers,
}

pub(super) enum Exceptions {
    Noexcept,
    NoexceptIf(Id),
    Throws(Vec<Id>),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Qualifiers {
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
}

/// What follows the parameters of a method.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct ThisQualifiers {
    pub qualifiers: Qualifiers,
    pub reference: Option<Reference>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reference {
    Lvalue,
    Rvalue,
}

pub(super) enum Type<'a> {
    Builtin(&'a str),
    /// `_Float16`, or with the suffix `x`, `_Float32x`.
    Float {
        bits: usize,
        suffix: &'static str,
    },
    Qualified {
        inner: Id,
        qualifiers: Qualifiers,
    },
    /// A word after the type: `_Complex`, or a compiler's own qualifier.
    Suffixed {
        inner: Id,
        suffix: Id,
    },
    Pointer(Id),
    Reference(Id, Reference),
    MemberPointer {
        class: Id,
        member: Id,
    },
    Function(Signature),
    Array {
        element: Id,
        len: Option<Id>,
    },
    Vector {
        element: Id,
        len: Id,
    },
    Decltype(Id),
    /// `__decay(T)`
    Trait {
        name: &'a str,
        arguments: Vec<Id>,
    },
}

pub(super) enum Expression<'a> {
    /// `digits` start with `n` for a negative number.
    Literal {
        of: Id,
        digits: &'a str,
    },
    /// A function's parameter, counted from 1.
    Argument(usize),
    /// `::new`, `::f`
    Global(Id),
    /// `~T`
    Destructor(Id),
    Prefix {
        operator: &'static str,
        operand: Id,
    },
    Postfix {
        operator: &'static str,
        operand: Id,
    },
    /// A keyword whose operand is always in parentheses, as in `sizeof (int)`.
    Keyword {
        keyword: &'static str,
        operand: Id,
    },
    Binary {
        operator: &'static str,
        left: Id,
        right: Id,
    },
    Index {
        array: Id,
        index: Id,
    },
    Conditional {
        condition: Id,
        then: Id,
        otherwise: Id,
    },
    Call {
        function: Id,
        arguments: Vec<Id>,
    },
    /// `(int)x`
    Cast {
        to: Id,
        operand: Id,
    },
    /// `static_cast<int>(x)`
    NamedCast {
        keyword: &'static str,
        to: Id,
        operand: Id,
    },
    New {
        placement: Vec<Id>,
        of: Id,
        initializer: Option<Id>,
    },
    /// `a, b`
    List(Vec<Id>),
    /// `A{a, b}`
    Braced {
        of: Option<Id>,
        elements: Vec<Id>,
    },
    /// `.field=value`
    Designated {
        field: Id,
        value: Id,
    },
    /// `(a+...+b)`, of which either side may be absent.
    Fold {
        operator: &'static str,
        left: Option<Id>,
        right: Option<Id>,
    },
    /// `sizeof...(pack)`
    PackSize(Id),
}

impl Node<'_> {
    /// Those in which a template parameter of the same template can stand.
    pub fn children(&self) -> Vec<Id> {
        match self {
            Node::Name(name) => name.children(),
            Node::Type(of) => of.children(),
            Node::Expression(expression) => expression.children(),
            Node::Pack(elements) => elements.clone(),
            Node::Expansion(pattern) => vec![*pattern],
            Node::Parameter(_) => Vec::new(),
        }
    }
}

impl Name<'_> {
    fn children(&self) -> Vec<Id> {
        match self {
            Name::Qualified { scope, name } => vec![*scope, *name],
            Name::Template { name, arguments } => [&[*name], &arguments[..]].concat(),
            Name::Local { name, .. } | Name::Conversion(name) => vec![*name],
            _ => Vec::new(),
        }
    }
}

impl Type<'_> {
    fn children(&self) -> Vec<Id> {
        match self {
            Type::Builtin(_) | Type::Float { .. } => Vec::new(),
            Type::Qualified { inner, .. }
            | Type::Suffixed { inner, .. }
            | Type::Pointer(inner)
            | Type::Reference(inner, _)
            | Type::Decltype(inner) => vec![*inner],
            Type::MemberPointer { class, member } => vec![*class, *member],
            Type::Function(signature) => {
                [signature.returns.as_slice(), &signature.parameters].concat()
            }
            Type::Array { element, len } => [len.as_slice(), &[*element]].concat(),
            Type::Vector { element, len } => vec![*len, *element],
            Type::Trait { arguments, .. } => arguments.clone(),
        }
    }
}

impl Expression<'_> {
    fn children(&self) -> Vec<Id> {
        match self {
            Expression::Argument(_) | Expression::Fold { .. } | Expression::PackSize(_) => {
                Vec::new()
            }
            Expression::Literal { of: only, .. }
            | Expression::Global(only)
            | Expression::Destructor(only)
            | Expression::Prefix { operand: only, .. }
            | Expression::Postfix { operand: only, .. }
            | Expression::Keyword { operand: only, .. }
            | Expression::Designated { value: only, .. } => vec![*only],
            Expression::Binary { left, right, .. } => vec![*left, *right],
            Expression::Index { array, index } => vec![*array, *index],
            Expression::Cast { to, operand } | Expression::NamedCast { to, operand, .. } => {
                vec![*to, *operand]
            }
            Expression::Conditional {
                condition,
                then,
                otherwise,
            } => vec![*condition, *then, *otherwise],
            Expression::Call {
                function,
                arguments,
            } => [&[*function], &arguments[..]].concat(),
            Expression::New {
                placement,
                of,
                initializer,
            } => [&placement[..], &[*of], initializer.as_slice()].concat(),
            Expression::List(elements) => elements.clone(),
            Expression::Braced { of, elements } => [of.as_slice(), elements].concat(),
        }
    }
}

impl<'a> From<Name<'a>> for Node<'a> {
    fn from(name: Name<'a>) -> Node<'a> {
        Node::Name(name)
    }
}

impl<'a> From<Type<'a>> for Node<'a> {
    fn from(of: Type<'a>) -> Node<'a> {
        Node::Type(of)
    }
}

impl<'a> From<Expression<'a>> for Node<'a> {
    fn from(expression: Expression<'a>) -> Node<'a> {
        Node::Expression(expression)
    }
}
