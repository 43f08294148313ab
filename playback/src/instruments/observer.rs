//! Journals what each kernel touches and what it does wrong, as the software GPU reports it.
//!
//! A report does not say which call it is about. So it is kept only if just one call's work is
//! unfinished, and the pass must also isolate faults.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::{Api, Dispatch, Effect, KernelFinding, KernelMistake, Memory};

use super::{Instrument, NewMemory};
use crate::protocol::{Counter, Event, Journal};
use crate::state::{State, Step};
use crate::sys::HostSlice;

/// The kinds of report. Any other ends a dispatch.
const KERNEL_NAME: u32 = 0;
const ARGUMENTS: u32 = 1;
const READS: u32 = 2;
const WRITES: u32 = 3;
const ATOMICS: u32 = 4;
const FAULT: u32 = 5;
const INEXACT_INSTRUCTION: u32 = 7;
const FINDING: u32 = 8;

/// The listener has no user data, so it finds these here.
static PASS: OnceLock<(&Journal, &Api)> = OnceLock::new();

/// The last checkpoint. It reads memory back, but not for the program.
static CHECKPOINT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The dispatch that this thread of the software GPU is reporting.
    static CURRENT: RefCell<Dispatch> = RefCell::default();
}

#[derive(Default)]
pub struct Observer {
    /// The device memory that the current call has allocated.
    new: Option<NewMemory>,
}

impl Observer {
    pub fn new(state: &State) -> Option<Self> {
        state.settings.observe.then(|| {
            PASS.get_or_init(|| (state.journal, state.runtime.api));
            state.runtime.observe(listen);
            Self::default()
        })
    }
}

/// Work that has not ended may be the fill of that memory, or its last owner's.
fn mark_unwritten(state: &mut State, actual: u64, len: u64) {
    if state.settle() {
        state.runtime.mark_unwritten(actual, len);
    }
}

impl Instrument for Observer {
    fn needs_slow_path(&self) -> bool {
        false
    }

    fn before(&mut self, _state: &mut State, step: &Step) {
        if step.invocation.function.is_checkpoint() {
            CHECKPOINT.store(step.call.number, Relaxed);
        }
    }

    /// Kernels also touch variables, and host memory by its device address. The fault isolator
    /// journals the allocations themselves.
    fn new_memory(&mut self, state: &State, memory: NewMemory) {
        if memory.made_by.is_none() {
            state.journal.write(&memory.event());
        } else if matches!(memory.recorded.memory, Memory::Device | Memory::Pooled) {
            self.new = Some(memory);
        }
    }

    fn new_block(&mut self, state: &mut State, at: u64, size: u64) {
        let whole = state.addresses.live(at).filter(|it| size <= it.end - at);
        if let Some(actual) = whole.and(state.addresses.actual(at)) {
            mark_unwritten(state, actual, size);
        }
    }

    fn after(&mut self, state: &mut State, step: &Step) {
        let has_contents = || step.invocation.has(|effect| matches!(effect, Effect::Initialises));
        if let Some(new) = self.new.take().filter(|_| !has_contents()) {
            mark_unwritten(state, new.actual, new.recorded.len);
        }
    }
}

/// Journals the software GPU's `Finding`, whose fields are these words.
///
/// # Safety
/// The last two must be the address and the length of readable bytes.
unsafe fn journal_finding([number, kind, is_certain, address, key, text, len]: [u64; 7]) {
    let journal = PASS.wait().0;
    let unfinished = Some(journal.get(Counter::OldestUnfinished)).filter(|it| *it != 0);
    let call = unfinished.unwrap_or(journal.get(Counter::Call));
    let kind = match kind {
        0 => KernelMistake::Race,
        1 | 2 if call == CHECKPOINT.load(Relaxed) => return,
        1 => KernelMistake::UnwrittenUsedIn(call),
        2 => KernelMistake::UnwrittenReadBackBy(call),
        3 => KernelMistake::PastSharedMemory,
        4 => KernelMistake::DivergentBarrier,
        _ => KernelMistake::MissingWait,
    };
    // SAFETY: the caller vouches for the bytes.
    let text = unsafe { HostSlice::from_raw(text, len) }.to_text();
    let (is_certain, address) = (is_certain != 0, (address != 0).then_some(address));
    journal.write(&Event::Found(number, KernelFinding { kind, is_certain, address, text, key }));
}

/// # Safety
/// For a name, arguments, an instruction or a finding, `first` must point to `second` readable bytes.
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
        FINDING => {
            let bytes = bytes();
            let words = std::array::from_fn(|nth| u64::from_le_bytes(bytes.as_chunks().0[nth]));
            // SAFETY: a finding's text lives as long as the finding.
            unsafe { journal_finding(words) }
        }
        _ => {
            let (journal, api) = PASS.wait();
            let dispatch = Dispatch { follows_values: second != 0, ..std::mem::take(current) };
            // The runtime's own kernels only copy and fill.
            if journal.get(Counter::Unfinished) == 1 && !api.is_internal_kernel(&dispatch.kernel) {
                let call = journal.get(Counter::OldestUnfinished);
                journal.write(&Event::Dispatched { call, number: first, dispatch });
            }
        }
    });
}
