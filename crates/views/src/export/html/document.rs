//! The page as a file: markup, samples, tables and script, in that order. `web/page/data.js` reads
//! what is written here.

use std::io::{self, Write};

use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use perfdata::wall::State;
use profile::Weight;
use serde_json::{Value, json};

use crate::export::Output;
use crate::export::names::Kind;
use crate::export::svg::{escaped, write_modules};
use crate::flame_tree::Node;

const VERSION: u32 = 2;
const MARKUP: &str = include_str!("../../../web/page/page.html");
const STYLE: &str = include_str!("../../../web/page/page.css");
/// Each after those that it imports.
const MODULES: [&str; 23] = [
    include_str!("../../../web/names.js"),
    include_str!("../../../web/page/dom.js"),
    include_str!("../../../web/page/tree.js"),
    include_str!("../../../web/page/data.js"),
    include_str!("../../../web/page/tallies.js"),
    include_str!("../../../web/page/reshape.js"),
    include_str!("../../../web/page/state.js"),
    include_str!("../../../web/page/view.js"),
    include_str!("../../../web/page/colours.js"),
    include_str!("../../../web/page/flame-tree.js"),
    include_str!("../../../web/page/flame.js"),
    include_str!("../../../web/page/chart.js"),
    include_str!("../../../web/page/graph.js"),
    include_str!("../../../web/page/command-lines.js"),
    include_str!("../../../web/page/lanes.js"),
    include_str!("../../../web/page/timeline.js"),
    include_str!("../../../web/page/functions.js"),
    include_str!("../../../web/page/listing.js"),
    include_str!("../../../web/page/objects.js"),
    include_str!("../../../web/page/command.js"),
    include_str!("../../../web/page/summary.js"),
    include_str!("../../../web/page/controls.js"),
    include_str!("../../../web/page/main.js"),
];
/// Stands first, so that it is all that shows of a file without its end. The page's script hides
/// it.
const UNTIL_READY: &str = r#"<p id="failure" role="alert">Loading the profile…</p><script>
addEventListener("DOMContentLoaded", () => {
  if (document.getElementById("end")) return;
  document.getElementById("failure").textContent = "This file is cut short. Copy or export it again.";
});
</script>"#;
/// The browser itself then refuses to load anything.
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// As `web/page/tree.js` has them.
pub fn kind_number(kind: Kind) -> u8 {
    match kind {
        Kind::Thread => 0,
        Kind::User => 1,
        Kind::Kernel => 2,
        Kind::Jit => 3,
        Kind::Wait(State::Runnable) => 4,
        Kind::Wait(State::Sleeping) => 5,
        Kind::Wait(State::Uninterruptible) => 6,
        Kind::Wait(State::Running | State::Unknown) => 7,
    }
}

pub const WAKER_KIND: u8 = 8;

/// The samples that share a track, a slice of time, a stack and an instruction.
#[derive(Clone, Copy)]
pub struct Cell {
    pub track: u32,
    pub node: u32,
    /// Numbers the sampled instructions within their function.
    pub spot: u32,
    pub weight: Weight,
    /// For equal spans of wall-clock time that began before the slice: how far into it they end.
    /// The page cuts them at the edges of a range, as `report --time` does.
    pub span_end: Option<u64>,
}

/// Numbers, seven bits a byte, compressed and in base64.
struct Packed<'a> {
    out: ZlibEncoder<EncoderWriter<'static, GeneralPurpose, Output<'a>>>,
    bytes: Vec<u8>,
}

