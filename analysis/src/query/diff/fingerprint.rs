//! A call as hashes that do not depend on the run's addresses and handles.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use hrr_api::{
    Allocations, Effect, Function, HostRecordKind, Invocation, Kind, Object, Part, Style,
};
use hrr_format::{CHUNK, Call, Error, Payload, Trace, Value};

use super::DifferenceKind;

pub struct Fingerprint {
    pub call: u64,
    /// One hash for each [`DifferenceKind`].
    pub hashes: [u64; DifferenceKind::ALL.len()],
    /// The hash of the call's data without pointers replaced, since a number can be mistaken for a
    /// pointer.
    pub raw_data: Option<u64>,
    /// The size of the code object that the call loads, and whether the trace holds its bytes.
    pub code: Option<(u64, bool)>,
}

impl Fingerprint {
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
type Origin = (u32, u64);

pub struct Fingerprinter<'a> {
    trace: &'a Trace,
    functions: Vec<Option<Function>>,
    handles: HashMap<(Object, u64), Origin>,
    allocations: Allocations<Origin>,
    counts: HashMap<(u32, Option<Object>), u64>,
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

impl<'a> Fingerprinter<'a> {
    pub fn new(trace: &'a Trace, with_checkpoints: bool) -> Self {
        let (handles, allocations, counts) = Default::default();
        Self {
            trace,
            functions: Function::all_of(trace),
            handles,
            allocations,
            counts,
            with_checkpoints,
            thread: 0,
            host: HashSet::new(),
        }
    }

    fn next(&mut self, kind: Option<Object>) -> Origin {
        (
            self.thread,
            *self.counts.entry((self.thread, kind)).and_modify(|it| *it += 1).or_default(),
        )
    }

    /// A hash that stands for an object. Worker threads are numbered by chance, so the thread is
    /// left out for the current thread's own objects.
    fn name(&self, (thread, nth): Origin) -> u64 {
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
                self.handles.insert(
                    (Object::Kernel, call.number(kernel)),
                    (u32::MAX, hash_of(call.value(name).bytes())),
                );
            }
            [Effect::SameKernel(new, known)] => {
                let origin = self.handles.get(&(Object::Kernel, call.number(known))).copied();
                self.handles
                    .extend(origin.map(|origin| ((Object::Kernel, call.number(new)), origin)));
            }
            _ => {}
        }
        if let Some(new) = call.allocation().or_else(|| call.located(|_| Some(1))) {
            let origin = self.next(None);
            self.allocations.insert(new, origin);
        }
    }

    fn hash_part(&self, part: Part, hashers: &mut [DefaultHasher]) -> Result<(), Error> {
        let (number, shape) = (part.value.number(), DifferenceKind::Call as usize);
        let raw = |bytes: &[u8], hashers: &mut [DefaultHasher]| {
            let mut bytes = bytes.to_vec();
            self.normalise(&mut bytes);
            bytes.hash(
                &mut hashers
                    [if bytes.len() > 8 { DifferenceKind::StructArgument as usize } else { shape }],
            );
        };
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
                args.list().iter().for_each(|arg| raw(arg.bytes(), hashers))
            }
            (Kind::Bytes | Kind::PackedArgs, bytes) => raw(bytes.bytes(), hashers),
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
            || function.is_some_and(is_skipped)
        {
            return Ok(None);
        }
        self.thread = call.thread;
        let (mut hashers, mut parts) =
            (DifferenceKind::ALL.map(|_| DefaultHasher::new()), Vec::new());
        self.trace.functions()[call.function].hash(&mut hashers[DifferenceKind::Call as usize]);
        call.outcome
            .as_ref()
            .map(|outcome| outcome.status)
            .hash(&mut hashers[DifferenceKind::Status as usize]);
        let invocation = function.map(|function| Invocation::of(function, call));
        invocation
            .inspect(|it| self.note_created(*it))
            .inspect(|it| it.inputs(|part| parts.push(part)));
        parts.into_iter().try_for_each(|part| self.hash_part(part, &mut hashers))?;
        let mut raw_data = DefaultHasher::new();
        for data in call.data() {
            let into = &mut hashers[DifferenceKind::of(data.flow) as usize];
            let Some(payload) = &data.payload else { continue };
            self.hash_data(payload, into)?;
            for nth in 0..payload.size().div_ceil(CHUNK as u64) {
                self.trace.nth_hash(payload, nth)?.hash(&mut raw_data);
            }
        }
        invocation
            .filter(|_| call.succeeded())
            .and_then(|it| it.freed())
            .map(|at| self.allocations.free(at));
        Ok(Some(Fingerprint {
            call: call.number,
            code: (invocation.and_then(|it| it.image()))
                .map(|code| (code.size(), !self.trace.is_promised(code))),
            raw_data: (!call.data().is_empty()).then(|| raw_data.finish()),
            hashes: hashers.map(|hasher| hasher.finish()),
        }))
    }
}
