//! The program's queues, and how far their packets have been recorded.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use hrr_hsa::{Hsa, Packet, Ring};
use parking_lot::{Mutex, RwLock};

use crate::output::status::report_missed;

pub struct Queue {
    pub handle: u64,
    ring: Ring,
    /// The index of the first packet that is not recorded.
    next: u64,
    /// The index after the highest that the doorbell has been rung with.
    end: u64,
}

/// By their doorbells.
#[derive(Default)]
pub struct Queues(RwLock<HashMap<u64, Arc<Mutex<Queue>>>>);

impl Queues {
    /// `handle` must be what the runtime has just made.
    pub(super) fn add(&self, hsa: &Hsa, handle: u64) {
        // SAFETY: the queue is alive, and is removed before it is destroyed.
        let (ring, next) = (unsafe { Ring::of(handle) }, hsa.packets_taken(handle));
        self.0
            .write()
            .insert(ring.doorbell, Arc::new(Mutex::new(Queue { handle, ring, next, end: next })));
    }

    pub fn remove(&self, handle: u64) {
        self.0.write().retain(|_, queue| queue.lock().handle != handle);
    }

    pub fn with_doorbell(&self, signal: u64) -> Option<Arc<Mutex<Queue>>> {
        self.0.read().get(&signal).cloned()
    }
}

impl Queue {
    /// The packets that a ring of the doorbell lets the GPU run. If another thread has yet to publish
    /// one, that thread's ring gets it, and those after it.
    pub fn ring(&mut self, hsa: &Hsa, index: u64) -> Vec<Packet> {
        let furthest = self.next + u64::from(self.ring.size);
        self.end = self.end.max(index.wrapping_add(1).min(furthest));
        let mut packets = Vec::new();
        while self.next < self.end {
            match self.ring.read(self.next) {
                Some(packet) => packets.push(packet),
                None if hsa.packets_taken(self.handle) <= self.next => break,
                None => {
                    report_missed("had the GPU run a packet before it rang the doorbell for it")
                }
            }
            self.next += 1;
        }
        packets
    }
}
