//! What a call that queues nothing has to do with the work that is held back.
//!
//! Each piece of held work has [`Use`]s. A later call names the uses that it would change or end, and
//! only the work that has one of those must be issued before it.

use std::collections::{HashMap, HashSet};

use hrr_api::{
    Allocations, Api, ContextSwitch, Effect, HostRecord, Invocation, Kind, Object, OwnCall,
};
use hrr_format::{Call, Platform, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    /// A stream, an event or an instantiated graph.
    Handle(Object, u64),
    /// A kernel, by the number that all its handles share.
    Kernel(u64),
    /// The allocation that starts here.
    Memory(u64),
    /// This thread, with its current device or context.
    Thread(u32),
    /// The device's settings, and any memory that a pointer may lead to.
    Device,
}

/// The work that must be issued before a call.
pub enum Before {
    UsersOf(Vec<Use>),
    All,
}

const NOTHING: Before = Before::UsersOf(Vec::new());

/// A thread's current device or context.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Device(u64),
    Context(u64),
}

#[derive(Clone, PartialEq)]
struct Setting {
    function: usize,
    args: Vec<Value>,
    scope: Option<Scope>,
}

pub struct Dependence {
    api: &'static Api,
    pub memory: Allocations,
    /// The shared number of each kernel's handle. Kernels of one name count as one.
    kernels: HashMap<u64, u64>,
    kernel_names: HashMap<Vec<u8>, u64>,
    /// The last call that set each attribute of each thing.
    settings: HashMap<(Use, Option<u64>), Setting>,
    /// Each thread's stack of scopes. A thread starts on device 0.
    scopes: HashMap<u32, Vec<Scope>>,
    /// Where memory has been mapped that nothing may use yet.
    newly_mapped: HashSet<u64>,
}

impl Dependence {
    pub fn new(platform: Platform) -> Self {
        let (memory, kernels, kernel_names, settings, scopes, newly_mapped) = Default::default();
        let api = Api::of(platform);
        Self { api, memory, kernels, kernel_names, settings, scopes, newly_mapped }
    }

    /// The uses of a call that queues something.
    pub fn uses(&self, thread: u32, call: Invocation) -> Vec<Use> {
        let mut uses = self.named_by(call);
        uses.push(Use::Thread(thread));
        uses.extend(call.is_open_ended().then_some(Use::Device));
        uses.extend(call.kernel_words().into_iter().filter_map(|(.., word)| self.memory_at(word)));
        uses
    }

    fn memory_at(&self, address: u64) -> Option<Use> {
        self.memory.at_or_ending_at(address).map(|it| Use::Memory(it.start))
    }

    /// The handles and allocations among a call's parameters.
    fn named_by(&self, call: Invocation) -> Vec<Use> {
        let mut uses = Vec::new();
        call.inputs(|part| match (part.handle(), part.kind) {
            (Some((Object::Kernel, kernel)), _) => uses.push(Use::Kernel(self.kernel(kernel))),
            (Some((Object::Stream, stream)), _) if Object::Stream.is_constant(stream) => {}
            (
                Some((object @ (Object::Stream | Object::Event | Object::Executable), it @ 1..)),
                _,
            ) => uses.push(Use::Handle(object, it)),
            (_, Kind::Address) => uses.extend(self.memory_at(part.value.number())),
            _ => {}
        });
        uses
    }

    fn kernel(&self, handle: u64) -> u64 {
        self.kernels.get(&handle).copied().unwrap_or(handle)
    }

    /// Takes in a successful call that queues nothing.
    pub fn before(&mut self, call: &Call, invocation: Invocation) -> Before {
        let before = self.follow(call, invocation);
        if let Before::All = before {
            // The call may have changed what some setting had set.
            self.settings.clear();
        }
        before
    }

