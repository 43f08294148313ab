//! Carries marks between memory and the registers of one lane.

use super::accesses::Follower;
use super::trials::{VALUES, is_whole_bytes};
use crate::base::mistake::{Consequence, Mistake, Origin, Place};
use crate::decode::{Access, Atomic, Part};
use crate::execute::access::{Location, Registers, apply, loaded};
use crate::memory::unwritten::{UNWRITTEN, is_on_device};

/// The marked bits of up to a word, and where they came from.
type Marks = Option<(u32, Origin)>;

/// One lane's access, which is about to be made.
pub struct Transfer<'a, 'b> {
    follower: &'a mut Follower<'b>,
    access: Access,
    registers: Registers,
    lane: usize,
    location: Location,
}

impl<'a, 'b> Transfer<'a, 'b> {
    pub fn new(
        follower: &'a mut Follower<'b>,
        (access, registers): (Access, Registers),
        lane: usize,
        location: Location,
    ) -> Self {
        Self { follower, access, registers, lane, location }
    }

    /// The offsets of the bytes that go with one of the access's registers.
    fn bytes(&self, word: usize) -> std::ops::Range<u64> {
        word as u64 * 4..(word * 4 + 4).min(self.access.bytes()) as u64
    }

    fn load(&mut self, word: usize) -> Marks {
        let (mut all, mut first, lane) = (0, None, self.lane);
        let unwritten = UNWRITTEN.lock();
        for at in self.bytes(word) {
            let (bits, origin, place) = match self.location {
                Location::Global(start) | Location::Clipped(start, _) => {
                    let (bits, origin) = unwritten.get(start.wrapping_add(at));
                    (bits, origin, Place::Global(start.wrapping_add(at)))
                }
                Location::Shared(start) => {
                    let (marks, at) = (&self.follower.watch.marks, start + at as u32);
                    (
                        marks.bits[at as usize],
                        marks.origins.get(&(at / 4)).copied(),
                        Place::Shared(at),
                    )
                }
                Location::Private(start) => {
                    let known = self.follower.own().stack.get(&(lane, start + at));
                    (known.map_or(0, |it| it.0), known.map(|it| it.1), Place::None)
                }
            };
            all |= u32::from(bits) << (at % 4 * 8);
            if bits != 0 && first.is_none_or(|it: Origin| !it.is_computed && origin.is_some()) {
                first = Some(origin.unwrap_or_else(|| self.follower.new_origin(lane, place)));
            }
        }
        first.map(|origin| (all, origin))
    }

    fn store(&mut self, word: usize, marks: Marks) {
        let ((all, mut origin), lane) = (marks.unwrap_or_default(), self.lane);
        let bytes = self.bytes(word).map(|at| (at, (all >> (at % 4 * 8)) as u8));
        match self.location {
            Location::Global(start) | Location::Clipped(start, _) => {
                if origin.is_computed && bytes.clone().any(|(_, bits)| bits != 0) {
                    origin.store = origin.store.or(Some(self.follower.site(lane)));
                    self.follower.launch.has_stored_marks = true;
                    if !is_on_device(start) {
                        self.follower
                            .launch
                            .found
                            .add(Mistake::Unwritten(origin, Consequence::ReadBack));
                    }
                }
                let is_followed = is_on_device(start);
                let mut unwritten = UNWRITTEN.lock();
                for (at, bits) in bytes.filter(|_| is_followed) {
                    match bits {
                        0 => unwritten.set(start + at..start + at + 1, false),
                        _ => unwritten.mark(start + at, bits, Some(origin)),
                    }
                }
            }
            Location::Shared(start) => {
                let marks = &mut self.follower.watch.marks;
                for (at, bits) in bytes.map(|(at, bits)| (start + at as u32, bits)) {
                    marks.set(at as usize, bits);
                    marks.origins.extend((bits != 0).then_some((at / 4, origin)));
                }
            }
            Location::Private(start) => {
                let stack = &mut self.follower.own().stack;
                for (at, bits) in bytes {
                    match bits {
                        0 => stack.remove(&(lane, start + at)),
                        _ => stack.insert((lane, start + at), (bits, origin)),
                    };
                }
            }
        }
    }

