//! Finds the pointers to host memory that a call hands to the device.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::{Allocation, Effect, Invocation, Kind, Location, Object, Transfer};

use super::locate;
use crate::host::{Unknown, read_trusted};
use crate::session::Session;

/// How much of an upload is searched for pointers. A replay reports any that this misses.
const SEARCHED: u64 = 256 << 10;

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

    /// The addresses that a call gives to the device, other than to copy, fill or free. `direct` is
    /// the copy or fill that it runs by itself.
    pub fn handed_over(
        &self,
        session: &Session,
        call: Invocation,
        direct: Option<Transfer>,
    ) -> Handed {
        let Handed { mut named, mut published } = Handed::default();
        if !self.are_possible() {
            return Handed { named, published };
        }
        let manages =
            call.has(|effect| matches!(effect, Effect::Allocates { .. } | Effect::Frees(_)));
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
        call.inputs(|part| match part.kind {
            Kind::Address
                if direct.is_none() && !manages && self.is_in_bounds(part.value.number()) =>
            {
                (if for_image { &mut published } else { &mut named }).push(part.value.number());
            }
            Kind::KernelArgs => {
                part.value.list().iter().for_each(|arg| self.find(0, arg.bytes(), &mut named));
            }
            Kind::PackedArgs => self.find(0, part.value.bytes(), &mut named),
            Kind::Bytes => self.find(0, part.value.bytes(), &mut published),
            _ => {}
        });
        if let Some(copy) = direct.filter(|copy| locate(session, copy.from) != Location::Device) {
            // In pieces, since a larger buffer would be mapped and faulted in afresh each time.
            const PIECE: u64 = 32 << 10;
            let (len, mut bytes) = (copy.size().min(SEARCHED), Vec::new());
            for first in (0..len).step_by(PIECE as usize) {
                bytes.clear();
                bytes.resize(PIECE.min(len - first) as usize, 0);
                for (offset, part) in copy.runs(copy.from, first, bytes.len()) {
                    // What cannot be read stays zero. The call will fail.
                    read_host(session, copy.from.base.wrapping_add(offset), &mut bytes[part]);
                }
                self.find(0, &bytes, &mut published);
            }
        }
        let memory = session.known.memory.read();
        let is_on_host = |address: &u64| {
            memory.at_or_ending_at(*address).is_some_and(|range| range.value.is_host_visible())
        };
        named.retain(is_on_host);
        published.retain(is_on_host);
        Handed { named, published }
    }
}

#[derive(Default)]
pub struct Handed {
    /// For this call's own work.
    pub named: Vec<u64>,
    /// For any later kernel.
    pub published: Vec<u64>,
}

fn read_host(session: &Session, address: u64, into: &mut [u8]) {
    // While the lock is held, the program cannot free the memory.
    let memory = session.known.memory.read();
    match memory.at(address).filter(|range| range.value.is_host_visible()) {
        Some(range) if into.len() as u64 <= range.end - address => read_trusted(address, into),
        _ => _ = Unknown(address).read(0, into),
    }
}
