//! The steps that call graphs are made of. All frames of one function are one step; in a graph of
//! source lines, all frames of one line are.

use compact_str::{CompactString, format_compact};
use hashbrown::HashMap;
use perfdata::CpuMode;
use profile::{Catalog, Frame, FrameId, FunctionKey};

use super::Spec;
use super::id_map::IdMap;
use crate::frame_text;

pub(super) struct Step {
    pub name: CompactString,
    /// One of the frames that it stands for.
    pub frame: FrameId,
}

/// Gives each frame its step.
pub(super) struct StepFinder<'a> {
    catalog: &'a Catalog,
    spec: &'a Spec,
    pub steps: Vec<Step>,
    by_frame: IdMap<Option<u32>>,
    by_function_and_line: HashMap<(FunctionKey<'a>, Option<String>), u32>,
}

impl<'a> StepFinder<'a> {
    pub fn new(
        catalog: &'a Catalog,
        spec: &'a Spec,
        by_frame: IdMap<Option<u32>>,
    ) -> StepFinder<'a> {
        StepFinder {
            catalog,
            spec,
            steps: Vec::new(),
            by_frame,
            by_function_and_line: HashMap::new(),
        }
    }

    #[inline]
    pub fn step_of(&mut self, id: FrameId) -> u32 {
        if let Some(step) = self.by_frame.get(id.0) {
            return step;
        }
        let step = self.find_or_add(id);
        *self.by_frame.get_mut(id.0) = Some(step);
        step
    }

    fn find_or_add(&mut self, id: FrameId) -> u32 {
        let catalog = self.catalog;
        let frame = catalog.frame(id);
        let mut line = None;
        if self.spec.graph_lines {
            let full_paths = self.spec.full_paths;
            line = Some(frame_text::source_line(catalog, frame, full_paths));
        }

        let next = self.steps.len() as u32;
        // Broken chains have very many stray addresses, and each is one frame already.
        let is_stray = frame.object.is_none() && frame.mode == CpuMode::User;
        if !is_stray {
            let key = (catalog.function_key(frame), line.clone());
            let step = *self.by_function_and_line.entry(key).or_insert(next);
            if step != next {
                return step;
            }
        }
        self.steps.push(Step {
            name: step_name(catalog, frame, line),
            frame: id,
        });
        next
    }
}

fn step_name(catalog: &Catalog, frame: &Frame, line: Option<String>) -> CompactString {
    match (catalog.symbol_of(frame), line) {
        (Some(symbol), Some(line)) => {
            let name = catalog.distinct_name(symbol);
            format_compact!("{name} {line}{}", frame_text::mark(symbol))
        }
        (Some(symbol), None) => frame_text::name_and_mark(catalog, symbol).into(),
        (None, _) if frame.position.0 == 0 => "0".into(),
        (None, _) => format_compact!("{:#x}", catalog.function_key(frame).place),
    }
}
