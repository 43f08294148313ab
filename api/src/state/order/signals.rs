//! The order of work that goes through HSA.
//!
//! A copy waits only for the signals that it is given. A packet waits for the earlier packets of its
//! queue to start, for the barriers among them to end, and with the barrier bit for all of them to end.
//! So neither the copies nor a queue's packets run in turn, as a clock needs. Work that lowers the same
//! signal does, since a program uses a signal again only when it has seen the last work end.

use super::{Clock, Epoch, Order, Queue, QueueId};
use crate::call::Invocation;
use crate::spec::{Effect, Object};

/// The device of all this work. So a wait for one of HIP's devices covers none of it.
const NO_DEVICE: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct PacketQueue {
    /// What the next packet waits for in any case.
    gate: Clock,
    /// All packets so far.
    all: Clock,
}

impl Order {
    /// The queue in the clocks for the work of a stream that lowers this signal.
    fn lane(&mut self, stream: u64, signal: u64) -> QueueId {
        *self.queues.entry((stream, signal, 0)).or_insert_with(|| {
            self.all.push(Queue { is_non_blocking: true, device: NO_DEVICE, ..Queue::default() });
            self.all.len() - 1
        })
    }

    pub(super) fn enter_signalled(&mut self, thread: u32, call: Invocation, stream: u64) -> Epoch {
        let Some((awaited, done)) = call.signals() else {
            let lane = self.lane(stream, thread.into());
            return self.enqueue(lane, &Clock::default());
        };
        let mut packets = self.packet_queues.remove(&stream).unwrap_or_default();
        let mut start = if call.has_barrier_bit() { &packets.all } else { &packets.gate }.clone();
        awaited.iter().for_each(|signal| start.join(&self.event(*signal)));
        // A barrier runs after all before it that had no signal, and before all that follow it.
        let is_in_turn = call.has_barrier_bit() || !call.is_work();
        let lane = self.lane(stream, if is_in_turn { 0 } else { done });
        let epoch = self.enqueue(lane, &start);
        let end = self.clock(lane).clone();
        if done != 0 {
            // Several pieces of work may count one signal down.
            let mut all = self.event(done);
            all.join(&end);
            all.0.retain(|it| !self.is_finished(*it));
            self.record(done, all);
        }
        if call.has(|effect| matches!(effect, Effect::IsPacket(_))) {
            packets.all.join(&end);
            packets.gate = if call.is_work() { start } else { end };
            for clock in [&mut packets.all, &mut packets.gate] {
                clock.0.retain(|it| !self.is_finished(*it));
            }
            self.packet_queues.insert(stream, packets);
        }
        epoch
    }

    /// `completed` is the call's own work, if that is done. Neither a free nor the end of a queue
    /// waits for anything.
    pub(super) fn leave_signalled(&mut self, call: Invocation, completed: Option<Epoch>) {
        match (completed, call.destroyed(), &call.handles(Object::Event)[..]) {
            (Some(epoch), ..) => self.learn(&self.clock(epoch.queue).clone()),
            (_, Some((Object::Event, signal)), _) => _ = self.events.remove(&signal),
            (_, Some((Object::Stream, queue)), _) => {
                self.packet_queues.remove(&queue);
                self.queues.retain(|(stream, ..), _| *stream != queue);
            }
            (.., [signal]) if call.waits() => self.learn(&self.event(*signal)),
            _ if call.has(|effect| matches!(effect, Effect::WaitsForDevice)) => {
                self.learn(&self.of_all(Some(NO_DEVICE)))
            }
            _ => {}
        }
        self.horizon = None;
    }
}
