//! One download, with its progress.

use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use base::Diagnostic;
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::TlsConfig;

use crate::console;

pub enum Arrival {
    /// With the length, where the server gives it.
    Start(Option<u64>),
    Data(Vec<u8>),
    End,
    Failure(ureq::Error),
}

/// ureq can limit a whole transfer, but not a silence in the middle of one. So the request runs in a
/// thread of its own.
pub fn start_request(url: &str, limit: Duration) -> std::io::Result<mpsc::Receiver<Arrival>> {
    let (sender, arrivals) = mpsc::sync_channel(16);
    let url = url.to_owned();
    std::thread::Builder::new().spawn(move || {
        if let Err(error) = request(&url, limit, &sender) {
            _ = sender.send(Arrival::Failure(error));
        }
    })?;
    Ok(arrivals)
}

/// Ends early once nobody listens.
fn request(url: &str, limit: Duration, sender: &SyncSender<Arrival>) -> Result<(), ureq::Error> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds much faster than AWS-LC"
    )]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(limit))
        .user_agent(concat!("ferf/", env!("CARGO_PKG_VERSION")));
    let body = config.build().new_agent().get(url).call()?.into_body();
    let mut arrival = Arrival::Start(body.content_length());
    let mut reader = body.into_reader();
    let mut buffer = vec![0; 64 << 10];
    while sender.send(arrival).is_ok() {
        match reader.read(&mut buffer)? {
            0 => break,
            len => arrival = Arrival::Data(buffer[..len].to_vec()),
        }
    }
    _ = sender.send(Arrival::End);
    Ok(())
}

/// The bar is drawn only on a terminal; the note tells a log why the command took long.
pub fn show_progress(url: &str, length: Option<u64>) -> ProgressBar {
    let size = length
        .map(|length| format!(" ({})", indicatif::HumanBytes(length)))
        .unwrap_or_default();
    console::tell(&Diagnostic::note(format!("downloading {url}{size}")));
    let style = ProgressStyle::with_template("{wide_bar} {bytes} {bytes_per_sec}")
        .expect("the template is valid");
    length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
}
