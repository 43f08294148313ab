//! Schedules waves round-robin, and holds them at work-group barriers and grid barriers.
//!
//! Work-groups run one after another, so a run is repeatable. A group that keeps polling may be
//! waiting for a later one, so the next group is then made resident too, and they alternate. All
//! groups of a cooperative launch are resident at once.

use std::ops::Range;

use super::grid::{Grid, GroupPosition};
use super::hang::{Doing, HangWatch, Stuck};
use super::listing;
use super::report::{FaultReport, WavePosition};
use crate::base::fault::Fault;
use crate::base::settings::CHECKS;
use crate::execute::{Poll, Stop, Wave, WorkGroup, sanitizer};

/// More work-groups than the runtime lets a cooperative launch have.
const MAX_RESIDENT: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    AtBarrier,
    /// Holds the barrier's round in which the wave arrived.
    AtGridBarrier(u32),
    Ended,
}

/// A work-group that has started, with the state of its waves.
pub struct ResidentGroup {
    waves: Vec<Wave>,
    states: Vec<State>,
    position: GroupPosition,
    pub group: WorkGroup,
    /// In the last round, a wave polled and was still running when it yielded.
    is_waiting: bool,
}

impl ResidentGroup {
    pub fn new(grid: &Grid) -> Self {
        let (waves, states, position, is_waiting) = Default::default();
        Self { waves, states, position, group: WorkGroup::new(grid.shared_size), is_waiting }
    }

    pub fn admit(&mut self, grid: &Grid, nth: u64) {
        self.position = grid.start(nth, &mut self.waves);
        self.group.start(nth, &self.waves);
        self.states.clear();
        self.states.resize(self.waves.len(), State::Ready);
    }

    pub fn has_ended(&self) -> bool {
        self.states.iter().all(|state| *state == State::Ended)
    }

    fn report(&self, fault: Fault, wave: &Wave) -> FaultReport {
        let item = wave.items.start + wave.faulting_lane.or(wave.active().next()).unwrap_or(0);
        let position = WavePosition {
            pc: wave.current_pc,
            group: self.position.id,
            size: self.position.size,
            item,
        };
        FaultReport { position: Some(position.into()), ..fault.into() }
    }

    /// Each wave that has not ended, as it stands after its last time slice.
    fn stuck(&self) -> impl Iterator<Item = Stuck> {
        self.waves.iter().zip(&self.states).filter_map(|(wave, state)| {
            let running = Poll { pc: wave.current_pc, lanes: wave.exec(), address: None };
            let (doing, Poll { pc, lanes, address }) = match state {
                State::Ended => return None,
                State::Ready if wave.has_polled && wave.last_poll.pc != 0 => {
                    (Doing::Polling, wave.last_poll)
                }
                State::Ready => (Doing::Running, running),
                State::AtBarrier => (Doing::AtBarrier, running),
                State::AtGridBarrier(_) => (Doing::AtGridBarrier, running),
            };
            let item = wave.items.start + lanes.trailing_zeros() as usize % wave.size;
            let position =
                WavePosition { pc, group: self.position.id, size: self.position.size, item };
            let disabled =
                if doing == Doing::Polling { (wave.all_lanes() & !lanes).count_ones() } else { 0 };
            Some(Stuck { doing, position, address, disabled })
        })
    }

    /// The `barriers` check: when a barrier opens, every work-item must be at that same
    /// instruction.
    fn check_barrier(&self) -> Result<(), FaultReport> {
        let all = || self.waves.iter().zip(&self.states);
        let Some((waiting, _)) = all().find(|(_, state)| **state == State::AtBarrier) else {
            return Ok(());
        };
        let absent = all().find_map(|(wave, state)| {
            let present =
                if *state == State::AtBarrier && wave.pc == waiting.pc { wave.exec() } else { 0 };
            (present != wave.all_lanes())
                .then(|| wave.items.start + present.trailing_ones() as usize)
        });
        absent.map_or(Ok(()), |item| Err(self.report(Fault::PartialBarrier(item as u16), waiting)))
    }

