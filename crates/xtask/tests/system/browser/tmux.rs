//! A shell in a real terminal, on a tmux server of the test's own.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use xtask::{Result, Run, Scratch, programs};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const PROMPT: &str = "ready>";
const CLEAR: &str = r"printf '\033[H\033[2J'";

pub struct Terminal<'a>(&'a Scratch);

impl<'a> Terminal<'a> {
    /// 80 by 24, in the folder, with `ferf` on the path.
    pub fn open(folder: &'a Scratch) -> Result<Terminal<'a>> {
        std::os::unix::fs::symlink(programs::ferf()?.canonicalize()?, folder.path("ferf"))?;
        let terminal = Terminal(folder);
        let shell = format!(
            "exec env -u NO_COLOR PS1='{PROMPT} ' PATH=\"$PWD:$PATH\" bash --norc --noediting"
        );
        terminal.tmux(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            &shell,
        ])?;
        terminal.shows(&[PROMPT])?;
        Ok(terminal)
    }

    fn tmux(&self, arguments: &[&str]) -> Result<String> {
        let mut tmux = self.0.command("tmux");
        tmux.env("LC_ALL", "C.UTF-8")
            .env("SHELL", "/bin/sh")
            .env_remove("TMUX");
        Ok(tmux
            .arg("-u")
            .arg("-S")
            .arg(self.0.path("tmux.socket"))
            .args(arguments)
            .ok()?
            .stdout)
    }

    /// On a cleared screen.
    pub fn run(&self, line: &str) -> Result<&Self> {
        // Otherwise what the last command left could pass for this one's output.
        self.tmux(&["send-keys", "-l", &format!("{CLEAR}\n")])?;
        self.until("only the prompt", |screen| screen.trim() == PROMPT)?;
        self.tmux(&["send-keys", "-l", &format!("{CLEAR}; {line}")])?;
        self.press("Enter")
    }

    /// tmux's names for keys, separated by spaces. Any other word is typed.
    pub fn press(&self, keys: &str) -> Result<&Self> {
        let mut arguments = vec!["send-keys", "--"];
        arguments.extend(keys.split(' '));
        self.tmux(&arguments)?;
        Ok(self)
    }

    pub fn resize(&self, columns: u32, lines: u32) -> Result<&Self> {
        self.tmux(&[
            "resize-window",
            "-x",
            &columns.to_string(),
            "-y",
            &lines.to_string(),
        ])
        .map(|_| self)
    }

    /// With the escape sequences of its colours.
    pub fn styled(&self) -> Result<String> {
        self.tmux(&["capture-pane", "-p", "-e"])
    }

    /// Waits for a screen that `is_right`, and gives it.
    pub fn until(&self, what: &str, is_right: impl Fn(&str) -> bool) -> Result<String> {
        let start = Instant::now();
        loop {
            let screen = self.tmux(&["capture-pane", "-p"])?;
            if is_right(&screen) {
                return Ok(screen);
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "expected {what} on this screen:\n{screen}"
            );
            sleep(Duration::from_millis(40));
        }
    }

    /// Waits for all of the texts. One that starts with `!` must be absent.
    pub fn shows(&self, texts: &[&str]) -> Result<String> {
        self.until(&format!("{texts:?}"), |screen| {
            texts.iter().all(|text| match text.strip_prefix('!') {
                Some(absent) => !screen.contains(absent),
                None => screen.contains(text),
            })
        })
    }

    /// Waits until the line under the cursor, which is the reversed one, has `text`.
    pub fn selects(&self, text: &str) -> Result {
        self.until(&format!("the cursor on {text:?}"), |_| {
            self.styled().is_ok_and(|it| {
                it.lines()
                    .any(|line| is_reversed(line) && line.contains(text))
            })
        })
        .map(drop)
    }

    /// Waits for the shell, and checks that the command left it a usable terminal.
    pub fn is_given_back(&self, status: i32) -> Result {
        self.until("the prompt", |screen| screen.trim_end().ends_with(PROMPT))?;
        let state = self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"])?;
        ensure!(
            state.trim() == "0 1",
            "the screen or the cursor is not restored: {state}"
        );
        self.tmux(&[
            "send-keys",
            "-l",
            "echo \"status $?.\" $(stty -a | grep -o -- '-\\?icanon\\|-\\?echo ')\n",
        ])?;
        self.shows(&[&format!("status {status}. icanon echo")])
            .map(drop)
    }
}

fn is_reversed(line: &str) -> bool {
    line.contains("[7m") || line.contains(";7m")
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        _ = self.tmux(&["kill-server"]);
    }
}
