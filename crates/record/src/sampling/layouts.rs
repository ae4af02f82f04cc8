//! The events as the rings have their samples, and as the sink gets them.

use std::io;

use perfdata::{Events, SampleType};

use super::options::Sampling;
use super::unwinding::{self, Layouts};
use crate::Result;
use crate::error::IoContext;
use crate::event::{Grouping, WallPart};
use crate::open::OpenEvent;

pub(super) fn describe_layouts(opened: &[OpenEvent], sampling: &Sampling) -> Result<Layouts> {
    let sampled = describe_events(opened)?;
    let mut delivered = sampled.to_vec();
    for (event, open) in delivered.iter_mut().zip(opened) {
        if open.event.is_unwound_live() {
            event.attr = unwinding::as_delivered(event.attr.clone(), sampling);
        }
        // They hold the arguments of the system call.
        if open.event.settings.wall_part == Some(WallPart::SwitchStacks) {
            event.attr.sample_type |= SampleType::REGS_USER;
            event.attr.sample_regs_user = open.event.attr.sample_regs_user;
        }
    }
    Ok(Layouts {
        sampled,
        delivered: Events::new(delivered),
        wall: None,
    })
}

fn describe_events(opened: &[OpenEvent]) -> Result<Events> {
    let mut events = Vec::new();
    for (index, open) in opened.iter().enumerate() {
        let ids: io::Result<_> = open
            .counters
            .iter()
            .map(|counter| counter.fd.id())
            .collect();
        let members = opened[index + 1..]
            .iter()
            .take_while(|next| next.event.grouping == Grouping::Member)
            .count();
        events.push(perfdata::Event {
            attr: open.event.attr.clone(),
            ids: ids.context(|| format!("cannot read the id of {}", open.event.name))?,
            name: open.event.name.as_str().into(),
            group: match &open.event.grouping {
                Grouping::Leader(name) if members > 0 => Some((name.as_str().into(), 1 + members)),
                _ => None,
            },
        });
    }
    Ok(Events::new(events))
}
