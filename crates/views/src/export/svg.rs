//! A flame graph as one SVG file. It needs no script to be read; its script adds zoom and search.
//!
//! The root is on top. With the root below, one deep stack would leave the first screen empty.

use std::borrow::Cow;
use std::io;

use base::Diagnostic;
use base::text::counted;
use perfdata::wall::State;
use profile::Weight;

use super::names::{Kind, Named};
use super::stacks::Stacks;
use super::{Measure, Options, Output};
use crate::explore::shorten;
use crate::flame_tree::SortedTree;

/// Each after those that it imports.
const MODULES: [&str; 2] = [
    include_str!("../../web/names.js"),
    include_str!("../../web/svg.js"),
];
pub const MERGED_THREADS: &str = "Threads are merged: they have too many names to draw.";
const STYLE: &str = "svg{background:#fff;font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace}\
    #frames g{cursor:pointer}#frames g:hover rect,#frames g:focus rect{stroke:#000}\
    .inlined{font-style:italic}.match rect{fill:#e879f9}.above{opacity:.55}\
    .button{cursor:pointer;text-decoration:underline}\
    @media(prefers-color-scheme:dark){svg{background:#16181d}#paper{fill:#16181d}\
    #captions{fill:#e3e6ec}}";

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 16;
const HEADER: usize = 84;
const FOOTER: usize = 10;
const CHARACTER: f64 = 6.65;
/// Narrower frames are left out, in pixels.
const NARROWEST: f64 = 0.1;

/// What a frame shows. Functions of one name are one frame, whatever their binary.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Label<'a> {
    pub text: Cow<'a, str>,
    pub kind: Kind,
    pub inlined: bool,
}

/// Red, green and blue.
pub type Colour = [u8; 3];

const THREAD: Colour = [203, 208, 216];
const USER: Colour = [246, 162, 88];
const KERNEL: Colour = [122, 172, 238];
const JIT: Colour = [120, 200, 130];
const RUNNABLE: Colour = [238, 226, 70];
const SLEEPING: Colour = [164, 214, 212];
const UNINTERRUPTIBLE: Colour = [241, 126, 146];
const WHITE: Colour = [255; 3];

/// `share` is how much of the result is `to`.
pub fn blend(from: Colour, to: Colour, share: f64) -> Colour {
    [0, 1, 2]
        .map(|part| (f64::from(from[part]) * (1.0 - share) + f64::from(to[part]) * share) as u8)
}

pub fn milliseconds(nanoseconds: u64) -> String {
    format!("{:.3} ms", nanoseconds as f64 / 1e6)
}

fn colour_of(label: &Label) -> Colour {
    let (usual, other) = match label.kind {
        Kind::Thread => return THREAD,
        Kind::Wait(State::Runnable) => return RUNNABLE,
        Kind::Wait(State::Sleeping) => return SLEEPING,
        Kind::Wait(State::Uninterruptible) => return UNINTERRUPTIBLE,
        Kind::Wait(_) => return THREAD,
        Kind::User => (USER, [244, 200, 92]),
        Kind::Kernel => (KERNEL, [150, 160, 240]),
        Kind::Jit => (JIT, [170, 210, 110]),
    };
    // Neighbours differ a little, and a function has the same shade in every picture.
    let hash = label.text.bytes().fold(0u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    let shade = blend(usual, other, f64::from(hash % 8) / 8.0);
    if label.inlined {
        blend(shade, WHITE, 0.55)
    } else {
        shade
    }
}

pub fn write(mut stacks: Stacks, options: &Options, out: Output) -> io::Result<Vec<Diagnostic>> {
    let note = stacks.keep_one_event(options);
    let measure = options.measure.unwrap_or(Measure::Period);
    let events: Vec<_> = stacks
        .sampled_events()
        .iter()
        .map(|&event| stacks.events[event].name.clone())
        .collect();
    let is_wall = stacks
        .sampled_events()
        .iter()
        .any(|&it| stacks.events[it].is_wall);
    let is_merged = stacks.merge_threads(options.merges_threads);
    let sorted = stacks.sorted(|function: Named| Label {
        text: function.label(),
        kind: function.kind,
        inlined: function.inlined,
    });
    let mut weights = sorted.own_weights(|_| true);
    sorted.tree.accumulate(&mut weights);
    // Samples of wall-clock time differ too much in length to be counted.
    let amount = |weight: Weight| {
        if is_wall {
            milliseconds(weight.period)
        } else {
            counted(weight.samples, "sample")
        }
    };
    let mut legend = vec![
        ("user", USER),
        ("kernel", KERNEL),
        ("JIT", JIT),
        ("inlined", blend(USER, WHITE, 0.55)),
    ];
    if is_wall {
        legend.extend([
            ("runnable", RUNNABLE),
            ("sleeping", SLEEPING),
            ("uninterruptible", UNINTERRUPTIBLE),
        ]);
    }
    let flame = Flame {
        title: &options.title,
        subtitle: &format!("{} {}", amount(weights[0]), events.join(", ")),
        notice: if is_merged && options.merges_threads.is_none() {
            MERGED_THREADS
        } else {
            ""
        },
        legend: &legend,
        tree: &sorted.tree,
        labels: &sorted.labels,
        width_of: &|node| measure.of(weights[node]),
        look_of: &|node, label| {
            let share =
                100.0 * measure.of(weights[node]) as f64 / measure.of(weights[0]).max(1) as f64;
            (
                colour_of(label),
                format!("{}, {share:.2}%", amount(weights[node])),
            )
        },
    };
    flame.draw(out)?;
    Ok(Vec::from_iter(note))
}

/// What to draw. `diff` gives its own widths and colours.
pub struct Flame<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    /// What the reader would not expect, or nothing.
    pub notice: &'a str,
    pub legend: &'a [(&'a str, Colour)],
    pub tree: &'a SortedTree,
    pub labels: &'a [Label<'a>],
    /// A node's weight with all below it.
    pub width_of: &'a dyn Fn(usize) -> u64,
    /// A node's colour, and the figures for its tooltip.
    pub look_of: &'a dyn Fn(usize, &Label) -> (Colour, String),
}

