//! `mapfile.csv`, which says which files are for which processor. Intel's names files, and perf's
//! folders.

use crate::cpu::Core;

pub(crate) const NAME: &str = "mapfile.csv";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Row {
    /// Inside the mapfile's folder.
    pub path: String,
    /// The others are often left out of a copy.
    pub has_core_events: bool,
}

/// Rows whose path leads out of the folder are left out.
pub(crate) fn rows_for(file: &[u8], core: &Core) -> Vec<Row> {
    let own_role = match core.pmu.as_str() {
        "cpu_atom" => "Atom",
        "cpu_lowpower" => "LowPower_Atom",
        _ => "Core",
    };
    let text = base::text_file::decode(file);
    let mut rows = Vec::new();
    for line in String::from_utf8_lossy(&text).split(['\r', '\n']) {
        let fields: Vec<&str> = line
            .split(',')
            .map(|field| field.trim_matches([' ', '"']))
            .collect();
        let [pattern, _version, path, kind, ref more @ ..] = fields[..] else {
            continue;
        };
        let role = more.get(2).copied().unwrap_or_default();
        let has_core_events = matches!(kind, "core" | "hybridcore");
        let is_read = has_core_events || kind == "metrics" || kind.starts_with("uncore");
        let path = path.trim_start_matches('/');
        if !is_read || !(role.is_empty() || role == own_role) || !is_inside(path) {
            continue;
        }
        if core.id.matches(pattern) {
            rows.push(Row {
                path: path.into(),
                has_core_events,
            });
            // perf's rows run from the particular to the general.
            if !path.ends_with(".json") {
                break;
            }
        }
    }
    rows
}

fn is_inside(path: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(&byte);
    path.bytes().all(is_plain) && path.split('/').all(|part| !matches!(part, "" | ".."))
}
