//! The flags of `record` for the flight recorder and for continuous recording.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use perfdata::{AttrFlags, SampleType, series};
use record::event::{Catalog, Event};
use record::recording::{Destination, Options, Retention, Trigger, Window, is_recording_folder};
use record::sampling::{CLOCK_MONOTONIC, CallGraph, Method, Rate, Sampling};

use crate::exit::UsageError;
use crate::flags::times::{TimeOrSize, parse_duration};

const DEFAULT_RETENTION: Retention = Retention {
    size: 1 << 30,
    age: Duration::from_secs(7 * 24 * 3600),
    cache_size: 1 << 30,
};
/// What perf's rings hold for each CPU.
const DEFAULT_WINDOW: usize = 512 << 10;
/// With `auto`, a sample takes this much of a ring.
const STACK_COPY: usize = 64 << 10;
/// Up to this rate, a ring for one second of such samples is smaller than the usual one.
const LOW_RATE: u64 = 64;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Always on")]
pub struct AlwaysOnFlags {
    /// Keep only the latest samples, in memory: a time (30s), a size (64M), or -m for each CPU.
    /// They are written at the end, on SIGUSR2 and on the control command `snapshot`
    #[arg(long, value_name = "WINDOW", num_args = 0..=1, require_equals = true)]
    #[arg(value_parser = parse_window, overrides_with = "no_overwrite")]
    overwrite: Option<Option<Window>>,
    #[arg(long, hide = true)]
    no_overwrite: bool,
    /// Accepted: every file names its samples without it
    #[arg(long)]
    tail_synthesize: bool,
    /// Start a new file, or write the latest samples, whenever this event fires
    #[arg(long, value_name = "EVENT")]
    switch_output_event: Vec<String>,
    /// Store this with the recording, for reports and queries; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Of a folder, keep at most this many bytes of files [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = base::size::parse_with_unit)]
    keep_size: Option<u64>,
    /// Of a folder and its build-id cache, keep nothing older than this [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    keep_age: Option<Duration>,
    /// Of a folder's build-id cache, keep at most this many bytes [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = base::size::parse_with_unit)]
    keep_cache_size: Option<u64>,
    /// Also write each file of a folder as Parquet, into DIR/date=DATE/host=HOST
    /// [default: FOLDER/parquet]
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true)]
    parquet: Option<Option<PathBuf>>,
}

fn parse_window(text: &str) -> Result<Window, &'static str> {
    const ADVICE: &str = "give a time with s, m or h, or a size with K, M or G";
    match TimeOrSize::parse(text).ok_or(ADVICE)? {
        TimeOrSize::Time(time) => Ok(Window::Time(time)),
        TimeOrSize::Size(size) => usize::try_from(size).map(Window::Bytes).map_err(|_| ADVICE),
    }
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("give KEY=VALUE, such as release=1.4"),
    }
}

impl AlwaysOnFlags {
    pub fn has_trigger_events(&self) -> bool {
        !self.switch_output_event.is_empty()
    }

