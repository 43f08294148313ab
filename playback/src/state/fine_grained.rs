//! Device memory that the host can reach. Whether it can depends on the machine, so Linux is asked.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Addresses;
use crate::sys::HostSlice;

/// The bytes from a recorded address to the end of its allocation, if the host can use them.
pub fn fine_grained_slice(addresses: &Addresses, address: u64) -> Option<HostSlice> {
    let (start, len) = (addresses.actual(address)?, addresses.live(address)?.end - address);
    let maps = std::fs::read("/proc/self/maps").ok()?;
    // SAFETY: the runtime gave the replay these bytes, and they are mapped for reading and writing.
    // The slice is kept only among the tracked ones, from which a free removes it.
    is_writable(&String::from_utf8_lossy(&maps), start..start + len)
        .then(|| unsafe { HostSlice::from_raw(start, len) })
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
