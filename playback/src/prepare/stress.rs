//! `--stress`: holds a stream's work back, so that the others overtake it.
//!
//! A delay by the clock would be neither sure nor repeatable, and streams that share a hardware
//! queue would not pass each other. So the calls are issued late: each waits here until the program
//! waits for it, and the pass lets each piece of work end before the next.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use hrr_api::{Allocations, Captures, Effect, Epoch, Function, Invocation, Object, Order, QueueId};
use hrr_format::{Call, Platform, Value};

use crate::protocol::Stress;

const MOST_HELD: usize = 1 << 16;

/// Of two pieces of work that need not wait for each other, the one of higher rank goes first.
fn rank(stress: Stress, epoch: Epoch) -> u64 {
    let words = [stress.seed, stress.round.div_ceil(2), epoch.queue as u64].map(u64::to_le_bytes);
    let hash = || hrr_api::layout::word(&blake3::hash(words.as_flattened()).as_bytes()[..8]);
    match stress.round {
        0 => epoch.tick,
        round if round % 2 == 1 => hash(),
        _ => !hash(),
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
    stress: Stress,
    order: Order,
    memory: Allocations,
    captures: Captures,
    /// The calls that are held back, by tick.
    held: HashMap<u64, Held>,
    /// The ticks of the calls that are held back on each queue.
    queues: BTreeMap<QueueId, BTreeSet<u64>>,
    /// The tick of the last call that used each event. A wait is for the last record before it, so
    /// the calls of one event keep their order.
    last_uses: HashMap<u64, u64>,
    /// Each thread's last call that may have changed its device or context.
    switches: HashMap<u32, (usize, Vec<Value>)>,
}

impl Delays {
    pub fn new(stress: Stress, platform: Platform) -> Self {
        let (memory, captures, held, queues, last_uses, switches) = Default::default();
        Self {
            stress,
            order: Order::new(platform),
            memory,
            captures,
            held,
            queues,
            last_uses,
            switches,
        }
    }

    /// Takes a call that is to be replayed, and returns the calls whose turn has come.
    pub fn take(&mut self, function: Option<Function>, call: Call) -> Vec<Call> {
        let Some(invocation) = function.map(|it| Invocation::of(it, &call)) else {
            return self.all_and(call);
        };
        self.captures.follow(invocation, call.outcome.as_ref().map_or(-1, |it| it.status));
        if !call.succeeded() {
            return self.all_and(call);
        }
        let (thread, streams) = (call.thread, self.order.streams_of(call.thread, invocation));
        let entered = (!self.captures.any())
            .then(|| self.order.enter(thread, invocation, &streams))
            .flatten();
        let clock = entered.map(|epoch| self.order.clock(epoch.queue).clone()).unwrap_or_default();
        let completes = invocation.completes(|at| self.memory.memory_at(at));
        self.order.leave(thread, invocation, entered, completes);
        self.memory.follow(invocation, || ());

        let events = invocation.handles(Object::Event);
        let mut after: Vec<_> =
            events.iter().filter_map(|event| self.last_uses.get(event)).copied().collect();
        let stays_in_place = invocation.has(|effect| {
            matches!(
                effect,
                Effect::Allocates { .. }
                    | Effect::Frees(_)
                    | Effect::Configures
                    | Effect::LaunchesAsConfigured
            )
        });
        let may_hold =
            !self.order.has_value_wait() && !self.captures.any() && self.held.len() < MOST_HELD;
        match entered {
            Some(epoch) if may_hold && !stays_in_place && streams.len() == 1 => {
                let last_held =
                    |it: &Epoch| self.queues.get(&it.queue)?.range(..=it.tick).next_back().copied();
                after.extend(clock.epochs().iter().filter_map(last_held));
                self.last_uses.extend(events.into_iter().map(|event| (event, epoch.tick)));
                self.queues.entry(epoch.queue).or_default().insert(epoch.tick);
                self.held.insert(epoch.tick, Held { call, epoch, after });
                self.release(Vec::new())
            }
            None if may_hold && self.may_pass(&call, invocation) => {
                let mut due = self.release(after);
                due.push(call);
                due
            }
            _ => self.all_and(call),
        }
    }

    /// Whether a call that queues nothing can go ahead of the held ones without changing their meaning.
    fn may_pass(&mut self, call: &Call, invocation: Invocation) -> bool {
        let function = invocation.function;
        if function.may_change_context() {
            let switch = (call.function, call.args.clone());
            let is_repeat = self.switches.insert(call.thread, switch.clone()) == Some(switch);
            return is_repeat && function.is_setter();
        }
        let only_makes = !call.outputs().is_empty() && !function.uses_graph();
        let ends_event = matches!(invocation.destroyed(), Some((Object::Event, _)));
        only_makes || ends_event || invocation.waits() || function.is_annotation()
    }

    fn all_and(&mut self, call: Call) -> Vec<Call> {
        let mut due = self.all();
        due.push(call);
        due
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
        let ranks = open
            .iter()
            .filter_map(|tick| self.held.get(tick))
            .map(|it| rank(self.stress, it.epoch));
        let Some(lowest) = ranks.min() else { return Vec::new() };
        let lasts = self
            .queues
            .iter()
            .filter_map(|(&queue, ticks)| Some(Epoch { queue, tick: *ticks.last()? }));
        open.extend(lasts.filter(|last| rank(self.stress, *last) > lowest).map(|last| last.tick));

        let mut due = HashMap::new();
        while let Some(tick) = open.pop() {
            let Some(held) = self.held.remove(&tick) else { continue };
            self.queues.entry(held.epoch.queue).or_default().remove(&tick);
            open.extend(&held.after);
            due.insert(tick, held);
        }
        self.queues.retain(|_, ticks| !ticks.is_empty());
        self.sorted(due)
    }

    /// Puts calls in order. Of those that wait for no other, the one of highest rank goes next.
    fn sorted(&self, mut due: HashMap<u64, Held>) -> Vec<Call> {
        let (mut followers, mut waiting, mut ready) =
            (HashMap::<_, Vec<_>>::new(), HashMap::new(), BinaryHeap::new());
        for (&tick, held) in &due {
            let before: Vec<_> = held.after.iter().filter(|it| due.contains_key(it)).collect();
            before.iter().for_each(|it| followers.entry(**it).or_default().push(tick));
            waiting.insert(tick, before.len());
            ready.extend(before.is_empty().then_some((rank(self.stress, held.epoch), tick)));
        }
        let mut sorted = Vec::new();
        while let Some((_, tick)) = ready.pop() {
            sorted.extend(due.remove(&tick).map(|held| held.call));
            for follower in followers.remove(&tick).unwrap_or_default() {
                let left = waiting.entry(follower).and_modify(|left| *left -= 1).or_default();
                ready.extend(
                    (*left == 0).then(|| (rank(self.stress, due[&follower].epoch), follower)),
                );
            }
        }
        sorted
    }
}
