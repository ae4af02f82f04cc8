//! A function's instructions and source, with their samples.

use std::cmp::Reverse;

use annotate::{Annotation, Annotator, Count, Flow, Hits, Routine, Row};
use base::Diagnostic;
use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::Line;
use views::annotation::{Figure, PercentType, Spaces};
use views::explore::{Spot, shorten};

use super::code_text::CodeText;
use super::cursor::Cursor;
use super::popup::Popup;
use super::scene::Scene;
use super::{Page, Reaction, paint};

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

/// It lasts from one function to the next.
#[derive(Clone)]
pub struct CodeStyle {
    pub options: annotate::Options,
    pub figure: Figure,
    pub percent_type: PercentType,
    pub addresses: bool,
    pub arrows: bool,
    pub line_numbers: bool,
    pub encoding: bool,
}

/// One event's samples.
pub struct Heat {
    pub by_instruction: Vec<Count>,
    pub function: Count,
    pub recording: Count,
}

pub struct CodePage {
    annotation: Annotation,
    has_source: bool,
    heat: Vec<Heat>,
    cursor: Cursor,
    sideways: usize,
    /// The text, and whether it is sought backwards.
    sought: (String, bool),
}

fn spots(scene: &Scene, routine: &Routine) -> Vec<Spot> {
    scene
        .subject
        .gathered
        .spots(&scene.session().catalog(), routine)
}

fn annotate(scene: &Scene, routine: &Routine) -> Result<Annotation, annotate::Error> {
    let (mut hits, session) = (Hits::default(), scene.session());
    spots(scene, routine)
        .into_iter()
        .for_each(|spot| hits.add(spot.offset, spot.event, spot.count));
    Annotator::new(&session.symbolizer, scene.subject.code.options.clone()).annotate(
        routine,
        &hits,
        &Spaces(session),
    )
}

impl CodePage {
    pub fn new(scene: &Scene, routine: &Routine) -> Result<CodePage, annotate::Error> {
        let (annotation, has_source) =
            (annotate(scene, routine)?, scene.subject.code.options.source);
        let (heat, cursor, sought) = Default::default();
        let mut page = CodePage {
            annotation,
            has_source,
            heat,
            cursor,
            sideways: 0,
            sought,
        };
        page.update(scene, false);
        page.ranking()
            .first()
            .into_iter()
            .for_each(|&hottest| page.go_to(hottest));
        Ok(page)
    }

    /// The instruction under the cursor.
    fn here(&self) -> Option<usize> {
        if let Row::Instruction(index) = self.annotation.rows.get(self.cursor.at)? {
            Some(*index)
        } else {
            None
        }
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
        let counts = |index: usize| self.heat.iter().map(move |heat| heat.by_instruction[index]);
        let all = 0..self.annotation.instructions.len();
        let mut ranking: Vec<usize> = all
            .filter(|&index| counts(index).any(|count| count.samples > 0))
            .collect();
        ranking.sort_by_cached_key(|&index| {
            Reverse(counts(index).map(|count| count.period).collect::<Vec<_>>())
        });
        ranking
    }

    fn go_to_hot(&mut self, key: KeyCode) -> Reaction {
        let ranking = self.ranking();
        let rank = match (
            key,
            ranking.iter().position(|&index| Some(index) == self.here()),
        ) {
            _ if ranking.is_empty() => {
                return Reaction::say("This function has no samples of its own");
            }
            (KeyCode::Tab, Some(rank)) => (rank + 1) % ranking.len(),
            (KeyCode::BackTab, Some(rank)) => (rank + ranking.len() - 1) % ranking.len(),
            _ => 0,
        };
        self.go_to(ranking[rank]);
        Reaction::Say(format!("Hottest {} of {}", rank + 1, ranking.len()))
    }

    fn follow(&mut self) -> Reaction {
        let Some(instruction) = self
            .here()
            .map(|index| &self.annotation.instructions[index])
        else {
            return Reaction::say("Only a jump or a call can be followed");
        };
        match (
            instruction.jumps_to(),
            instruction.callee(),
            instruction.flow,
        ) {
            (Some(target), ..) => self.go_to(target),
            (_, Some(callee), _) => return Reaction::Annotate(callee.clone()),
            (.., Flow::Return) => return Reaction::Back,
            (.., Flow::Call | Flow::Jump) => return Reaction::say("Where this leads is not known"),
            _ => return Reaction::say("Only a jump or a call can be followed"),
        }
        Reaction::Done
    }

