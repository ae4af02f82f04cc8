//! `script -F`: which fields each event prints.

use base::text::{near_matches, printable};
use bitflags::bitflags;
use perfdata::{Event, SampleType, attr};

bitflags! {
    /// Their names in lower case are those of `-F`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Fields: u32 {
        const COMM = 1 << 0;
        const TID = 1 << 1;
        const PID = 1 << 2;
        const TIME = 1 << 3;
        const CPU = 1 << 4;
        const EVENT = 1 << 5;
        const TRACE = 1 << 6;
        const IP = 1 << 7;
        const SYM = 1 << 8;
        const DSO = 1 << 9;
        const DSOFF = 1 << 10;
        const ADDR = 1 << 11;
        const SYMOFF = 1 << 12;
        const SRCLINE = 1 << 13;
        const PERIOD = 1 << 14;
        const IREGS = 1 << 15;
        const UREGS = 1 << 16;
        const BRSTACK = 1 << 17;
        const BRSTACKSYM = 1 << 18;
        const BRSTACKOFF = 1 << 19;
        const DATA_SRC = 1 << 20;
        const WEIGHT = 1 << 21;
        const INS_LAT = 1 << 22;
        const PHYS_ADDR = 1 << 23;
        const DATA_PAGE_SIZE = 1 << 24;
        const CODE_PAGE_SIZE = 1 << 25;
        const MISC = 1 << 26;
        const CGROUP = 1 << 27;
    }
}

const KINDS: [&str; 5] = ["hw", "sw", "trace", "raw", "break"];

/// A field, and the fields of a sample of which it needs one.
const NEEDS: [(Fields, SampleType); 17] = [
    (Fields::TID.union(Fields::PID), SampleType::TID),
    (Fields::TIME, SampleType::TIME),
    (Fields::CPU, SampleType::CPU),
    (Fields::IP, SampleType::IP),
    (Fields::ADDR, SampleType::ADDR),
    (Fields::IREGS, SampleType::REGS_INTR),
    (Fields::UREGS, SampleType::REGS_USER),
    (Fields::BRSTACK, SampleType::BRANCH_STACK),
    (Fields::BRSTACKSYM, SampleType::BRANCH_STACK),
    (Fields::BRSTACKOFF, SampleType::BRANCH_STACK),
    (Fields::DATA_SRC, SampleType::DATA_SRC),
    (
        Fields::WEIGHT,
        SampleType::WEIGHT.union(SampleType::WEIGHT_STRUCT),
    ),
    (Fields::INS_LAT, SampleType::WEIGHT_STRUCT),
    (Fields::PHYS_ADDR, SampleType::PHYS_ADDR),
    (Fields::DATA_PAGE_SIZE, SampleType::DATA_PAGE_SIZE),
    (Fields::CODE_PAGE_SIZE, SampleType::CODE_PAGE_SIZE),
    (Fields::CGROUP, SampleType::CGROUP),
];

#[derive(Clone, Copy, Debug, Default)]
struct KindChoice {
    replaces_defaults: bool,
    added: Fields,
    removed: Fields,
}

/// What all `-F` options together say, for each kind of event.
#[derive(Clone, Debug, Default)]
pub struct FieldChoice([KindChoice; KINDS.len()]);

impl FieldChoice {
    pub fn parse(options: &[String]) -> Result<FieldChoice, String> {
        let mut choice = FieldChoice::default();
        for option in options {
            let (kinds, list) = match option.split_once(':') {
                None => (0..KINDS.len(), option.as_str()),
                Some((kind, list)) => {
                    let unknown = || {
                        format!(
                            "`{kind}` is not a kind of event that ferf prints; the kinds are {}",
                            KINDS.join(", ")
                        )
                    };
                    let index = KINDS
                        .iter()
                        .position(|name| *name == kind)
                        .ok_or_else(unknown)?;
                    (index..index + 1, list)
                }
            };
            let words: Vec<&str> = list.split(',').filter(|word| !word.is_empty()).collect();
            let changes = words
                .iter()
                .filter(|word| word.starts_with(['+', '-']))
                .count();
            if changes != 0 && changes != words.len() {
                return Err(format!(
                    "-F {option} mixes plain fields with +FIELD or -FIELD; give each kind in an -F of its own"
                ));
            }
            for kind in &mut choice.0[kinds] {
                if changes == 0 {
                    *kind = KindChoice {
                        replaces_defaults: true,
                        ..KindChoice::default()
                    };
                }
                for word in &words {
                    let (field, is_removed) = (
                        parse_field(word.trim_start_matches(['+', '-']))?,
                        word.starts_with('-'),
                    );
                    kind.added.set(field, !is_removed);
                    kind.removed.set(field, is_removed);
                }
            }
        }
        Ok(choice)
    }

