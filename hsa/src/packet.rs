//! AQL packets, and the ring of a queue that holds them.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

// The types of packet, which are the low byte of a header.
const OF_THE_VENDOR: u8 = 0;
const INVALID: u8 = 1;
const KERNEL_DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;
/// The format of AMD's packet that waits for a signal to have some value.
const BARRIER_VALUE: u8 = 2;

/// How many signals a barrier can wait for.
pub const MOST_AWAITED: usize = 5;

/// `hsa_kernel_dispatch_packet_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Dispatch {
    pub header: u32,
    pub block: [u16; 3],
    pub(crate) reserved: u16,
    pub items: [u32; 3],
    pub stack: u32,
    pub shared: u32,
    pub kernel: u64,
    pub arguments: u64,
    pub(crate) also_reserved: u64,
    pub done: u64,
}

/// `header` is the packet's first 32 bits. A signal of 0 is none.
#[derive(Clone, Copy)]
pub enum Packet {
    Dispatch(Dispatch),
    Barrier { header: u32, after: [u64; MOST_AWAITED], done: u64 },
    Other { header: u32, done: u64 },
}

type Words = [u64; 8];

/// The start of `hsa_queue_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ring {
    _kind_and_features: [u32; 2],
    base: u64,
    pub doorbell: u64,
    pub size: u32,
}

impl Ring {
    /// # Safety
    /// `queue` must be a live queue, and outlive all use of the result's methods.
    pub unsafe fn of(queue: u64) -> Self {
        // SAFETY: the caller's promise.
        unsafe { (queue as *const Self).read() }
    }

    fn slot(&self, index: u64) -> *mut Words {
        (self.base as *mut Words).wrapping_add((index % u64::from(self.size)) as usize)
    }

    fn header(&self, index: u64) -> &AtomicU32 {
        // SAFETY: the slot is in the ring, and its header is only ever used atomically.
        unsafe { AtomicU32::from_ptr(self.slot(index).cast()) }
    }

    /// `None` if the packet has not been published, or has been run already.
    pub fn read(&self, index: u64) -> Option<Packet> {
        let header = self.header(index).load(Acquire);
        // SAFETY: the slot is in the ring.
        let words @ [_, a, b, c, d, e, _, done] = unsafe { self.slot(index).read_volatile() };
        Some(match header.to_le_bytes() {
            [INVALID, ..] => return None,
            [KERNEL_DISPATCH, ..] => {
                // SAFETY: the struct has no padding, and any bytes are valid.
                Packet::Dispatch(unsafe { std::mem::transmute::<Words, Dispatch>(words) })
            }
            [BARRIER_AND | BARRIER_OR, ..] => {
                Packet::Barrier { header, after: [a, b, c, d, e], done }
            }
            [OF_THE_VENDOR, _, BARRIER_VALUE, _] => {
                Packet::Barrier { header, after: [a, 0, 0, 0, 0], done }
            }
            _ => Packet::Other { header, done },
        })
    }

    /// Publishes a packet, whose type decides that of its header. A barrier waits for all its signals.
    ///
    /// # Safety
    /// The caller must have taken this index from the queue, and its slot must be free.
    pub(crate) unsafe fn write(&self, index: u64, packet: Packet) {
        let (header, words) = match packet {
            Packet::Dispatch(it) => {
                // SAFETY: the struct has no padding.
                let words = unsafe { std::mem::transmute::<Dispatch, Words>(it) };
                (it.header & !0xff | u32::from(KERNEL_DISPATCH), words)
            }
            Packet::Barrier { header, after: [a, b, c, d, e], done } => {
                (header & 0xff00 | u32::from(BARRIER_AND), [0, a, b, c, d, e, 0, done])
            }
            Packet::Other { .. } => unreachable!("a replay knows each packet that it writes"),
        };
        // SAFETY: the slot is the caller's, and the device reads its body only after its header.
        unsafe {
            self.slot(index).cast::<u32>().add(1).copy_from(words.as_ptr().cast::<u32>().add(1), 15)
        };
        self.header(index).store(header, Release);
    }
}
