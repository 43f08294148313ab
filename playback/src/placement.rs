//! Memory at recorded addresses on a real GPU, through the virtual memory calls.
//!
//! Drivers refuse many small reservations, so one covers all the trace's allocations. Inside it,
//! each span of allocations that share granules is mapped whole, from its first use to its last.

use std::collections::BTreeMap;
use std::ops::Range;

use hrr_api::{Allocation, Dialect, Ranges};

use crate::plan::Plan;
use crate::runtime::{Runtime, SYNCHRONIZE_DEVICE, place};

pub const GRANULE: u64 = 2 << 20;
/// NVIDIA's driver honours the address only on this boundary.
const RESERVATION_GRANULE: u64 = 32 << 20;

/// Pinned memory that lies further from the rest would make the reservation too large to be had.
const NEARBY: u64 = 64 << 30;

struct Span {
    on_host: bool,
    mapped: bool,
    /// Allocations that are live or yet to come.
    users: u64,
}

pub struct Placement {
    /// Start and end, by call.
    allocations: BTreeMap<u64, (u64, u64)>,
    spans: Ranges<Span>,
    /// `None` until it is first needed, as it takes a context.
    reserved: Option<bool>,
    /// The program lets devices reach each other's allocations, which does not cover mapped memory.
    for_peers: bool,
}

impl Placement {
    pub fn new(plan: &mut Plan) -> Self {
        let (allocations, pinned) =
            (std::mem::take(&mut plan.placeable), std::mem::take(&mut plan.placeable_pinned));
        let mut placement = Self {
            allocations,
            spans: Ranges::new(),
            reserved: None,
            for_peers: plan.enables_peers,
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
        placement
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
                    _ = self.spans.insert(
                        start,
                        end - start,
                        Span { on_host, mapped: false, users: 1 },
                    )
                }
            }
        }
    }

    fn overlaps(&self, start: u64, end: u64) -> bool {
        self.spans.iter().any(|span| span.start < end && start < span.end)
    }

    pub fn was_refused(&self) -> bool {
        self.reserved == Some(false)
    }

    fn bounds(&self) -> Option<(u64, u64)> {
        let start = self.spans.iter().next()?.start / RESERVATION_GRANULE * RESERVATION_GRANULE;
        Some((start, self.spans.iter().next_back()?.end.next_multiple_of(RESERVATION_GRANULE)))
    }

    /// ROCm 5 has the calls, but they do nothing.
    fn is_reserved(&mut self, runtime: &Runtime) -> bool {
        if runtime.dialect != Dialect::Rocm5 && self.reserved.is_none() {
            self.reserved = Some(self.reserve(runtime).is_some());
        }
        self.reserved == Some(true)
    }

    /// Whether addresses that the program reserved are free inside the one reservation.
    pub fn covers(&mut self, runtime: &Runtime, wanted: Allocation) -> bool {
        let (start, end) = (wanted.address, wanted.address + wanted.len);
        self.bounds().is_some_and(|(low, high)| low <= start && end <= high)
            && !self.overlaps(start, end)
            && self.is_reserved(runtime)
    }

    fn reserve(&self, runtime: &Runtime) -> Option<()> {
        let (start, len) = self.bounds().map(|(start, end)| (start, end - start))?;
        let mut got = 0u64;
        runtime.own(
            ["hipMemAddressReserve", "cuMemAddressReserve"],
            &[place(&mut got), len, 0, start, 0],
        );
        tracing::debug!("asked for {len:#x} bytes at {start:#x}, and got {got:#x}");
        // The address is only a hint.
        if got != start && got != 0 {
            runtime.own(["hipMemAddressFree", "cuMemAddressFree"], &[got, len]);
        }
        (got == start).then_some(())
    }

    /// Stands in for the allocation that `call` made. False if the program's own call must serve.
    pub fn allocate(&mut self, runtime: &Runtime, call: u64) -> bool {
        let start = self.allocations.get(&call).copied().filter(|_| self.is_reserved(runtime));
        let Some(span) = start.and_then(|(start, _)| self.spans.at_mut(start)) else {
            return false;
        };
        span.value.mapped = span.value.mapped
            || map(runtime, span.start..span.end, span.value.on_host, self.for_peers);
        span.value.mapped
    }

    /// Stands in for a free, which waits for the device.
    pub fn free(&mut self, runtime: &Runtime, address: u64) -> i32 {
        let status = runtime.own(SYNCHRONIZE_DEVICE, &[]);
        if let Some(span) = self.spans.at_mut(address) {
            span.value.users = span.value.users.saturating_sub(1);
            if span.value.users == 0 {
                span.value.mapped = false;
                runtime.own(["hipMemUnmap", "cuMemUnmap"], &[span.start, span.end - span.start]);
            }
        }
        status
    }
}

/// Puts new memory at reserved addresses.
pub fn map(runtime: &Runtime, span: Range<u64>, on_host: bool, for_peers: bool) -> bool {
    const PINNED: i32 = 1;
    const ON_DEVICE: i32 = 1;
    const FIRST_HOST_NODE: [i32; 2] = [3, 0];
    const READ_WRITE: i32 = 3;
    let (start, len) = (span.start, span.end - span.start);
    let (device, mut handle) = (runtime.device(), 0u64);
    let [kind, id] = if on_host { FIRST_HOST_NODE } else { [ON_DEVICE, device] };
    let mut properties = [PINNED, 0, kind, id, 0, 0, 0, 0];
    let permit = |[kind, id]: [i32; 2]| {
        let mut access = [kind, id, READ_WRITE];
        runtime.own(["hipMemSetAccess", "cuMemSetAccess"], &[start, len, place(&mut access), 1])
            == 0
    };
    if runtime
        .own(["hipMemCreate", "cuMemCreate"], &[place(&mut handle), len, place(&mut properties), 0])
        != 0
    {
        return false;
    }
    let mapped = runtime.own(["hipMemMap", "cuMemMap"], &[start, len, 0, handle, 0]) == 0
        && permit([ON_DEVICE, device])
        && (!on_host || permit(FIRST_HOST_NODE));
    let devices = if for_peers || on_host { runtime.device_count() } else { 0 };
    for peer in (0..devices).filter(|peer| *peer != device) {
        permit([ON_DEVICE, peer]); // not every pair of devices can be peers
    }
    // The mapping keeps the memory alive.
    runtime.own(["hipMemRelease", "cuMemRelease"], &[handle]);
    mapped
}