    fn follow(&mut self, call: &Call, invocation: Invocation) -> Before {
        use Effect::*;
        let function = invocation.function;
        if let Some(record) = invocation.host_record().filter(|_| !function.is_annotation()) {
            return self.before_host_record(record);
        } else if function.may_end_context() {
            self.scopes.remove(&call.thread);
            return Before::All;
        } else if function.uses_graph() && invocation.destroyed().is_none() {
            return Before::All;
        }
        let decided = invocation.find(|effect| match effect {
            Selects(_) | SelectsContext(_) | CreatesContext => {
                Some(self.switch(call.thread, invocation, effect))
            }
            Sets => Some(self.set(call, invocation)),
            Names { kernel, name, .. } => {
                let (handle, name) = (invocation.number(kernel), invocation.value(name).bytes());
                self.kernels
                    .insert(handle, *self.kernel_names.entry(name.into()).or_insert(handle));
                Some(NOTHING)
            }
            SameKernel(new, known) => {
                self.kernels.insert(invocation.number(new), self.kernel(invocation.number(known)));
                Some(NOTHING)
            }
            Maps { at, .. } => {
                self.newly_mapped.insert(invocation.number(at));
                Some(NOTHING)
            }
            Permits { at, .. } => {
                self.newly_mapped.remove(&invocation.number(at)).then_some(NOTHING)
            }
            Frees(at) => (invocation.number(at) == 0).then_some(NOTHING),
            Declares { .. } | EnablesPeer => Some(NOTHING),
            _ => None,
        });
        decided.unwrap_or_else(|| self.before_other(call, invocation))
    }

    fn before_other(&self, call: &Call, invocation: Invocation) -> Before {
        let (function, uses) = (invocation.function, self.named_by(invocation));
        let only_loads = function.spec.effects.is_empty()
            && (matches!(uses[..], [Use::Kernel(_)])
                || self.api.own_name(OwnCall::Init) == Some(function.spec.name));
        match invocation.destroyed() {
            Some((Object::Event | Object::Stream | Object::Executable, _)) => Before::UsersOf(uses),
            Some(_) => Before::All,
            None if only_loads || function.is_annotation() => NOTHING,
            None if invocation.waits() || !call.outputs().is_empty() => {
                let events =
                    uses.into_iter().filter(|it| matches!(it, Use::Handle(Object::Event, _)));
                Before::UsersOf(events.collect())
            }
            None => Before::All,
        }
    }

    /// Any kernel may reach tracked host memory, but a copy reaches only what it names.
    fn before_host_record(&self, record: HostRecord) -> Before {
        let addresses = match record {
            HostRecord::Tracks { at, .. }
            | HostRecord::ReadsBack { at, .. }
            | HostRecord::MayHaveRead { at, .. } => vec![at],
            HostRecord::Stores(changes) => changes.iter().map(|change| change.at).collect(),
            _ => return Before::All,
        };
        let memory: Option<Vec<_>> = addresses.into_iter().map(|at| self.memory_at(at)).collect();
        memory.map_or(Before::All, |memory| Before::UsersOf([memory, vec![Use::Device]].concat()))
    }

    /// A setting concerns what the call names, or else the whole device. To repeat it changes nothing.
    fn set(&mut self, call: &Call, invocation: Invocation) -> Before {
        let mut uses = self.named_by(invocation);
        match uses[..] {
            [Use::Kernel(_)] | [Use::Handle(Object::Stream, _)] => {}
            [] if invocation.named("stream").is_none() => uses = vec![Use::Device],
            _ => return Before::All,
        }
        let attribute = invocation.named("attribute").map(|it| it.value.number());
        // Each device has its own settings, and the call may not say which it is for.
        let scope = self.scopes.get(&call.thread).and_then(|stack| stack.last().copied());
        let setting = Setting { function: call.function, args: call.args.clone(), scope };
        let last = self.settings.insert((uses[0], attribute), setting.clone());
        if last == Some(setting) { NOTHING } else { Before::UsersOf(uses) }
    }

    /// Held work must be issued while its thread is still in the scope that it was made in.
    fn switch(&mut self, thread: u32, call: Invocation, effect: Effect) -> Before {
        let stack = self.scopes.entry(thread).or_insert_with(|| vec![Scope::Device(0)]);
        let (was, context) = (stack.last().copied(), Scope::Context(call.number(0)));
        match effect {
            Effect::Selects(device) => *stack = vec![Scope::Device(call.number(device))],
            Effect::SelectsContext(ContextSwitch::Pop) => _ = stack.pop(),
            Effect::SelectsContext(ContextSwitch::Set) => {
                stack.pop();
                stack.push(context);
            }
            _ => stack.push(context),
        }
        if was.is_some() && stack.last() == was.as_ref() {
            return NOTHING;
        }
        Before::UsersOf(vec![Use::Thread(thread)])
    }
}
