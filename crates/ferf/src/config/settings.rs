//! The keys that ferf acts on.

use std::path::PathBuf;
use std::str::FromStr;

use record::sampling::CallGraph;
use views::report::GraphStyle;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The commands whose browser is switched off.
    text_only: Vec<String>,
    pub buildid_dir: Option<PathBuf>,
    record_mode: Option<CallGraph>,
    dump_size: Option<u32>,
    pub skip_build_ids: bool,
    pub skip_cache: bool,
    /// What `-g` starts from.
    pub graph: GraphStyle,
    pub children: Option<bool>,
    pub top_children: Option<bool>,
    pub group: Option<bool>,
    pub percent_limit: Option<f64>,
    pub sort_order: Option<String>,
    pub relative: bool,
    pub annotate: AnnotateSettings,
}

#[derive(Clone, Debug, Default)]
pub struct AnnotateSettings {
    pub hide_source: bool,
    pub full_addresses: bool,
    pub hide_arrows: bool,
    pub hide_line_numbers: bool,
    pub show_samples: bool,
    pub show_period: bool,
    pub intel_syntax: bool,
    pub objdump: Option<PathBuf>,
}

pub(super) fn boolean(value: &str) -> Result<bool, String> {
    match value.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" | "" => Ok(false),
        other => other
            .parse::<i64>()
            .map(|number| number != 0)
            .map_err(|_| format!("`{value}` is neither on nor off")),
    }
}

fn number<T: FromStr + PartialOrd + Default>(value: &str) -> Result<T, String> {
    value
        .parse()
        .ok()
        .filter(|number| *number >= T::default())
        .ok_or_else(|| format!("`{value}` is not a number from 0"))
}

/// A byte that is not UTF-8 has been replaced by now, which would lead to another file.
fn path(value: &str) -> Result<PathBuf, String> {
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the path is not UTF-8".into());
    }
    Ok(value.into())
}

fn one_of<'a>(value: &'a str, words: &[&str]) -> Result<&'a str, String> {
    if !words.contains(&value) {
        return Err(format!("`{value}` is none of {}", words.join(", ")));
    }
    Ok(value)
}

/// Applies one word of `report -g`.
fn restyle(graph: &mut GraphStyle, value: &str, words: &[&str]) -> Result<(), String> {
    *graph = graph.with(one_of(value, words)?)?;
    Ok(())
}

impl Settings {
    /// Says whether ferf acts on the key.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, String> {
        let graph = &mut self.graph;
        let annotate = &mut self.annotate;
        match key {
            "tui.report" | "tui.annotate" | "tui.top" => {
                let command = &key["tui.".len()..];
                let is_on = boolean(value)?;
                self.text_only.retain(|known| known != command);
                if !is_on {
                    self.text_only.push(command.into());
                }
            }
            "buildid.dir" => self.buildid_dir = Some(folder(value)?),
            "call-graph.record-mode" | "record.call-graph" | "top.call-graph" => {
                self.record_mode = Some(value.parse()?)
            }
            "call-graph.dump-size" => {
                if let CallGraph::Dwarf { stack_size } = format!("dwarf,{value}").parse()? {
                    self.dump_size = Some(stack_size);
                }
            }
            "call-graph.print-type" => restyle(
                graph,
                value,
                &["graph", "fractal", "flat", "folded", "none"],
            )?,
            "call-graph.order" => restyle(graph, value, &["caller", "callee"])?,
            "call-graph.sort-key" => restyle(graph, value, &["function", "address", "srcline"])?,
            "call-graph.threshold" => graph.min_percent = number(value)?,
            "call-graph.print-limit" => {
                graph.limit = Some(number(value)?).filter(|limit| *limit > 0)
            }
            "record.build-id" => {
                let choice = one_of(value, &["cache", "no-cache", "skip", "mmap", "no-mmap"])?;
                self.skip_build_ids = choice == "skip";
                self.skip_cache = choice == "no-cache";
            }
            "report.children" => self.children = Some(boolean(value)?),
            "report.group" => self.group = Some(boolean(value)?),
            "report.percent-limit" => self.percent_limit = Some(number(value)?),
            "report.sort_order" => self.sort_order = Some(value.into()),
            "top.children" => self.top_children = Some(boolean(value)?),
            "hist.percentage" => {
                self.relative = one_of(value, &["relative", "absolute"])? == "relative"
            }
            "annotate.hide_src_code" => annotate.hide_source = boolean(value)?,
            "annotate.use_offset" => annotate.full_addresses = !boolean(value)?,
            "annotate.jump_arrows" => annotate.hide_arrows = !boolean(value)?,
            "annotate.show_linenr" => annotate.hide_line_numbers = !boolean(value)?,
            "annotate.show_nr_samples" => annotate.show_samples = boolean(value)?,
            "annotate.show_total_period" => annotate.show_period = boolean(value)?,
            "annotate.disassembler_style" => {
                annotate.intel_syntax = one_of(value, &["att", "intel"])? == "intel"
            }
            "annotate.objdump" => annotate.objdump = Some(path(value)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn allows_browser(&self, command: &str) -> bool {
        self.text_only.iter().all(|known| known != command)
    }

    /// How a bare `-g` records call chains.
    pub fn record_mode(&self) -> CallGraph {
        match (self.record_mode, self.dump_size) {
            (Some(CallGraph::Dwarf { .. }), Some(stack_size)) => CallGraph::Dwarf { stack_size },
            (None | Some(CallGraph::None), _) => CallGraph::FramePointer { max_stack: 0 },
            (Some(mode), _) => mode,
        }
    }
}

/// perf's own manual writes `~/.debug`, so the tilde is understood.
fn folder(value: &str) -> Result<PathBuf, String> {
    match value.strip_prefix("~/").zip(super::variable("HOME")) {
        Some((rest, home)) => Ok(home.join(path(rest)?)),
        None if value.is_empty() => Err("it names no folder".into()),
        None => path(value),
    }
}
