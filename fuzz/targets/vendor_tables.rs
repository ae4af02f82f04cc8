//! A file of events and metrics in any vendor's format, a mapfile, and a formula.
#![no_main]

use std::convert::Infallible;

use pmu::formula::Formula;
use pmu::read::{Document, Standard};
use pmu::{Core, CpuId};

fn evaluate(text: &str) {
    if let Ok(formula) = Formula::parse(text) {
        let Ok(bound) = formula.bind(&mut |_| Ok::<_, Infallible>(Formula::Leaf(())));
        bound.evaluate(&mut |()| 2.0);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    evaluate(&String::from_utf8_lossy(data));
    if let Ok(table) = Document::parse(data).and_then(|it| it.table("", &Standard::default())) {
        for metric in table.metrics() {
            evaluate(&metric.formula);
        }
    }

    // The server answers every request with these bytes.
    let core = Core {
        id: CpuId("GenuineIntel-6-8F-8".into()),
        pmu: "cpu".into(),
    };
    _ = pmu::download::fetch(&[core], None, &mut |_| {
        Ok::<_, Infallible>(Some(data.to_vec()))
    });
});
