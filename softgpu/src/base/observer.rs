//! Tells a replay which bytes each dispatch accessed, which inexact instructions it ran, and what
//! mistakes it made.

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
    /// The dispatch has no more events. The numbers are its own, and 1 if unwritten device memory
    /// is followed.
    End = 6,
    /// The address and length of a [`Finding`]. This one may come at any time, and from any thread.
    Finding = 8,
}

/// A mistake, in words.
#[repr(C)]
pub struct Finding {
    /// The number of the dispatch that made it.
    pub launch: u64,
    pub kind: FindingKind,
    pub is_certain: u64,
    /// The global memory that it is about, or 0.
    pub address: u64,
    /// Is the same for the same mistake in any dispatch.
    pub key: u64,
    /// The address and length of the text.
    pub text: [u64; 2],
}

#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FindingKind {
    Race = 0,
    /// An unwritten value decides a branch or an address in the work that is running now.
    UnwrittenUsed = 1,
    /// The work that is running now brings something computed from one to the host.
    UnwrittenReadBack = 2,
    PastShared = 3,
    Barrier = 4,
    MissingWait = 5,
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
/// Is given the address and the length of each line of the code around a fault, and then, with
/// `true`, of each register that its address was made of.
pub type FaultListener = extern "C" fn(u64, u64, bool);

pub static FAULT_LISTENER: OnceLock<FaultListener> = OnceLock::new();
/// Whether dispatches are followed for [`FLOAT_LISTENER`] now.
pub static WATCHES_FLOATS: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_watching_floats() -> bool {
    WATCHES_FLOATS.load(Relaxed)
}

thread_local! {
    /// How often each inexact instruction ran.
    static INEXACT: RefCell<BTreeMap<&'static str, i64>> = const { RefCell::new(BTreeMap::new()) };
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

/// The inexact instructions that this thread has run since it last asked.
pub fn take_inexact() -> impl Iterator<Item = &'static str> {
    INEXACT.take().into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name)
}
