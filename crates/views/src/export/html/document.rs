//! The page as a file: markup, samples, tables and script, in that order. `web/page/data.js` reads what is written here.

use std::io::{self, Write};

use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use profile::Weight;
use serde_json::{Value, json};

use crate::export::Output;
use crate::export::svg::escaped;
use crate::export::tree::Node;

const VERSION: u32 = 1;
const MARKUP: &str = include_str!("../../../web/page/page.html");
const STYLE: &str = include_str!("../../../web/page/page.css");
/// Each after those that it imports.
const MODULES: [&str; 10] = [
    include_str!("../../../web/page/dom.js"),
    include_str!("../../../web/page/data.js"),
    include_str!("../../../web/page/view.js"),
    include_str!("../../../web/page/flame-tree.js"),
    include_str!("../../../web/page/flame.js"),
    include_str!("../../../web/page/timeline.js"),
    include_str!("../../../web/page/functions.js"),
    include_str!("../../../web/page/listing.js"),
    include_str!("../../../web/page/objects.js"),
    include_str!("../../../web/page/main.js"),
];
/// The browser itself then refuses to load anything.
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

/// The samples that share a track, a slice of time, a stack and an instruction.
#[derive(Clone, Copy)]
pub struct Cell {
    pub track: u32,
    pub node: u32,
    /// Numbers the sampled instructions within their function.
    pub spot: u32,
    pub weight: Weight,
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
        writeln!(out, "</script>").map(|()| out)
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
            r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}"><link rel="icon" href="data:,">
<title>{}</title><style>
{STYLE}</style></head><body>
{MARKUP}"#,
            escaped(title)
        )?;
        Ok(Document {
            cells: Packed::start(out, "cell-data")?,
            cell_count: 0,
        })
    }

    /// The cells of one slice of time, sorted by track and node. Like numbers stand together, and so compress well.
    pub fn add_slice(&mut self, slice: usize, cells: &[Cell]) -> io::Result<()> {
        for run in cells.chunk_by(|a, b| a.track == b.track) {
            let usual = run[run.len() / 2].weight.period / run[run.len() / 2].weight.samples.max(1);
            let nodes = run.iter().scan(0, |last, cell| {
                Some(cell.node - std::mem::replace(last, cell.node))
            });
            let surprise = |cell: &Cell| {
                let difference = cell
                    .weight
                    .period
                    .wrapping_sub(usual.wrapping_mul(cell.weight.samples))
                    as i64;
                (difference << 1 ^ difference >> 63) as u64
            };
            let head = [slice as u64, run[0].track.into(), usual, run.len() as u64];
            let places = nodes.chain(run.iter().map(|cell| cell.spot)).map(u64::from);
            let weights = run
                .iter()
                .map(|cell| cell.weight.samples)
                .chain(run.iter().map(surprise));
            self.cells
                .write(head.into_iter().chain(places).chain(weights))?;
        }
        self.cell_count += cells.len();
        Ok(())
    }

    /// The labels of the nodes are indices into the `functions` of `tables`.
    pub fn finish(self, nodes: &[Node], mut tables: Value) -> io::Result<()> {
        let mut tree = Packed::start(self.cells.end()?, "tree-data")?;
        tree.write(
            nodes
                .iter()
                .zip(0..)
                .skip(1)
                .map(|(node, index): (_, u64)| index - u64::from(node.parent)),
        )?;
        tree.write(nodes.iter().skip(1).map(|node| node.label.into()))?;
        let out = tree.end()?;
        (tables["version"], tables["nodes"], tables["cells"]) =
            (json!(VERSION), json!(nodes.len()), json!(self.cell_count));
        // Inside a script element only `<` can start markup, and in JSON it occurs only in strings. Names are full of
        // it, so it is escaped only where it could open a comment, or open or close a script.
        let escapes = [
            ("</", r"<\/"),
            ("<!", r"\u003c!"),
            ("<s", r"\u003cs"),
            ("<S", r"\u003cS"),
        ];
        let tables = escapes.iter().fold(tables.to_string(), |text, (from, to)| {
            text.replace(from, to)
        });
        writeln!(
            out,
            r#"<script id="table-data" type="application/json">{tables}</script><script type="module">"#
        )?;
        for line in MODULES
            .iter()
            .flat_map(|module| module.lines())
            .filter(|line| !line.starts_with("import "))
        {
            writeln!(out, "{line}")?;
        }
        writeln!(out, "</script></body></html>")
    }
}
