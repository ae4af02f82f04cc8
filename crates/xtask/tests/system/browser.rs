//! The browser and `top`, driven through a real terminal.

mod agreement;
mod tmux;

use anyhow::ensure;
use tmux::Terminal;
use xtask::{Result, Run, Scratch};

use crate::export::recordings;

const SIFT: &str = "::sift";

fn with_workload() -> Result<Scratch> {
    let folder = Scratch::new()?;
    folder.compile_with(
        "g++",
        "work",
        include_str!("browser/work.cc"),
        "-std=c++17 -O0 -g",
    )?;
    Ok(folder)
}

/// Two commands and two events. A fifth of the time goes to a program without symbols.
fn with_recording() -> Result<Scratch> {
    let folder = with_workload()?;
    folder
        .command("g++")
        .words("-std=c++17 -O0 -s -Wl,--build-id=0x0123456789abcdef -o bare work.c")
        .ok()?;
    folder.write("both.sh", "./work 80; ./bare 20")?;
    folder.ferf("record -g -e cpu-clock:u,page-faults:u -- sh both.sh")?;
    Ok(folder)
}

/// The percentage at the start of the row that has `name`.
fn share(screen: &str, name: &str) -> Option<f64> {
    let row = screen.lines().find(|row| row.contains(name))?;
    row.trim_start_matches([' ', '+', '-'])
        .split('%')
        .next()?
        .parse()
        .ok()
}

fn comes_before(screen: &str, first: &str, second: &str) -> bool {
    screen
        .find(first)
        .zip(screen.find(second))
        .is_some_and(|(first, second)| first < second)
}

#[test]
fn a_report_folds_zooms_and_explains() -> Result {
    let folder = with_recording()?;
    let text = folder.ferf("report --stdio --no-children -g none")?.stdout;
    let terminal = Terminal::open(&folder)?;
    // Without the limit, a stray sample gives `round_trip` or `main` a row of its own.
    terminal.run("ferf report --no-children --percent-limit 1")?;
    let first = terminal.shows(&["[1/2] Samples: ", "Overhead", "tidy", "unnamed"])?;
    assert_eq!(
        (share(&first, SIFT), share(&first, "tidy")),
        (share(&text, SIFT), share(&text, "tidy"))
    );
    terminal.shows(&["Ledger<…>::sift"])?;
    terminal
        .press("w")?
        .shows(&["std::allocator<int>", "Object: "])?;
    terminal.press("Space Escape")?.shows(&["!Object: "])?;

    terminal.press("+")?.until("the callers", |screen| {
        comes_before(screen, "round_trip", "main")
    })?;
    terminal.press("x")?.until("the callees", |screen| {
        comes_before(screen, "main", "round_trip")
    })?;
    terminal.press("C")?.shows(&["!round_trip"])?;
    terminal.press("E")?.until("two open rows", |screen| {
        screen.matches("round_trip").count() > 1
    })?;
    terminal
        .press("C / tid Enter")?
        .shows(&["tidy", "!::sift", "names with \"tid\""])?;
    terminal.press("Left Home")?.selects(SIFT)?;
    terminal.press("d")?.shows(&["in work", "!bare"])?;
    terminal.press("d")?.shows(&["bare"])?;
    terminal
        .press("Enter")?
        .shows(&["Annotate ", "Zoom into thread work", "Zoom into work"])?;
    terminal
        .press("Down Down Enter")?
        .shows(&["thread work", "!bare", "!Menu"])?;
    terminal.press("t")?.shows(&["bare"])?;
    terminal.press("Tab")?.shows(&["[2/2]", "page-faults"])?;
    terminal.press("Tab u")?.shows(&["no name in bare"])?;
    terminal.press("q h")?.shows(&["Keys", "flame graph"])?;
    terminal.press("q i")?.shows(&["os release"])?;

    terminal
        .press("q g")?
        .shows(&["▏all", "▏main", "▏round_trip", "▏tidy", "▏bare"])?;
    terminal
        .press("Up Enter")?
        .shows(&["zoomed", "▏tidy", "!▏bare"])?;
    terminal.press("Escape")?.shows(&["▏bare"])?;
    terminal.press("q")?.shows(&["Overhead"])?;

    terminal.resize(160, 50)?.until("a wider table", |screen| {
        screen.lines().any(|row| row.contains("std::map"))
    })?;
    terminal.resize(9, 3)?.press("g h q q E Enter Escape")?;
    terminal
        .resize(80, 24)?
        .shows(&["[1/2] Samples: ", "help (h)"])?;

    folder.ferf("record -e task-clock:u -o other.data -- ./work 5")?;
    terminal.press("s")?.shows(&["other.data", "perf.data"])?;
    terminal.press("Enter")?.shows(&["task-clock"])?;
    terminal.press("q")?.is_given_back(0)
}

