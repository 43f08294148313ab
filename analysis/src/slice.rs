//! Which calls a part of a trace cannot do without.
//!
//! Work, waits and failed calls are *optional*: any of them can be dropped. All other calls are
//! set-up. They make or change a resource, and are kept if a kept call needs that resource.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use hrr_api::{
    ContextSwitch, Effect, Function, HostRecordKind, Invocation, Kind, Memory, Object, Observed,
    merged,
};
use hrr_format::{Call, Error, Flow, Trace, Value};

use crate::model::{AccessKind, Model};

/// Something that calls make, change and need.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resource {
    Handle(Object, u64),
    /// An allocation, by the call that made it.
    Allocation(u64),
    /// A kernel's attributes, by its first handle. They last when the handle is fetched again.
    Attributes(u64),
    /// All graphs count as one resource.
    Graphs,
    /// The runtime's settings.
    Process,
    /// A thread's current device or context.
    Thread(u32),
    /// The launch that a thread is setting up in steps.
    PendingLaunch(u32),
}

#[derive(Default)]
struct Entry {
    /// The calls that last made or changed the resources that this call uses.
    needs: Vec<u64>,
    is_optional: bool,
    reads_back: bool,
    /// The memory that the call may touch.
    areas: Vec<Range<u64>>,
    /// The allocations that the call may read and write, by the calls that made them.
    reads: Vec<u64>,
    writes: Vec<u64>,
}

/// A `__device__` variable that the program has registered or asked for.
pub struct Variable {
    pub made_by: u64,
    /// The variable's symbol if it has one, or else its address.
    pub start: u64,
    pub len: u64,
    pub is_symbol: bool,
}

/// The dependencies between a trace's calls.
#[derive(Default)]
pub struct Slice {
    entries: BTreeMap<u64, Entry>,
    /// The last call that made or changed each resource.
    last: HashMap<Resource, u64>,
    /// The function and arguments of each resource's last change, to recognise a repeat of it.
    changes: HashMap<Resource, (usize, Vec<Value>)>,
    /// For each context that a thread has pushed, the call that had set the thread's state before.
    pushed: HashMap<u32, Vec<Option<u64>>>,
    /// The call that freed each allocation, by the call that made it.
    frees: HashMap<u64, u64>,
    /// For each further handle of a kernel, its first handle.
    originals: HashMap<u64, u64>,
    variables: Vec<Variable>,
    /// The last call that made or changed each live allocation, at `mark`.
    allocations: hrr_api::Ranges<u64>,
    pub last_call: u64,
}

impl Slice {
    /// Finds the dependencies of the calls up to `last`. Before the call `mark` only set-up counts,
    /// and the allocations are remembered as they stand at that call.
    pub fn of(trace: &Trace, mark: u64, last: u64) -> Result<Self, Error> {
        Self::read(trace, (mark, last), true)
    }

    /// Like [`Self::of`], but does not read payloads, and so misses the pointers in them.
    pub(crate) fn without_data(trace: &Trace, mark: u64, last: u64) -> Result<Self, Error> {
        Self::read(trace, (mark, last), false)
    }

    fn read(trace: &Trace, (mark, last): (u64, u64), reads_data: bool) -> Result<Self, Error> {
        let (mut model, mut slice) = (Model::new(trace, Observed::new())?, Self::default());
        for call in trace.calls().take(last as usize) {
            let (mut call, mut entry) = (call?, Entry::default());
            if let Some(outcome) = call.outcome.as_mut().filter(|_| !reads_data) {
                outcome.data.clear();
            }
            slice.last_call = call.number;
            if call.number == mark {
                for buffer in model.memory.live() {
                    let last = slice
                        .last
                        .get(&Resource::Allocation(buffer.made_by))
                        .unwrap_or(&buffer.made_by);
                    slice.allocations.insert(buffer.start, buffer.size.max(1), *last);
                }
            }
            model.follow(&call, &mut |model, execution| {
                let exact = execution
                    .work
                    .accesses
                    .iter()
                    .map(|it| (it.range.clone(), it.kind != AccessKind::Read));
                for (range, writes) in exact.chain(execution.work.reach.iter().cloned()) {
                    let Some(buffer) = model.memory.buffer_at(range.start) else { continue };
                    entry.reads.push(buffer.made_by);
                    entry.writes.extend(writes.then_some(buffer.made_by));
                    let end = range.end.min(buffer.range().end);
                    entry
                        .areas
                        .extend((buffer.memory != Memory::Variable).then_some(range.start..end));
                }
            })?;
            let invocation = model.invocation(&call).filter(|it| !it.function.is_annotation());
            if let Some(invocation) = invocation.filter(|_| !model.is_incidental(&call)) {
                slice.add(&model, &call, invocation, entry);
                if call.number < mark
                    && slice.entries.get(&call.number).is_some_and(|it| it.is_optional)
                {
                    slice.entries.remove(&call.number);
                }
            }
        }
        Ok(slice)
    }

