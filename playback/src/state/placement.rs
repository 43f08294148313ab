//! Memory at recorded addresses on a real GPU, through the virtual memory calls.
//!
//! Allocations that share granules form a span, which is mapped whole from its first use to its last.
//! NVIDIA's driver refuses many small reservations, so there one covers all spans. ROCm 7 refuses to
//! give access to later mappings in a reservation, so on AMD each span has its own.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use hrr_api::{Allocation, Api, Ranges};

use crate::runtime::{GRANULE, Runtime};
use crate::sys::Pages;

/// NVIDIA's driver honours the address only on this boundary.
const RESERVATION_GRANULE: u64 = 32 << 20;

/// Pinned memory that lies further from the rest would make the reservation too large to be had.
const NEARBY: u64 = 64 << 30;

/// The allocations that a reserved range could stand in for. Each is a start and an end, by call.
#[derive(Default)]
pub struct Placeable {
    pub device: BTreeMap<u64, (u64, u64)>,
    /// The pinned allocations that kernels reach, where the runtime can map host memory in this way.
    pub pinned: BTreeMap<u64, (u64, u64)>,
    /// The program lets devices reach each other's allocations, which does not cover mapped memory.
    pub for_peers: bool,
}

struct Span {
    on_host: bool,
    /// The device whose memory is mapped here.
    owner: Option<i32>,
    /// Allocations that are live or yet to come.
    users: u64,
    /// The device of each live allocation, by its address.
    live: HashMap<u64, i32>,
}

pub struct Placement {
    /// The start and end of each allocation to place, by call.
    allocations: BTreeMap<u64, (u64, u64)>,
    spans: Ranges<Span>,
    /// Whether each reservation was granted. It is asked for only when needed, as that takes a context.
    reservations: Ranges<Option<bool>>,
    /// Keeps what the runtime maps for itself away from these addresses, until they are reserved.
    held: Ranges<Pages>,
    /// The runtime has refused a reservation.
    pub was_refused: bool,
    /// See [`Placeable::for_peers`].
    for_peers: bool,
}

impl Placement {
    pub fn new(placeable: Placeable, api: &Api) -> Self {
        let Placeable { device: allocations, pinned, for_peers } = placeable;
        let mut placement = Self {
            allocations,
            spans: Ranges::new(),
            reservations: Ranges::new(),
            held: Ranges::new(),
            was_refused: false,
            for_peers,
        };
        placement.add_spans(placement.allocations.values().copied().collect(), false);
        let bounds = placement.bounds();
        let fits = |(start, end): (u64, u64)| {
            bounds.is_none_or(|(low, high)| {
                low.saturating_sub(NEARBY) <= start && end <= high + NEARBY
            }) && !placement.overlaps(start / GRANULE * GRANULE, end.next_multiple_of(GRANULE))
        };
        let pinned: Vec<_> = pinned.into_iter().filter(|(_, bytes)| fits(*bytes)).collect();
        placement.add_spans(pinned.iter().map(|(_, bytes)| *bytes).collect(), true);
        placement.allocations.extend(pinned);
        let wanted: Vec<_> = match api.behaviour.reserves_before_start {
            true => placement.spans.iter().map(|span| (span.start, span.end)).collect(),
            false => placement.bounds().into_iter().collect(),
        };
        for (start, end) in wanted {
            placement.reservations.insert(start, end - start, None);
        }
        placement
    }

    /// Keeps the wanted addresses free while the runtime starts. AMD's takes gigabytes of addresses for
    /// scratch memory, from the same part of the address space as allocations.
    /// `others` are the program's own reservations.
    pub fn hold_addresses(&mut self, others: &[Range<u64>]) {
        let own = self.reservations.iter().map(|it| it.start..it.end);
        for Range { start, end } in own.chain(others.iter().cloned()) {
            let pages = Pages::new(start, end - start).filter(|it| it.slice().start() == start);
            pages.map(|pages| self.held.insert(start, end - start, pages));
        }
    }