/// A node on the path from the root to the one that is being placed.
struct Ancestor {
    node: usize,
    /// The left edge of its next child.
    next_left: f64,
}

struct Placed {
    node: usize,
    depth: usize,
    left: f64,
    width: f64,
}

impl Flame<'_> {
    fn place(&self) -> Vec<Placed> {
        let scale = (WIDTH - 2.0 * MARGIN) / (self.width_of)(0).max(1) as f64;
        let mut placed = vec![Placed {
            node: 0,
            depth: 0,
            left: MARGIN,
            width: WIDTH - 2.0 * MARGIN,
        }];
        let mut path = vec![Ancestor {
            node: 0,
            next_left: MARGIN,
        }];
        for (index, node) in self.tree.nodes.iter().enumerate().skip(1) {
            while path[path.len() - 1].node != node.parent as usize {
                path.pop();
            }
            let depth = path.len();
            let width = (self.width_of)(index) as f64 * scale;
            let left = path[depth - 1].next_left;
            path[depth - 1].next_left += width;
            path.push(Ancestor {
                node: index,
                next_left: left,
            });
            if width >= NARROWEST {
                placed.push(Placed {
                    node: index,
                    depth,
                    left,
                    width,
                });
            }
        }
        placed
    }

    pub fn draw(&self, out: Output) -> io::Result<()> {
        let placed = self.place();
        let rows = placed
            .iter()
            .map(|frame| frame.depth + 1)
            .max()
            .unwrap_or(1);
        self.draw_head(out, HEADER + rows * ROW + FOOTER)?;
        self.draw_legend(out, &placed)?;
        writeln!(out, r#"</g><g id="frames">"#)?;
        for frame in placed {
            self.draw_frame(out, frame)?;
        }
        writeln!(out, "</g>")?;
        self.write_stacks(out)?;
        writeln!(out, "<script><![CDATA[\n{{")?;
        write_modules(out, &MODULES)?;
        writeln!(out, "}}]]></script></svg>")
    }

    /// The whole tree, so that a search also counts the frames that are too thin to draw. Each
    /// node is its depth, its name and its width, in depth-first order.
    fn write_stacks(&self, out: Output) -> io::Result<()> {
        let nodes = &self.tree.nodes;
        let unit = (0..nodes.len()).map(self.width_of).fold(0, common_divisor);
        let unit = unit.max(1);
        let names: Vec<&str> = self.labels.iter().map(|label| &*label.text).collect();
        let names = escaped(&serde_json::to_string(&names)?).replace("&quot;", "\"");
        let total = (self.width_of)(0) / unit;
        write!(
            out,
            r#"<metadata id="stacks">{{"names":{names},"total":{total},"nodes":["#
        )?;

        let mut depths = vec![0u32; nodes.len()];
        for (index, node) in nodes.iter().enumerate().skip(1) {
            depths[index] = depths[node.parent as usize] + 1;
            let comma = if index > 1 { "," } else { "" };
            let width = (self.width_of)(index) / unit;
            write!(out, "{comma}{},{},{width}", depths[index], node.label)?;
        }
        writeln!(out, "]}}</metadata>")
    }

    /// The share of the stacks that have a frame which is not drawn.
    fn undrawn_share(&self, placed: &[Placed]) -> f64 {
        let mut is_drawn = vec![false; self.tree.nodes.len()];
        for frame in placed {
            is_drawn[frame.node] = true;
        }
        let mut undrawn = 0.0;
        for (index, node) in self.tree.nodes.iter().enumerate() {
            if !is_drawn[index] && is_drawn[node.parent as usize] {
                undrawn += (self.width_of)(index) as f64;
            }
        }
        undrawn / (self.width_of)(0).max(1) as f64
    }

    fn draw_head(&self, out: Output, height: usize) -> io::Result<()> {
        let title = escaped(self.title);
        let subtitle = escaped(self.subtitle);
        let right = WIDTH - MARGIN;
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(
            out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"11\">\n\
             <title>{title}</title><style>{STYLE}</style>\
             <rect id=\"paper\" width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
             <g id=\"captions\">\
             <text x=\"{MARGIN}\" y=\"24\" font-size=\"16\" font-weight=\"bold\">{title}</text>\
             <text x=\"{MARGIN}\" y=\"42\">{subtitle}</text>\n\
             <text id=\"search\" class=\"button\" x=\"{right}\" y=\"24\" text-anchor=\"end\"/>\
             <text id=\"details\" x=\"{MARGIN}\" y=\"76\"/>"
        )
    }

    fn draw_legend(&self, out: Output, placed: &[Placed]) -> io::Result<()> {
        let mut left = MARGIN;
        for (name, colour) in self.legend {
            let fill = hex(*colour);
            write!(
                out,
                r#"<rect x="{left}" y="49" width="10" height="10" fill="{fill}"/>"#
            )?;
            writeln!(out, r#"<text x="{}" y="58">{name}</text>"#, left + 14.0)?;
            left += (30.0 + CHARACTER * name.len() as f64).round();
        }

        let mut notice = self.notice.to_owned();
        let undrawn = 100.0 * self.undrawn_share(placed);
        if undrawn >= 1.0 {
            notice += &format!(" {undrawn:.0}% ends in frames too thin to draw.");
        }
        let right = WIDTH - MARGIN;
        writeln!(
            out,
            r#"<text id="notice" x="{right}" y="42" text-anchor="end">{notice}</text>"#
        )
    }

    fn draw_frame(&self, out: Output, frame: Placed) -> io::Result<()> {
        const ALL: Label = Label {
            text: Cow::Borrowed("all"),
            kind: Kind::Thread,
            inlined: false,
        };
        let Placed {
            node,
            depth,
            left,
            width,
        } = frame;
        let label = match node {
            0 => &ALL,
            _ => &self.labels[self.tree.nodes[node].label as usize],
        };
        let (colour, figures) = (self.look_of)(node, label);

        let kind = label.kind.name();
        let inlined = if label.inlined { " inlined" } else { "" };
        let name = escaped(&label.text);
        write!(
            out,
            r#"<g class="{kind}{inlined}"><title>{name} ({figures})</title>"#
        )?;

        let top = HEADER + depth * ROW;
        write!(
            out,
            r#"<rect x="{left:.2}" y="{top}" width="{width:.2}" height="{}" fill="{}"/>"#,
            ROW - 1,
            hex(colour)
        )?;

        let room = ((width - 5.0) / CHARACTER) as usize;
        if room >= 3 {
            let text = escaped(&shorten(&label.text, room));
            write!(
                out,
                r#"<text x="{:.1}" y="{}">{text}</text>"#,
                left + 3.0,
                top + 11
            )?;
        }
        writeln!(out, "</g>")
    }
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// Joins JavaScript modules into one script.
pub fn write_modules(out: Output, modules: &[&str]) -> io::Result<()> {
    for line in modules.iter().flat_map(|module| module.lines()) {
        if !line.starts_with("import ") {
            writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
        }
    }
    Ok(())
}

fn hex([red, green, blue]: Colour) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// For the text of an XML or HTML element.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '"' => safe.push_str("&quot;"),
            // XML has no way to hold these.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => safe.push(char::REPLACEMENT_CHARACTER),
            _ => safe.push(character),
        }
    }
    safe
}
