//! The keys that focus, hide and collapse. They mean the same in the table and the flame graph.

use profile::{FrameId, Reshaping};
use views::explore::shorten;

use crate::page::Reaction;
use crate::state::BrowserState;

pub const KEYS: &str = "oHlRb";
const NAME_IN_STATUS: usize = 20;

/// `key` is one of [`KEYS`], and `frame` is under the cursor.
pub fn press(state: &mut BrowserState, key: char, frame: Option<FrameId>) -> Reaction {
    if state.spec.stack_depth == 0 {
        return Reaction::say("No call chains: they need -g");
    }
    if key == 'b' {
        let Some(earlier) = state.earlier_shapes.pop() else {
            return Reaction::say("Nothing is focused, hidden or collapsed");
        };
        state.subject.zoom.reshaping = earlier;
        return Reaction::Changed;
    }

    let mut shape = state.subject.zoom.reshaping.clone();
    if key == 'R' {
        shape.collapses_recursion ^= true;
    } else {
        let Some(frame) = frame else {
            return Reaction::say("This is no function");
        };
        let catalog = state.session().catalog();
        let frame = catalog.frame(frame);
        match key {
            'o' => toggle(&mut shape.focused, Reshaping::exact_name(&catalog, frame)),
            'H' => toggle(&mut shape.hidden, Reshaping::exact_name(&catalog, frame)),
            _ => toggle(&mut shape.collapsed, catalog.short_name_of(frame).into()),
        }
    }
    let earlier = std::mem::replace(&mut state.subject.zoom.reshaping, shape);
    state.earlier_shapes.push(earlier);
    Reaction::Changed
}

fn toggle(names: &mut Vec<String>, name: String) {
    match names.iter().position(|known| *known == name) {
        Some(index) => _ = names.remove(index),
        None => names.push(name),
    }
}

/// Its parts of the status line.
pub fn status(shape: &Reshaping) -> Vec<String> {
    let mut parts = Vec::new();
    for (verb, names) in [
        ("focus", &shape.focused),
        ("hide", &shape.hidden),
        ("collapse", &shape.collapsed),
    ] {
        for name in names {
            let name = shorten(name.trim_start_matches("::"), NAME_IN_STATUS);
            parts.push(format!("{verb} {name}"));
        }
    }
    if shape.collapses_recursion {
        parts.push("no recursion".into());
    }
    if let Some(last) = parts.last_mut() {
        last.push_str(" (b)");
    }
    parts
}
