//! A table entry together with one call's values.

use crate::call::Location;
use crate::spec::Memory;
use hrr_format::Platform;
use hrr_format::{Call, Moment, Payload, Trace, Value};

use crate::call::Part;
use crate::spec::names::{BARRIER_BIT, NON_BLOCKING};
use crate::spec::{Effect, Field, Kind, Object, Step};
use crate::table::{Api, Function, Returns};

pub const NULL_STREAM: u64 = 0;
const LEGACY_STREAM: u64 = 1;
pub const PER_THREAD_STREAM: u64 = 2;
/// What stand for the streams of HSA's copies: those with signals, and those that are synchronous.
pub const COPY_ENGINES: u64 = u64::MAX;
pub const CALLING_THREAD: u64 = u64::MAX - 1;
/// `hipMemLocationTypeDevice`. Location types with higher numbers are on the host.
pub(super) const ON_DEVICE: u64 = 1;
/// The host address in a copy that capture adds to a trace. No program has memory there.
pub const ANY_HOST_ADDRESS: u64 = 4096;
const MODULE: Kind = Kind::Handle(Object::Module);

#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub function: Function,
    pub args: &'a [Value],
    /// One value for each output parameter, then the returned handle. Empty unless the call
    /// succeeded.
    pub outputs: &'a [Value],
}

impl Object {
    /// Handles that mean the same in every process: null, and the streams that no call makes.
    #[inline]
    pub fn is_constant(self, handle: u64) -> bool {
        match self {
            Self::Stream => handle <= PER_THREAD_STREAM || handle >= CALLING_THREAD,
            _ => handle == 0,
        }
    }
}

impl<'a> Invocation<'a> {
    pub fn of(function: Function, call: &'a Call) -> Self {
        Self { function, args: &call.args, outputs: call.outputs() }
    }

