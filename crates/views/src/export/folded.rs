//! One line for each stack: `comm;caller;callee COUNT`.

use std::io;

use base::Diagnostic;

use super::names::{Kind, Named};
use super::stacks::Stacks;
use super::{Options, Output};
use crate::flame_tree::ROOT;

/// A node on the path from the root to the current one.
struct Ancestor {
    node: u32,
    /// The length of the line up to and with its name.
    end: usize,
}

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let note = stacks.keep_one_event(options);
    stacks.merge_threads(options.merges_threads.or(Some(false)));
    let measure = options.measure.unwrap_or(stacks.usual_count());
    let sorted = stacks.sorted(text);
    let weights = sorted.own_weights(|_| true);

    let mut line = String::new();
    let mut path = vec![Ancestor { node: ROOT, end: 0 }];
    for (index, node) in sorted.tree.nodes.iter().enumerate().skip(1) {
        while path[path.len() - 1].node != node.parent {
            path.pop();
        }
        line.truncate(path[path.len() - 1].end);
        line.push(';');
        line.push_str(&sorted.labels[node.label as usize]);
        path.push(Ancestor {
            node: index as u32,
            end: line.len(),
        });
        if weights[index].samples > 0 {
            writeln!(out, "{} {}", &line[1..], measure.of(weights[index]))?;
        }
    }
    Ok(Vec::from_iter(note))
}

/// The format has no escapes, so what would split a name is replaced, as the stackcollapse scripts
/// do.
fn text(function: Named) -> String {
    let label = function.label();
    let mut text = label.trim().replace(';', ":");
    // A last word that is a number would be read as a count of its own.
    let ends_in_number = text
        .rsplit(' ')
        .next()
        .is_some_and(|word| word.parse::<f64>().is_ok());
    if function.kind == Kind::Thread || ends_in_number {
        text = text.replace(' ', "_");
    }
    if text.is_empty() { "_".into() } else { text }
}
