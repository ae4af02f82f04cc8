//! The letters after an event: `:u`, `:ppp`, `:S`.

use perfdata::AttrFlags;

use super::Event;

/// Which side of a virtual machine an event sees when no modifier says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sides {
    pub host: bool,
    pub guest: bool,
}

impl Default for Sides {
    fn default() -> Sides {
        Sides {
            host: true,
            guest: false,
        }
    }
}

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

/// `letters` are the event's own together with its group's. Only a leader can be pinned or
/// exclusive.
pub(super) fn apply(event: &mut Event, letters: &str, leads: bool, sides: Sides) {
    let flags = &mut event.attr.flags;
    let settings = &mut event.settings;
    settings.exact_levels = choose(&LEVELS, letters, flags);
    settings.exact_sides = choose(&SIDES, letters, flags);
    if !settings.exact_sides {
        // As in perf, a modifier brings guests back in, unless it is `u` or asks for precision,
        // which Intel's hardware cannot give inside a guest.
        let host_only = letters.is_empty() || letters.contains(['u', 'p', 'P']);
        flags.set(AttrFlags::EXCLUDE_GUEST, !sides.guest && host_only);
        flags.set(AttrFlags::EXCLUDE_HOST, !sides.host);
        settings.exact_sides = sides.guest;
    }
    flags.set(AttrFlags::EXCLUDE_IDLE, letters.contains('I'));
    flags.set(AttrFlags::PINNED, leads && letters.contains('D'));
    flags.set(AttrFlags::EXCLUSIVE, leads && letters.contains('e'));

    settings.most_precise = letters.contains('P');
    settings.read_in_samples = letters.contains('S');
    settings.weak_group = letters.contains('W');
    event.attr.precise_ip = if settings.most_precise {
        3
    } else {
        letters.matches('p').count().min(3) as u8
    };
}

/// Naming one of `choices` leaves out the others. Returns whether any is named.
fn choose(choices: &[(char, AttrFlags)], letters: &str, flags: &mut AttrFlags) -> bool {
    if !choices.iter().any(|&(letter, _)| letters.contains(letter)) {
        return false;
    }
    for &(letter, excluded) in choices {
        flags.set(excluded, !letters.contains(letter));
    }
    true
}