#[test]
fn code_is_shown_with_its_heat_jumps_and_calls() -> Result {
    let folder = with_recording()?;
    let terminal = Terminal::open(&folder)?;
    terminal
        .run("ferf annotate round_trip")?
        .shows(&["Percent", "tidy();", "call"])?;
    // The cursor starts on a sampled instruction, if there is one.
    terminal.press("Home / call Enter")?.selects("sift")?;
    terminal
        .press("Enter")?
        .shows(&["the hot line", "local period"])?;
    terminal.press("Home")?.until("red", |_| {
        terminal.styled().is_ok_and(|it| it.contains("[38;5;1m"))
    })?;
    terminal.press("H Tab")?.shows(&["Hottest 2 of"])?;
    terminal.press("s")?.shows(&["!the hot line"])?;
    terminal.press("/ jle Enter")?.shows(&["┌─→", "└──"])?;
    terminal.press("Enter")?.shows(&["!┌─→"])?;
    terminal.press("t")?.shows(&["Samples │"])?;
    terminal.press("Left")?.selects("sift")?;
    terminal.press("q")?.is_given_back(0)?;

    terminal.run("ferf annotate tidi")?.shows(&["tidy"])?;
    terminal.is_given_back(1)?;

    terminal
        .run("NO_COLOR=1 ferf report --no-children")?
        .selects(SIFT)?;
    for (keys, text) in [
        ("E", "round_trip"),
        ("g", "▏all"),
        ("q Home a", "the hot line"),
    ] {
        terminal.press(keys)?.shows(&[text])?;
        let styled = terminal.styled()?;
        ensure!(
            !styled.contains("8;5;"),
            "colours under NO_COLOR:\n{styled:?}"
        );
    }
    terminal.press("C-c")?.is_given_back(0)
}

#[test]
fn the_terminal_is_used_only_when_wanted_and_always_given_back() -> Result {
    let folder = with_workload()?;
    let terminal = Terminal::open(&folder)?;
    terminal
        .run("ferf profile -e cpu-clock:u -- ./work 30")?
        .shows(&["help (h)", SIFT])?;
    terminal.press("C-z")?.is_given_back(128 + 19)?;
    terminal.run("fg")?.shows(&["help (h)", SIFT])?;
    terminal.press("q")?.is_given_back(0)?;

    for (signal, number) in [("TERM", 15), ("HUP", 1)] {
        terminal
            .run("sh -c 'echo $$ > pid; exec ferf report'")?
            .shows(&["help (h)"])?;
        folder
            .command("sh")
            .args(["-c", &format!("kill -{signal} $(cat pid)")])
            .ok()?;
        terminal.is_given_back(128 + number)?;
    }

    folder.ferf("record -e cpu-clock:u -o piped.data -- ./work 3")?;
    terminal
        .run("cat piped.data | ferf report -i -")?
        .shows(&["help (h)", SIFT])?;
    terminal.press("q")?.is_given_back(0)?;
    terminal
        .run("ferf record -q -e cpu-clock:u -o - -- ./work 0 | ferf report -i -")?
        .shows(&["Reading", " MB"])?;
    folder.write("stop", "")?;
    terminal.shows(&["help (h)"])?;
    terminal.press("q")?.is_given_back(0)?;

    // Without call graphs, a report fits on the screen.
    folder.ferf("record -e cpu-clock:u -- ./work 10")?;
    folder.ferf("config tui.annotate=off")?;
    for line in [
        "ferf report -s dso --stdio",
        "ferf report -s dso | cat",
        "ferf config tui.report=off; ferf report -s dso",
    ] {
        terminal
            .run(&format!("({line}) && echo printed"))?
            .shows(&["printed\n", "# Overhead"])?;
        terminal.is_given_back(0)?;
    }
    terminal.run("ferf annotate tidy")?.shows(&["ret"])?;
    terminal.is_given_back(0)?;
    terminal.run("ferf report --tui")?.shows(&["help (h)"])?;
    terminal.press("q")?.is_given_back(0)
}

#[test]
fn a_wall_clock_report_switches_between_cpu_and_waiting() -> Result {
    let folder = Scratch::new()?;
    recordings::write_wall_clock(&folder, "perf.data", 100)?;
    let terminal = Terminal::open(&folder)?;
    let flags = "--no-children -s sym";
    let both = terminal
        .run(&format!("ferf report {flags}"))?
        .shows(&["CPU and waiting (W)", "take"])?;
    assert_eq!(share(&both, "take"), Some(32.0));

    for (status, states, function) in [
        ("only CPU", "running", "] produce"),
        (
            "only waiting",
            "runnable,sleeping,uninterruptible",
            "] take",
        ),
    ] {
        let screen = terminal.press("W")?.shows(&[status])?;
        let line = format!("report --stdio -g none {flags} --state {states}");
        let expected = share(&folder.ferf(&line)?.stdout, function);
        assert!(expected.is_some());
        assert_eq!(share(&screen, function), expected, "{screen}");
    }
    terminal
        .press("g")?
        .shows(&["▏[sleeping, lock: futex]", "100.00%  570.00 ms  all"])?;
    terminal.press("W W")?.shows(&["▏produce", "![sleeping"])?;
    terminal.press("q q")?.is_given_back(0)
}

