//! Finds the races between the waves of one dispatch.
//!
//! Each byte keeps its last write, and reads by up to two waves. An access races with one of those
//! from another wave, unless it is ordered after it: by a barrier, or through a flag or a lock.
//!
//! An atomic store is often the same instruction as a plain one. So a flag is known by how it is
//! read: by an atomic that returns a value, by a load that passes the cache, or by a spin loop. Such
//! a read orders its wave after whatever was written by then, by any work-group that has used a flag
//! or an atomic. That is more than the memory model promises, so some races are missed.

use std::ops::Range;

use super::lanes::Run;
use crate::base::mistake::{Site, Use};

/// One wave's access with one instruction.
#[derive(Clone, Copy)]
pub struct Touch {
    pub group: u32,
    pub pc: u32,
    pub time: u32,
    /// The wave's first work-item or, in a record, the first that touches the line.
    pub item: u16,
    pub how: Use,
    /// The bytes that each lane moves.
    pub len: u8,
}

/// The bytes of one line that a run has touched.
#[derive(Clone, Copy)]
struct Record {
    bytes: u64,
    touch: Touch,
    /// The offset in the line at which the bytes of `touch.item` start. It may be negative.
    start: i8,
    next: u32,
}

impl Record {
    fn side(&self, launch: u32, offset: u32) -> (Site, Use) {
        let Touch { group, pc, item, how, len, .. } = self.touch;
        let item = item + (offset as i16 - i16::from(self.start)) as u16 / u16::from(len);
        (Site { launch, group, pc, item }, how)
    }
}

/// The history of one line of memory.
#[derive(Clone, Copy, Default)]
pub struct Line {
    /// One more than the index of its first record.
    first: u32,
    /// The bytes that two waves have read and none has written. Another read need not be kept.
    settled: u64,
    /// The group, the wave's first work-item and the time of the latest access.
    visit: (u32, u16, u32),
    /// The bytes that have records from before that visit.
    older: u64,
    /// The bytes that have records from that visit, and those of them that it has changed.
    recent: u64,
    changed: u64,
}

impl Line {
    /// Whether an access would add nothing to what the records say.
    #[inline(always)]
    fn covers(&mut self, Touch { group, item, time, how, .. }: Touch, bytes: u64) -> bool {
        if how == Use::Read && bytes & !self.settled == 0 {
            return true;
        } else if self.visit != (group, item, time) {
            self.older |= self.recent;
            (self.visit, self.recent, self.changed) = ((group, item, time), 0, 0);
        }
        match how {
            Use::Read => bytes & !self.recent == 0,
            Use::Write | Use::Rewrite => bytes & !self.changed == 0,
            _ => bytes == 0,
        }
    }
}

/// What orders the accesses of one dispatch.
#[derive(Default)]
pub struct Clock {
    pub launch: u32,
    /// Goes up at each barrier and each atomic.
    pub time: u32,
    /// The time at which the grid's barrier last opened.
    pub grid_barrier: u32,
    /// For each work-group, the time until which its accesses may have been handed on.
    pub released: Vec<u32>,
}

impl Clock {
    pub fn tick(&mut self) -> u32 {
        self.time = self.time.saturating_add(1);
        self.time
    }

    pub fn release(&mut self, touch: Touch) {
        let until = &mut self.released[touch.group as usize];
        *until = touch.time.max(*until);
    }
}

/// What one wave is ordered after.
#[derive(Clone, Default)]
pub struct Viewpoint {
    /// Its index in its group.
    pub wave: usize,
    pub items: Range<u16>,
    /// The time at which its group's barrier last opened.
    pub barrier: u32,
    /// The time of the latest write that it has read as a flag.
    pub acquired: u32,
}

fn conflicts(earlier: Use, later: Use) -> bool {
    use Use::*;
    matches!(
        (earlier, later),
        (Read | Write | Rewrite | Update, Write) | (Write | Update, Read) | (Read | Write, Update)
    )
}

