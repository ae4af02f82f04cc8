//! What the command line aims at: the kernel with its modules, one module, or a program.

use std::path::PathBuf;
use std::sync::Arc;

use base::Diagnostic;
use bstr::ByteSlice;
use objfile::demangle::demangle;
use symbols::Host;
use sys::tracefs::Tracefs;

use crate::dwarf::Program;
use crate::error::{Error, Result, Suggestion};
use crate::features::Features;
use crate::image::{Image, Kernel};
use crate::name::{Name, source_name};
use crate::sites::{Finder, Site};
use crate::syntax::Point;

type Notes = Vec<Diagnostic>;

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

/// An opened [`Subject`]. It answers questions and makes plans, and changes nothing.
pub struct Target {
    pub(crate) settings: Settings,
    pub(crate) image: Image,
    /// Those of the kernel that will take the probes.
    pub(crate) features: Features,
}

impl Target {
    pub fn open(subject: &Subject, settings: Settings) -> Result<Target> {
        let host = &settings.host;
        let options = &settings.symbols;
        let image = match subject {
            Subject::Kernel => Kernel::new(host, options)?.core()?,
            Subject::Module(module) => Kernel::new(host, options)?.module(module)?,
            Subject::Program(path) => Image::of_program(host, options, path)?,
        };
        let mut target = Target {
            settings,
            image,
            features: Features::ASSUMED,
        };
        if target.is_running()
            && let Some(tracefs) = &target.settings.tracefs
            && let Ok(readme) = tracefs.read("README")
        {
            target.features = Features::from_readme(&readme);
        }
        Ok(target)
    }

    /// Fails if the probes are for another kernel than the running one.
    pub fn check_running(&self) -> Result<()> {
        match self.image.kernel().and_then(|kernel| kernel.foreign_file()) {
            Some(path) => Err(Error::NotRunning(path.into())),
            None => Ok(()),
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.check_running().is_ok()
    }

    /// Where the whole kernel is probed, the loaded modules that have such a function.
    fn modules_with(&self, name: &Name) -> Result<Vec<Image>> {
        let mut modules = Vec::new();
        if let Some(kernel) = self.image.kernel()
            && self.image.module().is_none()
        {
            for module in kernel.loaded_modules() {
                let symbols = &module.symbols;
                let mut names = symbols.functions().map(|symbol| symbols.name(symbol));
                if names
                    .any(|it| it == name.typed.as_bytes() || name.fit(source_name(it)).is_some())
                {
                    modules.push(kernel.module(module.name.as_ref())?);
                }
            }
        }
        Ok(modules)
    }

    /// Runs `work` on the target's own image and on each loaded module that has the function. An
    /// image that fails is only a warning if another one yields something.
    pub(crate) fn in_images<T>(
        &self,
        function: Option<&Name>,
        notes: &mut Notes,
        mut work: impl for<'a> FnMut(&Finder<'a>, &mut Notes) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let modules = match function {
            Some(name) => self.modules_with(name)?,
            None => Vec::new(),
        };
        let mut found = Vec::new();
        let mut failures = Vec::new();
        for image in std::iter::once(&self.image).chain(&modules) {
            let program = Program::of(image)?;
            let finder = Finder {
                image,
                program: program.as_ref(),
                with_inlined: self.settings.with_inlined,
            };
            match work(&finder, notes) {
                Ok(more) => found.extend(more),
                Err(error) => failures.push((image.title(), error)),
            }
        }

        if !found.is_empty() {
            for (title, error) in failures {
                notes.push(Diagnostic::warning(format!("{title} is left out: {error}")));
            }
            return Ok(found);
        }
        if let Some((_, error)) = failures.into_iter().next() {
            return Err(error);
        }
        match function {
            Some(name) => Err(self.no_such_function(name)),
            None => Err(Error::OnlyInlinedLine),
        }
    }

    /// Runs `work` on the sites of a point in each image that has any.
    pub(crate) fn at_sites<T>(
        &self,
        point: &Point,
        notes: &mut Notes,
        mut work: impl for<'a> FnMut(&Finder<'a>, Vec<Site<'a>>, &mut Notes) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        match point {
            Point::Function { name, file, within } => {
                let name = Name::new(name);
                let found = self.in_images(Some(&name), notes, |finder, notes| {
                    let sites = finder.function(&name, file.as_deref(), *within, notes)?;
                    work(finder, sites, notes)
                });
                match (found, file) {
                    (Err(Error::NoFunction { image, name, .. }), Some(file)) => {
                        let file = file.clone();
                        Err(Error::NoFunctionInFile { image, name, file })
                    }
                    (found, _) => found,
                }
            }
            Point::Line { file, line } => self.in_images(None, notes, |finder, notes| {
                work(finder, finder.line(file, *line)?, notes)
            }),
            Point::Marker { .. } => Err(Error::MarkerHasNoVariables),
        }
    }

    fn no_such_function(&self, name: &Name) -> Error {
        let symbols = &self.image.symbols;
        let names = symbols.functions().map(|symbol| {
            let plain = demangle(source_name(symbols.name(symbol)));
            plain.to_str_lossy().into_owned()
        });
        Error::NoFunction {
            image: self.image.title(),
            name: name.typed.into(),
            missing: match self.image.debug_info() {
                Some(_) => None,
                None => Some(self.image.missing_dwarf().into()),
            },
            suggestion: Suggestion::new(name.typed, names),
        }
    }
}
