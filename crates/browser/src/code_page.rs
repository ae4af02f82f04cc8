//! A function's instructions and source, with their samples.

use std::cmp::Reverse;

use annotate::{Annotation, Annotator, Count, Flow, Hits, Routine, Row};
use base::Diagnostic;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::Line;
use views::annotation::{Figure, Spaces};
use views::explore::{Spot, shorten};

use crate::code_text::{CodeText, Heat, instruction_of};
use crate::cursor::Cursor;
use crate::page::{Change, Page, Reaction};
use crate::paint;
use crate::popup::Popup;
use crate::state::BrowserState;

const HELP: &str = "\
Arrows, PgUp, PgDn, Home, End  move
Enter →  follow a jump or a call   ← Esc q  go back
H        the hottest instruction   Tab      the next hottest (Shift: back)
/        search; ? backwards       n        search again
s        source on or off          k        line numbers
j        jump arrows               o        addresses or offsets
r        instruction bytes         < >      scroll sideways
t        percent, samples, period  p        of the function or of all
b        by period or by samples   w        the whole name and the file
u        missing names and source  Q        quit";

const SIDEWAYS_STEP: usize = 16;
/// A kernel function has code from dozens of headers.
pub const MISSING_SOURCES_NAMED: usize = 5;

pub struct CodePage {
    annotation: Annotation,
    has_source: bool,
    /// One for each event in view.
    heat: Vec<Heat>,
    cursor: Cursor,
    /// How many columns of the code lie off the left edge.
    sideways: usize,
    sought: String,
    searches_backwards: bool,
}

fn spots(state: &BrowserState, routine: &Routine) -> Vec<Spot> {
    state
        .subject
        .gathered
        .spots(&state.session().catalog(), routine)
}

fn annotate(state: &BrowserState, routine: &Routine) -> Result<Annotation, annotate::Error> {
    let mut hits = Hits::default();
    for spot in spots(state, routine) {
        hits.add(spot.offset, spot.event, spot.count);
    }
    let session = state.session();
    let mut annotator = Annotator::new(&session.symbolizer, state.subject.code.options.clone());
    annotator.annotate(routine, &hits, &Spaces(session))
}

impl CodePage {
    pub fn new(state: &BrowserState, routine: &Routine) -> Result<CodePage, annotate::Error> {
        let mut page = CodePage {
            annotation: annotate(state, routine)?,
            has_source: state.subject.code.options.source,
            heat: Vec::new(),
            cursor: Cursor::default(),
            sideways: 0,
            sought: String::new(),
            searches_backwards: false,
        };
        page.update(state, Change::ByKey);
        if let Some(&hottest) = page.ranking().first() {
            page.go_to(hottest);
        }
        Ok(page)
    }

    /// The instruction under the cursor.
    fn here(&self) -> Option<usize> {
        instruction_of(self.annotation.rows.get(self.cursor.at)?)
    }

    fn go_to(&mut self, instruction: usize) {
        let row = self
            .annotation
            .rows
            .iter()
            .position(|row| *row == Row::Instruction(instruction));
        self.cursor.jump(row.unwrap_or(0));
    }

    /// The instructions that have samples, the hottest first.
    fn ranking(&self) -> Vec<usize> {
        let mut ranking: Vec<usize> = (0..self.annotation.instructions.len())
            .filter(|&index| self.counts(index).any(|count| count.samples > 0))
            .collect();
        ranking.sort_by_cached_key(|&index| {
            let periods: Vec<u64> = self.counts(index).map(|count| count.period).collect();
            Reverse(periods)
        });
        ranking
    }

    /// For each event in view.
    fn counts(&self, instruction: usize) -> impl Iterator<Item = Count> {
        self.heat
            .iter()
            .map(move |heat| heat.by_instruction[instruction])
    }

