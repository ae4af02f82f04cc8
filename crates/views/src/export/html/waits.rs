//! The frames that follow a waiting stack's last function: the wait, and who ended it.

use hashbrown::HashMap;
use perfdata::wall::{Reason, State};
use serde_json::{Value, json};

use super::document::{WAKER_KIND, kind_number};
use crate::export::names::Kind;
use crate::export::stream::{Legend, Row};
use crate::export::timed::states::WokenBy;
use crate::flame_tree::{CallTree, Node};
use crate::numbered::Numbered;

/// Set in the labels of these frames, until the functions have been counted.
const MARK: u32 = 1 << 31;

#[derive(PartialEq, Eq, Hash)]
struct WaitFrame {
    name: String,
    kind: u8,
    waker_tid: Option<i32>,
}

#[derive(Default)]
pub struct Waits {
    frames: Numbered<WaitFrame>,
    /// Saves making the same text again.
    labels: HashMap<(State, Reason), u32>,
}

impl Waits {
    /// The node for a row whose stack ends in `node`.
    pub fn extend(&mut self, tree: &mut CallTree, node: u32, row: &Row, legend: &Legend) -> u32 {
        let Some(activity) = row.spent() else {
            return node;
        };
        if activity.state == State::Running {
            return node;
        }
        let key = (activity.state, activity.reason);
        let label = *self.labels.entry(key).or_insert_with(|| {
            self.frames.number(WaitFrame {
                name: format!("[{}]", legend.wait_text(activity.state, activity.reason)),
                kind: kind_number(Kind::Wait(activity.state)),
                waker_tid: None,
            })
        });
        let wait = tree.child(node, MARK | label);

        let Some(waker) = row.woken_by else {
            return wait;
        };
        let label = self.frames.number(WaitFrame {
            name: format!("[woken by {}]", legend.waker_text(waker)),
            kind: WAKER_KIND,
            waker_tid: match waker {
                WokenBy::Thread(thread) => Some(thread.tid),
                _ => None,
            },
        });
        tree.child(wait, MARK | label)
    }

    /// Adds them to the page's functions, and gives their nodes those numbers.
    pub fn append(self, functions: &mut Vec<Value>, nodes: &mut [Node]) {
        for node in nodes.iter_mut().skip(1) {
            if node.label & MARK != 0 {
                node.label = functions.len() as u32 + (node.label & !MARK);
            }
        }
        for frame in self.frames.iter() {
            functions.push(json!([frame.name, null, frame.kind, 0, frame.waker_tid]));
        }
    }
}
