//! Making pieces of output side by side, while this thread writes the finished ones.

use std::num::NonZero;
use std::sync::mpsc::sync_channel;
use std::thread;

/// More than this only wait for the writer, each with pieces in memory.
const MOST_LANES: usize = 8;
const PIECES_AHEAD: usize = 2;

/// `take` gets the pieces in the order of the items. Its error ends the work.
pub(super) fn map_in_order<T: Sync, P: Send, E>(
    items: &[T],
    make: &(impl Fn(&T) -> P + Sync),
    mut take: impl FnMut(P) -> Result<(), E>,
) -> Result<(), E> {
    let count = thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(MOST_LANES)
        .min(items.len());
    thread::scope(|scope| {
        let start = |lane| {
            let (sender, pieces) = sync_channel(PIECES_AHEAD);
            let work = move || {
                items
                    .iter()
                    .skip(lane)
                    .step_by(count)
                    .all(|item| sender.send(make(item)).is_ok())
            };
            if count > 1 {
                _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            pieces
        };
        let lanes: Vec<_> = (0..count).map(start).collect();
        // A lane without a thread is closed, and its pieces are made here.
        items
            .iter()
            .zip(lanes.iter().cycle())
            .try_for_each(|(item, lane)| take(lane.recv().unwrap_or_else(|_| make(item))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_in_order_until_one_is_refused() {
        for (len, most) in [(0, 9), (1, 9), (100, 100), (100, 7)] {
            let (items, mut taken) = ((0..len).collect::<Vec<usize>>(), Vec::new());
            let take = |piece| (taken.len() < most).then(|| taken.push(piece)).ok_or(());
            assert_eq!(
                map_in_order(&items, &|item| 2 * item, take).is_ok(),
                len <= most
            );
            assert_eq!(
                taken,
                (0..len.min(most)).map(|item| 2 * item).collect::<Vec<_>>()
            );
        }
    }
}