    /// For each event. Fails where a field is asked for that no event has.
    pub fn resolve(&self, events: &[Event], chains: bool) -> Result<Vec<Fields>, String> {
        let (mut asked, mut granted, mut all) = (Fields::empty(), Fields::empty(), Vec::new());
        for event in events {
            let (kind, defaults) = defaults(event, chains);
            let choice = self.0[kind];
            let mut fields = (if choice.replaces_defaults {
                Fields::empty()
            } else {
                defaults
            } | choice.added)
                - choice.removed;
            for (field, _) in NEEDS
                .iter()
                .filter(|(_, needed)| !event.attr.sample_type.intersects(*needed))
            {
                fields -= *field;
            }
            (asked, granted) = (asked | choice.added, granted | fields);
            all.push(fields);
        }
        if let (Some((name, _)), Some(event)) =
            ((asked - granted).iter_names().next(), events.first())
        {
            let (name, event) = (name.to_lowercase(), printable(&event.name));
            return Err(format!(
                "the samples of {event} have no `{name}`; leave it out of -F, or record it"
            ));
        }
        let with_address =
            Fields::IP | Fields::ADDR | Fields::BRSTACK | Fields::BRSTACKSYM | Fields::BRSTACKOFF;
        if asked.intersects(Fields::SYM | Fields::DSO | Fields::SRCLINE)
            && !granted.intersects(with_address)
        {
            return Err(
                "sym, dso and srcline describe an address; add `ip` or `addr` to -F".into(),
            );
        }
        Ok(all)
    }
}

fn parse_field(word: &str) -> Result<Fields, String> {
    Fields::from_name(&word.to_uppercase()).ok_or_else(|| {
        let names: Vec<String> = Fields::all()
            .iter_names()
            .map(|(name, _)| name.to_lowercase())
            .collect();
        match near_matches(word, &names, 1).first() {
            Some(near) => {
                format!("`{word}` is not a field that ferf prints; did you mean `{near}`?")
            }
            None => format!(
                "`{word}` is not a field that ferf prints; the fields are {}",
                names.join(", ")
            ),
        }
    })
}

/// With the index of the event's kind.
fn defaults(event: &Event, chains: bool) -> (usize, Fields) {
    let head = Fields::COMM | Fields::TID | Fields::CPU | Fields::TIME | Fields::EVENT;
    let place = Fields::IP | Fields::SYM | Fields::SYMOFF | Fields::DSO;
    let usual = head | place | Fields::PERIOD;
    let memory =
        Fields::ADDR | Fields::DATA_SRC | Fields::WEIGHT | Fields::INS_LAT | Fields::PHYS_ADDR;
    match event.attr.kind {
        attr::TYPE_HARDWARE | attr::TYPE_HW_CACHE => (0, usual),
        attr::TYPE_SOFTWARE => (1, usual),
        attr::TYPE_TRACEPOINT
            if chains && event.attr.sample_type.contains(SampleType::CALLCHAIN) =>
        {
            (2, head | Fields::TRACE | place)
        }
        attr::TYPE_TRACEPOINT => (2, head | Fields::TRACE),
        attr::TYPE_BREAKPOINT => (4, usual),
        _ => (
            3,
            usual | memory | Fields::DATA_PAGE_SIZE | Fields::CODE_PAGE_SIZE,
        ),
    }
}
