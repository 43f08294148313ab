//! Ordinary calls, laid out ahead of their turn. All that is left to the issuing thread is to put
//! in this process's handles and addresses, which may not exist yet.
//!
//! An ordinary call succeeded, makes nothing and touches no host memory. Any other, and any that is
//! malformed, is left to [`crate::prepare::arguments`].

use std::ops::Range;

use hrr_api::layout::Frame;
use hrr_api::{
    Abi, Effect, Field, Function, Invocation, Kind, Object, Part, Returns, Style,
    why_not_replayable,
};
use hrr_format::{Call, Value};

use crate::state::addresses::Addresses;
use crate::state::handles::Handles;

/// That of `malloc`, and so of the arena.
const ALIGNMENT: usize = 16;

enum Blank {
    Handle {
        at: usize,
        object: Object,
        recorded: u64,
    },
    /// Bytes for a kernel, which may hold pointers.
    Bytes(Range<usize>),
}

pub struct Ready {
    pub function: usize,
    /// The recorded stream, if the call queues work.
    pub works_on: Option<u64>,
    frame: usize,
    blanks: Range<usize>,
}

/// The frames of many calls and all that they point to, end to end.
pub struct Arena {
    abi: Abi,
    bytes: Vec<u8>,
    blanks: Vec<Blank>,
    /// The words that hold an offset, until the bytes have stopped moving.
    pointers: Vec<usize>,
}

pub fn may_be_ordinary(function: Function) -> bool {
    let is_plain = |effect: &Effect| {
        matches!(
            effect,
            Effect::Launches
                | Effect::LaunchesGraph
                | Effect::RunsOn(_)
                | Effect::AwaitsEvent
                | Effect::Selects(_)
        )
    };
    let spec = function.spec;
    spec.returns == Returns::Status
        && spec.effects.iter().all(is_plain)
        && !spec
            .params
            .iter()
            .any(|param| param.kind.is_output() || matches!(param.kind, Kind::Callback(_)))
}