    /// What the caller passed, or for an output parameter what the call stored.
    pub fn value(&self, index: usize) -> &'a Value {
        let is_output = |param: &&Field| param.kind.is_output();
        let params = self.function.spec.params;
        match params.get(index).is_some_and(|param| is_output(&param)) {
            true => Value::nth(self.outputs, params[..index].iter().filter(is_output).count()),
            false => Value::nth(self.args, index),
        }
    }

    pub fn number(&self, index: usize) -> u64 {
        self.value(index).number()
    }

    /// Visits every value that the caller passed, those inside structs too.
    pub fn inputs(&self, mut visit: impl FnMut(Part<'a>)) {
        (0..self.function.spec.params.len()).for_each(|at| self.input(at).walk(&mut visit));
    }

    pub fn input(&self, index: usize) -> Part<'a> {
        let Field { name, kind, .. } = self.function.spec.params[index];
        Part { name, kind, value: Value::nth(self.args, index) }
    }

    pub fn find<T>(&self, pick: impl FnMut(Effect) -> Option<T>) -> Option<T> {
        self.function.spec.effects.iter().copied().find_map(pick)
    }

    pub fn has(&self, test: impl Fn(Effect) -> bool) -> bool {
        self.function.spec.effects.iter().copied().any(test)
    }

    /// Each output, with the kind of its parameter.
    fn stored(&self) -> impl Iterator<Item = (Kind, &'a Value)> + use<'a> {
        let spec = self.function.spec;
        let stored = spec.params.iter().map(|param| param.kind).filter(|kind| kind.is_output());
        let returned = (spec.returns == Returns::Module).then_some(Kind::Out(&MODULE));
        stored.chain(returned).zip(self.outputs)
    }

    /// Visits every value that a successful call made.
    pub fn made(&self, mut visit: impl FnMut(Part<'a>)) {
        for (kind, value) in self.stored() {
            match kind {
                Kind::Out(kind) => Part::of(*kind, value).walk(&mut visit),
                Kind::Filled(kind) | Kind::Lent(kind) => {
                    Part::of(Kind::Array(kind), value).walk(&mut visit)
                }
                _ => Part::of(kind, value).walk(&mut |part| {
                    if let Kind::Produced(_) = part.kind {
                        part.walk(&mut visit);
                    }
                }),
            }
        }
    }

    /// The handles among the outputs, null ones too.
    pub fn handles_made(&self) -> Vec<(Object, u64)> {
        let mut made = Vec::new();
        self.made(|part| made.extend(part.handle()));
        made
    }

    /// The IPC handle that a successful call made for other processes.
    pub fn exported(&self) -> Option<&'a [u8]> {
        let mut tickets =
            self.stored().filter(|(kind, _)| matches!(kind, Kind::Out(Kind::IpcHandle(_))));
        tickets.next().map(|(_, ticket)| ticket.bytes())
    }

    /// The IPC handle that the call was given.
    pub fn imported(&self) -> Option<&'a [u8]> {
        let mut ticket = None;
        self.inputs(|part| {
            if let Kind::IpcHandle(_) = part.kind {
                ticket = Some(part.value.bytes());
            }
        });
        ticket
    }

    /// The code object that the call loads.
    pub fn image(&self) -> Option<&'a Payload> {
        self.function.spec.params.iter().zip(self.args).find_map(|(param, value)| {
            match (param.kind, value) {
                (Kind::Image | Kind::WrappedImage | Kind::ImageFile, Value::Payload(image)) => {
                    Some(image)
                }
                _ => None,
            }
        })
    }

    /// The parameter of this name.
    pub fn named(&self, name: &str) -> Option<Part<'a>> {
        self.function
            .spec
            .params
            .iter()
            .position(|param| param.name == name)
            .map(|at| self.input(at))
    }

    /// The handles of one type that the caller passed, apart from null and the default streams.
    pub fn handles(&self, object: Object) -> Vec<u64> {
        let mut found = Vec::new();
        self.inputs(|part| {
            let handle =
                part.handle().filter(|(own, it)| *own == object && !object.is_constant(*it));
            found.extend(handle.map(|(_, handle)| handle));
        });
        found
    }

    /// Whether the call runs a kernel, unless its stream is being captured.
    pub fn launches(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::Launches | Effect::LaunchesAsConfigured))
            && !self.has(|effect| matches!(effect, Effect::Configures))
    }

    /// A kernel's arguments. If they were passed in one packed buffer, that buffer is the only
    /// item.
    pub fn kernel_args(&self) -> Vec<&'a Value> {
        let mut args = Vec::new();
        self.inputs(|part| match part.kind {
            Kind::KernelArgs => args.extend(part.value.list()),
            Kind::PackedArgs if *part.value != Value::None => args.push(part.value),
            _ => {}
        });
        args
    }

    /// Whether the call's copy or fill is complete when the call returns. `memory_at` gives the
    /// kind of allocation at an address.
    pub fn completes(&self, memory_at: impl Fn(u64) -> Option<Memory>) -> bool {
        let is_added = self.function.is_checkpoint() || self.function.is_exchange();
        let Some(copy) = self.transfer().filter(|_| !is_added) else {
            return false;
        };
        if copy.is_empty() {
            return false;
        } else if self.function.orders_by_signals() {
            return self.has(|effect| matches!(effect, Effect::Synchronous));
        }
        let [to, from] = [copy.to, copy.from].map(|side| side.locate(memory_at(side.base)));
        let blocks = self.has(|effect| matches!(effect, Effect::BlocksForHost));
        to == Location::Pageable || blocks && (to != Location::Device || from != Location::Device)
    }

    /// Each aligned 8-byte word of a kernel's arguments, as the argument's index, the offset within
    /// the argument, and the word.
    pub fn kernel_words(&self) -> Vec<(usize, usize, u64)> {
        let args = self.kernel_args();
        let words = args.into_iter().enumerate().flat_map(|(index, arg)| {
            let words = arg.bytes().as_chunks().0.iter().enumerate();
            words.map(move |(nth, word)| (index, nth * 8, u64::from_le_bytes(*word)))
        });
        words.collect()
    }

    /// The handle that the call destroys.
    pub fn destroyed(&self) -> Option<(Object, u64)> {
        self.find(|effect| {
            let Effect::Destroys(at) = effect else { return None };
            let Kind::Handle(object) = self.function.spec.params[at].kind else { return None };
            Some((object, self.number(at)))
        })
    }

    /// The stream that this call made with flags, and whether it is non-blocking.
    pub fn created_stream(&self) -> Option<(u64, bool)> {
        self.find(|effect| {
            let Effect::CreatesStream { stream, flags } = effect else { return None };
            Some((self.number(stream), self.number(flags) & NON_BLOCKING != 0))
        })
    }

    /// The stream that a handle means in this call. The null stream is the thread's own in a
    /// per-thread entry point, and the legacy stream is the null stream.
    pub fn stream(&self, handle: u64) -> u64 {
        match handle {
            NULL_STREAM if self.function.is_per_thread() => PER_THREAD_STREAM,
            LEGACY_STREAM => NULL_STREAM,
            other => other,
        }
    }

    /// Whether the call queues work that touches memory, unless its stream is being captured.
    pub fn is_work(&self) -> bool {
        use Effect::*;
        self.has(|effect| matches!(effect, Copies(_) | Fills(_) | Launches | LaunchesGraph))
            && !self.is_in_graph()
    }

    /// Whether the call queues work that may touch any memory, and not only what its arguments
    /// name. A captured call queues nothing, which the caller must check.
    pub fn is_open_ended(&self) -> bool {
        use Effect::*;
        let runs = |effect| {
            matches!(
                effect,
                Launches | LaunchesAsConfigured | LaunchesGraph | AwaitsValue | Batched
            )
        };
        self.has(runs) && !self.is_in_graph() || self.calls_back()
    }

    /// Whether the call queues a host callback on a stream.
    pub fn calls_back(&self) -> bool {
        self.function.spec.params.iter().any(|param| matches!(param.kind, Kind::Callback(_)))
            && self.is_capturable()
    }

    pub fn is_in_graph(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::InGraph))
    }

    /// Whether the call becomes part of a graph if its stream is being captured.
    pub fn is_capturable(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::RunsOn(_))) && !self.waits()
    }

    /// The call's streams that could be capturing. The null stream cannot be, and it is an error to
    /// ask about it while another stream captures.
    pub fn capturable_streams(&self) -> Vec<u64> {
        let mut streams = if self.is_capturable() { self.streams() } else { Vec::new() };
        streams.retain(|stream| *stream != NULL_STREAM);
        streams
    }

    /// The streams that the call's work goes on. Only a launch on several devices has more than
    /// one. For the last step of a configured launch, ask [`crate::PendingLaunch`] instead.
    pub fn streams(&self) -> Vec<u64> {
        let mut streams = Vec::new();
        match self.find(|effect| if let Effect::RunsOn(at) = effect { Some(at) } else { None }) {
            None if self.signals().is_some() => streams.push(COPY_ENGINES),
            None if self.function.orders_by_signals() => streams.push(CALLING_THREAD),
            None => streams.push(self.stream(NULL_STREAM)),
            Some(at) => self.input(at).walk(&mut |part| {
                if let Some((Object::Stream, stream)) = part.handle() {
                    streams.push(self.stream(stream));
                }
            }),
        }
        streams
    }

    /// For work that signals order: those that it waits for, and the one that it lowers, or 0.
    pub fn signals(&self) -> Option<(Vec<u64>, u64)> {
        self.find(|effect| {
            let Effect::Signalled { after, done } = effect else { return None };
            let after = after.iter().flat_map(|at| self.value(*at).list()).map(Value::number);
            Some((after.collect(), self.number(done)))
        })
    }

    /// Whether this is a packet that waits for all earlier ones of its queue.
    pub fn has_barrier_bit(&self) -> bool {
        self.has(|it| matches!(it, Effect::IsPacket(at) if self.number(at) & BARRIER_BIT != 0))
    }

    /// The stream that the call synchronizes with, if that is all that it does.
    pub fn awaited_stream(&self) -> Option<u64> {
        let [Effect::WaitsForStream(at)] = self.function.spec.effects else { return None };
        Some(self.stream(self.number(*at)))
    }

    /// The events that the GPU must have reached if this query succeeded.
    pub fn reached_events(&self) -> Vec<u64> {
        match self.function.needs_events_reached() {
            true => self.handles(Object::Event),
            false => Vec::new(),
        }
    }

    /// Whether capture added this upload, to restore memory as it was when a window opened.
    pub fn restores_snapshot(&self) -> bool {
        self.transfer().is_some_and(|copy| copy.from.base == ANY_HOST_ADDRESS)
    }

    /// Whether work, or the order of work, is lost if the call fails. Libraries let other calls fail
    /// on purpose, to find out what a device or a module has.
    pub fn loses_work_on_failure(&self) -> bool {
        use Effect::*;
        let is_needed = |effect| {
            matches!(
                effect,
                Copies(_)
                    | Fills(_)
                    | Launches
                    | LaunchesAsConfigured
                    | SetsArgument
                    | LaunchesGraph
                    | AwaitsEvent
                    | AwaitsValue
                    | WaitsForStream(_)
                    | WaitsForEvent
                    | WaitsForDevice
                    | BeginsCapture(_)
                    | EndsCapture(_)
                    | InGraph
                    | Selects(_)
                    | Communicates(Step::Operates(_) | Step::EndsGroup)
            )
        };
        let records_event = self.is_capturable() && self.named("event").is_some();
        let polls = self.has(|effect| matches!(effect, Polls(_)));
        self.has(is_needed) && !polls || records_event || self.calls_back()
    }

    /// Whether the pool or the physical memory that the call makes is to lie on the host.
    pub fn asks_for_host_memory(&self) -> bool {
        let place = |at| self.input(at).find("place").number("kind");
        let mut params = self.function.spec.params.iter().enumerate();
        params.any(|(at, param)| param.name == "properties" && place(at) > ON_DEVICE)
    }

    /// The addresses that a call unmaps.
    pub fn unmapped(&self) -> Option<std::ops::Range<u64>> {
        self.find(|effect| match effect {
            Effect::Unmaps { at, len } => {
                Some(self.number(at)..self.number(at).saturating_add(self.number(len)))
            }
            _ => None,
        })
    }

    pub fn awaits_value(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::AwaitsValue))
    }

    /// Whether the call frees memory or destroys an object, for which runtimes may wait for the
    /// device.
    pub fn ends_something(&self) -> bool {
        self.has(|effect| matches!(effect, Effect::Frees(_) | Effect::Destroys(_) | Effect::Resets))
            && !self.is_capturable()
    }

    /// Whether the call returns only when some of the GPU's work is done.
    pub fn waits(&self) -> bool {
        use Effect::*;
        self.has(|effect| {
            matches!(
                effect,
                Polls(_) | BlocksForHost | WaitsForStream(_) | WaitsForEvent | WaitsForDevice
            )
        })
    }

    /// Whether the call takes its place among other threads' calls on entry or on return. A call
    /// that makes something, or waits, must come after what other threads did meanwhile, since it
    /// may return an address that they freed. Any other call must come before them, since they may
    /// reuse an address that it frees.
    pub fn moment(&self) -> Moment {
        let makes = !self.outputs.is_empty() && !self.function.is_query();
        if self.waits() || makes { Moment::Return } else { Moment::Entry }
    }
}

