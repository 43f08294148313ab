//! Stands between the runtime and the program's callbacks, to record what they write.
//!
//! Only the function is replaced, by one of a fixed set of stand-ins. The user data stays the
//! program's own, so nothing is allocated for a call, and nothing must outlive a graph.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use hrr_api::layout::{Frame, word};
use hrr_api::{Abi, Field, Kind, Signature};

use crate::arguments::bytes_at;
use crate::host;
use crate::recorder::guarded;
use crate::session::Session;

type Callback = unsafe extern "C-unwind" fn(u64, u64, u64);

struct Slot {
    function: u64,
    signature: Signature,
    session: &'static Session,
}

const SIDE: usize = 16;
static SLOTS: [OnceLock<Slot>; SIDE * SIDE] = [const { OnceLock::new() }; SIDE * SIDE];

extern "C-unwind" fn stand_in<const ROW: usize, const COLUMN: usize>(a: u64, b: u64, c: u64) {
    run(ROW * SIDE + COLUMN, [a, b, c]);
}

macro_rules! grid {
    ($all:tt: $($row:literal)*) => { [$(grid!($row, $all)),*] };
    ($row:literal, [$($column:literal)*]) => { [$(stand_in::<$row, $column>),*] };
}
static STAND_INS: [[Callback; SIDE]; SIDE] =
    grid!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

#[inline(never)]
fn run(slot: usize, [a, b, c]: [u64; 3]) {
    let Some(&Slot { function, signature, session }) = SLOTS[slot].get() else { return };
    let data = if signature == Signature::StreamAndStatus { c } else { a };
    let running =
        guarded(|| session.known.watch.callback_begins(session, function, data).map(Some));
    // SAFETY: this is the program's function, with the registers that the runtime set for it.
    unsafe { std::mem::transmute::<u64, Callback>(function)(a, b, c) };
    guarded(|| {
        running
            .map(|run| session.known.watch.callback_ends(session, run, function, data))
            .transpose()
    });
}

fn slots() -> impl Iterator<Item = (&'static OnceLock<Slot>, u64)> {
    SLOTS.iter().zip(STAND_INS.as_flattened().iter().map(|stand_in| *stand_in as usize as u64))
}

/// A call's frame with a stand-in for its callback, and the copy of the struct that holds it.
pub struct Wrapped {
    pub frame: Frame,
    _copy: Vec<u8>,
}

/// `None` if the program has more callbacks than there are stand-ins.
pub fn wrap(
    session: &'static Session,
    params: &[Field],
    frame: &Frame,
    (function, signature): (u64, Signature),
) -> Option<Wrapped> {
    let (_, stand_in) = slots().find(|(slot, _)| {
        let slot = slot.get_or_init(|| Slot { function, signature, session });
        (slot.function, slot.signature) == (function, signature)
            && std::ptr::eq(slot.session, session)
    })?;
    let (abi, mut frame, mut copy) = (session.runtime.abi, *frame, Vec::new());
    for (param, place) in params.iter().zip(abi.in_frame(params)) {
        let bytes = &mut frame.as_flattened_mut()[place];
        let replacement = match param.kind {
            Kind::Callback(_) => stand_in,
            Kind::In(&kind) | Kind::InOut(&kind) if word(bytes) != 0 => {
                let Some(offset) = offset_of_callback(abi, kind) else { continue };
                copy = bytes_at(word(bytes), abi.measure(kind).0);
                copy[offset..][..8].copy_from_slice(&stand_in.to_le_bytes());
                copy.as_mut_ptr() as u64
            }
            _ => continue,
        };
        bytes.copy_from_slice(&replacement.to_le_bytes());
    }
    Some(Wrapped { frame, _copy: copy })
}

/// Gives the program its own function back, where a successful call has stored a stand-in.
pub fn unwrap(abi: Abi, params: &[Field], frame: &Frame) {
    for (param, place) in params.iter().zip(abi.in_frame(params)) {
        if let Kind::Out(&kind) = param.kind
            && let Some(offset) = offset_of_callback(abi, kind)
            && let address @ 1.. = word(&frame.as_flattened()[place])
        {
            host::replace_pointer(address + offset as u64, |stored| {
                let slot = slots().find(|(_, stand_in)| *stand_in == stored as u64);
                slot.and_then(|(slot, _)| slot.get()).map_or(stored, |slot| slot.function as usize)
            });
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