    /// The resources that a call is given.
    fn used(model: &Model, call: &Call, invocation: Invocation) -> Vec<Resource> {
        let mut addresses: Vec<_> =
            invocation.kernel_words().into_iter().map(|(.., word)| word).collect();
        let mut used = Vec::new();
        invocation.inputs(|part| match (part.handle(), part.kind) {
            (Some((Object::Graph | Object::Node | Object::Executable, _)), _) => {
                used.push(Resource::Graphs)
            }
            (Some((object, handle)), _) if !object.is_constant(handle) => {
                used.push(Resource::Handle(object, handle))
            }
            (_, Kind::TextureReference) => used.push(Resource::Handle(
                Object::Reference,
                Value::nth(part.value.list(), 0).number(),
            )),
            (_, Kind::Address) => addresses.push(part.value.number()),
            (_, Kind::Bytes) => addresses
                .extend(part.value.bytes().as_chunks().0.iter().map(|it| u64::from_le_bytes(*it))),
            _ => {}
        });
        for address in addresses {
            used.extend(
                model
                    .memory
                    .buffer_at(model.memory.resolve(address))
                    .map(|it| Resource::Allocation(it.made_by)),
            );
            used.extend(
                [Object::Texture, Object::Surface].map(|object| Resource::Handle(object, address)),
            );
        }
        let pointed_to = model.memory.pointed_to.iter().filter(|_| call.succeeded());
        used.extend(pointed_to.map(|made_by| Resource::Allocation(*made_by)));
        used
    }

    /// The handles that a call returns, and the host addresses that it registers as handles.
    fn handles_made(invocation: Invocation) -> Vec<Resource> {
        let mut made: Vec<_> = invocation
            .handles_made()
            .into_iter()
            .map(|(object, it)| Resource::Handle(object, it))
            .collect();
        invocation.inputs(|part| {
            made.extend(if let Kind::Token(object) = part.kind {
                Some(Resource::Handle(object, part.value.number()))
            } else {
                None
            })
        });
        made
    }

