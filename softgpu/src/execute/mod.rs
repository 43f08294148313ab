//! The interpreter: what each instruction does to a wave.
//!
//! `code` decodes each instruction once, `bind` picks its handler by its kind and mnemonic, and
//! [`Wave::run`] calls the cached handlers. The handlers are in `scalar`, `vector`, `lds`, `global`
//! and `image`. They see only a decoded [`Inst`], so one handler serves every encoding.
//!
//! Every instruction finishes before the next begins, so wait counts and caches need no model.

mod access;
mod bind;
mod coalesced;
mod code;
mod global;
mod image;
mod lds;
mod operands;
mod operands16;
mod races;
mod scalar;
mod simd;
#[cfg(test)]
mod tests;
mod vector;
mod wave;

use bind::BoundInst;
pub use code::Code;
pub use wave::{InitialState, Vgpr, Wave};

use crate::base::fault::Fault;
use crate::base::observer;
use crate::base::settings::CHECKS;
use crate::decode::Inst;
use crate::decode::operand::{M0, VECTOR};
use crate::memory::MemoryPort;

/// The most lanes that a wave can have.
pub const LANES: usize = 64;

/// The upper halves of the flat addresses that mean shared and private memory.
pub const SHARED_APERTURE: u32 = 0x1_0000;
pub const PRIVATE_APERTURE: u32 = 0x2_0000;

/// How many instructions a wave may run before the next wave of its group is scheduled.
const TIME_SLICE: u32 = 4096;

/// Why a wave stopped running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Yield,
    Barrier,
    /// Sets the grid barrier's counter: the number of waves that it waits for, minus one.
    InitGridBarrier(u32),
    /// Arrives at the grid barrier, with the counter for its next round.
    GridBarrier(u32),
    End,
}

/// What an instruction does to the flow of its wave. [`NEXT`] goes on to the next instruction.
type Step = Result<Option<Stop>, Fault>;
/// Executes one instruction. `Wave::pc` already points past it.
type Handler = fn(&mut Wave, &Inst, &mut WorkGroup) -> Step;
const NEXT: Step = Ok(None);

/// What the waves of a work-group share.
pub struct WorkGroup {
    shared: Vec<u8>,
    races: Option<races::RaceDetector>,
    checks_bounds: bool,
    pub port: MemoryPort,
    /// How many instructions have run, summed over all the groups that reused this state.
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

    /// Resets the state for a new group. The previous group's shared memory must not show, because
    /// which group that was depends on the number of the host's cores.
    pub fn start(&mut self) {
        self.shared.fill(0);
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.races.iter_mut().for_each(races::RaceDetector::clear);
    }
}

impl Wave {
    /// Runs until the wave stops or its time slice ends. After a fault, `current_pc` is the address
    /// of the instruction that faulted.
    pub fn run(&mut self, code: &Code, group: &mut WorkGroup) -> Result<Stop, Fault> {
        self.has_polled = false;
        let (mut start, mut page): (u64, &[BoundInst]) = (0, &[]);
        for step in 0..TIME_SLICE {
            self.current_pc = self.pc;
            if self.pc.wrapping_sub(start) / 4 >= page.len() as u64 {
                (start, page) = code.page(self.pc).ok_or(Fault::Memory(self.pc))?;
            }
            let bound = &page[((self.pc - start) / 4) as usize];
            self.pc += u64::from(bound.inst.len);
            let result = if bound.needs_slow_path | self.is_indexing {
                self.run_slow_path(bound, group)
            } else {
                (bound.handler)(self, &bound.inst, group)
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
    fn run_slow_path(&mut self, bound: &BoundInst, group: &mut WorkGroup) -> Step {
        if bound.polls {
            group.port.require_in_order()?;
            self.has_polled = true;
        }
        if bound.is_inexact {
            observer::record_inexact(bound.inst.name);
        }
        if self.is_indexing && bound.inst.name.starts_with("v_") {
            (bound.handler)(self, &indexed(bound.inst, self.scalar(M0, 0)), group)
        } else {
            (bound.handler)(self, &bound.inst, group)
        }
    }
}

/// Applies VGPR indexing. The low byte of `M0` is added to the vector registers that its bits 12 to
/// 15 select: the three sources, and the destination.
fn indexed(mut inst: Inst, m0: u32) -> Inst {
    for (code, bit) in inst.src.iter_mut().chain([&mut inst.dst]).zip(12..) {
        if *code >= VECTOR && m0 >> bit & 1 == 1 {
            *code += (m0 & 0xff) as u16;
        }
    }
    inst
}
