//! The cache of decoded and bound instructions.

use std::sync::{LazyLock, OnceLock};

use super::bind::BoundInst;
use crate::base::architecture::TARGET;
use crate::decode::{Decoder, Words};

const WORDS_PER_PAGE: usize = 256;

static DECODER: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(TARGET.architecture));

/// The bytes of a loaded code object. Each page is decoded when a wave first runs in it.
///
/// A branch may land on any word, so an instruction is decoded at every word.
pub struct Code {
    base: u64,
    bytes: Vec<u8>,
    pages: Vec<OnceLock<Box<[BoundInst]>>>,
}

impl Code {
    pub fn new(base: u64, bytes: Vec<u8>) -> Self {
        let pages = (0..bytes.len().div_ceil(WORDS_PER_PAGE * 4)).map(|_| OnceLock::new());
        Self { base, pages: pages.collect(), bytes }
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.bytes.len() as u64
    }

    /// The words from `pc` on, with zeros past the end of the code.
    pub fn words(&self, pc: u64) -> Words {
        let (words, first) = (self.bytes.as_chunks().0, (pc.wrapping_sub(self.base) / 4) as usize);
        std::array::from_fn(|n| words.get(first + n).copied().map_or(0, u32::from_le_bytes))
    }

    /// The address of the page around `pc`, and an instruction for each of its words.
    pub(super) fn page(&self, pc: u64) -> Option<(u64, &[BoundInst])> {
        let number = (pc.wrapping_sub(self.base) / 4) as usize / WORDS_PER_PAGE;
        let page = self.pages.get(number)?;
        let start = self.base + (number * WORDS_PER_PAGE * 4) as u64;
        let bind = |word: u64| BoundInst::new(DECODER.decode(self.words(start + word * 4)));
        Some((start, page.get_or_init(|| (0..WORDS_PER_PAGE as u64).map(bind).collect())))
    }
}
