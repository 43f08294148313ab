//! A call as hashes that do not depend on the run's addresses and handles.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use hrr_api::{
    Allocations, Effect, Function, HostRecordKind, Invocation, Kind, Object, Part, Style,
};
use hrr_format::{CHUNK, Call, Error, Payload, Trace, Value};

use super::DifferenceKind;
use super::signature::Signature;

/// Fills the rest of a call's short list of objects.
const NO_OBJECT: u32 = u32::MAX;
/// Stands for the thread in the [`Origin`] of a kernel, which is known by its name.
const BY_NAME: u32 = u32::MAX;

type Hashers = [DefaultHasher; DifferenceKind::ALL.len()];

pub struct Fingerprint {
    pub call: u64,
    /// One hash for each [`DifferenceKind`].
    pub hashes: [u64; DifferenceKind::ALL.len()],
    /// The hash of the function, its kernel and its plain numbers. It leaves out addresses, handles
    /// and a kernel's arguments.
    pub outline: u64,
    /// The first few objects that the call makes or uses.
    objects: [u32; 4],
    /// Whether the call makes an object.
    pub makes: bool,
    /// The hash of the call's data without pointers replaced, since a number can be mistaken for a
    /// pointer.
    pub raw_data: Option<u64>,
    /// The size of the code object that the call loads, and whether the trace holds its bytes.
    pub code: Option<(u64, bool)>,
}

impl Fingerprint {
    /// The hash of the function and its arguments.
    pub fn shape(&self) -> u64 {
        self.hashes[DifferenceKind::Call as usize]
    }

    /// Indices into [`Fingerprinter::made`].
    pub fn objects(&self) -> impl Iterator<Item = u32> {
        self.objects.into_iter().take_while(|it| *it != NO_OBJECT)
    }

    /// Whether a difference between two hashes means nothing: the raw data is equal, or only one
    /// trace holds the bytes of a code object.
    pub fn is_incomparable(&self, other: &Self, aspect: DifferenceKind) -> bool {
        match (aspect, self.code, other.code) {
            (DifferenceKind::Upload | DifferenceKind::Readback, ..) => {
                self.raw_data.is_some() && self.raw_data == other.raw_data
            }
            (DifferenceKind::Code, Some(ours), Some(theirs)) => {
                ours.0 == theirs.0 && ours.1 != theirs.1
            }
            _ => false,
        }
    }
}

/// Identifies an object across runs: the thread that made it, and how many of its kind that thread
/// had made before.
#[derive(Clone, Copy)]
struct Origin {
    thread: u32,
    nth: u64,
    /// Its index in [`Fingerprinter::made`].
    index: u32,
}

/// A handle or, with no kind, an allocation.
#[derive(Clone, Copy)]
pub struct Made {
    pub kind: Option<Object>,
    pub nth: u64,
}

/// The `nth` that objects are to have instead of their own, by their indices.
pub type Renumbering = HashMap<u32, u64>;

/// One parameter of a call, or one argument of its kernel.
pub struct Argument {
    pub parameter: &'static str,
    /// For a kernel's argument, its index.
    pub index: Option<usize>,
    pub hashes: [u64; DifferenceKind::ALL.len()],
    /// Its bytes, if it has no other type: as they are, and with pointers replaced.
    pub bytes: [Vec<u8>; 2],
}

pub struct Fingerprinter<'a> {
    trace: &'a Trace,
    functions: Vec<Option<Function>>,
    handles: HashMap<(Object, u64), Origin>,
    allocations: Allocations<Origin>,
    counts: HashMap<(u32, Option<Object>), u64>,
    pub made: Vec<Made>,
    renumbering: Option<&'a Renumbering>,
    signatures: HashMap<u64, Rc<Signature>>,
    /// The allocation that the last call freed. It is known until the next call.
    freed: Option<u64>,
    with_checkpoints: bool,
    /// The thread of the current call.
    thread: u32,
    /// The upper halves of the host addresses that calls were given.
    host: HashSet<u64>,
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Whether a call of HSA's only makes, ends or waits for signals. OpenMP and OpenCL leave out a wait for
/// work that has ended, so those calls depend on timing.
fn only_signals(call: Invocation) -> bool {
    let is_signal = |(object, _): (Object, u64)| object == Object::Event;
    call.function.orders_by_signals()
        && !call.is_work()
        && (call.signals().is_some()
            || call.waits()
            || call.handles_made().into_iter().chain(call.destroyed()).any(is_signal))
}