    /// Records what a call needs, and makes it the last to have changed what it changes.
    fn add(&mut self, model: &Model, call: &Call, invocation: Invocation, mut entry: Entry) {
        let (number, thread, function) = (call.number, call.thread, invocation.function);
        let mut used = Self::used(model, call, invocation);
        let original = |kernel| self.originals.get(&kernel).copied().unwrap_or(kernel);
        let attributes = used.iter().find_map(|it| {
            if let Resource::Handle(Object::Kernel, kernel) = *it {
                Some(Resource::Attributes(original(kernel)))
            } else {
                None
            }
        });
        used.extend(attributes);
        if let ([Effect::SameKernel(alias, kernel)], true) =
            (function.spec.effects, call.succeeded())
        {
            let first = original(invocation.number(*kernel));
            self.originals.insert(invocation.number(*alias), first);
        }
        let has = |test: fn(Effect) -> bool| invocation.has(test);
        let is_step = has(|it| matches!(it, Effect::SetsArgument | Effect::LaunchesAsConfigured));
        let is_graph_call =
            model.was_captured || used.contains(&Resource::Graphs) || function.concerns_graphs();
        let mut needed = [Resource::Process, Resource::Thread(thread)].to_vec();
        needed.extend(
            is_step
                .then_some(Resource::PendingLaunch(thread))
                .into_iter()
                .chain(is_graph_call.then_some(Resource::Graphs)),
        );
        entry.needs = needed
            .iter()
            .chain(&used)
            .filter_map(|resource| self.last.get(resource))
            .copied()
            .collect();
        entry.reads_back = call.data().iter().any(|data| data.flow == Flow::Readback);

        let mut made = Self::handles_made(invocation);
        if let Some(buffer) = model.memory.buffers.get(&number) {
            made.push(Resource::Allocation(number));
            let symbol = invocation.declared().map(|(symbol, ..)| symbol);
            if buffer.memory == Memory::Variable && invocation.named("name").is_some() {
                self.variables.push(Variable {
                    made_by: number,
                    start: symbol.unwrap_or(buffer.start),
                    len: buffer.size,
                    is_symbol: symbol.is_some(),
                });
            }
        }
        let host_record_kind = function.host_record_kind().filter(|host_record_kind| {
            !matches!(host_record_kind, HostRecordKind::Tracks | HostRecordKind::ReplayedAs(_))
        });
        let is_queued = invocation.is_work()
            || invocation.launches()
            || has(|it| matches!(it, Effect::RunsOn(_) | Effect::AwaitsEvent));
        let allocations = || {
            used.iter().filter_map(|it| {
                if let Resource::Allocation(made_by) = it { Some(*made_by) } else { None }
            })
        };
        let creates_context = has(|it| matches!(it, Effect::CreatesContext));
        // What the call changes, besides what it makes. `None` means that the call is optional.
        let changed = match () {
            _ if !call.succeeded() => None,
            _ if model.was_captured
                || is_graph_call && !is_queued && invocation.destroyed().is_none() =>
            {
                Some(vec![Resource::Graphs])
            }
            _ if has(|it| matches!(it, Effect::SetsArgument | Effect::Configures)) => {
                Some(vec![Resource::PendingLaunch(thread)])
            }
            _ if invocation.freed().is_some() => {
                self.frees.extend(allocations().map(|made_by| (made_by, number)));
                Some(Vec::new())
            }
            _ if made.is_empty()
                && (is_queued || invocation.waits() || host_record_kind.is_some()) =>
            {
                None
            }
            _ if has(|it| matches!(it, Effect::Selects(_) | Effect::SelectsContext(_))) => {
                Some(vec![Resource::Thread(thread)])
            }
            _ if creates_context => Some(vec![Resource::Process, Resource::Thread(thread)]),
            _ if has(|it| matches!(it, Effect::Retains { .. })) || function.may_end_context() => {
                Some(vec![Resource::Process])
            }
            _ if !made.is_empty() || invocation.destroyed().is_some() => Some(Vec::new()),
            _ if attributes.is_some() => Some(Vec::from_iter(attributes)),
            _ if used.iter().all(|it| matches!(it, Resource::Handle(Object::Context, _))) => {
                Some(vec![Resource::Process])
            }
            _ => Some(used.iter().copied().filter(|it| self.last.contains_key(it)).collect()),
        };
        entry.is_optional = changed.is_none();
        if host_record_kind.is_some() {
            entry.reads.extend(allocations());
            entry.writes.extend(allocations().filter(|_| !entry.reads_back));
        }
        // Work may read any allocation that it is given or that its data points to.
        entry.reads.extend(allocations().filter(|_| entry.is_optional));
        self.note_changes(call, function, changed.unwrap_or_default());
        // A call that returns a known context did not make it, unless the call is one that creates
        // contexts.
        made.retain(|it| {
            !matches!(it, Resource::Handle(Object::Context, _))
                || !self.last.contains_key(it)
                || creates_context
        });
        for resource in made {
            self.changes.remove(&resource);
            self.last.insert(resource, number);
        }
        self.entries.insert(number, entry);
    }

    /// Makes a call the last to have changed these resources. A setter that repeats the last change
    /// does not count, and popping a context undoes its push.
    fn note_changes(&mut self, call: &Call, function: Function, changed: Vec<Resource>) {
        let switch = function.context_switch();
        let is_idempotent =
            function.is_setter() || function.has(|it| matches!(it, Effect::SetsArgument));
        for resource in changed {
            let (change, pushed) =
                ((call.function, call.args.clone()), self.pushed.entry(call.thread).or_default());
            let is_repeat =
                self.changes.insert(resource, change.clone()) == Some(change) && is_idempotent;
            if switch == Some(ContextSwitch::Push) {
                pushed.push(self.last.get(&resource).copied());
            }
            match pushed.pop_if(|_| switch == Some(ContextSwitch::Pop)) {
                Some(Some(before)) => _ = self.last.insert(resource, before),
                Some(None) => _ = self.last.remove(&resource),
                None if is_repeat => {}
                None => _ = self.last.insert(resource, call.number),
            }
        }
    }

