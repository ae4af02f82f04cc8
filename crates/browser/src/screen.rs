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

use crate::paint;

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

/// Set while the terminal is taken.
static TAKEN: Mutex<Option<HeldStderr>> = Mutex::new(None);

/// Messages would garble the screen, so they wait in a file until it is given back.
struct HeldStderr {
    real: OwnedFd,
    messages: File,
}

pub enum Input {
    Key(KeyCode),
    /// Ctrl-C.
    Interrupt,
    /// The screen has to be drawn again, or the time is up.
    Nothing,
}

/// The terminal in raw mode, on its alternate screen. There is at most one at a time.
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

/// Whether there is a terminal that the browser can use.
pub fn is_available() -> bool {
    let is_capable = std::env::var("TERM").is_ok_and(|name| !["", "dumb"].contains(&&*name));
    is_capable
        && io::stdout().is_terminal()
        && keyboard().is_ok_and(|keyboard| !is_in_background(keyboard))
}

fn take() -> io::Result<()> {
    let held = HeldStderr {
        real: io::stderr().as_fd().try_clone_to_owned()?,
        messages: memfd_create("stderr", MemfdFlags::CLOEXEC)?.into(),
    };
    terminal::enable_raw_mode()?;
    let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
    let held = taken.insert(held);
    rustix::stdio::dup2_stderr(&held.messages)?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)
}

/// Also prints what was written to standard error in the meantime.
fn give_back() {
    let Some(mut held) = TAKEN.lock().unwrap_or_else(PoisonError::into_inner).take() else {
        return;
    };
    // The terminal may be gone, and each step is worth trying without the others.
    _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    _ = terminal::disable_raw_mode();
    _ = rustix::stdio::dup2_stderr(held.real);
    if held.messages.rewind().is_ok() {
        _ = io::copy(&mut held.messages, &mut io::stderr());
    }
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
        Screen::take_over().context("cannot use the terminal; --stdio gives text")
    }

    fn take_over() -> io::Result<Screen> {
        let out = BufWriter::with_capacity(32 << 10, io::stdout());
        let screen = Screen {
            terminal: Terminal::new(CrosstermBackend::new(out))?,
            keyboard: keyboard()?,
            signals: Signals::catch(&CAUGHT)?,
        };
        take()?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Whether more keys have been typed already, so that drawing can wait.
    pub fn has_pending_input(&self) -> bool {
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

    /// Waits for a key until `deadline`, and meanwhile obeys signals.
    pub fn input(&mut self, deadline: Option<Instant>) -> io::Result<Input> {
        if !self.has_pending_input() {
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

        if !self.has_pending_input() {
            return Ok(Input::Nothing);
        }
        let Event::Key(key) = event::read()? else {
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

    /// Shows the progress of `work`. A user who quits meanwhile ends the process, since the
    /// engine cannot be stopped.
    pub fn load<T: Send>(
        &mut self,
        title: &str,
        work: impl FnOnce(Progress) -> T + Send,
    ) -> io::Result<T> {
        let done = &AtomicU64::new(0);
        let total = &AtomicU64::new(0);
        let (sender, results) = mpsc::channel();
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
    let width = area.width.saturating_sub(4).min(60);
    let mut bar = String::new();
    let mut figures = format!("{:.1} MB", done as f64 / 1e6);
    if total > 0 {
        let full = (u128::from(done.min(total)) * u128::from(width) / u128::from(total)) as usize;
        bar = "█".repeat(full) + &"░".repeat(usize::from(width) - full);
        figures = format!("{:.1} of {:.1} MB", done as f64 / 1e6, total as f64 / 1e6);
    }

    let lines = [
        Line::from(title),
        Line::from(bar),
        Line::from(figures),
        Line::styled("q quits", paint::faint()),
    ];
    let top = usize::from(area.height / 2).saturating_sub(2);
    for (line, row) in lines.into_iter().zip(area.rows().skip(top)) {
        frame.render_widget(line.centered(), row);
    }
}
