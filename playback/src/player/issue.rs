//! Issues one call, and takes in what it made.
#![allow(unsafe_code)]

use hrr_api::{Effect, Invocation, Kind, Location, NULL_STREAM, Object, Returns, Shape, Side};
use hrr_format::{Call, Value};

use crate::player::pass::{Player, Skip, Step, UNKNOWN_MEMORY, left_out};
use crate::prepare::arguments::{Builder, Storage};
use crate::prepare::fast_path::{Arena, Ready};
use crate::protocol::journal::Event;
use crate::runtime::calls::invoke;
use crate::sys::HostSlice;
use crate::sys::address_of;

const OUTSIDE_THE_SET: &str = "it needs a process that is not in the set";
const FOREIGN_DESCRIPTOR: &str =
    "its file descriptor came from another process, and replays do not pass those on";

impl Player<'_> {
    /// A call that succeeded cannot be issued without the handles and memory that it used.
    pub fn require_objects(&mut self, step: &Step) -> Result<(), Skip> {
        // A copy checks its own sides, and a registration brings its own memory.
        let own_memory = step.invocation.has(|effect| {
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
                || self.addresses.live(side.base).is_some()
        };
        let is_indirect = step.captured || step.invocation.transfer().is_none();
        let mut missing =
            (is_indirect && !sides.iter().all(is_known)).then(|| left_out(UNKNOWN_MEMORY));
        step.invocation.inputs(|part| match (part.handle(), part.kind, part.value.number()) {
            // A struct has room for an array even where it names none.
            (Some((Object::Array, array)), ..)
                if described && sides.iter().all(|side| side.array != array) => {}
            (Some((object, handle)), ..) if !self.has_handle(object, handle) => {
                missing = Some(match object {
                    Object::Descriptor => Skip::WithoutPeer(FOREIGN_DESCRIPTOR),
                    _ => left_out("it uses a handle that no replayed call made"),
                });
            }
            (_, Kind::Opaque(_), _) if self.handles.opaque(part.value.bytes()).is_none() => {
                missing =
                    Some(left_out("it uses a share of the device that no replayed call gave"));
            }
            (_, Kind::Address, address @ 1..)
                if !own_memory && self.addresses.live(address).is_none() =>
            {
                missing = Some(left_out(UNKNOWN_MEMORY));
            }
            _ => {}
        });
        self.handles
            .unregistered
            .extend(step.invocation.registered().filter(|_| missing.is_some()));
        // A call that failed may have been given a bad handle, and gets one again. But a kernel that
        // the program did register was no bad one.
        let mut fails_again = step.call.outcome.as_ref().is_some_and(|outcome| outcome.status != 0);
        step.invocation.inputs(|part| {
            fails_again &= part.handle().is_none_or(|it| !self.handles.unregistered.contains(&it))
        });
        missing.filter(|_| !fails_again).map_or(Ok(()), Err)
    }

    fn has_handle(&mut self, object: Object, handle: u64) -> bool {
        let known = self.handles.get(object, handle).is_some();
        let Some(&device) =
            self.plan.primary_contexts.get(&handle).filter(|_| !known && object == Object::Context)
        else {
            return known;
        };
        let mut context = 0u64;
        let retain = ["hipDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRetain"];
        let retained = self.runtime.own(retain, &[address_of(&mut context), device]) == 0;
        if retained {
            self.handles.insert(object, handle, context);
        }
        retained
    }

    /// Issues the call and compares its status. Returns its outputs if it succeeded both times.
    pub fn issue(
        &mut self,
        step: &Step,
        stand_ins: &[(u64, u64)],
    ) -> Result<Option<Vec<Value>>, Skip> {
        let (spec, abi) = (step.invocation.function.spec, self.runtime.abi);
        let ticket = step.invocation.imported().filter(|_| step.call.succeeded());
        let ticket = ticket
            .map(|ticket| self.peers.look_up(ticket).ok_or(Skip::WithoutPeer(OUTSIDE_THE_SET)))
            .transpose()?;
        let mut builder = Builder {
            callbacks: &self.callbacks,
            ticket,
            trace: self.trace,
            abi,
            addresses: &mut self.addresses,
            handles: &mut self.handles,
            stand_ins,
            nowhere: self.nowhere.window().start(),
            storage: Storage::default(),
        };
        let frame = builder.frame(spec.params, step.invocation.args)?;
        let storage = builder.storage;
        let timed = self.start_timing(step);
        let returned = invoke(step.entry_point, &frame);
        let status = if spec.returns == Returns::Status { returned as i32 } else { 0 };
        self.stop_timing(timed, status);
        self.captures.follow(step.invocation, status);
        let outputs = self.compare_status(step, status).then(|| {
            let read = |address, len| {
                let mut bytes = vec![0; len];
                // SAFETY: the outputs lie in the call's storage, or in a list that the runtime lent.
                unsafe { HostSlice::from_raw(address, len as u64) }.read(0, &mut bytes);
                bytes
            };
            let mut outputs = abi.outputs(spec.params, step.invocation.args, &frame, read);
            outputs.extend((spec.returns == Returns::Module).then_some(Value::Number(returned)));
            outputs
        });
        // The runtime keeps the place where it stored a variable's address.
        let is_kept = storage.must_outlive_call
            || step.invocation.has(|effect| matches!(effect, Effect::Initialises));
        self.kept.extend(is_kept.then_some(storage));
        let Some(outputs) = outputs else { return Ok(None) };
        let (recorded, replayed) =
            (step.invocation, Invocation { outputs: &outputs, ..step.invocation });
        self.handles.follow(recorded, replayed);
        if let Some((recorded, actual)) = recorded.exported().zip(replayed.exported()) {
            self.peers.publish(recorded, actual);
        }
        self.follow_streams(step);
        if !step.captured {
            self.follow_work(step);
        }
        self.follow_mappings(recorded)?;
        self.follow_addresses(recorded, replayed)?;
        Ok(Some(outputs))
    }

    /// Issues a call that was laid out ahead. `None` if it needs the care of [`Self::step`] after all.
    pub fn issue_ready(
        &mut self,
        (number, call): (u64, &Call),
        ready: &Ready,
        arena: &mut Arena,
    ) -> Option<Result<(), Skip>> {
        let entry_point = self.entry_points[ready.function]?;
        if self.timing.is_some()
            || self.suspects.is_some()
            || self.captures.any()
            || ready.works_on.is_some_and(|it| self.ordering.would_overtake(it))
        {
            return None;
        }
        self.mark_work_unless_on(ready.works_on);
        self.addresses.host_memory_exposed = false;
        let frame = arena.complete(ready, &self.handles, &mut self.addresses)?;
        let replayed = invoke(entry_point, frame) as i32;
        self.tally.calls_replayed += 1;
        if replayed != 0 {
            self.end_if_faulted(replayed);
            self.checker.journal.write(&Event::Status { call: number, recorded: 0, replayed });
        } else if let Some(stream) = ready.works_on {
            if stream == NULL_STREAM {
                self.ordering.unfinished = Some(number);
            }
            self.follow_ready_work(call, stream);
        }
        Some(self.require_watched())
    }

    /// After a call that gave bytes to the device.
    pub fn require_watched(&self) -> Result<(), Skip> {
        match self.addresses.host_memory_exposed {
            true => {
                Err(left_out("it points the device to host memory that capture was not watching"))
            }
            false => Ok(()),
        }
    }

    /// Returns whether the call succeeded both times.
    pub fn compare_status(&mut self, step: &Step, replayed: i32) -> bool {
        self.end_if_faulted(replayed);
        let Some(recorded) = step.call.outcome.as_ref().map(|outcome| outcome.status) else {
            return false;
        };
        self.tally.calls_replayed += u64::from(step.invocation.function.host_act().is_none());
        if replayed != recorded {
            self.end_if_faulted(recorded);
            self.checker.journal.write(&Event::Status {
                call: step.call.number,
                recorded,
                replayed,
            });
        }
        replayed == 0 && recorded == 0
    }
}