/// The parameters that are compared. Of HSA's work, that leaves out where it runs, its signals, and the
/// arguments that the runtime adds.
fn compared(call: Invocation<'_>) -> impl Iterator<Item = Part<'_>> {
    const BY_CHANCE: [&str; 7] = ["queue", "count", "after", "done", "header", "engine", "hidden"];
    let is_signalled = call.signals().is_some();
    let all = (0..call.function.spec.params.len()).map(move |at| call.input(at));
    all.filter(move |it| !(is_signalled && BY_CHANCE.contains(&it.name)))
}

impl<'a> Fingerprinter<'a> {
    pub fn new(
        trace: &'a Trace,
        with_checkpoints: bool,
        renumbering: Option<&'a Renumbering>,
    ) -> Self {
        let (handles, allocations, counts, made, signatures, freed) = Default::default();
        Self {
            trace,
            functions: Function::all_of(trace),
            handles,
            allocations,
            counts,
            made,
            renumbering,
            signatures,
            freed,
            with_checkpoints,
            thread: 0,
            host: HashSet::new(),
        }
    }

    fn next(&mut self, kind: Option<Object>) -> Origin {
        let (thread, index) = (self.thread, self.made.len() as u32);
        let own = *self.counts.entry((thread, kind)).and_modify(|it| *it += 1).or_default();
        // An object that stands for none of the other run gets a number that none there has.
        let nth = self.renumbering.map_or(own, |all| all.get(&index).copied().unwrap_or(!own));
        self.made.push(Made { kind, nth });
        Origin { thread, nth, index }
    }

    /// A hash that stands for an object. Worker threads are numbered by chance, so the thread is
    /// left out for the current thread's own objects.
    fn name(&self, Origin { thread, nth, .. }: Origin) -> u64 {
        hash_of((if thread == self.thread { 0 } else { thread }, nth))
    }

    /// Replaces a word that looks like a pointer with a value that is the same in every run.
    fn pointer(&self, word: u64) -> u64 {
        if !(1 << 32..1 << 48).contains(&word) {
            return word;
        }
        match self.allocations.at_or_ending_at(word) {
            Some(range) => self.name(*range.value).wrapping_add(word - range.start),
            None if self.host.contains(&(word >> 32)) => 1,
            None => word,
        }
    }

    fn normalise(&self, bytes: &mut [u8]) {
        for word in bytes.as_chunks_mut().0 {
            *word = self.pointer(u64::from_le_bytes(*word)).to_le_bytes();
        }
    }

    /// One chunk of a payload, with each pointer replaced by a name for it.
    pub fn chunk(&self, payload: &Payload, nth: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = self.trace.nth_chunk(payload, nth)?.into_owned();
        self.normalise(&mut bytes);
        Ok(bytes)
    }

    /// The hash of [`Self::chunk`]. For a chunk with no pointer, it equals the hash that a trace
    /// without the bytes has stored.
    pub fn chunk_hash(&self, payload: &Payload, nth: u64) -> Result<[u8; 32], Error> {
        match self.trace.has_bytes(payload) {
            true => Ok(blake3::hash(&self.chunk(payload, nth)?).into()),
            false => self.trace.nth_hash(payload, nth),
        }
    }

    fn hash_data(&self, payload: &Payload, into: &mut DefaultHasher) -> Result<(), Error> {
        (0..payload.size().div_ceil(CHUNK as u64))
            .try_for_each(|nth| self.chunk_hash(payload, nth).map(|hash| hash.hash(into)))
    }

    fn note_created(&mut self, call: Invocation) {
        let mut made = call.handles_made();
        call.inputs(|part| {
            made.extend(if let Kind::Token(object) = part.kind {
                Some((object, part.value.number()))
            } else {
                None
            })
        });
        let mut addresses: Vec<_> = made.iter().map(|(_, handle)| *handle).collect();
        call.inputs(|part| {
            addresses.extend(matches!(part.kind, Kind::Address).then(|| part.value.number()))
        });
        let on_host = addresses
            .into_iter()
            .filter(|it| it >> 40 >= 0x55 && self.allocations.at(*it).is_none());
        self.host.extend(on_host.map(|it| it >> 32).collect::<Vec<_>>());

        for handle in made {
            if !call.function.finds_handles() || !self.handles.contains_key(&handle) {
                let origin = self.next(Some(handle.0));
                self.handles.insert(handle, origin);
            }
        }
        match *call.function.spec.effects {
            [.., Effect::Names { kernel, name, .. }] => {
                let symbol = call.value(name).bytes();
                self.handles.insert(
                    (Object::Kernel, call.number(kernel)),
                    Origin { thread: BY_NAME, nth: hash_of(symbol), index: NO_OBJECT },
                );
                self.signatures.insert(call.number(kernel), Signature::of(symbol).into());
            }
            [Effect::SameKernel(new, known)] => {
                let origin = self.handles.get(&(Object::Kernel, call.number(known))).copied();
                self.handles
                    .extend(origin.map(|origin| ((Object::Kernel, call.number(new)), origin)));
                let signature = self.signatures.get(&call.number(known)).cloned();
                self.signatures.extend(signature.map(|it| (call.number(new), it)));
            }
            _ => {}
        }
        if let Some(new) = call.allocation().or_else(|| call.located(|_| Some(1))) {
            let origin = self.next(None);
            self.allocations.insert(new, origin);
        }
    }

    fn hash_bytes(&self, bytes: &[u8], may_be_padded: bool, hashers: &mut Hashers) {
        let mut bytes = bytes.to_vec();
        self.normalise(&mut bytes);
        let kind =
            if may_be_padded { DifferenceKind::StructArgument } else { DifferenceKind::Call };
        bytes.hash(&mut hashers[kind as usize]);
    }

    /// The bytes of each argument of the call's kernel, and whether they may have padding.
    fn kernel_args<'v>(&self, call: Invocation, args: &'v [Value]) -> Vec<(&'v [u8], bool)> {
        let known = call.handles(Object::Kernel).first().and_then(|it| self.signatures.get(it));
        let signature = known.cloned().unwrap_or_default();
        let all = args.iter().map(Value::bytes).enumerate();
        all.map(|(at, it)| (it, signature.may_be_padded(at, args.len(), it.len()))).collect()
    }

    fn hash_part(&self, call: Invocation, part: Part, hashers: &mut Hashers) -> Result<(), Error> {
        let (number, shape) = (part.value.number(), DifferenceKind::Call as usize);
        if let Some(handle) = part.handle() {
            let known = self.handles.get(&handle).map(|origin| self.name(*origin));
            (handle.0.is_constant(handle.1).then_some(handle.1), known).hash(&mut hashers[shape]);
        }
        match (part.kind, part.value) {
            (Kind::Number(_, Style::Dropped), _) => {}
            (Kind::Number(8, Style::Hex), _) => self.pointer(number).hash(&mut hashers[shape]),
            (Kind::Number(..) | Kind::WidenedSize | Kind::MemoryType, _) => {
                number.hash(&mut hashers[shape])
            }
            // All host addresses count as equal.
            (Kind::Address, _) => {
                let known = self.allocations.at_or_ending_at(number).map(|_| self.pointer(number));
                (number == 0, known).hash(&mut hashers[shape])
            }
            (Kind::Text, text) => text.bytes().hash(&mut hashers[shape]),
            (Kind::KernelArgs, args) => {
                for (bytes, may_be_padded) in self.kernel_args(call, args.list()) {
                    self.hash_bytes(bytes, may_be_padded, hashers)
                }
            }
            (Kind::Bytes | Kind::PackedArgs, bytes) => {
                self.hash_bytes(bytes.bytes(), bytes.bytes().len() > 8, hashers)
            }
            (Kind::Data, Value::Payload(payload)) => {
                self.hash_data(payload, &mut hashers[DifferenceKind::Upload as usize])?
            }
            (Kind::Data, bytes) => {
                let mut bytes = bytes.bytes().to_vec();
                self.normalise(&mut bytes);
                bytes.hash(&mut hashers[DifferenceKind::Upload as usize])
            }
            (_, Value::Payload(code)) if self.trace.is_promised(code) => {
                code.size().hash(&mut hashers[DifferenceKind::Code as usize])
            }
            (_, Value::Payload(code)) => {
                self.hash_data(code, &mut hashers[DifferenceKind::Code as usize])?
            }
            _ => {}
        }
        Ok(())
    }

    fn hash_outline(&self, part: Part, into: &mut DefaultHasher) {
        let origin = part.handle().and_then(|it| self.handles.get(&it));
        origin.filter(|it| it.thread == BY_NAME).map(|it| it.nth).hash(into);
        match part.kind {
            Kind::Number(_, Style::Dropped) | Kind::Number(8, Style::Hex) => {}
            Kind::Number(..) | Kind::WidenedSize => part.value.number().hash(into),
            _ => {}
        }
    }

    /// The first objects that a call is given, with those that it has just made in front.
    fn objects(&self, call: Option<Invocation>, parts: &[Part], first_new: usize) -> [u32; 4] {
        let words = call.map(|it| it.kernel_words()).unwrap_or_default();
        let addresses = parts.iter().filter(|it| matches!(it.kind, Kind::Address));
        let addresses = addresses.map(|it| it.value.number()).chain(words.iter().map(|it| it.2));
        let handles = parts.iter().filter_map(|it| self.handles.get(&it.handle()?));
        let used = handles.chain(addresses.filter_map(|it| Some(self.allocations.at(it)?.value)));
        let mut all = (first_new as u32..self.made.len() as u32)
            .chain(used.map(|it| it.index).filter(|it| *it != NO_OBJECT));
        std::array::from_fn(|_| all.next().unwrap_or(NO_OBJECT))
    }

    /// The arguments of the call that was fingerprinted last, one by one.
    pub fn arguments(&self, call: &Call) -> Result<Vec<Argument>, Error> {
        let Some(function) = self.functions[call.function] else { return Ok(Vec::new()) };
        let (call, mut all) = (Invocation::of(function, call), Vec::new());
        for whole in compared(call) {
            let mut add = |index, bytes: &[u8], hashers: Hashers| {
                let mut bytes = [bytes.to_vec(), bytes.to_vec()];
                self.normalise(&mut bytes[1]);
                let hashes = hashers.map(|it| it.finish());
                all.push(Argument { parameter: whole.name, index, hashes, bytes });
            };
            if let Kind::KernelArgs = whole.kind {
                let args = self.kernel_args(call, whole.value.list()).into_iter();
                for (index, (bytes, may_be_padded)) in args.enumerate() {
                    let mut hashers = Hashers::default();
                    self.hash_bytes(bytes, may_be_padded, &mut hashers);
                    add(Some(index), bytes, hashers);
                }
                continue;
            }
            let (mut hashers, mut parts) = (Hashers::default(), Vec::new());
            whole.walk(&mut |part| parts.push(part));
            parts.into_iter().try_for_each(|part| self.hash_part(call, part, &mut hashers))?;
            add(None, whole.value.bytes(), hashers);
        }
        Ok(all)
    }

    /// Must be given all calls, in order. Returns `None` for a call that is not compared, such as
    /// one that depends on timing.
    pub fn fingerprint(&mut self, call: &Call) -> Result<Option<Fingerprint>, Error> {
        let function = self.functions[call.function];
        let is_skipped = |it: Function| {
            it.is_annotation() && !(it.is_checkpoint() && self.with_checkpoints)
                || matches!(
                    it.spec.effects,
                    [Effect::Polls(_), ..]
                        | [Effect::Host(
                            HostRecordKind::MayHaveRead | HostRecordKind::EntersCallback
                        )]
                )
        };
        if hrr_api::is_incidental(self.trace.header.process.platform, function, call)
            || function.is_some_and(|it| is_skipped(it) || only_signals(Invocation::of(it, call)))
        {
            return Ok(None);
        }
        self.thread = call.thread;
        self.freed.take().map(|at| self.allocations.free(at));
        let (mut hashers, mut parts, first_new) = (Hashers::default(), Vec::new(), self.made.len());
        self.trace.functions()[call.function].hash(&mut hashers[DifferenceKind::Call as usize]);
        let mut outline = hashers[DifferenceKind::Call as usize].clone();
        call.outcome
            .as_ref()
            .map(|outcome| outcome.status)
            .hash(&mut hashers[DifferenceKind::Status as usize]);
        let invocation = function.map(|function| Invocation::of(function, call));
        if let Some(invocation) = invocation {
            self.note_created(invocation);
            // HSA's kernel is found by whichever thread first launches it.
            if invocation.function.orders_by_signals()
                && invocation.has(|it| matches!(it, Effect::Names { .. }))
            {
                return Ok(None);
            }
            compared(invocation).for_each(|whole| whole.walk(&mut |part| parts.push(part)));
            for part in &parts {
                self.hash_part(invocation, *part, &mut hashers)?;
                self.hash_outline(*part, &mut outline);
            }
        }
        let mut raw_data = DefaultHasher::new();
        for data in call.data() {
            let into = &mut hashers[DifferenceKind::of(data.flow) as usize];
            let Some(payload) = &data.payload else { continue };
            self.hash_data(payload, into)?;
            for nth in 0..payload.size().div_ceil(CHUNK as u64) {
                self.trace.nth_hash(payload, nth)?.hash(&mut raw_data);
            }
        }
        self.freed = invocation.filter(|_| call.succeeded()).and_then(|it| it.freed());
        Ok(Some(Fingerprint {
            call: call.number,
            outline: outline.finish(),
            objects: self.objects(invocation, &parts, first_new),
            makes: self.made.len() > first_new,
            code: (invocation.and_then(|it| it.image()))
                .map(|code| (code.size(), !self.trace.is_promised(code))),
            raw_data: (!call.data().is_empty()).then(|| raw_data.finish()),
            hashes: hashers.map(|hasher| hasher.finish()),
        }))
    }
}
