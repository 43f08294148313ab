//! The cache of decoded and bound instructions.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use super::bind::{self, Operation};
use super::sanitizer::Check;
use crate::base::architecture::TARGET;
use crate::decode::{Decoded, Decoder, Words};

const WORDS_PER_PAGE: usize = 256;
/// Blocks overlap, since a branch may land on any word. This bounds the memory that they take.
const MAX_BLOCK: usize = 64;

static DECODER: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(TARGET.architecture));

/// Instructions that run one after another. Only the last can branch or stop the wave.
pub(super) struct Block {
    operations: Vec<Operation>,
    /// For each instruction: how many operations there are up to its end, and the next address.
    ends: Vec<(usize, u64)>,
    /// One for each instruction, once the sanitizer has run the block.
    pub checks: OnceLock<Vec<Check>>,
}

impl Block {
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The address of each instruction and the range of its operations, if the block starts at `pc`.
    pub fn instructions(&self, pc: u64) -> impl Iterator<Item = (u64, Range<usize>)> {
        let starts = std::iter::once((0, pc)).chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|((first, pc), (end, _))| (pc, first..*end))
    }

    /// The operations of up to `most` instructions, their number, and the address after them.
    #[inline(always)]
    pub fn first(&self, most: u32) -> (&[Operation], u32, u64) {
        let count = self.ends.len().min(most as usize);
        let (len, next) = self.ends[count - 1];
        (&self.operations[..len], count as u32, next)
    }
}

/// For each word, the block that starts there.
type Page = [OnceLock<Block>; WORDS_PER_PAGE];

/// The bytes of a loaded code object. A block is decoded when a wave first reaches it.
pub struct Code {
    base: u64,
    bytes: Vec<u8>,
    pages: Vec<OnceLock<Box<Page>>>,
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

    pub fn decoded(&self, pc: u64) -> Decoded {
        DECODER.decode(self.words(pc))
    }

    #[inline(always)]
    pub(super) fn block(&self, pc: u64) -> Option<&Block> {
        let word = (pc.wrapping_sub(self.base) / 4) as usize;
        let page = self.pages.get(word / WORDS_PER_PAGE)?;
        let page = page.get_or_init(|| Box::new([const { OnceLock::new() }; _]));
        Some(page[word % WORDS_PER_PAGE].get_or_init(|| self.decode(self.base + word as u64 * 4)))
    }

    fn decode(&self, mut pc: u64) -> Block {
        let (mut operations, mut ends) = (Vec::new(), Vec::new());
        loop {
            let decoded = self.decoded(pc);
            operations.extend(bind::operations(&decoded, pc));
            pc += u64::from(decoded.inst.len);
            ends.push((operations.len(), pc));
            if bind::ends_block(&decoded.inst) || ends.len() == MAX_BLOCK {
                operations.shrink_to_fit();
                return Block { operations, ends, checks: OnceLock::new() };
            }
        }
    }
}