impl<'a> Packed<'a> {
    fn start(out: Output<'a>, id: &str) -> io::Result<Packed<'a>> {
        write!(out, r#"<script id="{id}" type="text/plain">"#)?;
        Ok(Packed {
            out: ZlibEncoder::new(EncoderWriter::new(out, &STANDARD), Compression::new(5)),
            bytes: Vec::new(),
        })
    }

    fn write(&mut self, numbers: impl IntoIterator<Item = u64>) -> io::Result<()> {
        self.bytes.clear();
        for mut number in numbers {
            while number >= 0x80 {
                self.bytes.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.bytes.push(number as u8);
        }
        self.out.write_all(&self.bytes)
    }

    fn end(self) -> io::Result<Output<'a>> {
        let out = self.out.finish()?.finish()?;
        writeln!(out, "</script>")?;
        Ok(out)
    }
}

pub struct Document<'a> {
    cells: Packed<'a>,
    cell_count: usize,
}

impl<'a> Document<'a> {
    pub fn start(title: &str, out: Output<'a>) -> io::Result<Document<'a>> {
        writeln!(
            out,
            "<!DOCTYPE html>\n\
             <html lang=\"en\"><head><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\
             <link rel=\"icon\" href=\"data:,\">\n\
             <title>{}</title></head><body>\n{UNTIL_READY}<style>\n{STYLE}</style>{MARKUP}",
            escaped(title)
        )?;
        Ok(Document {
            cells: Packed::start(out, "cell-data")?,
            cell_count: 0,
        })
    }

    /// The cells of one slice of time, sorted by track and node. Like numbers stand together, and
    /// so compress well.
    pub fn add_slice(&mut self, slice: usize, cells: &[Cell]) -> io::Result<()> {
        let mut numbers = Vec::new();
        for run in cells.chunk_by(|a, b| a.track == b.track) {
            let middle = run[run.len() / 2].weight;
            let usual_period = middle.period / middle.samples.max(1);
            numbers.extend([
                slice as u64,
                run[0].track.into(),
                usual_period,
                run.len() as u64,
            ]);

            let mut previous_node = 0;
            for cell in run {
                numbers.push(u64::from(cell.node - previous_node));
                previous_node = cell.node;
            }
            numbers.extend(run.iter().map(|cell| u64::from(cell.spot)));
            numbers.extend(run.iter().map(|cell| cell.weight.samples));
            numbers.extend(
                run.iter()
                    .map(|cell| period_deviation(cell.weight, usual_period)),
            );
            numbers.extend(run.iter().map(|it| it.span_end.map_or(0, |end| end + 1)));
            self.cells.write(numbers.drain(..))?;
        }
        self.cell_count += cells.len();
        Ok(())
    }

    /// The labels of the nodes are indices into the `functions` of `tables`, and `steps` are the
    /// numbers of its `charts`.
    pub fn finish(
        self,
        nodes: &[Node],
        steps: impl IntoIterator<Item = u64>,
        mut tables: Value,
    ) -> io::Result<()> {
        let mut tree = Packed::start(self.cells.end()?, "tree-data")?;
        let numbered = nodes.iter().zip(0u64..).skip(1);
        tree.write(numbered.map(|(node, index)| index - u64::from(node.parent)))?;
        tree.write(nodes.iter().skip(1).map(|node| node.label.into()))?;
        let mut charts = Packed::start(tree.end()?, "step-data")?;
        charts.write(steps)?;
        let out = charts.end()?;

        tables["version"] = json!(VERSION);
        tables["nodes"] = json!(nodes.len());
        tables["cells"] = json!(self.cell_count);
        let tables = script_text(&tables);
        write!(
            out,
            r#"<script id="table-data" type="application/json">{tables}</script>"#
        )?;

        writeln!(out, r#"<script type="module">"#)?;
        write_modules(out, &MODULES)?;
        writeln!(out, r#"</script><p id="end" hidden></p></body></html>"#)
    }
}

/// How far a period is from what its samples would usually weigh, in zigzag encoding.
fn period_deviation(weight: Weight, usual_period: u64) -> u64 {
    let expected = usual_period.wrapping_mul(weight.samples);
    let difference = weight.period.wrapping_sub(expected) as i64;
    (difference << 1 ^ difference >> 63) as u64
}

/// Inside a script element only `<` can start markup, and in JSON it occurs only in strings. Names
/// are full of it, so it is escaped only where it could open a comment, or open or close a script.
fn script_text(json: &Value) -> String {
    json.to_string()
        .replace("</", r"<\/")
        .replace("<!", r"\u003c!")
        .replace("<s", r"\u003cs")
        .replace("<S", r"\u003cS")
}
