//! Making pieces of output on several threads, while this one writes the finished pieces.

use std::num::NonZero;
use std::sync::mpsc::sync_channel;
use std::thread;

/// More than this would only wait for the writer, each with pieces in memory.
const MAX_THREADS: usize = 8;
const PIECES_AHEAD: usize = 2;

/// `take` gets the pieces in the order of the items. Its error ends the work.
pub(super) fn map_in_order<T: Sync, P: Send, E>(
    items: &[T],
    make: &(impl Fn(&T) -> P + Sync),
    mut take: impl FnMut(P) -> Result<(), E>,
) -> Result<(), E> {
    let mut threads = MAX_THREADS.min(items.len());
    // Asking reads several files, which takes longer than a small table does.
    if threads > 1 {
        threads = threads.min(thread::available_parallelism().map_or(1, NonZero::get));
    }
    if threads < 2 {
        return items.iter().try_for_each(|item| take(make(item)));
    }

    thread::scope(|scope| {
        let mut receivers = Vec::new();
        for first in 0..threads {
            let (sender, receiver) = sync_channel(PIECES_AHEAD);
            receivers.push(receiver);
            // Where the system refuses a thread, its channel closes, and the loop below steps in.
            _ = thread::Builder::new().spawn_scoped(scope, move || {
                for item in items.iter().skip(first).step_by(threads) {
                    if sender.send(make(item)).is_err() {
                        break;
                    }
                }
            });
        }

        for (item, receiver) in items.iter().zip(receivers.iter().cycle()) {
            take(receiver.recv().unwrap_or_else(|_| make(item)))?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_in_order_until_one_is_refused() {
        for (len, most) in [(0, 9), (1, 9), (100, 100), (100, 7)] {
            let items: Vec<usize> = (0..len).collect();
            let mut taken = Vec::new();
            let result = map_in_order(&items, &|item| 2 * item, |piece| {
                if taken.len() == most {
                    return Err(());
                }
                taken.push(piece);
                Ok(())
            });
            let expected: Vec<usize> = (0..len.min(most)).map(|item| 2 * item).collect();
            assert_eq!(result.is_ok(), len <= most);
            assert_eq!(taken, expected);
        }
    }
}
