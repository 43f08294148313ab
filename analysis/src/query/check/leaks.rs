//! Memory, streams and events that a program never gives back.

use std::collections::HashMap;

use hrr_api::{Ended, Invocation, Memory, Object};
use hrr_format::Call;

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::CallRef;
use crate::model::{Buffer, Model, WorkKey};

/// The call that made a stream or an event.
#[derive(Clone, Copy)]
struct Made {
    call: u64,
    key: WorkKey,
    device: Option<u64>,
}

#[derive(Default)]
pub struct Leaks {
    handles: HashMap<(Object, u64), Made>,
    /// The last call that may have ended a context, and with it the memory.
    last_context_end: u64,
}

impl Leaks {
    /// Takes in a successful call, before the model is given it.
    pub fn follow(&mut self, model: &Model, call: &Call, invocation: Invocation) {
        match model.order.ended_by(call.thread, invocation) {
            Some(Ended::Device(Some(device))) => {
                self.handles.retain(|_, made| made.device.is_some_and(|own| own != device))
            }
            Some(_) => (self.handles, self.last_context_end) = (HashMap::new(), call.number),
            None => {}
        }
        invocation.destroyed().map(|handle| self.handles.remove(&handle));
        let made = Made {
            call: call.number,
            key: WorkKey { function: call.function, kernel: 0, stack: call.stack },
            device: model.order.current_device(call.thread),
        };
        let is_counted = |(object, handle): &(Object, u64)| {
            matches!(object, Object::Stream | Object::Event)
                && !object.is_constant(*handle)
                && !invocation.function.finds_handles()
        };
        self.handles
            .extend(invocation.handles_made().into_iter().filter(is_counted).map(|it| (it, made)));
    }

    /// Counts what is left at the end of the run. With `is_listed`, each leak is a finding too.
    pub fn end(self, model: &Model, is_listed: bool, checked: &mut CheckReport) {
        let kind = FindingKind::Leak;
        let leak = |call, what: &str| Finding::new(kind, true, CallRef::call(call), what.into());
        let is_owned = |it: &&Buffer| {
            matches!(it.memory, Memory::Device | Memory::Pinned | Memory::Managed | Memory::Pooled)
                && !it.is_module_owned
                && it.made_by > self.last_context_end
        };
        for buffer in model.memory.live().filter(is_owned) {
            checked.leaks.allocations += 1;
            checked.leaks.bytes = checked.leaks.bytes.saturating_add(buffer.size);
            if is_listed {
                let key = FindingKey {
                    kind,
                    certain: true,
                    work: Default::default(),
                    detail: buffer.made_by,
                };
                checked.add(key, [0; 2], || {
                    leak(buffer.made_by, "the buffer is never freed")
                        .within(Some(buffer), buffer.range())
                });
            }
        }
        let mut handles = Vec::from_iter(self.handles);
        handles.sort_unstable_by_key(|(_, made)| made.call);
        for ((object, _), Made { call, key, .. }) in handles {
            let (count, what) = match object {
                Object::Stream => (&mut checked.leaks.streams, "the stream is never destroyed"),
                _ => (&mut checked.leaks.events, "the event is never destroyed"),
            };
            *count += 1;
            if is_listed {
                checked.add(FindingKey::of(kind, true, key, None), [call, 0], || leak(call, what));
            }
        }
    }
}
