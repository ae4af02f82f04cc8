//! Samples by function and instruction.

use std::cmp::Reverse;

use annotate::{Count, Hits, Routine};
use base::text::printable;
use base::{BuildId, LinkAddress, MachineId};
use bstr::BString;
use hashbrown::HashMap;
use profile::{Catalog, Error, Frame, Profile, Query, Request, Selection, Session, Summary};
use symbols::{ObjectKind, Position};

/// A function with its samples.
#[derive(Clone, Debug)]
pub struct Sampled {
    pub routine: Routine,
    /// As `report` shows it.
    pub name: String,
    pub hits: Hits,
}

/// Equal for the same instructions.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    InObject {
        object: u32,
        start: Position,
        name: BString,
    },
    /// A module that is loaded again is another object at another address.
    InModule {
        machine: MachineId,
        build_id: BuildId,
        start: Option<LinkAddress>,
        size: u64,
        name: BString,
    },
}

impl Key {
    fn of(routine: &Routine) -> Key {
        let object = &routine.object;
        let name = routine.name.clone();
        match object.build_id() {
            Some(build_id) if object.kind() == ObjectKind::Module => Key::InModule {
                machine: object.machine(),
                build_id,
                start: object.link_address(routine.start),
                size: routine.size,
                name,
            },
            _ => Key::InObject {
                object: object.id(),
                start: routine.start,
                name,
            },
        }
    }
}

/// A recording's samples, by function and instruction.
#[derive(Default)]
pub struct Samples {
    functions: Vec<Sampled>,
    indexes: HashMap<Key, usize>,
    /// Every sample, as if in one function.
    all: Hits,
}

/// The real function around a frame, also where only its binary's unwind table knows it.
pub fn routine_of(catalog: &Catalog, frame: &Frame) -> Option<Routine> {
    let frame = frame
        .inlined_into
        .and_then(|id| catalog.outward(id).last())
        .map_or(frame, |id| catalog.frame(id));
    let object = catalog.object(frame.object?).object.clone();
    match catalog.symbol_of(frame) {
        Some(symbol) => Some(Routine {
            object,
            start: symbol.start,
            size: symbol.size,
            name: symbol.raw_name[..].into(),
            time: symbol.time,
        }),
        None => {
            let extent = object.unnamed_function_at(frame.position)?;
            let start = extent.start;
            let size = extent.end.0.saturating_sub(start.0);
            Some(Routine {
                object,
                start,
                size,
                name: format!("{:#018x}", start.0).into(),
                time: 0,
            })
        }
    }
}

impl Samples {
    /// Reads the session, leaving out its call chains.
    pub fn collect(
        session: &Session,
        request: &Request,
        selection: &Selection,
    ) -> Result<(Samples, Summary), Error> {
        let mut query = Query::new(selection.clone());
        query.detail.addresses = true;
        query.detail.merge_unmapped = true;
        let (profile, summary) = Profile::collect(session, &query, request.clone())?;
        Ok((
            Samples::from_profile(&session.catalog(), &profile, selection),
            summary,
        ))
    }

    /// `profile` was made with [`profile::Detail::addresses`]. What `selection` leaves out counts only
    /// towards the totals.
    pub fn from_profile(catalog: &Catalog, profile: &Profile, selection: &Selection) -> Samples {
        let mut samples = Samples::default();
        let mut by_symbol = HashMap::new();
        for stack in profile.stacks() {
            let context = &profile.contexts()[stack.context];
            let frame = catalog.frame(stack.leaf);
            let count = Count {
                samples: stack.weight.samples,
                period: stack.weight.period,
            };
            samples.all.add(0, context.event, count);
            if context.hidden {
                continue;
            }
            let identity = (frame.object, frame.symbol.ok_or(frame.position));
            let place = by_symbol.entry(identity).or_insert_with(|| {
                if !selection.admits_frame(catalog, frame) {
                    return None;
                }
                let routine = routine_of(catalog, frame)?;
                let name = catalog
                    .symbol_of(frame)
                    .map_or_else(|| printable(&routine.name), |it| (*it.name).into());
                Some((routine.start, samples.index_of(name.into_owned(), routine)))
            });
            if let Some((start, index)) = *place {
                samples.functions[index].hits.add(
                    frame.position.0.wrapping_sub(start.0),
                    context.event,
                    count,
                );
            }
        }
        samples
    }

    fn index_of(&mut self, name: String, routine: Routine) -> usize {
        let index = *self
            .indexes
            .entry(Key::of(&routine))
            .or_insert(self.functions.len());
        match self.functions.get_mut(index) {
            None => self.functions.push(Sampled {
                routine,
                name,
                hits: Hits::default(),
            }),
            // Of a module's loads the first is shown, whichever a worker met first.
            Some(known) if routine.object.id() < known.routine.object.id() => {
                known.routine = routine
            }
            Some(_) => {}
        }
        index
    }

    /// In no order; see [`Sampled::rank`].
    pub fn functions(&self) -> &[Sampled] {
        &self.functions
    }

    pub fn get(&self, routine: &Routine) -> Option<&Sampled> {
        self.indexes
            .get(&Key::of(routine))
            .map(|index| &self.functions[*index])
    }

    /// Of the whole recording.
    pub fn total(&self, event: usize) -> Count {
        self.all.total(event)
    }
}

impl Sampled {
    /// Sorts the hottest first, by the first of `events` and then by the others.
    pub fn rank(&self, events: &[usize]) -> impl Ord + use<> {
        let periods: Vec<_> = events
            .iter()
            .map(|event| self.hits.total(*event).period)
            .collect();
        (
            Reverse(periods),
            self.name.clone(),
            self.routine.object.id(),
            self.routine.start,
        )
    }
}
