//! Keeps the accesses to a group's shared memory since its last barrier, for the search for races.
//!
//! Most accesses lie apart from all that other waves write meanwhile. So an access is only put in a
//! log, until one comes along whose range meets it.

use std::ops::Range;

use super::lanes::runs;
use super::races::{Clock, Line, Records, Touch, Viewpoint};
use crate::base::mistake::{Mistake, Mistakes, Place, Use};
use crate::execute::Vgpr;
use crate::memory::unwritten::{LINE, lines};

/// Beyond this many accesses the log is emptied into the records.
const LONGEST_LOG: usize = 4096;

/// One wave's access to bytes that exist.
#[derive(Clone)]
pub struct SharedAccess {
    pub touch: Touch,
    pub lanes: u64,
    pub offsets: Vgpr,
    /// From its lowest byte to past its highest.
    pub hull: Range<u32>,
}

fn meet(a: &Range<u32>, b: &Range<u32>) -> bool {
    a.start < b.end && b.start < a.end
}

#[derive(Default)]
pub struct SharedRaces {
    log: Vec<(SharedAccess, Viewpoint)>,
    /// For each wave: the hull of all that it has accessed, of what it has changed, and of its
    /// accesses in the log.
    hulls: Vec<[Range<u32>; 3]>,
    lines: Vec<Line>,
    records: Records,
}

impl SharedRaces {
    /// A barrier orders all accesses before it.
    pub fn reset(&mut self, waves: usize) {
        self.log.clear();
        self.lines.clear();
        self.records.clear();
        self.hulls.clear();
        self.hulls.resize(waves, Default::default());
    }

    #[inline(always)]
    pub fn follow(
        &mut self,
        access: SharedAccess,
        (view, clock): (&mut Viewpoint, &mut Clock),
        found: &mut Mistakes,
    ) {
        if self.hulls.len() == 1 {
            return;
        }
        let (wave, hull, is_read) = (view.wave, &access.hull, access.touch.how == Use::Read);
        let meets = |which: usize| {
            let mut others = self.hulls.iter().enumerate().filter(|(other, _)| *other != wave);
            others.any(|(_, it)| meet(&it[which], hull))
        };
        let (is_near, is_near_log) = (meets(usize::from(is_read)), meets(2));
        let is_full = self.log.len() >= LONGEST_LOG;
        if is_near && is_near_log || is_full {
            let mut log = std::mem::take(&mut self.log);
            let is_due = |(it, _): &mut (SharedAccess, _)| is_full || meet(&it.hull, hull);
            for (earlier, mut view) in log.extract_if(.., is_due) {
                self.record(&earlier, (&mut view, clock), found);
            }
            self.hulls.iter_mut().for_each(|it| it[2] = 0..0);
            for (earlier, view) in &log {
                widen(&mut self.hulls[view.wave][2], &earlier.hull);
            }
            self.log = log;
        }
        for (own, applies) in self.hulls[wave].iter_mut().zip([true, !is_read, !is_near]) {
            if applies {
                widen(own, hull);
            }
        }
        match is_near {
            true => self.record(&access, (view, clock), found),
            false => self.log.push((access, view.clone())),
        }
    }

    fn record(
        &mut self,
        SharedAccess { touch, lanes, offsets, hull }: &SharedAccess,
        (view, clock): (&mut Viewpoint, &mut Clock),
        found: &mut Mistakes,
    ) {
        let needed = u64::from(hull.end).div_ceil(LINE) as usize;
        self.lines.resize(self.lines.len().max(needed), Line::default());
        runs((0, offsets), *lanes, touch.len.into(), |run| {
            for (address, bytes) in lines(run.start..run.end) {
                let line = (&mut self.lines[(address / LINE) as usize], address, bytes);
                if let Some((at, sides)) = self.records.touch(line, (*touch, run), (view, clock)) {
                    found.add(Mistake::Race(Place::Shared(at as u32), sides));
                }
            }
        });
    }
}

fn widen(hull: &mut Range<u32>, by: &Range<u32>) {
    *hull = if hull.end == 0 { by.clone() } else { hull.start.min(by.start)..hull.end.max(by.end) };
}
