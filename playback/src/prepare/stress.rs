//! Holds a stream's work back, so that the others overtake it.
//!
//! A delay by the clock would be neither sure nor repeatable, and streams that share a hardware
//! queue would not pass each other. So the calls are issued late: each waits here until the program
//! waits for it, or until a later call would change its meaning.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use hrr_api::{Captures, Effect, Epoch, Function, Invocation, Object, Order, QueueId, is_fault};
use hrr_format::{Call, Platform};

use super::dependence::{Before, Dependence, Use};
use crate::protocol::Stress;

const MOST_HELD: usize = 1 << 16;

/// Which work is held back.
#[derive(Clone, Copy)]
pub enum Hold {
    All(Stress),
    /// The work of these calls, and what must follow it.
    Only([u64; 2]),
}

impl Hold {
    /// Of two pieces of work that need not wait for each other, the one of higher rank goes first.
    fn rank(self, epoch: Epoch) -> u64 {
        let Self::All(Stress { seed, round }) = self else { return !epoch.tick };
        let words = [seed, round.div_ceil(2), epoch.queue as u64].map(u64::to_le_bytes);
        let hash = || hrr_api::layout::word(&blake3::hash(words.as_flattened()).as_bytes()[..8]);
        match round {
            0 => epoch.tick,
            round if round % 2 == 1 => hash(),
            _ => !hash(),
        }
    }
}

/// A call that is held back.
struct Held {
    call: Call,
    epoch: Epoch,
    /// The ticks of the calls that must be issued before it.
    after: Vec<u64>,
}

pub struct Delays {
    hold: Hold,
    order: Order,
    dependence: Dependence,
    captures: Captures,
    /// The calls that are held back, by tick.
    held: HashMap<u64, Held>,
    /// The ticks of the calls that are held back on each queue.
    queues: BTreeMap<QueueId, BTreeSet<u64>>,
    /// For each use, the tick of the last call on each queue that has it.
    users: HashMap<Use, BTreeMap<QueueId, u64>>,
    /// The tick of each held copy, fill and launch, by its call's number.
    work: BTreeMap<u64, u64>,
    /// How many copies, fills and launches have overtaken an earlier one.
    pub reordered: u64,
}

impl Delays {
    pub fn new(hold: Hold, platform: Platform) -> Self {
        let (captures, held, queues, users, work, reordered) = Default::default();
        let (order, dependence) = (Order::new(platform), Dependence::new(platform));
        Self { hold, order, dependence, captures, held, queues, users, work, reordered }
    }

    /// Takes a call that is to be replayed, and returns the calls whose turn has come.
    pub fn take(&mut self, function: Option<Function>, call: Call) -> Vec<Call> {
        let Some(invocation) = function.map(|it| Invocation::of(it, &call)) else {
            return self.after(Before::All, call);
        };
        let status = call.outcome.as_ref().map(|it| it.status);
        self.captures.follow(invocation, status.unwrap_or(-1));
        match status {
            Some(0) => {}
            // Libraries fail on purpose, and a call that was refused has changed nothing.
            Some(status) if !is_fault(status) => return vec![call],
            _ => return self.after(Before::All, call),
        }
        if invocation.function.is_query() {
            self.order.follow_query(invocation);
            return self.after(Before::UsersOf(Vec::new()), call);
        }
        let (thread, streams) = (call.thread, self.order.streams_of(call.thread, invocation));
        let entered = (!self.captures.any())
            .then(|| self.order.enter(thread, invocation, &streams))
            .flatten();
        let clock = entered.map(|epoch| self.order.clock(epoch.queue).clone()).unwrap_or_default();
        let completes = invocation.completes(|at| self.dependence.memory.memory_at(at));
        self.order.leave(thread, invocation, entered, completes);
        let uses = self.dependence.uses(thread, invocation);
        self.dependence.memory.follow(invocation, || ());

        let may_hold =
            !self.order.has_value_wait() && !self.captures.any() && self.held.len() < MOST_HELD;
        let Some(epoch) = entered else {
            let before = self.dependence.before(&call, invocation);
            return self.after(if may_hold { before } else { Before::All }, call);
        };
        let is_configured = |it| matches!(it, Effect::Configures | Effect::LaunchesAsConfigured);
        if !may_hold || streams.len() != 1 || invocation.has(is_configured) {
            return self.after(Before::All, call);
        } else if invocation.allocation().is_some() {
            // Other streams may use the address before this one gets here. No held work has it.
            return vec![call];
        }

        // A wait is for the last record before it, so the calls of one event keep their order. A free
        // stays in its place, after all that is given its memory, as the address may come again.
        let frees = invocation.freed().is_some();
        let is_ordered = |it: &Use| {
            matches!(it, Use::Handle(Object::Event, _)) || frees && matches!(it, Use::Memory(_))
        };
        let mut after = self.take_users(uses.iter().copied().filter(is_ordered));
        let last_held =
            |it: &Epoch| self.queues.get(&it.queue)?.range(..=it.tick).next_back().copied();
        after.extend(clock.epochs().iter().filter_map(last_held));
        after.retain(|tick| self.held.contains_key(tick));
        let is_due = frees
            || after.is_empty()
                && matches!(self.hold, Hold::Only(it) if !it.contains(&call.number));

        for used in uses {
            self.users.entry(used).or_default().insert(epoch.queue, epoch.tick);
        }
        self.queues.entry(epoch.queue).or_default().insert(epoch.tick);
        self.work.extend(invocation.is_work().then_some((call.number, epoch.tick)));
        let begins_trial = matches!(self.hold, Hold::Only([_, later]) if later == call.number);
        self.held.insert(epoch.tick, Held { call, epoch, after });
        if begins_trial {
            return Vec::new(); // the trial issues it, even if the program waits for it here
        }
        self.release(is_due.then_some(epoch.tick).into_iter().collect())
    }

