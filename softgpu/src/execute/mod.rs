//! The interpreter: what each instruction does to a wave.
//!
//! `code` decodes each basic block once, `bind` picks each instruction's handlers by its kind and
//! mnemonic, and [`Wave::run`] calls the cached handlers. The handlers are in `scalar`, `vector`,
//! `lds`, `global` and `image`. They see only a decoded [`Inst`], so one handler serves every
//! encoding. Most are written for one lane, and `lanewise` and `simd` apply them to the wave.
//!
//! Every instruction finishes before the next begins, so no result depends on wait counts or caches.
//! The `sanitizer` finds the mistakes that this hides, and others.

mod access;
mod arithmetic;
mod bind;
mod coalesced;
mod code;
mod float16;
mod footprint;
mod global;
mod image;
mod lanewise;
mod lds;
mod non_finite;
mod operands;
pub mod sanitizer;
mod scalar;
mod simd;
mod small_float;
#[cfg(test)]
mod tests;
mod vector;
mod wave;

use bind::Operation;
pub use code::Code;
pub use footprint::Footprint;
pub use non_finite::take_origin;
pub use wave::{InitialState, Poll, Vgpr, Wave};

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
/// Executes one instruction, or a part of one. `Wave::pc` already points past its block.
type Handler = fn(&mut Wave, &Inst, &mut WorkGroup) -> Step;
const NEXT: Step = Ok(None);

/// What the waves of a work-group share.
pub struct WorkGroup {
    shared: Vec<u8>,
    /// As the launch asked, which may be less than `shared` has.
    shared_size: u32,
    watch: Option<Box<sanitizer::GroupWatch>>,
    checks_bounds: bool,
    matrices: vector::matrix::Workspace,
    pub port: MemoryPort,
    /// How many instructions have run, summed over all the groups that reused this state.
    pub steps: u64,
}

impl WorkGroup {
    pub fn new(shared_size: u32) -> Self {
        // Hardware hands out shared memory in blocks of 512 bytes.
        let len = shared_size.next_multiple_of(if CHECKS.bounds { 1 } else { 512 }) as usize;
        Self {
            shared: vec![0; len],
            shared_size,
            watch: sanitizer::is_on().then(Box::default),
            checks_bounds: CHECKS.bounds,
            matrices: Default::default(),
            port: MemoryPort::for_kernel(),
            steps: 0,
        }
    }

    /// Resets the state for a new group. The previous group's shared memory must not show, because
    /// which group that was depends on the number of the host's cores.
    pub fn start(&mut self, nth: u64, waves: &[Wave]) {
        self.shared.fill(0);
        self.watch.iter_mut().for_each(|it| it.start(nth, waves, self.shared_size));
    }

    pub fn pass_barrier(&mut self) {
        self.watch.iter_mut().for_each(|it| it.pass_barrier());
    }
}

impl Wave {
    /// Runs until the wave stops or its time slice ends. After a fault, `current_pc` is the address
    /// of the instruction that faulted.
    pub fn run(&mut self, code: &Code, group: &mut WorkGroup) -> Result<Stop, Fault> {
        self.has_polled = false;
        if let Some(mut watch) = group.watch.take() {
            let stop = watch.run(self, code, group);
            group.watch = Some(watch);
            return stop;
        }
        let mut left = TIME_SLICE;
        while left > 0 {
            self.current_pc = self.pc;
            let block = code.block(self.pc).ok_or(Fault::Memory(self.pc))?;
            let (operations, count, next) = block.first(left);
            (self.pc, left) = (next, left - count);
            group.steps += u64::from(count);
            if let Some(stop) = self.perform(operations, group)? {
                return Ok(stop);
            }
        }
        Ok(Stop::Yield)
    }

    /// Runs operations until one stops the wave.
    #[inline(always)]
    fn perform(&mut self, operations: &[Operation], group: &mut WorkGroup) -> Step {
        for operation in operations {
            self.current_pc = operation.pc;
            let result = if operation.needs_slow_path | self.is_indexing {
                self.run_slow_path(operation, group)
            } else {
                (operation.handler)(self, &operation.inst, group)
            };
            if let Some(stop) = result? {
                return Ok(Some(stop));
            }
        }
        NEXT
    }

    /// Runs an operation, and notes nothing about it.
    fn call(&mut self, operation: &Operation, group: &mut WorkGroup) -> Step {
        if self.is_indexing && operation.inst.name.starts_with("v_") {
            (operation.handler)(self, &indexed(operation.inst, self.scalar(M0, 0)), group)
        } else {
            (operation.handler)(self, &operation.inst, group)
        }
    }

    /// Whether the instruction that is running is one that polls.
    #[inline(always)]
    fn is_polling(&self) -> bool {
        self.last_poll.pc == self.current_pc
    }

    #[inline(never)]
    fn run_slow_path(&mut self, operation: &Operation, group: &mut WorkGroup) -> Step {
        if operation.polls {
            group.port.require_in_order()?;
            self.has_polled = true;
            // A pause between two looks at memory says less than they do.
            if !operation.inst.name.starts_with("s_sleep") {
                self.last_poll = Poll { pc: operation.pc, lanes: self.exec(), address: None };
            }
        }
        if operation.is_inexact {
            observer::record_inexact(operation.inst.name);
        }
        let run = |wave: &mut Self, group: &mut WorkGroup| wave.call(operation, group);
        match observer::is_watching_floats() {
            true => non_finite::follow(self, group, operation, run),
            false => run(self, group),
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
