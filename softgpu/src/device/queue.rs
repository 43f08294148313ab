//! AQL queues: each is a ring of packets and a thread that takes them in order.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use super::dispatch::{self, Dispatch};
use super::report::FaultReport;
use super::signal::{self, Signal, condition_holds, wait_until};
use crate::base::devices;
use crate::base::fault::{Fault, LaunchError};
use crate::base::sys;
use crate::execute::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::memory::{self, Owner, pause};

const PACKET: u64 = 64;
const INVALID: u16 = 1;

pub type ErrorCallback = extern "C" fn(status: u32, queue: &Queue, data: usize);

/// Whom a queue tells when a packet fails.
pub struct FaultHandlers {
    /// The queue's own callback, which is told of traps, and its last argument.
    pub on_error: Option<ErrorCallback>,
    pub data: usize,
    /// Returns true if the runtime takes responsibility for the fault.
    pub on_memory_fault: fn(device: usize, address: u64) -> bool,
}

/// `amd_queue_t`, followed by our own state.
#[repr(C)]
pub struct Queue {
    kind: u32,
    features: u32,
    ring: u64,
    doorbell: &'static Signal,
    size: u32,
    id: u64,
    _capabilities: [u32; 4],
    pub write_index: AtomicU64,
    shared_aperture: u32,
    private_aperture: u32,
    _limits: [u64; 7],
    pub read_index: AtomicU64,
    _scratch: [u64; 15],
    destroyed: AtomicBool,
}

const _: () = assert!(std::mem::offset_of!(Queue, read_index) == 128);

type Handle = Option<&'static Signal>;

#[repr(C)]
#[derive(Clone, Copy)]
struct BarrierValue {
    signal: Handle,
    value: i64,
    mask: i64,
    condition: u32,
}

impl Queue {
    /// The queue's own page is never freed, so a stale handle stays harmless.
    pub fn create(device: usize, size: u32, handlers: FaultHandlers) -> Option<&'static Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let queue = Self {
            kind: 0,
            features: 1,
            ring: memory::allocate(u64::from(size) * PACKET, Owner::Internal)?,
            doorbell: Signal::create_doorbell()?,
            size,
            id: IDS.fetch_add(1, SeqCst),
            _capabilities: [0; 4],
            write_index: AtomicU64::new(0),
            shared_aperture: SHARED_APERTURE,
            private_aperture: PRIVATE_APERTURE,
            _limits: [0; 7],
            read_index: AtomicU64::new(0),
            _scratch: [0; 15],
            destroyed: AtomicBool::new(false),
        };
        let home = memory::allocate(size_of::<Self>() as u64, Owner::Internal)? as *mut Self;
        // SAFETY: `home` is a page of our own that is never freed.
        let queue: &'static Self = unsafe {
            home.write(queue);
            &*home
        };
        for index in 0..size.into() {
            queue.header(index).store(INVALID, SeqCst);
        }
        sys::spawn("softgpu-queue", move || queue.process_packets(device, &handlers)).ok()?;
        Some(queue)
    }

    pub fn destroy(&self) {
        self.destroyed.store(true, SeqCst);
        signal::wake();
    }

    fn slot(&self, index: u64) -> u64 {
        self.ring + index % u64::from(self.size) * PACKET
    }

    fn header(&self, index: u64) -> &AtomicU16 {
        // SAFETY: the slot is in the ring, which lives as long as the thread that serves it.
        unsafe { AtomicU16::from_ptr(self.slot(index) as *mut u16) }
    }

    fn process_packets(&self, device: usize, handlers: &FaultHandlers) {
        devices::set_current(device);
        for index in 0.. {
            let header = self.header(index);
            let is_rung = || self.doorbell.load() >= index as i64;
            let published = || is_rung() && header.load(SeqCst) & 0xff != INVALID;
            wait_until(|| published() || self.destroyed.load(SeqCst));
            if !published() {
                break;
            }
            let started = sys::now();
            // SAFETY: every packet ends with its completion signal.
            let completion: Handle = unsafe { field(self.slot(index), 56) };
            if let Err(report) = self.execute(header.load(SeqCst), index) {
                self.fail(&report, device, handlers);
                return;
            }
            header.store(INVALID, SeqCst);
            self.read_index.store(index + 1, SeqCst);
            if let Some(completion) = completion {
                completion.complete(started);
            }
        }
        memory::free(self.ring);
        self.doorbell.destroy();
    }

    fn execute(&self, header: u16, index: u64) -> Result<(), FaultReport> {
        let packet = self.slot(index);
        let done = |signal: &Signal| signal.load() == 0;
        // SAFETY: the runtime has published the packet, and each arm reads its own type's fields.
        unsafe {
            match header & 0xff {
                0 if field::<u8>(packet, 2) == 2 => {
                    let BarrierValue { signal, value, mask, condition } = field(packet, 8);
                    wait_until(|| {
                        signal.is_none_or(|s| condition_holds(condition, s.load() & mask, value))
                    });
                }
                2 => {
                    let queue = std::ptr::from_ref(self) as u64;
                    let dispatch = field::<Dispatch>(packet, 0);
                    let run = || pause::pausable(|| dispatch::run(&dispatch, packet, queue, index));
                    // If only this thread ended, the program would wait for the dispatch for ever.
                    std::panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort())?;
                }
                3 => {
                    for signal in field::<[Handle; 5]>(packet, 8).into_iter().flatten() {
                        wait_until(|| done(signal));
                    }
                }
                5 => {
                    let signals = field::<[Handle; 5]>(packet, 8);
                    wait_until(|| signals.into_iter().flatten().any(done));
                }
                _ => return Err(Fault::Launch(LaunchError::PacketType).into()),
            }
        }
        Ok(())
    }

    /// Stops the queue as hardware does. A trap goes to the queue's callback and a bad address to
    /// the system's handlers, and the runtime decides there whether to abort. Anything else aborts.
    fn fail(&self, report: &FaultReport, device: usize, handlers: &FaultHandlers) {
        const EXCEPTION: u32 = 0x1016;
        report.announce();
        match (&report.fault, handlers.on_error) {
            (Fault::Trap, Some(callback)) => callback(EXCEPTION, self, handlers.data),
            (Fault::Memory(address), _) if (handlers.on_memory_fault)(device, *address) => {}
            _ => std::process::abort(),
        }
    }
}

/// # Safety
/// The packet must hold a valid `T` at `offset`.
unsafe fn field<T: Copy>(packet: u64, offset: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((packet + offset) as *const T).read() }
}
