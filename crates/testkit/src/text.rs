//! Comparing what a command printed.

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "`{part}` in:\n{text}");
}

/// The words of `text` on one line, with one space between them.
pub fn single_spaced(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ")
}

/// The lines that are not blank, single-spaced.
pub fn lines(text: &str) -> Vec<String> {
    let lines = text.lines().map(single_spaced);
    lines.filter(|line| !line.is_empty()).collect()
}

/// The same without a table's comments, which start with `#`.
pub fn rows(text: &str) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.lines() {
        if !line.starts_with('#') && !line.trim().is_empty() {
            rows.push(single_spaced(line));
        }
    }
    rows
}