    fn go_to_hot(&mut self, key: KeyCode) -> Reaction {
        let ranking = self.ranking();
        if ranking.is_empty() {
            return Reaction::say("This function has no samples of its own");
        }
        let current = ranking.iter().position(|&index| Some(index) == self.here());
        let rank = match (key, current) {
            (KeyCode::Tab, Some(rank)) => (rank + 1) % ranking.len(),
            (KeyCode::BackTab, Some(rank)) => (rank + ranking.len() - 1) % ranking.len(),
            _ => 0,
        };
        self.go_to(ranking[rank]);
        Reaction::Say(format!("Hottest {} of {}", rank + 1, ranking.len()))
    }

    fn follow(&mut self) -> Reaction {
        const NO_TARGET: &str = "Only a jump or a call can be followed";
        let Some(index) = self.here() else {
            return Reaction::say(NO_TARGET);
        };
        let instruction = &self.annotation.instructions[index];
        if let Some(target) = instruction.jumps_to() {
            self.go_to(target);
            return Reaction::Done;
        }
        if let Some(callee) = instruction.callee() {
            return Reaction::Annotate(callee.clone());
        }
        match instruction.flow {
            Flow::Return => Reaction::Back,
            Flow::Call | Flow::Jump => Reaction::say("Where this leads is not known"),
            _ => Reaction::say(NO_TARGET),
        }
    }

    fn search(&mut self, state: &BrowserState) -> Reaction {
        let text = self.text(state);
        let count = self.annotation.rows.len();
        for distance in 1..=count {
            let step = if self.searches_backwards {
                count - distance
            } else {
                distance
            };
            let row = (self.cursor.at + step) % count;
            if !self.sought.is_empty() && text.content(row).contains(&self.sought) {
                self.cursor.jump(row);
                return Reaction::Done;
            }
        }
        Reaction::Say(format!("Not found: {}", self.sought))
    }

    fn text<'a>(&'a self, state: &'a BrowserState) -> CodeText<'a> {
        CodeText::new(&self.annotation, &self.heat, &state.subject.code)
    }

    /// The function's name, its file and the cursor's line, uncut.
    fn whole_names(&self, state: &BrowserState) -> String {
        let Annotation {
            name, origin, rows, ..
        } = &self.annotation;
        let mut text = format!("{name}\n\n{origin}\n\nThis line: ");
        if self.cursor.at < rows.len() {
            text += self.text(state).content(self.cursor.at).trim();
        }
        text
    }

    /// Where the code came from. A warning after the path gets a line of its own, rather than
    /// being cut off with it.
    fn origin_lines(&self, width: usize) -> Vec<Line<'static>> {
        let origin = self.annotation.origin.to_string();
        let parts = match origin.rsplit_once("; ") {
            Some((file, warning)) if paint::columns(&origin) > width => vec![file, warning],
            _ => vec![origin.as_str()],
        };
        parts
            .into_iter()
            .map(|part| Line::styled(paint::fit(part, width), paint::faint()))
            .collect()
    }

    fn heat_of(&self, state: &BrowserState, spots: &[Spot], event: usize) -> Heat {
        let instructions = &self.annotation.instructions;
        let mut by_instruction = vec![Count::default(); instructions.len()];
        for spot in spots.iter().filter(|spot| spot.event == event) {
            let after = instructions.partition_point(|it| it.offset <= spot.offset);
            if let Some(count) = by_instruction.get_mut(after.saturating_sub(1)) {
                *count += spot.count;
            }
        }
        Heat {
            function: by_instruction.iter().copied().sum(),
            recording: state.subject.gathered.total(event),
            by_instruction,
        }
    }

    /// Follows the style, which another function's page may have changed. The cursor keeps its
    /// instruction.
    fn match_source(&mut self, state: &BrowserState) {
        if self.has_source == state.subject.code.options.source {
            return;
        }
        let Ok(annotation) = annotate(state, &self.annotation.routine) else {
            return;
        };
        let mut below = self.annotation.rows.iter().skip(self.cursor.at);
        let index = below.find_map(instruction_of);
        self.annotation = annotation;
        self.has_source = !self.has_source;
        self.go_to(index.unwrap_or(0));
    }
}

