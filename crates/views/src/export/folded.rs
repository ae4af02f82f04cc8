//! One line for each stack: `comm;caller;callee COUNT`.

use std::io;

use base::Diagnostic;

use super::names::{Kind, Named};
use super::stacks::Stacks;
use super::{Measure, Options, Output};

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let (note, measure) = (
        stacks.keep_one_event(options),
        options.measure.unwrap_or(Measure::Samples),
    );
    let sorted = stacks.sorted(text);
    let (weights, mut line, mut ends) = (sorted.own_weights(|_| true), String::new(), vec![(0, 0)]);
    for (index, node) in sorted.tree.nodes.iter().enumerate().skip(1) {
        while ends.pop_if(|(open, _)| *open != node.parent).is_some() {}
        line.truncate(ends.last().map_or(0, |(_, end)| *end));
        line.push(';');
        line.push_str(&sorted.labels[node.label as usize]);
        ends.push((index as u32, line.len()));
        if weights[index].samples > 0 {
            writeln!(out, "{} {}", &line[1..], measure.of(weights[index]))?;
        }
    }
    Ok(note.into_iter().collect())
}

/// The format has no escapes, so what would split a name is replaced, as the stackcollapse scripts do.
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
