//! `script -F`: which fields each event prints.

use base::text::{near_matches, printable};
use bitflags::bitflags;
use perfdata::wall::Role;
use perfdata::{Event, SampleType, attr};

bitflags! {
    /// Their names in lower case are those of `-F`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Fields: u64 {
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
        const FLAGS = 1 << 32;
        const CALLINDENT = 1 << 33;
        const INSN = 1 << 34;
        const INSNLEN = 1 << 35;
        const DISASM = 1 << 36;
        const IPC = 1 << 37;
        const SYNTH = 1 << 38;
        const STATE = 1 << 48;
        const REASON = 1 << 49;
        const WAKER = 1 << 50;
    }
}

impl Fields {
    /// The three ways to show the sampled instruction.
    pub(super) const INSTRUCTION: Fields =
        Fields::INSN.union(Fields::INSNLEN).union(Fields::DISASM);

    /// What a sample of a wall-clock profile says of its span.
    pub(super) const ACTIVITY: Fields = Fields::STATE.union(Fields::REASON).union(Fields::WAKER);

    /// The three ways to show a branch stack.
    pub(super) const BRANCHES: Fields = Fields::BRSTACK
        .union(Fields::BRSTACKSYM)
        .union(Fields::BRSTACKOFF);
}

/// What `KIND:` in front of the fields of `-F` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EventKind {
    Hardware,
    Software,
    Tracepoint,
    Raw,
    Breakpoint,
    /// Of hardware trace, with a payload.
    Synthesized,
}

const KINDS: [(&str, EventKind); 6] = [
    ("hw", EventKind::Hardware),
    ("sw", EventKind::Software),
    ("trace", EventKind::Tracepoint),
    ("raw", EventKind::Raw),
    ("break", EventKind::Breakpoint),
    ("synth", EventKind::Synthesized),
];

impl EventKind {
    fn of(event: &Event) -> EventKind {
        match event.attr.kind {
            attr::TYPE_HARDWARE | attr::TYPE_HW_CACHE => EventKind::Hardware,
            attr::TYPE_SOFTWARE => EventKind::Software,
            attr::TYPE_TRACEPOINT => EventKind::Tracepoint,
            attr::TYPE_BREAKPOINT => EventKind::Breakpoint,
            attr::TYPE_SYNTHESIZED => EventKind::Synthesized,
            _ => EventKind::Raw,
        }
    }

    fn parse(word: &str) -> Result<EventKind, String> {
        match KINDS.iter().find(|(name, _)| *name == word) {
            Some(&(_, kind)) => Ok(kind),
            None => Err(format!(
                "`{word}` is not a kind of event that ferf prints; the kinds are {}",
                KINDS.map(|(name, _)| name).join(", ")
            )),
        }
    }
}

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

impl KindChoice {
    /// `list` has either plain fields, which replace all so far, or `+FIELD` and `-FIELD`.
    fn apply(&mut self, list: &str) -> Result<(), String> {
        let words: Vec<&str> = list.split(',').filter(|word| !word.is_empty()).collect();
        let changes = words.iter().filter(|word| word.starts_with(['+', '-']));
        match changes.count() {
            0 => {
                *self = KindChoice {
                    replaces_defaults: true,
                    ..KindChoice::default()
                };
            }
            count if count == words.len() => {}
            _ => {
                return Err(format!(
                    "-F {list} mixes plain fields with +FIELD or -FIELD; \
                     give each kind in an -F of its own"
                ));
            }
        }

        for word in words {
            let field = parse_field(word.trim_start_matches(['+', '-']))?;
            let is_removed = word.starts_with('-');
            self.added.set(field, !is_removed);
            self.removed.set(field, is_removed);
        }
        Ok(())
    }

    /// Without those that the event's samples do not have.
    fn fields_of(&self, event: &Event, chains: bool) -> Fields {
        let mut fields = self.added;
        if !self.replaces_defaults {
            fields |= default_fields(event, chains);
        }
        fields -= self.removed;

        if Role::of(&event.attr).is_none() {
            fields -= Fields::ACTIVITY;
        }
        for (field, needed) in NEEDS {
            if !event.attr.sample_type.intersects(needed) {
                fields -= field;
            }
        }
        fields
    }
}

