//! A table entry together with one call's values.

use hrr_format::{Call, Moment, Value};

use crate::names::NON_BLOCKING;
use crate::{Effect, Field, Function, Kind, Memory, Object, Returns};

pub const NULL_STREAM: u64 = 0;
const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub address: u64,
    pub len: u64,
    pub memory: Memory,
}

#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub function: Function,
    pub args: &'a [Value],
    /// One for each output parameter, then the handle returned. Empty unless the call succeeded.
    pub outputs: &'a [Value],
}

impl Object {
    /// Handles that mean the same in every process: null, and the two default streams.
    pub fn is_constant(self, handle: u64) -> bool {
        handle <= if self == Self::Stream { PER_THREAD_STREAM } else { 0 }
    }
}

impl Kind {
    /// Visits each value that is not made of others.
    pub fn leaves<'a>(self, value: &'a Value, visit: &mut impl FnMut(Kind, &'a Value)) {
        match self {
            Self::In(kind) => kind.leaves(value, visit),
            Self::Array(kind) => value.list().iter().for_each(|item| kind.leaves(item, visit)),
            Self::Struct(fields) => leaves_of(fields, value.list(), visit),
            _ => visit(self, value),
        }
    }
}

fn leaves_of<'a>(fields: &[Field], values: &'a [Value], visit: &mut impl FnMut(Kind, &'a Value)) {
    fields.iter().zip(values).for_each(|(field, value)| field.kind.leaves(value, visit));
}

impl<'a> Invocation<'a> {
    pub fn of(function: Function, call: &'a Call) -> Self {
        Self { function, args: &call.args, outputs: call.outputs() }
    }

