//! Finds the races between the waves of one dispatch, in shared and in global memory, for a replay.
//!
//! Each word keeps its last write, and reads by up to two waves. An access races with one of those
//! from another wave, unless it is ordered after it: by a barrier, or through a flag or a lock.
//!
//! An atomic store is often the same instruction as a plain one. So a flag is known by how it is
//! read: by an atomic that returns a value, by a load that passes the cache, or by a spin loop. Such a read orders
//! its wave after whatever was written by then, by any work-group that has used a flag or an atomic.
//! That is more than the memory model promises, so it misses some races, and invents none.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Wave;

/// The most races, between different pairs of instructions, that are kept of one dispatch.
const MOST_RACES: usize = 8;
const WORDS_IN_PAGE: u64 = 256;
/// These cover 64 MiB of global memory, and take 768 MiB. Beyond that, the oldest page is forgotten.
const MOST_PAGES: usize = 1 << 16;
const MOST_WAVES: usize = 32;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Use {
    #[default]
    None,
    Read,
    Write,
    /// A write of the value that was there.
    Rewrite,
    /// An atomic whose result is not used, such as an addition to a total.
    Update,
    /// An atomic whose result is used.
    Exchange,
    /// A load that passes the cache, or with which a wave spins on shared memory.
    Poll,
}

#[derive(Clone, Copy, Default)]
pub struct Touch {
    /// The work-group's place in the running order.
    pub group: u32,
    /// The low half of the instruction's address.
    pub pc: u32,
    time: u32,
    pub item: u16,
    /// A bit for each byte of the word.
    bytes: u8,
    pub how: Use,
}

/// The last write, and then reads.
type Word = [Touch; 3];

pub struct Race {
    /// An offset, for shared memory.
    pub address: u64,
    pub is_shared: bool,
    /// The earlier one first.
    pub touches: [Touch; 2],
}

#[derive(Default)]
struct History {
    /// Goes up at each barrier and each atomic.
    time: u32,
    /// The time at which the grid's barrier last opened.
    grid_barrier: u32,
    /// For each work-group, the time until which its accesses may have been handed on.
    released: Vec<u32>,
    races: Vec<Race>,
}

#[derive(Default)]
struct GlobalWords {
    /// Each with its number. They are used in turn.
    pages: Vec<(u64, Vec<Word>)>,
    next: usize,
    indices: HashMap<u64, usize>,
    /// The last page that was used, and its index.
    last: Option<(u64, usize)>,
}

thread_local!(static DISPATCH: RefCell<(History, GlobalWords)> = RefCell::default());

/// Ends a dispatch.
pub fn take_races() -> Vec<Race> {
    DISPATCH.take().0.races
}

pub fn pass_grid_barrier() {
    DISPATCH.with_borrow_mut(|(history, _)| history.grid_barrier = history.tick());
}

impl History {
    fn tick(&mut self) -> u32 {
        self.time = self.time.saturating_add(1);
        self.time
    }

    fn release(&mut self, touch: Touch) {
        let until = &mut self.released[touch.group as usize];
        *until = touch.time.max(*until);
    }

    fn add(&mut self, race: Race) {
        let pcs = |it: &Race| {
            let [a, b] = it.touches.map(|touch| touch.pc);
            (a.min(b), a.max(b))
        };
        if self.races.len() < MOST_RACES && self.races.iter().all(|it| pcs(it) != pcs(&race)) {
            self.races.push(race);
        }
    }
}

impl GlobalWords {
    fn at(&mut self, word: u64) -> &mut Word {
        let page = word / WORDS_IN_PAGE;
        let known = self.last.filter(|it| it.0 == page).map(|it| it.1);
        let index =
            known.or_else(|| self.indices.get(&page).copied()).unwrap_or_else(|| self.add(page));
        self.last = Some((page, index));
        &mut self.pages[index].1[(word % WORDS_IN_PAGE) as usize]
    }

