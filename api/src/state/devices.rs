//! Each thread's current device, and the calls that end what a device holds.

use std::collections::HashMap;

use crate::call::Invocation;
use crate::spec::{ContextSwitch, Effect, Object};

/// What a call ends: memory, streams and events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// All that this device holds. `None` if the trace does not say which device it is.
    Device(Option<u64>),
    /// Perhaps a context, which may be on any device.
    Context,
}

#[derive(Clone, Debug, Default)]
pub struct Devices {
    /// Each thread's stack of devices, the current one last. It starts with device 0.
    stacks: HashMap<u32, Vec<Option<u64>>>,
    contexts: HashMap<u64, u64>,
    /// How many references the program holds to each device's primary context.
    references: HashMap<u64, u64>,
}

impl Devices {
    /// `None` if the thread's context came from a call that does not name its device.
    pub fn current(&self, thread: u32) -> Option<u64> {
        self.stacks.get(&thread).and_then(|stack| stack.last().copied()).unwrap_or(Some(0))
    }

    /// What a call that has not been taken in yet will end.
    pub fn ended_by(&self, thread: u32, call: Invocation) -> Option<Ended> {
        let is_shared = |at| self.references.get(&call.number(at)).is_some_and(|count| *count > 1);
        if call.has(|it| matches!(it, Effect::Resets)) {
            let named = call.named("device").map(|it| it.value.number());
            Some(Ended::Device(named.or(self.current(thread))))
        } else if call.has(|it| matches!(it, Effect::Releases(at) if is_shared(at))) {
            None
        } else {
            call.function.may_end_context().then_some(Ended::Context)
        }
    }

    /// Takes in a successful call.
    pub fn follow(&mut self, thread: u32, call: Invocation) {
        if !call.function.may_change_context() {
            return;
        }
        let stack = self.stacks.entry(thread).or_default();
        let context = call.handles(Object::Context).pop();
        let selected = context.and_then(|it| self.contexts.get(&it)).copied();
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Selects(at) => replace_last(stack, Some(call.number(at))),
                Effect::SelectsContext(ContextSwitch::Set) => replace_last(stack, selected),
                Effect::SelectsContext(ContextSwitch::Push) => stack.push(selected),
                Effect::SelectsContext(ContextSwitch::Pop) => _ = stack.pop(),
                Effect::CreatesContext => {
                    let Some(device) = call.named("device") else { continue };
                    self.contexts.insert(call.number(0), device.value.number());
                    // A context on a partition of a device does not become current.
                    stack.extend(
                        call.named("partition").is_none().then_some(Some(device.value.number())),
                    );
                }
                Effect::Retains { context, device } => {
                    self.contexts.insert(call.number(context), call.number(device));
                    *self.references.entry(call.number(device)).or_default() += 1;
                }
                Effect::Releases(device) => {
                    let count = self.references.entry(call.number(device)).or_default();
                    *count = count.saturating_sub(1);
                }
                _ => {}
            }
        }
    }
}

fn replace_last(stack: &mut Vec<Option<u64>>, device: Option<u64>) {
    stack.pop();
    stack.push(device);
}
