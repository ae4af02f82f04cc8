//! Applying a query's [`StackRules`], once for each distinct stack.

use super::{Context, Profile, Stack};
use crate::catalog::{Catalog, FrameId, SymbolId};
use crate::query::{ParentRule, Regex, StackRules};

pub(super) fn apply(rules: &StackRules, profile: &Profile, catalog: &Catalog) -> Profile {
    let ignored = rules.ignore_callees.as_ref();
    let ignored = ignored.map(|pattern| Matches::new(pattern, catalog));
    let parents = rules.parent.as_ref();
    let parents = parents.map(|rule| (rule, Matches::new(&rule.pattern, catalog)));

    let mut rewritten = Profile::default();
    let mut chain = Vec::new();
    let mut key = Vec::new();
    for stack in profile.stacks() {
        let mut context = profile.contexts[stack.context].clone();
        let mut leaf = stack.leaf;
        chain.clear();
        chain.extend(stack.chain());

        if rules.hide_unresolved {
            if is_unresolved(&stack, &context, catalog) {
                continue;
            }
            chain.retain(|&frame| has_symbol(catalog, frame));
        }
        if let Some((rule, matches)) = &parents {
            context.parent = parent(rule, matches, leaf, &chain, catalog);
            context.hidden |= rule.hides_others && context.parent.is_none();
        }
        if let Some(matches) = &ignored
            && let Some(index) = chain.iter().rposition(|&frame| matches.has(frame))
        {
            leaf = real_frame(catalog, chain[index]);
            chain.drain(..index);
            chain[0] = leaf;
        }

        key.clear();
        key.extend([rewritten.context_id(&context), leaf.0]);
        key.extend(chain.iter().map(|frame| frame.0));
        rewritten.table.add(&key, stack.weight);
    }
    rewritten
}

/// For each frame, whether the name of its real function matches a pattern.
struct Matches(Vec<bool>);

impl Matches {
    fn new(pattern: &Regex, catalog: &Catalog) -> Matches {
        let symbols = catalog.symbols().iter();
        let by_symbol: Vec<bool> = symbols.map(|it| pattern.is_match(&it.name)).collect();

        let mut by_frame = Vec::new();
        for frame in (0..catalog.frames().len() as u32).map(FrameId) {
            let symbol = catalog.frame(real_frame(catalog, frame)).symbol;
            by_frame.push(symbol.is_some_and(|id| by_symbol[id.0 as usize]));
        }
        Matches(by_frame)
    }

    fn has(&self, frame: FrameId) -> bool {
        self.0[frame.0 as usize]
    }
}

fn real_frame(catalog: &Catalog, frame: FrameId) -> FrameId {
    catalog.outward(frame).last().unwrap_or(frame)
}

fn has_symbol(catalog: &Catalog, frame: FrameId) -> bool {
    catalog.frame(frame).symbol.is_some()
}

/// A branch needs a symbol at both its ends.
fn is_unresolved(stack: &Stack, context: &Context, catalog: &Catalog) -> bool {
    let lacks_target =
        context.branch.is_some() && stack.chain().any(|target| !has_symbol(catalog, target));
    lacks_target || !has_symbol(catalog, stack.leaf)
}

fn parent(
    rule: &ParentRule,
    matches: &Matches,
    leaf: FrameId,
    chain: &[FrameId],
    catalog: &Catalog,
) -> Option<SymbolId> {
    let outward = [leaf].into_iter().chain(chain.iter().copied());
    let mut matching = outward.filter(|&frame| matches.has(frame));
    let frame = if rule.outermost {
        matching.next_back()?
    } else {
        matching.next()?
    };
    catalog.frame(real_frame(catalog, frame)).symbol
}
