//! `mem report -D`: a line for each load and store.

use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use perfdata::SampleType;
use perfdata::memory::Latencies;
use profile::{Order, Request, Resolver, Selection, Session, Summary, Visit, Visitor};

use crate::sample_text::page_size;

#[derive(Clone, Debug, Default)]
pub struct SampleLayout {
    /// Without one, the columns are aligned.
    pub separator: Option<String>,
    pub physical_addresses: bool,
    pub page_sizes: bool,
    pub hides_unresolved: bool,
}

pub fn write_samples(
    out: &mut (dyn Write + Send),
    session: &Session,
    selection: &Selection,
    layout: &SampleLayout,
    request: Request,
) -> Result<Summary, profile::Error> {
    let mut headings = vec!["PID", "TID", "IP", "ADDR"];
    if layout.physical_addresses {
        headings.push("PHYS ADDR");
    }
    if layout.page_sizes {
        headings.push("DATA PAGE SIZE");
    }
    headings.extend(["LOCAL WEIGHT", "DSRC", "SYMBOL"]);
    writeln!(out, "# {}", headings.join(", ")).map_err(profile::Error::Output)?;

    let request = Request {
        order: Order::Time,
        fields: SampleType::all(),
        ..request
    };
    let out = Mutex::new(out);
    let (_, summary) = session.run(&request, || Lister {
        out: &out,
        selection,
        layout,
        text: String::new(),
    })?;
    Ok(summary)
}

struct Lister<'a, 'w> {
    out: &'a Mutex<&'w mut (dyn Write + Send)>,
    selection: &'a Selection,
    layout: &'a SampleLayout,
    text: String,
}

impl Visitor for Lister<'_, '_> {
    fn sample(&mut self, visit: &Visit, resolver: &mut Resolver) {
        let sample = visit.sample;
        let session = resolver.session;
        if !self.selection.admits_sample(sample, resolver) {
            return;
        }
        let frame = resolver.leaf(sample);
        let catalog = session.catalog();
        let frame = catalog.frame(frame);
        let symbol = catalog.symbol_of(frame);
        if !self.selection.admits_frame(&catalog, frame)
            || self.layout.hides_unresolved && symbol.is_none()
        {
            return;
        }

        let separator = self.layout.separator.as_deref();
        let number = |value: i128| match separator {
            Some(_) => value.to_string(),
            None => format!("{value:5}"),
        };
        let address = |value: u64| match separator {
            Some(_) => format!("{value:#x}"),
            None => format!("{value:#018x}"),
        };
        let mut fields = vec![
            number(sample.pid.into()),
            number(sample.tid.into()),
            address(sample.ip),
            address(sample.addr),
        ];
        if self.layout.physical_addresses {
            fields.push(format!("{:#018x}", sample.physical_addr));
        }
        if self.layout.page_sizes {
            fields.push(page_size(sample.data_page_size));
        }
        let latencies = Latencies::of(sample, &session.header.events[visit.event].attr);
        fields.push(number(latencies.access.into()));
        fields.push(format!("{:#x}", sample.data_source));

        let name = symbol.map_or("???", |symbol| &symbol.name);
        let mut code = format!("{}:{name}", catalog.path_of(frame));
        // A separator inside a name would forge a column.
        if let Some(separator) = separator.filter(|it| !it.trim().is_empty()) {
            code = code.replace(separator, ".");
        }
        fields.push(code);
        self.text += &fields.join(separator.unwrap_or(" "));
        self.text.push('\n');
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let mut out = self.out.lock().unwrap_or_else(PoisonError::into_inner);
        out.write_all(std::mem::take(&mut self.text).as_bytes())
    }
}
