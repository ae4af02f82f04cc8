//! What the benchmarks record: two threads that read, parse, index and sort text until they are
//! stopped.
//!
//! It has what makes real programs costly to report: generics, inlining, allocation and time in the
//! kernel.

use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, VecDeque};
use std::fmt::Write;
use std::hint::black_box;
use std::{fs, io, thread};

const FILES: [&str; 4] = [
    "/proc/self/maps",
    "/proc/self/status",
    "/proc/meminfo",
    "/proc/self/mountinfo",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Token {
    Number(u64),
    Word(String),
    Path(Vec<String>),
}

fn tokenize(word: &str) -> Token {
    match u64::from_str_radix(word, 16) {
        Ok(number) => Token::Number(number),
        Err(_) if word.contains('/') => Token::Path(word.split('/').map(String::from).collect()),
        Err(_) => Token::Word(word.to_lowercase()),
    }
}

#[inline(never)]
fn parse(text: &str) -> Vec<Vec<Token>> {
    text.lines()
        .map(|line| {
            line.split([' ', '-', ':'])
                .filter(|word| !word.is_empty())
                .map(tokenize)
                .collect()
        })
        .collect()
}

#[inline(never)]
fn index(lines: &[Vec<Token>]) -> BTreeMap<&Token, HashSet<usize>> {
    let mut index: BTreeMap<_, HashSet<_>> = BTreeMap::new();
    for (number, line) in lines.iter().enumerate() {
        for token in line {
            index.entry(token).or_default().insert(number);
        }
    }
    index
}

#[inline(never)]
fn commonest_pairs(lines: &[Vec<Token>]) -> Vec<(usize, Vec<Token>)> {
    let mut counts = HashMap::new();
    for pair in lines.iter().flat_map(|line| line.windows(2)) {
        *counts.entry(pair.to_vec()).or_insert(0) += 1;
    }
    counts
        .into_iter()
        .map(|(pair, count)| (count, pair))
        .collect::<BinaryHeap<_>>()
        .into_sorted_vec()
}

#[inline(never)]
fn render(mut lines: Vec<Vec<Token>>) -> VecDeque<String> {
    lines.sort();
    lines.dedup();
    lines.iter().map(|line| render_line(line)).collect()
}

fn render_line(line: &[Token]) -> String {
    let mut row = String::new();
    for token in line {
        _ = write!(row, "{token:>12?} {:.3}", (row.len() as f64).sqrt());
    }
    row
}

fn work() -> io::Result<()> {
    for file in FILES.iter().cycle() {
        let lines = parse(&fs::read_to_string(file)?);
        black_box(index(&lines));
        black_box(commonest_pairs(&lines));
        fs::write("/dev/null", render(lines).make_contiguous().join("\n"))?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    thread::spawn(work);
    work()
}