/// Whether a call's result depends only on the machine or on timing, so that it is neither replayed
/// nor compared: a query, a poll that did not say "done", or a call made before the runtime started
/// or after it shut down.
pub fn is_incidental(platform: Platform, function: Option<Function>, call: &Call) -> bool {
    let status = call.outcome.as_ref().map(|outcome| outcome.status);
    let api = function.and_then(|it| it.api).unwrap_or(Api::of(platform));
    let polls =
        function.is_some_and(|function| matches!(function.spec.effects, [Effect::Polls(_), ..]));
    let blocks = || function.is_some_and(|it| it.has(|it| matches!(it, Effect::WaitsForEvent)));
    function.is_some_and(|function| function.is_query())
        || polls && status.map_or_else(|| !blocks(), |status| status == crate::spec::NOT_READY)
        || status.is_some_and(|it| api.behaviour.statuses_outside_life.contains(&it))
}

/// Why no replay can issue a recorded call. `invocation` is `None` if the table lacks its function.
pub fn why_not_replayable<'a>(
    trace: &Trace,
    invocation: Option<Invocation>,
    call: &'a Call,
) -> Option<&'a str> {
    let Some(invocation) = invocation else { return Some("hrr cannot replay this function") };
    let gap = call.outcome.as_ref().and_then(|outcome| outcome.gap.as_deref());
    // A trace recorded before the call was added to the table lacks its arguments.
    let by_name_only = call.args.is_empty() && !invocation.function.spec.params.is_empty();
    let gap = gap.or(by_name_only.then_some("an older hrr recorded it without its arguments"));
    let refused = invocation
        .find(|effect| if let Effect::NotReplayable(why) = effect { Some(why) } else { None });
    // Capture tracks host memory that the program maps itself, which 0.1 did not. It tracks no pool.
    let is_tracked = || {
        invocation.has(|effect| matches!(effect, Effect::CreatesBacking))
            && !trace.header.process.hrr_version.starts_with("0.1.")
    };
    let is_missed = invocation.asks_for_host_memory() && !is_tracked();
    let gap = gap.or(is_missed.then_some("it makes host memory that hrr does not watch"));
    refused.or(gap).filter(|_| !invocation.function.is_query())
}
