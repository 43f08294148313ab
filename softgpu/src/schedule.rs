//! Gives waves their turns, and holds them at the barriers of a work-group and of a grid.

use crate::fault::{Fault, Report};
use crate::isa::{Code, Group, Stop, Wave};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    AtBarrier,
    /// With the round that the wave waits in.
    AtGridBarrier(u32),
    Ended,
}

/// A work-group on the device.
pub struct Resident {
    waves: Vec<Wave>,
    states: Vec<State>,
    group: Group,
}

impl Resident {
    pub fn new(shared_size: u32) -> Self {
        Self { waves: Vec::new(), states: Vec::new(), group: Group::new(shared_size) }
    }

    /// The waves of a new work-group, for the caller to start.
    pub fn admit(&mut self, count: usize) -> &mut [Wave] {
        self.waves.resize_with(count, Wave::new);
        self.states.clear();
        self.states.resize(count, State::Ready);
        &mut self.waves
    }

    fn has_ended(&self) -> bool {
        self.states.iter().all(|state| *state == State::Ended)
    }

    /// Gives a turn to each wave that can run, and says whether any could. The group's barrier
    /// opens when every wave that has not ended is there.
    fn turn(&mut self, code: &Code, barrier: &mut GridBarrier) -> Result<bool, Report> {
        let open = self.states.iter().all(|state| matches!(state, State::AtBarrier | State::Ended));
        let mut ran = false;
        for (wave, state) in self.waves.iter_mut().zip(&mut self.states) {
            let ready = match *state {
                State::Ready => true,
                State::AtBarrier => open,
                State::AtGridBarrier(round) => round != barrier.round,
                State::Ended => false,
            };
            if ready {
                ran = true;
                *state = match wave.run(code, &mut self.group)? {
                    Stop::Yield => State::Ready,
                    Stop::Barrier => State::AtBarrier,
                    Stop::GridBarrier(count) => barrier.arrive(count)?,
                    Stop::ArmGrid(count) => {
                        barrier.left = Some(count);
                        State::Ready
                    }
                    Stop::End => State::Ended,
                };
            }
        }
        Ok(ran)
    }
}

/// One counter of the hardware's global wave sync.
#[derive(Clone, Copy, Default)]
pub struct GridBarrier {
    /// How many waves are still to come, less one. `None` until a kernel sets it.
    left: Option<u32>,
    /// How often it has opened.
    round: u32,
}

impl GridBarrier {
    pub fn is_armed(&self) -> bool {
        self.left.is_some()
    }

    /// The last wave to arrive opens the barrier, and sets the counter for the next round.
    fn arrive(&mut self, count: u32) -> Result<State, Fault> {
        let (left, round) = (self.left.ok_or(Fault::NotCooperative)?, self.round);
        self.left = Some(left.checked_sub(1).unwrap_or(count));
        self.round = round.wrapping_add(u32::from(left == 0));
        Ok(State::AtGridBarrier(round))
    }
}

/// Runs work-groups side by side until all have ended.
pub fn run(groups: &mut [Resident], code: &Code, barrier: &mut GridBarrier) -> Result<(), Report> {
    while !groups.iter().all(Resident::has_ended) {
        let mut ran = false;
        for group in &mut *groups {
            ran |= group.turn(code, barrier)?;
        }
        if !ran {
            return Err(Fault::Deadlock.into());
        }
    }
    Ok(())
}
