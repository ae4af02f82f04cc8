//! `ferf trace` on a command, on running processes or on the whole machine.

use analysis::syscalls::{Descriptors, Grouping, Query};
use base::{Arch, Diagnostic, syscall};
use live::Watch;
use probe::PathProbes;
use profile::Request;
use record::event::{Catalog, Event};
use record::sampling::{CallGraph, Sampling};
use record::{Target, Tasks};
use sys::procfs;

use super::Trace;
use super::event_choice::{CALL_EVENTS, EventChoice};
use crate::commands::record::TRACING_PAGES;
use crate::exit::{Outcome, UsageError};
use crate::flags::sampling::SamplingFlags;
use crate::output::Output;
use crate::{console, recorder};

/// Each line that one of these shows makes it call the kernel, which would be another line.
const TERMINALS: [&str; 9] = [
    "sshd",
    "gnome-terminal",
    "konsole",
    "xterm",
    "alacritty",
    "kitty",
    "foot",
    "tmux",
    "screen",
];

pub fn run(mut trace: Trace) -> anyhow::Result<Outcome> {
    let machine = sys::process::machine_name();
    let arch = Arch::from_uname(&machine).ok_or(analysis::syscalls::Error::UnknownArchitecture)?;
    let choice = EventChoice::take_from(&mut trace.events, arch)?;
    let has_calls = !trace.no_syscalls
        && (trace.syscalls
            || trace.has_summary()
            || choice.names_calls()
            || !choice.has_tracepoints);
    if !has_calls && !choice.has_tracepoints {
        return Err(UsageError(
            "--no-syscalls leaves nothing to trace; add tracepoints with -e".into(),
        )
        .into());
    }

    let catalog = Catalog::local();
    if has_calls {
        // Whether tracing is allowed at all is said before anything about paths.
        catalog.parse(CALL_EVENTS)?;
    }
    let shows_paths = syscall::all(arch)
        .any(|(_, name)| choice.calls.admits(name) && views::syscalls::shows_paths(name, arch));
    let mut probes = None;
    if has_calls && shows_paths && trace.has_lines() && !trace.no_paths {
        probes = install_path_probes(trace.read.quiet);
    }

    let mut events = Vec::new();
    if has_calls {
        events = catalog.parse(CALL_EVENTS)?;
        for event in &mut events {
            event.filter = choice.calls.kernel_filter(arch, probes.is_some());
        }
        // A call's stack is taken once, at its return.
        events[0].settings.call_graph = Some(CallGraph::None);
    }
    if let Some(probes) = &probes {
        for mut event in catalog.parse(&probes.events())? {
            event.settings.call_graph = Some(CallGraph::None);
            events.push(event);
        }
    }
    let events = trace.events.events_after(events, &catalog)?;
    if let Some(event) = events.iter().find(|event| event.tracepoint.is_none()) {
        let message = format!(
            "{} is no tracepoint; sample it with `ferf record`",
            event.name
        );
        return Err(UsageError(message).into());
    }
    watch(&trace, &choice, events, probes.is_some())
}

/// Says why not, where the kernel does not allow them.
pub fn install_path_probes(quiet: bool) -> Option<PathProbes> {
    match PathProbes::install() {
        Ok(probes) => Some(probes),
        // Opening the events will fail, and say so.
        Err(_) if sys::tracefs::Tracefs::find().is_err() => None,
        Err(error) => {
            if !quiet {
                let message =
                    format!("paths are shown as pointers, since they need a kprobe: {error}");
                console::tell(&Diagnostic::note(message).with_remedy("--no-paths silences this"));
            }
            None
        }
    }
}

