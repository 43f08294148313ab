//! Memory that the host may or may not reach: fine-grained device memory, and what the program maps
//! itself. That depends on the machine and on the access that was set, so Linux is asked.
#![allow(unsafe_code)]

use std::ops::Range;

use hrr_api::{Effect, Invocation};

use super::{Addresses, TRACKED};
use crate::sys::HostSlice;

/// These bytes at a recorded address, if they lie in one allocation and the host can use them.
pub fn reachable_slice(addresses: &Addresses, address: u64, len: u64) -> Option<HostSlice> {
    let start = addresses.actual(address)?;
    addresses.live(address).filter(|it| len <= it.end - address)?;
    let maps = std::fs::read("/proc/self/maps").ok()?;
    // SAFETY: the runtime gave the replay these bytes, and they are mapped for reading and writing.
    // The slice is kept only among the tracked ones, from which a free, an unmapping or a change of
    // access removes it.
    is_writable(&String::from_utf8_lossy(&maps), start..start + len)
        .then(|| unsafe { HostSlice::from_raw(start, len) })
}

/// After a successful call: stops tracking the memory that it has taken from the host.
pub fn follow_mappings(addresses: &Addresses, call: Invocation) {
    let [Effect::Unmaps { at, len } | Effect::Permits { at, len }, ..] =
        *call.function.spec.effects
    else {
        return;
    };
    let (start, mut tracked) = (call.number(at), TRACKED.lock());
    for old in tracked.slices.remove_all(start, start.saturating_add(call.number(len))) {
        let len = old.end - old.start;
        let kept = reachable_slice(addresses, old.start, len).filter(|_| call.unmapped().is_none());
        kept.map(|slice| tracked.slices.insert(old.start, len, slice));
    }
}

/// `maps` is the text of `/proc/self/maps`, which lists the lowest mapping first.
fn is_writable(maps: &str, mut bytes: Range<u64>) -> bool {
    let writable = maps.lines().filter_map(|line| {
        let (bounds, access) = line.split_once(' ')?;
        let (start, end) = bounds.split_once('-').filter(|_| access.starts_with("rw"))?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    });
    for mapping in writable {
        if mapping.contains(&bytes.start) {
            bytes.start = mapping.end;
        }
    }
    bytes.is_empty()
}

#[cfg(test)]
mod tests {
    use super::is_writable;

    #[test]
    fn reserved_addresses_are_not_writable() {
        let maps = "1000-2000 rw-p 0 00:00 0\n2000-3000 rw-s 0 00:05 7 /dev/dri/renderD128\n\
                    3000-4000 ---p 0 00:00 0\n4000-5000 rw-p 0 00:00 0\n";
        assert!(is_writable(maps, 0x1800..0x3000));
        for bytes in [0x2800..0x4800, 0x3000..0x3004, 0x4800..0x5001] {
            assert!(!is_writable(maps, bytes));
        }
    }
}
