//! Gives each communicator an id that all its ranks compute alike, with no message between them.
//!
//! The id is a hash of the unique id that the ranks joined with. For a split it is a hash of the
//! parent's id, of how often that was split before, and of the color.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::layout::word;
use hrr_api::{HostRecord, Invocation, Membership, Object, OwnCall, Pattern, Step};
use hrr_format::Value;
use parking_lot::Mutex;

use crate::state::Recording;
use crate::sys::memory::CheckedMemory;

/// A rank that splits with this color gets no communicator.
const NO_COLOR: u64 = u64::MAX;

#[derive(Default)]
struct Known {
    id: u64,
    /// Set once the trace has it.
    membership: Option<Membership>,
    splits: u64,
}

/// A communicator whose handle a call is yet to store. That may come after the call has returned.
#[derive(Default)]
struct Awaited {
    place: u64,
    id: u64,
    /// Set if the call's arguments give it.
    membership: Option<Membership>,
    /// Its call has left it unfinished, so the place may since have been put to another use.
    is_late: bool,
}

thread_local! {
    static AWAITED: RefCell<Vec<Awaited>> = const { RefCell::new(Vec::new()) };
}

/// A thread that is ending awaits nothing.
fn awaited<T: Default>(work: impl FnOnce(&mut Vec<Awaited>) -> T) -> T {
    AWAITED.try_with(|it| work(&mut it.borrow_mut())).unwrap_or_default()
}

#[derive(Default)]
pub struct Communicators {
    known: Mutex<HashMap<u64, Known>>,
    any: AtomicBool,
}

/// The first bytes of a hash, which are never 0.
fn hash(parts: &[&[u8]]) -> u64 {
    word(&blake3::hash(&parts.concat()).as_bytes()[..8]).max(1)
}

/// Replaces a unique id among a call's arguments by its hash. The id holds a network address.
pub fn hide_unique_id(call: Invocation) -> Option<(usize, Value)> {
    let at = call.function.spec.params.iter().position(|it| it.name == "id")?;
    let id = Some(call.value(at).bytes()).filter(|it| !it.is_empty())?;
    Some((at, Value::Bytes(hash(&[id]).to_le_bytes().into())))
}

impl Communicators {
    /// Whether the program has called a library of collectives.
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Before a call, whose unique id is hidden already. `place` is where it stores a new handle.
    pub fn before(&self, library: &Recording, call: Invocation, place: u64) -> io::Result<()> {
        self.any.store(true, Relaxed);
        let number = |name| call.named(name).map_or(0, |it| it.value.number());
        let mut known = self.known.lock();
        let parent = known.get(&number("comm")).map_or(0, |it| it.id);
        let child = |parts: &[u64]| match parent {
            0 => 0,
            _ => hash(&[&parent.to_le_bytes(), bytemuck::cast_slice(parts)]),
        };
        let size = number("size") as u32;
        let joined = |place, id, rank| Awaited {
            place,
            id,
            membership: Some(Membership { id, rank, size }),
            is_late: false,
        };
        let new = match call.function.step() {
            Some(Step::Joins) => {
                let id = call.named("id").map_or(0, |it| word(it.value.bytes()));
                let new = joined(place, id, number("rank") as u32);
                let membership = new.membership.unwrap_or_default();
                library
                    .trace
                    .add_host_record(HostRecord::KnowsRank { communicator: 0, membership })?;
                vec![new]
            }
            Some(Step::JoinsAll) => {
                let id =
                    hash(&[format!("{} {:?}", std::process::id(), std::time::SystemTime::now())
                        .as_bytes()]);
                (0..size.min(1 << 10))
                    .map(|rank| joined(place + 8 * u64::from(rank), id, rank))
                    .collect()
            }
            Some(Step::Operates(Pattern::Split)) => {
                let splits = known.get_mut(&number("comm")).map_or(0, |it| {
                    it.splits += 1;
                    it.splits
                });
                let id = child(&[splits, number("color")]);
                Vec::from_iter((number("color") != NO_COLOR).then_some(Awaited {
                    place,
                    id,
                    ..Awaited::default()
                }))
            }
            Some(Step::Derives) => {
                let excluded = call.named("excluded").map_or(&[][..], |it| it.value.list());
                let mut excluded: Vec<_> = excluded.iter().map(Value::number).collect();
                excluded.sort_unstable();
                excluded.insert(0, 0);
                vec![Awaited { place, id: child(&excluded), ..Awaited::default() }]
            }
            _ => Vec::new(),
        };
        awaited(|all| {
            all.retain(|old| new.iter().all(|it| it.place != old.place));
            all.extend(new);
        });
        if let Some((Object::Communicator, gone)) = call.destroyed() {
            known.remove(&gone);
        }
        Ok(())
    }

    /// Forgets the handles that a failed call was to store.
    pub fn forget(&self, place: u64) {
        awaited(|all| all.retain(|it| it.place != place));
    }

    /// Takes in the handles that have been stored by now. If `is_ready`, the library can say at once
    /// which rank each is.
    pub fn settle(&self, library: &Recording, is_ready: bool) -> io::Result<()> {
        for it in awaited(std::mem::take) {
            let is_ready = is_ready && !it.is_late;
            match CheckedMemory(it.place).number(0, 8) {
                // A split that does not block returns success at once, and stores its handle later.
                Some(0) => awaited(|all| all.push(Awaited { is_late: true, ..it })),
                Some(handle) if it.is_late && self.known.lock().contains_key(&handle) => {}
                Some(handle) => {
                    let asked = || is_ready.then(|| ask(library, handle, it.id))?;
                    let membership = it.membership.or_else(asked);
                    membership.map(|it| note(library, handle, it)).transpose()?;
                    self.known.lock().insert(handle, Known { id: it.id, membership, splits: 0 });
                }
                None => {}
            }
        }
        Ok(())
    }

    /// This rank's place in a communicator that the program is about to use.
    pub fn membership(&self, library: &Recording, handle: u64) -> io::Result<Option<Membership>> {
        let mut all = self.known.lock();
        let known = all.entry(handle).or_default();
        if known.membership.is_none() && handle != 0 {
            known.membership = ask(library, handle, known.id);
            known.membership.map(|it| note(library, handle, it)).transpose()?;
        }
        Ok(known.membership)
    }
}

fn ask(library: &Recording, handle: u64, id: u64) -> Option<Membership> {
    let [rank, size] = [OwnCall::OwnRank, OwnCall::RankCount]
        .map(|it| library.runtime.of_communicator(it, handle));
    Some(Membership { id, rank: rank?, size: size? })
}

fn note(library: &Recording, communicator: u64, membership: Membership) -> io::Result<()> {
    library.trace.add_host_record(HostRecord::KnowsRank { communicator, membership })
}
