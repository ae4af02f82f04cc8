//! Where each object of a recording gets its names.

use std::io::{self, Write};
use std::path::Path;

use base::text::{counted, printable};
use serde_json::{Value, json};
use symbols::{Candidate, Fault, Need, ObjectKind, ObjectUsage, Trail, Verdict};

use super::{Arguments, VERSION};
use crate::exit::Outcome;
use crate::open::{conclude, open_session};
use crate::progress::with_progress;

struct Row<'a> {
    usage: &'a ObjectUsage,
    name: String,
    percent: f64,
    trail: Trail,
}

impl Row<'_> {
    fn new(usage: &ObjectUsage, total: u64) -> Row<'_> {
        let name = usage.object.as_ref().map_or("[unknown]".into(), |object| {
            printable(object.path()).into_owned()
        });
        let trail = usage
            .object
            .as_ref()
            .map(|object| object.trail())
            .unwrap_or_default();
        Row {
            usage,
            name,
            percent: 100.0 * usage.samples as f64 / total.max(1) as f64,
            trail,
        }
    }

    /// Why samples have no name, and the remedy. An object that only call chains hit can lack names too.
    fn trouble(&self) -> Option<(String, Option<String>)> {
        match self.usage.object {
            None => Some(("the recording has no map for these addresses".into(), None)),
            Some(_) => (self.usage.unnamed > 0 || self.trail.accepted(Need::Names).is_none())
                .then(|| self.trail.why_unnamed()),
        }
    }
}

pub(super) fn run(input: &Path, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let session = open_session(input, arguments.symbols.options())?;
    let (_, summary) = with_progress(true, |progress| profile::hits(&session, progress))?;
    let total: u64 = summary.usage.iter().map(|usage| usage.samples).sum();
    let unnamed: u64 = summary.usage.iter().map(|usage| usage.unnamed).sum();
    let used = summary
        .usage
        .iter()
        .filter(|usage| usage.samples > 0 || usage.object.is_some());
    let rows: Vec<Row> = used.map(|usage| Row::new(usage, total)).collect();
    let recorded = profile::recorded(&session.header);
    let release = recorded
        .release
        .map(|release| printable(&release).into_owned());
    let mut out = io::BufWriter::new(io::stdout().lock());
    if arguments.json {
        let report = json!({
            "version": VERSION,
            "file": shown(session.path.as_os_str().as_encoded_bytes()),
            "release": release,
            "architecture": recorded.arch.map(|arch| arch.to_string()),
            "samples": total,
            "unnamed": unnamed,
            "objects": rows.iter().map(row_as_json).collect::<Value>(),
        });
        writeln!(out, "{report:#}")?;
    } else {
        let machine = [
            release.map(|release| format!("Linux {release}")),
            recorded.arch.map(|arch| arch.to_string()),
        ];
        let machine: String = machine
            .iter()
            .flatten()
            .map(|fact| format!("{fact}, "))
            .collect();
        let file = printable(session.path.as_os_str().as_encoded_bytes());
        writeln!(
            out,
            "{file}: {machine}{}, {unnamed} without a name",
            counted(total, "sample")
        )?;
        rows.iter()
            .try_for_each(|row| write_row(&mut out, row, arguments.verbose > 0))?;
    }
    out.flush()?;
    Ok(conclude(&session, &summary))
}

fn write_row(out: &mut impl Write, row: &Row, verbose: bool) -> io::Result<()> {
    let (samples, unnamed) = (counted(row.usage.samples, "sample"), row.usage.unnamed);
    writeln!(
        out,
        "\n{:6.2}%  {}  ({samples}, {unnamed} without a name)",
        row.percent, row.name
    )?;
    let mut line = |label: &str, text: &str| {
        writeln!(out, "         {label:<10}{}", printable(text.as_bytes()))
    };
    if let Some(id) = row
        .usage
        .object
        .as_ref()
        .and_then(|object| object.build_id())
    {
        line("build id", &id.to_string())?;
    }
    let mut missing = 0;
    for candidate in row.trail.of(Need::Names) {
        match &candidate.verdict {
            Verdict::Accepted {
                confidence,
                evidence,
            } => {
                line(
                    "source",
                    &format!("{}: {} ({evidence})", candidate.title(), confidence.name()),
                )?;
            }
            Verdict::Refused(refusal) if refusal.fault == Fault::Missing && !verbose => {
                missing += 1
            }
            Verdict::Refused(_) => line("refused", &candidate.to_string())?,
        }
    }
    if missing > 0 {
        line(
            "missing",
            &format!("{} (-v lists them)", counted(missing, "file")),
        )?;
    }
    if let Some((reason, remedy)) = row.trouble() {
        line("why", &reason)?;
        remedy.iter().try_for_each(|remedy| line("fix", remedy))?;
    }
    Ok(())
}

fn row_as_json(row: &Row) -> Value {
    let object = row.usage.object.as_ref();
    let used = row.trail.accepted(Need::Names);
    let (reason, remedy) = row.trouble().unzip();
    json!({
        "name": row.name,
        "kind": object.map(|object| kind_name(object.kind())),
        "guest": object.map(|object| object.machine()).filter(|machine| !machine.is_host()).map(|machine| machine.0),
        "build_id": object.and_then(|object| object.build_id()).map(|id| id.to_string()),
        "samples": row.usage.samples,
        "unnamed": row.usage.unnamed,
        "share": row.percent / 100.0,
        "source": used.map(|used| used.source.name()),
        "path": used.and_then(path_of),
        "confidence": used.and_then(Candidate::confidence).map(|confidence| confidence.name()),
        "evidence": used.and_then(|used| match &used.verdict {
            Verdict::Accepted { evidence, .. } => Some(shown(evidence)),
            Verdict::Refused(_) => None,
        }),
        "refused": row.trail.of(Need::Names).filter_map(refusal_as_json).collect::<Value>(),
        "reason": reason.map(shown),
        "remedy": remedy.flatten().map(shown),
    })
}

/// JSON escapes only some of the characters that steer a terminal.
fn shown(text: impl AsRef<[u8]>) -> String {
    printable(text.as_ref()).into()
}

fn path_of(candidate: &Candidate) -> Option<String> {
    Some(shown(candidate.path.as_os_str().as_encoded_bytes())).filter(|path| !path.is_empty())
}

fn refusal_as_json(candidate: &Candidate) -> Option<Value> {
    let refusal = candidate.refusal()?;
    Some(json!({
        "source": candidate.source.name(),
        "path": path_of(candidate),
        "fault": refusal.fault.name(),
        "reason": shown(&refusal.reason),
        "remedy": refusal.remedy.as_ref().map(shown),
    }))
}

fn kind_name(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Kernel => "kernel",
        ObjectKind::Module => "module",
        ObjectKind::Bpf => "bpf",
        ObjectKind::Trampoline => "trampoline",
        ObjectKind::File => "file",
        ObjectKind::Vdso => "vdso",
        ObjectKind::Jit => "jit",
        ObjectKind::Anonymous => "anonymous",
    }
}
