//! A set of registers that can be tested against another in a few host instructions.

use super::lanes::each;
use crate::decode::operand::ACCUMULATOR;
use crate::execute::footprint::Registers;

/// Operand codes from this on name no register of any chip.
pub const CODES: usize = ACCUMULATOR as usize + 256;

#[derive(Clone, Copy, Default)]
pub struct RegisterSet {
    words: [u64; CODES.div_ceil(64)],
    /// A bit for each word that is not zero.
    used: u64,
}

impl RegisterSet {
    pub fn of<'a>(all: impl IntoIterator<Item = &'a Registers>) -> Self {
        let mut set = Self::default();
        all.into_iter().cloned().flatten().for_each(|code| set.set(code, true));
        set
    }

    #[inline]
    pub fn set(&mut self, code: u16, is_in: bool) {
        if let Some(word) = self.words.get_mut(usize::from(code / 64)) {
            *word = *word & !(1 << (code % 64)) | u64::from(is_in) << (code % 64);
            self.used = self.used & !(1 << (code / 64)) | u64::from(*word != 0) << (code / 64);
        }
    }

    #[inline]
    pub fn contains(&self, code: u16) -> bool {
        self.words.get(usize::from(code / 64)).is_some_and(|word| word >> (code % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    #[inline(always)]
    pub fn meets(&self, other: &Self) -> bool {
        each(self.used & other.used).any(|at| self.words[at] & other.words[at] != 0)
    }
}
