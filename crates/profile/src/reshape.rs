//! Focusing on a function, hiding one, and collapsing a library or recursion.
//!
//! `views/web/page/reshape.js` does the same to the page's stacks.

use base::Diagnostic;
use hashbrown::HashMap;
use symbols::Position;

use crate::catalog::{Catalog, Frame, FrameId, ObjectId, SymbolId, unnamed_label};
use crate::filter::{is_object, is_symbol};
use crate::session::Session;

/// Changes to every stack, made in the order of the fields.
///
/// Functions are named as in [`crate::Selection::symbols`], or as pictures name them. A name that
/// starts with `::` has to be the whole name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reshaping {
    /// Only stacks with this function remain, and they start at its outermost call. For an inlined
    /// function, they start at the function that it lies in.
    pub focused: Vec<String>,
    /// These frames go, with the code that is inlined into them. Their callers get their samples.
    pub hidden: Vec<String>,
    /// Objects by name or path. The function by which a stack enters one stands for all that it
    /// calls there.
    pub collapsed: Vec<String>,
    /// A function that is called again, also through others, takes the place of its first call.
    pub collapses_recursion: bool,
}

impl Reshaping {
    pub fn is_empty(&self) -> bool {
        *self == Reshaping::default()
    }

    /// After a pass: a warning for each name that no frame has.
    pub fn unmatched(&self, catalog: &Catalog) -> Vec<Diagnostic> {
        let frames = catalog.frames();
        let mut warnings = Vec::new();
        for typed in self.focused.iter().chain(&self.hidden) {
            if !frames.iter().any(|it| is_function(catalog, it, typed)) {
                let warning = Diagnostic::warning(format!("no stack has a function {typed}"));
                warnings.push(warning.with_remedy("`ferf report -s sym` lists the functions"));
            }
        }
        for typed in &self.collapsed {
            if !frames.iter().any(|it| is_object(catalog, it, typed)) {
                let warning = Diagnostic::warning(format!("no stack has an object {typed}"));
                warnings.push(warning.with_remedy("`ferf report -s dso` lists the objects"));
            }
        }
        warnings
    }

    /// The name that means this frame's function and no other.
    pub fn exact_name(catalog: &Catalog, frame: &Frame) -> String {
        match catalog.symbol_of(frame) {
            Some(symbol) => format!("::{}", catalog.distinct_name(symbol)),
            None => unnamed_label(catalog.short_name_of(frame), frame.stripped_function()),
        }
    }
}

fn is_function(catalog: &Catalog, frame: &Frame, mut typed: &str) -> bool {
    let Some(symbol) = catalog.symbol_of(frame) else {
        let label = unnamed_label(catalog.short_name_of(frame), frame.stripped_function());
        return typed == label || is_symbol(catalog, frame, typed);
    };
    if let Some(declared) = &symbol.declared {
        for has_column in [false, true] {
            let place = declared.suffix(has_column);
            typed = typed.strip_suffix(&place).unwrap_or(typed);
        }
    }
    match typed.strip_prefix("::") {
        Some(whole) if whole == &*symbol.name => true,
        Some(whole) => whole.contains(&*symbol.name) && symbol.full_name().signature == Some(whole),
        None => is_symbol(catalog, frame, typed),
    }
}

/// Equal for the frames of one real function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    object: Option<ObjectId>,
    symbol: Option<SymbolId>,
    stripped: Option<Position>,
}

impl Identity {
    /// Otherwise it is all the unnamed code of an object.
    fn is_one_function(&self) -> bool {
        self.symbol.is_some() || self.stripped.is_some()
    }
}

/// What the reshaping means for one address of a chain.
struct Address {
    real: FrameId,
    identity: Identity,
    /// The indices of the focused functions that it lies in.
    focused: Vec<usize>,
    /// Its innermost frame once the hidden ones are gone, or `None` if its real function is hidden.
    shown: Option<FrameId>,
    /// An index into the collapsed objects.
    collapsed: Option<usize>,
}

/// Applies a [`Reshaping`] to the stacks of one session.
///
/// It may add frames to the catalog, so its caller must not hold that.
pub struct Reshaper<'a> {
    session: &'a Session,
    reshaping: &'a Reshaping,
    addresses: HashMap<FrameId, Address>,
    /// From the root. Like `depths`, it is kept only to save an allocation.
    kept: Vec<FrameId>,
    /// Where each function stands in `kept`.
    depths: HashMap<Identity, usize>,
}

