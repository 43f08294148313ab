//! Finds the use of a register, or of shared memory, that a load may not have filled yet.
//!
//! The interpreter finishes each load at once. Hardware does not, and only a wait for the load's
//! counter makes sure. Vector and shared loads each end in order, and scalar loads in any order.

use std::collections::VecDeque;

use super::check::Check;
use super::register_set::RegisterSet;
use crate::base::architecture::TARGET;
use crate::decode::operand::TEMPORARY;
use crate::decode::waits::Counter;
use crate::decode::{Access, Buffer, Flat, Kind, Lds, Part};
use crate::execute::footprint::Registers;

/// An operation that may still be under way.
#[derive(Clone)]
pub struct Pending {
    pub pc: u64,
    pub lanes: u64,
    /// Empty for a store.
    registers: Registers,
    /// For a load straight into shared memory: where the first lane's bytes go, and each lane's size.
    shared: Option<(u32, u32)>,
}

/// The operations of one wave, oldest first, by their counter.
#[derive(Default)]
pub struct Waits {
    queues: [VecDeque<Pending>; 4],
    pub awaited: RegisterSet,
    /// How many of them load into shared memory.
    pub shared_loads: usize,
}

impl Waits {
    pub fn reset(&mut self) {
        self.wait([0; 4]);
    }

    /// Ends all but the last operations of each counter.
    pub fn wait(&mut self, left: [u8; 4]) {
        for (counter, left) in Counter::ALL.into_iter().zip(left) {
            if counter != Counter::Scalar || left == 0 {
                self.end(counter, left.into());
            }
        }
    }

    fn end(&mut self, counter: Counter, left: usize) {
        let queue = &mut self.queues[counter as usize];
        while queue.len() > left
            && let Some(Pending { registers, shared, .. }) = queue.pop_front()
        {
            registers.for_each(|code| self.awaited.set(code, false));
            self.shared_loads -= usize::from(shared.is_some());
        }
    }

    /// Notes an instruction that counters count. `filler` is the one that its load is waited for with.
    pub fn issue(
        &mut self,
        check: &Check,
        filler: Counter,
        lanes: u64,
        shared: Option<(u32, u32)>,
    ) {
        // The other half of a register that gets 16 bits may be in use meanwhile.
        let is_whole = !matches!(
            check.inst.kind,
            Kind::Lds(Lds { access, .. }) | Kind::Flat(Flat { access, .. }) | Kind::Buffer(Buffer { access, .. })
                if matches!(access, Some(Access::Load { part: Part::Low | Part::High, .. }))
        );
        let filled = check.footprint.writes.first().filter(|_| is_whole).cloned();
        for &counter in check.counters {
            let registers = filled.clone().filter(|_| counter == filler).unwrap_or(0..0);
            for code in registers.clone() {
                // The later load decides when a register is ready.
                if self.awaited.contains(code) {
                    let earlier = self.queues.iter_mut().flatten();
                    earlier.filter(|it| it.registers.contains(&code)).for_each(|it| {
                        std::mem::take(&mut it.registers).for_each(|it| self.awaited.set(it, false))
                    });
                }
            }
            registers.clone().for_each(|code| self.awaited.set(code, true));
            self.shared_loads += usize::from(shared.is_some());
            self.queues[counter as usize].push_back(Pending {
                pc: check.pc,
                lanes,
                registers,
                shared,
            });
            self.end(counter, counter.limit(TARGET.architecture.encoding).into());
        }
    }

    /// The load that an instruction on these lanes is too early for, with its counter and a register.
    #[cold]
    pub fn too_early(&self, check: &Check, lanes: u64) -> Option<(&Pending, Counter, u16)> {
        let footprint = &check.footprint;
        // A late load would also undo what an instruction computes into its register.
        let written = footprint.writes.iter().filter(|_| check.counters.is_empty());
        let mut used =
            footprint.addresses.iter().chain(&footprint.reads).chain(written).cloned().flatten();
        used.find_map(|code| {
            let mut all = self.all();
            let (counter, load) = all.find(|(_, it)| it.registers.contains(&code))?;
            (code < TEMPORARY || load.lanes & lanes != 0).then_some((load, counter, code))
        })
    }

    /// The load that may not have filled a byte of shared memory yet.
    pub fn filling(&self, offset: u32) -> Option<(&Pending, usize)> {
        self.all().find_map(|(_, load)| {
            let (start, size) = load.shared?;
            let lane = offset.checked_sub(start)? / size;
            (load.lanes.checked_shr(lane)? & 1 == 1).then_some((load, lane as usize))
        })
    }

    fn all(&self) -> impl Iterator<Item = (Counter, &Pending)> {
        let queues = Counter::ALL.into_iter().zip(&self.queues);
        queues.flat_map(|(counter, queue)| queue.iter().map(move |it| (counter, it)))
    }
}
