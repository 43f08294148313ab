//! Keeps clocks short where one piece of work waits for many queues.
//!
//! Work on the null stream waits for every blocking stream, and every blocking stream then waits for
//! it. With a thousand streams, each would have a clock of a thousand entries. So the entries are
//! stored here once, and the waiting work stands for them. The end of a wide graph is the same.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::clock::{Epoch, QueueId};

#[derive(Default)]
pub struct Joins {
    /// By the awaited queue and then the waiting one: pairs of their ticks, in ascending order.
    by_awaited: HashMap<QueueId, BTreeMap<QueueId, VecDeque<(u64, u64)>>>,
    /// By the waiting queue: its ticks in ascending order, each with the work that it waits for.
    by_waiting: HashMap<QueueId, VecDeque<(u64, Epoch)>>,
}

impl Joins {
    /// `waiting` must be the latest work of its queue.
    pub fn add(&mut self, awaited: Epoch, waiting: Epoch) {
        let pairs =
            self.by_awaited.entry(awaited.queue).or_default().entry(waiting.queue).or_default();
        if pairs.back().is_none_or(|(tick, _)| *tick < awaited.tick) {
            pairs.push_back((awaited.tick, waiting.tick));
            self.by_waiting.entry(waiting.queue).or_default().push_back((waiting.tick, awaited));
        }
    }

    /// For each queue that stands for this work, the first piece that does.
    pub fn after(&self, awaited: Epoch) -> impl Iterator<Item = Epoch> {
        let queues = self.by_awaited.get(&awaited.queue).into_iter().flatten();
        queues.filter_map(move |(&queue, pairs)| {
            let first = pairs.partition_point(|(tick, _)| *tick < awaited.tick);
            Some(Epoch { queue, tick: pairs.get(first)?.1 })
        })
    }

    /// All that this work, and earlier work of its queue, stands for.
    pub fn before(&self, waiting: Epoch) -> impl Iterator<Item = Epoch> {
        let all = self.by_waiting.get(&waiting.queue).into_iter().flatten();
        all.take_while(move |(tick, _)| *tick <= waiting.tick).map(|(_, awaited)| *awaited)
    }

    /// Drops what [`Self::before`] gives for work that has finished.
    pub fn forget(&mut self, finished: Epoch) {
        let Some(all) = self.by_waiting.get_mut(&finished.queue) else { return };
        let count = all.partition_point(|(tick, _)| *tick <= finished.tick);
        for (_, awaited) in all.drain(..count) {
            let queues = self.by_awaited.entry(awaited.queue).or_default();
            queues.entry(finished.queue).or_default().pop_front();
        }
    }
}
