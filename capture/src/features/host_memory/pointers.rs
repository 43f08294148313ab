//! Finds the pointers to host memory that a call hands to the device.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::{Allocation, Effect, Invocation, Kind, Location, Object, Transfer};

use crate::state::{FARTHEST_BEFORE, StateTracker};
use crate::sys::memory::CheckedMemory;

/// How much of an upload is searched for pointers. A replay reports any that this misses.
const SEARCHED: u64 = 256 << 10;

#[derive(Default)]
pub struct PointerFinder {
    /// The lowest and highest address of all host-visible allocations. The lowest is kept inverted,
    /// so that zeros stand for an empty range.
    bounds: [AtomicU64; 2],
}

impl PointerFinder {
    /// Widens the bounds to cover a new host-visible allocation.
    pub fn include(&self, new: Allocation) {
        self.bounds[0].fetch_max(!new.address.saturating_sub(FARTHEST_BEFORE), Relaxed);
        self.bounds[1].fetch_max(new.address + new.len, Relaxed);
    }

    /// Whether the program has had any host-visible memory.
    fn are_possible(&self) -> bool {
        self.bounds[1].load(Relaxed) != 0
    }

    /// Adds to `found` the start of the host-visible memory that each aligned word may point to.
    /// `address` is where the bytes lie.
    pub fn find(&self, state: &StateTracker, address: u64, bytes: &[u8], found: &mut Vec<u64>) {
        let bounds = !self.bounds[0].load(Relaxed)..=self.bounds[1].load(Relaxed);
        let aligned = bytes.get(address.wrapping_neg() as usize % 8..).unwrap_or_default();
        let words = aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        state.memory.reachable_through(words.filter(|word| bounds.contains(word)), found);
    }

    /// The host-visible addresses that a call gives to the device, other than to copy, fill or
    /// free. `direct` is the copy or fill that the call itself runs, whose source is searched for
    /// pointers.
    pub fn handed_over(
        &self,
        state: &StateTracker,
        call: Invocation,
        direct: Option<Transfer>,
    ) -> HandedOver {
        let HandedOver { mut named, mut escaped } = HandedOver::default();
        if !self.are_possible() {
            return HandedOver { named, escaped };
        }
        let manages = call.has(|effect| {
            matches!(
                effect,
                Effect::Allocates { .. }
                    | Effect::Frees(_)
                    | Effect::EnablesPeer
                    | Effect::Permits { .. }
                    | Effect::Unmaps { .. }
            )
        });
        let is_image = |kind| {
            use Object::*;
            matches!(
                kind,
                Kind::TextureReference
                    | Kind::Handle(Reference)
                    | Kind::Out(Kind::Handle(Texture | Surface))
            )
        };
        let for_image = call.function.spec.params.iter().any(|param| is_image(param.kind));
        let is_reachable = |address| state.memory.reachable_at(address).is_some();
        call.inputs(|part| match part.kind {
            Kind::Address if direct.is_none() && !manages && is_reachable(part.value.number()) => {
                (if for_image { &mut escaped } else { &mut named }).push(part.value.number());
            }
            Kind::KernelArgs => {
                part.value
                    .list()
                    .iter()
                    .for_each(|arg| self.find(state, 0, arg.bytes(), &mut named));
            }
            Kind::PackedArgs => self.find(state, 0, part.value.bytes(), &mut named),
            Kind::Bytes => self.find(state, 0, part.value.bytes(), &mut escaped),
            _ => {}
        });
        if let Some(copy) = direct.filter(|copy| state.memory.locate(copy.from) != Location::Device)
        {
            // The source is read in pieces, since a larger buffer would be mapped and faulted in
            // afresh each time.
            const PIECE: u64 = 32 << 10;
            let (len, mut bytes) = (copy.size().min(SEARCHED), Vec::new());
            for first in (0..len).step_by(PIECE as usize) {
                bytes.clear();
                bytes.resize(PIECE.min(len - first) as usize, 0);
                for (offset, part) in copy.runs(copy.from, first, bytes.len()) {
                    // Bytes that cannot be read stay zero, and the program's call will fail on
                    // them.
                    let address = copy.from.base.wrapping_add(offset);
                    state.memory.read_host(address, &mut bytes[part], |into| {
                        CheckedMemory(address).read(0, into)
                    });
                }
                self.find(state, 0, &bytes, &mut escaped);
            }
        }
        // A copy has no payload for a side in device memory, so tracking must cover that side.
        let sides = direct.into_iter().flat_map(|copy| [copy.from, copy.to]);
        let on_device = sides.filter(|side| state.memory.locate(*side) == Location::Device);
        named.extend(on_device.map(|side| side.base).filter(|at| is_reachable(*at)));
        HandedOver { named, escaped }
    }
}

#[derive(Default)]
pub struct HandedOver {
    /// Addresses that only this call's own work is given.
    pub named: Vec<u64>,
    /// Addresses that any later kernel may find.
    pub escaped: Vec<u64>,
}