    /// What the caller passed, or for an output parameter what the call stored.
    pub fn value(&self, index: usize) -> &'a Value {
        let is_output = |param: &&Field| matches!(param.kind, Kind::Out(_));
        let params = self.function.spec.params;
        match is_output(&&params[index]) {
            true => Value::nth(self.outputs, params[..index].iter().filter(is_output).count()),
            false => Value::nth(self.args, index),
        }
    }

    pub fn number(&self, index: usize) -> u64 {
        self.value(index).number()
    }

    /// Visits every value that the caller passed, those inside structs too.
    pub fn inputs(&self, mut visit: impl FnMut(Kind, &'a Value)) {
        leaves_of(self.function.spec.params, self.args, &mut visit);
    }

    pub fn find<T>(&self, pick: impl FnMut(Effect) -> Option<T>) -> Option<T> {
        self.function.spec.effects.iter().copied().find_map(pick)
    }

    pub fn has(&self, test: impl Fn(Effect) -> bool) -> bool {
        self.function.spec.effects.iter().copied().any(test)
    }

    /// The memory that a successful call brought into being.
    pub fn allocation(&self) -> Option<Allocation> {
        let allocation = self.find(|effect| match effect {
            Effect::Allocates { at, len, rows, memory } => {
                let len = self.number(len).checked_mul(rows.map_or(1, |rows| self.number(rows)))?;
                Some(Allocation { address: self.number(at), len, memory })
            }
            Effect::AllocatesVolume { at, extent } => {
                let part = |index, part| Value::nth(self.value(index).list(), part).number();
                let len = part(at, 1).checked_mul(part(extent, 1))?.checked_mul(part(extent, 2))?;
                Some(Allocation { address: part(at, 0), len, memory: Memory::Device })
            }
            _ => None,
        })?;
        let end = allocation.address.checked_add(allocation.len)?;
        (allocation.address != 0 && (allocation.address + 1..1 << 57).contains(&end))
            .then_some(allocation)
    }

    /// The variable that a call registers: its symbol, its name and its size.
    pub fn declared(&self) -> Option<(u64, &'a [u8], u64)> {
        self.find(|effect| {
            let Effect::Declares { symbol, name, len } = effect else { return None };
            Some((self.number(symbol), self.value(name).bytes(), self.number(len)))
        })
    }

    /// The registered variable whose address a call asked for. `size_of` knows each symbol's size.
    pub fn located(&self, size_of: impl Fn(u64) -> Option<u64>) -> Option<Allocation> {
        self.find(|effect| {
            let Effect::Locates { at, symbol } = effect else { return None };
            let (address, len) = (self.number(at), size_of(self.number(symbol))?);
            (address != 0).then_some(Allocation { address, len, memory: Memory::Variable })
        })
    }

    /// The handles among the outputs, null ones too.
    pub fn handles_made(&self) -> impl Iterator<Item = (Object, u64)> + use<'a> {
        let spec = self.function.spec;
        let stored = spec.params.iter().filter_map(|param| match param.kind {
            Kind::Out(kind) => Some(*kind),
            _ => None,
        });
        let returned = (spec.returns == Returns::Module).then_some(Kind::Handle(Object::Module));
        stored.chain(returned).zip(self.outputs).filter_map(|(kind, value)| match kind {
            Kind::Handle(object) => Some((object, value.number())),
            _ => None,
        })
    }

    pub fn destroyed(&self) -> Option<(Object, u64)> {
        self.find(|effect| {
            let Effect::Destroys(at) = effect else { return None };
            let Kind::Handle(object) = self.function.spec.params[at].kind else { return None };
            Some((object, self.number(at)))
        })
    }

    pub fn freed(&self) -> Option<u64> {
        self.find(
            |effect| if let Effect::Frees(at) = effect { Some(self.number(at)) } else { None },
        )
    }

    /// The stream that this call made with flags, and whether it is non-blocking.
    pub fn created_stream(&self) -> Option<(u64, bool)> {
        self.find(|effect| {
            let Effect::CreatesStream { stream, flags } = effect else { return None };
            Some((self.number(stream), self.number(flags) & NON_BLOCKING != 0))
        })
    }

    /// Resolves the names of the default streams.
    pub fn stream(&self, handle: u64) -> u64 {
        match handle {
            NULL_STREAM if self.function.is_per_thread() => PER_THREAD_STREAM,
            LEGACY_STREAM => NULL_STREAM,
            other => other,
        }
    }

    /// Whether it queues work that touches memory.
    pub fn is_work(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::Copies(_) | Effect::Fills(_) | Effect::Launches))
    }

    /// The streams that its work goes on. Only a launch on several devices has more than one.
    pub fn streams(&self) -> Vec<u64> {
        let mut streams = Vec::new();
        match self.find(|effect| if let Effect::RunsOn(at) = effect { Some(at) } else { None }) {
            None => streams.push(self.stream(NULL_STREAM)),
            Some(at) => {
                self.function.spec.params[at].kind.leaves(self.value(at), &mut |kind, value| {
                    if let Kind::Handle(Object::Stream) = kind {
                        streams.push(self.stream(value.number()));
                    }
                })
            }
        }
        streams
    }

    /// Why this use of a known entry point cannot be replayed, if it cannot.
    fn unsupported(&self) -> Option<&'static str> {
        /// Launch attributes whose value holds an address or a handle.
        const WITH_POINTERS: [u64; 4] = [1, 7, 12, 13];
        let (mut id, mut hidden) = (0, false);
        self.inputs(|kind, value| match kind {
            Kind::Opaque(_) => hidden |= WITH_POINTERS.contains(&id),
            _ => id = value.number(),
        });
        let attribute = hidden.then_some("a launch attribute holds an address or an event");
        attribute.or_else(|| self.transfer()?.err())
    }

    /// A call that makes something, or waits, must follow what other threads did meanwhile: its
    /// address may be one that they freed. Any other must precede them: they may reuse its own.
    pub fn moment(&self) -> Moment {
        use Effect::*;
        let waits = self.has(|effect| {
            matches!(
                effect,
                Polls(_) | BlocksForHost | WaitsForStream(_) | WaitsForEvent | WaitsForDevice
            )
        });
        let makes = !self.outputs.is_empty() && !self.function.is_query();
        if waits || makes { Moment::Return } else { Moment::Entry }
    }
}

/// Why no replay can issue a recorded call. `invocation` is `None` if the table lacks its function.
pub fn why_not_replayable<'a>(invocation: Option<Invocation>, call: &'a Call) -> Option<&'a str> {
    let Some(invocation) = invocation else { return Some("hrr cannot replay this function") };
    let gap = call.outcome.as_ref().and_then(|outcome| outcome.gap.as_deref());
    // Its function had no entry yet when the trace was made.
    let by_name_only = call.args.is_empty() && !invocation.function.spec.params.is_empty();
    let gap = gap.or(by_name_only.then_some("an older hrr recorded it without its arguments"));
    gap.or(invocation.unsupported()).filter(|_| !invocation.function.is_query())
}
