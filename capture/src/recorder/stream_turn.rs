//! Makes threads that share a stream take turns, so that the trace has their calls in the order in
//! which the stream took them.
//!
//! The runtime lets one such call through at a time in any case, in no promised order. So a turn
//! orders no work that was unordered, and every order that the program could see is still possible.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use hrr_api::layout::word;
use hrr_api::{Effect, Function, Invocation, Kind, NULL_STREAM, Object, PER_THREAD_STREAM};

use crate::state::Runtime;
use crate::sys::call::CallFrame;
use crate::sys::process::preserving_errno;

/// A call may block in the runtime until another thread has acted. So a turn that lasts this long
/// is taken over.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const SLOT_BITS: u32 = 10;

/// Counts the beginnings and ends of turns, so it is odd during one. It has its own cache line.
#[repr(align(64))]
struct Slot(AtomicU64);

/// Placed by a hash of the stream.
static SLOTS: [Slot; 1 << SLOT_BITS] = [const { Slot(AtomicU64::new(0)) }; 1 << SLOT_BITS];

thread_local! {
    /// The thread's current device, whose null stream it uses.
    static DEVICE: Cell<u32> = const { Cell::new(0) };
}

/// What the calls of one function have to do with turns. Each `at` is an offset in the frame.
#[derive(Clone, Copy)]
pub enum TurnRule {
    None,
    SelectsDevice {
        at: usize,
    },
    /// `null_is_shared` says that the threads of one device mean the same by the null stream.
    Queues {
        at: usize,
        null_is_shared: bool,
    },
}

impl TurnRule {
    pub fn of(function: Function, runtime: &Runtime) -> Self {
        let (call, params) =
            (Invocation { function, args: &[], outputs: &[] }, function.spec.params);
        let may_block = call.waits()
            || call.has(|effect| matches!(effect, Effect::Allocates { .. } | Effect::Frees(_)));
        let offset = |index| runtime.abi.in_frame(params).nth(index).map(|place| place.start);
        let is_stream = |index: usize| matches!(params[index].kind, Kind::Handle(Object::Stream));
        // Each context has a null stream, and capture does not follow which context is current.
        let null_is_shared = !function.is_per_thread() && !runtime.api.behaviour.has_contexts;
        let rule = call.find(|effect| match effect {
            Effect::Selects(index) => Some(Self::SelectsDevice { at: offset(index)? }),
            Effect::RunsOn(index) if is_stream(index) && !may_block => {
                Some(Self::Queues { at: offset(index)?, null_is_shared })
            }
            _ => None,
        });
        rule.unwrap_or(Self::None)
    }

    /// Before a call is recorded: waits for its turn, if it needs one.
    #[inline]
    pub fn apply(self, frame: &CallFrame) -> Option<StreamTurn> {
        let argument = |at: usize| word(&frame.words().as_flattened()[at..][..8]);
        match self {
            Self::None => None,
            Self::SelectsDevice { at } => {
                DEVICE.set(argument(at) as u32);
                None
            }
            Self::Queues { at, null_is_shared } => match argument(at) {
                NULL_STREAM..PER_THREAD_STREAM if null_is_shared => {
                    Some(StreamTurn::take(DEVICE.get().into()))
                }
                NULL_STREAM..=PER_THREAD_STREAM => None,
                stream => Some(StreamTurn::take(stream)),
            },
        }
    }
}

/// Other threads' calls on the stream wait until this is dropped.
pub struct StreamTurn {
    slot: &'static AtomicU64,
    count: u64,
}

impl StreamTurn {
    #[inline]
    fn take(stream: u64) -> Self {
        let at = stream.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOT_BITS);
        let slot = &SLOTS[at as usize].0;
        Self::after(slot, slot.load(Relaxed) & !1)
            .unwrap_or_else(|| preserving_errno(|| Self::wait_for(slot)))
    }

    /// Begins the next turn, if the slot still has this count.
    #[inline]
    fn after(slot: &'static AtomicU64, seen: u64) -> Option<Self> {
        let count = (seen + 1) | 1;
        slot.compare_exchange(seen, count, Acquire, Relaxed).ok().map(|_| Self { slot, count })
    }

    #[cold]
    fn wait_for(slot: &'static AtomicU64) -> Self {
        let (mut seen, mut since) = (slot.load(Relaxed), Instant::now());
        loop {
            if (seen & 1 == 0 || since.elapsed() > LONGEST_TURN)
                && let Some(turn) = Self::after(slot, seen)
            {
                return turn;
            }
            match since.elapsed() < Duration::from_millis(1) {
                true => std::thread::yield_now(),
                false => std::thread::sleep(Duration::from_micros(100)),
            }
            let now = slot.load(Relaxed);
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
        }
    }
}

impl Drop for StreamTurn {
    #[inline]
    fn drop(&mut self) {
        // The turn may have been taken over.
        if self.slot.load(Relaxed) == self.count {
            self.slot.store(self.count + 1, Release);
        }
    }
}
