//! Where each object of a recording gets its names.

use std::io::{self, Write};
use std::path::Path;

use base::text::{counted, printable};
use profile::Session;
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
        let (name, trail) = match &usage.object {
            Some(object) => (shown(object.path()), object.trail()),
            None => ("[unknown]".into(), Trail::default()),
        };
        Row {
            usage,
            name,
            percent: 100.0 * usage.samples as f64 / total.max(1) as f64,
            trail,
        }
    }

    /// Why samples have no name, and the remedy. An object that only call chains hit can lack names
    /// too.
    fn trouble(&self) -> Option<(String, Option<String>)> {
        if self.usage.object.is_none() {
            return Some(("the recording has no map for these addresses".into(), None));
        }
        if self.usage.unnamed == 0 && self.trail.accepted(Need::Names).is_some() {
            return None;
        }
        Some(self.trail.why_unnamed())
    }

    fn build_id(&self) -> Option<String> {
        Some(self.usage.object.as_ref()?.build_id()?.to_string())
    }

    /// The pid that runs the guest that the object is in.
    fn guest(&self) -> Option<i32> {
        let machine = self.usage.object.as_ref()?.machine();
        if machine.is_host() {
            None
        } else {
            Some(machine.0)
        }
    }
}

struct Report<'a> {
    file: String,
    release: Option<String>,
    architecture: Option<String>,
    samples: u64,
    unnamed: u64,
    rows: Vec<Row<'a>>,
}

impl<'a> Report<'a> {
    fn new(session: &Session, usage: &'a [ObjectUsage]) -> Report<'a> {
        let recorded = profile::recorded(&session.header);
        let samples = usage.iter().map(|usage| usage.samples).sum();
        let used = usage
            .iter()
            .filter(|usage| usage.samples > 0 || usage.object.is_some());
        Report {
            file: shown(session.path.as_os_str().as_encoded_bytes()),
            release: recorded.release.map(shown),
            architecture: recorded.arch.map(|arch| arch.to_string()),
            samples,
            unnamed: usage.iter().map(|usage| usage.unnamed).sum(),
            rows: used.map(|usage| Row::new(usage, samples)).collect(),
        }
    }

    fn as_json(&self) -> Value {
        json!({
            "version": VERSION,
            "file": self.file,
            "release": self.release,
            "architecture": self.architecture,
            "samples": self.samples,
            "unnamed": self.unnamed,
            "objects": self.rows.iter().map(row_as_json).collect::<Value>(),
        })
    }

    fn write(&self, out: &mut impl Write, verbose: bool) -> io::Result<()> {
        write!(out, "{}: ", self.file)?;
        if let Some(release) = &self.release {
            write!(out, "Linux {release}, ")?;
        }
        if let Some(architecture) = &self.architecture {
            write!(out, "{architecture}, ")?;
        }
        writeln!(
            out,
            "{}, {} without a name",
            counted(self.samples, "sample"),
            self.unnamed
        )?;
        for row in &self.rows {
            write_row(out, row, verbose)?;
        }
        Ok(())
    }
}

pub(super) fn run(input: &Path, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let session = open_session(input, arguments.symbols.options())?;
    let (_, summary) = with_progress(true, |progress| profile::hits(&session, progress))?;
    let report = Report::new(&session, &summary.usage);

    let mut out = io::BufWriter::new(io::stdout().lock());
    if arguments.json {
        writeln!(out, "{:#}", report.as_json())?;
    } else {
        report.write(&mut out, arguments.verbose > 0)?;
    }
    out.flush()?;
    Ok(conclude(&session, &summary))
}

fn write_row(out: &mut impl Write, row: &Row, verbose: bool) -> io::Result<()> {
    let Row { percent, name, .. } = row;
    let samples = counted(row.usage.samples, "sample");
    let unnamed = row.usage.unnamed;
    writeln!(
        out,
        "\n{percent:6.2}%  {name}  ({samples}, {unnamed} without a name)"
    )?;
    if let Some(id) = row.build_id() {
        write_detail(out, "build id", &id)?;
    }

    let mut missing = 0;
    for candidate in row.trail.of(Need::Names) {
        match &candidate.verdict {
            Verdict::Accepted(evidence) => {
                let confidence = evidence.confidence().name();
                let text = format!("{}: {confidence} ({evidence})", candidate.title());
                write_detail(out, "source", &text)?;
            }
            Verdict::Refused(refusal) if refusal.fault == Fault::Missing && !verbose => {
                missing += 1;
            }
            Verdict::Refused(_) => write_detail(out, "refused", &candidate.to_string())?,
        }
    }
    if missing > 0 {
        write_detail(
            out,
            "missing",
            &format!("{} (-v lists them)", counted(missing, "file")),
        )?;
    }

    if let Some((reason, remedy)) = row.trouble() {
        write_detail(out, "why", &reason)?;
        if let Some(remedy) = remedy {
            write_detail(out, "fix", &remedy)?;
        }
    }
    Ok(())
}

fn write_detail(out: &mut impl Write, label: &str, text: &str) -> io::Result<()> {
    writeln!(out, "         {label:<10}{}", printable(text.as_bytes()))
}

fn row_as_json(row: &Row) -> Value {
    let used = row.trail.accepted(Need::Names);
    let evidence = used.and_then(Candidate::evidence);
    let (reason, remedy) = row.trouble().unzip();
    json!({
        "name": row.name,
        "kind": row.usage.object.as_ref().map(|object| kind_name(object.kind())),
        "guest": row.guest(),
        "build_id": row.build_id(),
        "samples": row.usage.samples,
        "unnamed": row.usage.unnamed,
        "share": row.percent / 100.0,
        "source": used.map(|used| used.source.name()),
        "path": used.and_then(path_of),
        "confidence": evidence.map(|evidence| evidence.confidence().name()),
        "evidence": evidence.map(|evidence| shown(evidence.to_string())),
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
    match candidate.path.as_os_str().as_encoded_bytes() {
        [] => None,
        path => Some(shown(path)),
    }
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
        ObjectKind::Runtime => "runtime",
        ObjectKind::Anonymous => "anonymous",
    }
}