    fn add_spans(&mut self, mut allocations: Vec<(u64, u64)>, on_host: bool) {
        allocations.sort_unstable();
        for (start, end) in allocations {
            let (start, end) = (start / GRANULE * GRANULE, end.next_multiple_of(GRANULE));
            match self.spans.at_mut(start) {
                Some(span) => {
                    (span.end, span.value.users) = (span.end.max(end), span.value.users + 1)
                }
                None => {
                    let span = Span { on_host, owner: None, users: 1, live: HashMap::new() };
                    self.spans.insert(start, end - start, span);
                }
            }
        }
    }

    fn overlaps(&self, start: u64, end: u64) -> bool {
        self.spans.overlapping(start, end).next().is_some()
    }

    fn bounds(&self) -> Option<(u64, u64)> {
        let start = self.spans.iter().next()?.start / RESERVATION_GRANULE * RESERVATION_GRANULE;
        Some((start, self.spans.iter().next_back()?.end.next_multiple_of(RESERVATION_GRANULE)))
    }

    /// Makes the reservation around an address, and returns whether it was granted. ROCm 5 has the
    /// calls, but they do nothing.
    fn is_reserved(&mut self, runtime: &Runtime, address: u64) -> bool {
        let wanted = self.reservations.at_mut(address).filter(|_| !runtime.abi.is_before_rocm_6());
        let Some(wanted) = wanted else { return false };
        let (start, end) = (wanted.start, wanted.end);
        let is_granted = *wanted.value.get_or_insert_with(|| {
            self.held.remove_all(start, end);
            runtime.reserve_at(start, end - start)
        });
        self.was_refused |= !is_granted;
        is_granted
    }

    /// Whether a reservation of ours stands in for one that the program made. If not, the addresses
    /// are left vacant for the program's own call.
    pub fn covers(&mut self, runtime: &Runtime, wanted: Allocation) -> bool {
        let (start, end) = (wanted.address, wanted.address + wanted.len);
        if self.overlaps(start, end) {
            return false;
        }
        self.held.remove_all(start, end);
        self.reservations.at(start).is_some_and(|it| end <= it.end)
            && self.is_reserved(runtime, start)
    }

    /// Stands in for the allocation that `call` made. False if the program's own call must serve.
    /// `may_map` is asked first if memory has to be mapped.
    pub fn allocate(
        &mut self,
        runtime: &Runtime,
        call: u64,
        may_map: impl FnOnce() -> bool,
    ) -> bool {
        let start = self.allocations.get(&call).map(|(start, _)| *start);
        let Some(start) = start.filter(|start| self.is_reserved(runtime, *start)) else {
            return false;
        };
        let Some(span) = self.spans.at_mut(start) else { return false };
        let (bytes, span, device) = (span.start..span.end, &mut span.value, runtime.device());
        let is_placed = match span.owner {
            Some(owner) if owner == device || span.on_host => true,
            // Another device's memory stays while it is in use, and this one reaches it as a peer.
            Some(_) if !span.live.is_empty() => runtime.permit_device(&bytes, device),
            _ if !may_map() => false,
            earlier => {
                earlier.inspect(|_| runtime.unmap(&bytes));
                span.owner = runtime.map(bytes, span.on_host, self.for_peers).then_some(device);
                span.owner.is_some()
            }
        };
        match is_placed {
            true => _ = span.live.insert(start, device),
            false => span.users -= 1,
        }
        is_placed
    }

    /// Stands in for a free, which waits for the allocation's device.
    pub fn free(&mut self, runtime: &Runtime, address: u64) -> i32 {
        let span = self.spans.at_mut(address);
        let found = span.and_then(|span| Some((span.value.live.remove(&address)?, span)));
        let Some((device, span)) = found else { return runtime.synchronize_device() };
        span.value.users -= 1;
        runtime.on_device(device, || {
            let status = runtime.synchronize_device();
            if span.value.owner.take_if(|_| span.value.users == 0).is_some() {
                runtime.unmap(&(span.start..span.end));
            }
            status
        })
    }
}
