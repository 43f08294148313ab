//! Tells a replay which bytes each dispatch accessed, and which inexact instructions it ran.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// A replay's callback. After each dispatch it is called on the dispatch's thread, once for each
/// [`Event`].
pub type Listener = extern "C" fn(Event, u64, u64);

/// What the two numbers that a [`Listener`] gets mean. The events of a dispatch come in this order.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Event {
    /// The address and length of the kernel's name.
    Kernel = 0,
    /// The address and length of the kernel's arguments.
    Arguments = 1,
    /// The start and end of a range that was read before it was written.
    Read = 2,
    /// The start and end of a range that was written.
    Write = 3,
    /// The start and end of a range that was updated atomically.
    Atomic = 4,
    /// The address of a memory fault.
    Fault = 5,
    /// The address and length of the name of an inexact instruction that ran.
    Inexact = 7,
    /// The address and length of the words for one access of a race. Two of these, the earlier
    /// first, come before the race's own event. Races come before all other events.
    RaceSide = 8,
    /// The address of a race in global memory, and 1 if it is certain to be a mistake.
    GlobalRace = 9,
    /// The same with an offset into shared memory.
    SharedRace = 10,
    /// The dispatch has no more events.
    End = 6,
}

pub static LISTENER: OnceLock<Listener> = OnceLock::new();

/// Is given the address and the length of some text, which names the instruction that made a
/// dispatch's NaN or infinity. It must be set before any code runs.
pub type FloatListener = extern "C" fn(u64, u64);

pub static FLOAT_LISTENER: OnceLock<FloatListener> = OnceLock::new();
/// Is given the address and the length of some text, which says where some waves of a dispatch are
/// stuck, and the address that they poll or 0. Empty text means that the dispatch has ended after all.
pub type HangListener = extern "C" fn(u64, u64, u64);

/// With the time after which a dispatch is described to it.
pub static HANG_LISTENER: OnceLock<(HangListener, Duration)> = OnceLock::new();
/// Whether dispatches are followed for [`FLOAT_LISTENER`] now.
pub static WATCHES_FLOATS: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_watching_floats() -> bool {
    WATCHES_FLOATS.load(Relaxed)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Read,
    Write,
    Atomic,
}

/// For each [`AccessKind`], a bit for each byte of one line. The last word is for [`SWAPPED`].
type Bits = [u64; 4];
/// The bytes of a compare-and-swap. A loop of those begins with a plain load, which is a part of the
/// atomic update: the swap fails if the value was stale.
const SWAPPED: usize = 3;
const LINE: u64 = 64;

thread_local! {
    static TOUCHED: RefCell<BTreeMap<u64, Bits>> = const { RefCell::new(BTreeMap::new()) };
    /// How often each inexact instruction ran.
    static INEXACT: RefCell<BTreeMap<&'static str, i64>> = const { RefCell::new(BTreeMap::new()) };
}

#[inline]
pub fn record(kind: AccessKind, address: u64, len: u64) {
    if LISTENER.get().is_some() {
        mark(kind as usize, address, address + len);
    }
}

/// Notes that an atomic update was a compare-and-swap.
pub fn record_compare_swap(address: u64, len: u64) {
    if LISTENER.get().is_some() {
        mark(SWAPPED, address, address + len);
    }
}

/// Counts an instruction that hardware may compute differently. A division refines its estimate of
/// the reciprocal, so its `v_div_fixup` cancels one `v_rcp`.
pub fn record_inexact(name: &'static str) {
    if LISTENER.get().is_some() {
        let (name, count) = match name {
            "v_div_fixup_f64" => ("v_rcp_f64", -1),
            _ if name.starts_with("v_div_fixup") => ("v_rcp_f32", -1),
            _ => (name, 1),
        };
        INEXACT.with_borrow_mut(|all| *all.entry(name).or_default() += count);
    }
}

#[cold]
fn mark(kind: usize, mut start: u64, end: u64) {
    TOUCHED.with_borrow_mut(|touched| {
        while start < end {
            let (bits, len) =
                (touched.entry(start / LINE).or_default(), (LINE - start % LINE).min(end - start));
            bits[kind] |=
                u64::MAX >> (LINE - len) << (start % LINE) & !bits[AccessKind::Write as usize];
            start += len;
        }
    });
}

/// Sends the events of a dispatch that has ended, and forgets its accesses.
pub fn report_dispatch(listener: Listener, kernel: &str, arguments: &[u8], fault: Option<u64>) {
    let mut touched = TOUCHED.take();
    touched.values_mut().for_each(|bits| bits[AccessKind::Read as usize] &= !bits[SWAPPED]);
    listener(Event::Kernel, kernel.as_ptr() as u64, kernel.len() as u64);
    listener(Event::Arguments, arguments.as_ptr() as u64, arguments.len() as u64);
    for (kind, event) in [Event::Read, Event::Write, Event::Atomic].into_iter().enumerate() {
        let mut run = 0..0;
        for (line, mut bits) in touched.iter().map(|(line, bits)| (line * LINE, bits[kind])) {
            while bits != 0 {
                let first = bits.trailing_zeros();
                let len = (bits >> first).trailing_ones();
                bits &= u64::MAX.checked_shl(first + len).unwrap_or(0);
                let start = line + u64::from(first);
                if start != run.end {
                    listener(event, run.start, run.end);
                    run.start = start;
                }
                run.end = start + u64::from(len);
            }
        }
        listener(event, run.start, run.end);
    }
    fault.inspect(|address| listener(Event::Fault, *address, 0));
    for (name, _) in INEXACT.take().into_iter().filter(|(_, count)| *count > 0) {
        listener(Event::Inexact, name.as_ptr() as u64, name.len() as u64);
    }
    listener(Event::End, 0, 0);
}