    /// The calls in a range that can be replayed.
    pub fn calls_in(&self, range: std::ops::RangeInclusive<u64>) -> Vec<u64> {
        self.entries.range(range).map(|(number, _)| *number).collect()
    }

    /// The optional calls.
    pub fn optional_calls(&self) -> Vec<u64> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.is_optional)
            .map(|(number, _)| *number)
            .collect()
    }

    /// Whether a call touches no memory, as is so for a wait or an event.
    pub fn only_orders(&self, call: u64) -> bool {
        self.entries.get(&call).is_some_and(|entry| entry.reads.is_empty())
    }

    /// These calls and all that they need. An allocation's free is kept if it comes before the last
    /// of them.
    pub fn with_dependencies(&self, calls: impl IntoIterator<Item = u64>) -> BTreeSet<u64> {
        let (mut open, mut kept): (Vec<_>, _) = (calls.into_iter().collect(), BTreeSet::new());
        let last = open.iter().max().copied().unwrap_or(0);
        while let Some(call) = open.pop() {
            if let Some(entry) = self.entries.get(&call).filter(|_| kept.insert(call)) {
                open.extend(
                    entry.needs.iter().chain(self.frees.get(&call).filter(|free| **free < last)),
                );
            }
        }
        kept
    }

    /// `call`, the work that may have written what it reads, and so on backwards. At most `writers`
    /// writers of each allocation are followed.
    pub fn sources(&self, call: u64, writers: u64) -> BTreeSet<u64> {
        let (mut wanted, mut found) = (HashMap::new(), BTreeSet::new());
        for (&number, entry) in
            self.entries.range(..=call).rev().filter(|(_, entry)| entry.is_optional)
        {
            // An earlier readback into the same host memory feeds nothing.
            if number == call
                || !entry.reads_back
                    && entry.writes.iter().any(|it| wanted.get(it).is_some_and(|left| *left > 0))
            {
                entry.reads.iter().for_each(|it| _ = wanted.entry(*it).or_insert(writers));
                let written =
                    HashSet::<_>::from_iter(&entry.writes).into_iter().filter(|_| number != call);
                written.for_each(|it| {
                    _ = wanted.entry(*it).and_modify(|left| *left = left.saturating_sub(1))
                });
                found.insert(number);
            }
        }
        found
    }

    /// The memory that these calls may touch. No area crosses the end of an allocation.
    pub fn areas(&self, calls: &[u64]) -> Vec<Range<u64>> {
        let mut by_allocation = BTreeMap::<_, Vec<_>>::new();
        for area in calls.iter().filter_map(|call| self.entries.get(call)).flat_map(|it| &it.areas)
        {
            by_allocation
                .entry(self.allocations.at(area.start).map(|it| it.start))
                .or_default()
                .push(area.clone());
        }
        let merge_within_allocation = |(start, mut areas): (Option<u64>, Vec<Range<u64>>)| {
            areas.sort_by_key(|area| (area.start, area.end));
            areas.dedup();
            if start.is_some() { merged(areas) } else { areas }
        };
        by_allocation.into_iter().flat_map(merge_within_allocation).collect()
    }

    /// The last call that made or changed the allocation at an address, as of the mark.
    pub fn allocating_call(&self, address: u64) -> Option<u64> {
        self.allocations.at(address).map(|range| range.value)
    }

    /// [`Self::allocating_call`] for every allocation that was live at the mark.
    pub fn allocating_calls(&self) -> impl Iterator<Item = u64> {
        self.allocations.iter().map(|range| range.value)
    }

    /// The variables of the modules that the calls in `kept` load.
    pub fn variables<'a>(&'a self, kept: &'a BTreeSet<u64>) -> impl Iterator<Item = &'a Variable> {
        let module = |it: &Variable| self.entries.get(&it.made_by)?.needs.last();
        self.variables
            .iter()
            .filter(move |it| module(it).is_some_and(|module| kept.contains(module)))
    }
}