    fn add(&mut self, page: u64) -> usize {
        let (index, new) = (self.next, (page, vec![Word::default(); WORDS_IN_PAGE as usize]));
        match self.pages.get_mut(index) {
            Some(old) => _ = self.indices.remove(&std::mem::replace(old, new).0),
            None => self.pages.push(new),
        }
        self.indices.insert(page, index);
        self.next = (index + 1) % MOST_PAGES;
        index
    }
}

fn conflicts(earlier: Use, later: Use) -> bool {
    use Use::*;
    matches!(
        (earlier, later),
        (Read | Write | Rewrite | Update, Write) | (Write | Update, Read) | (Read | Write, Update)
    )
}

/// What one work-group knows.
#[derive(Default)]
pub struct GroupWatch {
    group: u32,
    /// The time at which its barrier last opened.
    barrier: u32,
    /// For each wave, the time of the latest write that it has read as a flag.
    acquired: [u32; MOST_WAVES],
    shared: Vec<Word>,
}

impl GroupWatch {
    /// Begins the `nth` group to run, which has so many bytes of shared memory.
    pub fn start(&mut self, nth: u64, shared_size: usize) {
        (self.group, self.acquired) = (nth as u32, Default::default());
        self.shared.clear();
        self.shared.resize(shared_size.div_ceil(4), Word::default());
        DISPATCH.with_borrow_mut(|(history, _)| {
            history.released.resize(history.released.len().max(nth as usize + 1), 0);
        });
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.barrier = DISPATCH.with_borrow_mut(|(history, _)| history.tick());
        self.acquired = [self.acquired.into_iter().max().unwrap_or(0); MOST_WAVES];
    }

    /// Follows one lane's access to bytes that exist.
    pub fn touch(
        &mut self,
        (wave, lane): (&Wave, usize),
        is_shared: bool,
        bytes: std::ops::Range<u64>,
        how: Use,
    ) {
        let Self { group, barrier, acquired, shared } = self;
        let acquired = &mut acquired[wave.items.start / wave.size];
        let (pc, item) = (wave.current_pc as u32, (wave.items.start + lane) as u16);
        let is_own = |it: &Touch| it.group == *group && wave.items.contains(&it.item.into());
        DISPATCH.with_borrow_mut(|(history, global)| {
            for index in bytes.start / 4..bytes.end.div_ceil(4) {
                let (first, end) = (bytes.start.max(4 * index), bytes.end.min(4 * index + 4));
                let own = ((1 << (end - first)) - 1) << (first % 4);
                let touch = Touch { group: *group, pc, time: history.time, item, bytes: own, how };
                let word = if is_shared { &mut shared[index as usize] } else { global.at(index) };
                if matches!(how, Use::Exchange | Use::Poll) && word[0].how != Use::None {
                    history.release(word[0]);
                    *acquired = word[0].time.max(*acquired);
                }
                let is_ordered = |it: &Touch| {
                    is_own(it)
                        || it.time < history.grid_barrier
                        || it.group == *group && it.time < *barrier
                        || it.time <= history.released[it.group as usize].min(*acquired)
                };
                let races =
                    |it: &&Touch| it.bytes & own != 0 && conflicts(it.how, how) && !is_ordered(it);
                let earlier = word.iter().find(races).copied();
                match how {
                    // Of two reads that are not ordered, one is by another wave than the next write.
                    Use::Read => {
                        word[if word[1].how == Use::None || is_ordered(&word[1]) { 1 } else { 2 }] =
                            touch
                    }
                    Use::Poll => {}
                    _ => word[0] = touch,
                }
                if matches!(how, Use::Update | Use::Exchange) {
                    history.release(touch);
                    history.tick();
                }
                if let Some(earlier) = earlier {
                    history.add(Race { address: first, is_shared, touches: [earlier, touch] });
                }
            }
        });
    }
}
