//! The events that are opened beside the user's, and those that the sink sees in their place.

use std::sync::Arc;

use base::Diagnostic;
use perfdata::attr::{SW_CONTEXT_SWITCHES, TYPE_SOFTWARE};
use perfdata::wall::Role;
use perfdata::{AttrFlags, EventAttr, Events, ReadFormat, SampleType};
use sys::sysfs::Sysfs;
use sys::tracefs::Tracefs;
use tracefmt::{Format, Layout};

use super::level::WAKEUP_TRACEPOINT;
use crate::event::{Catalog, Cpus, Event, WallPart};
use crate::open::OpenEvent;
use crate::sample_options::{CallGraph, MAX_STACK_SIZE};
use crate::sampling::configure::{Timing, copy_stack};
use crate::sampling::options::{CLOCK_MONOTONIC, Method, Sampling, Wall, WallLevel};
use crate::target::{Scope, Thread};
use crate::{Error, Result, Target};

/// What the unwinder needs to know to make samples of waits.
#[derive(Clone)]
pub struct WallEvents {
    pub wall: Wall,
    /// By event, as they were opened. The samples of one without a part pass unchanged.
    pub parts: Vec<Option<WallPart>>,
    /// As the sink gets them.
    pub written: Events,
    /// Those that exist already.
    pub threads: Vec<Thread>,
    /// New threads are followed.
    pub follows_children: bool,
    /// The events are on from the first record.
    pub starts_itself: bool,
    pub clock: i32,
    wakeup_format: Option<Arc<Format>>,
}

impl WallEvents {
    /// The woken thread, and the `common_flags`.
    pub fn wakeup(&self, raw: &[u8]) -> Option<(i32, u64)> {
        let format = self.wakeup_format.as_ref()?;
        let field = |name| format.integer_field(name, raw, Layout::NATIVE);
        Some((field("pid")? as i32, field("common_flags")?))
    }
}

/// Changes what the user's own events need, to stand in one file with the others.
pub(in crate::sampling) fn adjust(
    sampling: &mut Sampling,
    timing: &mut Timing,
    events: &[Event],
    target: &Target,
) -> Result<()> {
    let conflict = if sampling.method == Method::Ptrace {
        Some("perf events, so not `--sampler ptrace`")
    } else if target.cpus.is_some() || events.iter().any(|event| event.cgroup.is_some()) {
        Some("every switch of a thread, so neither -C nor -G; name processes with -p, or use -a")
    } else if sampling.omitted_fields.contains(SampleType::TIME) {
        Some("timestamps, so not --no-timestamp")
    } else {
        None
    };
    if let Some(need) = conflict {
        return Err(Error::Usage(format!("recording waits needs {need}")));
    }

    sampling.fields |= SampleType::CPU | SampleType::IDENTIFIER;
    // Sleeping threads are read by this clock too, and user space cannot read the default one.
    sampling.clock.get_or_insert(CLOCK_MONOTONIC);
    // This gives maps and tasks an event of their own, which copies of stacks cannot crowd out.
    timing.pausable = true;
    Ok(())
}

/// `events` are configured, and the last of them tracks maps and tasks.
pub(in crate::sampling) fn add_events(events: &mut Vec<Event>, wall: Wall) -> Result<()> {
    let first = events[0].attr.clone();
    if let [sampled @ .., tracking] = &mut events[..] {
        tracking.settings.wall_part = Some(WallPart::Tracking);
        if wall.role == Role::WallClock {
            sampled[0].settings.wall_part = Some(WallPart::Running);
        }
    }

    let switches = Event {
        name: "context-switches".into(),
        attr: EventAttr {
            kind: TYPE_SOFTWARE,
            config: SW_CONTEXT_SWITCHES,
            ..EventAttr::default()
        },
        ..Event::default()
    };
    // It takes no samples. A dummy would do, but `--delay` and `--control` leave those on.
    let mut carrier = helper(&switches, WallPart::Switches, &first);
    carrier.attr.sample_period = 0;
    carrier.attr.flags |=
        AttrFlags::CONTEXT_SWITCH | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    events.push(carrier);

    if wall.level >= WallLevel::Stacks {
        events.push(with_stack(helper(
            &switches,
            WallPart::SwitchStacks,
            &first,
        ))?);
    }
    if wall.level == WallLevel::Wakers {
        for mut waking in Catalog::local().parse(WAKEUP_TRACEPOINT)? {
            waking.attr.sample_type = SampleType::RAW;
            events.push(with_stack(helper(&waking, WallPart::WakerStacks, &first))?);

            // The waker may be any task, or an interrupt of none.
            let mut all = helper(&waking, WallPart::Wakeups, &first);
            all.attr.flags -= AttrFlags::INHERIT | AttrFlags::ENABLE_ON_EXEC;
            all.cpus = Cpus::Whole(Sysfs::local().online_cpus());
            events.push(all);
        }
    }
    Ok(())
}

