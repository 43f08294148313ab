//! Finds the pointers to host memory that a call hands to the device.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::{Allocation, Effect, Invocation, Kind, Location};

use super::{kernel, locate};
use crate::host::Unknown;
use crate::session::Session;

/// How much of an upload is searched for pointers. A replay reports any that this misses.
const SEARCHED: u64 = 16 << 20;

#[derive(Default)]
pub struct Pointers {
    /// The bounds of all host-visible allocations. The lower one is kept inverted, to start out empty.
    bounds: [AtomicU64; 2],
}

impl Pointers {
    pub fn include(&self, new: Allocation) {
        self.bounds[0].fetch_max(!new.address, Relaxed);
        self.bounds[1].fetch_max(new.address + new.len, Relaxed);
    }

    /// Whether the program has had any host-visible memory.
    pub fn are_possible(&self) -> bool {
        self.bounds[1].load(Relaxed) != 0
    }

    fn is_in_bounds(&self, address: u64) -> bool {
        (!self.bounds[0].load(Relaxed)..=self.bounds[1].load(Relaxed)).contains(&address)
    }

    /// Adds each aligned word that may point to host-visible memory. The bytes lie at `address`.
    pub fn find(&self, address: u64, bytes: &[u8], found: &mut Vec<u64>) {
        let bounds = !self.bounds[0].load(Relaxed)..=self.bounds[1].load(Relaxed);
        let aligned = bytes.get(address.wrapping_neg() as usize % 8..).unwrap_or_default();
        let words = aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        found.extend(words.filter(|word| bounds.contains(word)));
    }

    /// The addresses that a call gives to the device, other than to copy, fill or free.
    pub fn handed_over(&self, session: &Session, call: Invocation, is_direct: bool) -> Vec<u64> {
        let mut found = Vec::new();
        if !self.are_possible() {
            return found;
        }
        let manages =
            call.has(|effect| matches!(effect, Effect::Allocates { .. } | Effect::Frees(_)));
        call.inputs(|part| match part.kind {
            Kind::Address if !is_direct && !manages && self.is_in_bounds(part.value.number()) => {
                found.push(part.value.number());
            }
            Kind::KernelArgs => {
                part.value.list().iter().for_each(|arg| self.find(0, arg.bytes(), &mut found));
            }
            Kind::PackedArgs | Kind::Bytes => self.find(0, part.value.bytes(), &mut found),
            _ => {}
        });
        let upload = call
            .transfer()
            .filter(|copy| is_direct && locate(session, copy.from) != Location::Device);
        if let Some(copy) = upload {
            let mut bytes = vec![0; copy.size().min(SEARCHED) as usize];
            let is_known = locate(session, copy.from) != Location::Pageable;
            for (offset, part) in copy.runs(copy.from, 0, bytes.len()) {
                read(copy.from.base.wrapping_add(offset), &mut bytes[part], is_known);
            }
            self.find(0, &bytes, &mut found);
        }
        found.retain(|address| {
            session
                .known
                .memory
                .read()
                .at_or_ending_at(*address)
                .is_some_and(|range| range.value.is_host_visible())
        });
        found
    }
}

/// Leaves the bytes as they are if they cannot be read: the call will fail.
fn read(address: u64, into: &mut [u8], is_known: bool) {
    if !Unknown(address).read(0, into) && is_known {
        let (head, rest) =
            into.split_at_mut(into.len().min((address.wrapping_neg() % kernel::PAGE) as usize));
        let pieces = [head].into_iter().chain(rest.chunks_mut(kernel::PAGE as usize));
        pieces.fold(address, |at, piece| {
            kernel::read(at, piece);
            at.wrapping_add(piece.len() as u64)
        });
    }
}
