//! From a probe's arguments to what the kernel fetches.

mod btf;
mod path;

use bstr::ByteSlice;

use self::btf::BtfType;
use crate::definition::Fetch;
use crate::dwarf::{Program, Viewpoint};
use crate::error::{Error, FetchError, Result, Suggestion};
use crate::features::Features;
use crate::image::Image;
use crate::name::source_name;
use crate::registers::Registers;
use crate::sites::{Site, SiteKind};
use crate::syntax::{Argument, Cast, Root};
use crate::value::{Frame, Place, Sum, Type, Variable};

/// One argument at one site.
pub(crate) struct Fetched {
    /// As it was typed.
    pub text: String,
    pub result: Result<Fetch>,
    /// It came from `$params`, `$vars` or a marker, and can be left out.
    pub optional: bool,
}

/// A variable that can be read at a site.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visible {
    pub type_name: String,
    pub name: String,
}

/// Finds a global variable by its name.
type FindGlobal<'f, T> = &'f dyn Fn(&str) -> Option<Variable<T>>;

/// Works out the arguments at one site, from DWARF where that covers it and otherwise from BTF.
pub(crate) struct Fetcher<'s, 'a> {
    pub image: &'a Image,
    pub program: Option<&'a Program<'a>>,
    pub site: &'s Site<'a>,
    pub on_return: bool,
    pub features: Features,
}

