//! Which event of each recording is compared with which of the baseline.

use base::Diagnostic;
use base::text::printable;
use perfdata::wall::Role;
use perfdata::{AttrFlags, Event, attr};

use super::Recording;

/// For each recording, an index into its events. The baseline's is always there.
pub type Pairing = Vec<Option<usize>>;

pub struct Paired {
    /// One for each event of the baseline that some other recording has too.
    pub pairings: Vec<Pairing>,
    /// A recording shares no event with the baseline, so their first events were paired.
    pub mixes_events: bool,
}

pub fn pair(recordings: &[Recording], diagnostics: &mut Vec<Diagnostic>) -> Paired {
    let baseline = &recordings[0];
    let ours = candidates(baseline);
    let mut pairings: Vec<Pairing> = ours.iter().map(|&index| vec![Some(index)]).collect();
    let mut mixes_events = false;

    for other in &recordings[1..] {
        let mut unpaired = candidates(other);
        let mut partners = Vec::new();
        for &index in &ours {
            let same = unpaired
                .iter()
                .position(|&theirs| is_same(event(baseline, index), event(other, theirs)));
            partners.push(same.map(|place| unpaired.remove(place)));
        }

        if partners.iter().all(Option::is_none) && !ours.is_empty() && !unpaired.is_empty() {
            let theirs = unpaired.remove(0);
            partners[0] = Some(theirs);
            mixes_events = true;
            let warning = Diagnostic::warning(format!(
                "comparing different events: {} and {}",
                title(baseline, ours[0]),
                title(other, theirs)
            ));
            diagnostics.push(warning.with_remedy("record both with the same -e, as the same user"));
        }

        for ((pairing, partner), &index) in pairings.iter_mut().zip(partners).zip(&ours) {
            if partner.is_none() {
                diagnostics.push(not_compared(baseline, index, other));
            }
            pairing.push(partner);
        }
        for index in unpaired {
            diagnostics.push(not_compared(other, index, baseline));
        }
    }

    pairings.retain(|pairing| pairing[1..].iter().any(Option::is_some));
    Paired {
        pairings,
        mixes_events,
    }
}

/// The events with samples; in a recording without any, all that could have had some.
fn candidates(recording: &Recording) -> Vec<usize> {
    let events = &recording.session.header.events;
    let all = 0..events.len();
    if recording.is_empty() {
        return all
            .filter(|&index| !events[index].attr.is_dummy())
            .collect();
    }
    let contexts = recording.profile.contexts();
    all.filter(|&index| contexts.iter().any(|context| context.event == index))
        .collect()
}

/// Recorders spell an event in their own ways, and its precision changes no count.
fn is_same(a: &Event, b: &Event) -> bool {
    let modes = AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL;
    if a.attr.flags & modes != b.attr.flags & modes {
        return false;
    }
    if Role::of(&a.attr) != Role::of(&b.attr) {
        return false;
    }
    match a.attr.kind {
        attr::TYPE_HARDWARE | attr::TYPE_SOFTWARE | attr::TYPE_HW_CACHE => {
            a.attr.kind == b.attr.kind && a.attr.config == b.attr.config
        }
        // The numbers of other events change from boot to boot.
        _ => name_without_precision(a) == name_without_precision(b),
    }
}

fn name_without_precision(event: &Event) -> String {
    let name = printable(&event.name);
    let name = name.trim_end_matches(['p', 'P']).trim_end_matches(':');
    name.to_owned()
}

fn event(recording: &Recording, index: usize) -> &Event {
    &recording.session.header.events[index]
}

fn title(recording: &Recording, index: usize) -> String {
    let name = printable(&event(recording, index).name);
    format!("{name} of {}", recording.session.path.display())
}

fn not_compared(owner: &Recording, index: usize, lacking: &Recording) -> Diagnostic {
    Diagnostic::warning(format!(
        "{} is not compared: {} has no samples of it",
        title(owner, index),
        lacking.session.path.display()
    ))
}
