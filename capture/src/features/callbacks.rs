//! Stands between the runtime and the program's host callbacks, to record what they write.
//!
//! Only the function is replaced, by one of a fixed set of trampolines. The user data stays the
//! program's own, so nothing is allocated for a call, and nothing must outlive a graph.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use hrr_api::layout::{Frame, word};
use hrr_api::{Abi, Kind, Signature};

use super::host_memory::HostMemory;
use crate::output::guarded;
use crate::state::Recording;
use crate::sys::call::{CallFrame, Returned};
use crate::sys::memory::{read_vec, replace_pointer};

type Callback = unsafe extern "C-unwind" fn(u64, u64, u64);

/// The callback that one trampoline stands for.
struct Slot {
    function: u64,
    signature: Signature,
    recording: &'static Recording,
    host_memory: &'static HostMemory,
}

/// The trampolines form a square of this side, so that a short macro can list them all.
const SIDE: usize = 16;
static SLOTS: [OnceLock<Slot>; SIDE * SIDE] = [const { OnceLock::new() }; SIDE * SIDE];

extern "C-unwind" fn trampoline<const ROW: usize, const COLUMN: usize>(a: u64, b: u64, c: u64) {
    run(ROW * SIDE + COLUMN, [a, b, c]);
}

macro_rules! grid {
    ($all:tt: $($row:literal)*) => { [$(grid!($row, $all)),*] };
    ($row:literal, [$($column:literal)*]) => { [$(trampoline::<$row, $column>),*] };
}
static TRAMPOLINES: [[Callback; SIDE]; SIDE] =
    grid!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Runs the program's callback between two scans of tracked host memory.
#[inline(never)]
fn run(slot: usize, [a, b, c]: [u64; 3]) {
    let Some(&Slot { function, signature, recording, host_memory }) = SLOTS[slot].get() else {
        return;
    };
    let data = if signature == Signature::StreamAndStatus { c } else { a };
    let running = guarded(|| host_memory.callback_begins(recording, function, data));
    // SAFETY: this is the program's function, with the registers that the runtime set for it.
    unsafe { std::mem::transmute::<u64, Callback>(function)(a, b, c) };
    if let Some(run) = running {
        guarded(|| host_memory.callback_ends(recording, run, function, data));
    }
}

/// Each slot, with the address of its trampoline.
fn slots() -> impl Iterator<Item = (&'static OnceLock<Slot>, u64)> {
    SLOTS
        .iter()
        .zip(TRAMPOLINES.as_flattened().iter().map(|trampoline| *trampoline as usize as u64))
}

/// A call whose callback has been replaced by a trampoline.
pub struct Wrapped<'a> {
    original: &'a CallFrame<'a>,
    words: Frame,
    /// A copy of the struct that holds the callback, which `words` points to.
    _copy: Vec<u8>,
}

impl Wrapped<'_> {
    /// Makes the real call.
    pub fn forward(&self) -> Returned {
        // SAFETY: the trampoline calls the program's function, and the copy is alive.
        unsafe { self.original.forward_changed(&self.words) }
    }
}

/// Replaces a call's callback. `None` if the program has more callbacks than there are trampolines.
pub fn wrap<'a>(
    recording: &'static Recording,
    host_memory: &'static HostMemory,
    original: &'a CallFrame,
    (function, signature): (u64, Signature),
) -> Option<Wrapped<'a>> {
    let (_, trampoline) = slots().find(|(slot, _)| {
        let slot = slot.get_or_init(|| Slot { function, signature, recording, host_memory });
        (slot.function, slot.signature) == (function, signature)
            && std::ptr::eq(slot.recording, recording)
    })?;
    let (abi, params) = (recording.runtime.abi, original.params());
    let (mut words, mut copy) = (*original.words(), Vec::new());
    for (param, place) in params.iter().zip(abi.in_frame(params)) {
        let bytes = &mut words.as_flattened_mut()[place];
        let replacement = match param.kind {
            Kind::Callback(_) => trampoline,
            Kind::In(&kind) | Kind::InOut(&kind) if word(bytes) != 0 => {
                let Some(offset) = offset_of_callback(abi, kind) else { continue };
                // SAFETY: the runtime is about to read this struct.
                copy = unsafe { read_vec(word(bytes), abi.measure(kind).0) };
                copy[offset..][..8].copy_from_slice(&trampoline.to_le_bytes());
                copy.as_mut_ptr() as u64
            }
            _ => continue,
        };
        bytes.copy_from_slice(&replacement.to_le_bytes());
    }
    Some(Wrapped { original, words, _copy: copy })
}

/// Gives the program its own function back, where a successful call has stored a trampoline.
pub fn unwrap(abi: Abi, frame: &CallFrame) {
    let params = frame.params();
    for (param, place) in params.iter().zip(abi.in_frame(params)) {
        if let Kind::Out(&kind) = param.kind
            && let Some(offset) = offset_of_callback(abi, kind)
            && let address @ 1.. = word(&frame.words().as_flattened()[place])
        {
            let original = |stored| {
                let slot = slots().find(|(_, trampoline)| *trampoline == stored as u64);
                slot.and_then(|(slot, _)| slot.get()).map_or(stored, |slot| slot.function as usize)
            };
            // SAFETY: the runtime has just stored a function's address there.
            unsafe { replace_pointer(address + offset as u64, original) };
        }
    }
}

fn offset_of_callback(abi: Abi, kind: Kind) -> Option<usize> {
    match kind {
        Kind::Callback(_) => Some(0),
        Kind::Struct(fields) => (fields.iter().zip(abi.in_struct(fields)))
            .find_map(|(field, place)| Some(place.start + offset_of_callback(abi, field.kind)?)),
        Kind::Union(_, variants) => {
            variants.iter().find_map(|variant| offset_of_callback(abi, variant.field.kind))
        }
        _ => None,
    }
}
