//! Has the GPU compute a checkpoint's sums.
//!
//! One kernel follows the launch. Each of its blocks adds up one part of one piece, and stores the
//! result in a ring of pinned memory. No callback holds the stream up: a later call finds the
//! results there, and adds the parts of each chunk.

use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};

use hrr_format::{CHUNK, Promise, Writer};

use super::Piece;
use crate::state::Runtime;
use crate::state::runtime::PinnedBuffer;

const CODE: &str = concat!(include_str!("sum.ptx"), "\0");
const KERNEL: &CStr = c"hrr_checkpoint";
/// These four are also in the kernel's code.
pub const MOST_PIECES: usize = 32;
const PART: u64 = 128 << 10;
const THREADS: u32 = 512;
const ALIGNMENT: u64 = 16;
const PARTS_IN_CHUNK: u64 = CHUNK as u64 / PART;
/// How many results a ring holds. That is enough for 64 GiB of checkpoints in flight.
const SLOTS: u64 = 1 << 19;

/// The kernel and the ring of one context.
struct Ring {
    kernel: u64,
    buffer: PinnedBuffer,
    /// The device's address for `buffer`.
    address: u64,
    /// Slots count up for ever, and wrap around in the buffer.
    next: u64,
    /// Each checkpoint that has no sums yet, with its slots.
    pending: VecDeque<(Promise, std::ops::Range<u64>)>,
    /// The context may have ended, and its handle been given to another.
    is_in_doubt: bool,
}

/// By context. `None` where the kernel cannot be loaded.
#[derive(Default)]
pub struct Summer(HashMap<u64, Option<Ring>>);

impl Ring {
    fn new(runtime: &Runtime) -> Option<Self> {
        let kernel =
            runtime.load_kernel(CStr::from_bytes_with_nul(CODE.as_bytes()).ok()?, KERNEL)?;
        let buffer = runtime.new_pinned_buffer(8 * SLOTS)?;
        let address = runtime.device_address(buffer)?;
        Some(Self {
            kernel,
            buffer,
            address,
            next: 0,
            pending: VecDeque::new(),
            is_in_doubt: false,
        })
    }

    fn queue(&mut self, runtime: &Runtime, pieces: &[Piece], stream: u64) -> bool {
        let parts = |piece: &Piece| (piece.bytes.end - piece.bytes.start).div_ceil(PART);
        let count: u64 = pieces.iter().map(parts).sum();
        // One launch's slots lie side by side.
        let fits = self.next % SLOTS + count <= SLOTS;
        let mut next = if fits { self.next } else { self.next.next_multiple_of(SLOTS) };
        if self.pending.front().is_some_and(|(_, oldest)| next + count - oldest.start > SLOTS) {
            return false;
        }
        let mut argument = [0; 1 + 2 * MOST_PIECES];
        argument[0] = self.address + 8 * (next % SLOTS);
        for (entry, Piece { bytes, .. }) in argument[1..].chunks_mut(2).zip(pieces) {
            entry.copy_from_slice(&[bytes.start, bytes.end - bytes.start]);
        }
        if !runtime.launch(self.kernel, (count as u32, THREADS), &argument, stream) {
            return false;
        }
        for piece in pieces {
            self.pending.push_back((piece.promise.clone(), next..next + parts(piece)));
            next += parts(piece);
        }
        self.next = next;
        true
    }

    fn collect(&mut self, writer: &Writer) -> io::Result<()> {
        // A slot holds 0 until the kernel stores its sum there, shifted left and plus one.
        let slot = |number: u64| self.buffer.word(number % SLOTS);
        while let Some((promise, slots)) = self.pending.front()
            && slots.clone().all(|number| slot(number).load(Acquire) != 0)
        {
            writer.fulfil_with_sums(promise, |chunk| {
                let parts = slots.clone().skip((chunk * PARTS_IN_CHUNK) as usize);
                let sums =
                    parts.take(PARTS_IN_CHUNK as usize).map(|it| slot(it).load(Acquire) >> 1);
                sums.fold(0, u64::wrapping_add)
            })?;
            slots.clone().for_each(|number| slot(number).store(0, Release));
            self.pending.pop_front();
        }
        Ok(())
    }
}

impl Summer {
    pub fn doubt_contexts(&mut self) {
        self.0.values_mut().flatten().for_each(|ring| ring.is_in_doubt = true);
    }

    /// Queues the kernel for at most [`MOST_PIECES`]. Returns false if the host must hash them.
    pub fn queue(&mut self, runtime: &Runtime, pieces: &[Piece], stream: u64) -> bool {
        let are_aligned = pieces.iter().all(|it| it.bytes.start.is_multiple_of(ALIGNMENT));
        if !runtime.api.behaviour.compiles_ptx || !are_aligned {
            return false;
        }
        let ring = self.0.entry(runtime.scope()).or_insert_with(|| Ring::new(runtime));
        // A context takes its pinned memory with it.
        let is_gone =
            |it: &mut Ring| std::mem::take(&mut it.is_in_doubt) && !runtime.is_pinned(it.buffer);
        if ring.take_if(is_gone).is_some() {
            *ring = Ring::new(runtime);
        }
        ring.as_mut().is_some_and(|ring| ring.queue(runtime, pieces, stream))
    }

    pub fn collect(&mut self, writer: &Writer) -> io::Result<()> {
        self.0.values_mut().flatten().try_for_each(|ring| ring.collect(writer))
    }
}
