//! Device memory at recorded addresses on a real GPU, through the virtual memory calls.
//!
//! Drivers refuse many small reservations, so one covers all the trace's allocations. Inside it,
//! each span of allocations that share granules is mapped whole, from its first use to its last.

use std::collections::BTreeMap;

use hrr_api::{Allocation, Dialect, Ranges};

use crate::runtime::{Runtime, SYNCHRONIZE_DEVICE, place};

const GRANULE: u64 = 2 << 20;
/// NVIDIA's driver honours the address only on this boundary.
const RESERVATION_GRANULE: u64 = 32 << 20;

#[derive(Default)]
struct Span {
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
    pub fn new(allocations: BTreeMap<u64, (u64, u64)>, for_peers: bool) -> Self {
        let mut sorted: Vec<_> = allocations.values().copied().collect();
        sorted.sort_unstable();
        let mut spans = Ranges::<Span>::new();
        for (start, end) in sorted {
            let (start, end) = (start / GRANULE * GRANULE, end.next_multiple_of(GRANULE));
            match spans.at_mut(start) {
                Some(span) => {
                    (span.end, span.value.users) = (span.end.max(end), span.value.users + 1)
                }
                None => _ = spans.insert(start, end - start, Span { mapped: false, users: 1 }),
            }
        }
        Self { allocations, spans, reserved: None, for_peers }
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
            && !self.spans.iter().any(|span| span.start < end && start < span.end)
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
        span.value.mapped =
            span.value.mapped || map(runtime, span.start, span.end - span.start, self.for_peers);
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

fn map(runtime: &Runtime, start: u64, len: u64, for_peers: bool) -> bool {
    const PINNED: i32 = 1;
    const ON_DEVICE: i32 = 1;
    const READ_WRITE: i32 = 3;
    let (device, mut handle) = (runtime.device(), 0u64);
    let mut properties = [PINNED, 0, ON_DEVICE, device, 0, 0, 0, 0];
    let permit = |device| {
        let mut access = [ON_DEVICE, device, READ_WRITE];
        runtime.own(["hipMemSetAccess", "cuMemSetAccess"], &[start, len, place(&mut access), 1])
            == 0
    };
    if runtime
        .own(["hipMemCreate", "cuMemCreate"], &[place(&mut handle), len, place(&mut properties), 0])
        != 0
    {
        return false;
    }
    let mapped =
        runtime.own(["hipMemMap", "cuMemMap"], &[start, len, 0, handle, 0]) == 0 && permit(device);
    for peer in
        (0..if for_peers { runtime.device_count() } else { 0 }).filter(|peer| *peer != device)
    {
        permit(peer); // not every pair of devices can be peers
    }
    // The mapping keeps the memory alive.
    runtime.own(["hipMemRelease", "cuMemRelease"], &[handle]);
    mapped
}
