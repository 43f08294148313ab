//! Finds accesses to the same shared memory from two waves, with no barrier between them.
//!
//! The lanes of one wave run in step, so they cannot race.

use crate::base::architecture;
use crate::base::fault::Fault;
use crate::base::observer::Touch;

#[derive(Clone, Copy)]
pub struct Visit {
    pub item: usize,
    pub pc: u64,
    pub touch: Touch,
}

/// For each byte and each kind of touch, a visit of up to two waves. One of them is not the next visitor's.
pub struct History {
    visits: Vec<[[Option<Visit>; 2]; 3]>,
    visited: Vec<usize>,
}

impl History {
    pub fn new(len: usize) -> Self {
        Self { visits: vec![Default::default(); len], visited: Vec::new() }
    }

    pub fn forget(&mut self) {
        self.visited.drain(..).for_each(|at| self.visits[at] = Default::default());
    }

    /// Waves that all store the same value, as to a flag, give the same result in any order.
    pub fn visit(
        &mut self,
        offset: u32,
        len: usize,
        visit: Visit,
        changes_nothing: bool,
    ) -> Result<(), Fault> {
        let lanes = architecture::OWN.family.lanes();
        let is_other = |earlier: &Visit| earlier.item / lanes != visit.item / lanes;
        let clashes = |earlier: &&Visit| {
            is_other(earlier)
                && (earlier.touch != visit.touch || visit.touch == Touch::Write && !changes_nothing)
        };
        for at in offset as usize..offset as usize + len {
            let seen = &mut self.visits[at];
            if let Some(earlier) = seen.as_flattened().iter().flatten().find(clashes) {
                return Err(Fault::Race {
                    offset: at as u32,
                    item: earlier.item as u16,
                    pc: earlier.pc,
                    touch: earlier.touch,
                });
            }
            match &mut seen[visit.touch as usize] {
                [first @ None, _] => {
                    *first = Some(visit);
                    self.visited.push(at);
                }
                [Some(first), second] if is_other(first) => *second = Some(visit),
                _ => {}
            }
        }
        Ok(())
    }
}
