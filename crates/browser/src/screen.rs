//! The terminal: taken over, read from, and given back however ferf ends.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Seek, Stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, Once, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::prelude::{CrosstermBackend, Frame, Line, Rect, Terminal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use sys::{Signal, Signals};

use super::paint;

/// Told the bytes done, and in all.
type Progress<'a> = &'a (dyn Fn(u64, Option<u64>) + Sync);

const PROGRESS_TICK: Duration = Duration::from_millis(100);
const CAUGHT: [Signal; 6] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::TSTP,
    Signal::WINCH,
];

/// While the terminal is taken: the real standard error, and the file that stands in for it.
static TAKEN: Mutex<Option<(OwnedFd, File)>> = Mutex::new(None);

pub enum Input {
    Key(KeyCode),
    /// Ctrl-C.
    Interrupt,
    /// The screen has to be drawn again, or the time is up.
    Nothing,
}

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    keyboard: OwnedFd,
    signals: Signals,
}

/// Keys come from the terminal even where a recording comes through standard input.
fn keyboard() -> io::Result<OwnedFd> {
    if io::stdin().is_terminal() {
        io::stdin().as_fd().try_clone_to_owned()
    } else {
        Ok(File::open("/dev/tty")?.into())
    }
}

/// A job in the background would be stopped as soon as it touched the terminal.
pub fn is_in_background(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp())
}

pub fn is_available() -> bool {
    let is_capable = std::env::var("TERM").is_ok_and(|name| !["", "dumb"].contains(&&*name));
    is_capable
        && io::stdout().is_terminal()
        && keyboard().is_ok_and(|keyboard| !is_in_background(keyboard))
}

fn take() -> io::Result<()> {
    let (real, held) = (
        io::stderr().as_fd().try_clone_to_owned()?,
        memfd_create("stderr", MemfdFlags::CLOEXEC)?,
    );
    terminal::enable_raw_mode()?;
    let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
    rustix::stdio::dup2_stderr(&taken.insert((real, held.into())).1)?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)
}

/// Also prints what was written to standard error in the meantime.
fn give_back() {
    let Some((real, mut held)) = TAKEN.lock().unwrap_or_else(PoisonError::into_inner).take() else {
        return;
    };
    _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    _ = terminal::disable_raw_mode();
    _ = rustix::stdio::dup2_stderr(real);
    _ = held
        .rewind()
        .and_then(|()| io::copy(&mut held, &mut io::stderr()));
}

impl Screen {
    pub fn open() -> anyhow::Result<Screen> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            base::file::before_sudden_end(give_back);
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                usual(panic);
            }));
        });
        let open = || -> io::Result<Screen> {
            let terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(
                32 << 10,
                io::stdout(),
            )))?;
            let screen = Screen {
                terminal,
                keyboard: keyboard()?,
                signals: Signals::catch(&CAUGHT)?,
            };
            take().map(|()| screen)
        };
        open().context("cannot use the terminal; --stdio gives text")
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Whether more keys have been typed already, so that drawing can wait.
    pub fn is_behind(&self) -> bool {
        // crossterm would read for ever from a terminal that has gone.
        self.wait(Some(Duration::ZERO));
        event::poll(Duration::ZERO).unwrap_or(false)
    }

    fn wait(&self, most: Option<Duration>) {
        let mut watched = [
            PollFd::new(&self.keyboard, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        _ = poll(
            &mut watched,
            most.and_then(|most| Timespec::try_from(most).ok()).as_ref(),
        );
        if watched[0]
            .revents()
            .intersects(PollFlags::HUP | PollFlags::ERR)
        {
            give_back();
            sys::die_by(Signal::HUP);
        }
    }

    pub fn input(&mut self, deadline: Option<Instant>) -> io::Result<Input> {
        if !self.is_behind() {
            self.wait(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));
        }
        for signal in self.signals.take() {
            match signal {
                Signal::WINCH => {}
                Signal::TSTP => self.suspend()?,
                _ => {
                    give_back();
                    sys::die_by(signal)
                }
            }
        }
        let Some(Event::Key(key)) = self.is_behind().then(event::read).transpose()? else {
            return Ok(Input::Nothing);
        };
        if !key.modifiers.contains(KeyModifiers::CONTROL) {
            return Ok(Input::Key(key.code));
        }
        match key.code {
            KeyCode::Char('c') => return Ok(Input::Interrupt),
            KeyCode::Char('h') => return Ok(Input::Key(KeyCode::Backspace)),
            KeyCode::Char('z') => rustix::process::kill_current_process_group(Signal::TSTP)?,
            KeyCode::Char('l') => self.repaint()?,
            _ => {}
        }
        Ok(Input::Nothing)
    }

    fn suspend(&mut self) -> io::Result<()> {
        give_back();
        rustix::process::kill_process(rustix::process::getpid(), Signal::STOP)?;
        take()?;
        self.repaint()
    }

    fn repaint(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal
            .resize(Rect::new(0, 0, size.width, size.height))
    }

    /// Shows the progress of `work`. A user who quits meanwhile ends the process, since the engine cannot be stopped.
    pub fn load<T: Send>(
        &mut self,
        title: &str,
        work: impl FnOnce(Progress) -> T + Send,
    ) -> io::Result<T> {
        let (done, total, (sender, results)) =
            (&AtomicU64::new(0), &AtomicU64::new(0), mpsc::channel());
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, move || {
                let result = work(&|read, all| {
                    done.store(read, Relaxed);
                    total.store(all.unwrap_or(0), Relaxed);
                });
                _ = sender.send(result);
            })?;
            loop {
                self.draw(|frame| {
                    draw_progress(frame, title, done.load(Relaxed), total.load(Relaxed))
                })?;
                match results.recv_timeout(PROGRESS_TICK) {
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    result => return result.map_err(io::Error::other),
                }
                if let Input::Interrupt | Input::Key(KeyCode::Char('q') | KeyCode::Esc) =
                    self.input(Some(Instant::now()))?
                {
                    give_back();
                    std::process::exit(0);
                }
            }
        })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn draw_progress(frame: &mut Frame, title: &str, done: u64, total: u64) {
    let area = frame.area();
    let width = u64::from(area.width.saturating_sub(4).min(60));
    let megabytes = |bytes: u64| bytes as f64 / 1e6;
    let (bar, figures) = match (done.min(total) as u128 * width as u128).checked_div(total.into()) {
        Some(full) => (
            "█".repeat(full as usize) + &"░".repeat((width - full as u64) as usize),
            format!("{:.1} of {:.1} MB", megabytes(done), megabytes(total)),
        ),
        None => (String::new(), format!("{:.1} MB", megabytes(done))),
    };
    let lines = [
        Line::from(title),
        Line::from(bar),
        Line::from(figures),
        Line::styled("q quits", paint::faint()),
    ];
    for (line, row) in lines.into_iter().zip(
        area.rows()
            .skip(usize::from(area.height / 2).saturating_sub(2)),
    ) {
        frame.render_widget(line.centered(), row);
    }
}