impl<'a> Reshaper<'a> {
    pub fn new(session: &'a Session, reshaping: &'a Reshaping) -> Reshaper<'a> {
        Reshaper {
            session,
            reshaping,
            addresses: HashMap::new(),
            kept: Vec::new(),
            depths: HashMap::new(),
        }
    }

    /// Changes a chain, which runs from the leaf outward, and returns the new leaf. `None` where
    /// nothing remains of the stack.
    pub fn apply(&mut self, leaf: FrameId, chain: &mut Vec<FrameId>) -> Option<FrameId> {
        for &frame in chain.iter().chain([&leaf]) {
            if !self.addresses.contains_key(&frame) {
                let address = self.describe(frame);
                self.addresses.insert(frame, address);
            }
        }
        let addresses = &self.addresses;
        // A chain of only the user side does not start where the sample fell.
        if chain.first().map(|it| addresses[it].identity) != Some(addresses[&leaf].identity) {
            chain.insert(0, leaf);
        }
        let sampled = chain[0];

        for focus in 0..self.reshaping.focused.len() {
            let outermost = chain
                .iter()
                .rposition(|it| addresses[it].focused.contains(&focus))?;
            chain.truncate(outermost + 1);
        }
        self.keep_from_root(chain);

        let innermost = *self.kept.last()?;
        chain.clear();
        let kept = self.kept.iter().rev();
        chain.extend(kept.filter_map(|it| self.addresses[it].shown));
        if innermost == sampled {
            return Some(leaf);
        }
        Some(self.addresses[&innermost].real)
    }

    fn keep_from_root(&mut self, chain: &[FrameId]) {
        self.kept.clear();
        self.depths.clear();
        let mut collapsed_caller = None;
        for frame in chain.iter().rev() {
            let address = &self.addresses[frame];
            if address.shown.is_none() {
                continue;
            }
            if address.collapsed.is_some() && address.collapsed == collapsed_caller {
                continue;
            }
            collapsed_caller = address.collapsed;

            if self.reshaping.collapses_recursion && address.identity.is_one_function() {
                if let Some(&first) = self.depths.get(&address.identity) {
                    for between in self.kept.drain(first..) {
                        self.depths.remove(&self.addresses[&between].identity);
                    }
                }
                self.depths.insert(address.identity, self.kept.len());
            }
            self.kept.push(*frame);
        }
    }

    #[cold]
    fn describe(&self, innermost: FrameId) -> Address {
        let Reshaping {
            focused,
            hidden,
            collapsed,
            ..
        } = self.reshaping;
        let catalog = self.session.catalog();
        let ids: Vec<FrameId> = catalog.outward(innermost).collect();
        let frames: Vec<&Frame> = ids.iter().map(|&id| catalog.frame(id)).collect();
        let real = frames[frames.len() - 1];
        let is_hidden = |frame: &Frame| hidden.iter().any(|it| is_function(&catalog, frame, it));

        let mut address = Address {
            real: ids[ids.len() - 1],
            identity: Identity {
                object: real.object,
                symbol: real.symbol,
                stripped: real.stripped_function(),
            },
            focused: Vec::new(),
            shown: Some(innermost),
            collapsed: collapsed
                .iter()
                .position(|it| is_object(&catalog, real, it)),
        };
        for (index, typed) in focused.iter().enumerate() {
            if frames.iter().any(|it| is_function(&catalog, it, typed)) {
                address.focused.push(index);
            }
        }

        if is_hidden(real) {
            address.shown = None;
        } else if address.collapsed.is_some() {
            address.shown = Some(address.real);
        } else if frames.iter().any(|it| is_hidden(it)) {
            let inward = frames.into_iter().rev();
            let remaining: Vec<Frame> = inward.filter(|it| !is_hidden(it)).cloned().collect();
            drop(catalog);
            address.shown = self.link(remaining);
        }
        address
    }

    /// Makes each frame an inlined call of the one before it, and returns the last.
    fn link(&self, frames: Vec<Frame>) -> Option<FrameId> {
        let mut catalog = self.session.catalog_mut();
        let mut inlined_into = None;
        for frame in frames {
            inlined_into = Some(catalog.add_frame(Frame {
                inlined_into,
                ..frame
            }));
        }
        inlined_into
    }
}
