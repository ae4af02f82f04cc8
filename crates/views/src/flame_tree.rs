//! The tree behind every flame graph: stacks with the same callers share their nodes.
//!
//! Stacks go into a [`CallTree`] in any order. A [`SortedTree`] then has an order that depends only
//! on what the frames say. Nodes are indices, so their owner keeps weights in a plain list.

use profile::Weight;

use crate::numbered::Numbered;

pub const ROOT: u32 = 0;

/// Whether a graph that starts with the names of threads would be mostly slivers: a quarter of its
/// width is in names that have under 0.5% each. `web/page/view.js` has the same rule.
pub fn are_too_many_threads(weights_by_name: impl Iterator<Item = Weight>) -> bool {
    let periods: Vec<f64> = weights_by_name.map(|it| it.period as f64).collect();
    let total: f64 = periods.iter().sum();
    let thin: f64 = periods.iter().filter(|it| **it < total / 200.0).sum();
    thin > total / 4.0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: u32,
    /// What the frame shows, by a number that the tree's owner gives meaning to.
    pub label: u32,
}

/// A node comes after its parent.
pub struct CallTree {
    nodes: Numbered<Node>,
    /// The last stack, which often starts as the next one does.
    last: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    label: u32,
    node: u32,
}

impl Default for CallTree {
    fn default() -> CallTree {
        let mut nodes = Numbered::default();
        nodes.number(Node {
            parent: ROOT,
            label: u32::MAX,
        });
        CallTree {
            nodes,
            last: Vec::new(),
        }
    }
}

impl CallTree {
    /// The node of a stack that is given from its root.
    #[inline]
    pub fn insert(&mut self, labels: impl Iterator<Item = u32>) -> u32 {
        let mut node = ROOT;
        for (depth, label) in labels.enumerate() {
            node = match self.last.get(depth) {
                Some(step) if step.label == label => step.node,
                _ => {
                    let child = self.nodes.number(Node {
                        parent: node,
                        label,
                    });
                    self.last.truncate(depth);
                    self.last.push(Step { label, node: child });
                    child
                }
            };
        }
        node
    }

    /// The node for a call from `parent`.
    #[inline]
    pub fn child(&mut self, parent: u32, label: u32) -> u32 {
        self.nodes.number(Node { parent, label })
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The root included. A new node gets this number.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The root included.
    pub fn into_nodes(self) -> Vec<Node> {
        self.nodes.into_values()
    }
}

/// A tree in depth-first order, with children sorted by their labels. The root comes first.
pub struct SortedTree {
    pub nodes: Vec<Node>,
}

/// An old node that waits for its place in a [`SortedTree`].
struct Pending {
    old: u32,
    new: Node,
}

impl SortedTree {
    /// Gives each node a new label, and merges the siblings that then have the same. Also says, by
    /// old node, which new one it became.
    pub fn new(old: &[Node], relabel: impl Fn(u32) -> u32) -> (SortedTree, Vec<u32>) {
        let mut first_child = vec![ROOT; old.len()];
        let mut next_sibling = vec![ROOT; old.len()];
        for (index, node) in old.iter().enumerate().skip(1) {
            next_sibling[index] = first_child[node.parent as usize];
            first_child[node.parent as usize] = index as u32;
        }

        let mut nodes = Vec::with_capacity(old.len());
        let mut moved = vec![ROOT; old.len()];
        // The next one to visit is on top.
        let mut pending = vec![Pending {
            old: ROOT,
            new: old[0],
        }];
        let mut children = Vec::new();
        while let Some(&Pending { new: node, .. }) = pending.last() {
            let index = nodes.len() as u32;
            nodes.push(node);
            while let Some(merged) = pending.pop_if(|other| other.new == node) {
                moved[merged.old as usize] = index;
                let mut child = first_child[merged.old as usize];
                while child != ROOT {
                    let label = relabel(old[child as usize].label);
                    let new = Node {
                        parent: index,
                        label,
                    };
                    children.push(Pending { old: child, new });
                    child = next_sibling[child as usize];
                }
            }
            children.sort_unstable_by_key(|child| std::cmp::Reverse(child.new.label));
            pending.append(&mut children);
        }
        (SortedTree { nodes }, moved)
    }

    /// The labels of a node's stack, from the leaf outward.
    pub fn outward(&self, node: u32) -> impl Iterator<Item = u32> {
        let nodes =
            std::iter::successors(Some(node), |&node| Some(self.nodes[node as usize].parent));
        nodes
            .take_while(|&node| node != ROOT)
            .map(|node| self.nodes[node as usize].label)
    }

    /// Adds to each node's weight those of all below it.
    pub fn accumulate<W: Copy + std::ops::AddAssign>(&self, weights: &mut [W]) {
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let below = weights[index];
            weights[node.parent as usize] += below;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_merges_what_gets_the_same_label() {
        let stacks: [&[u32]; 5] = [&[9, 1], &[2, 5, 6], &[2], &[3, 5, 4], &[2, 5, 6]];
        let mut tree = CallTree::default();
        let leaves = stacks.map(|stack| tree.insert(stack.iter().copied()));
        assert_eq!(leaves[1], leaves[4]);
        let (sorted, moved) =
            SortedTree::new(
                &tree.into_nodes(),
                |label| if label == 3 { 2 } else { label },
            );
        assert_eq!(
            sorted.nodes[1..]
                .iter()
                .map(|node| node.label)
                .collect::<Vec<_>>(),
            [2, 5, 4, 6, 9, 1]
        );
        assert_eq!(
            sorted
                .outward(moved[leaves[3] as usize])
                .collect::<Vec<_>>(),
            [4, 5, 2]
        );
        let mut weights = vec![0; sorted.nodes.len()];
        for leaf in leaves {
            weights[moved[leaf as usize] as usize] += 1;
        }
        sorted.accumulate(&mut weights);
        assert_eq!(weights, [5, 4, 3, 1, 2, 1, 1]);
    }
}
