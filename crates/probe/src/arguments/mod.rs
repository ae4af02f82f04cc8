//! From a probe's arguments to what the kernel fetches.

mod btf;
mod path;
pub(crate) mod place;
pub(crate) mod types;

use base::text::near_matches;
use bstr::ByteSlice;

use self::place::{Place, Sum};
use self::types::Type;
use crate::definition::Fetch;
use crate::dwarf::{Program, Viewpoint};
use crate::error::{Error, Result, fail};
use crate::features::Features;
use crate::image::Image;
use crate::name::source_name;
use crate::registers::Registers;
use crate::sites::{Site, SiteKind};
use crate::syntax::{Argument, Cast, Root};

pub(crate) struct Variable<T> {
    pub name: String,
    pub is_parameter: bool,
    pub of: T,
    /// The error says why it cannot be read at the probe.
    pub place: Result<Place>,
}

/// What a function has at one address.
pub(crate) struct Frame<T> {
    /// Parameters in order, then locals; of two with one name, the inner one comes later.
    pub variables: Vec<Variable<T>>,
    pub returns: Option<T>,
}

/// One argument at one site.
pub(crate) struct Fetched {
    pub text: String,
    pub result: Result<Fetch>,
    /// It came from `$params` or `$vars`, and can be left out.
    pub optional: bool,
}

/// A variable that can be read at a site.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visible {
    pub type_name: String,
    pub name: String,
}

pub(crate) struct Context<'s, 'a> {
    pub image: &'a Image,
    pub program: Option<&'a Program<'a>>,
    pub site: &'s Site<'a>,
    pub on_return: bool,
    pub features: Features,
}

