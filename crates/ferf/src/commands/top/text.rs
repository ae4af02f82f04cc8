//! `top --stdio`: the table as text, again and again.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use base::text::{counted, printable};
use perfdata::AttrFlags;
use record::{Target, Tasks};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use sys::{Signal, Signals};
use views::report::Layout;

use crate::feed::{Feed, LACKS_KERNEL, Pulse};
use crate::output;
use browser::{Subject, is_in_background};

/// Lines and columns, where there is no terminal to ask.
const USUAL_SIZE: (usize, usize) = (25, 80);
/// The blank line, the heading, its rule, another blank line, and the cursor's.
const LINES_BESIDE_ROWS: usize = 5;
/// A table's title, and the blank lines before the next.
const LINES_BETWEEN_TABLES: usize = 3;

/// Standard input, from which keys are taken as they are typed.
struct Keys {
    is_open: bool,
    usual: Option<Termios>,
}

impl Keys {
    fn new() -> Keys {
        let is_open = !is_in_background(io::stdin());
        let usual = termios::tcgetattr(io::stdin()).ok().filter(|_| is_open);
        if let Some(mut direct) = usual.clone() {
            direct.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &direct);
        }
        Keys { is_open, usual }
    }

    /// Ends early for a key or a signal.
    fn wait(&mut self, signals: &Signals, until: Instant) -> Option<u8> {
        let (stdin, mut key) = (io::stdin(), [0]);
        let mut watched = vec![PollFd::new(signals, PollFlags::IN)];
        watched.extend(
            (self.is_open && !is_in_background(&stdin)).then(|| PollFd::new(&stdin, PollFlags::IN)),
        );
        _ = poll(
            &mut watched,
            Timespec::try_from(until.saturating_duration_since(Instant::now()))
                .ok()
                .as_ref(),
        );
        watched.get(1).filter(|input| !input.revents().is_empty())?;
        self.is_open = rustix::io::read(&stdin, &mut key) == Ok(1);
        self.is_open.then_some(key[0])
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        if let Some(usual) = self
            .usual
            .as_ref()
            .filter(|_| !is_in_background(io::stdin()))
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
        if feed.is_due() {
            feed.refresh(&mut subject.session, &mut subject.gathered)?;
            let heading = heading(subject, feed, target, has_guests);
            output::to_stdout(|out| Ok(write(out, subject, &heading)?))?;
        }
    }
    Ok(())
}

fn heading(subject: &Subject, feed: &Feed, target: &Target, has_guests: bool) -> String {
    let Pulse {
        samples_a_second,
        kernel,
        user,
        guest_kernel,
        guest_user,
        lost,
        tally,
        ..
    } = feed.pulse;
    let mut text = format!("   PerfTop:{samples_a_second:8.0} irqs/sec  kernel:{kernel:4.1}%");
    if has_guests {
        text +=
            &format!(" us:{user:4.1}% guest kernel:{guest_kernel:4.1}% guest us:{guest_user:4.1}%");
    }
    let events = subject
        .session
        .header
        .events
        .iter()
        .filter(|event| !event.attr.is_dummy());
    let events = events.map(|event| {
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
    });
    let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let watched = match (&target.tasks, &target.cpus) {
        (Tasks::Processes(pids), _) => format!("target_pid: {}", list(pids)),
        (Tasks::Threads(tids), _) => format!("target_tid: {}", list(tids)),
        (Tasks::User(uid), _) => format!("uid: {uid}"),
        (_, Some(cpus)) => format!("all, CPU{}: {cpus}", if cpus.len() > 1 { "s" } else { "" }),
        (_, None) => format!(
            "all, {}",
            counted(sys::sysfs::Sysfs::local().online_cpus().len() as u64, "CPU")
        ),
    };
    let (events, all_lost) = (
        events.collect::<Vec<_>>().join(", "),
        tally.lost + tally.dropped,
    );
    let waiting = if feed.pulse.lacks_kernel {
        format!(" {LACKS_KERNEL}")
    } else {
        String::new()
    };
    text + &format!(" lost: {lost}/{all_lost} [{events}],  ({watched}){waiting}")
}

fn write(out: &mut dyn Write, subject: &Subject, heading: &str) -> io::Result<()> {
    let Subject {
        session,
        gathered,
        zoom,
        ..
    } = subject;
    let size = termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_row > 0 && size.ws_col > 0);
    let (lines, columns) = size.map_or(USUAL_SIZE, |size| (size.ws_row.into(), size.ws_col.into()));
    let room = lines
        .saturating_sub(LINES_BESIDE_ROWS + heading.len() / columns)
        .max(1);
    let events = session
        .header
        .events
        .iter()
        .filter(|event| !event.attr.is_dummy())
        .count();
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
    let (narrowed, mut text) = (
        zoom.profile(&gathered.profile, &session.timeline()),
        Vec::new(),
    );
    let profile = narrowed.as_ref().unwrap_or(&gathered.profile);
    views::report::write(
        &mut text,
        session,
        profile,
        &zoom.spec(&subject.spec),
        &layout,
        0,
    )?;

    let clears =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    writeln!(
        out,
        "{}\n{heading}\n{}\n",
        if clears { "\x1b[H\x1b[2J" } else { "" },
        "-".repeat(columns - 1)
    )?;
    // On a screen, what does not fit would push the busiest rows off its top.
    let is_cut = clears && subject.layout.row_limit.is_none();
    for line in String::from_utf8_lossy(&text)
        .trim_end()
        .lines()
        .take(if is_cut { room } else { usize::MAX })
    {
        writeln!(
            out,
            "{}",
            line.chars()
                .take(if clears { columns } else { usize::MAX })
                .collect::<String>()
        )?;
    }
    Ok(())
}