/// It samples every hit, follows the threads that `like` does, and has the same sample id.
fn helper(event: &Event, part: WallPart, like: &EventAttr) -> Event {
    let fields = SampleType::IDENTIFIER
        | SampleType::IP
        | SampleType::TID
        | SampleType::TIME
        | SampleType::ID
        | SampleType::STREAM_ID
        | SampleType::CPU
        | SampleType::CGROUP;
    let flags = AttrFlags::SAMPLE_ID_ALL
        | AttrFlags::USE_CLOCKID
        | AttrFlags::INHERIT
        | AttrFlags::ENABLE_ON_EXEC;
    let mut helper = event.clone();
    helper.attr.sample_period = 1;
    helper.attr.sample_type |= like.sample_type & fields;
    helper.attr.flags = like.flags & flags;
    helper.attr.clockid = like.clockid;
    helper.attr.read_format = ReadFormat::ID;
    helper.settings.exact_levels = true;
    helper.settings.wall_part = Some(part);
    helper
}

fn with_stack(mut event: Event) -> Result<Event> {
    copy_stack(&mut event.attr, MAX_STACK_SIZE)?;
    event.attr.sample_type |= SampleType::CALLCHAIN | SampleType::REGS_USER;
    event.attr.wakeup_events = 1;
    event.settings.call_graph = Some(CallGraph::Auto);
    Ok(event)
}

/// A lost stack otherwise goes unmentioned, as one more that was thinned out.
pub(in crate::sampling) fn check_room(opened: &[OpenEvent], ring: usize) -> Option<Diagnostic> {
    let mut sizes = opened.iter().map(|it| it.event.attr.sample_stack_user);
    if sizes.all(|size| (size as usize) < ring / 2) {
        return None;
    }
    let message = format!(
        "a ring buffer of {} KiB has no room for stacks, so only long waits will have theirs",
        ring / 1024
    );
    Some(Diagnostic::warning(message).with_remedy("give -m 256K or more"))
}

/// `delivered` are the opened events once their samples are unwound.
pub(in crate::sampling) fn describe(
    wall: Wall,
    opened: &[OpenEvent],
    delivered: &Events,
    scope: &Scope,
    target: &Target,
) -> Result<WallEvents> {
    let parts: Vec<_> = opened
        .iter()
        .map(|it| it.event.settings.wall_part)
        .collect();
    let carrier = parts.iter().position(|&it| it == Some(WallPart::Switches));
    let Some(carrier) = carrier.map(|index| &opened[index]) else {
        return Err(Error::Failed("the threads have all ended".into()));
    };

    let mut threads: Vec<Thread> = match &scope.threads {
        _ if target.is_workload() => Vec::new(),
        Some(_) => (carrier.counters.iter().filter_map(|it| it.place.thread)).collect(),
        None => Scope::all_threads().threads.unwrap_or_default(),
    };
    threads.sort();
    threads.dedup();

    let attr = &carrier.event.attr;
    Ok(WallEvents {
        wall,
        written: written_events(wall.role, &parts, delivered),
        parts,
        threads,
        follows_children: scope.threads.is_none() || attr.flags.contains(AttrFlags::INHERIT),
        starts_itself: carrier.starts_itself(),
        clock: attr.clockid,
        wakeup_format: wakeup_format(opened)?.map(Arc::new),
    })
}

/// The new events take over the ids of those that they are made of, so that the few records of
/// those that do pass belong to some event.
fn written_events(role: Role, parts: &[Option<WallPart>], delivered: &Events) -> Events {
    let mut events = Vec::new();
    let mut span_ids = Vec::new();
    let mut wakeup_ids = Vec::new();
    for (event, part) in delivered.iter().zip(parts) {
        match part {
            None | Some(WallPart::Tracking) => events.push(event.clone()),
            Some(WallPart::Wakeups | WallPart::WakerStacks) => wakeup_ids.extend(&event.ids),
            Some(_) => span_ids.extend(&event.ids),
        }
    }

    let mut like = delivered[0].attr.clone();
    like.sample_type |= SampleType::CALLCHAIN;
    let mut made = vec![role.event(&like, span_ids)];
    if !wakeup_ids.is_empty() {
        made.push(Role::Wakeups.event(&like, wakeup_ids));
    }
    for event in &mut made {
        event.attr.sample_stack_user = MAX_STACK_SIZE;
        event.attr.sample_type |= like.sample_type & SampleType::CGROUP;
    }
    if role == Role::WallClock {
        made[0].attr.flags |= like.flags & AttrFlags::CONTEXT_SWITCH;
    }
    let before_tracking = events.len().saturating_sub(1);
    events.splice(before_tracking..before_tracking, made);
    Events::new(events)
}

fn wakeup_format(opened: &[OpenEvent]) -> Result<Option<Format>> {
    let mut events = opened.iter().map(|open| &open.event);
    let waking = events.find(|event| event.settings.wall_part == Some(WallPart::Wakeups));
    let Some(name) = waking.and_then(|event| event.tracepoint.as_ref()) else {
        return Ok(None);
    };
    let unreadable = |cause: String| Error::Failed(format!("cannot read {name}: {cause}"));
    let text = Tracefs::find().and_then(|tracefs| tracefs.format(name));
    let text = text.map_err(|error| unreadable(error.to_string()))?;
    let format = Format::parse(&text).map_err(|error| unreadable(error.to_string()))?;
    Ok(Some(format))
}
