//! An interpreter of the GFX9 instruction sets.
//!
//! `decode` turns words into an [`Inst`] once. `opcodes` gives its name, and by that name its
//! behaviour comes from `scalar`, `vector`, `local`, `global` or `image`. Every instruction finishes
//! before the next begins, so wait counts and caches need no model.

mod access;
mod coalesced;
mod decode;
mod global;
mod image;
mod lds;
mod opcodes;
mod operands;
mod operands16;
mod races;
mod scalar;
mod simd;
#[cfg(test)]
mod tests;
mod vector;
mod wave;

use std::sync::{LazyLock, OnceLock};

use decode::Inst;
use opcodes::Opcodes;
pub use wave::{InitialState, Vgpr, Wave};

use crate::base::fault::Fault;
use crate::base::settings::CHECKS;
use crate::base::{architecture, observer};
use crate::memory::MemoryPort;

/// The most that a wave has.
pub const LANES: usize = 64;

/// The upper halves of the flat addresses that mean shared and private memory.
pub const SHARED_APERTURE: u32 = 0x1_0000;
pub const PRIVATE_APERTURE: u32 = 0x2_0000;

/// Instructions that a wave runs before the others in its group get a turn.
const TIME_SLICE: u32 = 4096;
const WORDS_PER_PAGE: usize = 256;

static OPCODES: LazyLock<Opcodes> = LazyLock::new(|| Opcodes::of(architecture::TARGET.family));

/// Why a wave gave up its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Yield,
    Barrier,
    /// Sets the counter of the grid's barrier: the waves that it waits for, less one.
    InitGridBarrier(u32),
    /// Arrives at that barrier, with the counter for its next round.
    GridBarrier(u32),
    End,
}

type Step = Result<Option<Stop>, Fault>;
type Handler = fn(&mut Wave, &Inst, &mut WorkGroup) -> Step;
const NEXT: Step = Ok(None);

/// What the waves of a work-group share.
pub struct WorkGroup {
    shared: Vec<u8>,
    races: Option<races::RaceDetector>,
    checks_bounds: bool,
    pub port: MemoryPort,
    /// How many instructions have run, of all the groups that this has served.
    pub steps: u64,
}

impl WorkGroup {
    pub fn new(shared_size: u32) -> Self {
        // Hardware hands out shared memory in blocks of 512 bytes.
        let len = shared_size.next_multiple_of(if CHECKS.bounds { 1 } else { 512 }) as usize;
        let races = CHECKS.races.then(|| races::RaceDetector::new(len));
        Self {
            shared: vec![0; len],
            races,
            checks_bounds: CHECKS.bounds,
            port: MemoryPort::for_kernel(),
            steps: 0,
        }
    }

    /// What the last group left must not show, since which that was depends on the host's cores.
    pub fn start(&mut self) {
        self.shared.fill(0);
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.races.iter_mut().for_each(races::RaceDetector::clear);
    }
}

/// A loaded image, decoded a page at a time as it is first run.
pub struct Code {
    base: u64,
    bytes: Vec<u8>,
    pages: Vec<OnceLock<Box<[Inst]>>>,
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

    /// The two from an address on.
    pub fn words(&self, pc: u64) -> [u32; 2] {
        let index = (pc.wrapping_sub(self.base) / 4) as usize;
        [index, index + 1]
            .map(|at| self.bytes.as_chunks().0.get(at).copied().map_or(0, u32::from_le_bytes))
    }

    /// The address of its page, and the instructions there.
    fn page(&self, pc: u64) -> Option<(u64, &[Inst])> {
        let index = (pc.wrapping_sub(self.base) / 4) as usize;
        let page = self.pages.get(index / WORDS_PER_PAGE)?.get_or_init(|| {
            let first = index - index % WORDS_PER_PAGE;
            (first..first + WORDS_PER_PAGE)
                .map(|at| decode::decode(self.words(self.base + at as u64 * 4), &OPCODES))
                .collect()
        });
        Some((self.base + (index - index % WORDS_PER_PAGE) as u64 * 4, page))
    }
}

impl Wave {
    /// After a fault, `current` is the instruction's address.
    pub fn run(&mut self, code: &Code, group: &mut WorkGroup) -> Result<Stop, Fault> {
        self.has_polled = false;
        let (mut start, mut page): (u64, &[Inst]) = (0, &[]);
        for step in 0..TIME_SLICE {
            self.current = self.pc;
            if self.pc.wrapping_sub(start) / 4 >= page.len() as u64 {
                (start, page) = code.page(self.pc).ok_or(Fault::Memory(self.pc))?;
            }
            let inst = &page[((self.pc - start) / 4) as usize];
            self.pc += u64::from(inst.len);
            let result = if inst.is_rare | self.is_indexing {
                self.run_rare(inst, group)
            } else {
                (inst.behaviour)(self, inst, group)
            };
            if let Some(stop) = result? {
                group.steps += u64::from(step) + 1;
                return Ok(stop);
            }
        }
        group.steps += u64::from(TIME_SLICE);
        Ok(Stop::Yield)
    }

    #[inline(never)]
    fn run_rare(&mut self, inst: &Inst, group: &mut WorkGroup) -> Step {
        if inst.polls {
            group.port.require_in_order()?;
            self.has_polled = true;
        }
        if inst.is_inexact {
            observer::record_inexact(inst.name);
        }
        match self.is_indexing {
            true => (inst.behaviour)(self, &inst.indexed(self.scalar(wave::M0, 0)), group),
            false => (inst.behaviour)(self, inst, group),
        }
    }
}