/// The address of a race, and its sides, the earlier first.
pub type Race = (u64, [(Site, Use); 2]);

/// The records of some lines, in a list for each.
#[derive(Default)]
pub struct Records {
    all: Vec<Record>,
    /// The list of those that are not in use.
    free: u32,
}

impl Records {
    pub fn clear(&mut self) {
        self.all.clear();
        self.free = 0;
    }

    /// Follows the part of a run that is these `bytes` of the line at `address`.
    #[inline(always)]
    pub fn touch(
        &mut self,
        (line, address, bytes): (&mut Line, u64, u64),
        access: (Touch, Run),
        order: (&mut Viewpoint, &mut Clock),
    ) -> Option<Race> {
        if line.covers(access.0, bytes) {
            None
        } else {
            self.add((line, address, bytes), access, order)
        }
    }

    fn add(
        &mut self,
        (line, address, bytes): (&mut Line, u64, u64),
        (touch, run): (Touch, Run),
        (view, clock): (&mut Viewpoint, &mut Clock),
    ) -> Option<Race> {
        let how = touch.how;
        let skipped = address.saturating_sub(run.start) as u32 / u32::from(touch.len);
        let start = (run.start + u64::from(skipped * u32::from(touch.len))).wrapping_sub(address);
        let item = touch.item + u16::from(run.lane) + skipped as u16;
        let mut new = Record { bytes, touch: Touch { item, ..touch }, start: start as i8, next: 0 };
        let (mut once, mut twice, mut written, mut race) = (0, 0, 0, None);
        let (mut before, mut at) = (0, if bytes & line.older == 0 { 0 } else { line.first });
        while at != 0 {
            let record = &mut self.all[at as usize - 1];
            let (old, common, next) = (record.touch, record.bytes & bytes, record.next);
            if common != 0 {
                if matches!(how, Use::Exchange | Use::Poll) && old.how != Use::Read {
                    clock.release(old);
                    view.acquired = old.time.max(view.acquired);
                }
                let is_ordered = old.group == touch.group
                    && (view.items.contains(&old.item) || old.time < view.barrier)
                    || old.time < clock.grid_barrier
                    || old.time <= view.acquired && old.time <= clock.released[old.group as usize];
                if !is_ordered && conflicts(old.how, how) && race.is_none() {
                    let offset = common.trailing_zeros();
                    let sides = [&*record, &new].map(|it| it.side(clock.launch, offset));
                    race = Some((address + u64::from(offset), sides));
                }
                match (old.how, how) {
                    (Use::Read, Use::Read) if !is_ordered => {
                        (once, twice) = (once | common, twice | once & common)
                    }
                    (Use::Read, Use::Read | Use::Write) => record.bytes &= !bytes,
                    // Updates do not race with each other, so one does not stand in for a write.
                    (Use::Read, _) | (Use::Write, Use::Update) => {}
                    (_, Use::Read | Use::Poll) => written |= common,
                    _ => record.bytes &= !bytes,
                }
            }
            if record.bytes == 0 {
                (record.next, self.free) = (self.free, at);
                *self
                    .all
                    .get_mut((before as usize).wrapping_sub(1))
                    .map_or(&mut line.first, |it| &mut it.next) = next;
            } else {
                before = at;
            }
            at = next;
        }
        match how {
            // Of two reads that are not ordered, one is by another wave than the next write.
            Use::Read => {
                (new.bytes, line.settled) = (bytes & !twice, line.settled | once & !written)
            }
            Use::Poll => new.bytes = 0,
            _ => line.settled &= !bytes,
        }
        line.recent |= new.bytes;
        line.changed |= if how == Use::Write { bytes } else { 0 };
        if new.bytes != 0 {
            new.next = line.first;
            line.first = match self.all.get_mut((self.free as usize).wrapping_sub(1)) {
                Some(spare) => {
                    std::mem::replace(&mut self.free, std::mem::replace(spare, new).next)
                }
                None => {
                    self.all.push(new);
                    self.all.len() as u32
                }
            };
        }
        race
    }
}