impl Arena {
    pub fn new(abi: Abi) -> Self {
        Self { abi, bytes: Vec::new(), blanks: Vec::new(), pointers: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.blanks.clear();
    }

    /// `function` is one that [`may_be_ordinary`].
    pub fn add(&mut self, function: Function, call: &Call) -> Option<Ready> {
        let invocation = Invocation::of(function, call);
        if !call.succeeded() || why_not_replayable(Some(invocation), call).is_some() {
            return None;
        }
        let works_on = match invocation.is_work() {
            true => Some(<[u64; 1]>::try_from(&invocation.streams()[..]).ok()?[0]),
            false => None,
        };
        let (first, params) = (self.blanks.len(), function.spec.params);
        // What a call that is given up leaves in the arena is never used.
        let frame = self.room(size_of::<Frame>());
        self.fields(params, self.abi.in_frame(params), &call.args, frame)?;
        Some(Ready { function: call.function, works_on, frame, blanks: first..self.blanks.len() })
    }

    /// After the last call has been added.
    pub fn seal(&mut self) {
        self.room(ALIGNMENT); // makes an empty block at the end a real one
        let base = self.bytes.as_mut_ptr() as u64;
        for at in self.pointers.drain(..) {
            let word = self.bytes[at..].first_chunk_mut().expect("a pointer was put there");
            *word = (base + u64::from_le_bytes(*word)).to_le_bytes();
        }
    }

    /// `None`, with nothing counted, if a handle is not known.
    pub fn complete(
        &mut self,
        ready: &Ready,
        handles: &Handles,
        addresses: &mut Addresses,
    ) -> Option<&Frame> {
        let counted = addresses.pointers_translated;
        for blank in &self.blanks[ready.blanks.clone()] {
            match *blank {
                Blank::Bytes(ref range) => addresses.translate(&mut self.bytes[range.clone()]),
                Blank::Handle { at, object, recorded } => {
                    let Some(actual) = handles.get(object, recorded) else {
                        addresses.pointers_translated = counted;
                        return None;
                    };
                    self.bytes[at..][..8].copy_from_slice(&actual.to_le_bytes());
                }
            }
        }
        self.bytes[ready.frame..].as_chunks().0.first_chunk()
    }

    fn room(&mut self, len: usize) -> usize {
        let at = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(at + len, 0);
        at
    }

    fn put(&mut self, at: usize, width: usize, number: u64) {
        self.bytes[at..][..width].copy_from_slice(&number.to_le_bytes()[..width]);
    }

    /// Makes room, and a pointer to it at `at`.
    fn pointed_to(&mut self, at: usize, len: usize) -> usize {
        let target = self.room(len);
        self.put(at, 8, target as u64);
        self.pointers.push(at);
        target
    }

    fn kernel_bytes(&mut self, at: usize, bytes: &[u8]) {
        let start = self.pointed_to(at, bytes.len());
        self.bytes[start..].copy_from_slice(bytes);
        self.blanks.extend((bytes.len() >= 8).then_some(Blank::Bytes(start..self.bytes.len())));
    }

    fn fields(
        &mut self,
        fields: &[Field],
        places: impl Iterator<Item = Range<usize>>,
        values: &[Value],
        start: usize,
    ) -> Option<()> {
        for (index, (field, place)) in fields.iter().zip(places).enumerate() {
            let value = values.get(index)?;
            self.value(field.kind, value, start + place.start)?;
        }
        Some(())
    }

    fn items(&mut self, kind: Kind, values: &[Value], start: usize) -> Option<()> {
        let size = self.abi.measure(kind).0;
        let mut values = values.iter().enumerate();
        values.try_for_each(|(nth, value)| self.value(kind, value, start + nth * size))
    }

    fn value(&mut self, kind: Kind, value: &Value, at: usize) -> Option<()> {
        match kind {
            Kind::Struct(fields) => {
                self.fields(fields, self.abi.in_struct(fields), value.list(), at)?
            }
            Kind::Union(..) => {
                if let Some(Part { kind, value, .. }) = Part::of(kind, value).variant() {
                    self.value(kind, value, at)?;
                }
            }
            Kind::Repeated(&kind, len) => self.items(kind, value.list().get(..len)?, at)?,
            Kind::Reserved(_) | Kind::Number(_, Style::Dropped) => {}
            Kind::Number(_, Style::InvertedInRocm5) | Kind::Handle(Object::Descriptor) => {
                return None;
            }
            Kind::Number(width, _) => self.put(at, width, value.number()),
            Kind::Handle(object) => {
                self.blanks.push(Blank::Handle { at, object, recorded: value.number() })
            }
            Kind::In(_) | Kind::Array(_) | Kind::KernelArgs | Kind::PackedArgs
                if matches!(value, Value::None) => {}
            Kind::In(&kind) => {
                let start = self.pointed_to(at, self.abi.measure(kind).0);
                self.value(kind, value, start)?;
            }
            Kind::Array(&kind) => {
                let start = self.pointed_to(at, self.abi.measure(kind).0 * value.list().len());
                self.items(kind, value.list(), start)?;
            }
            Kind::KernelArgs => {
                let list = self.pointed_to(at, 8 * (value.list().len() + 2));
                for (nth, arg) in value.list().iter().enumerate() {
                    self.kernel_bytes(list + 8 * nth, arg.bytes());
                }
            }
            Kind::PackedArgs => {
                let list = self.pointed_to(at, 8 * 5);
                for (nth, marker) in [1, 2, self.abi.end_of_extra()].into_iter().enumerate() {
                    self.put(list + 16 * nth, 8, marker);
                }
                self.kernel_bytes(list + 8, value.bytes());
                let size = self.pointed_to(list + 24, 8);
                self.put(size, 8, value.bytes().len() as u64);
            }
            _ => return None,
        }
        Some(())
    }
}
