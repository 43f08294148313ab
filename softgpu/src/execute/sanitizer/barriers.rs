//! Finds the barriers that only a part of a work-group reaches.
//!
//! Work-items that have returned are not waited for, so their absence is only a possible mistake. It
//! is a certain one if they go around the barrier, to an access that the others make after it.

use crate::base::mistake::{Absence, Mistake, Mistakes, Site};
use crate::execute::Wave;

/// What one wave has done since the group's barrier last opened.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// A bit for each instruction with which it accessed memory. Instructions may share a bit.
    accesses: [u64; 8],
    last_access: Option<Site>,
    /// The barrier that it waits at, with the lanes that are there and those that are not.
    arrival: Option<(Site, u64, u64)>,
    /// The same for the last barrier that it passed, if it left lanes behind.
    passed: Option<(Site, u64, u64)>,
}

fn bit(pc: u32) -> (usize, u64) {
    (pc as usize / 4 / 64 % 8, 1 << (pc / 4 % 64))
}

#[derive(Default)]
pub struct Barriers {
    waves: Vec<Progress>,
    /// A barrier that opened after a wave had ended, and the last access of that wave.
    left_behind: Vec<(Site, Site)>,
}

impl Barriers {
    pub fn reset(&mut self, waves: usize) {
        self.waves.clear();
        self.waves.resize(waves, Progress::default());
        self.left_behind.clear();
    }

    /// Follows an access to memory. `site` has the first enabled lane.
    #[inline]
    pub fn access(&mut self, wave: &Wave, site: Site, found: &mut Mistakes) {
        let (own, (word, bit)) = (&mut self.waves[wave.index()], bit(site.pc));
        (own.accesses[word], own.last_access) = (own.accesses[word] | bit, Some(site));
        if let Some((waiting, present, absent)) = own.passed
            && wave.exec() & present != 0
            && wave.exec() & absent != 0
        {
            let item = wave.items.start as u16 + (wave.exec() & absent).trailing_zeros() as u16;
            found.add(Mistake::Barrier { waiting, absent: Absence::WentOn(Site { item, ..site }) });
        }
        for &(waiting, last) in self.left_behind.iter().filter(|(_, last)| last.pc == site.pc) {
            found.add(Mistake::Barrier { waiting, absent: Absence::WentOn(last) });
        }
    }

    pub fn arrive(&mut self, wave: &Wave, site: Site) {
        self.waves[wave.index()].arrival =
            Some((site, wave.exec(), wave.all_lanes() & !wave.exec()));
    }

    /// Every wave that has not arrived has ended.
    pub fn open(&mut self, wave_size: usize, found: &mut Mistakes) {
        let arrivals = || self.waves.iter().filter_map(|it| it.arrival);
        if let Some((waiting, ..)) = arrivals().find(|(_, present, _)| *present != 0) {
            for (own, first) in self.waves.iter().zip((0..).step_by(wave_size)) {
                let absent = match own.arrival {
                    None => Absence::Away(first),
                    Some((.., absent @ 1..)) => {
                        Absence::Away(first + absent.trailing_zeros() as u16)
                    }
                    Some((site, ..)) if site.pc != waiting.pc => Absence::AtAnother(site),
                    Some(_) => continue,
                };
                found.add(Mistake::Barrier { waiting, absent });
                // In a loop, the others have made that access before the barrier too.
                let is_new = |last: &Site| {
                    let (word, bit) = bit(last.pc);
                    self.waves.iter().all(|it| it.arrival.is_none() || it.accesses[word] & bit == 0)
                };
                let last = own.last_access.filter(|it| own.arrival.is_none() && is_new(it));
                self.left_behind.extend(last.map(|last| (waiting, last)));
            }
        }
        for own in &mut self.waves {
            *own = Progress { passed: own.arrival.filter(|it| it.2 != 0), ..Progress::default() };
        }
    }
}
