//! Saves memory as it stands between two calls, once all work has ended.

use std::collections::BTreeMap;

use hrr_api::{Memory, Object, Ranges};
use serde::{Deserialize, Serialize};

use crate::player::pass::Player;
use crate::protocol::journal::{Event, Pass};
use crate::runtime::calls::SYNCHRONIZE_DEVICE;
use crate::sys::address_of;

const PIECE: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    /// A recorded address, or the symbol of a variable.
    pub start: u64,
    pub len: u64,
    pub is_symbol: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshots {
    /// One is taken after each of these calls, the last first.
    pub after: Vec<u64>,
    pub areas: Vec<Area>,
    /// Also save each allocation that the saved bytes point into.
    pub follow_pointers: bool,
}

pub struct Saved<'a> {
    pub area: Area,
    pub is_on_host: bool,
    /// The trace follows the loads and stores that the host makes there.
    pub is_tracked: bool,
    /// Pointers in them are the recorded ones.
    pub bytes: &'a [u8],
}

impl Player<'_> {
    /// Before the call with this number.
    #[inline]
    pub fn take_snapshots(&mut self, next: u64) {
        while let Some(after) =
            self.snapshots.as_mut().and_then(|it| it.after.pop_if(|after| *after < next))
        {
            self.take_snapshot(after);
        }
    }

    fn refuse(&self, after: u64, why: &str) -> ! {
        self.checker.end(&Event::Refused(format!(
            "memory cannot be saved after call {after}: {why}; choose another call"
        )))
    }

    #[cold]
    fn take_snapshot(&mut self, after: u64) {
        self.mark_work_unless_on(None);
        if self.captures.any() {
            self.refuse(after, "a stream is being captured into a graph");
        } else if !self.await_all_work() {
            self.refuse(after, "some work does not end without later calls");
        }
        self.end_if_faulted(self.runtime.own(SYNCHRONIZE_DEVICE, &[]));
        let (places, mut snapshots) =
            (self.addresses.by_actual(), self.snapshots.take().expect("it is due"));
        let mut next = 0;
        while let Some(&area) = snapshots.areas.get(next) {
            next += 1;
            let found =
                self.save(after, area, &places).into_iter().filter(|_| snapshots.follow_pointers);
            found.for_each(|it| {
                snapshots.areas.extend((!snapshots.areas.contains(&it)).then_some(it))
            });
        }
        self.snapshots = Some(snapshots);
        self.checker.journal.write(&Event::SavedAll(after));
    }

    fn actual(&self, area: Area) -> Option<u64> {
        if !area.is_symbol {
            let whole =
                self.addresses.live(area.start).filter(|it| area.len <= it.end - area.start);
            return whole.and(self.addresses.actual(area.start));
        }
        let (mut address, symbol) = (0u64, self.handles.get(Object::Symbol, area.start)?);
        (self.runtime.own(["hipGetSymbolAddress"; 2], &[address_of(&mut address), symbol]) == 0)
            .then_some(address)
    }

    /// Returns the allocations that it points into. Memory that is not allocated at the time is passed over.
    fn save(&self, after: u64, area: Area, places: &Ranges<(u64, Memory)>) -> Vec<Area> {
        let Some(actual) = self.actual(area) else { return Vec::new() };
        let (is_watched, mut pointed_to) = (self.addresses.is_watched(area.start), BTreeMap::new());
        let (low, high) = (
            places.iter().next().map_or(0, |it| it.start),
            places.iter().next_back().map_or(0, |it| it.end),
        );
        let mut is_whole = true;
        self.checker.journal.write_with(
            &Event::Saved {
                after,
                area,
                reach: [self.addresses.window(area.start).is_some(), is_watched],
            },
            |write| {
                for offset in (0..area.len).step_by(PIECE as usize) {
                    let mut bytes = vec![0; PIECE.min(area.len - offset) as usize];
                    let words = [bytes.as_mut_ptr() as u64, actual + offset, bytes.len() as u64];
                    match self.addresses.window(area.start).filter(|_| !area.is_symbol) {
                        Some((window, _)) => window.read(offset, &mut bytes),
                        None => {
                            is_whole &=
                                self.runtime.own(["hipMemcpyDtoH", "cuMemcpyDtoH_v2"], &words) == 0
                        }
                    }
                    for word in bytes.as_chunks_mut().0 {
                        let value = u64::from_le_bytes(*word);
                        if let Some(place) =
                            (low..high).contains(&value).then(|| places.at(value)).flatten()
                        {
                            let (start, memory) = place.value;
                            *word = (start + (value - place.start)).to_le_bytes();
                            pointed_to.extend(
                                (memory != Memory::Virtual && memory != Memory::Variable)
                                    .then_some((start, place.end - place.start)),
                            );
                        }
                    }
                    write(&bytes);
                }
            },
        );
        if !is_whole {
            self.refuse(
                after,
                &format!("the {} bytes at {:#x} are not all mapped", area.len, area.start),
            );
        }
        pointed_to.into_iter().map(|(start, len)| Area { start, len, is_symbol: false }).collect()
    }
}

impl Pass {
    pub fn has_saved(&self, after: u64) -> bool {
        self.events.iter().any(|event| matches!(event, Event::SavedAll(own) if *own == after))
    }

    pub fn saved(&self, after: u64) -> impl Iterator<Item = Saved<'_>> {
        self.saved.iter().filter(move |(own, ..)| *own == after).map(
            |&(_, area, [is_on_host, is_tracked], ref range)| Saved {
                area,
                is_on_host,
                is_tracked,
                bytes: &self.file[range.clone()],
            },
        )
    }
}