impl Page for CodePage {
    fn title(&self, _: &BrowserState, width: usize) -> String {
        let object = base::text::printable(self.annotation.routine.object.short_name());
        let room = width.saturating_sub(object.len() + 2).max(width / 2);
        format!("{}  {object}", shorten(&self.annotation.name, room))
    }

    fn help(&self) -> &'static str {
        HELP
    }

    fn status(&self, state: &BrowserState) -> Option<String> {
        let samples = base::text::counted(self.heat.first()?.function.samples, "sample");
        let lack = if self.notes().is_empty() {
            ""
        } else {
            ", notes (u)"
        };
        Some(format!(
            "{samples}, {}{lack}",
            state.subject.code.percent_type.name()
        ))
    }

    fn notes(&self) -> Vec<Diagnostic> {
        let missing =
            annotate::missing_sources_note(&self.annotation.missing_sources, MISSING_SOURCES_NAMED);
        self.annotation
            .diagnostics
            .iter()
            .cloned()
            .chain(missing)
            .collect()
    }

    fn lines(&mut self, state: &BrowserState, width: usize, height: usize) -> Vec<Line<'static>> {
        let text = CodeText::new(&self.annotation, &self.heat, &state.subject.code)
            .pointing_from(self.cursor.at);
        let mut lines = self.origin_lines(width);
        lines.push(text.heading());
        for row in self.cursor.window(
            self.annotation.rows.len(),
            height.saturating_sub(lines.len()),
        ) {
            let line = text.line(row, self.sideways, width);
            lines.push(if row == self.cursor.at {
                paint::selected(line, width)
            } else {
                line
            });
        }
        lines
    }

    fn press(&mut self, state: &mut BrowserState, key: KeyCode) -> Reaction {
        use KeyCode::*;
        let style = &mut state.subject.code;
        if self.cursor.follow(key, self.annotation.rows.len()) {
            return Reaction::Done;
        }
        match key {
            Enter | Right => return self.follow(),
            Left | Esc | Char('q') => return Reaction::Back,
            Char('H') | Tab | BackTab => return self.go_to_hot(key),
            Char(key @ ('/' | '?')) => return Reaction::Show(Popup::question("Search for", key)),
            Char('n') => return self.search(state),
            Char('s') => {
                style.options.source ^= true;
                self.update(state, Change::ByKey);
                if self.has_source
                    && self.annotation.rows.len() == self.annotation.instructions.len()
                {
                    return Reaction::say("No source lines: there is no debug information");
                }
            }
            Char('k') => style.line_numbers ^= true,
            Char('j') => style.arrows ^= true,
            Char('o' | 'O') => style.addresses ^= true,
            Char('r') => style.encoding ^= true,
            Char('p') => style.percent_type.global ^= true,
            Char('b') => style.percent_type.hits ^= true,
            Char('t') => {
                style.figure = match style.figure {
                    Figure::Percent => Figure::Samples,
                    Figure::Samples => Figure::Period,
                    Figure::Period => Figure::Percent,
                }
            }
            Char('>') => self.sideways += SIDEWAYS_STEP,
            Char('<') => self.sideways = self.sideways.saturating_sub(SIDEWAYS_STEP),
            Char('w') => return Reaction::Show(Popup::text("Name", self.whole_names(state))),
            _ => return Reaction::Unknown,
        }
        Reaction::Done
    }

    fn answer(&mut self, state: &mut BrowserState, key: char, text: &str) -> Reaction {
        self.sought = text.into();
        self.searches_backwards = key == '?';
        self.search(state)
    }

    fn update(&mut self, state: &BrowserState, _: Change) {
        self.match_source(state);
        let spots = spots(state, &self.annotation.routine);
        let events = state.events().into_iter();
        self.heat = events
            .map(|event| self.heat_of(state, &spots, event))
            .collect();
    }
}
