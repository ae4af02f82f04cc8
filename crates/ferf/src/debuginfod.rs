//! Downloads from debuginfod servers, set up by the variables that elfutils' client reads.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use base::Diagnostic;
use indicatif::ProgressBar;
use symbols::debuginfod::{Debuginfod, Download};
use symbols::{Fault, Refusal};

use crate::console;
use crate::http::{Arrival, show_progress, start_request};

const SILENCE_SECONDS: u64 = 30;
const TOTAL_SECONDS: u64 = 600;
const LARGEST_FILE: u64 = 8 << 30;

/// `None` unless `DEBUGINFOD_URLS` names a server.
pub fn from_environment() -> Option<Debuginfod> {
    let servers = Servers::parse(&variable("DEBUGINFOD_URLS")?);
    if servers.urls.is_empty() {
        return None;
    }
    let Some(cache) = cache_directory() else {
        let message = "debuginfod is not used, since there is no directory for its files";
        console::tell(
            &Diagnostic::warning(message).with_remedy("set HOME or DEBUGINFOD_CACHE_PATH"),
        );
        return None;
    };
    let client = Client {
        silence: time_limit("DEBUGINFOD_TIMEOUT", SILENCE_SECONDS),
        total: time_limit("DEBUGINFOD_MAXTIME", TOTAL_SECONDS),
        largest: limit("DEBUGINFOD_MAXSIZE", LARGEST_FILE),
        failed: Mutex::default(),
        enforcing: servers.enforcing,
        signature_note: Once::new(),
    };
    Some(Debuginfod {
        servers: servers.urls,
        cache,
        client: Arc::new(client),
    })
}

/// What `DEBUGINFOD_URLS` says.
#[derive(Default)]
struct Servers {
    urls: Vec<String>,
    /// Those whose files elfutils would take only with a valid IMA signature.
    enforcing: Vec<String>,
}

impl Servers {
    /// A word such as `ima:enforcing` sets the policy for the URLs after it.
    fn parse(text: &str) -> Servers {
        let mut servers = Servers::default();
        let mut is_enforcing = false;
        for word in text.split_whitespace() {
            if let Some(policy) = word.strip_prefix("ima:") {
                is_enforcing = policy == "enforcing";
                continue;
            }
            servers.urls.push(word.to_owned());
            if is_enforcing {
                servers.enforcing.push(word.to_owned());
            }
        }
        servers
    }
}

/// A blank one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

fn cache_directory() -> Option<PathBuf> {
    if let Some(path) = variable("DEBUGINFOD_CACHE_PATH") {
        return Some(path.into());
    }
    let user_cache = match variable("XDG_CACHE_HOME") {
        Some(path) => PathBuf::from(path),
        None => PathBuf::from(variable("HOME")?).join(".cache"),
    };
    Some(user_cache.join("debuginfod_client"))
}

/// 0 or less is no limit.
fn limit(name: &str, default: u64) -> u64 {
    let Some(value) = variable(name) else {
        return default;
    };
    match value.trim().parse::<i64>() {
        Ok(number @ 1..) => number as u64,
        Ok(_) => u64::MAX,
        Err(_) => {
            let message = format!("{name} is not a number; {default} is used");
            console::tell(&Diagnostic::warning(message));
            default
        }
    }
}

fn time_limit(name: &str, default_seconds: u64) -> Duration {
    // No limit must still be small enough to add to an instant.
    Duration::from_secs(limit(name, default_seconds).min(u32::MAX.into()))
}

#[derive(Debug)]
struct Client {
    silence: Duration,
    total: Duration,
    largest: u64,
    /// Servers that are not asked again, so that a dead one costs its time limit once.
    failed: Mutex<HashMap<String, Refusal>>,
    /// See [`Servers::enforcing`].
    enforcing: Vec<String>,
    signature_note: Once,
}

impl Client {
    fn failed(&self) -> MutexGuard<'_, HashMap<String, Refusal>> {
        self.failed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn give_up_on(&self, server: &str, reason: String, remedy: &str) -> Refusal {
        let refusal = Refusal::new(Fault::Unreadable, reason).with_remedy(remedy);
        self.failed().insert(server.to_owned(), refusal.clone());
        refusal
    }

    fn note_unchecked_signature(&self, server: &str) {
        if self.enforcing.iter().any(|url| url == server) {
            self.signature_note.call_once(|| {
                console::tell(&Diagnostic::note(
                    "DEBUGINFOD_URLS asks for IMA signatures, which ferf does not check; it checks \
                     each file's build id",
                ));
            });
        }
    }

    fn check_size(&self, size: u64) -> Result<(), Refusal> {
        if size <= self.largest {
            return Ok(());
        }
        let reason = format!("it is larger than {} bytes", self.largest);
        Err(Refusal::new(Fault::Unreadable, reason).with_remedy("raise DEBUGINFOD_MAXSIZE"))
    }
}

impl Download for Client {
    fn download(&self, server: &str, url: &str, file: &mut File) -> Result<(), Refusal> {
        if let Some(refusal) = self.failed().get(server) {
            return Err(refusal.clone());
        }
        let arrivals = start_request(url, self.total)?;
        let deadline = Instant::now() + self.total;
        let mut progress = ProgressBar::hidden();
        let mut received = 0;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match arrivals.recv_timeout(self.silence.min(left)) {
                Ok(Arrival::Start(length)) => {
                    self.note_unchecked_signature(server);
                    progress = show_progress(url, length);
                    self.check_size(length.unwrap_or(0))?;
                }
                Ok(Arrival::Data(data)) => {
                    file.write_all(&data)?;
                    received += data.len() as u64;
                    progress.set_position(received);
                    self.check_size(received)?;
                }
                Ok(Arrival::End) => return Ok(()),
                Ok(Arrival::Failure(ureq::Error::StatusCode(404))) => {
                    return Err(Refusal::new(Fault::Missing, "missing"));
                }
                Ok(Arrival::Failure(error)) if Instant::now() < deadline => {
                    let reason = format!("the download failed ({error})");
                    let remedy = "check DEBUGINFOD_URLS, or unset it";
                    return Err(self.give_up_on(server, reason, remedy));
                }
                Err(_) if self.silence < left => {
                    let reason =
                        format!("timed out: nothing came for {} s", self.silence.as_secs());
                    let remedy = "raise DEBUGINFOD_TIMEOUT, or unset DEBUGINFOD_URLS";
                    return Err(self.give_up_on(server, reason, remedy));
                }
                _ => {
                    let reason = format!("timed out after {} s", self.total.as_secs());
                    return Err(self.give_up_on(server, reason, "raise DEBUGINFOD_MAXTIME"));
                }
            }
        }
    }
}