fn watch(
    trace: &Trace,
    choice: &EventChoice,
    mut events: Vec<Event>,
    has_paths: bool,
) -> anyhow::Result<Outcome> {
    let target = trace.target.target(!trace.command.is_empty(), &events)?;
    let sampling = sampling(trace, &target);
    let has_stacks = events
        .iter()
        .any(|event| event.settings.call_graph.unwrap_or(sampling.call_graph) != CallGraph::None);
    let mut query = trace.query(choice, has_stacks);
    if !target.is_workload() && !matches!(target.tasks, Tasks::Processes(_) | Tasks::Threads(_)) {
        ignore_own_output(trace, &mut query, &mut events);
    }
    query.names_descriptors = has_paths && sees_every_close(trace, &target);

    let is_workload = target.is_workload();
    let mut plan = trace.timing.plan(&trace.command, target)?;
    let output = Output::log(trace.output.as_deref())?;
    let mut notes = Vec::new();
    let names = trace.read.symbols.options();
    let watch = Watch::open(
        events,
        &sampling,
        &mut plan,
        names,
        trace.kernel_syscall_graph,
        &mut notes,
    )?;
    trace.read.tell(&notes);
    let output = output.named_at_once()?;

    let mut pids = Vec::new();
    if query.names_descriptors {
        pids.extend(watch.processes().unwrap_or_default());
    }
    let before: Vec<_> = pids.iter().map(|&pid| procfs::open_files(pid)).collect();
    watch.enable()?;
    for (pid, before) in pids.into_iter().zip(before) {
        // What was the same before and after was so when the events started.
        let after = procfs::open_files(pid);
        let mut descriptors = Descriptors::default();
        for (number, path) in before {
            // A workload's other descriptors are ferf's own, which its `exec` closes.
            if after.get(&number) == Some(&path) && (!is_workload || number <= 2) {
                descriptors.set(number, Some(path.into()));
            }
        }
        query.open_files.insert(pid, descriptors);
    }

    let request = Request {
        forget_exited: true,
        ..trace.read.whole()
    };
    let mut tell = |notice| recorder::show("trace", notice);
    let watched = watch.run(&mut tell, |session, is_done| {
        output.fill(|out| trace.write(out, session, &query, request, is_done))
    })?;
    trace.conclude(&watched.session, &watched.result?);
    Ok(recorder::workload_outcome(watched.ending, trace.read.quiet))
}

fn sampling(trace: &Trace, target: &Target) -> Sampling {
    let mut call_graph = CallGraph::None;
    if trace.asks_for_stacks() && trace.has_lines() {
        call_graph = trace
            .call_graph
            .unwrap_or(CallGraph::Dwarf { stack_size: 8192 });
    }
    let flags = SamplingFlags {
        call_graph: Some(call_graph),
        user_callchains: !trace.kernel_syscall_graph,
        all_cgroups: trace.summary_mode == Grouping::Cgroup,
        no_bpf_event: !trace.kernel_syscall_graph,
        mmap_pages: Some(trace.mmap_pages.unwrap_or(TRACING_PAGES)),
        ..SamplingFlags::default()
    };
    flags.sampling(&trace.target, target)
}

/// Otherwise another thread may close a descriptor unseen, and its name would stay.
fn sees_every_close(trace: &Trace, target: &Target) -> bool {
    target.cpus.is_none()
        && !matches!(target.tasks, Tasks::Threads(_))
        && !trace.target.no_inherit
        && trace.timing.delay.is_none()
        && trace.timing.control.is_none()
}

/// Leaves out ferf, and the terminal that shows its lines.
fn ignore_own_output(trace: &Trace, query: &mut Query, events: &mut [Event]) {
    let own_pid = std::process::id() as i32;
    query.ignored_pids.push(own_pid);
    let is_shown = trace.has_lines() && trace.output.is_none();
    let mut ancestor = own_pid;
    while is_shown && let Some(status) = procfs::status(ancestor) {
        if TERMINALS
            .iter()
            .any(|name| status.name.starts_with(name.as_bytes()))
        {
            query.ignored_pids.push(ancestor);
            let note = format!(
                "leaving out {} ({ancestor}), which shows these lines",
                status.name
            );
            trace.read.tell(&[Diagnostic::note(note)]);
            break;
        }
        ancestor = status.parent;
    }

    // The kernel can filter only by thread, so the analysis drops the other threads.
    let condition = format!("common_pid != {own_pid}");
    for event in events {
        event.filter = Some(match &event.filter {
            Some(filter) => format!("({filter}) && {condition}"),
            None => condition.clone(),
        });
    }
}