    /// The copy, fill or launch of this number, if it is held back and waits for no other held call.
    pub fn ready(&self, number: u64) -> Option<&Call> {
        let held = &self.held[self.work.get(&number)?];
        held.after.iter().all(|tick| !self.held.contains_key(tick)).then_some(&held.call)
    }

    /// The ticks of the last calls that have these uses. The caller must see that they are released.
    fn take_users(&mut self, uses: impl IntoIterator<Item = Use>) -> Vec<u64> {
        let users = uses.into_iter().filter_map(|it| self.users.remove(&it));
        users.flat_map(BTreeMap::into_values).collect()
    }

    /// Releases what must come before a call that is not held back, and then gives that call.
    fn after(&mut self, before: Before, call: Call) -> Vec<Call> {
        let mut due = match before {
            Before::All => self.all(),
            Before::UsersOf(uses) => {
                let ticks = self.take_users(uses);
                self.release(ticks)
            }
        };
        due.push(call);
        due
    }

    /// Releases the calls of a thread that is about to end.
    pub fn of_thread(&mut self, thread: u32) -> Vec<Call> {
        let ticks = self.take_users([Use::Thread(thread)]);
        self.release(ticks)
    }

    /// Releases every call that is held back.
    pub fn all(&mut self) -> Vec<Call> {
        self.release(self.held.keys().copied().collect())
    }

    /// Releases the calls with these ticks, those that the host has waited for, those that may overtake
    /// any of these, and all the calls that they depend on.
    fn release(&mut self, mut open: Vec<u64>) -> Vec<Call> {
        for (&queue, ticks) in &self.queues {
            open.extend(
                ticks.iter().take_while(|&&tick| self.order.is_finished(Epoch { queue, tick })),
            );
        }
        let ranks =
            open.iter().filter_map(|tick| self.held.get(tick)).map(|it| self.hold.rank(it.epoch));
        let Some(lowest) = ranks.min() else { return Vec::new() };
        let lasts = self
            .queues
            .iter()
            .filter_map(|(&queue, ticks)| Some(Epoch { queue, tick: *ticks.last()? }));
        let overtakes =
            |last: &Epoch| matches!(self.hold, Hold::All(_)) && self.hold.rank(*last) > lowest;
        open.extend(lasts.filter(overtakes).map(|last| last.tick));

        let mut due = HashMap::new();
        while let Some(tick) = open.pop() {
            let Some(held) = self.held.remove(&tick) else { continue };
            self.queues.entry(held.epoch.queue).or_default().remove(&tick);
            open.extend(&held.after);
            due.insert(tick, held);
        }
        self.queues.retain(|_, ticks| !ticks.is_empty());
        if self.held.is_empty() {
            self.users = HashMap::new();
        }
        let sorted = self.sorted(due);
        for call in &sorted {
            let is_work = self.work.remove(&call.number).is_some();
            self.reordered += u64::from(is_work && self.work.range(..call.number).next().is_some());
        }
        sorted
    }

    /// Puts calls in order. Of those that wait for no other, the one of highest rank goes next.
    fn sorted(&self, mut due: HashMap<u64, Held>) -> Vec<Call> {
        let (mut followers, mut waiting, mut ready) =
            (HashMap::<_, Vec<_>>::new(), HashMap::new(), BinaryHeap::new());
        for (&tick, held) in &due {
            let before: Vec<_> = held.after.iter().filter(|it| due.contains_key(it)).collect();
            before.iter().for_each(|it| followers.entry(**it).or_default().push(tick));
            waiting.insert(tick, before.len());
            ready.extend(before.is_empty().then_some((self.hold.rank(held.epoch), tick)));
        }
        let mut sorted = Vec::new();
        while let Some((_, tick)) = ready.pop() {
            sorted.extend(due.remove(&tick).map(|held| held.call));
            for follower in followers.remove(&tick).unwrap_or_default() {
                let left = waiting.entry(follower).and_modify(|left| *left -= 1).or_default();
                ready
                    .extend((*left == 0).then(|| (self.hold.rank(due[&follower].epoch), follower)));
            }
        }
        sorted
    }
}
