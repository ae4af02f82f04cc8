//! Styles, and text cut to a width. Under `NO_COLOR` only bold, faint and reverse are used.

use std::sync::LazyLock;

use ratatui::prelude::{Color, Line, Span, Style};
use views::annotation::{HOT, WARM};

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()));

pub fn has_colour() -> bool {
    *HAS_COLOUR
}

fn ink(colour: Color) -> Style {
    if has_colour() {
        Style::new().fg(colour)
    } else {
        Style::new()
    }
}

/// The title or the status line.
pub fn bar(text: &str, width: usize) -> Line<'static> {
    let style = if has_colour() {
        Style::new().fg(Color::White).bg(Color::Blue)
    } else {
        Style::new().reversed()
    };
    Line::styled(fit(text, width), style)
}

pub fn heading() -> Style {
    Style::new().bold()
}

pub fn faint() -> Style {
    Style::new().dim()
}

pub fn source() -> Style {
    if has_colour() {
        ink(Color::Cyan)
    } else {
        faint()
    }
}

pub fn accent() -> Style {
    ink(Color::Yellow).bold()
}

pub fn marked() -> Style {
    if has_colour() {
        Style::new().fg(Color::White).bg(Color::Magenta)
    } else {
        Style::new().bold()
    }
}

pub fn heat(percent: f64) -> Style {
    match percent {
        HOT.. => ink(Color::Red).bold(),
        WARM.. => ink(Color::Green),
        _ => Style::new(),
    }
}

/// Warm for user code and cool for the kernel, in a shade that follows from the name.
pub fn flame(name: &str, in_kernel: Option<bool>) -> Style {
    if !has_colour() {
        return Style::new().underlined();
    }
    let shades: &[u8] = match in_kernel {
        Some(false) => &[209, 215, 221, 216, 208, 214, 222, 210],
        Some(true) => &[110, 116, 117, 152, 153, 111],
        None => &[250],
    };
    let hash = name.bytes().fold(0usize, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    Style::new()
        .fg(Color::Indexed(16))
        .bg(Color::Indexed(shades[hash % shades.len()]))
}

/// The line under the cursor: one reversed band.
pub fn selected(line: Line<'_>, width: usize) -> Line<'static> {
    Line::styled(
        fit(line.to_string().trim_end(), width),
        Style::new().reversed(),
    )
}

/// Exactly `width` columns of the terminal.
pub fn fit(text: &str, width: usize) -> String {
    let mut text: String = text.chars().take(width.saturating_add(1)).collect();
    if columns(&text) > width {
        while !text.is_empty() && columns(&text) >= width {
            text.pop();
        }
        if width > 0 {
            text.push('…');
        }
    }
    let padding = width.saturating_sub(columns(&text));
    text + &" ".repeat(padding)
}

/// Like [`fit`], for a function's name.
pub fn fit_name(name: &str, width: usize) -> String {
    fit(&views::explore::shorten(name, width), width)
}

pub fn columns(text: &str) -> usize {
    Span::raw(text).width()
}

/// Breaks at spaces where there are any. Later lines keep the first one's indent.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let indent = " ".repeat((text.len() - text.trim_start_matches(' ').len()).min(width / 2));
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut used = 0;
    for word in text.split_inclusive(' ') {
        // A word that fits a line of its own moves there whole.
        let mut needed = columns(word.trim_end());
        for character in word.chars() {
            let size = columns(character.encode_utf8(&mut [0; 4]));
            let wanted = if needed + indent.len() <= width {
                needed.max(size)
            } else {
                size
            };
            if used + wanted > width && used > indent.len() && character != ' ' {
                lines.push(line.trim_end().to_owned());
                line = indent.clone();
                used = indent.len();
            }
            line.push(character);
            used += size;
            needed = 0;
        }
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_twice() {
        assert_eq!(
            [
                fit("計算する", 5),
                fit("計算", 5),
                fit("abcdef", 6),
                fit("ab", 0)
            ],
            ["計算…", "計算 ", "abcdef", ""]
        );
        assert_eq!(fit("計算する", 4), "計… ");
    }

    #[test]
    fn wrapping_loses_nothing() {
        assert_eq!(wrap("  one two three", 9), ["  one two", "  three"]);
        assert_eq!(wrap("a bcdefghij", 5), ["a bcd", "efghi", "j"]);
    }
}
