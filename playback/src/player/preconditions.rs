//! What must hold before a call is issued: its handles and memory exist, and it cannot overtake
//! work on the null stream.

use foldhash::HashMap;
use hrr_api::{Effect, Kind, Location, NULL_STREAM, Object, Shape, Side};

use crate::state::{Skip, State, Step, UNKNOWN_MEMORY, left_out, watch_for_stall};

const FOREIGN_DESCRIPTOR: &str =
    "its file descriptor came from another process, and replays do not pass those on";

pub struct Preconditions {
    /// See [`crate::prepare::Plan::primary_contexts`].
    pub primary_contexts: HashMap<u64, u64>,
}

impl Preconditions {
    /// A call that succeeded cannot be issued without the handles and memory that it used.
    pub fn require_objects(&self, state: &mut State, step: &Step) -> Result<(), Skip> {
        watch_for_stall(state, step.call);
        // A copy checks its own sides, and a registration brings its own memory.
        let checks_own_memory = step.invocation.has(|effect| {
            matches!(
                effect,
                Effect::Copies(_) | Effect::Allocates { .. } | Effect::AllocatesInGraph(_)
            )
        });
        let described =
            step.invocation.has(|effect| matches!(effect, Effect::Copies(Shape::Described(_))));
        let sides: Vec<_> =
            step.invocation.transfers().iter().flat_map(|copy| [copy.to, copy.from]).collect();
        let is_known = |side: &Side| {
            side.base == 0
                || side.locate(None) == Location::Pageable
                || state.addresses.live(side.base).is_some()
        };
        let describes_copies = step.captured || step.invocation.transfer().is_none();
        let mut missing =
            (describes_copies && !sides.iter().all(is_known)).then(|| left_out(UNKNOWN_MEMORY));
        step.invocation.inputs(|part| match (part.handle(), part.kind, part.value.number()) {
            // A struct has room for an array even where it names none.
            (Some((Object::Array, array)), ..)
                if described && sides.iter().all(|side| side.array != array) => {}
            (Some((object, handle)), ..) if !self.has_handle(state, object, handle) => {
                missing = Some(match object {
                    Object::Descriptor => Skip::WithoutPeer(FOREIGN_DESCRIPTOR),
                    _ => left_out("it uses a handle that no replayed call created"),
                });
            }
            (_, Kind::Opaque(_), _) if state.handles.opaque(part.value.bytes()).is_none() => {
                missing =
                    Some(left_out("it uses a device resource that no replayed call returned"));
            }
            (_, Kind::Address, address @ 1..)
                if !checks_own_memory && state.addresses.live(address).is_none() =>
            {
                missing = Some(left_out(UNKNOWN_MEMORY));
            }
            _ => {}
        });
        state
            .handles
            .unregistered
            .extend(step.invocation.registered().filter(|_| missing.is_some()));
        // A call that failed may have been given a bad handle, and gets one again. But a kernel that
        // the program did register was not a bad handle.
        let mut fails_again = step.call.outcome.as_ref().is_some_and(|outcome| outcome.status != 0);
        step.invocation.inputs(|part| {
            fails_again &= part.handle().is_none_or(|it| !state.handles.unregistered.contains(&it))
        });
        missing.filter(|_| !fails_again).map_or(Ok(()), Err)
    }

    /// Whether the replay has a handle for a recorded one. A primary context is retained on first use.
    fn has_handle(&self, state: &mut State, object: Object, handle: u64) -> bool {
        if state.handles.get(object, handle).is_some() {
            return true;
        }
        let device = self.primary_contexts.get(&handle).filter(|_| object == Object::Context);
        let Some(&device) = device else { return false };
        let Some(context) = state.runtime.retain_primary_context(device) else { return false };
        state.handles.note_retain(device);
        state.handles.insert(object, handle, context);
        true
    }
}

/// Finishes the null stream's work if the call could overtake it. If that is not wanted, or takes too
/// long, the two calls are noted as a possible race.
pub fn drain_null_stream(state: &mut State, step: &Step) {
    let Some(unfinished) = state.null_stream.unfinished else { return };
    let could_overtake = |stream: &u64| state.null_stream.can_be_overtaken_by(*stream);
    let call = step.invocation;
    if !call.is_work() || step.captured || !call.streams().iter().any(could_overtake) {
        return;
    }
    // A query of the null stream would break a capture into a graph.
    if state.settings.drain && !state.captures.any() {
        state.null_stream.unfinished = None;
        if state.runtime.wait_for_stream(NULL_STREAM, state.stream_timeout()) {
            state.tally.drains += 1;
            return;
        }
        state.tally.drains_abandoned += 1;
    }
    state.null_stream.undrained = Some((unfinished, step.call.number));
}
