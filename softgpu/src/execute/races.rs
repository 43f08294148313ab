//! Finds accesses to the same shared memory from two waves, with no barrier between them.
//!
//! The lanes of one wave run in step, so they cannot race.

use crate::base::fault::Fault;
use crate::base::observer::AccessKind;

#[derive(Clone, Copy)]
pub struct SharedAccess {
    pub item: u16,
    /// The first work-item of the wave.
    pub wave: u16,
    pub pc: u64,
    pub kind: AccessKind,
}

/// For each byte and each kind of access, keeps accesses from up to two different waves. With two,
/// one is sure to be from another wave than the next access.
pub struct RaceDetector {
    accesses: Vec<[[Option<SharedAccess>; 2]; 3]>,
    touched: Vec<usize>,
}

impl RaceDetector {
    pub fn new(len: usize) -> Self {
        Self { accesses: vec![Default::default(); len], touched: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.touched.drain(..).for_each(|at| self.accesses[at] = Default::default());
    }

    /// Records an access, and fails if it races with an earlier one. A store that `changes_nothing`
    /// does not race with other stores: waves that all set a flag give the same result in any
    /// order.
    pub fn check(
        &mut self,
        offset: u32,
        len: usize,
        access: SharedAccess,
        changes_nothing: bool,
    ) -> Result<(), Fault> {
        let is_other = |earlier: &SharedAccess| earlier.wave != access.wave;
        let conflicts = |earlier: &&SharedAccess| {
            is_other(earlier)
                && (earlier.kind != access.kind
                    || access.kind == AccessKind::Write && !changes_nothing)
        };
        for at in offset as usize..offset as usize + len {
            let seen = &mut self.accesses[at];
            if let Some(earlier) = seen.as_flattened().iter().flatten().find(conflicts) {
                return Err(Fault::Race {
                    offset: at as u32,
                    item: earlier.item,
                    pc: earlier.pc,
                    kind: earlier.kind,
                });
            }
            match &mut seen[access.kind as usize] {
                [first @ None, _] => {
                    *first = Some(access);
                    self.touched.push(at);
                }
                [Some(first), second] if is_other(first) => *second = Some(access),
                _ => {}
            }
        }
        Ok(())
    }
}