impl<'a> Fetcher<'_, 'a> {
    pub fn fetch(&self, arguments: &[Argument]) -> Result<Vec<Fetched>> {
        if arguments.iter().all(Argument::is_raw) {
            let no_frame = Frame::<BtfType> {
                variables: Vec::new(),
                returns: None,
            };
            return Ok(self.fetch_from(&no_frame, &|_| None, arguments));
        }
        let Some(viewpoint) = self.viewpoint() else {
            return Ok(self.fetch_from(&self.frame_without_dwarf()?, &|_| None, arguments));
        };
        let frame = viewpoint.frame()?;
        Ok(self.fetch_from(&frame, &|name| viewpoint.global(name), arguments))
    }

    /// Sorted.
    pub fn visible(&self, with_globals: bool) -> Result<Vec<Visible>> {
        let mut visible = Vec::new();
        match self.viewpoint() {
            Some(viewpoint) => {
                if with_globals {
                    push_readable(&mut visible, viewpoint.globals()?);
                }
                push_readable(&mut visible, viewpoint.frame()?.variables);
            }
            None => push_readable(&mut visible, self.frame_without_dwarf()?.variables),
        }
        visible.sort();
        visible.dedup();
        Ok(visible)
    }

    /// `None` where DWARF does not describe the site.
    fn viewpoint(&self) -> Option<Viewpoint<'a>> {
        Some(Viewpoint {
            image: self.image,
            program: self.program?,
            scopes: self.site.scopes.clone()?,
            address: self.site.address,
            at_entry: self.site.kind == SiteKind::Entry,
        })
    }

    fn frame_without_dwarf(&self) -> Result<Frame<BtfType<'a>>> {
        self.btf_frame().map_err(|cause| Error::NeitherBtfNorDwarf {
            btf: Box::new(cause),
            dwarf: self.image.missing_dwarf(),
        })
    }

    fn btf_frame(&self) -> Result<Frame<BtfType<'a>>> {
        let btf = self.image.btf()?;
        if self.site.kind != SiteKind::Entry {
            return Err(Error::BtfOnlyOnEntry);
        }
        let symbols = &self.image.symbols;
        let function = symbols.function_at(self.site.address);
        let symbol = symbols.name(function.ok_or(Error::BtfOnlyOnEntry)?);

        let (name, suffix) = symbol.split_at(source_name(symbol).len());
        if !suffix.is_empty() && !suffix.starts_with(b".llvm.") {
            return Err(Error::BtfOfChangedFunction(symbol.as_bstr().to_string()));
        }
        if symbols.named(symbol).filter(|other| other.is_code).count() > 1 {
            return Err(Error::BtfAmbiguous(symbol.as_bstr().to_string()));
        }
        btf::frame(btf, name, self.image.machine)
    }

    fn fetch_from<T: Type>(
        &self,
        frame: &Frame<T>,
        find_global: FindGlobal<T>,
        arguments: &[Argument],
    ) -> Vec<Fetched> {
        let mut all = Vec::new();
        for argument in arguments {
            let result = match &argument.root {
                Root::Parameters | Root::Variables => {
                    self.fetch_all(frame, argument.root == Root::Variables, &mut all);
                    continue;
                }
                Root::Raw(source) => self.raw(source, argument),
                Root::ReturnValue => self.return_value(frame, argument),
                Root::Variable(name) => self.variable(name, frame, find_global, argument),
            };
            all.push(Fetched {
                text: argument.text.clone(),
                result,
                optional: false,
            });
        }
        all
    }

    fn fetch_all<T: Type>(&self, frame: &Frame<T>, with_locals: bool, all: &mut Vec<Fetched>) {
        for variable in &frame.variables {
            if variable.is_parameter || with_locals {
                all.push(Fetched {
                    text: variable.name.clone(),
                    result: self.local(variable, &Argument::variable(&variable.name)),
                    optional: true,
                });
            }
        }
    }

    fn variable<T: Type>(
        &self,
        name: &str,
        frame: &Frame<T>,
        find_global: FindGlobal<T>,
        argument: &Argument,
    ) -> Result<Fetch> {
        if let Some(local) = frame.variables.iter().rfind(|local| local.name == name) {
            return self.local(local, argument);
        }
        let Some(global) = find_global(name) else {
            return Err(self.no_such_variable(name, frame).into());
        };
        if self.on_return && self.image.is_user() {
            return Err(FetchError::StaticDataOnReturn.into());
        }
        path::follow(global.place?, global.of, argument, self.image.machine)
    }

    fn no_such_variable<T>(&self, name: &str, frame: &Frame<T>) -> FetchError {
        let names = frame.variables.iter().map(|variable| &variable.name);
        let suggestion = Suggestion::new(name, names);
        if !suggestion.has_names() && self.viewpoint().is_none() {
            return FetchError::NoParameter(self.image.missing_dwarf());
        }
        FetchError::NoVariable(suggestion.or("`-V` lists them"))
    }

    fn local<T: Type>(&self, variable: &Variable<T>, argument: &Argument) -> Result<Fetch> {
        let mut place = variable.place.clone()?;
        if self.on_return && !place.is_static() {
            let saved = self.saved_on_entry(variable, &place);
            place = saved.ok_or(FetchError::GoneOnReturn)?;
        }
        path::follow(place, variable.of.clone(), argument, self.image.machine)
    }

    /// Newer kernels keep the parameters' registers for a return probe, as `$argN`.
    fn saved_on_entry<T>(&self, variable: &Variable<T>, place: &Place) -> Option<Place> {
        if !variable.is_parameter || !self.features.parameters_on_return || self.image.is_user() {
            return None;
        }
        let registers = Registers::of(self.image.machine.arch).parameters();
        let index = registers
            .iter()
            .position(|register| *place == Place::register(register))?;
        Some(Place::register(format!("$arg{}", index + 1)))
    }

    fn return_value<T: Type>(&self, frame: &Frame<T>, argument: &Argument) -> Result<Fetch> {
        if !self.on_return {
            return Err(FetchError::NotAReturnProbe.into());
        }
        let machine = self.image.machine;
        let of = frame.returns.clone().ok_or(FetchError::NoReturnValue)?;
        if of.size(machine.word_size)? > machine.word_size {
            return Err(FetchError::NoReturnValue.into());
        }
        path::follow(Place::register("$retval"), of, argument, machine)
    }

    fn raw(&self, source: &str, argument: &Argument) -> Result<Fetch> {
        if source.contains("$retval") && !self.on_return {
            return Err(FetchError::NotAReturnProbe.into());
        }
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

fn push_readable<T: Type>(visible: &mut Vec<Visible>, variables: Vec<Variable<T>>) {
    for variable in variables {
        if variable.place.is_ok() {
            visible.push(Visible {
                type_name: variable.of.name(),
                name: variable.name,
            });
        }
    }
}
