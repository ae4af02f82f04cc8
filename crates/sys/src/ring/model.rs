//! The ring against a model of the kernel's writer, under every ordering that a weakly ordered CPU
//! allows. An x86 machine, real or emulating another, cannot show a missing barrier; loom can.

use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU64, fence};

use super::{Memory, Ring, record_len, whole_records_len};

const WORDS: usize = 4;

struct Pages {
    head: AtomicU64,
    tail: AtomicU64,
    /// Loom checks each access to a cell for a race; the value itself lies beside it, which needs
    /// no `unsafe`.
    words: [(UnsafeCell<()>, std::sync::atomic::AtomicU64); WORDS],
}

impl Pages {
    /// What `perf_output_begin` and `perf_output_end` do: a record that does not fit is dropped.
    fn write(&self, own_head: &mut u64, record: &[u8]) -> bool {
        let head = *own_head;
        // The kernel has a control dependency here, which the language can only express as an
        // acquire.
        if head + record.len() as u64 - self.tail.load(Acquire) > 8 * WORDS as u64 {
            return false;
        }
        for (index, word) in record.as_chunks().0.iter().enumerate() {
            let (cell, value) = &self.words[(head as usize / 8 + index) % WORDS];
            cell.with_mut(|_| value.store(u64::from_ne_bytes(*word), Relaxed));
        }
        *own_head += record.len() as u64;
        fence(Release);
        self.head.store(*own_head, Relaxed);
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Weakened {
    Nothing,
    HeadLoad,
    TailStore,
}

struct Model {
    pages: Rc<Pages>,
    weakened: Weakened,
}

impl Memory for Model {
    fn capacity(&self) -> usize {
        8 * WORDS
    }

    fn load_head(&self, order: Ordering) -> u64 {
        self.pages
            .head
            .load(if self.weakened == Weakened::HeadLoad {
                Relaxed
            } else {
                order
            })
    }

    fn store_tail(&self, tail: u64, order: Ordering) {
        self.pages.tail.store(
            tail,
            if self.weakened == Weakened::TailStore {
                Relaxed
            } else {
                order
            },
        );
    }

    fn with_bytes<R>(&self, range: Range<usize>, read: impl FnOnce(&[u8]) -> R) -> R {
        let words = self.pages.words[range.start / 8..range.end / 8].iter();
        read(
            &words
                .flat_map(|(cell, value)| cell.with(|_| value.load(Relaxed)).to_ne_bytes())
                .collect::<Vec<u8>>(),
        )
    }
}

fn record(fill: u8, len: u16) -> Vec<u8> {
    let mut record = vec![fill; len.into()];
    record[6..8].copy_from_slice(&len.to_ne_bytes());
    record
}

fn drain(ring: &mut Ring<Model>) -> Vec<u8> {
    let mut received = Vec::new();
    let Ok(()) = ring.drain(|run| {
        let is_whole = record_len(run).is_some() && whole_records_len(run) == run.len();
        assert!(is_whole, "a record was cut");
        received.extend_from_slice(run);
        Ok::<(), Infallible>(())
    });
    received
}

fn check(weakened: Weakened) {
    loom::model(move || {
        let pages = Rc::new(Pages {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            words: Default::default(),
        });
        let mut ring = Ring::new(Model {
            pages: pages.clone(),
            weakened,
        });
        // The second record runs over the end of the ring, onto bytes of the first.
        let records = [record(1, 24), record(2, 16), record(3, 8)];
        let kernel = loom::thread::spawn(move || {
            let mut head = 0;
            let mut written = Vec::new();
            for record in records {
                if pages.write(&mut head, &record) {
                    written.extend(record);
                }
            }
            written
        });
        let mut received = drain(&mut ring);
        received.extend(drain(&mut ring));
        let written = kernel.join().unwrap();
        received.extend(drain(&mut ring));
        assert_eq!(received, written);
    });
}

#[test]
fn every_record_arrives_whole_and_without_a_race() {
    check(Weakened::Nothing);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_relaxed_load_of_the_head() {
    check(Weakened::HeadLoad);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_relaxed_store_of_the_tail() {
    check(Weakened::TailStore);
}
