//! `top --stdio`: the table as text, again and again.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use base::text::{counted, printable};
use live::{Activity, Feed};
use perfdata::AttrFlags;
use record::{Target, Tasks};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use sys::{Signal, Signals};
use views::report::Layout;

use crate::output;
use crate::recorder::id_list;
use browser::{Subject, is_in_background};

pub const LACKS_KERNEL: &str = "user samples only, until kallsyms is read";

/// Where there is no terminal to ask.
const USUAL_SIZE: Size = Size {
    lines: 25,
    columns: 80,
};
/// The blank line, the heading, its rule, another blank line, and the cursor's.
const LINES_BESIDE_ROWS: usize = 5;
/// A table's title, and the blank lines before the next.
const LINES_BETWEEN_TABLES: usize = 3;

struct Size {
    lines: usize,
    columns: usize,
}

/// Standard input, from which keys are taken as they are typed.
struct Keys {
    is_open: bool,
    /// The terminal's settings, to put back at the end.
    usual: Option<Termios>,
}

impl Keys {
    fn new() -> Keys {
        let is_open = !is_in_background(io::stdin());
        let usual = if is_open {
            termios::tcgetattr(io::stdin()).ok()
        } else {
            None
        };
        if let Some(mut direct) = usual.clone() {
            direct.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &direct);
        }
        Keys { is_open, usual }
    }

    /// Ends early for a key or a signal.
    fn wait(&mut self, signals: &Signals, until: Instant) -> Option<u8> {
        let stdin = io::stdin();
        let mut watched = vec![PollFd::new(signals, PollFlags::IN)];
        if self.is_open && !is_in_background(&stdin) {
            watched.push(PollFd::new(&stdin, PollFlags::IN));
        }
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        _ = poll(&mut watched, timeout.as_ref());
        if watched.get(1)?.revents().is_empty() {
            return None;
        }

        let mut key = [0];
        if rustix::io::read(&stdin, &mut key) != Ok(1) {
            self.is_open = false;
            return None;
        }
        Some(key[0])
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        if let Some(usual) = &self.usual
            && !is_in_background(io::stdin())
        {
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, usual);
        }
    }
}

/// Until `q`, a signal, or the end of the watched tasks.
pub fn run(
    subject: &mut Subject,
    feed: &mut Feed,
    target: &Target,
    has_guests: bool,
) -> anyhow::Result<()> {
    let signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT])?;
    let mut keys = Keys::new();
    while let Some(due) = feed.due() {
        match keys.wait(&signals, due) {
            Some(b'q' | b'Q') => break,
            Some(b'K') => subject.zoom.hides_kernel ^= true,
            Some(b'U') => subject.zoom.hides_user ^= true,
            Some(b'z') => feed.zeroes ^= true,
            _ => {}
        }
        if signals.take().next().is_some() {
            break;
        }
        if due <= Instant::now() {
            feed.refresh(&mut subject.session, &mut subject.gathered)?;
            let heading = heading(subject, feed.activity, target, has_guests);
            output::to_stdout(|out| Ok(write(out, subject, &heading)?))?;
        }
    }
    Ok(())
}

fn heading(subject: &Subject, activity: Activity, target: &Target, has_guests: bool) -> String {
    let Activity {
        samples_a_second,
        kernel,
        user,
        guest_kernel,
        guest_user,
        lost,
        ..
    } = activity;
    let mut text = format!("   PerfTop:{samples_a_second:8.0} irqs/sec  kernel:{kernel:4.1}%");
    if has_guests {
        text +=
            &format!(" us:{user:4.1}% guest kernel:{guest_kernel:4.1}% guest us:{guest_user:4.1}%");
    }

    let events: Vec<String> = sampled_events(subject).map(describe_event).collect();
    text += &format!(" lost: {lost}/{}", activity.tally.all_lost());
    text += &format!(" [{}],  ({})", events.join(", "), describe_target(target));
    if activity.lacks_kernel {
        text += &format!(" {LACKS_KERNEL}");
    }
    text
}

fn sampled_events(subject: &Subject) -> impl Iterator<Item = &perfdata::Event> {
    let events = subject.session.header.events.iter();
    events.filter(|event| !event.attr.is_dummy())
}

fn describe_event(event: &perfdata::Event) -> String {
    let unit = if event.attr.flags.contains(AttrFlags::FREQ) {
        "Hz"
    } else {
        ""
    };
    format!(
        "{}{unit} {}",
        event.attr.sample_period,
        printable(&event.name)
    )
}

fn describe_target(target: &Target) -> String {
    match (&target.tasks, &target.cpus) {
        (Tasks::Processes(pids) | Tasks::Found(pids), _) => {
            format!("target_pid: {}", id_list(pids))
        }
        (Tasks::Threads(tids), _) => format!("target_tid: {}", id_list(tids)),
        (Tasks::User(uid), _) => format!("uid: {uid}"),
        (_, Some(cpus)) if cpus.len() > 1 => format!("all, CPUs: {cpus}"),
        (_, Some(cpu)) => format!("all, CPU: {cpu}"),
        (_, None) => {
            let online = sys::sysfs::Sysfs::local().online_cpus();
            format!("all, {}", counted(online.len() as u64, "CPU"))
        }
    }
}

fn terminal_size() -> Size {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_row > 0 && size.ws_col > 0 => Size {
            lines: size.ws_row.into(),
            columns: size.ws_col.into(),
        },
        _ => USUAL_SIZE,
    }
}

fn write(out: &mut dyn Write, subject: &Subject, heading: &str) -> io::Result<()> {
    let Size { lines, columns } = terminal_size();
    let room = lines
        .saturating_sub(LINES_BESIDE_ROWS + heading.len() / columns)
        .max(1);
    let tables = tables(subject, room)?;

    let is_screen =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    let mut max_lines = usize::MAX;
    let mut max_columns = usize::MAX;
    if is_screen {
        write!(out, "\x1b[H\x1b[2J")?;
        max_columns = columns;
        // What does not fit would push the busiest rows off the top.
        if subject.layout.row_limit.is_none() {
            max_lines = room;
        }
    }

    writeln!(out, "\n{heading}\n{}\n", "-".repeat(columns - 1))?;
    for line in tables.trim_end().lines().take(max_lines) {
        writeln!(out, "{}", String::from_iter(line.chars().take(max_columns)))?;
    }
    Ok(())
}

/// A table for each event. Together they take about `room` lines.
fn tables(subject: &Subject, room: usize) -> io::Result<String> {
    let Subject {
        session,
        gathered,
        zoom,
        ..
    } = subject;
    let events = sampled_events(subject).count();
    let keeps_titles = events > 1;
    let rows = if keeps_titles {
        (room / events).saturating_sub(LINES_BETWEEN_TABLES).max(1)
    } else {
        room
    };
    let layout = Layout {
        quiet: true,
        keeps_titles,
        row_limit: subject.layout.row_limit.or(Some(rows)),
        ..subject.layout.clone()
    };

    let narrowed = zoom.profile(&gathered.profile, session);
    let profile = narrowed.as_ref().unwrap_or(&gathered.profile);
    let mut text = Vec::new();
    views::report::write(
        &mut text,
        session,
        profile,
        &zoom.spec(&subject.spec),
        &layout,
        0,
    )?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
