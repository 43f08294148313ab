//! An interpreter of the gfx90a instruction set.
//!
//! `decode` turns words into an [`Inst`] once. Its behaviour comes from one of the opcode tables in
//! `scalar`, `vector`, `local`, `global` and `image`. Every instruction finishes before the next
//! begins, so wait counts and caches need no model.

mod access;
mod decode;
mod global;
mod image;
mod lanes;
mod local;
mod scalar;
mod vector;
mod wave;

use std::sync::OnceLock;

use crate::fault::{Fault, Report};
use crate::memory::Port;
use decode::Inst;
pub use wave::Wave;

pub const LANES: usize = 64;

/// The upper halves of the flat addresses that mean shared and private memory.
pub const SHARED_APERTURE: u32 = 0x1_0000;
pub const PRIVATE_APERTURE: u32 = 0x2_0000;

/// Instructions that a wave runs before the others in its group get a turn.
const TURN: u32 = 4096;
const WORDS_PER_PAGE: usize = 256;

/// Why a wave gave up its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Yield,
    Barrier,
    /// Sets the counter of the grid's barrier: the waves that it waits for, less one.
    ArmGrid(u32),
    /// Arrives at that barrier, with the counter for its next round.
    GridBarrier(u32),
    End,
}

type Step = Result<Option<Stop>, Fault>;
type Behaviour = fn(&mut Wave, &Inst, &mut Group) -> Step;
const NEXT: Step = Ok(None);

/// What the waves of a work-group share.
pub struct Group {
    shared: Vec<u8>,
    port: Port,
}

impl Group {
    pub fn new(shared_size: u32) -> Self {
        // Hardware hands out shared memory in blocks of 512 bytes.
        Self { shared: vec![0; shared_size.next_multiple_of(512) as usize], port: Port::default() }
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

    fn words(&self, index: usize) -> [u32; 2] {
        let word = |at| self.bytes.as_chunks().0.get(at).copied().map_or(0, u32::from_le_bytes);
        [word(index), word(index + 1)]
    }

    fn fetch(&self, pc: u64) -> Option<&Inst> {
        let index = (pc.wrapping_sub(self.base) / 4) as usize;
        let page = self.pages.get(index / WORDS_PER_PAGE)?.get_or_init(|| {
            let first = index - index % WORDS_PER_PAGE;
            (first..first + WORDS_PER_PAGE).map(|at| decode::decode(self.words(at))).collect()
        });
        page.get(index % WORDS_PER_PAGE)
    }
}

impl Wave {
    pub fn run(&mut self, code: &Code, group: &mut Group) -> Result<Stop, Report> {
        for _ in 0..TURN {
            let pc = self.pc;
            let inst = code.fetch(pc).ok_or(Fault::Memory(pc))?;
            self.pc += u64::from(inst.len);
            match (inst.behaviour)(self, inst, group) {
                Ok(None) => {}
                Ok(Some(stop)) => return Ok(stop),
                Err(fault) => {
                    let offset = pc - code.base;
                    let instruction = Some((offset, code.words(offset as usize / 4)));
                    return Err(Report { fault, kernel: None, instruction });
                }
            }
        }
        Ok(Stop::Yield)
    }
}
