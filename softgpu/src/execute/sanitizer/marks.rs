//! Which bits of a wave's registers, of its stack and of shared memory depend on memory that was
//! never written. Those bits are *marked*, as in [`crate::memory::unwritten`].

use std::ops::Range;

use foldhash::HashMap;

use super::lanes::{each, gather};
use super::register_set::{CODES, RegisterSet};
use crate::base::mistake::Origin;
use crate::decode::operand::TEMPORARY;
use crate::execute::footprint::Registers;
use crate::execute::simd::mask_of;
use crate::execute::{LANES, Vgpr};

/// The marks of one register. A *slot* is a lane of a vector register, or a bit of a scalar one.
pub struct Row {
    /// A scalar register has its bits in the first.
    pub bits: Vgpr,
    /// The slots that have marks.
    pub slots: u64,
    pub origins: [Origin; LANES],
}

#[derive(Default)]
pub struct RegisterMarks {
    /// The registers that have any. The rows of others hold no marks.
    pub marked: RegisterSet,
    rows: Vec<Option<Box<Row>>>,
}

impl RegisterMarks {
    pub fn reset(&mut self) {
        if !std::mem::take(&mut self.marked).is_empty() {
            self.rows.iter_mut().flatten().for_each(|row| (row.bits, row.slots) = ([0; LANES], 0));
        }
    }

    #[inline]
    pub fn row(&self, code: u16) -> Option<&Row> {
        self.marked.contains(code).then(|| self.rows[usize::from(code)].as_deref())?
    }

    /// The marks of one lane of a vector register, or of a scalar one.
    pub fn get(&self, code: u16, lane: usize) -> Option<(u32, Origin)> {
        let row = self.row(code)?;
        match code {
            TEMPORARY.. => (row.bits[lane] != 0).then(|| (row.bits[lane], row.origins[lane])),
            _ => Some((row.bits[0], row.origins[row.slots.trailing_zeros() as usize])),
        }
    }

    /// Replaces the marks of one lane, or of a scalar register. `origin` is asked for each slot.
    pub fn set(&mut self, code: u16, lane: usize, bits: u32, origin: impl Fn(usize) -> Origin) {
        if usize::from(code) >= CODES || bits == 0 && !self.marked.contains(code) {
            return;
        }
        self.rows.resize_with(CODES, || None);
        let row = self.rows[usize::from(code)].get_or_insert_with(|| {
            Box::new(Row { bits: [0; LANES], slots: 0, origins: [Origin::default(); LANES] })
        });
        let (lane, own, new) = match code {
            TEMPORARY.. => (lane, 1 << lane, u64::from(bits != 0) << lane),
            _ => (0, u64::MAX, bits.into()),
        };
        (row.bits[lane], row.slots) = (bits, row.slots & !own | new);
        each(new).for_each(|slot| row.origins[slot] = origin(slot));
        self.marked.set(code, row.slots != 0);
    }

    /// Leaves only the bits that `kept` gives back, in these lanes.
    pub fn retain(&mut self, code: u16, lanes: u64, kept: impl Fn(u32) -> u32) {
        if let Some(row) =
            self.marked.contains(code).then(|| self.rows[usize::from(code)].as_mut()).flatten()
        {
            if code < TEMPORARY {
                row.bits[0] = kept(row.bits[0]);
                row.slots = row.bits[0].into();
            }
            for lane in each(if code < TEMPORARY { 0 } else { row.slots & lanes }) {
                row.bits[lane] = kept(row.bits[lane]);
                row.slots &= !(u64::from(row.bits[lane] == 0) << lane);
            }
            self.marked.set(code, row.slots != 0);
        }
    }

    /// The lanes among these in which an operand has marks.
    pub fn lanes(&self, operand: &Registers, lanes: u64) -> u64 {
        let own =
            |code| self.row(code).map(|it| if code < TEMPORARY { u64::MAX } else { it.slots });
        operand.clone().filter_map(own).fold(0, |all, it| all | it) & lanes
    }

    /// The origin of an operand's marks in a lane, or else of its first ones among `lanes`. A pair
    /// of scalar registers has a bit for each lane.
    pub fn origin(&self, operand: &Registers, lane: usize, lanes: u64) -> Option<Origin> {
        let rows = || operand.clone().filter_map(|code| Some((code, self.row(code)?)));
        let in_lane = rows().find_map(|(code, row)| {
            let first = if code < TEMPORARY { 32 * usize::from(code - operand.start) } else { 0 };
            let slot = lane.checked_sub(first)?;
            (row.slots >> slot & 1 == 1).then(|| row.origins[slot])
        });
        let first = |(code, row): (u16, &Row)| {
            let slots = if code < TEMPORARY { row.slots } else { row.slots & lanes };
            row.origins.get(slots.trailing_zeros() as usize).copied()
        };
        in_lane.or_else(|| rows().find_map(first))
    }
}

/// The marks of shared memory.
#[derive(Default)]
pub struct SharedMarks {
    /// For each byte.
    pub bits: Vec<u8>,
    /// For each line, 1 if it may have marks.
    lines: Vec<u8>,
    /// For each word that a marked value was stored in.
    pub origins: HashMap<u32, Origin>,
}

impl SharedMarks {
    const LINE: usize = 128;

    pub fn reset(&mut self, size: usize) {
        self.bits.clear();
        self.bits.resize(size, 0xff);
        self.lines.clear();
        self.lines.resize(size.div_ceil(Self::LINE), 1);
        self.origins.clear();
    }

    pub fn set(&mut self, offset: usize, bits: u8) {
        self.bits[offset] = bits;
        self.lines[offset / Self::LINE] |= u8::from(bits != 0);
    }

    #[inline(always)]
    pub fn clear(&mut self, range: Range<usize>) {
        self.bits[range.clone()].fill(0);
        for line in range.start / Self::LINE..range.end.div_ceil(Self::LINE) {
            let bytes = self.bits[line * Self::LINE..].iter().take(Self::LINE);
            self.lines[line] = u8::from(bytes.fold(0, |any, it| any | it) != 0);
        }
    }

    /// For each word of an access of `len` bytes, the lanes that have marks there. All lie in `hull`.
    #[inline(always)]
    pub fn lanes(&self, lanes: u64, offsets: &Vgpr, len: usize, hull: &Range<u32>) -> [u64; 4] {
        let lines = hull.start as usize / Self::LINE..(hull.end as usize).div_ceil(Self::LINE);
        let mut marked = [0; 4];
        if self.lines[lines].iter().fold(0, |any, it| any | it) != 0 {
            for (word, marked) in marked.iter_mut().enumerate().take(len.div_ceil(4)) {
                let bits = gather(&self.bits, (word * 4, offsets), lanes, len);
                *marked = mask_of(|lane| bits[lane] != 0) & lanes;
            }
        }
        marked
    }
}

/// The marked bytes of a wave's stack, by lane and offset. A stack starts with none.
pub type StackMarks = HashMap<(usize, u64), (u8, Origin)>;
