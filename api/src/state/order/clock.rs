//! Vector clocks.

/// A stream, or a branch of a graph that runs on one.
pub type QueueId = usize;

/// One piece of work: its queue, and its number among all work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch {
    pub queue: QueueId,
    pub tick: u64,
}

/// The last piece of work on each queue that something waits for, sorted by queue.
#[derive(Clone, Debug, Default)]
pub struct Clock(pub(super) Vec<Epoch>);

impl Clock {
    pub(super) fn include(&mut self, epoch: Epoch) {
        match self.0.binary_search_by_key(&epoch.queue, |it| it.queue) {
            Ok(at) => self.0[at].tick = self.0[at].tick.max(epoch.tick),
            Err(at) => self.0.insert(at, epoch),
        }
    }

    /// Whether the clock itself names this work, or later work of its queue.
    pub(super) fn has(&self, epoch: Epoch) -> bool {
        let known = self.0.binary_search_by_key(&epoch.queue, |it| it.queue);
        known.is_ok_and(|at| epoch.tick <= self.0[at].tick)
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|epoch| self.include(*epoch));
    }

    /// The join of many clocks, in time that does not grow with the square of their number.
    pub(super) fn of_all<'a>(clocks: impl Iterator<Item = &'a Self>) -> Self {
        let mut all: Vec<_> = clocks.flat_map(Self::epochs).copied().collect();
        all.sort_unstable_by_key(|it| (it.queue, u64::MAX - it.tick));
        all.dedup_by_key(|it| it.queue);
        Self(all)
    }

    pub fn epochs(&self) -> &[Epoch] {
        &self.0
    }
}
