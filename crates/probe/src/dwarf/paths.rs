//! The paths of source files.

use objfile::dwarf::{Slice, join_path};

use super::Unit;

/// Whether `typed` is the whole of `path` or its last parts, or a relative `path` is those of
/// `typed`.
pub(crate) fn path_ends_with(path: &str, typed: &str) -> bool {
    let typed = normalized(typed);
    if let Some(before) = path.strip_suffix(&typed)
        && (before.is_empty() || before.ends_with('/'))
    {
        return true;
    }
    let before = typed.strip_suffix(path);
    !path.starts_with('/') && before.is_some_and(|before| before.ends_with('/'))
}

/// Without `.`, doubled slashes, and each `..` that follows a folder.
fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}

impl Unit<'_> {
    /// By its index in the line table.
    pub(super) fn file_path(&self, index: u64) -> Option<String> {
        let header = self.inner.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let dwarf = &self.section.dwarf;

        let mut parts = Vec::from_iter(self.inner.comp_dir);
        // Folder 0 is the one in which the compiler ran.
        if file.directory_index() != 0
            && let Some(folder) = file.directory(header)
        {
            parts.extend(dwarf.attr_string(&self.inner, folder).ok());
        }
        parts.extend(dwarf.attr_string(&self.inner, file.path_name()).ok());
        let path = join_path(parts.iter().map(Slice::slice));
        Some(normalized(&path.to_string()))
    }

    /// The file that was compiled.
    pub fn source_name(&self) -> Option<String> {
        Some(normalized(&self.inner.name?.to_string_lossy()))
    }

    /// Without the folders that `path` shares with the one in which the compiler ran.
    pub fn short_path(&self, path: &str) -> String {
        let Some(folder) = self.inner.comp_dir else {
            return path.into();
        };
        let folder = normalized(&folder.to_string_lossy());
        let pairs = path.split('/').zip(folder.split('/'));
        let shared = pairs.take_while(|(own, other)| own == other).count();
        if shared <= 1 {
            return path.into();
        }
        let rest: Vec<&str> = path.split('/').skip(shared).collect();
        rest.join("/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_match_by_whole_parts() {
        assert_eq!(normalized("/a/./b/../c//d.c"), "/a/c/d.c");
        let typed = ["d.c", "./c/d.c", "/a/c/d.c", "/c/d.c", ".c", "b/d.c"];
        assert_eq!(
            typed.map(|typed| path_ends_with("/a/c/d.c", typed)),
            [true, true, true, false, false, false]
        );
        assert!(path_ends_with("c/d.c", "/source/c/d.c"));
    }
}
