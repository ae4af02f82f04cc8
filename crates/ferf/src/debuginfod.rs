//! Downloads from debuginfod servers, set up by the variables that elfutils' client reads.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base::Diagnostic;
use indicatif::{ProgressBar, ProgressStyle};
use symbols::user::{Debuginfod, Download};
use symbols::{Fault, Refusal};
use ureq::tls::TlsConfig;

use crate::console;

const SILENCE_SECONDS: u64 = 30;
const TOTAL_SECONDS: u64 = 600;
const LARGEST_FILE: u64 = 8 << 30;

/// `None` unless `DEBUGINFOD_URLS` names a server.
pub fn from_environment() -> Option<Debuginfod> {
    let text = |name| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.trim().is_empty())
    };
    let servers = text("DEBUGINFOD_URLS")?
        .split_whitespace()
        .map(str::to_owned)
        .collect();
    let number = |name, default| {
        let Some(value) = text(name) else {
            return default;
        };
        match value.trim().parse::<i64>() {
            Ok(number @ 1..) => number as u64,
            Ok(_) => u64::MAX,
            Err(_) => {
                console::tell(&Diagnostic::warning(format!(
                    "{name} is not a number; {default} is used"
                )));
                default
            }
        }
    };
    // No limit must still be small enough to add to an instant.
    let seconds = |name, default| Duration::from_secs(number(name, default).min(u32::MAX.into()));
    let user_cache = || {
        text("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(text("HOME")?).join(".cache")))
    };
    let Some(cache) = text("DEBUGINFOD_CACHE_PATH")
        .map(PathBuf::from)
        .or_else(|| Some(user_cache()?.join("debuginfod_client")))
    else {
        let warning =
            Diagnostic::warning("debuginfod is not used, since there is no folder for its files");
        console::tell(&warning.with_remedy("set HOME or DEBUGINFOD_CACHE_PATH"));
        return None;
    };
    let client = Client {
        silence: seconds("DEBUGINFOD_TIMEOUT", SILENCE_SECONDS),
        total: seconds("DEBUGINFOD_MAXTIME", TOTAL_SECONDS),
        largest: number("DEBUGINFOD_MAXSIZE", LARGEST_FILE),
        failed: Mutex::default(),
    };
    Some(Debuginfod {
        servers,
        cache,
        client: Arc::new(client),
    })
}

#[derive(Debug)]
struct Client {
    silence: Duration,
    total: Duration,
    largest: u64,
    /// Servers that are not asked again, so that a dead one costs its time limit once.
    failed: Mutex<Vec<(String, Refusal)>>,
}

enum Arrival {
    /// With the length, where the server gives it.
    Start(Option<u64>),
    Data(Vec<u8>),
    End,
    Failure(ureq::Error),
}

impl Download for Client {
    fn download(&self, server: &str, url: &str, file: &mut File) -> Result<(), Refusal> {
        let failed = || self.failed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, refusal)) = failed().iter().find(|(known, _)| known == server) {
            return Err(refusal.clone());
        }
        let give_up = |reason: String, remedy: &str| {
            let refusal = Refusal::new(Fault::Unreadable, reason).with_remedy(remedy);
            failed().push((server.to_owned(), refusal.clone()));
            Err(refusal)
        };
        // ureq can limit a whole transfer, but not a silence in the middle of one.
        let (sender, arrivals) = mpsc::sync_channel(16);
        let (address, total) = (url.to_owned(), self.total);
        std::thread::Builder::new().spawn(move || {
            request(&address, total, &sender)
                .map_err(|error| sender.send(Arrival::Failure(error)).is_ok())
        })?;
        let (deadline, mut progress, mut received) =
            (Instant::now() + self.total, ProgressBar::hidden(), 0);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let size = match arrivals.recv_timeout(self.silence.min(left)) {
                Ok(Arrival::Start(length)) => {
                    progress = show_progress(url, length);
                    length.unwrap_or(0)
                }
                Ok(Arrival::Data(data)) => {
                    file.write_all(&data)?;
                    received += data.len() as u64;
                    progress.set_position(received);
                    received
                }
                Ok(Arrival::End) => return Ok(()),
                Ok(Arrival::Failure(ureq::Error::StatusCode(404))) => {
                    return Err(Refusal::new(Fault::Missing, "missing"));
                }
                Ok(Arrival::Failure(error)) if Instant::now() < deadline => {
                    return give_up(
                        format!("the download failed ({error})"),
                        "check DEBUGINFOD_URLS, or unset it",
                    );
                }
                Err(_) if self.silence < left => {
                    let reason =
                        format!("timed out: nothing came for {} s", self.silence.as_secs());
                    return give_up(reason, "raise DEBUGINFOD_TIMEOUT, or unset DEBUGINFOD_URLS");
                }
                _ => {
                    return give_up(
                        format!("timed out after {} s", self.total.as_secs()),
                        "raise DEBUGINFOD_MAXTIME",
                    );
                }
            };
            if size > self.largest {
                let refusal = Refusal::new(
                    Fault::Unreadable,
                    format!("it is larger than {} bytes", self.largest),
                );
                return Err(refusal.with_remedy("raise DEBUGINFOD_MAXSIZE"));
            }
        }
    }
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
    let (mut reader, mut buffer) = (body.into_reader(), vec![0; 64 << 10]);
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
fn show_progress(url: &str, length: Option<u64>) -> ProgressBar {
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
