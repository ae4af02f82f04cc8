//! What the command line aims at: the kernel with its modules, one module, or a program.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use base::Diagnostic;
use base::text::near_matches;
use bstr::ByteSlice;
use symbols::Host;
use sys::tracefs::Tracefs;

use crate::arguments::suggestion;
use crate::dwarf::Program;
use crate::error::{Error, Result, fail};
use crate::features::Features;
use crate::image::{Image, Kernel};
use crate::name::{Name, source_name};
use crate::sites::{Finder, Site};
use crate::syntax::Point;

#[derive(Clone, Debug)]
pub enum Subject {
    Kernel,
    /// A name, or the path of a file.
    Module(PathBuf),
    Program(PathBuf),
}

#[derive(Clone)]
pub struct Settings {
    pub host: Arc<dyn Host>,
    pub symbols: symbols::Options,
    /// That of the running kernel, where it can be read.
    pub tracefs: Option<Tracefs>,
    /// The most probes that one description may stand for.
    pub max_probes: usize,
    pub with_inlined: bool,
}

pub struct Target {
    pub(crate) settings: Settings,
    pub(crate) image: Image,
    pub(crate) kernel: Option<Rc<Kernel>>,
    /// `None` where the kernel that will take the probes cannot be asked.
    pub(crate) features: Option<Features>,
}

impl Target {
    pub fn open(subject: &Subject, settings: Settings) -> Result<Target> {
        let kernel = || Kernel::new(&settings.host, &settings.symbols);
        let (image, kernel) = match subject {
            Subject::Kernel => kernel().and_then(|kernel| Ok((kernel.core()?, Some(kernel))))?,
            Subject::Module(module) => {
                kernel().and_then(|kernel| Ok((kernel.module(module)?, Some(kernel))))?
            }
            Subject::Program(path) => (
                Image::of_program(&settings.host, &settings.symbols, path)?,
                None,
            ),
        };
        let is_running = kernel
            .as_ref()
            .is_none_or(|kernel| kernel.foreign_file().is_none());
        let readme = settings
            .tracefs
            .as_ref()
            .filter(|_| is_running)
            .and_then(|tracefs| tracefs.read("README").ok());
        Ok(Target {
            settings,
            image,
            kernel,
            features: readme.as_deref().map(Features::from_readme),
        })
    }

    /// Fails if the probes are for another kernel than the running one.
    pub fn check_running(&self) -> Result<()> {
        match self
            .kernel
            .as_ref()
            .and_then(|kernel| kernel.foreign_file())
        {
            Some(path) => fail!(
                "{} does not have the build id of the running kernel, so its probes would land elsewhere; \
                 -D prints their definitions",
                path.display()
            ),
            None => Ok(()),
        }
    }

    pub(crate) fn features(&self) -> Features {
        self.features.unwrap_or(Features::ASSUMED)
    }

    /// Runs `work` on the target's own image and, for the whole kernel, on each loaded module that has the function.
    /// An image that fails is only a warning if another one yields something.
    pub(crate) fn in_images<T>(
        &self,
        function: Option<&Name>,
        notes: &mut Vec<Diagnostic>,
        mut work: impl for<'a> FnMut(&Finder<'a>, &mut Vec<Diagnostic>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut modules = Vec::new();
        if let (Some(kernel), Some(name), None) = (&self.kernel, function, self.image.module()) {
            for (module, symbols) in kernel.loaded_modules() {
                let fits = |symbol: &[u8]| {
                    symbol == name.typed.as_bytes() || name.fit(source_name(symbol).0).is_some()
                };
                if symbols.functions().any(|symbol| fits(symbols.name(symbol))) {
                    modules.push(kernel.module(module.as_ref())?);
                }
            }
        }
        let (mut found, mut errors) = (Vec::new(), Vec::new());
        for image in std::iter::once(&self.image).chain(&modules) {
            let program = image.debug_info().map(Program::new).transpose();
            let program = program.map_err(|cause| Error(format!("{}: {cause}", image.title())))?;
            match work(
                &Finder {
                    image,
                    program: program.as_ref(),
                    with_inlined: self.settings.with_inlined,
                },
                notes,
            ) {
                Ok(more) => found.extend(more),
                Err(error) => errors.push((image.title(), error)),
            }
        }
        if !found.is_empty() {
            notes.extend(errors.iter().map(|(title, error)| {
                Diagnostic::warning(format!("{title} is left out: {error}"))
            }));
            return Ok(found);
        }
        match (errors.into_iter().next(), function) {
            (Some((_, error)), _) => Err(error),
            (None, Some(name)) => Err(self.no_such_function(name)),
            (None, None) => fail!("that line has only inlined code, which --no-inlines leaves out"),
        }
    }

    /// Runs `work` on the sites of a point in each image that has any.
    pub(crate) fn at_sites<T>(
        &self,
        point: &Point,
        notes: &mut Vec<Diagnostic>,
        mut work: impl for<'a> FnMut(&Finder<'a>, Vec<Site<'a>>, &mut Vec<Diagnostic>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        match point {
            Point::Function { name, file, within } => {
                let name = Name::new(name);
                let found = self.in_images(Some(&name), notes, |finder, notes| {
                    work(
                        finder,
                        finder.function(&name, file.as_deref(), *within, notes)?,
                        notes,
                    )
                });
                found.map_err(|error| match file {
                    Some(file) if error == self.no_such_function(&name) => Error(format!(
                        "no file called {file} in {} defines `{}`",
                        self.image.title(),
                        name.typed
                    )),
                    _ => error,
                })
            }
            Point::Line { file, line } => self.in_images(None, notes, |finder, notes| {
                work(finder, finder.line(file, *line)?, notes)
            }),
            Point::Marker { .. } => fail!("a marker has arguments of its own, which -D shows"),
        }
    }

    fn no_such_function(&self, name: &Name) -> Error {
        let symbols = &self.image.symbols;
        let plain = |symbol| {
            objfile::demangle::demangle(source_name(symbols.name(symbol)).0)
                .to_str_lossy()
                .into_owned()
        };
        let mut hint = suggestion(&near_matches(name.typed, symbols.functions().map(plain), 3));
        if self.image.debug_info().is_none() {
            hint = format!(
                " (it may be inlined: {}){hint}",
                self.image.lacks_debug_information()
            );
        }
        Error(format!(
            "{} has no function `{}`{hint}",
            self.image.title(),
            name.typed
        ))
    }
}
