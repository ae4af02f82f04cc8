//! What `-g` says about the look of call graphs.

use super::CallOrder;
use super::call_tree::Threshold;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKind {
    None,
    /// A tree with percentages of the whole.
    Graph,
    /// A tree with percentages of the parent.
    Fractal,
    Flat,
    Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphValue {
    Percent,
    Period,
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphStyle {
    pub kind: GraphKind,
    pub min_percent: f64,
    /// The most branches shown under one node.
    pub limit: Option<usize>,
    pub order: Option<CallOrder>,
    pub value: GraphValue,
    /// Frames are told apart by source line.
    pub lines: bool,
}

impl Default for GraphStyle {
    fn default() -> GraphStyle {
        GraphStyle {
            kind: GraphKind::Graph,
            min_percent: 0.5,
            limit: None,
            order: None,
            value: GraphValue::Percent,
            lines: false,
        }
    }
}

type Setter = fn(&mut GraphStyle);

/// The user may cut a word short. The first that starts with it is meant.
const WORDS: [(&str, Setter); 13] = [
    ("graph", |style| style.kind = GraphKind::Graph),
    ("flat", |style| style.kind = GraphKind::Flat),
    ("fractal", |style| style.kind = GraphKind::Fractal),
    ("folded", |style| style.kind = GraphKind::Folded),
    ("none", |style| style.kind = GraphKind::None),
    ("caller", |style| style.order = Some(CallOrder::Caller)),
    ("callee", |style| style.order = Some(CallOrder::Callee)),
    ("function", |style| style.lines = false),
    ("address", |style| style.lines = true),
    ("srcline", |style| style.lines = true),
    ("percent", |style| style.value = GraphValue::Percent),
    ("period", |style| style.value = GraphValue::Period),
    ("count", |style| style.value = GraphValue::Count),
];

impl GraphStyle {
    /// Applies words such as `graph,0.5,caller`, in any order. The first number is the threshold,
    /// and the next the limit.
    pub fn with(mut self, text: &str) -> Result<GraphStyle, String> {
        let mut has_threshold = false;
        for word in text.split(',').filter(|word| !word.is_empty()) {
            if let Some((_, set)) = WORDS.iter().find(|(name, _)| name.starts_with(word)) {
                set(&mut self);
                continue;
            }

            let Some(number) = word.parse::<f64>().ok().filter(|number| *number >= 0.0) else {
                let words = WORDS.map(|(name, _)| name).join(", ");
                return Err(format!(
                    "`{word}` is not something that ferf's -g takes; \
                     give a threshold, a limit, or {words}"
                ));
            };
            if has_threshold {
                self.limit = Some(number as usize).filter(|&limit| limit > 0);
            } else {
                self.min_percent = number;
                has_threshold = true;
            }
        }
        Ok(self)
    }

    /// `total` is the period of all samples.
    pub fn threshold(&self, total: u64) -> Threshold {
        let share = self.min_percent / 100.0;
        match self.kind {
            GraphKind::Fractal => Threshold::ShareOfParent(share),
            _ => Threshold::Period((total as f64 * share) as u64),
        }
    }
}
