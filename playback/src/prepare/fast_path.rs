//! The fast path: calls that the reader's thread lays out ahead of their turn. All that is left to
//! the issuing thread is to put in this process's handles and addresses, which may not exist yet.
//!
//! Such a call succeeded, makes nothing and touches no host memory. Any other call, and any that is
//! malformed, takes the slow path through [`super::Arguments`].
#![allow(unsafe_code)]

use std::ops::Range;

use hrr_api::layout::Frame;
use hrr_api::{
    Abi, Effect, Field, Function, Invocation, Kind, Object, Part, Returns, Style,
    why_not_replayable,
};
use hrr_format::{Call, Trace, Value};

use crate::runtime::EntryPoint;
use crate::state::{Addresses, Handles};

/// The alignment that `malloc` gives, and so that of the arena.
const ALIGNMENT: usize = 16;

/// A part of a prepared call that is filled in when it is issued.
enum Blank {
    Handle {
        at: usize,
        object: Object,
        recorded: u64,
    },
    /// Bytes for a kernel, which may hold pointers.
    Bytes(Range<usize>),
}

/// A call whose frame lies in an [`Arena`].
pub struct PreparedCall {
    /// The trace's number for the function.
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
    /// Where the pointers are. Each holds an offset until the arena is sealed, as its bytes may move.
    pointers: Vec<usize>,
}

/// Whether the player need do nothing about a function's calls but issue them and note their stream.
pub fn may_use_fast_path(function: Function) -> bool {
    let is_plain = |effect: &Effect| {
        use Effect::*;
        let queues = matches!(effect, Launches | LaunchesGraph | RunsOn(_) | AwaitsEvent);
        let edits = matches!(effect, EditsGraph(_) | DescribesWait | AffectsGraphs);
        queues || edits || effect.is_passive()
    };
    let spec = function.spec;
    spec.returns == Returns::Status
        && !function.orders_by_signals()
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

    /// Lays out a call of a function that [`may_use_fast_path`]. `None` if this call cannot use it.
    pub fn add(&mut self, trace: &Trace, function: Function, call: &Call) -> Option<PreparedCall> {
        let invocation = Invocation::of(function, call);
        if !call.succeeded() || why_not_replayable(trace, Some(invocation), call).is_some() {
            return None;
        }
        let works_on = match invocation.is_work() {
            true => Some(<[u64; 1]>::try_from(&invocation.streams()[..]).ok()?[0]),
            false => None,
        };
        let (first, params) = (self.blanks.len(), function.spec.params);
        // If the call turns out not to fit, what it has left in the arena is never used.
        let frame = self.room(size_of::<Frame>());
        self.fields(params, self.abi.in_frame(params), &call.args, frame)?;
        Some(PreparedCall {
            function: call.function,
            works_on,
            frame,
            blanks: first..self.blanks.len(),
        })
    }

    /// Turns offsets into pointers, once the last call has been added.
    pub fn seal(&mut self) {
        self.room(ALIGNMENT); // makes an empty block at the end a real one
        let base = self.bytes.as_mut_ptr() as u64;
        for at in self.pointers.drain(..) {
            let word = self.bytes[at..].first_chunk_mut().expect("a pointer was put there");
            *word = (base + u64::from_le_bytes(*word)).to_le_bytes();
        }
    }

    /// Fills in and issues a call of this arena, which is sealed, and returns its status. `None`, with
    /// the call not made and nothing counted, if one of its handles is not known.
    #[inline]
    pub fn issue(
        &mut self,
        prepared: &PreparedCall,
        entry_point: &EntryPoint,
        handles: &Handles,
        addresses: &mut Addresses,
    ) -> Option<i32> {
        let counted = addresses.pointers_translated;
        for blank in &self.blanks[prepared.blanks.clone()] {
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
        let frame = self.bytes[prepared.frame..].as_chunks().0.first_chunk()?;
        // SAFETY: `add` laid out the frame from the parameters of this entry point's function, and
        // each host pointer in it leads into the arena.
        Some(unsafe { entry_point.call(frame) } as i32)
    }

    fn room(&mut self, len: usize) -> usize {
        let at = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(at + len, 0);
        at
    }

    fn put(&mut self, at: usize, width: usize, number: u64) {
        self.bytes[at..][..width].copy_from_slice(&number.to_le_bytes()[..width]);
    }

    /// Makes room for `len` bytes, puts a pointer to them at `at`, and returns their offset.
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
