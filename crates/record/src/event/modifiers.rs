//! The letters after an event: `:u`, `:ppp`, `:S`.

use perfdata::AttrFlags;

use super::{Event, Sides};

const KNOWN: &str = "ukhIGHpPSDWe";
const LEVELS: [(char, AttrFlags); 3] = [
    ('u', AttrFlags::EXCLUDE_USER),
    ('k', AttrFlags::EXCLUDE_KERNEL),
    ('h', AttrFlags::EXCLUDE_HV),
];
const SIDES: [(char, AttrFlags); 2] = [
    ('H', AttrFlags::EXCLUDE_HOST),
    ('G', AttrFlags::EXCLUDE_GUEST),
];

pub(super) fn check(letters: &str) -> Result<(), String> {
    if let Some(unknown) = letters.chars().find(|letter| !KNOWN.contains(*letter)) {
        return Err(format!(
            "`{unknown}` is not a modifier; they are the letters of `{KNOWN}`"
        ));
    }
    match letters.matches('p').count() {
        0..=3 => Ok(()),
        _ => Err("`ppp` is the highest precision".into()),
    }
}

/// `letters` are the event's own together with its group's. Only a leader can be pinned or exclusive.
pub(super) fn apply(event: &mut Event, letters: &str, leads: bool, sides: Sides) {
    let has = |letter| letters.contains(letter);
    let flags = &mut event.attr.flags;
    // Naming one choice of a kind leaves out the others.
    let mut choose = |choices: &[(char, AttrFlags)]| {
        let any = choices.iter().any(|(letter, _)| has(*letter));
        choices
            .iter()
            .filter(|_| any)
            .for_each(|(letter, excluded)| flags.set(*excluded, !has(*letter)));
        any
    };
    event.wishes.exact_levels = choose(&LEVELS);
    if !choose(&SIDES) {
        // As in perf, a modifier brings guests back in, unless it is `u` or asks for precision, which Intel's
        // hardware cannot give inside a guest.
        let host_only = letters.is_empty() || has('u') || has('p') || has('P');
        flags.set(AttrFlags::EXCLUDE_GUEST, !sides.guest && host_only);
        flags.set(AttrFlags::EXCLUDE_HOST, !sides.host);
    }
    flags.set(AttrFlags::EXCLUDE_IDLE, has('I'));
    flags.set(AttrFlags::PINNED, leads && has('D'));
    flags.set(AttrFlags::EXCLUSIVE, leads && has('e'));
    event.attr.precise_ip = if has('P') {
        3
    } else {
        letters.matches('p').count().min(3) as u8
    };
    event.wishes.most_precise = has('P');
    event.wishes.read_in_samples = has('S');
    event.wishes.weak_group = has('W');
}
