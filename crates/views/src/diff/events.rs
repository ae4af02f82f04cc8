//! Which event of each recording is compared with which of the baseline.

use base::Diagnostic;
use base::text::printable;
use perfdata::{AttrFlags, Event, attr};

use super::Recording;

pub(super) const DIFFERENT: &str = "comparing different events";

/// For each recording, an index into its events. The baseline's is always there.
pub type Pairing = Vec<Option<usize>>;

/// Recorders spell an event in their own ways, and its precision changes no count.
fn is_same(a: &Event, b: &Event) -> bool {
    let modes =
        |event: &Event| event.attr.flags & (AttrFlags::EXCLUDE_USER | AttrFlags::EXCLUDE_KERNEL);
    let is_generic = [
        attr::TYPE_HARDWARE,
        attr::TYPE_SOFTWARE,
        attr::TYPE_HW_CACHE,
    ]
    .contains(&a.attr.kind);
    let plain = |event: &Event| {
        printable(&event.name)
            .trim_end_matches(['p', 'P'])
            .trim_end_matches(':')
            .to_owned()
    };
    let same_count = if is_generic {
        (a.attr.kind, a.attr.config) == (b.attr.kind, b.attr.config)
    } else {
        plain(a) == plain(b)
    };
    same_count && modes(a) == modes(b)
}

/// Those with samples; in a recording without any, all that could have had some.
fn candidates(recording: &Recording) -> Vec<usize> {
    let (events, contexts) = (
        &recording.session.header.events,
        recording.profile.contexts(),
    );
    let is_candidate = |&index: &usize| match contexts {
        [] => !events[index].attr.is_dummy(),
        _ => contexts.iter().any(|context| context.event == index),
    };
    (0..events.len()).filter(is_candidate).collect()
}

pub fn pair(recordings: &[Recording], diagnostics: &mut Vec<Diagnostic>) -> Vec<Pairing> {
    let event =
        |recording: usize, index: usize| &recordings[recording].session.header.events[index];
    let title = |recording: usize, index: usize| {
        format!(
            "{} of {}",
            printable(&event(recording, index).name),
            recordings[recording].session.path.display()
        )
    };
    let ours = candidates(&recordings[0]);
    let mut pairings: Vec<Pairing> = ours.iter().map(|&index| vec![Some(index)]).collect();
    for (number, recording) in recordings.iter().enumerate().skip(1) {
        let mut theirs = candidates(recording);
        let mut take_same = |&index: &usize| {
            let place = theirs
                .iter()
                .position(|&other| is_same(event(0, index), event(number, other)))?;
            Some(theirs.remove(place))
        };
        let mut partners: Vec<Option<usize>> = ours.iter().map(&mut take_same).collect();
        if partners.iter().all(Option::is_none) && !ours.is_empty() && !theirs.is_empty() {
            let message = format!(
                "{DIFFERENT}: {} and {}",
                title(0, ours[0]),
                title(number, theirs[0])
            );
            diagnostics.push(
                Diagnostic::warning(message)
                    .with_remedy("record both with the same -e, as the same user"),
            );
            partners[0] = Some(theirs.remove(0));
        }
        let lonely = ours
            .iter()
            .zip(&partners)
            .filter(|(_, partner)| partner.is_none())
            .map(|(&index, _)| (0, index, number));
        for (owner, index, other) in lonely.chain(theirs.iter().map(|&index| (number, index, 0))) {
            let other = recordings[other].session.path.display();
            diagnostics.push(Diagnostic::warning(format!(
                "{} is not compared: {other} has no samples of it",
                title(owner, index)
            )));
        }
        pairings
            .iter_mut()
            .zip(partners)
            .for_each(|(pairing, partner)| pairing.push(partner));
    }
    pairings.retain(|pairing| pairing[1..].iter().any(Option::is_some));
    pairings
}
