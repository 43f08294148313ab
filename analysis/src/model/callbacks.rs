//! Host callbacks. When one begins, the host knows that the work before it is done.
//!
//! A trace says which function began and with which user data, but not on which stream. So if the
//! same callback is queued on several streams, only counting tells which of its runs have begun.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use hrr_api::{Clock, Epoch, Order, QueueId};

/// A function and its user data.
type Callback = (u64, u64);

/// A run of a callback that is not known to have begun.
struct Run {
    /// The work that it waits for.
    before: Clock,
    /// A point just after it.
    after: Epoch,
}

#[derive(Default)]
struct Runs {
    queued: BTreeMap<QueueId, VecDeque<Run>>,
    /// How many of those have begun.
    begun: usize,
}

#[derive(Default)]
pub struct Callbacks {
    all: HashMap<Callback, Runs>,
    /// The callbacks that have begun on a stream that is not known.
    undecided: HashSet<Callback>,
    /// For each queue, a point just after its last callback.
    ends: HashMap<QueueId, Epoch>,
}

impl Runs {
    /// Drops the runs that have begun for certain, and tells the order of them.
    fn settle(&mut self, order: &mut Order) {
        for runs in self.queued.values_mut() {
            let ended = runs.partition_point(|run| order.is_finished(run.after));
            self.begun = self.begun.saturating_sub(runs.drain(..ended).count());
        }
        let (total, begun) = (self.queued.values().map(VecDeque::len).sum::<usize>(), self.begun);
        for runs in self.queued.values_mut() {
            // The runs on other queues cannot account for more than their own number.
            let certain = begun.saturating_sub(total - runs.len()).min(runs.len());
            runs.drain(..certain).for_each(|run| order.learn(&run.before));
            self.begun = self.begun.saturating_sub(certain);
        }
        self.queued.retain(|_, runs| !runs.is_empty());
    }
}

impl Callbacks {
    pub fn queue(&mut self, callback: Callback, before: Clock, after: Epoch) {
        let runs = self.all.entry(callback).or_default();
        runs.queued.entry(after.queue).or_default().push_back(Run { before, after });
        self.ends.insert(after.queue, after);
    }

    pub fn begin(&mut self, callback: Callback, order: &mut Order) {
        if let Some(runs) = self.all.get_mut(&callback) {
            runs.begun += 1;
            self.undecided.insert(callback);
            self.settle(order);
        }
    }

    /// Works out which runs have begun. A wait may have ruled some out.
    pub fn settle(&mut self, order: &mut Order) {
        self.undecided.retain(|callback| {
            let Some(runs) = self.all.get_mut(callback) else { return false };
            runs.settle(order);
            let is_left = !runs.queued.is_empty();
            let is_undecided = is_left && runs.begun > 0;
            (!is_left).then(|| self.all.remove(callback));
            is_undecided
        });
    }

    pub fn may_be_running(&self, order: &Order) -> bool {
        self.ends.values().any(|epoch| !order.is_finished(*epoch))
    }

    /// Whether a callback that has begun may have told the program that this work is done.
    pub fn may_have_reported(&self, work: Epoch, order: &Order) -> bool {
        self.undecided.iter().filter_map(|callback| self.all.get(callback)).any(|all| {
            let mut latest =
                all.queued.values().filter_map(|it| it.iter().take(all.begun).next_back());
            latest.any(|run| order.is_before(work, &run.before))
        })
    }
}