#[test]
fn the_keys_for_stacks_give_the_figures_of_the_flags() -> Result {
    let folder = Scratch::new()?;
    recordings::write_phases(&folder)?;
    let terminal = Terminal::open(&folder)?;
    let report = "report -i phases.data --symfs . --no-children -s sym";
    terminal
        .run(&format!("ferf {report}"))?
        .selects("lib_pixel")?;

    for (keys, status, flags, function) in [
        ("Home H", "hide lib_pixel", "--hide lib_pixel", "lib_span"),
        (
            "Home l",
            "collapse ",
            "--collapse /tmp/perf-10.map",
            "lib_fill",
        ),
        ("Home Down o", "focus ns::expr", "--focus ns::expr", "expr"),
    ] {
        let screen = terminal.press(keys)?.shows(&[status])?;
        let text = folder.ferf(&format!("{report} --stdio -q -g none {flags}"))?;
        let expected = share(&text.stdout, function);
        assert!(expected.is_some(), "{flags}");
        assert_eq!(share(&screen, function), expected, "{screen}");
        terminal.press("b")?.shows(&["!(b)", "lib_pixel"])?;
    }

    terminal.resize(160, 24)?.press("g")?;
    terminal.until("a recursion", |screen| screen.matches("▏term").count() == 2)?;
    terminal.press("R")?.until("no recursion", |screen| {
        screen.matches("▏term").count() == 1
    })?;
    // The root is no function, and a search minds the case.
    for (text, share) in [("all", "0.00%"), ("DRAW", "0.00%"), ("draw", "44.12%")] {
        terminal
            .press(&format!("/ {text} Enter"))?
            .shows(&[&format!(" {share} under \"{text}\"")])?;
    }
    terminal.press("q q")?.is_given_back(0)
}

/// Whether the workload's hot function has about its three quarters.
fn has_settled(screen: &str) -> bool {
    share(screen, "Ledger<").is_some_and(|share| (60.0..90.0).contains(&share))
}

#[test]
fn top_is_live_and_forgets() -> Result {
    let folder = with_workload()?;
    let work = folder.command(folder.path("work")).arg("0").start()?;
    let terminal = Terminal::open(&folder)?;
    let pid = work.id();

    terminal
        .run(&format!(
            "ferf top --stdio -d 0.2 -E 1 -e cpu-clock -t {pid}"
        ))?
        .until("3:1", has_settled)?;
    terminal.shows(&["PerfTop:", &format!("tid: {pid})"), "!tidy"])?;
    terminal.press("q")?.is_given_back(0)?;

    // Stack copies overflow a ring of four pages at once.
    let lossy =
        format!("ferf top -d 0.2 -m 4 -F max --call-graph dwarf,8000 -e cpu-clock -p {pid}");
    terminal
        .run(&lossy)?
        .shows(&["lost: ", "!lost: 0/", "Children"])?;
    terminal.press("q")?.is_given_back(0)?;

    // At this rate a ring lasts for seconds.
    terminal
        .run(&format!(
            "ferf top -d 0.2 -F 1000 -g --no-children -e cpu-clock -p {pid}"
        ))?
        .until("3:1", has_settled)?;
    terminal
        .press("Home +")?
        .shows(&["round_trip", "lost: 0/0"])?;
    terminal.press("C U")?.shows(&["no user", "!tidy"])?;
    terminal.press("U Home")?.selects(SIFT)?;
    let first = terminal.press("a")?.shows(&["the hot line", " samples"])?;
    terminal.until("new samples in the code", |screen| {
        screen.contains("the hot line") && screen != first
    })?;
    terminal.press("q")?;

    folder.write("later", "")?;
    terminal.until("old counts fading", |screen| {
        comes_before(screen, "afterwards", SIFT)
    })?;
    terminal
        .press("z")?
        .shows(&["[z]", "afterwards", "!::sift"])?;
    drop(work);
    terminal.shows(&["the tasks have ended"])?;
    terminal.press("q")?.is_given_back(0)
}

#[test]
fn a_wall_clock_profile_opens_with_its_split() -> Result {
    let folder = Scratch::new()?;
    folder.compile("split", include_str!("wall/split.c"), "-O2 -pthread")?;
    folder.ferf("record --wall --wall-level switches ./split 4 20000")?;
    let terminal = Terminal::open(&folder)?;
    terminal.run("ferf report")?;
    terminal.shows(&["Runnable", "spare-* (idle)", "spare-1", "idle shown (I)"])?;
    terminal
        .press("I")?
        .shows(&["!spare-1", "wait_for_lock", "idle hidden (I)"])?;
    terminal.press("I")?.shows(&["spare-1"])?;
    Ok(())
}