impl<'a> Context<'_, 'a> {
    fn viewpoint(&self) -> Option<Viewpoint<'a>> {
        Viewpoint::new(self.image, self.program?, self.site)
    }

    fn btf_frame(&self) -> Result<Frame<btf::BtfType<'a>>> {
        let without_dwarf = |cause: Error| {
            Error(format!(
                "{cause}, and {}",
                self.image.lacks_debug_information()
            ))
        };
        let symbol = self
            .image
            .symbols
            .function_at(self.site.address)
            .filter(|_| self.site.kind == SiteKind::Entry);
        let frame = || {
            let btf = self.image.btf()?;
            let Some(symbol) = symbol.map(|symbol| self.image.symbols.name(symbol)) else {
                return fail!("BTF gives only parameters, on entry to a function");
            };
            let (name, suffix) = symbol.split_at(source_name(symbol).0.len());
            if !suffix.is_empty() && !suffix.starts_with(b".llvm.") {
                return fail!(
                    "the compiler changed the parameters of `{}`, so BTF does not fit it",
                    symbol.as_bstr()
                );
            }
            if self
                .image
                .symbols
                .functions()
                .filter(|it| self.image.symbols.name(it) == symbol)
                .count()
                > 1
            {
                return fail!(
                    "BTF does not tell the functions called `{}` apart",
                    symbol.as_bstr()
                );
            }
            btf::frame(btf, name, self.image.machine)
        };
        frame().map_err(without_dwarf)
    }

    pub fn fetch(&self, arguments: &[Argument]) -> Result<Vec<Fetched>> {
        if arguments
            .iter()
            .all(|argument| matches!(argument.root, Root::Raw(_)))
        {
            let frame = Frame::<btf::BtfType> {
                variables: Vec::new(),
                returns: None,
            };
            return Ok(self.fetch_from(&frame, &|_| None, arguments));
        }
        Ok(match self.viewpoint() {
            Some(viewpoint) => self.fetch_from(
                &viewpoint.frame()?,
                &|name| viewpoint.global(name),
                arguments,
            ),
            None => self.fetch_from(&self.btf_frame()?, &|_| None, arguments),
        })
    }

    pub fn visible(&self, with_globals: bool) -> Result<Vec<Visible>> {
        fn readable<T: Type>(variables: Vec<Variable<T>>) -> impl Iterator<Item = Visible> {
            let variables = variables
                .into_iter()
                .filter(|variable| variable.place.is_ok());
            variables.map(|variable| Visible {
                type_name: variable.of.name(),
                name: variable.name,
            })
        }
        let mut visible: Vec<Visible> = match self.viewpoint() {
            Some(viewpoint) => {
                let globals = if with_globals {
                    viewpoint.globals()?
                } else {
                    Vec::new()
                };
                readable(viewpoint.frame()?.variables)
                    .chain(readable(globals))
                    .collect()
            }
            None => readable(self.btf_frame()?.variables).collect(),
        };
        visible.sort();
        visible.dedup();
        Ok(visible)
    }

    fn fetch_from<T: Type>(
        &self,
        frame: &Frame<T>,
        global: &dyn Fn(&str) -> Option<Variable<T>>,
        arguments: &[Argument],
    ) -> Vec<Fetched> {
        let mut all = Vec::new();
        for argument in arguments {
            let result = match &argument.root {
                Root::Parameters | Root::Variables => {
                    let wanted = |variable: &&Variable<T>| {
                        variable.is_parameter || argument.root == Root::Variables
                    };
                    all.extend(frame.variables.iter().filter(wanted).map(|variable| {
                        let result = self.local(variable, &Argument::variable(&variable.name));
                        Fetched {
                            text: variable.name.clone(),
                            result,
                            optional: true,
                        }
                    }));
                    continue;
                }
                Root::Raw(source) => self.raw(source, argument),
                Root::ReturnValue => self.return_value(frame, argument),
                Root::Variable(name) => match frame
                    .variables
                    .iter()
                    .rfind(|variable| variable.name == *name)
                {
                    Some(variable) => self.local(variable, argument),
                    None => match global(name) {
                        Some(_) if self.on_return && self.image.is_user() => {
                            fail!(
                                "a return probe cannot find a program's static data; probe the last line"
                            )
                        }
                        Some(global) => global.place.and_then(|place| {
                            path::follow(place, global.of, argument, self.image.machine)
                        }),
                        None => self.unknown(name, frame),
                    },
                },
            };
            all.push(Fetched {
                text: argument.text.clone(),
                result,
                optional: false,
            });
        }
        all
    }

    fn unknown<T>(&self, name: &str, frame: &Frame<T>) -> Result<Fetch> {
        let near = near_matches(
            name,
            frame.variables.iter().map(|variable| &variable.name),
            3,
        );
        if near.is_empty() && self.viewpoint().is_none() {
            return fail!(
                "it is not a parameter, and {}",
                self.image.lacks_debug_information()
            );
        }
        fail!(
            "there is no such variable{}",
            if near.is_empty() {
                "; `-V` lists them".into()
            } else {
                suggestion(&near)
            }
        )
    }

    fn local<T: Type>(&self, variable: &Variable<T>, argument: &Argument) -> Result<Fetch> {
        let mut place = variable.place.clone()?;
        if self.on_return
            && !matches!(
                &place,
                Place::Memory(Sum {
                    base: place::Base::Static(_),
                    ..
                })
            )
        {
            let registers = Registers::of(self.image.machine.arch).parameters();
            let index = registers
                .iter()
                .position(|register| place == Place::Value(Sum::of(register)));
            match index.filter(|_| {
                variable.is_parameter && self.features.parameters_on_return && !self.image.is_user()
            }) {
                Some(index) => place = Place::Value(Sum::of(format!("$arg{}", index + 1))),
                None => {
                    return fail!(
                        "it is gone when the function returns; read it with a probe on the entry"
                    );
                }
            }
        }
        path::follow(place, variable.of.clone(), argument, self.image.machine)
    }

    fn return_value<T: Type>(&self, frame: &Frame<T>, argument: &Argument) -> Result<Fetch> {
        self.check_return("$retval")?;
        match &frame.returns {
            Some(of) if of.size(self.image.machine.word_size)? <= self.image.machine.word_size => {
                path::follow(
                    Place::Value(Sum::of("$retval")),
                    of.clone(),
                    argument,
                    self.image.machine,
                )
            }
            _ => fail!("the function returns nothing that fits a register"),
        }
    }

    fn check_return(&self, source: &str) -> Result<()> {
        if source.contains("$retval") && !self.on_return {
            fail!("`$retval` needs `%return`")
        } else {
            Ok(())
        }
    }

    fn raw(&self, source: &str, argument: &Argument) -> Result<Fetch> {
        self.check_return(source)?;
        let is_value = source.starts_with(['%', '$']) && !source.eq_ignore_ascii_case("$comm");
        let source = match &argument.cast {
            Some(Cast::Pointed(_)) if is_value => Sum::of(source).memory(argument.in_user_memory),
            _ => source.into(),
        };
        let type_name = argument.cast.as_ref().map(|cast| match cast {
            Cast::Style(style) => format!("{style}{}", 8 * self.image.machine.word_size),
            Cast::Value(name) | Cast::Pointed(name) => name.clone(),
        });
        Ok(Fetch {
            name: argument.name.clone(),
            source,
            type_name,
        })
    }
}

/// The end of a message about a misspelt name.
pub(crate) fn suggestion(near: &[String]) -> String {
    if near.is_empty() {
        String::new()
    } else {
        format!("; did you mean `{}`?", near.join("` or `"))
    }
}
