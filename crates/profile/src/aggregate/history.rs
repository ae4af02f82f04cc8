//! The branches that led to a sample, in the place of its stack.

use perfdata::Sample;
use perfdata::sample::Branch;

use crate::resolver::Resolver;

/// A return address follows its call by at most an instruction.
const LONGEST_CALL: u64 = 15;

/// Appends the sampled frame, the target and the source of each branch from the newest back, and
/// then the callers whose calls were made before the oldest branch.
pub(super) fn push_frames(
    sample: &Sample,
    depth: usize,
    resolver: &mut Resolver,
    frames: &mut Vec<u32>,
) {
    let mut stack = Vec::new();
    resolver.stack(sample, depth, |address, frame| stack.push((address, frame)));
    let start = frames.len();
    frames.push(match stack.first() {
        Some((_, frame)) => frame.0,
        None => resolver.frame(sample.mode, sample.ip).0,
    });

    let branches: Vec<Branch> = sample.branches.iter().collect();
    for branch in without_repeats(&branches) {
        frames.push(resolver.frame_in_any_space(branch.to).0);
        frames.push(resolver.frame_in_any_space(branch.from).0);
    }

    // The further out a caller is, the older is its call.
    let mut older = branches.iter();
    let callers = stack.iter().skip(1).skip_while(|(address, _)| {
        older.any(|branch| (1..=LONGEST_CALL).contains(&address.wrapping_sub(branch.from)))
    });
    frames.extend(callers.map(|(_, frame)| frame.0));
    frames.truncate(start.saturating_add(depth));
}

/// Each loop is left with one turn, so that histories that differ only in their turns are one.
fn without_repeats(branches: &[Branch]) -> Vec<Branch> {
    // No processor keeps more; hardware trace can give any number.
    const LONGEST_TURN: usize = 64;
    let is_same = |a: &Branch, b: &Branch| a.from == b.from && a.to == b.to;
    let mut kept: Vec<Branch> = Vec::new();
    for &branch in branches {
        kept.push(branch);
        let repeated = (1..=LONGEST_TURN.min(kept.len() / 2)).find(|&len| {
            let (earlier, last) = kept[kept.len() - 2 * len..].split_at(len);
            earlier.iter().zip(last).all(|(a, b)| is_same(a, b))
        });
        kept.truncate(kept.len() - repeated.unwrap_or(0));
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_keep_one_turn() {
        for (sources, expected) in [
            (&[1, 1, 1, 2][..], &[1, 2][..]),
            (&[1, 2, 3, 2, 3, 2, 3, 4], &[1, 2, 3, 4]),
            (&[1, 2, 2, 1, 2, 2, 2], &[1, 2]),
            (&[1, 2, 1, 3], &[1, 2, 1, 3]),
        ] {
            let branch = |&from| Branch {
                from,
                ..Branch::default()
            };
            let branches: Vec<Branch> = sources.iter().map(branch).collect();
            let kept = without_repeats(&branches);
            assert_eq!(Vec::from_iter(kept.iter().map(|it| it.from)), expected);
        }
    }
}