    fn get(&mut self, first: u16, word: usize) -> Marks {
        self.follower.own().marks.get(first + word as u16, self.lane)
    }

    fn set(&mut self, word: usize, marks: Marks) {
        let ((bits, origin), code) = (marks.unwrap_or_default(), self.registers.dst + word as u16);
        self.follower.own().marks.set(code, self.lane, bits, |_| origin);
    }

    pub fn follow(mut self) {
        let (access, Registers { dst, data, .. }) = (self.access, self.registers);
        for word in 0..access.bytes().div_ceil(4) {
            match access {
                Access::Load { .. } => {
                    if let Some((bits, origin)) = self.load(word) {
                        let kept = self.get(dst, word).map_or(0, |it| it.0);
                        self.set(word, Some((loaded(access)(bits, kept), origin)));
                    }
                }
                Access::Store { part, .. } => {
                    let shift = if part == Part::High { 16 } else { 0 };
                    let marks = self.get(data, word).map(|(bits, origin)| (bits >> shift, origin));
                    self.store(word, marks);
                }
                Access::Atomic { op, returns, .. } => return self.update(op, returns),
            }
        }
    }

    /// Tries an atomic with other values, as `trials` does an instruction that computes.
    fn update(&mut self, op: Atomic, returns: bool) {
        let (len, lane, Registers { data, expected, .. }) =
            (self.access.bytes(), self.lane, self.registers);
        let has_second = matches!(op, Atomic::CompareSwap | Atomic::MaskOr);
        let (mut values, mut marks) = ([0; 3], [[None; 2]; 3]);
        let [in_memory, in_data, in_second] = &mut marks;
        for word in 0..len / 4 {
            let memory = match self.location {
                Location::Global(start) => self.follower.group.port.peek(start, len),
                Location::Shared(start) => self.follower.group.shared.get(start as usize..),
                _ => None,
            };
            let old = memory
                .and_then(|it| it.as_chunks().0.get(word))
                .map_or(0, |it| u32::from_le_bytes(*it));
            let [own, second] =
                [data, expected].map(|first| self.follower.wave.vgpr(first + word as u16)[lane]);
            values
                .iter_mut()
                .zip([old, own, second])
                .for_each(|(all, it)| *all |= u64::from(it) << (32 * word));
            (in_memory[word], in_data[word]) = (self.load(word), self.get(data, word));
            in_second[word] = self.get(expected, word).filter(|_| has_second);
        }
        let bits = marks.map(|words| {
            words.iter().rfold(0, |all, it| all << 32 | u64::from(it.map_or(0, |it| it.0)))
        });
        let result = |[old, data, expected]: [u64; 3]| apply(op, len, old, data, expected);
        let (mut changed, mut origin) = (0, None);
        for (nth, value) in
            (0..3).flat_map(|nth| VALUES.map(|it| (nth, u64::from(it) * 0x1_0000_0001)))
        {
            let mut tried = values;
            tried[nth] = values[nth] & !bits[nth] | value & bits[nth];
            changed |= result(tried) ^ result(values);
            origin =
                origin.or(marks[nth][0].or(marks[nth][1]).filter(|_| changed != 0).map(|it| it.1));
        }
        let moves = matches!(op, Atomic::Swap | Atomic::And | Atomic::Or | Atomic::MaskOr);
        let computes = !(moves && is_whole_bytes(changed));
        let origin = origin.map(|it| Origin { is_computed: it.is_computed || computes, ..it });
        for (word, old) in marks[0].into_iter().enumerate().take(len / 4) {
            self.store(word, origin.map(|it| ((changed >> (32 * word)) as u32, it)));
            if returns {
                self.set(word, old);
            }
        }
    }
}
