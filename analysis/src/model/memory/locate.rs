//! Says where a bad address lies, and how a pointer to it reached a kernel.

use std::collections::HashSet;

use serde::Serialize;

use super::{Buffer, MemoryState, Pointer};

/// How far past a pointer a kernel is assumed to be able to go.
const REACH: u64 = 1 << 30;
const PAGE: u64 = 4096;
/// How many pointers are followed from one launch.
const MAX_FOLLOWED: usize = 512;
const MAX_SUSPECTS: usize = 4;

/// The kind of memory that an address lies in.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum AddressKind {
    /// In or near an allocation: the offset may be negative, or past the end.
    Allocation {
        #[serde(flatten)]
        buffer: Buffer,
        offset: i64,
    },
    Host,
    Nowhere,
}

/// An address that a kernel touched, or may have touched, and what is known of it.
#[derive(Serialize)]
pub struct BadAddress {
    pub address: u64,
    pub lies: AddressKind,
    /// The pointer that leads there, and how it got to the device.
    pub pointer: Option<Pointer>,
}

impl MemoryState {
    /// Explains an address at which the launch faulted. `near` is the call that made the nearest
    /// allocation in the replay, and the address's offset from the start of that allocation.
    pub fn locate(&self, address: u64, near: Option<(u64, i64)>) -> BadAddress {
        self.locate_from(&self.arguments, address, near)
    }

    pub(crate) fn locate_from(
        &self,
        arguments: &[Pointer],
        address: u64,
        near: Option<(u64, i64)>,
    ) -> BadAddress {
        let near = near.and_then(|(made_by, offset)| Some((self.buffer(made_by)?, offset)));
        let all =
            arguments.iter().chain(self.stored_pointers.values()).chain(&self.unplaced_pointers);
        // AMD's driver reports only the page of a fault.
        let leads_there = |Pointer { value, .. }: &&Pointer| {
            (value / PAGE * PAGE..value.saturating_add(REACH)).contains(&address)
        };
        let host = all
            .filter(leads_there)
            .filter(|Pointer { value, .. }| self.is_host(*value))
            .min_by_key(|Pointer { value, .. }| value.abs_diff(address));
        let outside = |(buffer, offset): &(Buffer, i64)| {
            offset.unsigned_abs().saturating_sub(if *offset < 0 { 0 } else { buffer.size })
        };
        match (near, host) {
            (Some(near), host)
                if host.is_none_or(|Pointer { value, .. }| {
                    outside(&near) <= value.abs_diff(address)
                }) =>
            {
                BadAddress {
                    address,
                    lies: AddressKind::Allocation { buffer: near.0, offset: near.1 },
                    pointer: None,
                }
            }
            (_, pointer) => {
                let lies = if pointer.is_some() || self.is_host(address) {
                    AddressKind::Host
                } else {
                    AddressKind::Nowhere
                };
                BadAddress { address, lies, pointer: pointer.cloned() }
            }
        }
    }

    /// The pointers to host or freed memory that the launch can reach from its arguments, for a
    /// fault whose address is not known. They are guesses, since padding may hold such a word.
    pub fn suspects(&self) -> Vec<BadAddress> {
        self.suspects_from(&self.arguments)
    }

    pub(crate) fn suspects_from(&self, arguments: &[Pointer]) -> Vec<BadAddress> {
        let (mut open, mut seen, mut found) =
            (arguments.iter().collect::<Vec<_>>(), HashSet::new(), Vec::new());
        let mut next = 0;
        while let Some(&pointer @ &Pointer { value: address, .. }) =
            open.get(next).filter(|_| found.len() < MAX_SUSPECTS)
        {
            next += 1;
            let lies =
                match self.by_address.at(address).map(|range| (range, &self.buffers[&range.value]))
                {
                    Some((range, buffer)) if buffer.freed_by.is_some() => AddressKind::Allocation {
                        buffer: buffer.clone(),
                        offset: (address - range.start) as i64,
                    },
                    Some((range, _)) if seen.insert(range.value) => {
                        let nearest_first = self
                            .stored_pointers
                            .range(address..range.end)
                            .chain(self.stored_pointers.range(range.start..address));
                        let room = MAX_FOLLOWED.saturating_sub(open.len());
                        open.extend(nearest_first.take(room).map(|(_, pointer)| pointer));
                        continue;
                    }
                    // A word with a small lower half is more likely an `int` followed by stale
                    // padding.
                    None if self.is_host(address)
                        && address >= 1 << 32
                        && address as u32 >= 1 << 20 =>
                    {
                        AddressKind::Host
                    }
                    _ => continue,
                };
            found.push(BadAddress { address, lies, pointer: Some(pointer.clone()) });
        }
        found
    }
}
