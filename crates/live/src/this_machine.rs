//! The engine's view of samples that are being taken here and now.

use std::sync::Arc;

use base::Endian;
use perfdata::{Events, Features, Form, Header, features};
use symbols::{LocalHost, Options, Recorded, Symbolizer};

/// A header with no more than the engine needs to follow user stacks.
pub fn bare_header(events: &Events) -> Header {
    let mut features = Features::new(Endian::NATIVE);
    let machine = sys::process::machine_name();
    features.set_string(features::ARCH, &machine);
    Header {
        endian: Endian::NATIVE,
        form: Form::Pipe,
        attr_size: events[0].attr.size(),
        events: events.clone(),
        features,
    }
}

pub fn symbolizer(header: &Header, names: Options) -> Result<Symbolizer, symbols::Error> {
    let recorded = Recorded {
        live: true,
        ..profile::recorded(header)
    };
    Symbolizer::new(Arc::new(LocalHost), names, recorded)
}