    /// Gives a time slice to each wave that can run, and returns whether any could. The group's
    /// barrier opens when every wave that has not ended is there.
    pub fn run_round(
        &mut self,
        grid: &Grid,
        barrier: &mut GridBarrier,
    ) -> Result<bool, FaultReport> {
        let open = self.states.iter().all(|state| matches!(state, State::AtBarrier | State::Ended));
        if open {
            CHECKS.barriers.then(|| self.check_barrier()).transpose()?;
            self.group.pass_barrier();
        }
        let mut ran = false;
        self.is_waiting = false;
        for at in 0..self.waves.len() {
            let ready = match self.states[at] {
                State::Ready => true,
                State::AtBarrier => open,
                State::AtGridBarrier(round) => round != barrier.round,
                State::Ended => false,
            };
            if ready {
                ran = true;
                let state = self.waves[at]
                    .run(grid.code, &mut self.group)
                    .and_then(|stop| barrier.after(stop));
                self.states[at] = state.map_err(|fault| {
                    let (wave, is_real) = (&self.waves[at], fault != Fault::SpeculationFailed);
                    let lane = wave.faulting_lane.or(wave.active().next()).unwrap_or(0);
                    let registers =
                        is_real.then(|| listing::address_registers(grid.code, wave, lane));
                    FaultReport {
                        registers: registers.unwrap_or_default().into(),
                        ..self.report(fault, wave)
                    }
                })?;
                self.is_waiting |= self.states[at] == State::Ready && self.waves[at].has_polled;
            }
        }
        Ok(ran)
    }
}

/// One counter of the hardware's global wave sync.
#[derive(Clone, Copy, Default)]
pub struct GridBarrier {
    /// How many waves have yet to arrive, minus one. `None` until a kernel initialises the barrier.
    left: Option<u32>,
    /// How many times the barrier has opened.
    round: u32,
}

impl GridBarrier {
    pub fn is_initialised(&self) -> bool {
        self.left.is_some()
    }

    fn after(&mut self, stop: Stop) -> Result<State, Fault> {
        Ok(match stop {
            Stop::Yield => State::Ready,
            Stop::Barrier => State::AtBarrier,
            Stop::GridBarrier(count) => self.arrive(count)?,
            Stop::InitGridBarrier(count) => {
                self.left = Some(count);
                State::Ready
            }
            Stop::End => State::Ended,
        })
    }

    /// The last wave to arrive opens the barrier, and sets the counter for the next round.
    fn arrive(&mut self, count: u32) -> Result<State, Fault> {
        let (left, round) = (self.left.ok_or(Fault::NotCooperative)?, self.round);
        self.left = Some(left.checked_sub(1).unwrap_or(count));
        if left == 0 {
            self.round = round.wrapping_add(1);
            sanitizer::pass_grid_barrier();
        }
        Ok(State::AtGridBarrier(round))
    }
}

/// Runs work-groups until all have ended. `groups` are positions in the grid's running order.
pub fn run(
    grid: &Grid,
    mut groups: Range<u64>,
    barrier: &mut GridBarrier,
    mut hang: HangWatch,
) -> Result<(), FaultReport> {
    let (mut residents, mut spare) = (Vec::new(), Vec::new());
    let mut room = if barrier.is_initialised() { MAX_RESIDENT } else { 1 };
    loop {
        for nth in groups.by_ref().take(room - residents.len()) {
            let mut resident = spare.pop().unwrap_or_else(|| Box::new(ResidentGroup::new(grid)));
            resident.admit(grid, nth);
            residents.push(resident);
        }
        if residents.is_empty() {
            return Ok(());
        }
        let mut ran = false;
        for resident in &mut residents {
            ran |= resident.run_round(grid, barrier)?;
        }
        if !ran {
            return Err(Fault::Deadlock.into());
        }
        if hang.is_due() {
            hang.report(residents.iter().flat_map(|it| it.stuck()));
        }
        if residents.iter().all(|it| it.is_waiting) {
            room = MAX_RESIDENT.min(room + 1);
        }
        spare.extend(residents.extract_if(.., |it| it.has_ended()));
    }
}
