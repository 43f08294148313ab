//! Journals what each kernel touches, as the software GPU reports it.
//!
//! A report does not say which call it is about. So it is kept only if just one call's work is
//! unfinished, and the pass must also isolate faults.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::OnceLock;

use hrr_api::{Api, Dispatch, KernelRace};

use super::{Instrument, NewMemory};
use crate::protocol::{Counter, Event, Journal};
use crate::state::State;
use crate::sys::HostSlice;

/// The kinds of report. Any other ends a dispatch.
const KERNEL_NAME: u32 = 0;
const ARGUMENTS: u32 = 1;
const READS: u32 = 2;
const WRITES: u32 = 3;
const ATOMICS: u32 = 4;
const FAULT: u32 = 5;
const INEXACT_INSTRUCTION: u32 = 7;
const RACE_SIDE: u32 = 8;
const GLOBAL_RACE: u32 = 9;
const SHARED_RACE: u32 = 10;

/// The listener has no user data, so it finds these here.
static PASS: OnceLock<(&Journal, &Api)> = OnceLock::new();

thread_local! {
    /// The dispatch that this thread of the software GPU is reporting.
    static CURRENT: RefCell<Dispatch> = RefCell::default();
    /// The sides of the race that it will report next.
    static SIDES: RefCell<Vec<String>> = RefCell::default();
}

pub struct Observer;

impl Observer {
    pub fn new(state: &State) -> Option<Self> {
        state.settings.observe.then(|| {
            PASS.get_or_init(|| (state.journal, state.runtime.api));
            state.runtime.observe(listen);
            Self
        })
    }
}

impl Instrument for Observer {
    fn needs_slow_path(&self) -> bool {
        false
    }

    /// Kernels also touch variables, and host memory by its device address. The fault isolator
    /// journals the allocations themselves.
    fn new_memory(&mut self, state: &State, memory: NewMemory) {
        if memory.made_by.is_none() {
            state.journal.write(&memory.event());
        }
    }
}

/// # Safety
/// For a name, arguments, an instruction or a side of a race, `first` must point to `second` readable bytes.
unsafe extern "C" fn listen(kind: u32, first: u64, second: u64) {
    // SAFETY: it is used only for the kinds that come with bytes, which are only read.
    let bytes = || unsafe { HostSlice::from_raw(first, second) }.to_vec();
    CURRENT.with_borrow_mut(|current| match kind {
        KERNEL_NAME => current.kernel = String::from_utf8_lossy(&bytes()).into(),
        ARGUMENTS => current.arguments = bytes(),
        READS => current.reads.push(first..second),
        WRITES => current.writes.push(first..second),
        ATOMICS => current.atomics.push(first..second),
        FAULT => current.fault = Some(first),
        INEXACT_INSTRUCTION => current.inexact.push(String::from_utf8_lossy(&bytes()).into()),
        RACE_SIDE => SIDES.with_borrow_mut(|it| it.push(String::from_utf8_lossy(&bytes()).into())),
        GLOBAL_RACE | SHARED_RACE => current.races.push(KernelRace {
            address: first,
            is_shared: kind == SHARED_RACE,
            is_certain: second != 0,
            sides: SIDES.take(),
        }),
        _ => {
            let (dispatch, (journal, api)) = (std::mem::take(current), PASS.wait());
            // The runtime's own kernels only copy and fill.
            if journal.get(Counter::Unfinished) == 1 && !api.is_internal_kernel(&dispatch.kernel) {
                journal.write(&Event::Dispatched(journal.get(Counter::OldestUnfinished), dispatch));
            }
        }
    });
}