    /// Adds the events of `--switch-output-event` that are not recorded anyway, and returns the
    /// names of all.
    pub fn add_trigger_events(
        &self,
        catalog: &Catalog,
        events: &mut Vec<Event>,
    ) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        for text in &self.switch_output_event {
            for mut trigger in catalog.parse(text)? {
                names.push(trigger.name.clone());
                if events.iter().any(|event| event.name == trigger.name) {
                    continue;
                }
                if trigger.settings.frequency.is_none() {
                    trigger.settings.period.get_or_insert(1);
                }
                events.push(trigger);
            }
        }
        Ok(names)
    }

    fn has_folder_flags(&self) -> bool {
        self.keep_size.is_some()
            || self.keep_age.is_some()
            || self.keep_cache_size.is_some()
            || self.parquet.is_some()
    }

    /// The folder of a continuous recording, if the output is one.
    fn folder(&self, options: &Options) -> Result<Option<PathBuf>, UsageError> {
        let switches = options
            .rotation
            .as_ref()
            .and_then(|it| it.trigger)
            .is_some();
        if let Destination::Path(path) = &options.destination
            && (switches || self.overwrite.is_some())
        {
            let is_folder = path.is_dir() && !is_recording_folder(path);
            let is_meant = path.as_os_str().as_encoded_bytes().ends_with(b"/")
                || self.has_folder_flags() && path != Path::new("perf.data");
            if is_folder || is_meant {
                return Ok(Some(path.clone()));
            }
        }
        if self.has_folder_flags() {
            let message = "--keep-size, --keep-age, --keep-cache-size and --parquet are for a \
                           folder; give -o FOLDER, and --switch-output or --overwrite";
            return Err(UsageError(message.into()));
        }
        Ok(None)
    }

    /// Changes what the other flags have set. `has_own_cache`: the user has named one.
    pub fn apply(
        &self,
        options: &mut Options,
        sampling: &mut Sampling,
        has_own_cache: bool,
    ) -> Result<(), UsageError> {
        options.labels = BTreeMap::from_iter(self.label.iter().cloned());
        if let Some(window) = self.overwrite {
            if let Some(Trigger::Size(_)) = options.rotation.as_ref().and_then(|it| it.trigger) {
                let message = "with --overwrite no file grows, so --switch-output takes no size";
                return Err(UsageError(message.into()));
            }
            options.window = Some(window.unwrap_or_else(|| take_window_of_rings(sampling)));
        }

        let Some(folder) = self.folder(options)? else {
            return Ok(());
        };
        if options.kcore {
            return Err(UsageError(
                "a folder of recordings takes no --kcore; use `ferf buildid-cache --kcore`".into(),
            ));
        }
        options.rotation.get_or_insert_default();
        options.retention = Some(Retention {
            size: self.keep_size.unwrap_or(DEFAULT_RETENTION.size),
            age: self.keep_age.unwrap_or(DEFAULT_RETENTION.age),
            cache_size: self.keep_cache_size.unwrap_or(DEFAULT_RETENTION.cache_size),
        });
        // The cache is trimmed, which the user's own must not be unless they say so.
        if options.names && !has_own_cache {
            options.cache = Some(folder.join(series::CACHE));
        }
        sample_for_weeks(sampling);
        Ok(())
    }

    /// Where the Parquet files go, if they are wanted.
    pub fn parquet_folder(&self, options: &Options) -> Option<PathBuf> {
        let Destination::Path(folder) = &options.destination else {
            return None;
        };
        let named = self.parquet.clone()?;
        Some(named.unwrap_or_else(|| folder.join(series::PARQUET)))
    }
}

/// As in perf, `-m` says how much is kept. The rings themselves are drained, and need their usual
/// size.
fn take_window_of_rings(sampling: &mut Sampling) -> Window {
    let pages = sampling.ring_pages.take();
    let each = pages.map_or(DEFAULT_WINDOW, |pages| pages * sys::process::page_size());
    let cpus = sys::sysfs::Sysfs::local().online_cpus().len();
    Window::Bytes(each.saturating_mul(cpus.max(1)))
}

fn sample_for_weeks(sampling: &mut Sampling) {
    // The default clock cannot be read, and so not be tied to UTC exactly.
    sampling.clock.get_or_insert(CLOCK_MONOTONIC);
    if sampling.method != Method::PerfEvents {
        return;
    }
    if record::sampling::kernel_samples_cgroups() {
        sampling.fields |= SampleType::CGROUP;
        sampling.tracking |= AttrFlags::CGROUP;
    }
    // The rings count as the recorder's memory.
    if sampling.call_graph == CallGraph::Auto
        && let Some(Rate::Frequency(hertz @ ..=LOW_RATE)) = sampling.rate
    {
        let bytes = (hertz.max(16) as usize * STACK_COPY).next_power_of_two();
        let pages = bytes / sys::process::page_size();
        sampling.ring_pages.get_or_insert(pages);
    }
}
