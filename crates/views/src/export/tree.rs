//! Stacks as a tree, in which those with the same callers share their nodes.

use super::names::Numbered;

pub const ROOT: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: u32,
    /// What the frame shows, by a number that the tree's owner gives meaning to.
    pub label: u32,
}

/// A node comes after its parent.
pub struct CallTree {
    nodes: Numbered<Node>,
    /// The labels and nodes of the last stack, which often starts as the next one does.
    last: Vec<(u32, u32)>,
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
                Some(&(known, node)) if known == label => node,
                _ => {
                    let child = self.nodes.number(Node {
                        parent: node,
                        label,
                    });
                    self.last.truncate(depth);
                    self.last.push((label, child));
                    child
                }
            };
        }
        node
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

impl SortedTree {
    /// Gives each node a new label, and merges the siblings that then have the same. Also says where each node went.
    pub fn new(old: &[Node], relabel: impl Fn(u32) -> u32) -> (SortedTree, Vec<u32>) {
        let (mut first_child, mut next_sibling) = (vec![ROOT; old.len()], vec![ROOT; old.len()]);
        for (index, node) in old.iter().enumerate().skip(1) {
            next_sibling[index] =
                std::mem::replace(&mut first_child[node.parent as usize], index as u32);
        }
        let (mut nodes, mut moved) = (Vec::with_capacity(old.len()), vec![ROOT; old.len()]);
        // What each old node is to become, with the next one to visit on top.
        let mut pending = vec![(old[0], ROOT)];
        let mut children = Vec::new();
        while let Some(&(node, _)) = pending.last() {
            let index = nodes.len() as u32;
            nodes.push(node);
            while let Some((_, member)) = pending.pop_if(|(other, _)| *other == node) {
                moved[member as usize] = index;
                let mut child = first_child[member as usize];
                while child != ROOT {
                    children.push((
                        Node {
                            parent: index,
                            label: relabel(old[child as usize].label),
                        },
                        child,
                    ));
                    child = next_sibling[child as usize];
                }
            }
            children.sort_unstable_by_key(|(child, _)| std::cmp::Reverse(child.label));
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

/// The distinct keys in order, and each key's place among them.
pub fn ranked<K: Ord>(keys: impl Iterator<Item = K>) -> (Vec<K>, Vec<u32>) {
    let mut keys: Vec<(K, usize)> = keys.zip(0..).collect();
    keys.sort_unstable();
    let (mut distinct, mut ranks) = (Vec::new(), vec![0; keys.len()]);
    for (key, index) in keys {
        if distinct.last() != Some(&key) {
            distinct.push(key);
        }
        ranks[index] = distinct.len() as u32 - 1;
    }
    (distinct, ranks)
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
        leaves
            .iter()
            .for_each(|&leaf| weights[moved[leaf as usize] as usize] += 1);
        sorted.accumulate(&mut weights);
        assert_eq!(weights, [5, 4, 3, 1, 2, 1, 1]);
    }
}