    fn search(&mut self, scene: &Scene) -> Reaction {
        let ((sought, backwards), count) = (&self.sought, self.annotation.rows.len());
        let text = CodeText::new(&self.annotation, &self.heat, &scene.subject.code);
        let mut rows = (1..=count)
            .map(|step| (self.cursor.at + if *backwards { count - step } else { step }) % count);
        match rows.find(|&row| !sought.is_empty() && text.content(row).contains(sought)) {
            Some(row) => self.cursor.jump(row),
            None => return Reaction::Say(format!("Not found: {sought}")),
        }
        Reaction::Done
    }

    /// Follows the style, which another function's page may have changed. The cursor keeps its instruction.
    fn match_source(&mut self, scene: &Scene) {
        if self.has_source == scene.subject.code.options.source {
            return;
        }
        let Ok(annotation) = annotate(scene, &self.annotation.routine) else {
            return;
        };
        let below = self.annotation.rows.iter().skip(self.cursor.at);
        let index = below
            .filter_map(|row| {
                if let Row::Instruction(index) = row {
                    Some(*index)
                } else {
                    None
                }
            })
            .next();
        (self.annotation, self.has_source) = (annotation, !self.has_source);
        self.go_to(index.unwrap_or(0));
    }
}

impl Page for CodePage {
    fn title(&self, _: &Scene, width: usize) -> String {
        let object = base::text::printable(self.annotation.routine.object.short_name());
        format!(
            "{}  {object}",
            shorten(
                &self.annotation.name,
                width.saturating_sub(object.len() + 2).max(width / 2)
            )
        )
    }

    fn help(&self) -> &'static str {
        HELP
    }

    fn status(&self, scene: &Scene) -> Option<String> {
        let samples = base::text::counted(self.heat.first()?.function.samples, "sample");
        let lack = if self.notes().is_empty() {
            ""
        } else {
            ", notes (u)"
        };
        Some(format!(
            "{samples}, {}{lack}",
            scene.subject.code.percent_type.name()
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

    fn lines(&mut self, scene: &Scene, width: usize, height: usize) -> Vec<Line<'static>> {
        let text = CodeText::new(&self.annotation, &self.heat, &scene.subject.code)
            .pointing_from(self.cursor.at);
        let origin = self.annotation.origin.to_string();
        // The warning that may follow the path is not to be cut off with it.
        let parts = origin
            .rsplit_once("; ")
            .map_or(vec![&*origin], |(file, warning)| vec![file, warning]);
        let parts = if paint::columns(&origin) <= width {
            vec![&*origin]
        } else {
            parts
        };
        let mut lines: Vec<Line> = parts
            .into_iter()
            .map(|it| Line::styled(paint::fit(it, width), paint::faint()))
            .collect();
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

    fn press(&mut self, scene: &mut Scene, key: KeyCode) -> Reaction {
        use KeyCode::*;
        let style = &mut scene.subject.code;
        match key {
            _ if self.cursor.follow(key, self.annotation.rows.len()) => {}
            Enter | Right => return self.follow(),
            Left | Esc | Char('q') => return Reaction::Back,
            Char('H') | Tab | BackTab => return self.go_to_hot(key),
            Char(key @ ('/' | '?')) => return Reaction::Show(Popup::question("Search for", key)),
            Char('n') => return self.search(scene),
            Char('s') => {
                style.options.source ^= true;
                self.update(scene, false);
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
            Char('w') => {
                let Annotation { name, origin, .. } = &self.annotation;
                let line = self.annotation.rows.get(self.cursor.at).map(|_| {
                    CodeText::new(&self.annotation, &self.heat, style)
                        .content(self.cursor.at)
                        .trim()
                        .to_owned()
                });
                let text = format!(
                    "{name}\n\n{origin}\n\nThis line: {}",
                    line.unwrap_or_default()
                );
                return Reaction::Show(Popup::text("Name", text));
            }
            _ => return Reaction::Unknown,
        }
        Reaction::Done
    }

    fn answer(&mut self, scene: &mut Scene, key: char, text: &str) -> Reaction {
        self.sought = (text.into(), key == '?');
        self.search(scene)
    }

    fn update(&mut self, scene: &Scene, _: bool) {
        self.match_source(scene);
        let (spots, instructions) = (
            spots(scene, &self.annotation.routine),
            &self.annotation.instructions,
        );
        let heat = |event: usize| {
            let mut by_instruction = vec![Count::default(); instructions.len()];
            for spot in spots.iter().filter(|spot| spot.event == event) {
                let index = instructions
                    .partition_point(|it| it.offset <= spot.offset)
                    .saturating_sub(1);
                by_instruction
                    .get_mut(index)
                    .into_iter()
                    .for_each(|count| *count += spot.count);
            }
            let function = by_instruction.iter().copied().sum();
            Heat {
                by_instruction,
                function,
                recording: scene.subject.gathered.total(event),
            }
        };
        self.heat = scene.events().into_iter().map(heat).collect();
    }
}
