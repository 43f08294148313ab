//! How Linux has mapped an address of this process.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;

const PROCMAP_QUERY: c_ulong = 0xC068_6611;
const READABLE: u64 = 1;
const SHARED: u64 = 8;

pub struct Mapping {
    pub is_readable: bool,
    /// Other processes may map this memory too.
    pub is_shared: bool,
}

/// `None` if nothing is mapped there, or Linux does not say.
pub fn mapping_at(address: u64) -> Option<Mapping> {
    let maps = File::open("/proc/self/maps").ok()?;
    let mut query = [0u64; 13];
    (query[0], query[2]) = (size_of_val(&query) as u64, address);
    // SAFETY: this is a `procmap_query` with no pointers in it.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, query.as_mut_ptr()) } == 0 {
        let has = |flag: u64| query[5] & flag != 0;
        return Some(Mapping { is_readable: has(READABLE), is_shared: has(SHARED) });
    }
    // Before 6.11, Linux can only list all mappings.
    BufReader::new(maps).split(b'\n').map_while(Result::ok).find_map(|line| {
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split([' ', '-']).map(|word| u64::from_str_radix(word, 16).ok());
        let (bounds, access) = (words.next()??..words.next()??, line.split(' ').nth(1)?);
        let (is_readable, is_shared) = (access.starts_with('r'), access.ends_with('s'));
        bounds.contains(&address).then_some(Mapping { is_readable, is_shared })
    })
}