/// What all `-F` options together say, for each kind of event.
#[derive(Clone, Debug, Default)]
pub struct FieldChoice([KindChoice; KINDS.len()]);

impl FieldChoice {
    pub fn parse(options: &[String]) -> Result<FieldChoice, String> {
        let mut choice = FieldChoice::default();
        for option in options {
            if let Some((kind, list)) = option.split_once(':') {
                choice.0[EventKind::parse(kind)? as usize].apply(list)?;
                continue;
            }
            for of_kind in &mut choice.0 {
                of_kind.apply(option)?;
            }
        }
        Ok(choice)
    }

    /// The fields of each event. Fails where one is asked for that no event has.
    pub fn resolve(&self, events: &[Event], chains: bool) -> Result<Vec<Fields>, String> {
        let mut asked = Fields::empty();
        let mut granted = Fields::empty();
        let mut by_event = Vec::new();
        for event in events {
            let choice = self.0[EventKind::of(event) as usize];
            let fields = choice.fields_of(event, chains);
            asked |= choice.added;
            granted |= fields;
            by_event.push(fields);
        }

        if let Some((name, _)) = (asked - granted).iter_names().next() {
            return Err(format!(
                "the samples of {} have no `{}`; leave it out of -F, or record it",
                printable(&events[0].name),
                name.to_lowercase()
            ));
        }
        let describing = Fields::SYM | Fields::DSO | Fields::SRCLINE;
        let addresses = Fields::IP | Fields::ADDR | Fields::BRANCHES | Fields::CALLINDENT;
        if asked.intersects(describing) && !granted.intersects(addresses) {
            let message = "sym, dso and srcline describe an address; add `ip` or `addr` to -F";
            return Err(message.into());
        }
        Ok(by_event)
    }
}

fn parse_field(word: &str) -> Result<Fields, String> {
    if let Some(field) = Fields::from_name(&word.to_uppercase()) {
        return Ok(field);
    }

    let names: Vec<String> = Fields::all()
        .iter_names()
        .map(|(name, _)| name.to_lowercase())
        .collect();
    let advice = match near_matches(word, &names, 1).first() {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the fields are {}", names.join(", ")),
    };
    Err(format!(
        "`{word}` is not a field that ferf prints; {advice}"
    ))
}

/// Whether each sample is one branch, whose target is its data address.
pub(super) fn is_branch_listing(event: &Event) -> bool {
    const BRANCH_INSTRUCTIONS: u64 = 4;
    let attr = &event.attr;
    attr.kind == attr::TYPE_HARDWARE
        && attr.config == BRANCH_INSTRUCTIONS
        && attr.sample_period == 1
        && attr.sample_type.contains(SampleType::ADDR)
        && !attr.sample_type.contains(SampleType::DATA_SRC)
}

fn default_fields(event: &Event, chains: bool) -> Fields {
    let head = Fields::COMM | Fields::TID | Fields::CPU | Fields::TIME | Fields::EVENT;
    let place = Fields::IP | Fields::SYM | Fields::SYMOFF | Fields::DSO;
    let memory = Fields::ADDR
        | Fields::DATA_SRC
        | Fields::WEIGHT
        | Fields::INS_LAT
        | Fields::PHYS_ADDR
        | Fields::DATA_PAGE_SIZE
        | Fields::CODE_PAGE_SIZE;
    let shows_chain = chains && event.attr.sample_type.contains(SampleType::CALLCHAIN);

    match EventKind::of(event) {
        EventKind::Tracepoint if shows_chain => head | Fields::TRACE | place,
        EventKind::Tracepoint => head | Fields::TRACE,
        EventKind::Synthesized => head | Fields::SYNTH | place,
        EventKind::Hardware if is_branch_listing(event) => {
            head | Fields::PERIOD | place | Fields::ADDR
        }
        EventKind::Raw => head | Fields::PERIOD | place | memory,
        EventKind::Hardware | EventKind::Software | EventKind::Breakpoint => {
            head | Fields::PERIOD | place
        }
    }
}
