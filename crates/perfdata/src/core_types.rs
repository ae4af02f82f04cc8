//! One event on the several core types of a hybrid CPU, such as `cpu_core/cycles/` and
//! `cpu_atom/cycles/`. Only the names say that they belong together.

use bstr::ByteSlice;

use crate::attr::{TYPE_HARDWARE, TYPE_HW_CACHE};
use crate::{AttrFlags, Event, EventAttr, Events, SampleType};

/// How the names of the PMUs of core types start.
const PMU_PREFIXES: [&str; 7] = [
    "cpu_core",
    "cpu_atom",
    "cpu_lowpower",
    "armv7_",
    "armv8_",
    "armv9_",
    "apple_",
];

/// The PMU in an event's name, if that is a core type's.
pub fn pmu_of(name: &str) -> Option<&str> {
    let (pmu, _) = name.split_once('/')?;
    let is_core_type = PMU_PREFIXES.iter().any(|prefix| pmu.starts_with(prefix));
    is_core_type.then_some(pmu)
}

/// `cycles:P` for `cpu_core/cycles/P`. `None` for an event of no core type, and for one that is
/// given by its code, which means something else on each.
pub fn plain_name(name: &str) -> Option<String> {
    let after_pmu = &name[pmu_of(name)?.len() + 1..];
    let (inside, modifiers) = after_pmu.rsplit_once('/')?;
    let (event, terms) = inside.split_once(',').unwrap_or((inside, ""));
    let is_raw = event
        .strip_prefix('r')
        .is_some_and(|code| u64::from_str_radix(code.trim_start_matches("0x"), 16).is_ok());
    if event.is_empty() || event.contains('=') || is_raw {
        return None;
    }

    let modifiers = modifiers.trim_start_matches(':');
    Some(if !terms.is_empty() {
        format!("{event}/{terms}/{modifiers}")
    } else if modifiers.is_empty() || event.contains(':') {
        format!("{event}{modifiers}")
    } else {
        format!("{event}:{modifiers}")
    })
}

/// Whether two names are those of one event on two core types. Their precision may differ.
pub fn are_siblings(a: &str, b: &str) -> bool {
    let key = |name| {
        let plain = plain_name(name)?;
        let start = plain.rfind([':', '/']).unwrap_or(plain.len());
        let (event, modifiers) = plain.split_at(start);
        Some((event.to_owned(), modifiers.replace(['p', 'P', ':'], "")))
    };
    pmu_of(a) != pmu_of(b) && key(a).is_some_and(|own| Some(own) == key(b))
}

/// Sorts events into sets of siblings, as indices, in the order of their first members. `fit` says
/// whether two siblings may be taken together.
pub fn sibling_sets(names: &[&str], fit: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let mut sets: Vec<Vec<usize>> = Vec::new();
    // Only these can grow, and there are few even among thousands of events.
    let mut growing: Vec<usize> = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let is_sibling = |&other: &usize| are_siblings(names[other], name) && fit(other, index);
        if plain_name(name).is_none() {
            sets.push(vec![index]);
        } else if let Some(&set) = growing
            .iter()
            .find(|&&set| sets[set].iter().all(is_sibling))
        {
            sets[set].push(index);
        } else {
            if growing.len() < MAX_JOINED {
                growing.push(sets.len());
            }
            sets.push(vec![index]);
        }
    }
    sets
}

/// The most events that are joined with their siblings. It bounds the work for a hostile file.
const MAX_JOINED: usize = 256;

/// The attribute of an event that stands for all core types.
pub fn without_core_type(attr: &EventAttr) -> EventAttr {
    let mut attr = attr.clone();
    if matches!(attr.kind, TYPE_HARDWARE | TYPE_HW_CACHE) {
        attr.config &= u64::from(u32::MAX);
    }
    attr
}

/// The same events, where each set of siblings is one event with all their ids. `None` if there
/// are no siblings.
pub fn join(events: &Events) -> Option<Events> {
    let names: Vec<&str> = events
        .iter()
        .map(|event| event.name.to_str().unwrap_or_default())
        .collect();
    let sets = sibling_sets(&names, |a, b| {
        have_same_samples(&events[a].attr, &events[b].attr)
    });
    if sets.len() == events.len() {
        return None;
    }

    let mut joined = Vec::new();
    for (place, set) in sets.iter().enumerate() {
        let mut event: Event = events[set[0]].clone();
        if set.len() > 1 {
            event.name = plain_name(names[set[0]])?.into();
            event.attr = without_core_type(&event.attr);
        }
        for &sibling in &set[1..] {
            event.ids.extend(&events[sibling].ids);
            event.attr.flags |= events[sibling].attr.flags & AttrFlags::CONTEXT_SWITCH;
        }
        if let Some((_, size)) = &mut event.group {
            let members = set[0]..set[0].saturating_add(*size);
            let staying = sets[place..]
                .iter()
                .take_while(|set| members.contains(&set[0]));
            *size = staying.count();
        }
        event.group.take_if(|(_, size)| *size < 2);
        joined.push(event);
    }
    Some(Events::new(joined))
}

/// Whether the samples of one can be read, and weighed, as those of the other.
fn have_same_samples(a: &EventAttr, b: &EventAttr) -> bool {
    let says_its_period = a.sample_type.contains(SampleType::PERIOD);
    a.sample_type == b.sample_type
        && a.read_format == b.read_format
        && a.branch_sample_type == b.branch_sample_type
        && a.sample_regs_user == b.sample_regs_user
        && a.sample_regs_intr == b.sample_regs_intr
        && (says_its_period || a.sample_period == b.sample_period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_core_type() {
        for (name, plain) in [
            ("cpu_core/cycles/", Some("cycles")),
            ("cpu_atom/cycles/Pu", Some("cycles:Pu")),
            ("cpu_atom/cycles:ppp/", Some("cycles:ppp")),
            ("armv8_cortex_a53/ref-cycles/:u", Some("ref-cycles:u")),
            (
                "cpu_core/mem-loads,ldlat=30/P",
                Some("mem-loads/ldlat=30/P"),
            ),
            ("cpu_core/event=0x3c/", None),
            ("cpu_core/r1a8/", None),
            ("uncore_imc_0/clockticks/", None),
            ("cycles", None),
        ] {
            assert_eq!(plain_name(name).as_deref(), plain, "{name}");
        }
    }

    #[test]
    fn siblings_become_one_event_and_groups_shrink() {
        let mut events: Vec<Event> = [
            "cpu_atom/cycles/pp",
            "cpu_atom/instructions/",
            "cpu_core/cycles/ppp",
            "cpu_core/instructions/",
            "cpu_core/slots/",
            "cpu_core/cycles/u",
            "dummy:u",
        ]
        .into_iter()
        .zip(1..)
        .map(|(name, id)| Event {
            name: name.into(),
            ids: vec![id],
            ..Event::default()
        })
        .collect();
        events[0].group = Some(("".into(), 2));
        events[2].group = Some(("".into(), 3));

        let joined = join(&Events::new(events)).unwrap();
        let names: Vec<_> = joined.iter().map(|event| event.name.to_string()).collect();
        assert_eq!(
            names,
            [
                "cycles:pp",
                "instructions",
                "cpu_core/slots/",
                "cpu_core/cycles/u",
                "dummy:u"
            ]
        );
        assert_eq!(joined.index_of_id(3), Some(0));
        assert_eq!(joined[0].group, Some(("".into(), 2)));
        assert!(joined[1..].iter().all(|event| event.group.is_none()));
        assert!(join(&joined).is_none());
    }
}
