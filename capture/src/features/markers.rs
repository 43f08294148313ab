//! The ranges and marks of ROCTX and NVTX.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use hrr_api::HostRecord;
use parking_lot::Mutex;

use super::window::Window;
use crate::output::ProcessTrace;

const LONGEST_NAME: usize = 256;
/// How many names are counted, as programs may put a number into each. A range with any further
/// name is recorded as the first of that name.
const MOST_NAMES: usize = 4096;

/// The id of a range that is pushed on its thread's stack. Any other id may be ended by any thread.
pub const PUSHED: u64 = 0;

thread_local! {
    /// For each range on this thread's stack, its number among those that the window counts.
    static STACK: RefCell<Vec<Option<u64>>> = const { RefCell::new(Vec::new()) };
}

/// Notes a range on this thread's stack. This is done whether or not the range was recorded, so
/// that each pop finds its own push.
pub fn push(window_number: Option<u64>) {
    let _ = STACK.try_with(|stack| stack.borrow_mut().push(window_number));
}

/// Returns what the matching [`push`] was given.
pub fn pop() -> Option<u64> {
    STACK.try_with(|stack| stack.borrow_mut().pop()).ok()??
}

fn shortened(name: &[u8]) -> &[u8] {
    &name[..name.len().min(LONGEST_NAME)]
}

pub fn mark(trace: &'static ProcessTrace, name: &[u8]) -> io::Result<()> {
    trace.add_host_record(HostRecord::Marks { name: shortened(name) })
}

#[derive(Default)]
pub struct Ranges {
    /// How many ranges of each name have begun.
    counts: Mutex<HashMap<Vec<u8>, u64>>,
    /// By id, the window's numbers for the open ranges that are on no stack.
    window_numbers: Mutex<HashMap<u64, u64>>,
}

impl Ranges {
    /// Records the start of a range. Returns its number, if it is one that the window counts.
    pub fn enter(
        &self,
        trace: &'static ProcessTrace,
        window: Option<&Window>,
        name: &[u8],
        id: u64,
    ) -> io::Result<Option<u64>> {
        let (name, mut counts) = (shortened(name), self.counts.lock());
        let nth = match counts.len() < MOST_NAMES || counts.contains_key(name) {
            true => *counts.entry(name.into()).and_modify(|it| *it += 1).or_insert(1),
            false => 1,
        };
        let number = window.and_then(|window| window.range_begins(name));
        if let Some(number) = number.filter(|_| id != PUSHED) {
            self.window_numbers.lock().insert(id, number);
        }
        trace.add_host_record(HostRecord::EntersRange { name, nth, id })?;
        Ok(number)
    }

    /// Records the end of a range. For a pushed range, `popped` is the result of [`pop`].
    pub fn leave(
        &self,
        trace: &'static ProcessTrace,
        window: Option<&Window>,
        id: u64,
        popped: Option<u64>,
    ) -> io::Result<()> {
        let number = popped.or_else(|| self.window_numbers.lock().remove(&id));
        if let Some((window, number)) = window.zip(number) {
            window.range_ends(number);
        }
        trace.add_host_record(HostRecord::LeavesRange { id })
    }
}
